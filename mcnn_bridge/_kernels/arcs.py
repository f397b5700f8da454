"""The operations of manifolds/sphere.py and the Euclidean metric, on rows of real numbers that are one point each.

Each is written for one row of two operands, writes that row of `out`, and returns whether it could. It cannot where a
square leaves the range of double precision, or at an antipode, and the definition in torch then has to answer.
"""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from .._jit import kernel, kernel_part
from .addresses import pointer


def _over_rows(operation: Callable[..., bool], reduces: bool = False) -> Any:
    """A kernel that counts the rows on which `operation` fails.

    It takes the addresses of contiguous numbers of the dtype of `like`. Its result has one number for each row if it
    `reduces`.
    """

    def run(start: int, stop: int, like: Any, a: int, b: int, out: int, width: int, radius: float) -> int:
        # A constant width lets the rows of a circle share vector instructions.
        if width == 2:
            return _each_row(operation, start, stop, like, a, b, out, 2, 1 if reduces else 2, radius)
        return _each_row(operation, start, stop, like, a, b, out, width, 1 if reduces else width, radius)

    # numba names the file of its cache by this. It finds it again only if `run` closes over no local function.
    run.__qualname__ = operation.__name__
    return kernel(run)


@kernel_part
def _each_row(
    operation: Any, start: int, stop: int, like: Any, a: int, b: int, out: int, width: int, results: int, radius: float
) -> int:
    first, second = numba.carray(pointer(a, like), (stop, width)), numba.carray(pointer(b, like), (stop, width))
    result, failures = numba.carray(pointer(out, like), (stop, results)), 0
    for row in range(np.uint64(start), np.uint64(stop)):
        failures += not operation(first, second, radius, result, row)
    return failures


@kernel_part
def _dot(a: Any, b: Any, row: int) -> float:
    total = 0.0
    for i in range(a.shape[1]):
        total += np.float64(a[row, i]) * b[row, i]
    return total


@kernel_part
def _square(a: Any, weight: float, b: Any, row: int) -> float:
    """‖a + weight · b‖²."""
    total = 0.0
    for i in range(a.shape[1]):
        entry = a[row, i] + weight * b[row, i]
        total += entry * entry
    return total


@kernel_part
def _write(out: Any, scale: float, a: Any, weight: float, b: Any, row: int) -> None:
    for i in range(a.shape[1]):
        out[row, i] = scale * (a[row, i] + weight * b[row, i])


@kernel_part
def _is_safe(square: float) -> bool:
    return (square > 1e-280) & (square < 1e280)


@kernel_part
def _length(a: Any, weight: float, b: Any, out: Any, row: int) -> bool:
    square = _square(a, weight, b, row)
    out[row, 0] = math.sqrt(square)
    return _is_safe(square)


@kernel_part
def _normalised(a: Any, weight: float, b: Any, radius: float, out: Any, row: int) -> bool:
    square = _square(a, weight, b, row)
    _write(out, radius / math.sqrt(square), a, weight, b, row)
    return _is_safe(square)


@kernel_part
def _inner(u: Any, v: Any, radius: float, out: Any, row: int) -> bool:
    out[row, 0] = _dot(u, v, row)
    return True


@kernel_part
def _norm(u: Any, same: Any, radius: float, out: Any, row: int) -> bool:
    return _length(u, 0.0, u, out, row)


@kernel_part
def _chord(x: Any, y: Any, radius: float, out: Any, row: int) -> bool:
    return _length(x, -1.0, y, out, row)


@kernel_part
def _dist(x: Any, y: Any, radius: float, out: Any, row: int) -> bool:
    out[row, 0] = 2 * radius * math.atan(math.sqrt(_square(x, -1.0, y, row) / _square(x, 1.0, y, row)))
    return True


@kernel_part
def tangent_part(x: Any, u: Any, radius: float, out: Any, row: int) -> bool:
    _write(out, 1.0, u, _dot(x, u, row) * (-1 / radius**2), x, row)
    return True


@kernel_part
def _projx(x: Any, same: Any, radius: float, out: Any, row: int) -> bool:
    return _normalised(x, 0.0, x, radius, out, row)


@kernel_part
def _retr(x: Any, u: Any, radius: float, out: Any, row: int) -> bool:
    return _normalised(x, 1.0, u, radius, out, row)


@kernel_part
def _expmap(x: Any, u: Any, radius: float, out: Any, row: int) -> bool:
    along = _dot(x, u, row) / radius**2
    angle = math.sqrt(_square(u, -along, x, row)) / radius
    # The end is a multiple of u + x · angle / tan(angle), with the sign of the sine.
    weight = (angle / math.tan(angle) if angle else 1.0) - along
    return _normalised(u, weight, x, radius if angle < 3 else math.copysign(radius, math.sin(angle)), out, row)


@kernel_part
def _logmap(x: Any, y: Any, radius: float, out: Any, row: int) -> bool:
    # As in the definition, the shorter chord is projected.
    cos = _dot(x, y, row) / radius**2
    _write(out, 1.0, y, -math.copysign(1.0, cos), x, row)
    along = _dot(x, out, row) / radius**2
    sin = math.sqrt(_square(out, -along, x, row)) / radius
    angle = math.atan(sin / cos) + (math.pi if math.copysign(1.0, cos) < 0 else 0.0)
    _write(out, angle / sin if sin else 1.0, out, -along, x, row)
    return cos > 0 or sin > np.finfo(x.dtype).eps


inner, norm, chord, dist = (_over_rows(each, reduces=True) for each in (_inner, _norm, _chord, _dist))
proju, projx, retr, expmap, logmap = map(_over_rows, (tangent_part, _projx, _retr, _expmap, _logmap))
