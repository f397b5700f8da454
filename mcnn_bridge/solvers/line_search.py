"""Line searches, one trial at a time, and what the methods that use them share.

Near a minimum the cost changes by less than its rounding, so each test then reads the change from the slopes, as the
approximate Wolfe conditions of Hager and Zhang (2005) do.
"""

import abc
import math
from typing import Any, NamedTuple

import numpy as np

from .._jit import rule, rule_part
from . import kernels
from .method import Method, Ruling
from .problem import Iterate, Problem
from .rows import Row, dot, library, where
from .stopping import cost_change, is_contradicted

#: Armijo's share of the predicted decrease, from Nocedal and Wright.
C1 = 1e-4
# After so many attempts any sufficient decrease will do, and after so many the search has failed.
_PATIENCE, _MAX_ATTEMPTS = 3, 30
# So many lengthen a step 1e9-fold. A round of the augmented Lagrangian, which has a goal, has few trials to spare.
_ROUND_ATTEMPTS = 5
# A bracket is wide if its ends differ by this factor. Going on in one saves linear programs a fifth of their
# evaluations. Without penalties it must be very wide, or a kink would take twice as long to be named.
_WIDE, _VERY_WIDE = 3, 100
# Halving comes back from this in twenty attempts.
_LONGEST_FLAT = 1e6
# A longer step can collapse a factor's rank. Of 20 completions, 19 then took under 100 steps, against 13 at 1.
_LONGEST_ON_FACTORS = 0.5


@rule_part
def _decreases(p: Any, trial: Any) -> bool:
    return math.isfinite(trial.cost + trial.end_slope) and cost_change(p, trial) <= C1 * trial.slope


@rule_part
def _is_lost(p: Any, trial: Any) -> bool:
    """Whether no step along this direction can be expected to lower the cost."""
    too_short = p.attempts >= _PATIENCE and trial.length <= p.eps**2 * p.unit
    return not trial.slope < 0 or too_short or p.attempts >= 2 * _MAX_ATTEMPTS


@rule
def backtrack(records: Any, trials: Any, contraction: float) -> None:
    """Armijo's rule: shorten the step until the cost falls enough. An accepted step's factor is that fall."""
    for index in range(len(records)):
        p, trial = records[index], trials[index]
        lower = trial.slope < 0 and _decreases(p, trial)
        p.failed = is_contradicted(p, trial) or (not lower and _is_lost(p, trial))
        p.accepted = lower and not p.failed
        p.factor = -cost_change(p, trial) if p.accepted else contraction
        p.attempts = 0 if p.accepted else p.attempts + 1


@rule
def strong_wolfe(records: Any, trials: Any, c2: float, bounded: bool) -> None:
    """Accept a step that lowers the cost and leaves `c2` of the slope. Otherwise bracket one, and interpolate.

    If `bounded`, a step as long as the point is large is long enough, since a retraction bends away beyond that.
    """
    for index in range(len(records)):
        p, trial = records[index], trials[index]
        if p.attempts == 0:
            p.low, p.low_slope, p.low_change, p.high = 0.0, trial.slope, 0.0, math.inf
        lower, change = trial.slope < 0 and _decreases(p, trial), cost_change(p, trial)
        short = lower and trial.end_slope < 0 and change <= p.low_change
        longest = short and bounded and trial.length >= p.unit / 2
        weary = p.attempts >= (_PATIENCE if p.high < math.inf else _ROUND_ATTEMPTS if p.goal > 0 else _MAX_ATTEMPTS)
        # A step that stops far short of a wall teaches nothing, so the same direction would come again.
        weary &= not (short and (_WIDE if p.goal > 0 else _VERY_WIDE) < p.high < math.inf)
        # A slope that has turned upwards at the far end shows a wall, such as a penalty's, and no contradiction.
        refused = p.high < math.inf and not p.high_slope > 0
        p.failed = (refused and is_contradicted(p, trial)) or (not lower and _is_lost(p, trial))
        p.accepted = lower and not p.failed and (abs(trial.end_slope) <= -c2 * trial.slope or longest or weary)
        if p.accepted:
            p.attempts = 0
            continue
        if short:
            p.low, p.low_slope, p.low_change = 1.0, trial.end_slope, change
        else:
            p.high, p.high_slope, p.high_change = 1.0, trial.end_slope, change
        p.factor = _interpolated(p) if p.high < math.inf else _extrapolated(p, trial, bounded)
        p.low, p.low_slope = p.low / p.factor, p.low_slope * p.factor
        p.high, p.high_slope = p.high / p.factor, p.high_slope * p.factor
        p.attempts += 1


