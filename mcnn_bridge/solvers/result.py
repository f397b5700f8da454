"""What `minimize` returns."""

import collections
import enum
import functools
from collections.abc import Callable
from dataclasses import dataclass, field

from .._arrays import Data


class Status(enum.IntEnum):
    """Why a problem stopped."""

    RUNNING = -1
    CONVERGED = 0
    MAX_ITER = 1
    STALLED = 2
    NOT_FINITE = 3
    STOPPED = 4


_MESSAGES = {
    Status.RUNNING: "still running",
    Status.CONVERGED: "converged",
    Status.MAX_ITER: "reached max_iter (raise it, or go on from x)",
    Status.STALLED: (
        "stalled short of a stationary point (run check_gradient; smooth the cost, as by squaring a norm; "
        "or raise tol or the precision)"
    ),
    Status.NOT_FINITE: "had a non-finite cost or gradient (check x0, the data, and that the cost is bounded below)",
    Status.STOPPED: "stopped by the callback",
}


def describe(statuses: list[int]) -> str:
    if len(statuses) == 1:
        return _MESSAGES[Status(statuses[0])]
    counts = sorted(collections.Counter(statuses).items())
    return "; ".join(f"{count} of {len(statuses)} {_MESSAGES[Status(status)]}" for status, count in counts)


@dataclass(frozen=True)
class Result:
    """The answers of `minimize`. For a batch, every field but `message` has one entry for each problem."""

    #: The point, or the tuple of points.
    x: Data
    #: The cost at `x`.
    fun: Data
    #: The norm of the Riemannian gradient at `x`.
    grad_norm: Data
    #: The number of steps taken.
    nit: Data
    #: Whether `x` is stationary.
    success: Data
    #: A `Status`, or their integers.
    status: Data
    #: The statuses in words, with remedies.
    message: str
    _history: Callable[[], Data] = field(repr=False, compare=False)

    @functools.cached_property
    def history(self) -> Data:
        """The cost at the start and after each step, along a first axis. A finished problem repeats its last."""
        return self._history()

    def __getstate__(self) -> dict[str, Data]:
        return {**vars(self), "history": self.history, "_history": None}
