"""Success means that nothing noticeably lower is nearby.

A small gradient does not show that. It is small at a saddle, and along a direction that is far softer than any that
the steps have met. So the method descends a second time, from a random point nearby. From a minimum it returns to the
same cost, also where a symmetry lets it end at another point. From a saddle it ends lower, and along a soft direction
that it cannot see, it ends with whatever cost the random move gave it.
"""

import numpy as np
import torch

from . import scaling
from .loop import Loop
from .problem import Iterate, Problem, Scale, choose
from .records import Exit
from .rows import Row, beside, finite, on_host

# The length of the random move, relative to the point. At 1e-4, single precision often stays at a saddle.
_REACH = 1e-2
# Each round that leaves the basin divides the reach by ten, so these can go down to 1e-8.
_ROUNDS = 7
# All second descents together have twice `max_iter` steps, or twice so many.
_LEAST_STEPS = 200
# The decrement underestimates the cost that is left to gain by up to about this factor.
_DOUBT = 4
# A gain of less than this share of the cost is not looked for.
_NOTICEABLE = 1e-9
# By how much a longer move exceeds the first.
_FURTHER = 30
# Two ends are one point within this share of the move. A hidden direction gets less of a random move about as rarely.
_RETURNED = {torch.float32: 1e-3, torch.float64: 1e-5}


def solve(loop: Loop, problem: Problem, own_tolerance: bool) -> None:
    """Give each problem its final point and exit. With a tolerance of the user's own, the first descent may do."""
    records = problem.records
    start, first = problem.here, records.copy()
    records["bar"], records["reach"] = np.inf, _REACH
    records["spare_steps"] = 2 * np.maximum(records["max_iter"], _LEAST_STEPS)
    if own_tolerance:
        _nudge(problem)
    loop.converge(problem)
    # A run that was cut short may not have made up for the nudge.
    _restore(problem, records["nudged"] & ~(records["cost"] <= first["cost"]) & ~_is_stationary(problem), start)

    # The gradient bounds what a move of the point's own size can gain, whatever the curvature is.
    bound = np.sqrt(records["decrement"] * records["unit"])
    enough = (bound <= 100 * records["tol"] * abs(records["cost"])) | _meets_gtol(records)
    records["doubts"] = ~(records["nudged"] & enough & (records["exit"] == Exit.TOLERANCE))
    for number in range(_ROUNDS):
        problem.on_some(_is_stationary(problem) & (records["doubts"] > 0), _confirm, loop, number)
    records["exit"][_is_stationary(problem) & (records["doubts"] > 0)] = Exit.UNRESOLVED
    unmet = (records["tol"] == 0) & (records["grad_norm"] > records["gtol"]) & (records["gtol"] >= 0)
    records["exit"][_is_stationary(problem) & unmet] = Exit.UNREACHABLE


def _is_stationary(problem: Problem) -> np.ndarray:
    return (problem.records["exit"] == Exit.TOLERANCE) | (problem.records["exit"] == Exit.ROUNDING)


def _restore(problem: Problem, chosen: np.ndarray, earlier: Iterate) -> None:
    if chosen.any():
        problem.here = choose(chosen, beside(earlier.gradient, chosen[:, None]) > 0, earlier, problem.here)
        scaling.record_point(problem)


def _nudge(problem: Problem) -> None:
    """Move each start at random, if it is so far from stationary that this costs nothing. It breaks any symmetry."""
    records, start = problem.records, problem.here
    step = scaling.random_step(problem, 1, _REACH * problem.scale.sizes)
    near = problem.probe(problem.space.retract(start.points, step))
    records["nudged"] = scaling.residual_between(problem, near, start) < records["residual"] / 2
    records["nudged"] &= (records["max_iter"] > 0) & np.isfinite(on_host(near.value))
    _restore(problem, records["nudged"], near)


def _confirm(problem: Problem, loop: Loop, number: int) -> None:
    """One round, along a random direction of its own."""
    records = problem.records
    _try_move(problem, loop, number, 1)
    higher = records["verdict"] > 0
    # Leaving a saddle once is no reason for doubt.
    doubtful = higher | ((records["verdict"] < 0) & (number > 0))
    problem.on_some(_is_stationary(problem) & doubtful, _look_closer, loop)
    # A hidden slope that made the move end higher makes its mirror end lower. If not, it left the basin.
    problem.on_some(_is_stationary(problem) & higher, _try_move, loop, number, -1)
    records["reach"][records["verdict"] > 0] /= 10
    # After a lower end, one agreement may be luck.
    lower = (records["verdict"] < 0) & doubtful
    records["doubts"] = np.where(lower, 2, records["doubts"] - ((records["verdict"] == 0) & ~higher))


