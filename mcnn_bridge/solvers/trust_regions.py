"""Trust regions with truncated conjugate gradients (Absil, Baker and Gallivan, 2007)."""

import torch
from torch import Tensor

from .landscape import Iterate, Landscape
from .method import Method
from .space import dot


class TrustRegions(Method):
    """Minimises a quadratic model within a radius that follows how well the model predicts."""

    second_order = True

    def __init__(self, start: Iterate) -> None:
        #: The squared radius, in the landscape's units: at first, that of a step of one.
        self.region = self.first_gain = start.gain.sum(-1, True)

    def propose(self, landscape: Landscape, here: Iterate, running: Tensor | None) -> Tensor:
        hessian, gain = landscape.hessian(here), here.gain.sum(-1, True)
        # Asking more of the model as the gradient falls makes the convergence superlinear.
        enough = torch.maximum(
            gain * (gain / self.first_gain).sqrt().clamp(max=0.01), landscape.goal.amin(-1, True) / 4
        )
        step, residual, direction = torch.zeros_like(here.scaled), here.gradient, -here.scaled
        busy = gain > 0 if running is None else running & (gain > 0)
        # The squared lengths of the step and the direction, and their product, follow by recurrence.
        step_square, overlap, direction_square = torch.zeros_like(gain), torch.zeros_like(gain), gain
        self.cramped = torch.zeros_like(busy)

        for _ in range(step.shape[-1]):
            image = hessian(direction).nan_to_num(0, 0, 0)
            curvature, room = dot(direction, image), self.region - step_square
            along = overlap / direction_square
            to_edge = (along.square() + room / direction_square).sqrt() - along
            inside = gain < to_edge * curvature
            self.cramped |= busy & ~inside
            length = torch.where(busy, torch.where(inside, gain / curvature, to_edge), 0).nan_to_num(0, 0, 0)
            step, residual = step.addcmul(direction, length), residual.addcmul(image, length)
            step_square = step_square + length * (2 * overlap + length * direction_square)

            scaled = landscape.precondition(here.points, residual)
            previous, gain = gain, dot(residual, scaled)
            busy = busy & inside & (gain > enough)
            if not busy.any():
                break
            weight = torch.where(busy, gain / previous, 0)
            overlap = weight * (overlap + length * direction_square)
            direction, direction_square = direction * weight - scaled, gain + weight.square() * direction_square

        self.step, self.step_square, self.predicted = step, step_square, dot(step, here.gradient + residual) / 2
        return step

    def judge(self, landscape: Landscape, here: Iterate, trial: Iterate) -> Tensor | None:
        change = trial.value - here.value
        # Where rounding hides the change of cost, the slopes at both ends still give it.
        by_slopes = dot(self.step, here.gradient + trial.gradient) / 2
        change = torch.where(change.abs() <= landscape.units.noise, by_slopes, change)
        change = torch.where((change + by_slopes).isfinite(), change, torch.inf)
        widened = torch.where(self.cramped & (change < 0.75 * self.predicted), 6 * self.region, self.region)
        self.region = torch.where(change <= 0.25 * self.predicted, widened, self.step_square / 9)
        accepted = change <= 0.05 * self.predicted
        return None if accepted.all() else accepted
