"""Starting again, at the data's size, from a start that was far larger.

Large unknowns can cancel each other, as a low-rank term and an offset do. A descent then ends on a wide, curved valley
of such points, where all that the data have to say is below the tolerance. The origin shows it: the cost there is as
far below that around the start as the valley is.
"""

import numpy as np

from . import scaling
from .loop import Loop
from .problem import Problem
from .records import Exit
from .rows import Row
from .second_descent import adopt, aside

# Data of 1e-2 beside a start of 1 have 3e-5 of its cost, and are about the smallest that a descent still fits.
_FALLEN = 1e-3
# A point that leaves under this share of the origin's cost fits the data already.
_FITTED = 1e-6
# The other descent takes over once its cost is under this share of both the present point's and the origin's.
_LOWER = 0.999
# The steps that it has to get so low, which took low-rank fits with an offset up to 15.
_STEPS = 100


def note_the_start(problem: Problem) -> None:
    problem.records["start_cost"], problem.records["start_unit"] = problem.records["cost"], problem.records["unit"]


def start_smaller(problem: Problem, loop: Loop) -> None:
    """Once a cost is far below that around the start, try such a descent, and go on from it if it gets lower."""
    if problem.space.scalable.any():
        records = problem.records
        fallen = (records["cost"] > 0) & ((records["cost"] < _FALLEN * records["start_cost"]) | _began_low(records))
        problem.on_some(fallen & (records["nit"] < records["max_iter"]), _look_at_the_origin, loop)


def _began_low(records: np.ndarray) -> np.ndarray:
    """Whether the start itself may lie in the valley, as the end of an earlier run does."""
    return records["start_cost"] < _FALLEN * records["start_unit"]


def _look_at_the_origin(problem: Problem, loop: Loop) -> None:
    # The origin itself may be no point.
    records, point, least = problem.records, problem.here.point, np.full(len(problem.records), problem.space.eps**2)
    origin = problem.cost_or_nan(problem.space.scaled(point, least))
    oversized = (origin < _FALLEN * records["start_cost"]) & (records["cost"] > _FITTED * origin)
    # One stiff direction makes the unit large too, so this asks for a poor fit.
    poor = records["cost"] > _FALLEN * origin
    oversized |= _began_low(records) & poor & (origin < _FALLEN * records["start_unit"])
    records["start_cost"] = records["start_unit"] = 0
    if oversized.any():
        # A cost that falls all the way has no data, and its minimum at the origin is the one that nobody wants.
        near, nearer = (_own_cost_at(problem, problem.space.scaled(point, share)) for share in (10 * least, least))
        oversized &= abs(near - nearer) < nearer / 10
    problem.on_some(oversized, _descend, loop, origin)


def _own_cost_at(problem: Problem, point: Row) -> np.ndarray:
    """Without any penalties. Of several costs, the first."""
    return problem.cost_or_nan(point) if problem.merit is None else problem.terms_or_nan(point)[:, 0]


def _descend(problem: Problem, loop: Loop, origin: np.ndarray) -> None:
    records, space = problem.records, problem.space
    bar, share = _LOWER * np.minimum(records["cost"], origin), np.ones(len(records))
    # Far enough from the valley that nothing cancels.
    point = space.retract(problem.here.point, scaling.random_step(problem, 0, problem.scale.sizes / 2))
    while (large := ~(problem.cost_or_nan(problem.space.scaled(point, share)) < 2 * origin)).any():
        share = np.where(large, share / 10, share)
        if share.min() < space.eps**2 / 10:
            break
    problem.on_some(~large, _descend_from, loop, problem.space.scaled(point, share), bar)


def _descend_from(problem: Problem, loop: Loop, point: Row, bar: np.ndarray) -> None:
    def pause_if_lower(problem: Problem, _: Loop) -> None:
        records["exit"][(records["exit"] == Exit.RUNNING) & (records["cost"] < bar)] = Exit.CHECKPOINT

    records = problem.records
    with aside(problem) as other:
        problem.here = problem.probe(point)
        scaling.start_scale(problem)
        records["bar"], records["failed"], records["equilibrated"] = bar, True, False
        records["spare_steps"], records["goal"] = _STEPS, 0
        # The rest of the batch waits meanwhile.
        loop.converge(problem, pause_if_lower)
        records["exit"][records["exit"] == Exit.CHECKPOINT] = Exit.RUNNING
    # The method's memory is now that of the other descent.
    records["failed"] = True
    adopt(problem, other.records["cost"] < bar, other)
