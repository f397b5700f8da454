"""Sizing a factor that starts at the origin and is ignored until another leaves it, as the delay of a zero gain is."""

import numpy as np

from . import scaling
from .problem import Iterate, Problem
from .rows import beside, dot, finite, on_host


def wake(problem: Problem) -> None:
    """Fit the other factors at the origin along their gradient, and measure the scale there."""
    if len(problem.space.widths) > 1:
        at_origin, sloped = scaling.is_zero(problem), _is_sloped(problem, problem.here)
        first, dormant = at_origin & sloped, at_origin & ~sloped
        problem.on_some(first.any(-1) & dormant.any(-1) & (problem.records["max_iter"] > 0), _fit, first, dormant)


def _is_sloped(problem: Problem, at: Iterate) -> np.ndarray:
    return scaling.steepness(problem, at.gradient, at.vector) > 0


def _fit(problem: Problem, first: np.ndarray, dormant: np.ndarray) -> None:
    """All the way, since a small gain would make the delay look far softer than it soon is."""
    space, here = problem.space, problem.here
    step = -here.vector * problem.scale.diagonal * space.spread(here.vector, 1.0 * first)
    near = problem.probe(space.retract(here.point, step))
    slope, end_slope = (on_host(dot(each.gradient, step)) for each in (here, near))
    # The bottom of the parabola through both slopes.
    share = finite(slope / (slope - end_slope)).clip(0)
    end = problem.probe(space.retract(here.point, step * beside(step, share)))
    lower = on_host(end.value) < problem.records["cost"] + (share * slope)[:, 0] / 4
    scaling.move_to(problem, woken := lower & (dormant & _is_sloped(problem, end)).any(-1), end)
    problem.on_some(woken, scaling.start_scale)
