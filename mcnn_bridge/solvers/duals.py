"""What the augmented Lagrangian keeps for each term of each problem, on the host."""

import dataclasses

import numpy as np
import torch

from . import scaling
from .merit import Merit
from .problem import Problem
from .rows import Row, finite, on_host
from .stopping import TOLERANCES
from .terms import Terms

DUAL = np.dtype(
    [
        ("value", float),
        ("anchor", float),  # the value where the next four were measured
        ("multiplier", float),
        ("lower", float),
        ("upper", float),
        ("first", float),  # the value at the start
        ("eased_lower", float),  # the bounds of this round
        ("eased_upper", float),
        ("span", float),  # by how much the term changes over the size of the point
        ("range", float),  # by how much it does change on a long move, which is less if it saturates
        ("yardstick", float),  # what the tolerance is a share of
        ("noise", float),  # the change that rounding explains
        ("strength", float),  # the penalty, in units of the cost's span over the square of the term's
        ("penalty", float),
        ("error", float),  # the last change of the multiplier over the penalty, in the term's own unit
    ]
)

# From sweeps over the problems of comparisons/constrained.py: the first strength of a constraint, the factor by which
# it grows, and that for the costs under a level.
STRENGTH, GROWTH, LEVEL_GROWTH = 5, 3, 2.1
# Four directions misjudge a span threefold once in fifty times, which a round or two makes up for.
_PROBES = 4
# The short move is long enough to show a curvature in single precision, and the long one to show that a term saturates.
_REACH, _FAR = 1e-2, 0.7
# The share of a constraint's curvature that counts for its span, and the least range as a share of the span. Both come
# from sweeps over the problems of comparisons/constrained.py.
_CURVED, _LEAST_RANGE = 0.01, 1e-3
_ROUNDINGS = 4
# A term blows up if it is so many times steeper over a move than nearby. The cuts reach 1e-11 of the size.
_BLOWN, _MOST_CUTS = 30, 7
# A cost that is so many of its spans below the largest will not come into play.
_MASKED = 1000


def new_duals(terms: Terms, starts: int) -> np.ndarray:
    """One row for each start of each problem."""
    duals = np.zeros((starts, len(terms.lower), terms.width), DUAL)
    duals["lower"][..., terms.costs :], duals["upper"][..., terms.costs :] = on_host(terms.lower), on_host(terms.upper)
    if terms.costs > 1:
        duals["lower"][..., : terms.costs] = -np.inf
    duals["multiplier"][..., : terms.costs] = 1 / terms.costs
    return duals.reshape(-1, terms.width)


def merit_of(duals: np.ndarray, costs: int, device: torch.device) -> Merit:
    penalty = duals["penalty"]
    slack = -finite(duals["multiplier"] / penalty)
    # This product cancels exactly in the weight of a term that is slack.
    multipliers = np.where(penalty > 0, -penalty * slack, duals["multiplier"])
    fields = np.stack([multipliers, penalty, slack, duals["eased_lower"], duals["eased_upper"]])
    return Merit(*torch.as_tensor(fields, device=device), costs * (costs > 1))  # type: ignore[call-arg]


def with_weights(problem: Problem, weights: np.ndarray) -> Problem:
    """The problem whose cost is the weighted sum of the terms."""
    return dataclasses.replace(problem, merit=Merit.linear(torch.as_tensor(weights, device=problem.space.device)))


def cost_alone(problem: Problem) -> Problem:
    assert problem.here.terms is not None
    return with_weights(problem, np.eye(1, problem.here.terms.shape[1]).repeat(len(problem.records), 0))


def largest_cost(problem: Problem, costs: int) -> np.ndarray:
    """At the current points. The records have the merit in its place."""
    return on_host(problem.here.terms)[:, :costs].max(1).astype(float)


def violation(duals: np.ndarray, values: np.ndarray, costs: int) -> np.ndarray:
    """How far each constraint's value is beyond its bounds."""
    return abs(values - values.clip(duals["lower"], duals["upper"]))[:, costs:]


def eased(duals: np.ndarray) -> np.ndarray:
    """A copy with the bounds of this round."""
    copy = duals.copy()
    copy["lower"], copy["upper"] = duals["eased_lower"], duals["eased_upper"]
    return copy


def ease(duals: np.ndarray, values: np.ndarray, least: np.ndarray) -> np.ndarray:
    """Set the eased bounds, and return the share of the way that they are from the first values to the true bounds.

    It is the same for all of a problem's constraints, and at `least` as before. No constraint has more than a span to
    go.
    """
    first, target = duals["first"], duals["first"].clip(duals["lower"], duals["upper"])
    way = target - first
    shares = np.where(way != 0, (values - first) / way + duals["span"] / abs(way), 1)
    share = np.fmax(shares.min(1), least).clip(0, 1)
    bound = np.where(share[:, None] < 1, first + share[:, None] * way, target)
    duals["eased_lower"], duals["eased_upper"] = np.fmin(duals["lower"], bound), np.fmax(duals["upper"], bound)
    return share


def excess(duals: np.ndarray, values: np.ndarray, costs: int, unit: str = "span") -> np.ndarray:
    """The largest violation that rounding does not explain, over its span or its yardstick."""
    beyond = violation(duals, values, costs) - _ROUNDINGS * duals["noise"][:, costs:]
    return (beyond / duals[unit][:, costs:]).max(1, initial=0)


def next_multipliers(problem: Problem, duals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The merit's derivatives at the current points, and the terms' errors that rounding does not explain."""
    assert problem.merit is not None
    weights = problem.merit.weights(torch.as_tensor(problem.here.terms, device=problem.space.device))
    errors = np.where(duals["penalty"] > 0, (on_host(weights) - duals["multiplier"]) / duals["penalty"], 0)
    return on_host(weights), np.sign(errors) * (abs(errors) - _ROUNDINGS * duals["noise"]).clip(0)


def penalties(duals: np.ndarray, values: np.ndarray, costs: int) -> np.ndarray:
    """Such that a term which is off by its range pulls `strength` times as hard as the cost."""
    beyond = np.pad(violation(eased(duals), values, costs), ((0, 0), (costs, 0)))
    extent = np.maximum(duals["range"], beyond)
    way = extent / duals["span"]
    # While one constraint is far off, the others must be as stiff, or it would be met at their expense.
    way[:, costs:] = np.maximum(way[:, costs:], (beyond / duals["span"]).max(1, keepdims=True))
    found = cost_span(duals, costs) * way / extent / extent
    # The costs share one penalty, except for those that are so steep that it would make them the only stiff ones.
    steep = np.minimum(1, 2 * cost_span(duals, costs) / duals["span"][:, :costs])
    found[:, :costs] = steep / (duals["range"] * duals["multiplier"])[:, :costs].sum(1, keepdims=True) / costs
    return duals["strength"] * found


def cost_span(duals: np.ndarray, costs: int) -> np.ndarray:
    """The span of the cost that counts, as a column."""
    return (duals["span"] * duals["multiplier"])[:, :costs].sum(1, keepdims=True)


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
