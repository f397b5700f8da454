"""The one loop that every method runs in."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import kernels, scaling, stopping
from .method import Method, Ruling
from .problem import Problem, choose
from .records import PAUSES, Exit
from .review import FIRST_STAGE, review
from .rows import beside

# Each stage restarts conjugate gradient, so they grow.
_STAGE_GROWTH, _LONGEST_STAGE = 1.5, 1000
# Finished problems stand still until they have wasted as many evaluations as dropping them costs: one of each that goes
# on, for the copying, and one of this share of a whole wave, for the calls.
_DROP_SHARE = 1 / 4


@dataclass
class Loop:
    method: Method
    #: Called after each trial. True stops the run.
    observe: Callable[[Problem], bool] = lambda problem: False
    #: On the clock of `time.monotonic`.
    deadline: float = math.inf
    #: Set once the whole run has to end.
    interrupted: Exit | None = None

    def _descend(self, problem: Problem, afresh: np.ndarray, trials: int) -> None:
        self._iterate(problem, self.method.init(problem, afresh), trials, _DROP_SHARE * len(afresh))

    def _iterate(self, problem: Problem, state: Any, trials: int, overhead: float) -> None:
        """Try a step, rule on it, and prepare the next: until each problem has an exit, or for so many trials."""
        method, space, records = self.method, problem.space, problem.records
        orders, wasted = np.empty((3, len(records), 1)), 0
        while trials and not self._is_over():
            before = problem.here
            trial = problem.evaluate(space.retract(before.point, state.step), method.second_order)
            moved = state.step if space.euclidean else space.transport(before.point, trial.point, state.step)
            measured = problem.measure(state.step, moved, trial, getattr(state, "model", None))
            method.judge(problem, measured)
            if space.has_factors:
                records["resized"] = scaling.is_resized(problem)
            running, trials = stopping.advance(records, measured, orders), trials - 1
            columns = beside(moved, orders)
            ruling = Ruling(columns[0] > 0, columns[1], columns[2] > 0)
            problem.here = choose(records["accepted"], ruling.accepted, trial, before)
            if self.observe(problem):
                self.interrupted = Exit.STOPPED
            # A memory learns from the last step too.
            if running or problem.memory is not None:
                state = method.update(problem, state, before, moved, ruling)
            wasted += len(records) - running
            if not running or wasted >= running + overhead:
                return problem.on_some(orders[2, :, 0] > 0, self._iterate, state, trials, overhead)
            if running < len(records):
                state = state._replace(step=kernels.zero_unless(ruling.running, state.step))
        records["exit"][records["exit"] == Exit.RUNNING] = self.interrupted or Exit.CHECKPOINT

    def _is_over(self) -> bool:
        if self.interrupted is None and time.monotonic() > self.deadline:
            self.interrupted = Exit.MAX_TIME
        return self.interrupted is not None

    def converge(self, problem: Problem, after_stage: Callable[[Problem, "Loop"], None] | None = None) -> None:
        """Descend until each problem is stationary in the scale of where it ends, or has another exit.

        `after_stage` may change the points and their exits.
        """
        going, trials = np.ones(len(problem.records), bool), FIRST_STAGE
        while going.any():
            problem.on_some(going, self._stage, trials)
            if after_stage and not self.interrupted:
                after_stage(problem, self)
            going = problem.records["exit"] == Exit.RUNNING
            # A kink that is suspected is looked at again soon.
            longest = FIRST_STAGE // 2 if (problem.records["kinks"][going] > 0).all() else _LONGEST_STAGE
            trials = min(int(_STAGE_GROWTH * trials), longest)

    def descend_briefly(self, problem: Problem, trials: int) -> None:
        """At most so many trials, with no review of their exits."""
        records, exits = problem.records, problem.records["exit"]
        afresh = records["failed"].copy()
        stopping.begin(records)
        problem.on_some(exits == Exit.RUNNING, self._descend, afresh, trials)
        problem.on_some(resized := exits == Exit.RESIZED, scaling.calibrate)
        records["failed"] = resized | (exits == Exit.NO_PROGRESS)

    def _stage(self, problem: Problem, trials: int) -> None:
        before, exits = problem.records.copy(), problem.records["exit"]
        self.descend_briefly(problem, trials)
        if self.interrupted:
            exits[np.isin(exits, PAUSES)] = self.interrupted
        else:
            review(problem, before, self.method)
