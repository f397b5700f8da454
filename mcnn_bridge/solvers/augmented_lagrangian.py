"""The Riemannian augmented Lagrangian method (Liu and Boumal, 2020), for constraints and for the largest of many costs.

A round descends on the merit of merit.py until the gradient has fallen by a share. It then moves the multipliers, and
raises the penalty of each term that lags. The method keeps its memory throughout, so a round needs only a few steps.
"""

import enum
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from . import confirming, oversized, scaling
from .anchors import Anchors
from .confirming import Care
from .dormant import wake
from .duals import (
    GROWTH,
    LEVEL_GROWTH,
    STRENGTH,
    cost_span,
    ease,
    largest_cost,
    merit_of,
    next_multipliers,
    penalties,
)
from .far_move import DRAGGED
from .loop import Loop
from .nudging import nudge
from .problem import Problem
from .records import PAUSES, Exit
from .review import FIRST_STAGE
from .rows import on_host
from .stopping import TOLERANCES

# The constants come from sweeps over the problems of comparisons/constrained.py.
# The first strength of the costs under a level. Each start has its own, since a soft level leads all
# starts to one minimum, and a sharp one misses others.
_LEVEL_STRENGTHS = np.array([2, 60, 10, 200])
# A round reduces the gradient to this share, and a term lags unless that leaves at most this share of its error.
_SHARE, _PROGRESS = 0.15, 0.5
# While the weights of the costs are this far off, a round goes ten times as deep, or they would swing.
_UNSETTLED = 1e-2
# The trials between two looks at a problem, and those of a round that show it to need the reviews.
_TRIALS, _BRIEF_TRIALS = 15, 150
# A brief descent with no more accepted steps has a memory of another merit.
_FEW_STEPS = 4
# A round under a level is cut short after so many trials, while the error of the weights is rough. With more active
# costs than L-BFGS has pairs a round hardly ends otherwise, so it is always cut, and the level sharpened while it is
# rough.
_LEVEL_TRIALS, _ROUGH, _CROWD = 45, 1e-4, 32
# A gradient of this share of the cost's own is not small, and so many rounds may stall at one.
_STEEP, _STALLS = 0.03, 5
# The rounds without progress, the rounds in all and the returns to a feasible point, after which a problem is given up.
_PATIENCE, _MAX_ROUNDS, _RETREATS = 20, 1000, 3
# A size that falls by this factor makes the yardsticks of single precision too coarse.
_RESCALED = 30
# The most steps of a patient descent.
_PATIENT_STEPS = 3 * FIRST_STAGE
# After so many trials the slower paces go too, or one problem that crawls would use up the time of all.
_LONGEST_WAIT = 750
# A violation of this share of its yardstick is no matter of the last digits.
_GROSS = 1e-3


class _Pace(enum.IntEnum):
    """How a problem's next descent is made. The quickest kind goes first, so that none waits for a slower one."""

    #: A few trials.
    BRIEF = 0
    #: With the reviews that tell rounding, kinks and stalls.
    PATIENT = enum.auto()
    CONFIRMING = enum.auto()


class _Ending(NamedTuple):
    """How each problem's descent ended."""

    pace: _Pace
    exits: np.ndarray
    #: Whether its point meets the user's tolerance, and whether it could go no further.
    stationary: np.ndarray
    stalled: np.ndarray

    @classmethod
    def of(cls, records: np.ndarray, pace: _Pace) -> "_Ending":
        exits, goal = records["exit"].copy(), records["accuracy"] * np.minimum(records["min_curvature"], 1)
        # Beside one large entry, a move that is within the tolerance may still gain much of the cost.
        share = np.where(records["decrement"] <= goal * abs(records["cost"]), 1, 1e-3)
        stationary = (exits == Exit.ROUNDING) | (records["residual"] <= share * goal)
        if pace == _Pace.CONFIRMING:
            stationary |= exits == Exit.TOLERANCE
        else:
            # A round aims far below the tolerance, so it may stall or pause at a point that is good enough.
            exits[stationary & np.isin(exits, (Exit.NO_PROGRESS, *PAUSES))] = Exit.TOLERANCE
        stalled = np.isin(exits, (Exit.NO_PROGRESS, Exit.JITTER, Exit.KINK, Exit.UNRESOLVED, Exit.UNREACHABLE))
        return cls(pace, exits, stationary, stalled)

    @property
    def stuck(self) -> np.ndarray:
        """Stalled even with the reviews."""
        return self.stalled & (self.pace != _Pace.BRIEF)


