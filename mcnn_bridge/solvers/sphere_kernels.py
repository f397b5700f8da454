"""Circles and spheres on the CPU: one pass over the rows, for what manifolds/sphere.py defines in several."""

from typing import Any, NamedTuple

import numpy as np

from .._jit import kernel
from ..manifolds import ComplexCircle, ComplexSphere, Product


class Spheres(NamedTuple):
    """Rows that are runs of `width` real numbers, each on a sphere."""

    width: int
    radius: float

    @classmethod
    def of(cls, product: Product) -> "Spheres | None":
        (manifold, *others), shape = product.manifolds, product.shapes[0]
        if others or type(manifold) not in (ComplexCircle, ComplexSphere) or not isinstance(manifold.radius, float):
            return None
        return cls(2 * shape[len(shape) - manifold.ndim :].numel(), manifold.radius)

    def project(self, x: np.ndarray, u: np.ndarray) -> np.ndarray:
        return _move(x, u, self.width, self.radius, False)

    def retract(self, x: np.ndarray, u: np.ndarray) -> np.ndarray:
        return _move(x, u, self.width, self.radius, True)


@kernel
def _move(x: Any, u: Any, width: int, radius: float, retract: bool) -> Any:
    result = np.empty_like(x)
    points, vectors, out, inverse = x.ravel(), u.ravel(), result.ravel(), 1 / radius**2
    if width == 2:
        # Written out, the loop over a circle's entries uses vector instructions.
        for i in range(len(out) // 2):
            re, im = np.float64(points[2 * i]), np.float64(points[2 * i + 1])
            turn = (re * vectors[2 * i + 1] - im * vectors[2 * i]) * inverse
            keep = 0.0
            if retract:
                keep = radius / np.sqrt((re * re + im * im) * (1 + turn * turn))
                turn *= keep
            out[2 * i], out[2 * i + 1] = keep * re - turn * im, keep * im + turn * re
        return result
    for first in range(0, len(out), width):
        point, vector, end = points[first : first + width], vectors[first : first + width], out[first : first + width]
        along = square = 0.0
        for i in range(width):
            along += np.float64(point[i]) * vector[i]
        keep = retract - along * inverse
        for i in range(width):
            entry = vector[i] + keep * point[i]
            end[i], square = entry, square + entry * entry
        if retract:
            factor = radius / np.sqrt(square)
            for i in range(width):
                end[i] *= factor
    return result


@kernel
def circle_curvature(x: Any, egrad: Any, radius: float) -> Any:
    """`ComplexCircle.entry_curvature`, for both parts of each entry."""
    result = np.empty_like(x)
    points, gradients, out = x.ravel(), egrad.ravel(), result.ravel()
    for i in range(len(out) // 2):
        along = points[2 * i] * gradients[2 * i] + points[2 * i + 1] * gradients[2 * i + 1]
        out[2 * i] = out[2 * i + 1] = -along / radius**2
    return result
