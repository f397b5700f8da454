"""The one loop that every method runs in, and the stages that keep a long descent in scale."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import scaling, stopping
from .method import Method, Ruling
from .problem import Problem, choose
from .records import Exit
from .rows import beside, where

# The trials of a stage. Most problems need one, and the review after each costs about ten evaluations.
_FIRST_STAGE, _STAGE_GROWTH, _LONGEST_STAGE = 80, 1.5, 1000
# Finished problems stand still until dropping them is worth the copying.
_DROP_AT = 0.75
# A point that has grown or shrunk by this factor needs its scale measured again.
_STALE = 3
# How far above the measured floor, or the tolerance, a descent may end when it can make no progress.
_NEAR = 100


@dataclass
class Loop:
    method: Method
    #: Called after each trial. True stops the run.
    observe: Callable[[Problem], bool] = lambda problem: False
    #: On the clock of `time.monotonic`.
    deadline: float = math.inf
    #: Set once the whole run has to end.
    interrupted: Exit | None = None

    def descend(self, problem: Problem, trials: int) -> None:
        """Run the method until each problem has an exit, or for so many trials."""
        exits = problem.records["exit"]
        stalled = problem.records["failed"].copy()
        stopping.begin(problem.records)
        problem.on_some(
            exits == Exit.RUNNING,
            lambda part, fresh: self._iterate(part, self.method.init(part, fresh), trials),
            stalled,
        )

    def _iterate(self, problem: Problem, state: Any, trials: int) -> None:
        method, space, records = self.method, problem.space, problem.records
        orders = np.empty((len(records), 3))
        while trials and not self._is_over():
            before = problem.here
            trial = problem.evaluate(space.retract(before.points, state.step), method.second_order)
            moved = state.step if space.euclidean else space.transport(before.points, trial.points, state.step)
            measured = problem.measure(state.step, moved, trial, getattr(state, "model", None))
            method.judge(problem, measured)
            running, trials = stopping.advance(records, measured, orders), trials - 1
            columns = beside(moved, orders)
            ruling = Ruling(columns[:, :1] > 0, columns[:, 1:2], columns[:, 2:] > 0)
            problem.here = choose(records["accepted"], ruling.accepted, trial, before)
            if self.observe(problem):
                self.interrupted = Exit.STOPPED
            # A memory learns from the last step too.
            if running or problem.memory is not None:
                state = method.update(problem, state, before, moved, ruling)
            if running <= _DROP_AT * len(records):
                return problem.on_some(orders[:, 2] > 0, self._iterate, state, trials)
            if running < len(records):
                state = state._replace(step=where(ruling.running, state.step, 0))
        records["exit"][records["exit"] == Exit.RUNNING] = self.interrupted or Exit.CHECKPOINT

    def _is_over(self) -> bool:
        if self.interrupted is None and time.monotonic() > self.deadline:
            self.interrupted = Exit.MAX_TIME
        return self.interrupted is not None

    def converge(self, problem: Problem) -> None:
        """Descend until each problem is stationary in the scale of where it ends, or has another exit."""
        going, trials = np.ones(len(problem.records), bool), _FIRST_STAGE
        while going.any():
            problem.on_some(going, self._stage, trials)
            going = problem.records["exit"] == Exit.RUNNING
            # A kink that is suspected is looked at again soon.
            longest = _FIRST_STAGE // 2 if (problem.records["kinks"][going] > 0).all() else _LONGEST_STAGE
            trials = min(int(_STAGE_GROWTH * trials), longest)

    def _stage(self, problem: Problem, trials: int) -> None:
        """One descent and its review, which leaves RUNNING where another is needed."""
        records, before = problem.records, problem.records.copy()
        self.descend(problem, trials)
        exits = records["exit"]
        if self.interrupted:
            exits[(exits == Exit.CHECKPOINT) | (exits == Exit.JITTER)] = self.interrupted
            return
        records["failed"] = stalled = exits == Exit.NO_PROGRESS
        gain = before["cost"] - records["cost"]
        records["measured"] &= gain <= _NEAR**2 * records["noise"]
        scaling.estimate_rounding(problem)

        # A verdict holds only if the scale that it was reached in still does.
        growth = scaling.sizes(problem) / problem.scale.sizes
        rounded = exits == Exit.ROUNDING
        fallen = (records["bar"] == np.inf) & (abs(records["cost"]) < np.minimum(gain, records["unit"] / _NEAR))
        softer = fallen | (rounded & (records["softest"] < 1 / _NEAR))
        stale = (rounded | (exits == Exit.TOLERANCE)) & (((growth > _STALE) | (growth < 1 / _STALE)).any(-1) | softer)
        stale &= (records["grad_norm"] > records["gtol"]) & (records["trials"] > before["trials"])
        exits[stale | (rounded & (records["residual"] > _STALE * records["floor"]))] = Exit.RUNNING

        problem.on_some(stale, _recalibrate)
        problem.on_some(exits == Exit.JITTER, scaling.measure_rounding)
        problem.on_some(exits == Exit.CHECKPOINT, self._at_checkpoint)
        problem.on_some(stalled, _after_stall)
        hopeful = ~before["failed"] | (gain > 4 * (records["noise"] + records["eps"] * abs(records["cost"])))
        again = (exits == Exit.CHECKPOINT) | (exits == Exit.JITTER) | ((exits == Exit.NO_PROGRESS) & hopeful)
        exits[again] = Exit.RUNNING

    def _at_checkpoint(self, problem: Problem) -> None:
        records = problem.records
        trials = int(records["trials"].max())
        self.method.at_checkpoint(problem, trials)
        _recalibrate(problem)
        if trials > _FIRST_STAGE:
            problem.on_some(~records["equilibrated"], scaling.equilibrate)
            scaling.measure_rounding(problem)
        # A descent may pass a kink on its way, so only one that it stays at ends it.
        records["kinks"] = np.where(scaling.has_kink(problem), records["kinks"] + 1, 0)
        records["exit"][records["kinks"] > 1] = Exit.KINK


def _recalibrate(problem: Problem) -> None:
    """Measure the scale again. The least curvature is remembered, since one probe would not find it."""
    records = problem.records
    softest, factors = records["softest"].copy(), problem.scale.factors
    scaling.calibrate(problem)
    records["softest"] = np.fmin(records["softest"], softest * (problem.scale.factors / factors).max(-1))


def _after_stall(problem: Problem) -> None:
    """Tell a kink, and a gradient that rounding explains, from a descent that is merely stuck."""
    records = problem.records
    problem.on_some(~records["equilibrated"], scaling.equilibrate)
    scaling.measure_rounding(problem)
    near = records["residual"] <= _NEAR * np.maximum(records["floor"], records["tol"] * records["softest"])
    records["exit"] = np.where(scaling.has_kink(problem), Exit.KINK, np.where(near, Exit.ROUNDING, Exit.NO_PROGRESS))