class _Errors(NamedTuple):
    #: The next ones.
    multipliers: np.ndarray
    #: Each term's error, and the largest of them over its yardstick.
    each: np.ndarray
    largest: np.ndarray


def solve(loop: Loop, problem: Problem, care: Care, duals: np.ndarray, costs: int, starts: np.ndarray) -> None:
    """Give each problem its final point and exit, and `duals` its multipliers. `starts` numbers each one's start."""
    records, point = problem.records, problem.here.point
    tol, gtol = records["tol"][0], records["gtol"][0]
    records["accuracy"] = tol if tol or gtol < 0 else TOLERANCES[problem.space.real]
    records["budget"], records["haven_cost"], records["doubted_cost"] = records["max_iter"], np.inf, np.nan
    records["exit"][~np.isfinite(records["cost"])] = Exit.NOT_FINITE
    anchors = Anchors(duals, costs, point * 1, point * np.nan, problem.scale.sizes.copy())
    rounds = _Rounds(loop, care, duals, costs, tol, gtol, anchors)
    problem.on_some(records["exit"] == Exit.RUNNING, rounds.begin, starts)
    waited = 0
    while len(paces := np.unique(records["pace"][records["exit"] == Exit.RUNNING])):
        waited += _TRIALS if paces[0] == _Pace.BRIEF else _PATIENT_STEPS
        due, waited = (list(_Pace), 0) if waited > _LONGEST_WAIT else (paces[:1], waited)
        for pace in due:
            problem.on_some((records["exit"] == Exit.RUNNING) & (records["pace"] == pace), rounds.advance, pace)
    failed = ~np.isin(records["exit"], (Exit.TOLERANCE, Exit.ROUNDING))
    problem.on_some(failed & (records["haven_cost"] < largest_cost(problem, costs)), anchors.go_to_haven)
    confirming.name_an_escape(records, scaling.lengths(problem, problem.here.point) / anchors.first_sizes)
    outside = ~_has_haven(problem) & (anchors.excess(problem) > _GROSS)
    records["exit"][outside & (records["exit"] == Exit.MAX_ITER)] = Exit.STILL_OUTSIDE


