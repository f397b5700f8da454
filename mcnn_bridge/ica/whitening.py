"""Mixtures in standard form: with no offset, no units and no correlation."""

import math
from typing import NamedTuple

import numpy as np

# A principal component may be earlier rounding if the next has this many times its variance.
_GAP = 100
# A channel with fewer steps than this in one deviation has symbols, not rounding.
_FINE = 16


class Standard(NamedTuple):
    """For a batch (B, channels, samples), in double precision."""

    mean: np.ndarray
    centred: np.ndarray
    #: Maps the centred mixtures to standard ones. Beyond a problem's rank, its last rows are zeros.
    forward: np.ndarray
    #: Maps those back, by least squares if components were dropped.
    backward: np.ndarray
    ranks: np.ndarray


def adjoint(a: np.ndarray) -> np.ndarray:
    return a.conj().swapaxes(-1, -2)


def reciprocal(a: np.ndarray, where: np.ndarray) -> np.ndarray:
    return where / np.where(where, a, 1)


def whitening_maps(values: np.ndarray, vectors: np.ndarray, present: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From a covariance's eigenpairs, the maps to the `present` components at variance 1, and back."""
    roots = np.sqrt(values * present)[:, None]
    return np.ascontiguousarray(adjoint(vectors * reciprocal(roots, roots > 0))), vectors * roots


def standardise(x: np.ndarray, components: float, eps: float, whiten: bool) -> Standard:
    """`components` is a number, or a share of the variance. `eps` is the rounding that `x` has had."""
    samples = x.shape[2]
    mean = x.sum(2, keepdims=True) / samples
    centred = x - mean
    parts = centred.view(np.float64)
    peak = np.maximum(parts.max(2, keepdims=True), -parts.min(2, keepdims=True))
    live = peak > 4 * eps * abs(mean)
    # Dividing each channel by its peak makes its unit irrelevant, and keeps the squares in range.
    scaled = centred * reciprocal(peak, live)
    covariance = scaled @ adjoint(scaled) / samples
    deviation = np.sqrt(covariance.diagonal(0, 1, 2).real)[..., None]
    inverse = reciprocal(deviation, live)
    values, vectors = (each[..., ::-1] for each in np.linalg.eigh(covariance * inverse * adjoint(inverse)))

    size = deviation * peak
    per_size = reciprocal(size, live)
    rounding = eps * (live + abs(mean) * per_size)
    present = values > (rounding**2).sum(1) + 4e-15 * values[:, :1]
    isolated = present[:, 1:] & (_GAP * values[:, 1:] < np.minimum(values[:, :-1], 1))
    for problem in isolated.any(1).nonzero()[0]:
        noise = _earlier_rounding(centred[problem].real * per_size[problem], rounding[problem])
        present[problem, 1:] &= np.cumsum(isolated[problem] & (values[problem, 1:] < noise)) == 0
    ranks = present.sum(1)
    if not whiten:
        identity = np.eye(x.shape[1], dtype=x.dtype)
        return Standard(mean, centred, identity * per_size, identity * size, ranks)
    forward, backward = whitening_maps(values, vectors, present)
    forward, backward = forward * adjoint(per_size), backward * size
    if components == x.shape[1]:
        return Standard(mean, centred, forward, backward, ranks)
    # Where something has to go, it is the weakest in the user's own units: a dead channel's noise is then small.
    _, strengths, principal = np.linalg.svd(backward * reciprocal(top := size.max(1, keepdims=True), top > 0))
    if components < 1:
        explained = np.cumsum(strengths**2, 1)
        components = 1 + (explained < components * explained[:, -1:]).sum(1).max()
    kept = np.where(ranks[:, None, None] > components, adjoint(principal), np.eye(x.shape[1]))[..., : int(components)]
    return Standard(mean, centred, adjoint(kept) @ forward, backward @ kept, ranks)


def _earlier_rounding(channels: np.ndarray, rounding: np.ndarray) -> float:
    """The most variance that rounding can have given a component, if the channels' values lie on grids.

    They do if they were integers, or had large offsets that have since been removed. The channels have variance 1.
    """
    channels = channels[:, :4096]
    # Mixtures of symbols have even gaps too, but whole samples of theirs repeat.
    if len(np.unique(channels.sum(0) + math.pi * channels[0] ** 2)) < 0.9 * channels.shape[1]:
        return 0.0
    gaps, blur = np.diff(np.sort(channels)), 2 * rounding * abs(channels).max(1, keepdims=True)
    steps = np.where(gaps > blur, gaps, np.inf).min(1, keepdims=True)
    on_grid = ((abs(gaps - steps) <= blur).sum(1, keepdims=True) >= 3) & (steps < 1 / _FINE)
    misses = abs((gaps + steps / 2) % steps - steps / 2) if np.isfinite(steps).all() else np.inf
    on_grid &= (misses <= blur * (2 + gaps / steps)).all(1, keepdims=True)
    # The errors can all have one sign, as after an average reference, and can be those of a long sum.
    return 4 * len(channels) * float(np.median(np.where(on_grid, steps, 0))) ** 2
