"""Moving a start a little at random. That breaks its symmetry, and must not take it out of its basin."""

import numpy as np
import torch

from . import scaling
from .problem import Problem
from .records import rounding
from .rows import beside, dot, on_host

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
    """Move each point, unless that leaves the cost's domain.

    From the origin it is Newton's step, but at most 1: a logarithm's nearly straight cost would make that hundreds.
    If `gently`, each factor's move is cut until it costs nothing, unless the start is a stationary origin.
    """
    at_origin, cuts = scaling.is_zero(problem), _CUTS[problem.space.real] * gently
    # These go first, since until then the cost may ignore the others, as it does the frequency of no amplitude.
    shares, sloped = at_origin / np.maximum(problem.scale.sizes, 1), problem.records["residual"] > 0
    problem.on_some(at_origin.any(-1) & sloped, _try, shares, cuts)
    problem.on_some(at_origin.any(-1) & ~sloped, _try, shares, 0)
    problem.on_some(np.asarray(~at_origin.all(-1)), _try, _SHARE * ~at_origin, cuts)


def _try(problem: Problem, shares: np.ndarray, cuts: int) -> None:
    records, here, lengths = problem.records, problem.here, shares * problem.scale.sizes
    step = scaling.random_step(problem, _DIRECTION, lengths)
    # Uphill from the origin, a move could turn a basin into a ridge, as an amplitude of the wrong sign does.
    uphill = (on_host(dot(here.gradient, step)) > 0) & scaling.is_zero(problem).any(-1, keepdims=True)
    near = problem.probe(problem.space.retract(here.point, step * beside(step, 1.0 - 2 * uphill)))
    slopes = scaling.steepness(problem, here.gradient, here.vector)
    too_long = scaling.steepness(problem, near.gradient - here.gradient, near.vector - here.vector) > slopes / 2
    # Some lobes away the gradient may be the same by chance, but then the cost does not follow it.
    too_long |= (abs(scaling.surplus(here, near)) > (slopes * lengths).sum(-1) / 30 + rounding(records))[:, None]
    again = too_long.any(-1) & (cuts > 0)
    scaling.move_to(problem, ~again & np.isfinite(on_host(near.value)), near)
    problem.on_some(again, _try, np.where(too_long, shares / 10, shares), cuts - 1)
