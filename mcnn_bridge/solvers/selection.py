"""Making any cost evaluate any selection of its problems."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..manifolds import Stacks
from .inputs import Inputs
from .merit import Merit
from .objective import Evaluation, Objective
from .rows import put, take
from .space import Space


def generic_points(inputs: Inputs) -> Stacks:
    """Points near the start that differ from problem to problem. At zeros or ones, whole terms of a cost can vanish."""
    if not any(torch.equal(x[0], x[-1]) for x in inputs.points):
        return inputs.points
    return _moved(inputs.objective, inputs.points, 0)


def _moved(objective: Objective, points: Stacks, number: int) -> Stacks:
    space = Space(objective.product, True, points[0])
    row = space.pack(points)
    sizes = space.norms(row, row) / np.sqrt(space.widths)
    shares = np.random.default_rng(0).uniform(0.05, 0.1, sizes.shape)
    step = space.noise(row, number) * space.spread(row, shares * np.where(sizes > 0, sizes, 1))
    return space.unpack(space.retract(row, step))


def _by_problem(objective: Objective, value: Tensor) -> Tensor:
    """With an axis of length 1 last, since each term has a scale of its own."""
    return value.reshape(math.prod(objective.batch), -1, 1)


def follows_its_problems(objective: Objective, points: Stacks, value: Tensor) -> bool:
    """Whether a few problems, out of order, are what they were in the batch. A closure over their data fails this."""

    def results(objective: Objective, points: Stacks, value: Tensor) -> list[Tensor]:
        # A gradient by hand has a closure of its own.
        egrads = objective.evaluate(points).egrads if callable(objective.grad) else ()
        return [_by_problem(objective, value), *(each.reshape(len(each), -1) for each in egrads)]

    whole, last = results(objective, points, value), len(points[0]) - 1
    # A cost that squeezes its axes fails on one problem alone.
    for chosen in map(np.array, ([last, 0, last // 2, last][: 4 if last == 2 else 3], [last])):
        part, some = objective.select(chosen), take(list(points), chosen)
        try:
            if (found := part.value(some)).shape != part.batch + value.shape[len(objective.batch) :]:
                return False
            if not all(agree(a, b[chosen]).all() for a, b in zip(results(part, some, found), whole, strict=True)):
                return False
        except Exception:
            # The cost is the user's code, and may object to another batch size in any way.
            return False
    return True


def survives_other_calls(inputs: Inputs) -> bool:
    """Whether a backward pass is the same after other problems have been evaluated. A reused buffer fails this."""
    count, objective = inputs.size, inputs.objective

    def part(start: int) -> tuple[Objective, Stacks]:
        chosen = np.unique(np.linspace(start, count - 2 + start, 5).astype(int))
        some = dataclasses.replace(objective.select(chosen), product=objective.product.select(count, chosen))
        return some, _moved(some, take(list(inputs.points), chosen), start)

    (ours, points), (other, elsewhere) = part(0), part(1)
    try:
        expected = ours.evaluate(points).egrads
        found = ours.interrupted_gradient(points, lambda: [other.value(elsewhere) for _ in range(2)])
    except RuntimeError:
        # Autograd has seen that a tensor which it saved was written to.
        return False
    return all(agree(a.reshape(len(a), -1), b.reshape(len(b), -1)).all() for a, b in zip(found, expected, strict=True))


def agree(a: Tensor, b: Tensor) -> Tensor:
    """Whether two results agree to rounding, for each row at its own scale."""
    a, b = (each.resolve_conj().nan_to_num(0, 0, 0) for each in (a, b))
    return (a - b).abs().amax(-1) <= math.sqrt(torch.finfo(a.dtype).eps) * b.abs().amax(-1)


def require_independent(objective: Objective, points: Stacks) -> None:
    """Refuse a batch in which moving some problems' points changes the others' costs."""
    before = objective.terms(points)[..., None]
    if not agree(objective.terms(points)[..., None], before).all():
        # A random cost is reported as one.
        return
    space = Space(objective.product, True, points[0])
    row = space.pack(points)
    sizes, numbers = space.norms(row, row) / np.sqrt(space.widths), np.arange(len(row))
    # Any two problems differ in some bit of their numbers.
    for bit in range((len(row) - 1).bit_length()):
        moving = (numbers >> bit) % 2 == 1
        step = space.noise(row, 1) * space.spread(row, moving[:, None] * np.where(sizes > 0, sizes, 1) / 10)
        still = np.flatnonzero(~moving)
        moved = put(list(space.unpack(space.retract(row, step))), still, take(list(points), still))
        if not agree(objective.terms(moved)[still, :, None], before[still]).all():
            raise ValueError(
                f"The cost{' or a constraint' * objective.vector} of one problem depends on the point of another; "
                "reduce over every axis but the batch's, or return the sum to solve them as one problem"
            )


@dataclass(frozen=True)
class WholeBatch:
    """A cost that takes only its whole batch, or one problem with no batch axis. It is called once for each start."""

    objective: Objective
    #: Points for the problems that are not asked for, or None for one problem.
    filler: Stacks | None
    #: Each problem's place in the whole batch, plus the batch's size times the number of its start. They ascend.
    problems: np.ndarray

    @property
    def preconditioned(self) -> bool:
        return self.objective.preconditioned

    def select(self, chosen: np.ndarray) -> "WholeBatch":
        return dataclasses.replace(self, problems=self.problems[chosen])

    def _places(self) -> list[np.ndarray]:
        starts, places = np.divmod(self.problems, 1 if self.filler is None else len(self.filler[0]))
        return np.split(places, np.flatnonzero(np.diff(starts)) + 1)

    def _split(self, tensors: Stacks) -> list[Stacks]:
        places = self._places()
        parts = zip(*(tensor.split(list(map(len, places))) for tensor in tensors), strict=True)
        if self.filler is None:
            return [[each[0] for each in part] for part in parts]
        return [put(list(self.filler), run, list(part)) for part, run in zip(parts, places, strict=True)]

    def _join(self, results: Sequence[Stacks]) -> Stacks:
        pairs = zip(results, self._places(), strict=True)
        parts = [[each[None if self.filler is None else run] for each in result] for result, run in pairs]
        return [torch.cat(each) for each in zip(*parts, strict=True)]

    def terms(self, points: Stacks) -> Tensor:
        return self._rows([self.objective.terms(part) for part in self._split(points)])

    def _rows(self, tables: Sequence[Any]) -> Tensor:
        return torch.cat([table[run] for table, run in zip(tables, self._places(), strict=True)])

    def _merits(self, merit: Merit | None) -> Iterator[Merit | None]:
        """One for each start. The problems that are not asked for borrow another's."""
        first = 0
        for run in self._places():
            rows = np.zeros(1 if self.filler is None else len(self.filler[0]), int)
            rows[run], first = first + np.arange(len(run)), first + len(run)
            yield take(merit, rows)

    def evaluate(self, points: Stacks, second_order: bool = False, merit: Merit | None = None) -> Evaluation:
        pairs = zip(self._split(points), self._merits(merit), strict=True)
        found = [self.objective.evaluate(part, second_order, own) for part, own in pairs]
        value, *egrads = self._join([[each.value, *each.egrads] for each in found])
        terms = None if merit is None else self._rows([each.terms for each in found])
        products = [each.hessian for each in found if each.hessian is not None]

        def hessian(vectors: Stacks) -> Stacks:
            return self._join([product(u) for product, u in zip(products, self._split(vectors), strict=True)])

        return Evaluation(value.reshape(-1), egrads, hessian if products else None, terms)

    def precondition(self, points: Stacks, vectors: Stacks) -> Stacks:
        pairs = zip(self._split(points), self._split(vectors), strict=True)
        return self._join([self.objective.precondition(*pair) for pair in pairs])
