"""Success means that nothing noticeably lower is nearby.

A small gradient does not show that. It is small at a saddle, and along a direction that is far softer than any that
the steps have met. So the method descends a second time, from a random point nearby. From a minimum it returns to the
same cost, also where a symmetry lets it end at another point. From a saddle it ends lower, and along a soft direction
that it cannot see, it ends with whatever cost the random move gave it.
"""

import enum

import numpy as np
import torch

from . import oversized, scaling
from .dormant import wake
from .loop import Loop
from .lost_slope import look_for_a_lost_slope
from .nudging import nudge_if_free
from .plateaus import leave_a_plateau
from .problem import Iterate, Problem
from .records import Exit, Verdict, meets_gtol, rounding
from .review import leave_the_edge
from .rows import Row, on_host
from .second_descent import RETURNED, descend_again, has_returned
from .stopping import TOLERANCES

# The length of the random move, relative to the point. At 1e-4, single precision often stays at a saddle.
_REACH = 1e-2
# A merit has steep walls close by. On linear programs this takes a quarter of the evaluations.
_MERIT_REACH = 1e-3
# Each round that leaves the basin divides the reach by ten, so these can go down to 1e-9.
_ROUNDS = 8
# All second descents together have twice `max_iter` steps, or twice so many.
_LEAST_STEPS = 200
# A verdict that could hide this share of the cost is none. At 0.1, 3 in 10,000 test problems were false successes.
_BLURRED = 3e-3
# A curvature so far below the typical one may be zero.
_DEGENERATE = 1e-4
# A gain of less than this share of the cost is not looked for.
_NOTICEABLE = 1e-9
# The most of the cost that a gradient may promise without a second descent. A nudge away from a saddle, the gain can be
# a few hundred times what it promises.
_UNCONFIRMED = 1e-4
# A point that has grown so much, and is stuck, was on its way to infinity.
_ESCAPED = 1e12
# A run that reaches `max_iter` after more steps than this counts as stuck.
_LONG_RUN = 500
# An end that is higher by so many margins owes that to no hidden slope. At 1, 1 in 10,000 was a false success.
_OTHER_BASIN = 1e4
# By how much a longer move exceeds the first.
_FURTHER = 30
# A point that rounding alone moves by this share, in its metric, says nothing about the gradient.
_SINGULAR = 1e-2


class Care(enum.Enum):
    """Which answers get a second descent."""

    FULL = enum.auto()
    #: All, and the start is never nudged, since the caller goes on from an earlier run.
    RESUMED = enum.auto()
    #: Those whose gradient leaves room for more than the user's own tolerance.
    OWN_TOLERANCE = enum.auto()
    NONE = enum.auto()

    @property
    def may_restart(self) -> bool:
        return self in (Care.FULL, Care.OWN_TOLERANCE)


def solve(loop: Loop, problem: Problem, care: Care) -> None:
    """Give each problem its final point and exit."""
    records = problem.records
    if care != Care.RESUMED:
        wake(problem)
    start, first, first_sizes = problem.here, records.copy(), problem.scale.sizes
    oversized.note_the_start(problem)
    # In single precision a second descent alone stays on about one saddle in a thousand.
    if care == Care.OWN_TOLERANCE or (care == Care.FULL and problem.space.real == torch.float32):
        nudge_if_free(problem)
    problem.on_some(records["max_iter"] > 0, leave_the_edge)
    finished = np.zeros(len(records), bool)

    def finish_those_that_have_ended() -> None:
        ended = ~finished & (records["exit"] != Exit.RUNNING)
        problem.on_some(ended, _finish, loop, care, start._replace(hessian=None), first, first_sizes)
        finished[ended] = True

    def after_stage(problem: Problem, loop: Loop) -> None:
        if care.may_restart:
            problem.on_some(~finished, oversized.start_smaller, loop)
        # A success must not wait for its second descent until a slow problem has used up the time.
        if loop.deadline < np.inf:
            finish_those_that_have_ended()

    loop.converge(problem, after_stage)
    finish_those_that_have_ended()


def _finish(
    problem: Problem, loop: Loop, care: Care, start: Iterate, first: np.ndarray, first_sizes: np.ndarray
) -> None:
    records = problem.records
    # A narrow basin may have been left by the nudge, or by a step whose rise passed for rounding. And a run that was
    # cut short may not have made up for the nudge.
    lower = records["cost"] <= first["cost"] + rounding(first) * _is_stationary(problem)
    higher = ~lower & (records["nudged"] | _is_stationary(problem))
    problem.on_some(higher, _descend_from, loop, start)
    _confirm_all(problem, loop, care, _REACH)
    _name_the_cause(problem, first_sizes)


def conclude(loop: Loop, problem: Problem, care: Care) -> None:
    """`solve`, for problems that have had their start and most of their descent."""
    sizes = problem.scale.sizes
    loop.converge(problem)
    _confirm_all(problem, loop, care, _MERIT_REACH if problem.space.real == torch.float64 else _REACH)
    _name_the_cause(problem, sizes)


