"""A batch of problems as a method sees it: points, gradients, a preconditioner and a Hessian, all on rows."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from ..manifolds import Stacks
from . import kernels
from .isolation import or_nan
from .merit import Merit
from .objective import Evaluator
from .records import RECORD, TRIAL
from .rows import Chosen, Row, beside, finite, put, take, where
from .space import Space

# The share of a factor's curvature that each entry keeps, beside what its constraint adds.
_SHARED_CURVATURE = 0.5


class Iterate(NamedTuple):
    point: Row
    #: One for each problem, in the cost's own precision.
    value: Row
    egrad: Row
    #: The Riemannian gradient, as a covector and as a vector.
    gradient: Row
    vector: Row
    #: The Euclidean Hessian's product with a vector, while it still matches the points.
    hessian: Callable[[Stacks], Stacks] | None
    #: What a merit made the value from.
    terms: Row | None = None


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
    #: Times a step, this gives it relative to that size.
    inverse_size: Row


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
    #: What is minimised in place of the cost, if there are constraints or several costs.
    merit: Merit | None = None

    @classmethod
    def at(cls, objective: Evaluator, space: Space, points: Stacks, merit: Merit | None = None) -> "Problem":
        records = np.zeros(len(points[0]) if space.batched else 1, RECORD)
        records["slot"] = np.arange(len(records))
        problem = cls(objective, space, records, None, None, None, merit)  # type: ignore[arg-type]
        problem.here = problem.probe(space.pack(points) * 1)
        return problem

    def evaluate(self, point: Row, second_order: bool = False) -> Iterate:
        space = self.space
        if (on_row := getattr(self.objective, "on_row", None)) and not second_order and self.merit is None:
            (values, egrad), hessian, terms = on_row(point), None, None
        else:
            values, egrad, hessian, terms = self._through_tensors(point, second_order)
        vector = space.gradient(point, egrad)
        return Iterate(point, values, egrad, space.covector(point, vector), vector, hessian, terms)

    def _through_tensors(self, point: Row, second_order: bool) -> tuple[Row, Row, Any, Row | None]:
        space = self.space
        value, egrads, hessian, terms = self.objective.evaluate(space.unpack(point), second_order, self.merit)
        if not space.on_cpu:
            return value, space.pack(egrads), hessian, terms
        # The kernels write into rows, and a user's backward pass may have returned a buffer of its own.
        return value.numpy(), space.pack(egrads).copy(), hessian, None if terms is None else terms.numpy()

    def weighted(self, weights: Row) -> "Problem":
        """The problem whose cost is the weighted sum of the terms."""
        return dataclasses.replace(self, merit=Merit.linear(torch.as_tensor(weights, device=self.space.device)))

    def terms_at(self, point: Row) -> Row:
        self.records["nfev"] += 1
        return self.objective.terms(self.space.unpack(point))

    def terms_or_nan(self, point: Row) -> np.ndarray:
        """The terms on the host, at a point that may be far outside their domain."""
        assert self.here.terms is not None
        return or_nan(lambda: self.terms_at(point), self.here.terms.shape).astype(float)

    def cost_or_nan(self, point: Row) -> np.ndarray:
        """The same for the cost, or the merit."""
        return or_nan(lambda: self.probe(point).value, point.shape[:1])

    def probe(self, point: Row, second_order: bool = False) -> Iterate:
        """An evaluation that is no trial of a method's, and so is counted here."""
        self.records["nfev"] += 1
        return self.evaluate(point, second_order)

    def move_some(self, chosen: np.ndarray, to: Iterate) -> None:
        """It uses up `to`."""
        self.here = choose(chosen, beside(to.point, chosen[:, None]) > 0, to, self.here)

    def on_some(self, chosen: np.ndarray, action: Callable[..., object], *extra: Any) -> None:
        """Call `action` with the problems where `chosen` is true, and their part of `extra`, and keep what it does."""
        if chosen.all():
            action(self, *extra)
        elif chosen.any():
            some = Chosen(numbers := np.flatnonzero(chosen))
            here = self.here._replace(hessian=None)
            space = self.space.select(len(chosen), numbers)
            parts = take([self.records, here, self.scale, self.merit], some)
            part = dataclasses.replace(self, objective=self.objective.select(numbers), space=space)
            part.records, part.here, part.scale, part.merit = parts
            scale, merit = part.scale, part.merit
            action(part, *take(extra, some))
            self.records[numbers], self.here = part.records, put(here, some, part.here)
            self.scale = self.scale if part.scale is scale else put(self.scale, some, part.scale)
            self.merit = self.merit if part.merit is merit else put(self.merit, some, part.merit)

    def measure(self, step: Row, moved: Row, trial: Iterate, model: Row | None = None) -> np.ndarray:
        """The `TRIAL` of each problem, in one read from the device. `moved` is the step at its end."""
        lowered = self.space.covector(self.here.point, step)
        rows = (self.here.gradient, trial.gradient, trial.vector, self.scale.diagonal, self.scale.weight)
        return kernels.measure(trial.value, step, moved, lowered, *rows, model).view(TRIAL)[:, 0]

    def preconditioner(self, at: Iterate, entrywise: bool) -> Callable[[Row], Row]:
        """An approximate inverse Hessian, from a covector to a vector: the user's, or else the scale."""
        space, point = self.space, at.point
        if self.objective.preconditioned:

            def by_user(covector: Row) -> Row:
                points = space.unpack(point)
                vectors = space.product.proju(points, space.unpack(space.vector(point, covector)))
                return space.pack(space.product.proju(points, self.objective.precondition(points, vectors))) * 1

            return by_user
        diagonal = self.scale.diagonal if entrywise else self.scale.uniform
        if entrywise and (curvature := space.entry_curvature(point, at.egrad)) is not None:
            # The phases of strong and of weak paths then converge alike, which saves a third of the steps.
            diagonal = kernels.stiffened(diagonal, curvature, _SHARED_CURVATURE)
        if space.euclidean:
            return kernels.Diagonal(diagonal)
        return lambda covector: space.vector(point, covector) * diagonal

    def hessian(self) -> Callable[[Row], Row]:
        """The Riemannian Hessian at the current points, from a vector to a covector."""
        space, (point, _, egrad, *_) = self.space, self.here
        euclidean = self.here.hessian or self.probe(point, second_order=True).hessian
        if euclidean is None:
            return self.hessian_by_differences()
        convert = space.product.hessian_map(space.unpack(point), space.unpack(egrad))

        def product(step: Row) -> Row:
            vectors = space.unpack(step)
            return space.covector(point, space.pack(convert(vectors, euclidean(vectors))))

        return product

    def hessian_by_differences(self) -> Callable[[Row], Row]:
        """`hessian`, from gradients alone. It serves where autograd has none, or gives NaN, as of norm(0) ** 2."""
        space, here = self.space, self.here

        def product(step: Row) -> Row:
            relative = np.hypot.reduce(space.norms(space.covector(here.point, step), step) / self.scale.sizes, -1)
            length = beside(step, finite(space.eps**0.5 / relative[:, None], 1.0))
            near = self.probe(space.retract(here.point, step * length))
            change = space.transport(near.point, here.point, near.vector) - here.vector
            return space.covector(here.point, change / length)

        return product


def choose(chosen: np.ndarray, column: Row, new: Iterate, old: Iterate) -> Iterate:
    """`new` for the chosen problems and `old` for the others. `column` is `chosen` beside the rows.

    It uses up `new`.
    """
    if (count := np.count_nonzero(chosen)) in (0, len(chosen)):
        return new if count else old
    point, egrad, gradient = (
        kernels.select(column, new.point, old.point),
        kernels.select(column, new.egrad, old.egrad),
        kernels.select(column, new.gradient, old.gradient),
    )
    vector = gradient if new.vector is new.gradient else kernels.select(column, new.vector, old.vector)
    terms = None if new.terms is None else where(column, new.terms, old.terms)
    return Iterate(point, where(column[:, 0], new.value, old.value), egrad, gradient, vector, None, terms)
