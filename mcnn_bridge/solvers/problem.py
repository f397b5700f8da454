"""A batch of problems as a method sees it: points, gradients, a preconditioner and a Hessian, all on rows."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from ..manifolds import Stacks
from . import kernels
from .objective import Evaluator
from .records import RECORD, TRIAL
from .rows import Row, beside, finite, put, take
from .space import Space

# The share of a factor's curvature that each entry keeps, beside what its constraint adds.
_SHARED_CURVATURE = 0.5


class Iterate(NamedTuple):
    points: Stacks
    value: torch.Tensor
    egrads: Stacks
    #: The Riemannian gradient, as a covector and as a vector.
    gradient: Row
    vector: Row
    #: The Euclidean Hessian's product with a vector, while it still matches the points.
    hessian: Callable[[Stacks], Stacks] | None


class Scale(NamedTuple):
    """A problem's own units, so that no decision depends on those of the user."""

    #: For each factor: the inverse of a typical curvature, and the length of the point.
    factors: np.ndarray
    sizes: np.ndarray
    #: The greatest length that it has had.
    largest: np.ndarray
    #: For each entry: its unit relative to its factor's, which is 1 unless the factor is flat.
    entries: Row
    #: The inverse curvature of each entry, and that of its factor.
    diagonal: Row
    uniform: Row
    #: Times the gradient, this gives Newton's step relative to the size of the point.
    weight: Row


@dataclass
class Problem:
    """Problems that advance together, and where each stands."""

    objective: Evaluator
    space: Space
    records: np.ndarray
    here: Iterate
    scale: Scale
    #: What the method keeps from one descent to the next, for each slot.
    memory: Any = None

    @classmethod
    def at(cls, objective: Evaluator, space: Space, points: Stacks) -> "Problem":
        records = np.zeros(len(points[0]) if space.batched else 1, RECORD)
        records["slot"] = np.arange(len(records))
        problem = cls(objective, space, records, None, None)  # type: ignore[arg-type]
        problem.here = problem.probe(points)
        return problem

    def evaluate(self, points: Stacks, second_order: bool = False) -> Iterate:
        value, egrads, hessian = self.objective.evaluate(points, second_order)
        vector = self.space.gradient(points, egrads)
        return Iterate(points, value, egrads, self.space.covector(points, vector), vector, hessian)

    def probe(self, points: Stacks, second_order: bool = False) -> Iterate:
        """An evaluation that is no trial of a method's, and so is counted here."""
        self.records["nfev"] += 1
        return self.evaluate(points, second_order)

    def on_some(self, chosen: np.ndarray, action: Callable[..., object], *extra: Any) -> None:
        """Call `action` with the problems where `chosen` is true, and their part of `extra`, and keep what it does."""
        if chosen.all():
            action(self, *extra)
        elif chosen.any():
            some = np.flatnonzero(chosen)
            here = self.here._replace(hessian=None)
            space = self.space.select(len(chosen), some)
            parts = take([self.records, here, self.scale], some)
            part = dataclasses.replace(self, objective=self.objective.select(some), space=space)
            part.records, part.here, part.scale = parts
            scale = part.scale
            action(part, *take(extra, some))
            self.records[some], self.here = part.records, put(here, some, part.here)
            self.scale = self.scale if part.scale is scale else put(self.scale, some, part.scale)

    def measure(self, step: Row, moved: Row, trial: Iterate, model: Row | None = None) -> np.ndarray:
        """The `TRIAL` of each problem, in one read from the device. `moved` is the step at its end."""
        lowered = self.space.covector(self.here.points, step)
        rows = (self.here.gradient, trial.gradient, trial.vector, self.scale.diagonal, self.scale.weight)
        sums, table = kernels.measure(step, moved, lowered, *rows), np.empty((len(step), TRIAL.itemsize // 8))
        if type(sums) is np.ndarray:
            table[:, 0], table[:, 1:7] = trial.value.numpy(), sums
            if model is not None:
                table[:, 7:] = model
        else:
            columns = torch.cat([trial.value[:, None], sums, *([] if model is None else [model])], -1)
            table[:, : columns.shape[1]] = columns.numpy(force=True)
        return table.view(TRIAL)[:, 0]

    def preconditioner(self, at: Iterate, entrywise: bool) -> Callable[[Row], Row]:
        """An approximate inverse Hessian, from a covector to a vector: the user's, or else the scale."""
        space, points = self.space, at.points
        if self.objective.preconditioned:

            def by_user(covector: Row) -> Row:
                vectors = space.product.proju(points, space.unpack(space.vector(points, covector)))
                return space.pack(space.product.proju(points, self.objective.precondition(points, vectors))) * 1

            return by_user
        diagonal = self.scale.diagonal if entrywise else self.scale.uniform
        if entrywise and (curvature := space.entry_curvature(points, at.egrads)) is not None:
            # The phases of strong and of weak paths then converge alike, which saves a third of the steps.
            diagonal = diagonal / (_SHARED_CURVATURE + (curvature * diagonal).clip(0))
        return lambda covector: space.vector(points, covector) * diagonal

    def hessian(self) -> Callable[[Row], Row]:
        """The Riemannian Hessian at the current points, from a vector to a covector."""
        space, (points, _, egrads, *_) = self.space, self.here
        euclidean = self.here.hessian or self.probe(points, second_order=True).hessian
        assert euclidean is not None
        convert = space.product.hessian_map(points, egrads)

        def product(step: Row) -> Row:
            vectors = space.unpack(step)
            return space.covector(points, space.pack(convert(vectors, euclidean(vectors))))

        return product

    def hessian_by_differences(self) -> Callable[[Row], Row]:
        """`hessian`, from gradients alone. It serves where autograd's second derivative is NaN, as of norm(0) ** 2."""
        space, here = self.space, self.here

        def product(step: Row) -> Row:
            relative = np.hypot.reduce(space.norms(space.covector(here.points, step), step) / self.scale.sizes, -1)
            length = beside(step, finite(space.eps**0.5 / relative[:, None], 1.0))
            near = self.probe(space.retract(here.points, step * length))
            change = space.transport(near.points, here.points, near.vector) - here.vector
            return space.covector(here.points, change / length)

        return product


def choose(chosen: np.ndarray, column: Row, new: Iterate, old: Iterate) -> Iterate:
    """`new` for the chosen problems and `old` for the others. `column` is `chosen` beside the rows."""
    if (count := np.count_nonzero(chosen)) in (0, len(chosen)):
        return new if count else old
    rejected = np.flatnonzero(~chosen)

    def pick(a: Row, b: Row) -> Row:
        if type(column) is not np.ndarray:
            return torch.where(column.view(-1, *[1] * (a.dim() - 1)), a, b)
        if type(a) is not np.ndarray:
            return torch.from_numpy(pick(a.numpy(force=True), b.numpy(force=True)))
        # Few are rejected, so this takes a third of the time of `where`.
        picked = a.copy()
        picked[rejected] = b[rejected]
        return picked

    points, egrads = list(map(pick, new.points, old.points)), list(map(pick, new.egrads, old.egrads))
    gradient = pick(new.gradient, old.gradient)
    vector = gradient if new.vector is new.gradient else pick(new.vector, old.vector)
    return Iterate(points, pick(new.value, old.value), egrads, gradient, vector, None)
