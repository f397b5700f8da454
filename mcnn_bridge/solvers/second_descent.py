"""Descending again from near an answer, and comparing the two ends."""

import contextlib
import dataclasses
from collections.abc import Iterator

import numpy as np
import torch

from . import scaling
from .loop import Loop
from .problem import Iterate, Problem, Scale
from .records import Exit, Verdict, meets_gtol, rounding
from .rows import Row, beside, finite, on_host, where
from .stopping import TOLERANCES

# The decrement underestimates the cost that is left to gain by up to about this factor.
_DOUBT = 4
# At a well-scaled point, a move of its own size gives a residual of about 1.
_OUT_OF_SCALE = 100
# The share of the point's size by which a descent that is still higher may stray, beyond three times its first move.
_LEASH = 0.5
#: Two ends are one point within this share of the move. A hidden direction gets less of a random move about as rarely.
RETURNED = {torch.float32: 1e-3, torch.float64: 1e-5}


@contextlib.contextmanager
def aside(problem: Problem) -> Iterator[Problem]:
    """Afterwards `problem` is back where it was, but for its counts, and the one given holds where it got to."""
    records, other = problem.records, dataclasses.replace(problem)
    first = records.copy()
    yield other
    other.records, records[:] = records.copy(), first
    problem.here, problem.scale, other.here, other.scale = other.here, other.scale, problem.here, problem.scale
    records["nfev"], records["spare_steps"] = other.records["nfev"], other.records["spare_steps"]


def adopt(problem: Problem, chosen: np.ndarray, other: Problem) -> None:
    """Go on from where the chosen problems got to `aside`."""

    def take_over(part: Problem, last: np.ndarray, end: Iterate, scale: Scale) -> None:
        last["nfev"], last["bar"] = part.records["nfev"], np.inf
        part.records[:], part.here, part.scale = last, end, scale

    problem.on_some(chosen, take_over, other.records, other.here._replace(hessian=None), other.scale)


def descend_again(problem: Problem, loop: Loop, step: Row | None) -> Row:
    """Descend from a step away, keep the end if it is lower, and set the verdict. Return the way to the end."""
    records = problem.records
    first, anchor = records.copy(), problem.here

    def stop_if_strayed(problem: Problem, _: Loop) -> None:
        """Far away and still higher, it has left the basin, and might follow another valley for ever."""
        if (higher := (records["bar"] < np.inf) & (records["exit"] == Exit.RUNNING)).any():
            leash = _LEASH * other.scale.sizes + (0 if step is None else 3 * scaling.lengths(other, step))
            strayed = (scaling.lengths(other, problem.here.point - anchor.point) > leash).any(-1)
            records["exit"][higher & strayed] = Exit.NO_PROGRESS

    with aside(problem) as other:
        records["bar"] = first["cost"] - _margin(first, first)
        if step is not None:
            problem.here = problem.probe(problem.space.retract(anchor.point, step), loop.method.second_order)
            scaling.record_point(problem)
            # At a stationary point of high order, the curvature that was measured is far too low for its surroundings.
            problem.on_some(~(records["residual"] < _OUT_OF_SCALE) & np.isfinite(records["cost"]), scaling.calibrate)
        loop.converge(problem, stop_if_strayed)
    last, end = other.records, other.here
    change = last["cost"] - first["cost"]
    way = end.point - anchor.point
    if step is not None:
        for axis in (None, -2, -1):
            way = _less_free_phases(problem, end.point, way, axis)
    # If both end at one point, no direction is hidden, and a difference of their costs is only the tolerance's.
    change = np.where(has_returned(problem, way) & (step is not None) & np.isfinite(change), 0, change)
    problem.on_some(~(abs(change) <= _margin(first, last)) & ~first["measured"], scaling.measure_rounding)
    margin = _margin(records, last)
    lower, cut_short = change < -margin, np.isin(last["exit"], (Exit.MAX_ITER, Exit.MAX_TIME, Exit.STOPPED))
    higher = ~lower & ~(change <= margin)
    records["exit"] = np.where(cut_short & (higher | bool(loop.interrupted)), last["exit"], first["exit"])
    spent = lower & (last["bar"] < np.inf) & (first["nit"] >= first["max_iter"])
    records["exit"][spent] = Exit.MAX_ITER
    adopt(problem, lower & ~spent, other)
    records["verdict"], records["margin"] = np.select([lower, higher], [Verdict.LOWER, Verdict.HIGHER]), margin
    records["change"] = change
    return way


def has_returned(problem: Problem, way: Row) -> np.ndarray:
    """Whether a descent that ended `way` from the current point undid its whole move."""
    real, reach = problem.space.real, problem.records["reach"]
    # After a very short move, the ends still differ by the tolerance.
    near = np.maximum(RETURNED[real] * reach, np.minimum(TOLERANCES[real], reach / 30))
    return (scaling.lengths(problem, way) <= near[:, None] * problem.scale.sizes).all(-1)


def _less_free_phases(problem: Problem, end: Row, way: Row, axis: int | None) -> Row:
    """`way` without its turn of some phases, if that is all of it and the cost ignores them.

    They are the global phase, as for most costs, or one for each line of a matrix along `axis`, as for a precoder.
    """
    space, anchor = problem.space, problem.here.point
    if not (space.has_flat and (axis is None or space.has_matrices) and (apart := ~has_returned(problem, way)).any()):
        return way
    rest = space.aligned(end, anchor, axis) - anchor
    problem.records["phase_free"] = turned = apart & has_returned(problem, rest)
    problem.on_some(turned, _try_other_phases, axis)
    return where(beside(way, problem.records["phase_free"][:, None]) > 0, rest, way)


def _try_other_phases(problem: Problem, axis: int | None) -> None:
    space, records, point = problem.space, problem.records, problem.here.point
    turned = space.aligned(point, space.noise(point, 0), axis)
    other = problem.probe(space.nearest(turned))
    first_order = np.sqrt(records["decrement"] * records["unit"])
    same = abs(on_host(other.value) - records["cost"]) <= rounding(records) + 4 * records["eps"] * first_order
    records["phase_free"] = same & has_returned(problem, other.point - turned)


def _margin(first: np.ndarray, last: np.ndarray) -> np.ndarray:
    """The difference between the costs of two descents that rounding and the tolerance explain."""
    left = finite((first["decrement"] + last["decrement"]) / first["min_curvature"], np.inf)
    allowed = np.where(
        meets_gtol(first),
        finite(first["decrement"] / first["min_curvature"]),
        first["tol"] ** 2 * first["min_curvature"] * first["unit"],
    )
    return 4 * (first["noise"] + 2 * first["eps"] * abs(first["cost"])) + _DOUBT * np.minimum(left, allowed)
