"""Finding a term that the gradient lacks, as it does a detached one.

Every descent agrees on the wrong answer then. But over a short move the cost changes by more than its gradients say,
and that surplus is in proportion to the move. What curvature or a kink leaves over is not.
"""

from typing import NamedTuple

import numpy as np
import torch

from . import scaling
from .problem import Problem
from .records import Exit, rounding
from .rows import Row

# The first move, relative to the point: long enough to show above the rounding, and too short for most curvature.
_REACH = {torch.float32: 2e-2, torch.float64: 1e-4}
# In single precision, one direction is too nearly across the slope about once in ten times.
_DIRECTIONS = {torch.float32: 3, torch.float64: 1}
# Each further move is half as long and to the other side.
_MOVES = 20
# So many in a row must be in proportion to the one before: the first number if the surplus is by then near the
# rounding. A rounding that was not measured, as that of log(1 + x²) at 0, gives two by chance once in twenty times.
_FEW_AGREEMENTS, _AGREEMENTS = 2, 5
# A lost slope counts if it promises so many times the cost's margin. Rounding in the gradient promises a few.
_MARGINS = 30


class _Last(NamedTuple):
    surplus: np.ndarray
    rise: np.ndarray
    agreements: np.ndarray


def look_for_a_lost_slope(problem: Problem, noticeable: np.ndarray) -> None:
    """End each problem without success if its true slope promises a gain of more than `noticeable`."""
    sizes, unknown = scaling.sizes_beyond_origin(problem), np.full(len(noticeable), np.nan)
    # A cost of 0 may still round as its terms do.
    noticeable = np.maximum(noticeable, problem.records["eps"] * (sizes**2 / problem.scale.factors).sum(-1))
    for number in range(_DIRECTIONS[problem.space.real]):
        step = scaling.random_step(problem, 1 + number, _REACH[problem.space.real] * sizes)
        _try_move(problem, step, noticeable, _Last(unknown, unknown, np.zeros(len(unknown))), _MOVES)


def _try_move(problem: Problem, step: Row, noticeable: np.ndarray, last: _Last, moves: int) -> None:
    records, near = problem.records, problem.probe(problem.space.retract(problem.here.point, step))
    rise, surplus = scaling.change_by_slopes(problem.here, near), scaling.surplus(problem.here, near)
    # The bottom of the parabola along this direction, and as much again along each other one.
    gain = problem.space.width * surplus * (surplus / abs(4 * rise))

    def counts() -> np.ndarray:
        margin = np.maximum(records["margin"], rounding(records))
        return (abs(surplus) > rounding(records) / 2) & (gain > np.maximum(_MARGINS * margin, noticeable))

    # Far from the minimum, as over many periods of a tone, the rise itself may be in proportion to the move.
    parabolic = abs(rise) < np.fmax(abs(last.rise) / 3, abs(surplus) / 4)
    agreements = (last.agreements + 1) * (parabolic & (abs(2 * surplus + last.surplus) < abs(last.surplus) / 4))
    suspect = counts()
    shown = suspect & (agreements >= np.where(abs(surplus) < 8 * rounding(records), _FEW_AGREEMENTS, _AGREEMENTS))
    problem.on_some(shown & ~records["measured"], scaling.measure_rounding)
    records["exit"][shown & counts()] = Exit.NO_PROGRESS
    if moves > 1:
        problem.on_some(suspect & ~shown, _try_move, step / -2, noticeable, _Last(surplus, rise, agreements), moves - 1)
