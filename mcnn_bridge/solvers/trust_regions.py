"""Trust regions with truncated conjugate gradients (Absil, Baker and Gallivan, 2007)."""

import numpy as np

from .landscape import Iterate, Landscape
from .method import Method
from .rows import Numbers, Row, choose, dot, finite, times, zeros


class TrustRegions(Method):
    """Minimises a quadratic model within a radius that follows how well the model predicts."""

    def __init__(self, start: Iterate) -> None:
        #: The squared radius, in the landscape's units: at first, that of a step of one.
        self.region = self.first_gain = dot(start.gradient, start.scaled).astype(float)

    def propose(self, landscape: Landscape, here: Iterate, running: Numbers | None) -> Row:
        hessian, gain = landscape.hessian(here), dot(here.gradient, here.scaled).astype(float)
        # Asking more of the model as the gradient falls makes the convergence superlinear.
        share = np.minimum(np.sqrt(gain / self.first_gain), 0.01)
        enough = np.maximum(gain * share, landscape.goal.min(-1, keepdims=True) / 4)
        step, residual, direction = zeros(here.scaled), here.gradient, -here.scaled
        busy = gain > 0 if running is None else running & (gain > 0)
        # The squared lengths of the step and the direction, and their product, follow by recurrence.
        step_square, overlap, direction_square = np.zeros_like(gain), np.zeros_like(gain), gain
        self.cramped = np.zeros_like(busy)

        for _ in range(step.shape[-1]):
            curvature = dot(direction, image := hessian(direction))
            if not np.isfinite(curvature).all():
                image, curvature = choose(np.isfinite(curvature), image, 0), finite(curvature)
            along = overlap / direction_square
            to_edge = np.sqrt(along**2 + (self.region - step_square) / direction_square) - along
            inside = gain < to_edge * curvature
            self.cramped |= busy & ~inside
            length = busy * finite(np.where(inside, gain / curvature, to_edge))
            step, residual = step + times(direction, length), residual + times(image, length)
            step_square = step_square + length * (2 * overlap + length * direction_square)

            scaled = landscape.precondition(here, residual)
            previous, gain = gain, dot(residual, scaled)
            busy = busy & inside & (gain > enough)
            if not busy.any():
                break
            weight = np.where(busy, gain / previous, 0)
            overlap = weight * (overlap + length * direction_square)
            direction, direction_square = times(direction, weight) - scaled, gain + weight**2 * direction_square

        self.step, self.step_square, self.predicted = step, step_square, dot(step, here.gradient + residual) / 2
        return step

    def judge(self, landscape: Landscape, here: Iterate, trial: Iterate) -> Numbers | None:
        change = trial.value - here.value
        # Where rounding hides the change of cost, the slopes at both ends still give it.
        by_slopes = dot(self.step, here.gradient + trial.gradient) / 2
        change = np.where(abs(change) <= landscape.units.noise, by_slopes, change)
        change = np.where(np.isfinite(change + by_slopes), change, np.inf)
        widened = np.where(self.cramped & (change < 0.75 * self.predicted), 6 * self.region, self.region)
        self.region = np.where(change <= 0.25 * self.predicted, widened, self.step_square / 9)
        accepted = change <= 0.05 * self.predicted
        return None if accepted.all() else accepted
