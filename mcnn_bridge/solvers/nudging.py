"""Moving a start a little at random. That breaks its symmetry, and must not take it out of its basin."""

import numpy as np
import torch

from . import scaling
from .problem import Problem
from .records import rounding
from .rows import on_host

# The move, relative to the point, and its direction's number, which no second descent takes.
_SHARE, _DIRECTION = 1e-2, 9
# A move is cut to a tenth up to so many times, which leaves it some hundred roundings long or more.
_CUTS = {torch.float32: 3, torch.float64: 5}


def nudge_if_free(problem: Problem) -> None:
    """Move each start that is so far from stationary that this costs nothing."""
    records, near = problem.records, scaling.probe_nearby(problem, _DIRECTION, _SHARE * problem.scale.sizes)
    records["nudged"] = scaling.residual_between(problem, near, problem.here) < records["residual"] / 2
    records["nudged"] &= (records["max_iter"] > 0) & np.isfinite(on_host(near.value))
    scaling.move_to(problem, records["nudged"], near)


def nudge(problem: Problem, gently: bool = False) -> None:
    """From the origin the move is a whole one. It is not made if it leaves the cost's domain.

    If `gently`, each factor's move is cut until it costs nothing.
    """
    shares = np.where(scaling.lengths(problem, problem.here.point) > 0, _SHARE, 1)
    _try(problem, shares, np.where((shares < 1).all(-1) & gently, _CUTS[problem.space.real], 0))


def _try(problem: Problem, shares: np.ndarray, cuts: np.ndarray) -> None:
    records, here, lengths = problem.records, problem.here, shares * problem.scale.sizes
    near, slopes = (
        scaling.probe_nearby(problem, _DIRECTION, lengths),
        scaling.steepness(problem, here.gradient, here.vector),
    )
    too_long = scaling.steepness(problem, near.gradient - here.gradient, near.vector - here.vector) > slopes / 2
    # Some lobes away the gradient may be the same by chance, but then the cost does not follow it.
    surplus = on_host(near.value) - records["cost"] - scaling.change_by_slopes(here, near)
    too_long |= (abs(surplus) > (slopes * lengths).sum(-1) / 30 + rounding(records))[:, None]
    again = too_long.any(-1) & (cuts > 0)
    problem.move_some(~again & np.isfinite(on_host(near.value)), near)
    problem.on_some(again, _try, np.where(too_long, shares / 10, shares), cuts - 1)
