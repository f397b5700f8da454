"""Measuring how each term changes around the point, which sets its penalty and its tolerance."""

import numpy as np

from . import scaling
from .duals import cost_alone, violation
from .problem import Problem
from .rows import Row, finite, on_host
from .stopping import TOLERANCES

# Four directions misjudge a span threefold once in fifty times, which a round or two makes up for.
_PROBES = 4
# The short move is long enough to show a curvature in single precision, and the long one to show that a term saturates.
_REACH, _FAR = 1e-2, 0.7
# The share of a constraint's curvature that counts for its span, and the least range as a share of the span. Both come
# from sweeps over the problems of comparisons/constrained.py.
_CURVED, _LEAST_RANGE = 0.01, 1e-3
# A term blows up if it is so many times steeper over a move than nearby. The cuts reach 1e-11 of the size.
_BLOWN, _MOST_CUTS = 30, 7
# A cost that is so many of its spans below the largest will not come into play.
_MASKED = 1000


def least_span(rounding: np.ndarray, problem: Problem) -> np.ndarray:
    """A term that the manifold holds constant has only its rounding to go by."""
    return rounding / problem.records["eps"][:, None] ** 0.75


def measure_spans(problem: Problem, duals: np.ndarray, costs: int) -> None:
    """Set each term's span, range, yardstick and noise, from its values at points nearby."""
    space, point, values = problem.space, problem.here.point, on_host(problem.here.terms).astype(float)
    # Every entry moves by the same share of its factor's size.
    reach = problem.scale.sizes * np.sqrt(space.widths / space.widths.max())
    rounded = finite(on_host(problem.terms_at(point + 2 * scaling.rounding_step(problem, 0))) - values)
    rounding = abs(rounded) + problem.records["eps"][:, None] * abs(values)
    slope, curvature = _slope_and_curvature(problem, reach, rounding)
    duals["anchor"], duals["noise"] = values, rounding
    duals["noise"][:, costs:] += slope[:, costs:] * scaling.floor_at_origin(problem)[:, None]
    # A cost that is masked sets no scale.
    below = values[:, :costs].max(1, keepdims=True) - values[:, :costs]
    masked = below > _MASKED * np.maximum(slope, curvature)[:, :costs]
    if not problem.records["trials"].any():
        duals["multiplier"][:, :costs] = ~masked / (~masked).sum(1, keepdims=True)
    least = least_span(rounding, problem)
    span = np.max([slope, curvature * np.where(np.arange(duals.shape[1]) < (costs == 1), 1, _CURVED), least], 0)
    if costs == 1:
        problem.on_some(lost := span[:, 0] == least[:, 0], _span_by_gradients)
        span[:, 0] = np.where(lost & (problem.records["cost_span"] > 0), problem.records["cost_span"], span[:, 0])
    span[:, costs:] = np.where(span[:, costs:] > 0, span[:, costs:], violation(duals, values, costs))
    span[:, :costs] = np.maximum(span[:, :costs], (span * duals["multiplier"])[:, :costs].sum(1, keepdims=True) / 10)
    duals["span"] = np.where((span > 0) & (span < np.inf), span, 1)
    duals["yardstick"] = _yardsticks(duals, slope, curvature, problem, costs)
    far = np.hypot(*(finite(_change(problem, scaling.random_step(problem, number, _FAR * reach))) for number in (1, 2)))
    duals["range"] = np.where(far > 0, far.clip(_LEAST_RANGE * duals["span"], duals["span"]), duals["span"])


def _change(problem: Problem, step: Row) -> np.ndarray:
    end = problem.space.retract(problem.here.point, step)
    return on_host(problem.terms_at(end)) - on_host(problem.here.terms).astype(float)


def _slope_and_curvature(problem: Problem, reach: np.ndarray, rounding: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each term's, over the size of the point.

    That size may say nothing about a term, as when the logarithm of a power falls without end. So the moves are cut
    while a term blows up over them.
    """
    long = np.full((len(reach), 1), _REACH)
    for _ in range(_MOST_CUTS):
        short = np.minimum(problem.records["eps"][:, None] ** 0.4, long / 5)
        ahead, behind = _change(problem, step := scaling.random_step(problem, 0, long * reach)), _change(problem, -step)
        slopes = [_change(problem, scaling.random_step(problem, n, short * reach)) / short for n in range(1, _PROBES)]
        near, overflowed = np.hypot.reduce(finite(np.array(slopes))), np.isinf(ahead) | np.isinf(behind)
        odd, even = abs(finite(ahead) - finite(behind)), abs(finite(ahead) + finite(behind))
        central, curvature = odd / (2 * long), even / long**2
        # Three directions may all be across the slope by chance, but then the term is still straight.
        steeper = (central > _BLOWN * (near + rounding / short)) & (even > odd / 2)
        blown = steeper | overflowed & np.isfinite(rounding)
        if not blown.any():
            break
        long = np.where(blown.any(1, keepdims=True), long / 30, long)
    return np.hypot(near, central) * np.sqrt(problem.space.widths.max() / _PROBES), curvature


def _span_by_gradients(problem: Problem) -> None:
    """A large constant hides a cost's changes, but not its gradient. Too large a span would make all terms stiff."""
    alone, sizes = cost_alone(problem), problem.scale.sizes
    here, near = alone.probe(problem.here.point), scaling.probe_nearby(alone, 1, _FAR * sizes)
    slopes = [finite(scaling.steepness(problem, each.gradient, each.vector)) for each in (here, near)]
    # Of a cost that the manifold holds constant, the projection leaves only rounding.
    if problem.space.euclidean:
        slopes.append(scaling.steepness(problem, here.egrad, here.egrad) * problem.space.eps**0.25)
    problem.records["cost_span"] = np.hypot.reduce(np.max(slopes, 0) * sizes, -1)


def _yardsticks(
    duals: np.ndarray, slope: np.ndarray, curvature: np.ndarray, problem: Problem, costs: int
) -> np.ndarray:
    """By how much each term changes before its slope does, and no more than its bound.

    Far from the origin, or in a deep null, that is a tiny part of its span. No step resolves less than `finest`.
    """
    bound = abs(np.where(2 * duals["anchor"] > duals["lower"] + duals["upper"], duals["upper"], duals["lower"]))
    bound = np.where(np.isinf(bound), np.fmin(abs(duals["lower"]), abs(duals["upper"])), bound)
    found = np.fmin(np.fmin(slope, slope * (slope / curvature)), np.where(bound > 0, bound, np.inf))
    found[:, :costs] = np.maximum(found[:, :costs], (found * duals["multiplier"])[:, :costs].sum(1, keepdims=True))
    # The multiplier times the error is by how much the cost is off.
    found = np.fmin(found, abs(duals["anchor"][:, :costs].max(1, keepdims=True) / duals["multiplier"]))
    step = TOLERANCES[problem.space.real]
    finest = (slope * max(step / 1000, 2 * problem.space.eps) + curvature * step**2) / np.maximum(
        problem.records["accuracy"][:, None], step
    )
    found = np.fmin(np.maximum(found, finest), duals["span"])
    return np.where(found > 0, found, duals["span"])
