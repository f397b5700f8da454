"""The state of every problem, running or finished."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from .._arrays import Data
from .result import Result, Status, describe
from .rows import Numbers
from .space import Points

# Which problems, their step counts, and their costs.
Entry = tuple[np.ndarray, Numbers, Numbers]


class Ledger:
    """One line for each start of each problem. `like` is the user's x0, whose form the result takes."""

    def __init__(self, points: Points, starts: int, shape: tuple[int, ...], like: Any) -> None:
        self.points, self.batched = list(points), bool(shape) or starts > 1
        self._starts, self._shape, self._like = starts, shape, like
        count = len(points[0]) if self.batched else 1
        self.fun, self.grad_norm, self.noise = np.full((3, count), np.nan)
        self.nit, self.status = np.zeros(count, np.int64), np.full(count, Status.RUNNING, np.int64)
        #: Only running problems are entered, so a straggler costs no memory for the others.
        self.log: list[Entry] = []

    def points_of(self, problems: np.ndarray) -> Points:
        return [point[problems] for point in self.points] if self.batched else self.points

    def store(self, problems: np.ndarray, points: Points, nit: Numbers) -> None:
        self.nit[problems] = nit.ravel()
        if self.batched:
            for stored, point in zip(self.points, points, strict=True):
                stored[problems] = point
        else:
            self.points = list(points)

    def result(self) -> Result:
        """A copy of each problem's best start."""
        best = np.arange(len(self.nit) // self._starts)
        if self._starts > 1:
            # Among costs that only rounding tells apart, a converged start wins.
            merit = np.where(self.status == Status.CONVERGED, self.fun - self.noise, self.fun)
            best += len(best) * np.where(np.isnan(merit), np.inf, merit).reshape(self._starts, -1).argmin(0)
        as_tuple, shape, first = isinstance(self._like, tuple), self._shape, self.points[0]
        as_tensor = isinstance(self._like[0] if as_tuple else self._like, torch.Tensor)
        real = np.float32 if first.dtype.to_real() == torch.float32 else np.float64

        def answer(values: np.ndarray, shape: tuple[int, ...] = shape) -> Data:
            values = (values.astype(real) if values.dtype.kind == "f" else values).reshape(shape)
            return torch.as_tensor(values, device=first.device) if as_tensor else values[()]

        points = [point[best if shape else best[0]] if self.batched else point for point in self.points]
        x = tuple(point.clone() if as_tensor else point.numpy(force=True).copy() for point in points)
        nit, status, fun, log = self.nit[best], self.status[best], self.fun[best], self.log[:]
        success = status == Status.CONVERGED
        return Result(
            x if as_tuple else x[0],
            answer(fun),
            answer(self.grad_norm[best]),
            answer(nit) if shape else nit.item(),
            answer(success) if shape else success.item(),
            answer(status) if shape else Status(status.item()),
            describe(status.tolist()),
            lambda: answer(_history(log, best, nit, fun), (-1, *shape)),
        )


def _history(log: Sequence[Entry], best: np.ndarray, nit: np.ndarray, last: np.ndarray) -> np.ndarray:
    problems, steps, values = (np.concatenate([part.ravel() for part in parts]) for parts in zip(*log, strict=True))
    # Lines that are a multiple of the batch's size apart are starts of one problem.
    columns = problems % len(best)
    chosen = (best[columns] == problems) & (steps <= nit[columns])
    table = np.tile(last, (steps[chosen].max() + 1, 1))
    table[steps[chosen], columns[chosen]] = values[chosen]
    return table
