"""What `minimize` returns."""

import collections
import enum
import functools
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from .._arrays import Data
from .records import Exit


class Status(enum.IntEnum):
    """Why a problem stopped."""

    RUNNING = -1
    CONVERGED = 0
    MAX_ITER = 1
    STALLED = 2
    NOT_FINITE = 3
    STOPPED = 4
    MAX_TIME = 5
    INFEASIBLE = 6


_CONVERGED = Status.CONVERGED, "converged"
_RUNNING = Status.RUNNING, "still running"
OUTCOMES = {
    Exit.RUNNING: _RUNNING,
    Exit.TOLERANCE: _CONVERGED,
    Exit.ROUNDING: _CONVERGED,
    Exit.CHECKPOINT: _RUNNING,
    Exit.JITTER: _RUNNING,
    Exit.RESIZED: _RUNNING,
    Exit.NO_PROGRESS: (
        Status.STALLED,
        "stalled short of a stationary point (run check_gradient; check any preconditioner; or raise tol)",
    ),
    Exit.MAX_ITER: (Status.MAX_ITER, "reached max_iter (raise it, or go on from x)"),
    Exit.MAX_TIME: (Status.MAX_TIME, "reached max_time (raise it, or go on from x)"),
    Exit.NOT_FINITE: (
        Status.NOT_FINITE,
        "had a non-finite cost or gradient (check x0, the data, and that the cost is bounded below)",
    ),
    Exit.UNBOUNDED: (Status.NOT_FINITE, "went off towards infinity (check that the cost is bounded below)"),
    Exit.STOPPED: (Status.STOPPED, "stopped by the callback"),
    Exit.KINK: (
        Status.STALLED,
        "stalled at a kink, as of abs, max or a norm at zero (square or smooth it; for a largest cost use minimax)",
    ),
    Exit.UNRESOLVED: (
        Status.STALLED,
        "stalled short of the lowest point nearby (run check_gradient, and on a quotient check that the cost ignores "
        "the basis; else it is too ill-conditioned, so use double precision, a preconditioner or trust regions)",
    ),
    Exit.RANDOM: (
        Status.STALLED,
        "had a random cost, which differs between calls at one point (call eval() on dropout, or use ManifoldAdam)",
    ),
    Exit.UNREACHABLE: (
        Status.STALLED,
        "stalled where rounding keeps the gradient above gtol (raise it or the precision)",
    ),
    Exit.INFEASIBLE: (Status.INFEASIBLE, "found no feasible point (loosen the bounds, or try other starts)"),
    Exit.STILL_OUTSIDE: (
        Status.MAX_ITER,
        "reached max_iter before any feasible point (raise it, or check that the constraints can be met)",
    ),
    Exit.UNSETTLED: (
        Status.STALLED,
        "stalled with multipliers that do not settle (raise tol or the precision, or remove dependent constraints)",
    ),
}
STATUSES = np.array([OUTCOMES[each][0] for each in Exit])


def describe(exits: np.ndarray) -> str:
    if len(exits) == 1:
        return OUTCOMES[exits[0]][1]
    counts: collections.Counter[tuple[Status, str]] = collections.Counter()
    for each, count in enumerate(np.bincount(exits)):
        counts[OUTCOMES[Exit(each)]] += count
    return "; ".join(f"{count} of {len(exits)} {words}" for (_, words), count in sorted(counts.items()) if count)


@dataclass(frozen=True)
class Result:
    """The answers of `minimize`. For a batch, every field but `message` has one entry for each problem."""

    #: The point, or the tuple of points.
    x: Data
    #: The cost at `x`, or the largest of them.
    fun: Data
    #: The norm of the Riemannian gradient at `x`: that of the Lagrangian, if there are multipliers.
    grad_norm: Data
    #: The number of steps taken.
    nit: Data
    #: The number of evaluations of the cost.
    nfev: Data
    #: Whether `x` is feasible and stationary, and nothing noticeably lower is nearby.
    success: Data
    #: A `Status`, or their integers.
    status: Data
    #: The statuses in words, with remedies.
    message: str
    #: The most by which a constraint is beyond its bounds, in that constraint's unit.
    violation: Data
    #: One array for each constraint, in its shape: the fall of `fun` as the bound rises, so negative at a lower one.
    multipliers: tuple[Data, ...]
    #: From `minimax`: the multipliers of the costs, which add up to 1 and are 0 for those below the largest.
    weights: Data | None
    _history: Callable[[], Data] = field(repr=False, compare=False)

    @functools.cached_property
    def history(self) -> Data:
        """The cost at the start and after each step, along a first axis. A finished problem repeats its last."""
        return self._history()

    def __getstate__(self) -> dict[str, Data]:
        return {**vars(self), "history": self.history, "_history": None}
