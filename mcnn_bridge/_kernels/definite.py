"""The operations of manifolds/positive_definite.py on small matrices. Each takes three, and may ignore the last."""

import numpy as np

from .._jit import kernel
from . import matrices
from .matrices import adjoint, length, number, over_matrices, plus, scaled, svd, times

Matrix = np.ndarray


@kernel
def _hermitian_part(a: Matrix) -> Matrix:
    result = np.empty_like(a)
    for i in range(len(a)):
        for j in range(len(a)):
            result[i, j] = (a[i, j] + a[j, i].conjugate()) * 0.5
    return result


@kernel
def _factor(x: Matrix) -> Matrix:
    """Cholesky's. It is not finite unless X is positive definite."""
    factor = np.zeros_like(x)
    for i in range(len(x)):
        for j in range(i + 1):
            rest = x[i, j]
            for k in range(j):
                rest -= factor[i, k] * factor[j, k].conjugate()
            factor[i, j] = rest * (1 / factor[j, j].real) if j < i else np.sqrt(rest.real if rest.real > 0 else np.nan)
    return factor


@kernel
def _divided(factor: Matrix, u: Matrix) -> Matrix:
    result = u.copy()
    for i in range(len(u)):
        for k in range(i):
            for j in range(len(u)):
                result[i, j] -= factor[i, k] * result[k, j]
        for j in range(len(u)):
            result[i, j] *= 1 / factor[i, i].real
    return result


@kernel
def _whitened(factor: Matrix, u: Matrix) -> Matrix:
    return adjoint(_divided(factor, adjoint(_divided(factor, u))))


@kernel
def _coloured(factor: Matrix, white: Matrix) -> Matrix:
    return _hermitian_part(times(times(factor, white), adjoint(factor)))


def _proju(x: Matrix, u: Matrix, _: Matrix) -> Matrix:
    return _hermitian_part(u)


def _inner(x: Matrix, u: Matrix, v: Matrix) -> Matrix:
    factor = _factor(x)
    return number(matrices.inner(_whitened(factor, u), _whitened(factor, v)))


def _norm(x: Matrix, u: Matrix, _: Matrix) -> Matrix:
    return length(_whitened(_factor(x), u))


def _lower(x: Matrix, u: Matrix, _: Matrix) -> Matrix:
    inverse = _divided(_factor(x), np.eye(len(x), dtype=np.complex128))
    return _coloured(adjoint(inverse), _coloured(inverse, u))


def _egrad2rgrad(x: Matrix, u: Matrix, _: Matrix) -> Matrix:
    factor = _factor(x)
    return _coloured(factor, _coloured(adjoint(factor), u))


def _retr(x: Matrix, u: Matrix, _: Matrix) -> Matrix:
    half = _divided(_factor(x), _hermitian_part(u))
    return _hermitian_part(plus(plus(x, 1.0, u), 0.5, times(adjoint(half), half)))


def _transp(x: Matrix, y: Matrix, v: Matrix) -> Matrix:
    start, end = _factor(x), _factor(y)
    left, _, right = svd(_divided(start, end))
    return _coloured(times(end, adjoint(times(left, right))), _whitened(start, v))


def _expmap(x: Matrix, u: Matrix, _: Matrix) -> Matrix:
    factor = _factor(x)
    values, vectors = np.linalg.eigh(_hermitian_part(_whitened(factor, u)))
    root = scaled(times(factor, vectors.copy()), np.exp(values / 2))
    return _hermitian_part(times(root, adjoint(root)))


def _logmap(x: Matrix, y: Matrix, _: Matrix) -> Matrix:
    factor = _factor(x)
    left, values, _ = svd(_divided(factor, _factor(y)))
    return _coloured(factor, times(scaled(left, 2 * np.log(values)), adjoint(left)))


def _dist(x: Matrix, y: Matrix, _: Matrix) -> Matrix:
    square = 0.0
    for value in svd(_divided(_factor(x), _factor(y)))[1]:
        square += np.log(value) ** 2
    return number(2 * np.sqrt(square))


inner, norm, dist = (over_matrices(each, reduces=True) for each in (_inner, _norm, _dist))
proju, lower, egrad2rgrad, retr = map(over_matrices, (_proju, _lower, _egrad2rgrad, _retr))
transp, expmap, logmap = map(over_matrices, (_transp, _expmap, _logmap))
