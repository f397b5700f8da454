"""The descent on −log abs(det W) − Σ E log q(yᵢ), for fixed densities.

It is L-BFGS on relative steps W ← (I + E) W, preconditioned by the Hessian's 2×2 blocks, after Ablin, Cardoso and
Gramfort (2018). The blocks take E φ′(yᵢ) yⱼ² from the data, since real sources are not quite independent.
"""

import math

import numpy as np

from .._jit import kernel
from .densities import ALONG, SKEW, evaluate
from .planes import add_scaled, inner, largest, tie

_MEMORY, _LEAST_CURVATURE = 10, 0.01
_LONGEST_STEP, _HALVINGS = 0.5, 12
# The blocks cost a third of a sweep, and are measured again only after so many steps.
_BLOCKS_LAST = 4


@kernel
def _sweep(
    w: np.ndarray, z: np.ndarray, samples: int, densities: np.ndarray, blocks: np.ndarray, measure: bool
) -> tuple[float, np.ndarray]:
    """The mean of −Σ log q, and the cost's relative gradient. To `measure` is to write the blocks too."""
    n, rows, low = len(densities), len(w), w.astype(z.dtype)
    value, gradient, product = 0.0, np.zeros_like(w), np.empty_like(low)
    # Real sources and single parts share one more row, as an imaginary part of zeros.
    y = np.zeros((rows + 1, z.shape[2]), z.dtype)
    score, curvature = np.empty_like(y), np.empty_like(y)
    if measure:
        blocks.fill(0)
    for block in range(len(z)):
        np.dot(low, z[block], y[:rows])
        for i in range(n):
            apart = densities[i, 1, ALONG] > 0
            value += (
                evaluate(densities[i, 0], y, score, curvature, i, n + i if rows > n and not apart else rows) / samples
            )
            if apart:
                value += evaluate(densities[i, 1], y, score, curvature, n + i, rows) / samples
        add_scaled(gradient, 1 / samples, np.dot(score[:rows], y[:rows].T, product))
        if measure:
            np.multiply(y.ravel(), y.ravel(), score.ravel())
            add_scaled(blocks, 1 / samples, np.dot(curvature[:rows], score[:rows].T, product))
    tie(gradient, n, -1.0)
    if measure:
        tie(blocks, n, 1.0)
    for a in range(rows):
        # A source's phase hardly changes the likelihood. A skewed source keeps its scale, since the fitted cubic term
        # can open a deeper well far outside the data.
        own = 0.0 if densities[a % n, 0, SKEW] or densities[a % n, 1, SKEW] else gradient[a, a] - 1
        gradient[a, (a + n) % rows], gradient[a, a] = 0, own
    return value, gradient


@kernel
def _solve_blocks(blocks: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Only Eᵢⱼ and Eⱼᵢ are coupled, by [[hᵢⱼ, 1], [1, hⱼᵢ]], which is raised until it is positive."""
    result = np.empty_like(vector)
    for a in range(len(vector)):
        for b in range(len(vector)):
            mine, other = blocks[a, b], blocks[b, a]
            raised = max(_LEAST_CURVATURE - (mine + other - math.sqrt((mine - other) ** 2 + 4)) / 2, 0.0)
            mine, other = mine + raised, other + raised
            result[a, b] = (other * vector[a, b] - vector[b, a]) / (mine * other - 1)
        result[a, a] = vector[a, a] / max(blocks[a, a] + 1, _LEAST_CURVATURE)
    return result


@kernel
def _direction(gradient: np.ndarray, blocks: np.ndarray, pairs: np.ndarray, count: int) -> np.ndarray:
    """The two-loop recursion, over the last of `count` pairs of a step and its change of gradient."""
    vector, weights = np.zeros_like(gradient), np.empty(_MEMORY)
    add_scaled(vector, -1.0, gradient)
    for index in range(count - 1, max(count - _MEMORY, 0) - 1, -1):
        weights[index % _MEMORY] = inner(pairs[index % _MEMORY, 0], vector)
        add_scaled(vector, -weights[index % _MEMORY], pairs[index % _MEMORY, 1])
    vector = _solve_blocks(blocks, vector)
    for index in range(max(count - _MEMORY, 0), count):
        add_scaled(
            vector, weights[index % _MEMORY] - inner(pairs[index % _MEMORY, 1], vector), pairs[index % _MEMORY, 0]
        )
    return vector


@kernel
def descend(
    w: np.ndarray, z: np.ndarray, samples: int, densities: np.ndarray, tol: float, max_iter: int
) -> tuple[np.ndarray, bool, int]:
    """W, whether its relative gradient is within `tol`, and the steps."""
    parts, blocks, pairs, count = len(w) // len(densities), np.empty_like(w), np.empty((_MEMORY, 2, *w.shape)), 0
    value, gradient = _sweep(w, z, samples, densities, blocks, True)
    for steps in range(max_iter):
        if largest(gradient) <= tol:
            return w, math.isfinite(value), steps
        direction = _direction(gradient, blocks, pairs, count)
        length, slope = min(1.0, _LONGEST_STEP / largest(direction)), inner(gradient, direction) / parts
        if not math.isfinite(slope):
            return w, False, steps
        for _ in range(_HALVINGS):
            step = np.eye(len(w))
            add_scaled(step, length, direction)
            new_value, new_gradient = _sweep(step @ w, z, samples, densities, blocks, (steps + 1) % _BLOCKS_LAST == 0)
            change = new_value - value - np.linalg.slogdet(step)[1] / parts
            # Where rounding hides the change, the slopes at both ends tell it.
            if abs(change) < 20 * np.finfo(z.dtype).eps * abs(value):
                change = length * (slope + inner(new_gradient, direction) / parts) / 2
            if change <= 1e-4 * length * slope:
                break
            length /= 2
        else:
            if not count:
                return w, False, steps
            count = 0
            continue
        # Each pair is scaled so that its inner product is 1.
        curvature = length * (inner(new_gradient, direction) - parts * slope)
        if curvature > 0:
            pair, count, scale = pairs[count % _MEMORY], count + 1, 1 / math.sqrt(curvature)
            pair.fill(0)
            add_scaled(pair[0], scale * length, direction)
            add_scaled(pair[1], scale, new_gradient)
            add_scaled(pair[1], -scale, gradient)
        w, value, gradient = step @ w, new_value, new_gradient
    return w, largest(gradient) <= tol, max_iter
