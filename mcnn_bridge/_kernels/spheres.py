"""Circles and spheres: one pass over the entries, for what manifolds/sphere.py defines in several."""

from typing import Any, NamedTuple

import numpy as np

from .._jit import kernel, rule, rule_part
from .arcs import tangent_part


class Circles(NamedTuple):
    radius: float

    def project(self, x: np.ndarray, u: np.ndarray) -> np.ndarray:
        _project_on_circles(x, u, self.radius**-2, out := np.empty_like(x))
        return out

    def retract(self, x: np.ndarray, u: np.ndarray) -> np.ndarray:
        self.step_(y := x.copy(), u, 1.0)
        return y

    def step_(self, x: np.ndarray, u: np.ndarray, scale: float) -> None:
        _step_on_circles(x, u, scale, self.radius)

    def entry_curvature(self, x: np.ndarray, egrad: np.ndarray) -> np.ndarray:
        """For both parts of each entry."""
        _curvature_of_circles(x, egrad, self.radius**-2, out := np.empty_like(x))
        return out


class Spheres(NamedTuple):
    #: The real numbers in one point.
    width: int
    radius: float

    def project(self, x: np.ndarray, u: np.ndarray) -> np.ndarray:
        _project_on_spheres(x, u, self.width, self.radius, out := np.empty_like(x))
        return out

    def retract(self, x: np.ndarray, u: np.ndarray) -> np.ndarray:
        self.step_(y := x.copy(), u, 1.0)
        return y

    def step_(self, x: np.ndarray, u: np.ndarray, scale: float) -> None:
        _step_on_spheres(x, u, scale, self.width, self.radius)


@kernel
def _project_on_circles(x: Any, u: Any, inverse_square: float, out: Any) -> None:
    """As a multiple of ix, so that no rounding of a large normal part is left to stall a solver."""
    x, u, out = x.ravel(), u.ravel(), out.ravel()
    for i in range(len(x) // 2):
        re, im = np.float64(x[2 * i]), np.float64(x[2 * i + 1])
        turn = (re * u[2 * i + 1] - im * u[2 * i]) * inverse_square
        out[2 * i], out[2 * i + 1] = -turn * im, turn * re


@kernel
def _curvature_of_circles(x: Any, egrad: Any, inverse_square: float, out: Any) -> None:
    x, egrad, out = x.ravel(), egrad.ravel(), out.ravel()
    for i in range(len(x) // 2):
        out[2 * i] = out[2 * i + 1] = -(x[2 * i] * egrad[2 * i] + x[2 * i + 1] * egrad[2 * i + 1]) * inverse_square


@rule
def _step_on_circles(x: Any, u: Any, scale: float, radius: float) -> None:
    x, u, real = x.ravel(), u.ravel(), x.dtype.type
    rate, inverse, one = real(scale / radius), real(1 / radius), real(1)
    for i in range(len(x) // 2):
        re, im = x[2 * i] * inverse, x[2 * i + 1] * inverse
        # A longer turn is a right angle to rounding, and its square could overflow. One that is not finite gives NaN.
        turn = re * u[2 * i + 1] - im * u[2 * i]
        turn = min(max(turn * rate, real(-1e17)), real(1e17)) + (turn - turn)
        re, im = re - turn * im, im + turn * re
        square = re * re + im * im
        # An entry that was left off the circle, at zero, has no phase.
        re, square = (one, one) if square == 0 else (re, square)
        factor = real(radius) / np.sqrt(square)
        x[2 * i], x[2 * i + 1] = re * factor, im * factor


@kernel
def _project_on_spheres(x: Any, u: Any, width: int, radius: float, out: Any) -> None:
    x, u, out = x.ravel().reshape(-1, width), u.ravel().reshape(-1, width), out.ravel().reshape(-1, width)
    for row in range(len(x)):
        tangent_part(x, u, radius, out, row)


@kernel
def _step_on_spheres(x: Any, u: Any, scale: float, width: int, radius: float) -> None:
    x, u = x.ravel(), u.ravel()
    for first in range(0, len(x), width):
        point, vector = x[first : first + width], u[first : first + width]
        along = square = 0.0
        for i in range(width):
            along += np.float64(point[i]) * vector[i]
        keep = 1 - scale * along / radius**2
        for i in range(width):
            entry = scale * vector[i] + keep * point[i]
            point[i], square = entry, square + entry * entry
        factor = radius / np.sqrt(square if 1e-300 < square < 1e300 else _rescale(point))
        for i in range(width):
            point[i] *= factor


@rule_part
def _rescale(point: Any) -> float:
    """Divide by the largest entry, and return the sum of squares. Zero becomes the constant one."""
    largest = square = 0.0
    for entry in point:
        largest = max(largest, abs(entry))
    for i in range(len(point)):
        point[i] = point[i] / largest if largest != 0 else point[i] + (i % 2 == 0)
        square += point[i] * point[i]
    return square
