"""Search directions, each scaled so that a step of one is the first guess.

Earlier vectors are not transported. They differ from tangent ones at second order, the retraction takes the
tangent part of the result, and the time saved is most of an iteration.
"""

import abc

import torch
from torch import Tensor

from .landscape import Iterate, Landscape
from .method import PerProblem
from .space import dot

_MEMORY = 8


class Direction(PerProblem, abc.ABC):
    #: A step is accepted when the slope along it has shrunk to this share.
    flatness = 0.9

    def __init__(self, start: Iterate) -> None:
        #: The inverse curvature along the last step, in the landscape's units.
        self.softness = torch.ones_like(start.value, dtype=start.gradient.dtype)

    @abc.abstractmethod
    def after(self, landscape: Landscape, before: Iterate, here: Iterate, step: Tensor) -> Tensor:
        """The next direction."""

    def _secant(self, before: Iterate, here: Iterate, step: Tensor) -> tuple[Tensor, Tensor]:
        """The change of gradient, and the inverse of its product with `step`: 0 unless the cost curves upwards."""
        change = here.gradient - before.gradient
        inverse = dot(step, change).reciprocal_().nan_to_num_(0, 0, 0).relu_()
        stiffness = dot(change, here.scaled - before.scaled).mul_(inverse)
        self.softness = torch.where(stiffness.gt(0), stiffness.reciprocal_(), self.softness)
        return change, inverse


class Steepest(Direction):
    """The negative gradient, at Barzilai and Borwein's length."""

    def after(self, landscape: Landscape, before: Iterate, here: Iterate, step: Tensor) -> Tensor:
        self._secant(before, here, step)
        return here.scaled * -self.softness


class Conjugate(Direction):
    """Hestenes and Stiefel's conjugate gradient, restarted when the weight is negative or the cost would rise."""

    flatness = 0.2

    def after(self, landscape: Landscape, before: Iterate, here: Iterate, step: Tensor) -> Tensor:
        change, inverse = self._secant(before, here, step)
        direction = step * (dot(change, here.scaled) * inverse).relu_() - here.scaled
        return torch.where(dot(direction, here.gradient) < 0, direction, -here.scaled) * self.softness


class LimitedBFGS(Direction):
    """L-BFGS in the compact form of Byrd, Nocedal and Schnabel: a few matrix products in place of two loops.

    With steps S, gradient changes Y and R the upper triangle of SYᵀ, it keeps R⁻¹S. Forgetting the oldest pair
    then leaves the other rows as they are.
    """

    def __init__(self, start: Iterate) -> None:
        super().__init__(start)
        count, _, width = start.gradient.shape
        self.steps, self.changes = start.gradient.new_zeros(2, count, _MEMORY, width)
        self.inverses = start.gradient.new_zeros(count, 1, _MEMORY)
        self.slot = 0

    def after(self, landscape: Landscape, before: Iterate, here: Iterate, step: Tensor) -> Tensor:
        change, inverse = self._secant(before, here, step)
        steps, changes, slot = self.steps, self.changes, self.slot
        self.slot = (slot + 1) % _MEMORY
        step, across = step * inverse, steps.mT
        steps.baddbmm_(torch.bmm(change, across).mT, step, alpha=-1)
        steps.narrow(1, slot, 1).copy_(step)
        changes.narrow(1, slot, 1).copy_(change)
        self.inverses.narrow(2, slot, 1).copy_(inverse)

        weights = torch.bmm(here.gradient, across)
        rest = landscape.precondition(here.points, torch.baddbmm(here.gradient, weights, changes, alpha=-1))
        rest.mul_(self.softness)
        weights = weights.div_(self.inverses).nan_to_num_(0, 0, 0).baddbmm_(rest, changes.mT, alpha=-1)
        return rest.baddbmm_(weights, steps, beta=-1, alpha=-1)
