"""The points that the augmented Lagrangian can go back to.

Penalties are set from spans that are measured at an *anchor*, so no unit matters. A point that has gone far gets a new
anchor, unless the merit has led it away from the feasible set: then it returns, with higher penalties. The *haven* is
the lowest feasible point so far.
"""

from dataclasses import dataclass

import numpy as np
import torch

from . import scaling
from .duals import GROWTH, LEVEL_GROWTH, STRENGTH, eased, excess, largest_cost, measure_spans, penalties, violation
from .isolation import or_nan
from .problem import Problem
from .rows import Row, beside, on_host

# The constants come from sweeps over the problems of comparisons/constrained.py.
# The spans hold for this share of the point's size.
_FAR = 0.3
# The excess, in spans, below which a point is as good as feasible, above which a term may have saturated, and above
# which the point is far outside.
_CLOSE, _SATURATED, _OUTSIDE = 0.01, 0.3, 1
# The growth in strength of a term that a point has run away from, and of all at each retreat to the haven.
_RUNAWAY_GROWTH, _RETREAT_GROWTH = 10, 100.0
# A span may also have jumped for good reason, so a penalty is held up by at most this factor at a time.
_MOST_HELD = 30
# A random step changes a term by so many times less than the best one does, at the most.
_REACHABLE = 30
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

    def keep_if_best(self, problem: Problem, feasible: np.ndarray) -> None:
        records, cost = problem.records, largest_cost(problem, self.costs)
        better = np.flatnonzero(feasible & (cost < records["haven_cost"]))
        self.havens[records["slot"][better]], records["haven_cost"][better] = problem.here.point[better], cost[better]

    def go_to_haven(self, problem: Problem) -> None:
        problem.here = problem.probe(self.havens[problem.records["slot"]])
        scaling.record_point(problem)

    def retreat(self, problem: Problem) -> None:
        """Start again from the haven, with penalties that hold the point nearer to the feasible set."""
        records, numbers, costs = problem.records, problem.records["problem"], self.costs
        records["retreats"], records["stagnant"], records["rounds"] = records["retreats"] + 1, 0, 0
        self.duals["multiplier"][numbers, costs:] = 0
        self.duals["strength"][numbers, costs:] = STRENGTH * _RETREAT_GROWTH ** records["retreats"][:, None]
        _restart(problem, self.havens[records["slot"]])
        self.anchor(problem)

    def anchor(self, problem: Problem, measured: np.ndarray | None = None) -> None:
        """Make the current point the anchor."""
        records = problem.records
        self.duals[records["problem"]] = self._measured(problem) if measured is None else measured
        self.points[records["slot"]], records["confirmed"] = problem.here.point, False
        self.keep_if_best(problem, self.excess(problem) <= records["accuracy"])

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
        old, length = self.duals[records["problem"]], self._length(problem)
        largest = np.where(records["shrunk"][:, None] & self._is_small(problem), length, problem.scale.largest)
        problem.scale = problem.scale._replace(largest=largest)
        new = self._measured(problem)
        rise = (new["anchor"][:, :costs] - old["anchor"][:, :costs].max(1, keepdims=True)) * (costs > 1)
        beyond = np.concatenate([rise, violation(eased(new), new["anchor"], costs)], 1)
        before = excess(eased(old), old["anchor"], costs)[:, None]
        # A term that has saturated shows in its new span. A higher penalty helps only if it was not so already.
        kept = (beyond <= new["span"]) | (before > _SATURATED)
        # One that has run away with the point shows in its old span.
        kept &= (beyond <= np.maximum(2 * before, 1) * old["span"]) | (beyond < 0.03 * new["span"])
        kept &= np.isfinite(records["cost"] + records["residual"])[:, None]
        # Stiff terms make a long way slow.
        after, strengths = excess(eased(new), new["anchor"], costs), new["strength"][:, costs:]
        strengths[after < _CLOSE] = np.maximum(strengths[after < _CLOSE] / GROWTH, STRENGTH)
        # Where the multipliers push the cost up, a penalty that fell with the new spans would let them swing ever
        # wider.
        rose = (new["anchor"][:, :costs].max(1) > old["anchor"][:, :costs].max(1)) & (records["share"] == 1)
        strengths[rose] *= np.fmax(old["penalty"] / penalties(new, new["anchor"], costs), 1).clip(max=_MOST_HELD)[
            rose, costs:
        ]
        # A level that lets the largest cost rise is too soft.
        new["strength"][rose, :costs] *= LEVEL_GROWTH
        strengths[after > _OUTSIDE] *= GROWTH
        stays = np.asarray(kept.all(1))
        problem.on_some(stays, self.anchor, new)
        kept[:, :costs] = kept[:, :costs].all(1, keepdims=True)
        problem.on_some(~stays, self._return, np.where(kept, GROWTH, _RUNAWAY_GROWTH))

    def _measured(self, problem: Problem) -> np.ndarray:
        scaling.set_scale(problem, problem.scale.factors, scaling.sizes(problem))
        measure_spans(problem, duals := self.duals[problem.records["problem"]], self.costs)
        return duals

    def _return(self, problem: Problem, growth: np.ndarray) -> None:
        records = problem.records
        self.duals["strength"][records["problem"]] *= growth
        records["stagnant"] += 1
        _restart(problem, self.points[records["slot"]])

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
        ahead, behind = (_terms_at(problem, end) - here for end in ends)
        bent = ~(abs(ahead + behind) <= 0.1 * abs(ahead - behind) + 8 * records["eps"][:, None] * abs(here))
        origin = problem.here.point * problem.space.spread(step, 1.0 - small)
        values = _terms_at(problem, origin)
        # A pole at the origin may not have been felt yet.
        excluded = ~((values >= duals["lower"]) & (values <= duals["upper"]))
        excluded[:, : self.costs] = False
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
        change = _terms_at(problem, origin + step * beside(step, share)) - values
        return (missed & (abs(change - share * slopes) < abs(share * slopes) / 2)).any(1)


def _terms_at(problem: Problem, point: Row) -> np.ndarray:
    assert problem.here.terms is not None
    return or_nan(lambda: problem.terms_at(point), problem.here.terms.shape).astype(float)


def _restart(problem: Problem, point: Row) -> None:
    problem.here, problem.records["failed"] = problem.probe(point), True
    problem.scale = problem.scale._replace(
        largest=np.fmin(problem.scale.largest, 1e3 * scaling.lengths(problem, point))
    )
    scaling.calibrate(problem)