@rule_part
def _extrapolated(p: Any, trial: Any, bounded: bool) -> float:
    """Where the secant of the slopes vanishes, within a limit that grows with each attempt."""
    limit = 10.0 * min(p.attempts + 1, 10) ** 2
    if bounded:
        limit = min(limit, math.sqrt(p.unit / trial.length))
    secant = trial.slope / (trial.slope - trial.end_slope) if trial.end_slope > trial.slope else limit
    return max(1.1, min(secant, limit))


@rule_part
def _interpolated(p: Any) -> float:
    width, rise = p.high - p.low, p.high_change - p.low_change
    by_slopes = width * (p.low_slope + p.high_slope) / 2
    if p.high_slope > 0 and abs(rise - by_slopes) <= 0.2 * width * (p.high_slope - p.low_slope) / 2:
        # The cost is nearly quadratic, so the secant holds however short a step it asks for.
        share = max(p.low_slope / (p.low_slope - p.high_slope), 1e-6)
    else:
        # The parabola through both costs and the near slope.
        share = -p.low_slope * width / (2 * (rise - p.low_slope * width))
        share = min(share, 0.5) if share > 0.1 else 0.1
    # Before a wall, such as a penalty's, the cost is straight, and the secant would only creep.
    least = math.sqrt(p.low * p.high) if p.high > _WIDE * p.low else 0.0
    return max(p.low + width * min(share, 0.9), least)


class Search(NamedTuple):
    step: Row
    #: What else a method keeps.
    kept: Any = None


class LineSearchMethod(Method):
    """Searches along a direction, whose length is its first guess of the step."""

    #: Whether the preconditioner may differ within a factor. A textbook method's does not.
    entrywise = True

    def init(self, problem: Problem, afresh: np.ndarray) -> Search:
        """It keeps a column of ones, for γ."""
        step = -problem.preconditioner(problem.here, self.entrywise)(problem.here.gradient)
        return Search(shortened(problem, step), library(step).ones_like(step[:, :1]))

    def update(self, problem: Problem, state: Search, before: Iterate, moved: Row, ruling: Ruling) -> Search:
        if not (anyone := np.count_nonzero(problem.records["accepted"])):
            return Search(state.step * ruling.factor, state.kept)
        new = self.turn(problem, state, before, moved, ruling)
        step = new.step if problem.space.has_flat and problem.space.euclidean else shortened(problem, new.step)
        if anyone < len(step):
            step = kernels.next_step(ruling.accepted, step, state.step, ruling.factor)
        return Search(step, new.kept)

    @abc.abstractmethod
    def turn(self, problem: Problem, state: Search, before: Iterate, moved: Row, ruling: Ruling) -> Search:
        """The next direction for the problems that have moved, and what to keep for all."""


def shortened(problem: Problem, step: Row) -> Row:
    """`step`, cut to the size of the point, or to a multiple of it if a factor is flat."""
    space, longest = problem.space, 1.0
    if space.euclidean:
        longest = _LONGEST_FLAT if space.has_flat else 1.0
    elif space.quotients.any():
        longest = _LONGEST_ON_FACTORS
    return kernels.shorten(step, space.covector(problem.here.point, step), problem.scale.inverse_size, longest)


def carried_gradient(problem: Problem, before: Iterate) -> Row:
    """The gradient at the point before, transported to the current one, as a covector."""
    space, point = problem.space, problem.here.point
    return space.covector(point, space.transport(before.point, point, before.vector))


def secant(gamma: Row, step: Row, change: Row, preconditioned: Row) -> tuple[Row, Row]:
    """The curvature ⟨s, y⟩, and γ = ⟨s, y⟩ / ⟨y, Py⟩. Unless the cost curves upwards they are 0 and `gamma`."""
    curvature = dot(step, change)
    ratio = curvature / dot(change, preconditioned)
    convex = (curvature > 0) & (ratio < np.inf) & (ratio > 0)
    return where(convex, curvature, 0), where(convex, ratio, gamma)


def require_share(value: float, name: str) -> None:
    if not C1 < value < 1:
        raise ValueError(f"{name} must be between {C1} and 1, got {value}")


class WolfeMethod(LineSearchMethod):
    c2: float

    def judge(self, problem: Problem, trials: np.ndarray) -> None:
        strong_wolfe(problem.records, trials, float(self.c2), not problem.space.has_flat)
