"""A line search on the slope, which stays reliable where the cost changes by less than its rounding."""

import math

import torch
from torch import Tensor

from .directions import Direction
from .landscape import Iterate, Landscape
from .method import Method
from .space import dot

# After this many trials, any step that descends will do.
_PATIENCE = 3


class LineSearch(Method):
    """Accepts a step that does not raise the cost and flattens the slope, and otherwise brackets one."""

    def __init__(self, rule: type[Direction], start: Iterate) -> None:
        self.rule, self.step = rule(start), -start.scaled
        #: For each problem: the trials so far, and both ends of the bracket, each a length and a slope, in units of
        #: `step`. It is None while every problem is at its first trial, which is the usual case.
        self.bracket: Tensor | None = None

    def propose(self, landscape: Landscape, here: Iterate, running: Tensor | None) -> Tensor:
        if running is not None:
            self.step = torch.where(running, self.step, 0)
        return self.step

    def judge(self, landscape: Landscape, here: Iterate, trial: Iterate) -> Tensor | None:
        first, last = dot(here.gradient, self.step), dot(trial.gradient, self.step)
        change, noise = trial.value - here.value, landscape.units.noise
        level = change <= noise
        accepted = level & (last.abs().add_(first, alpha=self.rule.flatness) <= 0)
        if accepted.all():
            self.bracket = None
            return None

        zero = torch.zeros_like(first)
        fresh = torch.cat([zero, zero, first, zero + math.inf, zero], -1)
        trials, low, low_slope, high, high_slope = (fresh if self.bracket is None else self.bracket).split(1, -1)
        low_slope = torch.where(low == 0, first, low_slope)
        level &= (change + last).isfinite()
        short = level & (last <= 0)
        accepted |= (trials >= _PATIENCE) & (short | (level & (change < -noise)))
        low, low_slope = torch.where(short, 1, low), torch.where(short, last, low_slope)
        high, high_slope = torch.where(short, high, 1), torch.where(short, high_slope, last)

        # The secant finds where the slope would vanish.
        share = torch.where(high_slope > 0, low_slope / (low_slope - high_slope), 0.25).nan_to_num(0).clamp(0.02, 0.9)
        beyond = torch.where(last > first, first / (first - last), math.inf).clamp(1.1, 10)
        self.stretch = torch.where(high.isinf(), beyond, low + share * (high - low))
        bracket = [
            trials + 1,
            low / self.stretch,
            low_slope * self.stretch,
            high / self.stretch,
            high_slope * self.stretch,
        ]
        self.bracket = torch.where(accepted, fresh, torch.cat(bracket, -1))
        return accepted

    def moved(self, landscape: Landscape, before: Iterate, here: Iterate, accepted: Tensor | None) -> None:
        if accepted is None:
            self.step = self.rule.after(landscape, before, here, self.step)
        else:
            direction = self.rule.after(landscape, before, here, self.step)
            self.step = torch.where(accepted, direction, self.step * self.stretch)