@dataclass
class _Rounds:
    loop: Loop
    care: Care
    duals: np.ndarray
    costs: int
    tol: float
    gtol: float
    anchors: Anchors

    def begin(self, problem: Problem, starts: np.ndarray) -> None:
        records, numbers = problem.records, problem.records["problem"]
        self.duals["strength"][numbers] = STRENGTH
        self.duals["strength"][numbers, : self.costs] = _LEVEL_STRENGTHS.take(starts, mode="wrap")[:, None] * (
            self.costs > 1
        )
        self.anchors.keep_if_feasible(problem)
        # At zeros or ones, the terms may have no gradient or all the same one.
        records["nudged"] = records["budget"] > 0
        if self.costs > 1:
            problem.on_some(np.asarray(scaling.is_zero(problem).any(-1)), self._follow_the_largest)
        wake(problem)
        problem.on_some(records["nudged"], nudge, True)
        self.anchors.anchor(problem)
        if problem.space.has_flat:
            self.anchors.leave_a_numb_start(problem)
            self._equilibrate(problem)
        self.duals["first"][numbers, self.costs :] = on_host(problem.here.terms)[:, self.costs :]
        self._start_round(problem)
        oversized.note_the_start(problem)

    def _follow_the_largest(self, problem: Problem) -> None:
        """The slopes of ±r cancel in their mean. The origin would then pass for stationary, and get a rough nudge."""
        terms = on_host(problem.here.terms)
        largest = np.arange(terms.shape[1]) == terms[:, : self.costs].argmax(1)[:, None]
        problem.merit = problem.weighted(1.0 * largest).merit
        problem.here = problem.probe(problem.here.point)
        scaling.start_scale(problem)

    def _equilibrate(self, problem: Problem) -> None:
        """Give the entries their units from all the terms at once, since the merit shows only the active ones."""
        duals, entries, merit = self.duals[problem.records["problem"]], problem.scale.entries, problem.merit
        duals["eased_lower"] = duals["eased_upper"] = duals["anchor"]
        duals["penalty"] = penalties(duals, duals["anchor"], self.costs)
        problem.merit = merit_of(duals, 0, problem.space.device)
        problem.here = problem.probe(problem.here.point)
        scaling.equilibrate(problem)
        problem.merit, problem.records["equilibrated"] = merit, False
        problem.on_some(on_host((problem.scale.entries != entries).any(-1)), self.anchors.anchor)

    def advance(self, problem: Problem, pace: _Pace) -> None:
        """One descent, and what follows from it: the end, a second descent, a new anchor, or new multipliers."""
        records, sizes = problem.records, problem.scale.sizes
        self._descend(problem, pace)
        if self.care.may_restart and not self.loop.interrupted:
            oversized.start_smaller(problem, self.loop)
        ending = _Ending.of(records, pace)
        far = self.anchors.is_far(problem) | np.isin(ending.exits, (Exit.NOT_FINITE, Exit.UNBOUNDED))
        # In the entries' new units the point may be far smaller, and then so are its spans.
        far |= (pace == _Pace.CONFIRMING) & (sizes > _RESCALED * problem.scale.sizes).any(-1)
        settled, errors = self._settled(problem, ending, ~far & (records["share"] == 1))
        records["held"] |= errors.multipliers[:, self.costs :].any(1)
        done, doubted = self._conclusion(problem, ending, settled, errors.multipliers)
        spent = (records["nit"] >= records["budget"]) | (ending.exits == Exit.MAX_ITER) & (pace == _Pace.CONFIRMING)
        over = ~done & ~doubted & spent
        if self.loop.interrupted:
            over, doubted = ~done, doubted & False
        records["doubted_cost"][doubted] = largest_cost(problem, self.costs)[doubted]
        excess = self.anchors.excess(problem)
        self.anchors.keep_if_best(problem, ~far & (excess <= records["accuracy"]))

        cut, crowded = self._cut_short(problem, errors)
        reached = ending.stationary | (ending.exits == Exit.TOLERANCE) | ending.stuck | cut
        reached &= ~(far | done | doubted | over)
        slow = ending.stalled | (records["trials"] > records["round_start"] + _BRIEF_TRIALS)
        records["pace"] = np.select([doubted, slow & ~reached & ~far], [_Pace.CONFIRMING, _Pace.PATIENT], _Pace.BRIEF)
        records["exit"] = np.select([done, over], [ending.exits, self.loop.interrupted or Exit.MAX_ITER], Exit.RUNNING)
        self.duals["multiplier"][records["problem"][done | over]] = errors.multipliers[done | over]

        far &= ~(over | done)
        problem.on_some(reached, self._update, errors.multipliers, errors.each, cut & crowded)
        problem.on_some(far, self.anchors.move_on)
        problem.on_some(reached | far, self._give_up_or_go_on)
        if done.any():
            problem.on_some(done & self.anchors.is_above_haven(problem), self._retreat)
        outside = (records["stagnant"] > 2) & (excess > _GROSS) & ~_has_haven(problem)
        records["exit"][over & outside & (records["exit"] == Exit.MAX_ITER)] = Exit.INFEASIBLE

    def _settled(self, problem: Problem, ending: _Ending, eligible: np.ndarray) -> tuple[np.ndarray, _Errors]:
        """Whose multipliers have stopped moving. For one that is about to end, that is judged by fresh yardsticks."""
        errors, accuracy = self._errors(problem), problem.records["accuracy"]
        settled = eligible & (errors.largest <= accuracy)
        if (last := settled & (ending.stationary | ending.stalled) & (ending.pace != _Pace.CONFIRMING)).any():
            problem.on_some(last, self.anchors.refine)
            errors = self._errors(problem)
        return settled & (errors.largest <= accuracy), errors

    def _conclusion(
        self, problem: Problem, ending: _Ending, settled: np.ndarray, multipliers: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Which problems are done, and which have an answer that needs a second descent."""
        records, duals = problem.records, self.duals[problem.records["problem"]]
        answered = settled & ending.stationary
        # Where the multipliers are not unique, a second descent may lower the merit and lead back to the same cost.
        margin = 4 * records["accuracy"] * (abs(multipliers) * duals["yardstick"]).sum(1)
        records["confirmed"] |= answered & (abs(largest_cost(problem, self.costs) - records["doubted_cost"]) <= margin)
        done = (answered & records["confirmed"]) | (settled & ending.stuck)
        # Beside a stiff enough penalty any gradient looks small, as a wrong one or a pole would make it.
        steep = records["residual"] * records["unit"] > _STEEP * cost_span(duals, self.costs)[:, 0]
        ending.exits[done & ending.stationary & steep] = Exit.UNSETTLED
        blocked = ending.stalled & steep & ~ending.stationary & (ending.pace == _Pace.PATIENT)
        records["stalls"] += blocked
        return done | (blocked & (records["stalls"] > _STALLS)), answered & ~done

    def _cut_short(self, problem: Problem, errors: _Errors) -> tuple[np.ndarray, np.ndarray]:
        """Whose round under a level has gone on long enough, and who has a crowd of active costs."""
        records, spans = problem.records, self.duals["span"][problem.records["problem"]]
        crowded = np.count_nonzero(errors.multipliers[:, : self.costs], 1) > _CROWD
        long = (self.costs > 1) & (records["trials"] >= records["round_start"] + _LEVEL_TRIALS)
        rough = (abs(errors.each) / spans).max(1) > _ROUGH
        return long & (errors.largest > records["accuracy"]) & (crowded | rough), crowded

    def _errors(self, problem: Problem) -> _Errors:
        multipliers, errors = next_multipliers(problem, duals := self.duals[problem.records["problem"]])
        return _Errors(multipliers, errors, (abs(errors) / duals["yardstick"]).max(1))

    def _descend(self, problem: Problem, pace: _Pace) -> None:
        records, numbers = problem.records, problem.records["problem"]
        share = (self.duals["yardstick"][numbers] / self.duals["span"][numbers]).min(1).clip(max=1e-3)
        records["tol"], records["gtol"], records["max_iter"] = records["accuracy"] * share, -1, records["budget"]
        if pace == _Pace.BRIEF:
            steps = records["nit"].copy()
            self.loop.descend_briefly(problem, _TRIALS)
            records["failed"] |= (records["exit"] == Exit.CHECKPOINT) & (records["nit"] - steps <= _FEW_STEPS)
        elif pace == _Pace.PATIENT:
            records["max_iter"] = np.minimum(records["budget"], records["nit"] + _PATIENT_STEPS)
            problem.on_some(~records["measured"], scaling.measure_rounding)
            self.loop.converge(problem)
        else:
            records["tol"], records["gtol"], records["goal"], start = self.tol, self.gtol, 0, problem.here.point
            confirming.conclude(self.loop, problem, self.care)
            way = scaling.lengths(problem, problem.here.point - start) / problem.scale.sizes
            records["confirmed"], records["strict"] = way.max(-1) < np.maximum(1e-4, 10 * self.tol), False

    def _start_round(self, problem: Problem) -> None:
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
        # Shallow rounds in a narrow valley would wind the multipliers up.
        records["goal"] *= 0.1 ** np.minimum(records["stagnant"], 3)
        if self.costs > 1:
            records["goal"] *= np.where((abs(duals["error"]) / duals["span"]).max(1) > _UNSETTLED, 0.1, 1)
        records["rounds"], records["round_start"] = records["rounds"] + 1, records["trials"]

    def _update(self, problem: Problem, multipliers: np.ndarray, errors: np.ndarray, crawling: np.ndarray) -> None:
        records, duals = problem.records, self.duals[problem.records["problem"]]
        now, before = abs(errors) / duals["span"], (abs(duals["error"]) / duals["span"]).max(1, keepdims=True)
        off = abs(errors) / duals["yardstick"]
        stagnant = (now.max(1) > 0.9 * before[:, 0]) & (off.max(1) > records["accuracy"])
        records["stagnant"] = np.where(stagnant, records["stagnant"] + 1, 0)
        # An error that changes its sign comes from the inexact descent, which a higher penalty would only slow.
        steady = (errors * duals["error"] > 0) | (records["stagnant"][:, None] > 2)
        lagging = steady & (now > _PROGRESS * before) & (off > records["accuracy"][:, None])
        lagging[:, : self.costs] = np.where(crawling, now.max(1) > _ROUGH, lagging[:, : self.costs].any(1))[:, None]
        # Near the rounding floor, the point moves only once the multipliers have changed enough.
        lagging &= ((records["trials"] > records["round_start"]) | (off.max(1) > 1000 * records["eps"]))[:, None]
        growth = np.where(np.arange(duals.shape[1]) < self.costs, LEVEL_GROWTH, GROWTH)
        # A gross error that is lost in the span shows a penalty that is too weak by many powers of ten.
        unfelt = stagnant & (off.max(1) > 1000 * records["accuracy"]) & (now.max(1) < 1e-3 * off.max(1))
        duals["strength"] *= np.where(lagging, growth * np.where(unfelt, 10, 1)[:, None], 1)
        duals["multiplier"], duals["error"] = multipliers, errors
        self.duals[records["problem"]] = duals
        problem.on_some(records["stagnant"] % 4 == 2, self.anchors.refine)
        # The violation may be at a saddle.
        problem.on_some((records["stagnant"] == 4) & (self.anchors.excess(problem) > _GROSS), nudge)

    def _give_up_or_go_on(self, problem: Problem) -> None:
        records = problem.records
        # The constraints pull so hard against each other that the cost is lost in their rounding.
        hopeless = records["stagnant"] > np.where(self._force(problem) > records["eps"] ** -0.5, 3, _PATIENCE)
        hopeless |= records["rounds"] > _MAX_ROUNDS
        escaped = self.anchors.has_escaped(problem)
        allowed = np.where(escaped, 10 * DRAGGED, 10 * np.maximum(records["accuracy"], records["eps"]))
        outside = (self.anchors.excess(problem, "span") > allowed) | ~escaped & (self.anchors.excess(problem) > 0.1)
        # A cost that falls with the point's growth drags it outside. One that rises is chasing a bound out of reach.
        span = cost_span(self.duals[records["problem"]], self.costs)[:, 0]
        outside &= _has_haven(problem) | ~(escaped & (largest_cost(problem, self.costs) < -_GROSS * span))
        exits = [Exit.INFEASIBLE, Exit.UNBOUNDED, Exit.UNSETTLED]
        records["exit"] = np.select([(hopeless | escaped) & outside, escaped, hopeless], exits, Exit.RUNNING)
        problem.on_some(records["exit"] == Exit.RUNNING, self._start_round)
        problem.on_some((records["exit"] == Exit.INFEASIBLE) & _has_haven(problem), self._retreat)

    def _retreat(self, problem: Problem) -> None:
        records = problem.records
        self.anchors.retreat(problem)
        records["exit"] = np.where(records["retreats"] > _RETREATS, Exit.UNSETTLED, Exit.RUNNING)
        records["pace"] = _Pace.BRIEF
        problem.on_some(records["exit"] == Exit.RUNNING, self._start_round)

    def _force(self, problem: Problem) -> np.ndarray:
        """The constraints' gradients, times their multipliers, over the cost's."""
        duals = self.duals[problem.records["problem"]]
        return (abs(duals["multiplier"]) * duals["span"])[:, self.costs :].sum(1) / cost_span(duals, self.costs)[:, 0]


def _has_haven(problem: Problem) -> np.ndarray:
    return problem.records["haven_cost"] < np.inf
