"""What the augmented Lagrangian keeps for each term of each problem, on the host."""

import numpy as np
import torch

from .merit import Merit
from .problem import Problem
from .rows import finite, on_host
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
# An error within so many roundings is none.
_ROUNDINGS = 4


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


def cost_alone(problem: Problem) -> Problem:
    assert problem.here.terms is not None
    return problem.weighted(np.eye(1, problem.here.terms.shape[1]).repeat(len(problem.records), 0))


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
