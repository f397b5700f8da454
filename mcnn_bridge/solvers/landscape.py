"""The problems that are still running, in their own units."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._linalg import chirp
from .objective import Objective, Rigid, Slope
from .space import Points, Space


class Iterate(NamedTuple):
    points: Points
    value: Tensor
    #: A covector.
    gradient: Tensor
    #: The gradient as a step, divided by each factor's curvature.
    scaled: Tensor
    #: gradient · scaled within each factor: about twice the cost that is left to gain there.
    gain: Tensor
    #: What the objective returned, while it still matches the rows.
    slope: Slope | None = None


class Units(NamedTuple):
    """What a probe near the points finds. All but `noise` have a number for each factor."""

    #: The length of the gradient.
    slope: Tensor
    #: The length of the point.
    size: Tensor
    #: The length at which the gradient counts as zero.
    target: Tensor
    #: The inverse of the curvature.
    softness: Tensor
    #: The changes of cost that rounding can explain.
    noise: Tensor


def take(state: Any, rows: Tensor) -> Any:
    """The chosen problems' part of a tensor, or of each tensor in a list or named tuple."""
    if isinstance(state, Tensor):
        return state[rows]
    if isinstance(state, Iterate | Units):
        return type(state)(*(take(part, rows) for part in state))
    return [take(part, rows) for part in state] if isinstance(state, list) else None


def blend(chosen: Tensor, new: Iterate, old: Iterate) -> Iterate:
    """`new` for the chosen problems, and `old` for the others."""
    points = [
        torch.where(chosen.view(-1, *[1] * (a.dim() - 1)), a, b) for a, b in zip(new.points, old.points, strict=True)
    ]
    value, gradient, scaled, gain = (torch.where(chosen, a, b) for a, b in zip(new[1:5], old[1:5], strict=True))
    return Iterate(points, value, gradient, scaled, gain)


class Landscape:
    """Evaluates a set of problems. Dividing by each factor's curvature makes all scales alike to a method."""

    def __init__(self, space: Space, objective: Objective | Rigid, units: Units, second_order: bool) -> None:
        self.space, self.objective, self.units, self.second_order = space, objective, units, second_order
        self._softness = space.spread(units.softness)
        #: The gain at which a factor is done.
        self.goal = units.target * units.softness * units.target

    def select(self, rows: Tensor) -> "Landscape":
        return Landscape(self.space, self.objective.select(rows), take(self.units, rows), self.second_order)

    def precondition(self, points: Points, covector: Tensor) -> Tensor:
        return self.space.vector(points, covector) * self._softness

    def iterate(self, points: Points, value: Tensor, gradient: Tensor, slope: Slope | None = None) -> Iterate:
        scaled = self.precondition(points, gradient)
        gain = self.space.factor_dots(gradient, scaled)
        return Iterate(points, value.reshape(-1, 1, 1), gradient, scaled, gain, slope)

    def after(self, here: Iterate, step: Tensor) -> Iterate:
        points = self.space.retract(here.points, step)
        slope = self.objective.slope(points, self.second_order)
        return self.iterate(points, slope.value, self.space.gradient(points, slope.egrads), slope)

    def hessian(self, here: Iterate) -> Callable[[Tensor], Tensor]:
        """The Riemannian Hessian, from a step to a covector."""
        space, slope = self.space, here.slope or self.objective.slope(here.points, second_order=True)
        maps = [m.hessian_map(x, g) for m, x, g in zip(space.manifolds, here.points, slope.egrads, strict=True)]

        def product(step: Tensor) -> Tensor:
            assert slope.hessian is not None
            parts = space.unpack(step)
            images = [convert(u, ehess) for convert, u, ehess in zip(maps, parts, slope.hessian(parts), strict=True)]
            return space.covector(here.points, space.pack(images))

        return product


def survey(
    space: Space, objective: Objective | Rigid, points: Points, least_size: Tensor, tol: float
) -> tuple[Tensor, Tensor, Units]:
    """The cost, its gradient and the problems' units, from one more gradient for each factor.

    A point is stationary when its gradient is no more than moving it by `tol` of its size would cause.
    That depends on no unit of the cost or of the point, nor on where the solver started.
    """
    value, egrads, _ = objective.slope(points)
    gradient, position = space.gradient(points, egrads), space.pack(points)
    eps = torch.finfo(gradient.dtype).eps
    slope, pull = space.factor_norms(points, gradient), space.factor_norms(points, None, space.pack(egrads))

    generic = chirp(gradient.shape[-1], gradient.dtype, gradient.device).expand_as(gradient)
    tangent = space.gradient(points, space.unpack(generic))
    direction, length = space.vector(points, tangent), space.factor_norms(points, tangent)
    size = space.factor_norms(points, None, position)
    if not space.euclidean:
        size = size * length / space.factor_norms(points, None, direction)
    size = torch.fmax(size, least_size)
    reach = torch.where(size > 0, size, 1) * eps ** (1 / 3)

    changes = []
    for factor, weights in enumerate(torch.eye(len(points), dtype=gradient.dtype, device=gradient.device)):
        near = space.retract(points, direction * space.spread((weights * reach / length).nan_to_num(0, 0)))
        change = space.gradient(near, objective.slope(near).egrads) - gradient
        changes.append(space.factor_norms(points, change)[..., factor])
    curvature = (torch.stack(changes, -1) / reach).nan_to_num(0, 0)

    # At the origin of a flat space, Newton's step is the only length there is.
    size = torch.where(size > 0, size, (slope / curvature).nan_to_num(0, 1))
    softness = torch.maximum(curvature, slope / size).reciprocal().nan_to_num(0, 0)
    swing = torch.addcmul(pull, curvature, size)
    # The projection leaves rounding errors of the Euclidean gradient behind.
    target = torch.maximum(tol * curvature * size, 16 * eps * pull)
    noise = 16 * eps * (value.reshape(-1, 1, 1).abs() + (swing * size).sum(-1, True))
    return value, gradient, Units(slope, size, target, softness, noise)
