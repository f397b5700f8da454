"""The Riemannian augmented Lagrangian method (Liu and Boumal, 2020), for constraints and for the largest of many costs.

A round descends on the merit of merit.py until the gradient has fallen by a share. It then moves the multipliers, and
raises the penalty of each term that lags. The method keeps its memory throughout, so a round needs only a few steps.

Penalties are set from spans that are measured at an anchor, so no unit matters. A point that has gone far gets a new
anchor, unless the merit has led it away from the feasible set: then it returns, with higher penalties.
"""

import enum
from dataclasses import dataclass

import numpy as np

from . import confirming, scaling
from .confirming import Care
from .duals import cost_span, ease, eased, excess, measure_spans, merit_of, next_multipliers, penalties, violation
from .loop import Loop
from .problem import Problem, choose
from .records import Exit
from .review import FIRST_STAGE
from .rows import Row, beside, on_host
from .stopping import TOLERANCES

# These constants took the fewest evaluations, with no failure, in sweeps over the problems of
# comparisons/constrained.py. The first strength of a constraint, and the factor by which it grows.
_STRENGTH, _GROWTH = 5, 3
# The same for the costs under a level. Each start has a strength of its own, since a soft level leads all starts to one
# minimum, and a sharp one misses others.
_LEVEL_STRENGTHS, _LEVEL_GROWTH = np.array([2, 60, 10, 200]), 2.1
# A round reduces the gradient to this share, and a term lags unless that leaves at most this share of its error.
_SHARE, _PROGRESS = 0.15, 0.5
# While the weights of the costs are this far off, a round goes ten times as deep, or they would swing.
_UNSETTLED = 1e-2
# The spans hold for this share of the point's size.
_FAR = 0.3
# The trials between two looks at a problem, and those of a round that show it to need the reviews.
_TRIALS, _BRIEF_TRIALS = 15, 150
# A brief descent with no more accepted steps has a memory of another merit.
_FEW_STEPS = 4
# A round under a level is cut short after so many trials, if the error of the weights is above the first of these. With
# more active costs than L-BFGS has pairs, a round hardly ends otherwise, so the second holds.
_LEVEL_TRIALS, _CUT_ERRORS, _CROWD = 60, (1e-4, 1e-6), 32
# The excess, in spans, below which a point is as good as feasible, above which a term may have saturated, and above
# which the point is far outside.
_CLOSE, _SATURATED, _OUTSIDE = 0.01, 0.3, 1
# The growth of a term that a point has run away from.
_RUNAWAY_GROWTH = 10
# The rounds without progress, the rounds in all and the returns to a feasible point, after which a problem is given up.
_PATIENCE, _MAX_ROUNDS, _RETREATS = 20, 1000, 3
_ESCAPED = 1e12


class _Pace(enum.IntEnum):
    """How a problem's next descent is made. The quickest kind goes first, so that none waits for a slower one."""

    #: A few trials.
    BRIEF = 0
    #: With the reviews that tell rounding, kinks and stalls.
    PATIENT = enum.auto()
    CONFIRMING = enum.auto()


def solve(loop: Loop, problem: Problem, care: Care, duals: np.ndarray, costs: int, starts: np.ndarray) -> None:
    """Give each problem its final point and exit, and `duals` its multipliers. `starts` numbers each one's start."""
    records, point = problem.records, problem.here.point
    tol, gtol = records["tol"][0], records["gtol"][0]
    records["accuracy"] = tol if tol or gtol < 0 else TOLERANCES[problem.space.real]
    records["budget"], records["haven_cost"], records["doubted_cost"] = records["max_iter"], np.inf, np.nan
    records["exit"][~np.isfinite(records["cost"])] = Exit.NOT_FINITE
    rounds = _Rounds(loop, care, duals, costs, tol, gtol, point * 1, point * np.nan, problem.scale.sizes)
    problem.on_some(records["exit"] == Exit.RUNNING, rounds.begin, starts)
    while (going := records["exit"] == Exit.RUNNING).any():
        pace = records["pace"][going].min()
        problem.on_some(going & (records["pace"] == pace), rounds.advance, pace)
    rounds.end(problem)