def _confirm_all(problem: Problem, loop: Loop, care: Care, reach: float) -> None:
    records = problem.records
    records["reach"], records["spare_steps"] = reach, 2 * np.maximum(records["max_iter"], _LEAST_STEPS)
    problem.on_some((records["exit"] == Exit.NO_PROGRESS) & (care != Care.NONE), leave_a_plateau, loop)
    # Unless the cost curves downwards, the gradient bounds what a move of the point's own size can gain.
    bound = np.sqrt(records["decrement"] * records["unit"])
    enough = (bound <= np.minimum(100 * records["tol"], _UNCONFIRMED) * abs(records["cost"])) | meets_gtol(records)
    enough &= (care == Care.OWN_TOLERANCE) & records["nudged"] & (records["exit"] == Exit.TOLERANCE)
    records["doubts"] = ~enough & (care != Care.NONE)
    # Units from the way here, as from beside a pole, may freeze an entry, and keep the move from showing it.
    if (measured := _is_doubted(problem) & records["equilibrated"]).any():
        problem.on_some(measured & on_host((problem.scale.entries != 1).any(-1)), _renew_units, loop)
    # Near an exact fit the costs of two ends prove nothing, so the ends must be accurate enough to coincide.
    accurate = RETURNED[problem.space.real] * reach / 4
    blurred = _is_doubted(problem) & (bound > abs(records["cost"]))
    blurred &= records["tol"] > accurate
    records["tol"][blurred] = accurate
    problem.on_some(blurred, _polish, loop)
    checked, noticeable = ~meets_gtol(records) & (care != Care.NONE), np.maximum(_NOTICEABLE, records["tol"])
    for number in range(_ROUNDS):
        if not (doubted := _is_doubted(problem)).any():
            break
        problem.on_some(doubted, _confirm, loop, number)
    else:
        records["exit"][_is_doubted(problem)] = Exit.UNRESOLVED
    problem.on_some(_is_stationary(problem) & checked, look_for_a_lost_slope, noticeable * abs(records["cost"]))


def _name_the_cause(problem: Problem, first_sizes: np.ndarray) -> None:
    """Replace an exit by a more telling one, where there is evidence."""
    records = problem.records
    unmet = (records["tol"] == 0) & (records["grad_norm"] > records["gtol"]) & (records["gtol"] >= 0)
    records["exit"][_is_stationary(problem) & unmet] = Exit.UNREACHABLE
    exits = records["exit"]
    exits[(exits == Exit.ROUNDING) & (records["eps"] > _SINGULAR)] = Exit.UNRESOLVED
    problem.on_some(_is_stuck(records), _name_a_kink)
    name_an_escape(records, problem.scale.largest / first_sizes)


def name_an_escape(records: np.ndarray, growth: np.ndarray) -> None:
    """Call it unbounded where a factor has grown hugely, in a run that got no further."""
    stuck = _is_stuck(records) | np.isin(records["exit"], (Exit.KINK, Exit.UNSETTLED))
    records["exit"][stuck & ~(growth <= _ESCAPED).all(-1)] = Exit.UNBOUNDED


def _is_stuck(records: np.ndarray) -> np.ndarray:
    exits = records["exit"]
    long_run = (exits == Exit.MAX_ITER) & (records["nit"] > _LONG_RUN)
    return (exits == Exit.NO_PROGRESS) | (exits == Exit.UNRESOLVED) | long_run


def _name_a_kink(problem: Problem) -> None:
    """A method that has failed may have stayed further from the kink than the checkpoints look."""
    within = np.where(problem.records["residual"] > 10 * problem.records["floor"], 1e-3, 0)
    problem.records["exit"][scaling.has_kink(problem, within)] = Exit.KINK


def _is_stationary(problem: Problem) -> np.ndarray:
    return (problem.records["exit"] == Exit.TOLERANCE) | (problem.records["exit"] == Exit.ROUNDING)


def _is_doubted(problem: Problem) -> np.ndarray:
    return _is_stationary(problem) & (problem.records["doubts"] > 0)


def _descend_from(problem: Problem, loop: Loop, start: Iterate) -> None:
    problem.here, problem.records["failed"], problem.records["nudged"] = start, True, False
    scaling.start_scale(problem)
    scaling.measure_rounding(problem)
    loop.converge(problem)


