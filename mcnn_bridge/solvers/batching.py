"""Making any cost evaluate any selection of its problems."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .objective import Evaluator, Objective, Slope, is_per_problem
from .posing import Posed
from .space import Points

# A piece of the batch with this much data stays in the CPU's cache between the forward and the backward pass.
_PIECE_BYTES = 1 << 22


def over_starts(posed: Posed, starts: int) -> Evaluator:
    """The objective for `starts` copies of the batch, end to end."""
    objective, shape = posed.objective, posed.slope.value.shape
    problems = np.arange(starts * shape.numel())
    if len(problems) == 1:
        return objective
    if not shape:
        return Rigid(objective, None, problems)
    if _follows_its_problems(posed):
        return Piecewise(objective if starts == 1 else objective.select(problems % shape[0]))
    _require_independent(posed)
    return Rigid(objective, posed.points, problems)


def _follows_its_problems(posed: Posed) -> bool:
    """Whether a few problems, out of order, are what they were in the batch. A closure over their data fails this."""
    whole, last = (posed.slope.value, *posed.slope.egrads), len(posed.slope.value) - 1
    # A cost that squeezes its axes fails on one problem alone.
    for problems in map(np.array, ([last, 0, last // 2, last][: 4 if last == 2 else 3], [last])):
        try:
            value, egrads, _ = posed.objective.select(problems).slope([point[problems] for point in posed.points])
        except Exception:
            # The cost is the user's code, and may object to another batch size in any way.
            return False
        if not all(_same(part, each[problems]) for part, each in zip((value, *egrads), whole, strict=True)):
            return False
    return True


def _same(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Whether two results agree to rounding, for each problem at its own scale."""
    if a.shape != b.shape:
        return False
    a, b = (each.resolve_conj().reshape(len(each), -1).nan_to_num(0, 0, 0) for each in (a, b))
    return bool(((a - b).abs().amax(1) <= math.sqrt(torch.finfo(a.dtype).eps) * b.abs().amax(1)).all())


def _require_independent(posed: Posed) -> None:
    if posed.objective.grad is not None:
        return
    with torch.enable_grad():
        leaves = [point.detach().requires_grad_() for point in posed.points]
        egrads = torch.autograd.grad(posed.objective.value(leaves)[::2].sum(), leaves, materialize_grads=True)
    if any(egrad[1::2].nan_to_num(0, 0, 0).any() for egrad in egrads):
        raise ValueError(
            "The cost of one problem depends on the point of another; "
            "reduce over every axis but the first, or return the sum to solve them as one problem"
        )


def _joined(slopes: Sequence[Any], split: Callable[[Points], Sequence[Points]], join: Callable[..., Points]) -> Slope:
    value, *egrads = join([[slope.value, *slope.egrads] for slope in slopes])
    if slopes[0].hessian is None:
        return Slope(value, egrads)
    return Slope(
        value, egrads, lambda u: join([slope.hessian(part) for slope, part in zip(slopes, split(u), strict=True)])
    )


def _concatenated(results: Sequence[Points]) -> Points:
    return [torch.cat(parts) for parts in zip(*results, strict=True)]


@dataclass(frozen=True)
class Piecewise:
    """A cost that takes any problems, given their `args`. A large batch goes through it in pieces."""

    whole: Objective

    def select(self, problems: np.ndarray) -> "Piecewise":
        return Piecewise(self.whole.select(problems))

    def slope(self, points: Points, second_order: bool = False) -> Slope:
        count = len(points[0])
        pieces = sum(each.nbytes for each in (*points, *self.whole.args) if is_per_problem(each)) // _PIECE_BYTES
        if pieces < 2 or not points[0].is_cpu:
            return self.whole.slope(points, second_order)
        size = math.ceil(count / pieces)
        ranges = [slice(first, first + size) for first in range(0, count, size)]

        def split(tensors: Points) -> list[Points]:
            return [[tensor[each] for tensor in tensors] for each in ranges]

        pairs = zip(ranges, split(points), strict=True)
        return _joined(
            [self.whole.select(each).slope(part, second_order) for each, part in pairs], split, _concatenated
        )


@dataclass(frozen=True)
class Rigid:
    """A cost that takes only its whole batch, or one problem with no batch axis. It is called once for each start."""

    whole: Objective
    #: Points for the problems that are not asked for, or None for one problem.
    filler: Points | None
    #: Each problem's place in the whole batch, plus the batch's size times the number of its start.
    problems: np.ndarray

    def select(self, problems: np.ndarray) -> "Rigid":
        return dataclasses.replace(self, problems=self.problems[problems])

    def slope(self, points: Points, second_order: bool = False) -> Slope:
        starts, places = np.divmod(self.problems, 1 if self.filler is None else len(self.filler[0]))
        # The problems ascend, so each start is one run of them.
        counts = np.unique(starts, return_counts=True)[1].tolist()
        runs = torch.as_tensor(places, device=points[0].device).split(counts)

        def split(tensors: Points) -> list[Points]:
            parts = zip(*(tensor.split(counts) for tensor in tensors), strict=True)
            if self.filler is None:
                return [[each[0] for each in part] for part in parts]
            return [
                [filler.index_put((run,), each) for filler, each in zip(self.filler, part, strict=True)]
                for part, run in zip(parts, runs, strict=True)
            ]

        def join(results: Sequence[Points]) -> Points:
            pairs = zip(results, runs, strict=True)
            return _concatenated(
                [[each[None if self.filler is None else run] for each in result] for result, run in pairs]
            )

        return _joined([self.whole.slope(part, second_order) for part in split(points)], split, join)
