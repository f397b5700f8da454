"""The state of every problem, running or finished."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._arrays import Data, in_kind
from .result import Result, Status, describe
from .space import Points

# Which problems, their step counts, and their costs.
Entry = tuple[Tensor, Tensor, Tensor]


class Ledger:
    """One row for each start of each problem. `like` is the user's x0, whose form the result takes."""

    def __init__(
        self, points: Points, batched: bool, starts: int, shape: torch.Size, like: Any, as_tuple: bool
    ) -> None:
        self.points, self.batched = list(points), batched
        self._starts, self._shape, self._like, self._as_tuple = starts, shape, like, as_tuple
        count, real = starts * shape.numel(), points[0].real
        self.fun, self.grad_norm, self.noise = real.new_full((3, count), torch.nan)
        #: The cost at the last survey.
        self.surveyed = self.fun.clone()
        self.nit = real.new_zeros(count, dtype=torch.int64)
        self.status = torch.full_like(self.nit, Status.RUNNING)
        #: Only running problems are entered, so a straggler costs no memory for the others.
        self.log: list[Entry] = []

    def points_of(self, rows: Tensor) -> Points:
        return [point[rows] for point in self.points] if self.batched else self.points

    def store(self, rows: Tensor, points: Points, nit: Tensor) -> None:
        self.nit[rows] = nit.view(-1)
        if self.batched:
            for stored, point in zip(self.points, points, strict=True):
                stored[rows] = point
        else:
            self.points = list(points)

    def result(self) -> Result:
        """A copy of each problem's best start."""
        rows = torch.arange(self._shape.numel(), device=self.nit.device)
        if self._starts > 1:
            # Among costs that only rounding tells apart, a converged start wins.
            merit = torch.where(self.status == Status.CONVERGED, self.fun - self.noise, self.fun)
            rows += len(rows) * merit.nan_to_num(torch.inf, torch.inf).view(self._starts, -1).argmin(0)

        def answer(tensor: Tensor) -> Data:
            return in_kind(tensor[rows].view(self._shape + tensor.shape[1:]), self._like)

        x = tuple(answer(point if self.batched else point[None]) for point in self.points)
        statuses = self.status[rows].tolist()
        if self._shape:
            nit, success, status = answer(self.nit), answer(self.status == Status.CONVERGED), answer(self.status)
        else:
            nit, success, status = int(self.nit[rows]), statuses[0] == Status.CONVERGED, Status(statuses[0])
        history = functools.partial(
            _history, self.log[:], self.fun.clone(), rows, self._shape, isinstance(self._like, Tensor)
        )
        return Result(
            x if self._as_tuple else x[0],
            answer(self.fun),
            answer(self.grad_norm),
            nit,
            success,
            status,
            describe(statuses),
            history,
        )


def _history(log: Sequence[Entry], last: Tensor, rows: Tensor, shape: torch.Size, as_tensor: bool) -> Data:
    problems, steps, values = (torch.cat([part.view(-1) for part in parts]) for parts in zip(*log, strict=True))
    columns = torch.full_like(last, -1, dtype=torch.int64).index_put(
        (rows,), torch.arange(len(rows), device=rows.device)
    )
    chosen = columns[problems] >= 0
    table = last[rows].repeat(int(steps[chosen].max()) + 1, 1)
    table[steps[chosen], columns[problems[chosen]]] = values[chosen].to(table.dtype)
    return table.view(-1, *shape) if as_tensor else table.view(-1, *shape).numpy(force=True)