def _confirm(problem: Problem, loop: Loop, number: int) -> None:
    """One round, along a random direction of its own."""
    records = problem.records
    # Where the curvature vanishes, the cost may rise on one side and fall on the other.
    degenerate = (records["nit"] == 0) | (records["min_curvature"] < _DEGENERATE)
    _try_move(problem, loop, number, 1)
    first, other_basin = records["verdict"].copy(), records["change"] > _OTHER_BASIN * records["margin"]
    # Leaving a saddle once is no reason for doubt.
    doubtful = (first == Verdict.HIGHER) | ((first == Verdict.LOWER) & (number > 0))
    problem.on_some(_is_stationary(problem) & doubtful, _look_closer, loop)
    # A hidden slope that made the move end higher makes its mirror end lower. If not, it left the basin.
    mirrored = (first == Verdict.HIGHER) | ((first == Verdict.SAME) & degenerate)
    problem.on_some(_is_stationary(problem) & mirrored, _try_move, loop, number, -1)
    last = records["verdict"]
    left_the_basin = (last == Verdict.HIGHER) | (last == Verdict.SAME) & other_basin
    records["reach"][(first == Verdict.HIGHER) & left_the_basin] /= 10
    # After a lower end, one agreement may be luck.
    agreed = (first == Verdict.SAME) & (last == Verdict.SAME)
    records["doubts"] = np.where((last == Verdict.LOWER) & doubtful, 2, records["doubts"] - agreed)


def _try_move(problem: Problem, loop: Loop, number: int, sign: int) -> None:
    records, sizes = problem.records, problem.scale.sizes
    # By equal shares, factors of one entry each would move along a diagonal, which is no random direction.
    length = records["reach"][:, None] * sizes * 0.6 ** (np.arange(sizes.shape[1]) * 0.618 % 1)
    way = descend_again(problem, loop, scaling.random_step(problem, 1 + number, sign * length))
    # What the descent did not undo of the move is flat, or else soft.
    left = (scaling.lengths(problem, way) / length).max(-1)
    open_ = (records["verdict"] == Verdict.SAME) & ~has_returned(problem, way) & ~meets_gtol(records)
    problem.on_some(open_ & _is_stationary(problem), _follow, loop, way, left > 1 - 1e-3)


def _follow(problem: Problem, loop: Loop, way: Row, unmoved: np.ndarray) -> None:
    """Tell a flat direction from a soft one, by a longer move along it."""
    records, entries = problem.records, problem.scale.entries

    def is_open() -> np.ndarray:
        return _is_stationary(problem) & (records["verdict"] == Verdict.SAME)

    def could_hide(reach: np.ndarray, share: np.ndarray | float) -> np.ndarray:
        """Whether a slope that stays within the margin over `reach` may add up to this share of the cost."""
        return is_open() & (records["margin"] * problem.space.width**0.5 / reach > share * abs(records["cost"]))

    leave_a_plateau(problem, loop)
    # The move was too short for an entry that has a larger unit than the others.
    problem.on_some(~records["equilibrated"] & is_open(), scaling.equilibrate)
    if problem.scale.entries is not entries:
        records["verdict"][on_host((problem.scale.entries != entries).any(-1))] = Verdict.AGAIN
    noticeable, further = np.maximum(_NOTICEABLE, records["tol"]), _FURTHER * records["reach"]
    # A loose tolerance must not blur the comparison.
    loose = could_hide(further, noticeable) & (records["tol"] > TOLERANCES[problem.space.real])
    records["tol"][loose], records["verdict"][loose] = TOLERANCES[problem.space.real], Verdict.AGAIN
    problem.on_some(loose, _polish, loop)
    # A flat space seldom has a symmetry, so there the longer move seldom costs anything, and is always made.
    problem.on_some(
        could_hide(records["reach"], noticeable * (not problem.space.has_flat)), descend_again, loop, _FURTHER * way
    )
    # The cost is flat in every direction, as at a maximum of high order.
    problem.on_some(is_open() & unmoved, descend_again, loop, way / _REACH)

    # The margin is the cost of rounding the point, and the cost is not that of an exact fit: it cannot be judged.
    stiff = records["margin"] < records["eps"] * records["unit"] / 100
    inexact = (records["cost"] < -records["margin"] / 1000) | (records["cost"] > 10 * records["margin"])
    records["exit"][could_hide(further, _BLURRED) & stiff & inexact] = Exit.UNRESOLVED
    # So near to the limit of single precision, one direction may happen to miss the slope.
    # In a flat space the point's size does not bound the way that is left, so no slope is too small to matter.
    again = could_hide(further, _BLURRED / 100 * (not problem.space.has_flat)) & stiff & ~records["repeated"]
    again &= problem.space.real == torch.float32
    records["verdict"][again], records["repeated"][again] = Verdict.AGAIN, True


def _polish(problem: Problem, loop: Loop) -> None:
    verdict = problem.records["verdict"].copy()
    descend_again(problem, loop, None)
    problem.records["verdict"] = verdict


def _renew_units(problem: Problem, loop: Loop) -> None:
    scaling.equilibrate_afresh(problem)
    problem.records["failed"] = True
    _polish(problem, loop)


def _look_closer(problem: Problem, loop: Loop) -> None:
    records = problem.records
    problem.on_some(~records["equilibrated"], scaling.equilibrate)
    problem.on_some(~records["measured"], scaling.measure_rounding)
    records["tol"] /= 1000
    records["strict"] = True
    records["exit"][scaling.has_kink(problem)] = Exit.KINK
    problem.on_some(_is_stationary(problem), _polish, loop)
