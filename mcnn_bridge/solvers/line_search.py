"""A line search on the slope, which stays reliable where the cost changes by less than its rounding."""

import numpy as np

from .directions import Direction
from .landscape import Iterate, Landscape
from .method import Method
from .rows import Numbers, Row, choose, dot, finite, times

# After this many trials, any step that descends will do.
_PATIENCE = 3


class LineSearch(Method):
    """Accepts a step that does not raise the cost and flattens the slope, and otherwise brackets one."""

    def __init__(self, rule: type[Direction], start: Iterate) -> None:
        self.rule, self.step = rule(start), -start.scaled
        #: For each problem: the trials so far, and both ends of the bracket, each a length and a slope, in units of
        #: `step`. It is None while every problem is at its first trial, which is the usual case.
        self.bracket: Numbers | None = None

    def propose(self, landscape: Landscape, here: Iterate, running: Numbers | None) -> Row:
        if running is not None:
            self.step = choose(running, self.step, 0)
        return self.step

    def judge(self, landscape: Landscape, here: Iterate, trial: Iterate) -> Numbers | None:
        first, last = dot(here.gradient, self.step), dot(trial.gradient, self.step)
        change, noise = trial.value - here.value, landscape.units.noise
        level = change <= noise
        accepted = level & (abs(last) <= -self.rule.flatness * first)
        if accepted.all():
            self.bracket = None
            return None

        fresh = np.array([[[0, 0, 0, np.inf, 0]]])
        bracket = fresh.repeat(len(first), 0) if self.bracket is None else self.bracket
        trials, low, low_slope, high, high_slope = (bracket[..., part, None] for part in range(5))
        level &= np.isfinite(change + last)
        short = level & (last <= 0)
        accepted |= (trials >= _PATIENCE) & (short | (level & (change < -noise)))
        low, low_slope = np.where(short, 1, low), np.where(short, last, np.where(low == 0, first, low_slope))
        high, high_slope = np.where(short, high, 1), np.where(short, high_slope, last)

        # The secant finds where the slope would vanish.
        share = finite(np.where(high_slope > 0, low_slope / (low_slope - high_slope), 0.25)).clip(0.02, 0.9)
        beyond = np.where(last > first, first / (first - last), np.inf).clip(1.1, 10)
        self.stretch = stretch = np.where(high == np.inf, beyond, low + share * (high - low))
        ends = [trials + 1, low / stretch, low_slope * stretch, high / stretch, high_slope * stretch]
        self.bracket = np.where(accepted, fresh, np.concatenate(ends, -1))
        return None if accepted.all() else accepted

    def moved(self, landscape: Landscape, before: Iterate, here: Iterate, accepted: Numbers | None) -> None:
        direction = self.rule.after(landscape, before, here, self.step)
        self.step = direction if accepted is None else choose(accepted, direction, times(self.step, self.stretch))
