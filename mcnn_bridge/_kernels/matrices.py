"""Running a formula of up to three small complex matrices over a batch.

It computes in double precision whatever the tensors hold, so that each formula is compiled once. No formula may write
to its operands.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from .._jit import formula, kernel
from .addresses import pointer


def over_matrices(operation: Callable[..., np.ndarray], reduces: bool = False) -> Any:
    """A kernel that counts the results that are not finite. One that `reduces` keeps the real part of a 1×1 result."""
    compiled = formula(operation)

    def run(count: int, single: bool, a: int, b: int, c: int, out: int, rows: int, columns: int) -> int:
        failures = 0
        for index in range(count):
            x, u = _loaded(a, single, index, rows, columns), _loaded(b, single, index, rows, columns)
            result = compiled(x, u, u if c == b else _loaded(c, single, index, rows, columns))
            failures += not _store(result, out, single, index, 1 if reduces else 2 * rows * columns)
        return failures

    # numba names the file of its cache by this.
    run.__qualname__ = f"{operation.__module__.rpartition('.')[2]}.{operation.__name__}"
    return kernel(run)


@kernel
def _loaded(address: int, single: bool, index: int, rows: int, columns: int) -> np.ndarray:
    if not single:
        return numba.carray(pointer(address + 16 * index * rows * columns, np.complex128), (rows, columns))
    matrix, entries = np.empty((rows, columns), np.complex128), pointer(address, np.complex64)
    for i in range(matrix.size):
        matrix.flat[i] = entries[index * matrix.size + i]
    return matrix


@kernel
def _store(matrix: np.ndarray, address: int, single: bool, index: int, size: int) -> bool:
    low, high, finite = pointer(address, np.float32), pointer(address, np.float64), True
    parts = matrix.view(np.float64).ravel()
    for i in range(size):
        if single:
            low[index * size + i] = parts[i]
        else:
            high[index * size + i] = parts[i]
        finite &= abs(parts[i]) < np.inf
    return finite


@kernel
def adjoint(a: np.ndarray) -> np.ndarray:
    result = np.empty((a.shape[1], a.shape[0]), np.complex128)
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            result[j, i] = a[i, j].conjugate()
    return result


@kernel
def times(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a @ b


@kernel
def plus(a: np.ndarray, weight: float, b: np.ndarray) -> np.ndarray:
    """A + weight · B."""
    result = np.empty_like(a)
    for i in range(a.size):
        result.flat[i] = a.flat[i] + weight * b.flat[i]
    return result


@kernel
def scaled(a: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A times a diagonal matrix."""
    result = np.empty_like(a)
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            result[i, j] = a[i, j] * weights[j]
    return result


@kernel
def inner(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(a.size):
        total += a.flat[i].real * b.flat[i].real + a.flat[i].imag * b.flat[i].imag
    return total


@kernel
def number(value: float) -> np.ndarray:
    return np.full((1, 1), value + 0j)


@kernel
def length(a: np.ndarray) -> np.ndarray:
    """The norm as a `number`, or NaN where its square may have underflowed."""
    square = inner(a, a)
    return number(np.sqrt(square) if square > 1e-280 else np.nan)


@kernel
def svd(a: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The thin factors, with rows contiguous as everywhere here."""
    left, values, right = np.linalg.svd(a, full_matrices=False)
    return left.copy(), values, right.copy()
