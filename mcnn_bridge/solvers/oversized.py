"""Starting again, at the data's size, from a start that was far larger.

Large unknowns can cancel each other, as a low-rank term and an offset do. A descent then ends on a wide, curved valley
of such points, where all that the data have to say is below the tolerance. The origin shows it: the cost there is as
far below the start's as the valley is.
"""

import numpy as np

from . import scaling
from .loop import Loop
from .problem import Iterate, Problem
from .rows import Row, beside, on_host
from .second_descent import adopt, aside

# Data of 1e-2 beside a start of 1 have 3e-5 of its cost, and are about the smallest that a descent still fits.
_FALLEN = 1e-3
# A point that leaves under this share of the origin's cost fits the data already.
_FITTED = 1e-6
# The end replaces the present point if its cost is under this share of both that point's and the origin's.
_LOWER = 0.999
# The steps that it has to get so low, which took low-rank fits with an offset up to 15.
_STEPS = 100


def start_smaller(problem: Problem, loop: Loop) -> None:
    """Once a cost has lost nearly all that it had at the start, try such a descent, and keep its end if it is lower."""
    if problem.space.scalable.any():
        records = problem.records
        fallen = (records["cost"] > 0) & (records["cost"] < _FALLEN * records["start_cost"])
        problem.on_some(fallen & (records["nit"] < records["max_iter"]), _look_at_the_origin, loop)


def _look_at_the_origin(problem: Problem, loop: Loop) -> None:
    records = problem.records

    def cost_at(share: float) -> np.ndarray:
        return on_host(_shrunk(problem, problem.here.point, np.full(len(records), share)).value)

    # The origin itself may be no point.
    origin = cost_at(problem.space.eps**2)
    oversized = (origin > 0) & (origin < np.minimum(_FALLEN * records["start_cost"], records["cost"] / _FITTED))
    records["start_cost"] = 0
    if oversized.any():
        # A cost that falls all the way has no data, and its minimum at the origin is the one that nobody wants.
        oversized &= abs(cost_at(10 * problem.space.eps**2) - origin) < origin / 10
    problem.on_some(oversized, _descend, loop, origin)


def _shrunk(problem: Problem, point: Row, share: np.ndarray) -> Iterate:
    space = problem.space
    row = point * beside(point, np.where(space.scalable, share[:, None], 1))
    return problem.probe(space.pack(space.product.projx(space.unpack(row))))


def _descend(problem: Problem, loop: Loop, origin: np.ndarray) -> None:
    records, space = problem.records, problem.space
    bar, share = _LOWER * np.minimum(records["cost"], origin), np.ones(len(records))
    # Far enough from the valley that nothing cancels.
    point = space.retract(problem.here.point, scaling.random_step(problem, 0, problem.scale.sizes / 2))
    with aside(problem) as other:
        problem.here = _shrunk(problem, point, share)
        while (large := ~(on_host(problem.here.value) < 2 * origin) & (share > space.eps**2)).any():
            problem.here = _shrunk(problem, point, share := np.where(large, share / 10, share))
        scaling.start_scale(problem)
        records["bar"], records["failed"], records["equilibrated"] = bar, True, False
        records["spare_steps"] = _STEPS
        loop.converge(problem)
    # The method's memory is now that of the other descent.
    records["failed"] = True
    adopt(problem, other.records["cost"] < bar, other)
