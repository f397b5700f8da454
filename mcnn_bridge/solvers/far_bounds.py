"""Finding bounds that lie at another scale than the point, by the terms' values along a line.

A penalty is set from how its term changes near the point. That says nothing about a bound that is a million times
nearer to the origin, or further from it.
"""

import numpy as np
from scipy.special import expit

from .duals import violation
from .problem import Problem
from .rows import Row, beside, finite, on_host
from .spans import least_span

# Bisecting the logit of the share of a way finds a bound to 13%, however near it is to either end.
_LOGIT_STEPS = 256 / 2.0 ** np.arange(12)
# A span within so many times the least one is mostly rounding.
_NUMB = 4
# A term whose violation has fallen by this share changes by more than its least span, in either precision.
_FELT = 0.05


def last_inside(problem: Problem, start: Row, duals: np.ndarray, costs: int) -> tuple[Row, np.ndarray]:
    """On the way from `start` to the current point: the last that is no further outside, and whether it is lower.

    `duals` holds the terms at `start`.
    """
    allowed, end = violation(duals, duals["anchor"], costs), problem.here.point

    def at(logits: np.ndarray) -> Row:
        near, far = (beside(start, expit(each)[:, None]) for each in (-logits, logits))
        return problem.space.nearest(start * near + end * far)

    logits, cost = np.full(len(duals), -_LOGIT_STEPS[0]), np.full(len(duals), np.inf)
    for step in _LOGIT_STEPS:
        values = problem.terms_or_nan(at(logits + step))
        inside = (violation(duals, values, costs) <= allowed).all(1) & np.isfinite(values[:, :costs].max(1))
        logits, cost = logits + step * inside, np.where(inside, values[:, :costs].max(1), cost)
    return at(logits), cost < duals["anchor"][:, :costs].max(1)


def unfelt_pulls(problem: Problem, duals: np.ndarray, costs: int) -> np.ndarray:
    """For a term whose changes are lost in the rounding of its violation, one over that. For any other, 0."""
    gaps = duals["anchor"] - duals["anchor"].clip(duals["lower"], duals["upper"])
    gaps[:, :costs] = 0
    # A term that has shown no change at all has its violation for a span.
    numb = (duals["span"] <= _NUMB * least_span(duals["noise"], problem)) | (duals["span"] == abs(gaps))
    return np.where(numb & (abs(gaps) >= duals["span"]), 1 / gaps, 0)


def step_until_felt(problem: Problem, pulls: np.ndarray) -> tuple[Row, np.ndarray]:
    """A step of the flat factors down those terms' gradient that lowers one of them, and its largest entry; or 0."""
    here, size, lengths = problem.here, problem.scale.sizes.max(1), np.zeros(len(pulls))
    way = problem.weighted(pulls).probe(here.point).vector * beside(here.point, -1.0 * problem.space.flat[None])
    way = way * beside(way, finite(1 / on_host(abs(way)).max(1, keepdims=True)))

    def is_felt(lengths: np.ndarray) -> np.ndarray:
        change = problem.terms_or_nan(here.point + way * beside(way, lengths[:, None])) - on_host(here.terms)
        return (pulls * change < -_FELT).any(1) & ~np.isnan(change).any(1)

    for length in 10.0 ** np.arange(15)[:, None] * size:
        if (lengths := np.where(is_felt(length) & (lengths == 0), length, lengths)).all():
            break
    # Ten times too far would be fatal for an unknown in decibels.
    for ratio in 0.1**0.5 ** np.arange(1, 8):
        lengths = np.where(is_felt(ratio * lengths), ratio * lengths, lengths)
    return way * beside(way, lengths[:, None]), lengths
