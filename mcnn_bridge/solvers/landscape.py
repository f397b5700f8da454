"""The problems that are still running, in their own units."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from .objective import Evaluator, Slope
from .rows import Numbers, Row, beside, choose, finite, join, on_host, times
from .space import Points, Space

# The share of a factor's curvature that each entry keeps, beside what its constraint adds.
_SHARED_CURVATURE = 0.5
# By chance alone, one probe can make an entry look this much softer than it is.
_SPREAD = 20
# How far from the target a problem may be when rounding allows no further progress.
NEAR = 100


class Iterate(NamedTuple):
    points: Points
    value: Numbers
    #: A covector.
    gradient: Row
    #: The inverse curvature of each factor, or of each entry.
    softness: Row
    #: The gradient as a step, times `softness`.
    scaled: Row
    #: The squared gradient over the curvature, within each factor: about twice the cost that is left to gain there.
    gain: Numbers
    #: What the objective returned, while it still matches the rows.
    slope: Slope | None = None


class Units(NamedTuple):
    """What a probe near the points finds. All but `noise` have a number for each factor."""

    #: The length of the gradient.
    slope: Numbers
    #: The length of the point.
    size: Numbers
    #: The length at which the gradient counts as zero.
    target: Numbers
    #: The inverse of the curvature.
    softness: Numbers
    #: The changes of cost that rounding can explain.
    noise: Numbers


def take(state: Any, problems: np.ndarray) -> Any:
    """The chosen problems' part of an array, or of each array in a list or named tuple."""
    if isinstance(state, Tensor | np.ndarray):
        return state[problems]
    if isinstance(state, Iterate | Units):
        return type(state)(*(take(part, problems) for part in state))
    return [take(part, problems) for part in state] if isinstance(state, list) else None


def blend(chosen: Numbers, new: Iterate, old: Iterate) -> Iterate:
    """`new` for the chosen problems, and `old` for the others."""
    if not chosen.any():
        return old
    points = [choose(chosen, a, b) for a, b in zip(new.points, old.points, strict=True)]
    return Iterate(points, *(choose(chosen, a, b) for a, b in zip(new[1:-1], old[1:-1], strict=True)))


class Landscape:
    """Evaluates a set of problems. Dividing by each factor's curvature makes all scales alike to a method."""

    def __init__(self, space: Space, objective: Evaluator, units: Units, second_order: bool, like: Row) -> None:
        self.space, self.objective, self.units, self.second_order = space, objective, units, second_order
        self._softness = beside(like, space.spread(units.softness))
        #: The gain at which a factor is done.
        self.goal = units.target**2 * units.softness

    def select(self, problems: np.ndarray) -> "Landscape":
        objective, units = self.objective.select(problems), take(self.units, problems)
        return Landscape(self.space, objective, units, self.second_order, self._softness)

    def precondition(self, here: Iterate, covector: Row) -> Row:
        return self.space.vector(here.points, covector) * here.softness

    def iterate(self, points: Points, slope: Slope, gradient: Row) -> Iterate:
        vector, softness = self.space.vector(points, gradient), self._softness
        scaled = vector * softness
        gain = self.space.dots(gradient, scaled)
        if (stiffness := self.space.stiffness(points, slope.egrads, gradient)) is not None:
            # The phases of strong and of weak paths then converge alike, which saves a third of the steps.
            softness = softness / (_SHARED_CURVATURE + stiffness * softness)
            scaled = vector * softness
        return Iterate(points, as_numbers(slope.value), gradient, softness, scaled, gain, slope)

    def after(self, here: Iterate, step: Row) -> Iterate:
        points = self.space.retract(here.points, step)
        slope = self.objective.slope(points, self.second_order)
        return self.iterate(points, slope, self.space.gradient(points, slope.egrads))

    def hessian(self, here: Iterate) -> Callable[[Row], Row]:
        """The Riemannian Hessian, from a step to a covector."""
        space, slope = self.space, here.slope
        if slope is None or slope.hessian is None:
            slope = self.objective.slope(here.points, second_order=True)
        maps = [f.manifold.hessian_map(x, g) for f, x, g in zip(space.factors, here.points, slope.egrads, strict=True)]

        def product(step: Row) -> Row:
            assert slope.hessian is not None
            parts = space.unpack(step)
            images = [convert(u, ehess) for convert, u, ehess in zip(maps, parts, slope.hessian(parts), strict=True)]
            return space.covector(here.points, space.pack(images))

        return product


def as_numbers(value: Tensor) -> Numbers:
    return on_host(value).reshape(-1, 1, 1)


def _excess(space: Space, index: int, gradient: Row, change: Row) -> Numbers:
    """The root mean square, over one factor's entries, of each one's gradient over its change."""
    ratios = gradient / (abs(change) + abs(gradient) * 1e-15 + (gradient == 0))
    return space.norms(ratios)[..., index, None] / space.widths[index] ** 0.5


def survey(
    space: Space, objective: Evaluator, points: Points, slope: Slope, least_size: Numbers, tol: float
) -> tuple[Row, Units]:
    """The Riemannian gradient and the problems' units, from one more gradient for each factor.

    A point is stationary when its gradient is no more than moving it by `tol` of its size would cause.
    That depends on no unit of the cost or of the point, nor on where the solver started.
    """
    eps, gradient = float(np.finfo(space.factors[0].real).eps), space.gradient(points, slope.egrads)
    steepness, pull = space.lengths(points, gradient), space.norms(space.pack(slope.egrads))

    tangent, size = space.generic_covector(points), space.norms(space.pack(points))
    if not space.euclidean:
        size = size * space.lengths(points, tangent) / space.norms(space.vector(points, tangent))
    size = np.fmax(size, least_size)
    tangent = space.in_proportion(points, tangent, np.where(size > 0, size, 1) * max(tol, eps) ** 0.5)
    direction, length = space.vector(points, tangent), space.lengths(points, tangent)
    reach = np.where(size > 0, size, 1) * eps ** (1 / 3)

    changes, excesses = [], []
    for index, weights in enumerate(np.eye(len(points))):
        near = space.retract(points, times(direction, space.spread(finite(weights * reach / length))))
        change = space.gradient(near, objective.slope(near).egrads) - gradient
        changes.append(space.lengths(points, change)[..., index, None])
        excesses.append(_excess(space, index, gradient, change) if space.factors[index].flat else 0 * changes[-1])
    curvature = finite(join(changes) / reach)

    # At the origin of a flat space, Newton's step is the only length there is.
    size = np.where(size > 0, size, finite(steepness / curvature, 1))
    softness = finite(1 / np.fmax(curvature, steepness / size))
    # Once the whole gradient looks small, a stiff entry of a flat factor must not excuse that of a soft one.
    softest = np.fmin(curvature, _SPREAD * steepness / (join(excesses) * reach))
    evident = np.where(steepness <= NEAR * tol * curvature * size, softest, curvature)
    # The projection leaves rounding errors of the Euclidean gradient behind.
    target = np.maximum(tol * evident * size, 16 * eps * pull)
    noise = 16 * eps * (abs(as_numbers(slope.value)) + ((pull + curvature * size) * size).sum(-1, keepdims=True))
    return gradient, Units(steepness, size, target, softness, noise)