@dataclass
class _Rounds:
    loop: Loop
    care: Care
    duals: np.ndarray
    costs: int
    tol: float
    gtol: float
    #: For each slot: where the spans were measured, the lowest feasible point so far, and the first
    #: size.
    anchors: Row
    havens: Row
    first_sizes: np.ndarray

    def begin(self, problem: Problem, starts: np.ndarray) -> None:
        records, numbers = problem.records, problem.records["problem"]
        self.duals["strength"][numbers] = _STRENGTH
        self.duals["strength"][numbers, : self.costs] = _LEVEL_STRENGTHS.take(starts, mode="wrap")[:, None] * (
            self.costs > 1
        )
        # At zeros or ones, the constraints may have no gradient or all the same one.
        outside = violation(self.duals[numbers], on_host(problem.here.terms), self.costs).any(1)
        records["nudged"] = (outside | (self.costs > 1) | (self.care == Care.OWN_TOLERANCE)) & (records["budget"] > 0)
        self._keep_if_best(problem, np.logical_not(outside))
        problem.on_some(records["nudged"], _nudge)
        self._anchor(problem, self._measured(problem))
        self.duals["first"][numbers, self.costs :] = on_host(problem.here.terms)[:, self.costs :]
        self._pose(problem)

    def advance(self, problem: Problem, pace: _Pace) -> None:
        """One descent, and what follows from it."""
        records = problem.records
        self._descend(problem, pace)
        exits, accuracy = records["exit"].copy(), records["accuracy"]
        spent = records["nit"] >= records["budget"]
        stationary = (exits == Exit.ROUNDING) | (records["residual"] <= accuracy * np.minimum(records["softest"], 1))
        stationary |= (pace == _Pace.CONFIRMING) & (exits == Exit.TOLERANCE)
        stalled = np.isin(exits, (Exit.NO_PROGRESS, Exit.JITTER, Exit.KINK, Exit.UNRESOLVED, Exit.UNREACHABLE))
        duals = self.duals[records["problem"]]
        multipliers, errors = next_multipliers(problem, duals)
        records["held"] |= multipliers[:, self.costs :].any(1)
        far = (
            ~(self._travel(problem) <= _FAR)
            | self._has_shrunk(problem).any(-1)
            | np.isin(exits, (Exit.NOT_FINITE, Exit.UNBOUNDED))
        )
        error = (abs(errors) / duals["span"]).max(1)
        settled = ~far & (records["share"] == 1) & (error <= accuracy)
        # Where the multipliers are not unique, a second descent may lower the merit and lead back to the same cost.
        cost = self._cost(problem)
        records["confirmed"] |= (
            settled
            & stationary
            & (abs(cost - records["doubted_cost"]) <= 4 * accuracy * cost_span(duals, self.costs)[:, 0])
        )
        done = settled & ((stationary & records["confirmed"]) | (stalled & (pace != _Pace.BRIEF)))
        ready = settled & stationary & ~done
        over = ~done & ~ready & (spent | (exits == Exit.MAX_ITER) & (pace == _Pace.CONFIRMING))
        if self.loop.interrupted:
            over, ready = ~done, ready & False
        records["doubted_cost"][ready] = cost[ready]
        self._keep_if_best(problem, ~far & (self._excess(problem) <= accuracy))
        reached = stationary | (exits == Exit.TOLERANCE) | (stalled & (pace != _Pace.BRIEF))
        crowded = np.count_nonzero(multipliers[:, : self.costs], 1) > _CROWD
        cut = (
            (self.costs > 1)
            & (records["trials"] >= records["posed_at"] + _LEVEL_TRIALS)
            & (error > np.take(_CUT_ERRORS, crowded))
        )
        reached = (reached | cut) & ~(far | done | ready | over)
        slow = stalled | (records["trials"] > records["posed_at"] + _BRIEF_TRIALS)
        records["pace"] = np.select([ready, slow & ~reached & ~far], [_Pace.CONFIRMING, _Pace.PATIENT], _Pace.BRIEF)
        records["exit"] = np.select([done, over], [exits, self.loop.interrupted or Exit.MAX_ITER], Exit.RUNNING)
        self.duals["multiplier"][records["problem"][done | over]] = multipliers[done | over]

        far &= ~over
        problem.on_some(reached, self._update, multipliers, errors, cut & crowded)
        problem.on_some(far, self._move_on)
        problem.on_some(reached | far, self._give_up_or_pose)
        records["exit"][over & (records["exit"] == Exit.MAX_ITER) & self._is_stuck_outside(problem)] = Exit.INFEASIBLE

    def _descend(self, problem: Problem, pace: _Pace) -> None:
        records = problem.records
        records["tol"], records["gtol"], records["max_iter"] = records["accuracy"] / 1000, -1, records["budget"]
        if pace == _Pace.BRIEF:
            steps = records["nit"].copy()
            self.loop.descend_briefly(problem, _TRIALS)
            records["failed"] |= (records["exit"] == Exit.CHECKPOINT) & (records["nit"] - steps <= _FEW_STEPS)
        elif pace == _Pace.PATIENT:
            records["max_iter"] = np.minimum(records["budget"], records["nit"] + 3 * FIRST_STAGE)
            self.loop.converge(problem)
        else:
            records["tol"], records["gtol"], records["goal"], start = self.tol, self.gtol, 0, problem.here.point
            confirming.conclude(self.loop, problem, self.care)
            way = scaling.lengths(problem, problem.here.point - start) / problem.scale.sizes
            records["confirmed"], records["strict"] = way.max(-1) < np.maximum(1e-4, 10 * self.tol), False

    def _pose(self, problem: Problem) -> None:
        """Start a round, on the merit of the current multipliers."""
        records, duals = problem.records, self.duals[problem.records["problem"]]
        share = ease(duals, on_host(problem.here.terms), records["share"])
        records["stagnant"][share > 1.1 * records["share"]], duals["error"][share > 1.1 * records["share"]] = 0, np.inf
        records["share"] = share
        new = penalties(duals, on_host(problem.here.terms), self.costs)
        changed = ((new > 2 * duals["penalty"]) | (2 * new < duals["penalty"])).any(1)
        records["failed"] |= ((new > 10 * duals["penalty"]) | (10 * new < duals["penalty"])).any(1)
        duals["penalty"][changed] = new[changed]
        self.duals[records["problem"]], problem.merit = duals, merit_of(duals, self.costs, problem.space.device)
        problem.here = problem.probe(problem.here.point, self.loop.method.second_order)
        scaling.record_point(problem)
        problem.on_some(changed, scaling.calibrate)
        # A gradient below the cost's own is needed too, or the next multipliers would be far off.
        records["goal"] = _SHARE * np.fmin(records["residual"] * records["unit"], cost_span(duals, self.costs)[:, 0])
        if self.costs > 1:
            records["goal"] *= np.where((abs(duals["error"]) / duals["span"]).max(1) > _UNSETTLED, 0.1, 1)
        records["rounds"], records["posed_at"] = records["rounds"] + 1, records["trials"]

    def _update(self, problem: Problem, multipliers: np.ndarray, errors: np.ndarray, crawling: np.ndarray) -> None:
        records, duals = problem.records, self.duals[problem.records["problem"]]
        now, before = abs(errors) / duals["span"], (abs(duals["error"]) / duals["span"]).max(1, keepdims=True)
        records["stagnant"] = np.where(
            now.max(1) > np.maximum(0.9 * before[:, 0], records["accuracy"]), records["stagnant"] + 1, 0
        )
        # An error that changes its sign comes from the inexact descent, which a higher penalty would only slow.
        steady = (errors * duals["error"] > 0) | (records["stagnant"][:, None] > 2)
        lagging = steady & (now > np.maximum(_PROGRESS * before, records["accuracy"][:, None]))
        lagging[:, : self.costs] = lagging[:, : self.costs].any(1, keepdims=True) | crawling[:, None]
        # Near the rounding floor, the point moves only once the multipliers have changed enough.
        lagging &= ((records["trials"] > records["posed_at"]) | (now.max(1) > 1000 * records["eps"]))[:, None]
        duals["strength"] *= np.where(
            lagging, np.where(np.arange(duals.shape[1]) < self.costs, _LEVEL_GROWTH, _GROWTH), 1
        )
        duals["multiplier"], duals["error"] = multipliers, errors
        self.duals[records["problem"]] = duals
        # The violation may be at a saddle.
        problem.on_some((records["stagnant"] == 4) & (self._excess(problem) > 1e-3), _nudge)

    def _move_on(self, problem: Problem) -> None:
        """Anchor a point that has gone far, or bring it back."""
        records, costs = problem.records, self.costs
        old, length = self.duals[records["problem"]], self._length(problem)
        largest = np.where(self._has_shrunk(problem), length, problem.scale.largest)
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
        strengths[after < _CLOSE] = np.maximum(strengths[after < _CLOSE] / _GROWTH, _STRENGTH)
        strengths[after > _OUTSIDE] *= _GROWTH
        stays = np.asarray(kept.all(1))
        problem.on_some(stays, self._anchor, new)
        kept[:, :costs] = kept[:, :costs].all(1, keepdims=True)
        problem.on_some(~stays, self._return, np.where(kept, _GROWTH, _RUNAWAY_GROWTH))

    def _measured(self, problem: Problem) -> np.ndarray:
        scaling.set_scale(problem, problem.scale.factors, scaling.sizes(problem))
        measure_spans(problem, duals := self.duals[problem.records["problem"]], self.costs)
        return duals

    def _anchor(self, problem: Problem, duals: np.ndarray) -> None:
        records = problem.records
        self.duals[records["problem"]], self.anchors[records["slot"]] = duals, problem.here.point
        records["confirmed"] = False
        self._keep_if_best(problem, self._excess(problem) <= records["accuracy"])

    def _keep_if_best(self, problem: Problem, feasible: np.ndarray) -> None:
        records, cost = problem.records, self._cost(problem)
        better = np.flatnonzero(feasible & (cost < records["haven_cost"]))
        self.havens[records["slot"][better]], records["haven_cost"][better] = problem.here.point[better], cost[better]

    def end(self, problem: Problem) -> None:
        """A problem that has not converged ends no higher than a feasible point that it has passed."""
        records = problem.records
        failed = ~np.isin(records["exit"], (Exit.TOLERANCE, Exit.ROUNDING))
        problem.on_some(failed & (records["haven_cost"] < self._cost(problem)), self._go_to_haven)

    def _go_to_haven(self, problem: Problem) -> None:
        problem.here = problem.probe(self.havens[problem.records["slot"]])
        scaling.record_point(problem)

    def _cost(self, problem: Problem) -> np.ndarray:
        return on_host(problem.here.terms)[:, : self.costs].max(1).astype(float)

    def _return(self, problem: Problem, growth: np.ndarray) -> None:
        records = problem.records
        self.duals["strength"][records["problem"]] *= growth
        records["stagnant"] += 1
        _restart(problem, self.anchors[records["slot"]])

    def _give_up_or_pose(self, problem: Problem) -> None:
        records = problem.records
        # The constraints pull so hard against each other that the cost is lost in their rounding.
        hopeless = (self._force(problem) > records["eps"] ** -0.5) | (records["stagnant"] > _PATIENCE)
        hopeless |= records["rounds"] > _MAX_ROUNDS
        escaped = (problem.scale.sizes > _ESCAPED * self.first_sizes[records["slot"]]).any(-1)
        outside = self._excess(problem) > np.where(escaped, 1e-3, np.maximum(records["accuracy"], records["eps"]) * 10)
        exits = [Exit.INFEASIBLE, Exit.UNBOUNDED, Exit.UNSETTLED]
        records["exit"] = np.select([(hopeless | escaped) & outside, escaped, hopeless], exits, Exit.RUNNING)
        problem.on_some((records["exit"] == Exit.INFEASIBLE) & self._has_haven(problem), self._retreat)
        problem.on_some(records["exit"] == Exit.RUNNING, self._pose)

    def _retreat(self, problem: Problem) -> None:
        """Start again from a feasible point, with penalties that hold it nearer to the feasible set."""
        records, numbers, costs = problem.records, problem.records["problem"], self.costs
        records["retreats"], records["stagnant"], records["rounds"] = records["retreats"] + 1, 0, 0
        self.duals["multiplier"][numbers, costs:] = 0
        self.duals["strength"][numbers, costs:] = _STRENGTH * 100.0 ** records["retreats"][:, None]
        _restart(problem, self.havens[records["slot"]])
        self._anchor(problem, self._measured(problem))
        records["exit"] = np.where(records["retreats"] > _RETREATS, Exit.UNSETTLED, Exit.RUNNING)

    def _travel(self, problem: Problem) -> np.ndarray:
        way = scaling.lengths(problem, problem.here.point - self.anchors[problem.records["slot"]])
        return (way / np.minimum(problem.scale.sizes, scaling.sizes(problem))).max(-1)

    def _length(self, problem: Problem) -> np.ndarray:
        return np.fmax(scaling.lengths(problem, problem.here.point), 1e-14 * self.first_sizes[problem.records["slot"]])

    def _has_shrunk(self, problem: Problem) -> np.ndarray:
        """Whether a factor is taken to be on its way to the origin, though a constraint holds it back."""
        return problem.records["held"][:, None] & (2 * self._length(problem) < scaling.sizes(problem))

    def _excess(self, problem: Problem) -> np.ndarray:
        return excess(self.duals[problem.records["problem"]], on_host(problem.here.terms), self.costs)

    def _force(self, problem: Problem) -> np.ndarray:
        """The constraints' gradients, times their multipliers, over the cost's."""
        duals = self.duals[problem.records["problem"]]
        return (abs(duals["multiplier"]) * duals["span"])[:, self.costs :].sum(1) / cost_span(duals, self.costs)[:, 0]

    def _has_haven(self, problem: Problem) -> np.ndarray:
        return problem.records["haven_cost"] < np.inf

    def _is_stuck_outside(self, problem: Problem) -> np.ndarray:
        return (problem.records["stagnant"] > 2) & (self._excess(problem) > 1e-3) & ~self._has_haven(problem)


def _restart(problem: Problem, point: Row) -> None:
    problem.here, problem.records["failed"] = problem.probe(point), True
    problem.scale = problem.scale._replace(
        largest=np.fmin(problem.scale.largest, 1e3 * scaling.lengths(problem, point))
    )
    scaling.calibrate(problem)


def _nudge(problem: Problem) -> None:
    """A move of 1%, or from the origin a whole one. It is not made if it leaves the cost's domain."""
    start, share = problem.here, np.where(scaling.lengths(problem, problem.here.point) > 0, 1e-2, 1)
    near = problem.probe(
        problem.space.retract(start.point, scaling.random_step(problem, 9, share * problem.scale.sizes))
    )
    finite = np.isfinite(on_host(near.value))
    problem.here = choose(finite, beside(start.point, finite[:, None]) > 0, near, start)
