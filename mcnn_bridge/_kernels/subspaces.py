"""The operations of manifolds/grassmann.py on small tall matrices. Each ignores its third operand."""

import numpy as np

from .._jit import kernel
from .._linalg import STEEPEST_SINE
from .matrices import adjoint, inner, length, number, over_matrices, plus, scaled, svd, times

Matrix = np.ndarray


@kernel
def _across(x: Matrix, u: Matrix) -> Matrix:
    return plus(u, -1.0, times(x, times(adjoint(x), u)))


@kernel
def _logarithm(x: Matrix, y: Matrix) -> Matrix:
    left, ratios, right = svd(times(adjoint(y), x))
    for i, cosine in enumerate(ratios):
        ratios[i] = np.arccos(cosine) / np.sin(np.arccos(cosine)) if cosine < 1 else 1.0
    return _across(x, times(scaled(plus(times(y, left), -1.0, times(x, adjoint(right))), ratios), right))


def _proju(x: Matrix, u: Matrix, _: Matrix) -> Matrix:
    return _across(x, u)


def _expmap(x: Matrix, u: Matrix, _: Matrix) -> Matrix:
    left, angles, right = svd(_across(x, u))
    y = times(plus(scaled(times(x, adjoint(right)), np.cos(angles)), 1.0, scaled(left, np.sin(angles))), right)
    # One step of Newton and Schulz removes rounding, and leaves more than that to the definition.
    excess = plus(times(y, times(adjoint(y), y)), -1.0, y)
    return plus(y, -0.5 if inner(excess, excess) < 1e-11 else np.nan, excess)


def _logmap(x: Matrix, y: Matrix, _: Matrix) -> Matrix:
    return _logarithm(x, y)


def _dist(x: Matrix, y: Matrix, _: Matrix) -> Matrix:
    sines, total = _across(x, y), 0.0
    for square in np.linalg.eigvalsh(times(adjoint(sines), sines)):
        total += np.arcsin(np.sqrt(abs(square))) ** 2 if square < STEEPEST_SINE else np.nan
    return number(np.sqrt(total)) if total > 1e-280 else length(_logarithm(x, y))


dist = over_matrices(_dist, reduces=True)
proju, expmap, logmap = map(over_matrices, (_proju, _expmap, _logmap))
