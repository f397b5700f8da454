"""Judging a move far from an anchor, by the terms at both ends: whether it may stay, and with which penalties."""

import numpy as np

from .duals import GROWTH, LEVEL_GROWTH, STRENGTH, cost_span, excess, penalties, violation

# The constants come from sweeps over the problems of comparisons/constrained.py, and over scales of random programs.
# The excess, in spans, below which a point is as good as feasible, above which it has passed a bound, above which a
# term may have saturated, and above which the point is far outside.
_CLOSE, _PASSED, _SATURATED, _OUTSIDE = 0.01, 0.1, 0.3, 1
#: The excess above which a point that grows may owe that to its violation.
DRAGGED = 1e-4
# A span may also have jumped for good reason, so a penalty is held up by at most this factor at a time.
_MOST_HELD = 30
# A penalty has jumped if it rises by this factor, which is far more than any move's shrinking explains.
_JUMPED = 1e6
# A point or a violation has grown, and a point has collapsed, beyond these ratios.
_GROWN, _COLLAPSED = 1.3, 1 / 3


class Move:
    """`old` and `new` are the duals at both ends, with the bounds of this round, and `growth` the ratio of sizes."""

    def __init__(self, old: np.ndarray, new: np.ndarray, costs: int, growth: np.ndarray) -> None:
        self.old, self.new, self.costs, self.growth = old, new, costs, growth
        self.before, self.after = (excess(each, each["anchor"], costs) for each in (old, new))
        self.was_beyond, self.beyond = (violation(each, each["anchor"], costs) for each in (old, new))
        rise = new["anchor"][:, :costs] - old["anchor"][:, :costs].max(1, keepdims=True)
        self.rose = rise.max(1) > 0
        # The costs at the anchor may have been low only for a violation that has now fallen.
        given_up = self.before * (_GROWN * self.beyond < self.was_beyond).any(1)
        self.above_level = (rise - given_up[:, None] * cost_span(old, costs)) * (costs > 1)

    def kept(self) -> np.ndarray:
        """For each term, whether it lets the point stay. The costs answer as one."""
        beyond, before, costs = np.hstack([self.above_level, self.beyond]), self.before[:, None], self.costs
        # A term that has saturated shows in its new span. A higher penalty helps only if it was not so already.
        kept = (beyond <= self.new["span"]) | (before > _SATURATED)
        kept[:, costs:] |= self.beyond < self.was_beyond / 2
        # One that has run away with the point shows in its old span.
        kept &= (beyond <= np.maximum(2 * before, 1) * self.old["span"]) | (beyond < 0.03 * self.new["span"])
        kept[:, :costs] = kept[:, :costs].all(1, keepdims=True)
        return kept

    def has_overshot(self) -> np.ndarray:
        """Whether a feasible point fell towards the origin and past a bound, and so perhaps over a pole."""
        return (self.growth < _COLLAPSED) & (self.before <= 0) & (self.after > _PASSED)

    def multipliers(self) -> np.ndarray:
        """Those for a point that stays. One of a bound that is now out of reach would only push it further away."""
        new = self.new
        room = np.where(new["multiplier"] > 0, new["upper"] - new["anchor"], new["anchor"] - new["lower"])
        room[:, : self.costs] = 0
        return np.where(room > new["span"], 0, new["multiplier"])

    def strengths(self, at_true_bounds: np.ndarray) -> np.ndarray:
        """Those for a point that stays."""
        new, costs = self.new.copy(), self.costs
        level, strengths = new["strength"][:, :costs], new["strength"][:, costs:]
        # A violation that grows with the point never shows in the spans, and no round ends to raise its penalty.
        dragged = (self.growth > _GROWN) & (self.beyond > _GROWN * self.was_beyond).any(1)
        dragged &= np.minimum(self.before, self.after) > DRAGGED
        # Stiff terms make a long way slow.
        soft = (self.after < _CLOSE) & ~dragged
        strengths[soft] = np.maximum(strengths[soft] / GROWTH, STRENGTH)
        # A strength that only made up for far too large a span goes with it.
        jump = (penalties(new, new["anchor"], costs) / self.old["penalty"])[:, costs:]
        strengths[:] = np.where(jump > _JUMPED, np.maximum(strengths / jump, STRENGTH), strengths)
        # Where the multipliers push the cost up, a penalty that fell with the new spans would let them swing ever
        # wider.
        held = dragged | (self.rose & at_true_bounds)
        fall = self.old["penalty"] / penalties(new, new["anchor"], costs)
        strengths[held] *= np.fmax(fall, np.where(dragged, GROWTH, 1)[:, None]).clip(max=_MOST_HELD)[held, costs:]
        # A level that lets the largest cost rise is too soft.
        level[(self.above_level.max(1) > 0) & at_true_bounds] *= LEVEL_GROWTH
        strengths[self.after > _OUTSIDE] *= GROWTH
        return new["strength"]
