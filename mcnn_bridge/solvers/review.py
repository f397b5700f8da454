"""Between the stages of a descent, the scale and the rounding are measured again where they may be stale."""

import numpy as np

from . import scaling
from .method import Method
from .problem import Problem
from .records import PAUSES, Exit, rounding
from .rows import on_host

#: The trials of the first stage. Most problems need no other, and a review costs about ten evaluations.
FIRST_STAGE = 80
# A point that has grown or shrunk by this factor needs its scale measured again.
_STALE = 3
# How far above the measured floor, or the tolerance, a descent may end when it can make no progress.
_NEAR = 100
_MAY_GO_ON = (Exit.TOLERANCE, Exit.ROUNDING, Exit.CHECKPOINT, Exit.JITTER, Exit.NO_PROGRESS)


def review(problem: Problem, before: np.ndarray, method: Method) -> None:
    """Let each exit stand, or set it to RUNNING for another stage. `before` is the records at this one's start."""
    records, exits = problem.records, problem.records["exit"]
    if problem.space.has_edges:
        problem.on_some(np.isin(exits, _MAY_GO_ON), leave_the_edge)
    stalled = exits == Exit.NO_PROGRESS
    decrease = before["cost"] - records["cost"]
    records["measured"] &= decrease <= _NEAR**2 * records["noise"]
    scaling.estimate_rounding(problem)

    # A verdict holds only if the scale that it was reached in still does.
    growth = scaling.sizes(problem) / problem.scale.sizes
    rounded = exits == Exit.ROUNDING
    fallen = (records["bar"] == np.inf) & (abs(records["cost"]) < np.minimum(decrease, records["unit"] / _NEAR))
    softer = fallen | (rounded & (records["min_curvature"] < 1 / _NEAR))
    stale = (rounded | (exits == Exit.TOLERANCE)) & (((growth > _STALE) | (growth < 1 / _STALE)).any(-1) | softer)
    stale &= (records["grad_norm"] > records["gtol"]) & (records["trials"] > before["trials"])
    exits[stale | (rounded & (records["residual"] > _STALE * records["floor"]))] = Exit.RUNNING

    problem.on_some(stale, _recalibrate)
    problem.on_some(exits == Exit.JITTER, scaling.measure_rounding)
    problem.on_some(exits == Exit.CHECKPOINT, _at_checkpoint, method)
    problem.on_some(stalled, _after_stall)
    hopeful = ~before["failed"] | (decrease > rounding(records))
    again = np.isin(exits, PAUSES) | ((exits == Exit.NO_PROGRESS) & hopeful)
    exits[again] = Exit.RUNNING


def leave_the_edge(problem: Problem) -> None:
    """Go to a lower point that is near in the surrounding space, though far in the metric, if there is one."""
    records = problem.records
    if not (probes := list(map(problem.probe, problem.space.inwards(problem.here.point, problem.here.egrad)))):
        return
    costs = np.nan_to_num([on_host(each.value) for each in probes], nan=np.inf)
    lower = costs.min(0) < records["cost"] - _NEAR * problem.space.eps * abs(records["cost"])
    for index, each in enumerate(probes):
        problem.move_some(lower & (costs.argmin(0) == index), each)
    problem.on_some(lower, scaling.calibrate)
    records["exit"][lower], records["failed"][lower] = Exit.RUNNING, True


def _at_checkpoint(problem: Problem, method: Method) -> None:
    records = problem.records
    trials = int(records["trials"].max())
    method.at_checkpoint(problem, trials)
    _recalibrate(problem)
    if trials > FIRST_STAGE:
        problem.on_some(~records["equilibrated"], scaling.equilibrate)
        scaling.measure_rounding(problem)
    # A descent may pass a kink on its way, so only one that it stays at ends it.
    records["kinks"] = np.where(scaling.has_kink(problem), records["kinks"] + 1, 0)
    records["exit"][records["kinks"] > 1] = Exit.KINK


def _recalibrate(problem: Problem) -> None:
    """Measure the scale again. The least curvature is remembered, since one probe would not find it."""
    records = problem.records
    min_curvature, factors = records["min_curvature"].copy(), problem.scale.factors
    scaling.calibrate(problem)
    records["min_curvature"] = np.fmin(
        records["min_curvature"], min_curvature * (problem.scale.factors / factors).max(-1)
    )


def _after_stall(problem: Problem) -> None:
    """Tell a kink, and a gradient that rounding explains, from a descent that is merely stuck."""
    records = problem.records
    _recalibrate(problem)
    problem.on_some(~records["equilibrated"], scaling.equilibrate)
    scaling.measure_rounding(problem)
    near = records["residual"] <= _NEAR * np.maximum(records["floor"], records["tol"] * records["min_curvature"])
    records["exit"] = np.where(scaling.has_kink(problem), Exit.KINK, np.where(near, Exit.ROUNDING, Exit.NO_PROGRESS))
