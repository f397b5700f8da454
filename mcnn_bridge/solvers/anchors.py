"""The points that the augmented Lagrangian can go back to.

Penalties are set from spans that are measured at an *anchor*, so no unit matters. A point that has gone far gets a new
anchor, unless the merit has led it away from the feasible set: then it returns, with higher penalties. The *haven* is
the lowest feasible point so far.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from . import far_bounds, scaling
from .duals import GROWTH, STRENGTH, cost_alone, eased, excess, largest_cost, violation
from .far_move import Move
from .problem import Problem
from .rows import Row, beside, on_host
from .spans import measure_spans

# The constants come from sweeps over the problems of comparisons/constrained.py.
# The spans hold for this share of the point's size.
_FAR = 0.3
# The growth in strength of a term that a point has run away from, and of all at each retreat to the haven.
_RUNAWAY_GROWTH, _RETREAT_GROWTH = 10, 100.0
# The most moves towards bounds that a start does not feel. Each ends where the first of them does.
_NUMB_MOVES = 20
# A random step changes a term by so many times less than the best one does, at the most.
_REACHABLE = 30
# A start within so many roundings of its bounds is on them. That covers the 200 designs of test_narrow_basins.py.
_START_ROUNDINGS = 16
# A point that has grown so much is on its way to infinity. In single precision its squares would soon overflow.
_INFINITE = {torch.float32: 1e16, torch.float64: 1e30}


@dataclass
class Anchors:
    duals: np.ndarray
    costs: int
    #: These have a row for each slot.
    points: Row
    havens: Row
    first_sizes: np.ndarray

    def excess(self, problem: Problem, unit: str = "yardstick") -> np.ndarray:
        return excess(self.duals[problem.records["problem"]], on_host(problem.here.terms), self.costs, unit)

    def refine(self, problem: Problem) -> None:
        """Measure here what the tolerance is judged by. At the anchor it may have been far larger."""
        measure_spans(problem, duals := self.duals[(numbers := problem.records["problem"])], self.costs)
        self.duals["yardstick"][numbers], self.duals["noise"][numbers] = duals["yardstick"], duals["noise"]

    def keep_if_feasible(self, problem: Problem) -> None:
        """For a start, which has no spans yet. One on its bounds may have rounded to either side."""
        records, terms = problem.records, on_host(problem.here.terms)
        rounding = _START_ROUNDINGS * records["eps"][:, None] * abs(terms[:, self.costs :])
        self.keep_if_best(problem, (violation(self.duals[records["problem"]], terms, self.costs) <= rounding).all(1))

    def keep_if_best(self, problem: Problem, feasible: np.ndarray) -> None:
        records, cost = problem.records, largest_cost(problem, self.costs)
        # What passes for rounding at the origin may be the whole of a small bound.
        inside = ~violation(self.duals[records["problem"]], on_host(problem.here.terms), self.costs).any(1)
        feasible = feasible & (inside | (scaling.floor_at_origin(problem) == 0))
        better = np.flatnonzero(feasible & (cost < records["haven_cost"]))
        self.havens[records["slot"][better]], records["haven_cost"][better] = problem.here.point[better], cost[better]

    def is_above_haven(self, problem: Problem) -> np.ndarray:
        """A way outside the feasible set may have led to a worse basin."""
        records, duals = problem.records, self.duals[problem.records["problem"]]
        cost, weights = largest_cost(problem, self.costs), 100 * records["accuracy"][:, None] * abs(duals["multiplier"])
        # The haven met the bounds only to its own spans. Those of a point that has run off must not excuse it all.
        margin = np.minimum((weights * duals["span"]).sum(1), 1e-3 * abs(records["haven_cost"]))
        margin += (weights * duals["yardstick"]).sum(1) + 100 * duals["noise"][:, : self.costs].max(1)
        return cost > records["haven_cost"] + margin

    def go_to_haven(self, problem: Problem) -> None:
        problem.here = problem.probe(self.havens[problem.records["slot"]])
        scaling.record_point(problem)

    def retreat(self, problem: Problem) -> None:
        """Start again from the haven, with penalties that hold the point nearer to the feasible set."""
        records, numbers, costs = problem.records, problem.records["problem"], self.costs
        records["retreats"], records["stagnant"], records["rounds"] = records["retreats"] + 1, 0, 0
        records["doubted_cost"] = np.nan
        self.duals["multiplier"][numbers, costs:] = 0
        self.duals["strength"][numbers, costs:] = STRENGTH * _RETREAT_GROWTH ** records["retreats"][:, None]
        _restart(problem, self.havens[records["slot"]], self.first_sizes[records["slot"]])
        self.anchor(problem)

    def anchor(self, problem: Problem, measured: np.ndarray | None = None) -> None:
        """Make the current point the anchor."""
        records = problem.records
        self.duals[records["problem"]] = self._measured(problem) if measured is None else measured
        self.points[records["slot"]], records["confirmed"] = problem.here.point, False
        self.keep_if_best(problem, self.excess(problem) <= records["accuracy"])

    def leave_a_numb_start(self, problem: Problem, moves: int = _NUMB_MOVES) -> None:
        """Move towards the bounds that are so far off that their terms do not feel the point."""
        pulls = far_bounds.unfelt_pulls(problem, self.duals[problem.records["problem"]], self.costs)
        problem.on_some(np.logical_and(pulls.any(1), moves > 0), self._go_until_felt, pulls, moves)

    def is_far(self, problem: Problem) -> np.ndarray:
        way = scaling.lengths(problem, problem.here.point - self.points[problem.records["slot"]])
        near = way <= _FAR * np.minimum(problem.scale.sizes, scaling.sizes(problem))
        problem.records["shrunk"] = False
        problem.on_some(np.asarray(self._is_small(problem).any(-1)), self._ask_if_shrunk)
        return (~near).any(-1) | problem.records["shrunk"]

    def has_escaped(self, problem: Problem) -> np.ndarray:
        return (problem.scale.sizes > _INFINITE[problem.space.real] * self.first_sizes[problem.records["slot"]]).any(-1)

    def move_on(self, problem: Problem) -> None:
        """Anchor a point that has gone far, or bring it back."""
        records, costs = problem.records, self.costs
        old, length = eased(self.duals[records["problem"]]), self._length(problem)
        largest = np.where(records["shrunk"][:, None] & self._is_small(problem), length, problem.scale.largest)
        problem.scale = problem.scale._replace(largest=largest)
        new = self._measured(problem)
        growth = (length / scaling.lengths(problem, self.points[records["slot"]])).max(-1)
        move = Move(old, eased(new), costs, growth)
        kept = move.kept() & np.isfinite(records["cost"] + records["residual"])[:, None]
        new["strength"], new["multiplier"] = move.strengths(records["share"] == 1), move.multipliers()
        stays, overshot = np.asarray(kept.all(1)), move.has_overshot()
        problem.on_some(stays & ~overshot, self.anchor, new)
        problem.on_some(stays & overshot, self._stop_at_the_bound, self.anchor, new)
        problem.on_some(~stays, self._return, np.where(kept, GROWTH, _RUNAWAY_GROWTH))

    def _measured(self, problem: Problem) -> np.ndarray:
        scaling.set_scale(problem, problem.scale.factors, scaling.sizes(problem))
        measure_spans(problem, duals := self.duals[problem.records["problem"]], self.costs)
        return duals

    def _return(self, problem: Problem, growth: np.ndarray) -> None:
        records = problem.records
        self.duals["strength"][records["problem"]] *= growth
        records["stagnant"], records["doubted_cost"] = records["stagnant"] + 1, np.nan
        self._stop_at_the_bound(problem, _restart, self.points[records["slot"]])

    def _stop_at_the_bound(self, problem: Problem, otherwise: Callable[[Problem, Any], None], argument: Row) -> None:
        """Anchor where the move left the feasible set, if that is far on. Only spans from there suit the bound."""
        found = np.zeros(len(problem.records), bool)
        if problem.space.scalable.any():
            start, duals = self.points[problem.records["slot"]], eased(self.duals[problem.records["problem"]])
            point, found = far_bounds.last_inside(problem, start, duals, self.costs)
            found &= (scaling.lengths(problem, point - start) > _FAR * scaling.lengths(problem, start)).any(-1)
            problem.on_some(found, self._anchor_at, point)
        problem.on_some(~found, otherwise, argument)

    def _go_until_felt(self, problem: Problem, pulls: np.ndarray, moves: int) -> None:
        step, lengths = far_bounds.step_until_felt(problem, pulls)
        self.first_sizes[problem.records["slot"]] += lengths[:, None]
        problem.on_some(lengths > 0, self._anchor_at, problem.here.point + step)
        problem.on_some(lengths > 0, self.leave_a_numb_start, moves - 1)

    def _anchor_at(self, problem: Problem, point: Row) -> None:
        _restart(problem, point)
        self.anchor(problem)

    def _length(self, problem: Problem) -> np.ndarray:
        return np.fmax(scaling.lengths(problem, problem.here.point), 1e-14 * self.first_sizes[problem.records["slot"]])

    def _is_small(self, problem: Problem) -> np.ndarray:
        """Which factors have about the size of their past alone, as on a way to the origin."""
        return self._length(problem) < 2 * scaling.least_sizes(problem)

    def _ask_if_shrunk(self, problem: Problem) -> None:
        """The terms need a smaller size, unless the answer may be the origin."""
        records, small, here = problem.records, self._is_small(problem), on_host(problem.here.terms)
        duals, step = self.duals[records["problem"]], scaling.random_step(problem, 0, scaling.sizes(problem) * small)
        ends = [problem.space.retract(problem.here.point, each) for each in (step, -step)]
        ahead, behind = (problem.terms_or_nan(end) - here for end in ends)
        bent = ~(abs(ahead + behind) <= 0.1 * abs(ahead - behind) + 8 * records["eps"][:, None] * abs(here))
        origin = problem.here.point * problem.space.spread(step, 1.0 - small)
        values = problem.terms_or_nan(origin)
        # A pole at the origin may not have been felt yet.
        excluded = ~((values >= duals["lower"]) & (values <= duals["upper"]))
        excluded[:, : self.costs] = False
        # A loss that is least at the origin bends at every size, and would be chased there until it underflows.
        lowest = (self.costs == 1) & (values[:, 0] == 0) & (here[:, 0] >= 0) & ~excluded.any(1)
        if lowest.any():
            lowest &= ~on_host(cost_alone(problem).probe(origin).egrad).any(1)
        records["least_at_origin"], bent[:, 0] = lowest, bent[:, 0] & ~lowest
        bends = bent & (excluded | ((duals["multiplier"] != 0) & records["held"][:, None]))
        records["shrunk"] = bends.any(1) | self._misses_origin(problem, origin, values, step, ahead)

    def _misses_origin(
        self, problem: Problem, origin: Row, values: np.ndarray, step: Row, slopes: np.ndarray
    ) -> np.ndarray:
        """Whether an active term is off its bound or level there. Over `step`, the terms change by `slopes`."""
        records, duals, costs = problem.records, self.duals[problem.records["problem"]], self.costs
        multipliers = duals["multiplier"]
        gaps = abs(values - np.where(multipliers > 0, duals["upper"], duals["lower"]))
        gaps[:, :costs] = values[:, :costs].max(1, keepdims=True) - values[:, :costs]
        # One that is out of reach only has a multiplier left over.
        missed = (gaps > 8 * records["eps"][:, None] * abs(values)) & (gaps < _REACHABLE * abs(slopes))
        missed &= multipliers != 0
        if not missed.any():
            return missed.any(1)
        # A difference of large numbers rounds more coarsely than it looks, and then ignores a small part of its gap.
        share = np.where(missed, gaps / abs(slopes), 1).min(1, keepdims=True).clip(max=1) / 30
        change = problem.terms_or_nan(origin + step * beside(step, share)) - values
        return (missed & (abs(change - share * slopes) < abs(share * slopes) / 2)).any(1)


def _restart(problem: Problem, point: Row, remembered: np.ndarray | float = 0) -> None:
    """Go to `point`, and forget any size that is far above both its own and the `remembered` one."""
    problem.here, problem.records["failed"] = problem.probe(point), True
    limit = np.fmax(1e3 * scaling.lengths(problem, point), remembered)
    problem.scale = problem.scale._replace(largest=np.fmin(problem.scale.largest, limit))
    scaling.calibrate(problem)
