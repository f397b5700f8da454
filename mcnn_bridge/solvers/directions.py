"""Search directions, each scaled so that a step of one is the first guess.

Earlier vectors are not transported. They differ from tangent ones at second order, the retraction takes the
tangent part of the result, and the time saved is most of an iteration.
"""

import abc

import numpy as np

from .landscape import Iterate, Landscape
from .method import PerProblem
from .rows import Numbers, Row, beside, choose, dot, subtract_product, times, zeros

_MEMORY = 12


class Direction(PerProblem, abc.ABC):
    #: A step is accepted when the slope along it has shrunk to this share.
    flatness = 0.9

    def __init__(self, start: Iterate) -> None:
        #: The inverse curvature along the last step, in the landscape's units.
        self.softness = np.ones_like(start.value)

    @abc.abstractmethod
    def after(self, landscape: Landscape, before: Iterate, here: Iterate, step: Row) -> Row:
        """The next direction."""

    def _secant(self, landscape: Landscape, before: Iterate, here: Iterate, step: Row) -> tuple[Row, Numbers]:
        """The change of gradient, and its product with `step`: infinite unless the cost curves upwards."""
        change = here.gradient - before.gradient
        bend, stiffness = dot(step, change), dot(change, landscape.precondition(here, change))
        convex = np.minimum(bend, stiffness) > np.finfo(bend.dtype).tiny
        self.softness = np.where(convex, bend / stiffness, self.softness)
        return change, np.where(convex, bend, np.inf)


class Steepest(Direction):
    """The negative gradient, at Barzilai and Borwein's length."""

    def after(self, landscape: Landscape, before: Iterate, here: Iterate, step: Row) -> Row:
        self._secant(landscape, before, here, step)
        return times(here.scaled, -self.softness)


class Conjugate(Direction):
    """Hestenes and Stiefel's conjugate gradient, restarted when the weight is negative or the cost would rise."""

    flatness = 0.2

    def after(self, landscape: Landscape, before: Iterate, here: Iterate, step: Row) -> Row:
        change, bend = self._secant(landscape, before, here, step)
        direction = times(step, np.maximum(dot(change, here.scaled) / bend, 0)) - here.scaled
        return times(choose(dot(direction, here.gradient) < 0, direction, -here.scaled), self.softness)


class LimitedBFGS(Direction):
    """L-BFGS in the compact form of Byrd, Nocedal and Schnabel: a few matrix products in place of two loops.

    With steps S, gradient changes Y and R the upper triangle of SYᵀ, it keeps R⁻¹. Forgetting the oldest pair
    then only deletes a row and a column.
    """

    def __init__(self, start: Iterate) -> None:
        super().__init__(start)
        self.steps, self.changes = zeros(start.gradient, _MEMORY), zeros(start.gradient, _MEMORY)
        self.inverse = beside(start.gradient, np.zeros((len(start.value), _MEMORY, _MEMORY)))
        #: R's diagonal, and the gradient's products with S.
        self.bends, self.slopes = zeros(self.inverse), zeros(self.inverse)
        self.count = 0

    def after(self, landscape: Landscape, before: Iterate, here: Iterate, step: Row) -> Row:
        change, bend = self._secant(landscape, before, here, step)
        slot, self.count = slice(at := self.count % _MEMORY, at + 1), self.count + 1
        steps, changes, inverse = self.steps, self.changes, self.inverse
        steps[:, slot], changes[:, slot], inverse[:, slot] = step, change, 0
        slopes = here.gradient @ steps.swapaxes(1, 2)
        # A pair with an infinite bend gets a zero column, and so no weight.
        column, self.slopes = inverse @ (self.slopes - slopes).swapaxes(1, 2), slopes
        column[:, slot] = 1
        inverse[:, :, slot] = times(column, 1 / bend)
        self.bends[:, :, slot] = beside(step, np.where(bend < np.inf, bend, 0))

        weights = slopes @ inverse.swapaxes(1, 2)
        rest = times(landscape.precondition(here, weights @ changes) - here.scaled, self.softness)
        return subtract_product(rest, (weights * self.bends + rest @ changes.swapaxes(1, 2)) @ inverse, steps)