def _try_move(problem: Problem, loop: Loop, number: int, sign: int) -> None:
    records = problem.records
    step = scaling.random_step(problem, 1 + number, sign * records["reach"][:, None] * problem.scale.sizes)
    margin, left_over = _descend_again(problem, loop, step)
    # A slope that stays within the margin over so short a move may still add up to much. What the descent did not
    # undo of the move is flat or soft, and a longer move along it tells which.
    hidden = margin * problem.space.width**0.5 / records["reach"]
    noticeable = np.maximum(_NOTICEABLE, records["tol"]) * abs(records["cost"])
    blunt = (records["verdict"] == 0) & (hidden > noticeable) & ~_meets_gtol(records)
    problem.on_some(blunt & _is_stationary(problem), _descend_again, loop, _FURTHER * left_over)


def _meets_gtol(records: np.ndarray) -> np.ndarray:
    return records["grad_norm"] <= records["gtol"]


def _look_closer(problem: Problem, loop: Loop) -> None:
    records = problem.records
    problem.on_some(~records["equilibrated"], scaling.equilibrate)
    problem.on_some(~records["measured"], scaling.measure_rounding)
    records["tol"] /= 1000
    records["strict"] = True
    records["exit"][scaling.has_kink(problem)] = Exit.KINK
    verdict = records["verdict"].copy()
    problem.on_some(_is_stationary(problem), _descend_again, loop, None)
    records["verdict"] = verdict


def _descend_again(problem: Problem, loop: Loop, step: Row | None) -> tuple[np.ndarray, Row]:
    """Descend from a step away, keep the end if it is lower, and set the verdict. Return its margin and the way."""
    records = problem.records
    first, anchor, scale = records.copy(), problem.here, problem.scale
    records["bar"] = first["cost"] - _margin(first, first)
    if step is not None:
        problem.here = problem.probe(problem.space.retract(anchor.points, step), loop.method.second_order)
        scaling.record_point(problem)
    loop.converge(problem)
    last, end, end_scale = records.copy(), problem.here, problem.scale

    records[:], problem.here, problem.scale = first, anchor, scale
    records["nfev"], records["spare_steps"] = last["nfev"], last["spare_steps"]
    change = last["cost"] - first["cost"]
    way = problem.space.pack(end.points) - problem.space.pack(anchor.points)
    # If both end at one point, no direction is hidden, and a difference of their costs is only the tolerance's.
    returned = (
        scaling.lengths(problem, way) <= first["reach"][:, None] * _RETURNED[problem.space.real] * scale.sizes
    ).all(-1)
    change = np.where(returned & (step is not None) & np.isfinite(change), 0, change)
    problem.on_some(~(abs(change) <= _margin(first, last)) & ~first["measured"], scaling.measure_rounding)
    margin = _margin(records, last)
    lower, cut_short = change < -margin, np.isin(last["exit"], (Exit.MAX_ITER, Exit.MAX_TIME, Exit.STOPPED))
    higher = ~lower & ~(change <= margin)
    records["exit"] = np.where(cut_short & (higher | bool(loop.interrupted)), last["exit"], first["exit"])
    spent = lower & (last["bar"] < np.inf) & (first["nit"] >= first["max_iter"])
    records["exit"][spent] = Exit.MAX_ITER

    def adopt(part: Problem, last: np.ndarray, end: Iterate, scale: Scale) -> None:
        last["nfev"], last["bar"] = part.records["nfev"], np.inf
        part.records[:], part.here, part.scale = last, end, scale

    problem.on_some(lower & ~spent, adopt, last, end._replace(hessian=None), end_scale)
    records["verdict"] = higher * 1 - lower
    return margin, way


def _margin(first: np.ndarray, last: np.ndarray) -> np.ndarray:
    """The difference between the costs of two descents that rounding and the tolerance explain."""
    left = finite((first["decrement"] + last["decrement"]) / first["softest"], np.inf)
    allowed = np.where(
        _meets_gtol(first),
        finite(first["decrement"] / first["softest"]),
        first["tol"] ** 2 * first["softest"] * first["unit"],
    )
    return 4 * (first["noise"] + 2 * first["eps"] * abs(first["cost"])) + _DOUBT * np.minimum(left, allowed)
