"""Distances between solutions, up to what the cost cannot tell apart."""

from collections.abc import Callable

import numpy as np

from .problem import Points, Problem, normal
from .reference import Array, adjoint

# Each turns `point` as near to `target` as one group allows.
Alignment = Callable[[Array, Array], Array]


def _mix_columns(point: Array, target: Array) -> Array:
    left, _, right = np.linalg.svd(adjoint(point) @ target)
    return point @ left @ right


def _mix_rows(point: Array, target: Array) -> Array:
    return adjoint(_mix_columns(adjoint(point), adjoint(target)))


def _turn(axis: int | None) -> Alignment:
    return lambda point, target: point * np.exp(1j * np.angle((point.conj() * target).sum(axis, keepdims=True)))


def _stay(point: Array, target: Array) -> Array:
    return point


_ON_MATRICES: dict[str, Alignment] = {
    "mixing of columns": _mix_columns,
    "mixing of rows": _mix_rows,
    "phases of columns": _turn(-2),
    "phases of rows": _turn(-1),
}
_ALIGNMENTS = {**_ON_MATRICES, "global phase": _turn(None), "none": _stay}


def find_symmetries(problem: Problem) -> list[str]:
    """For each factor, the largest of the groups above that keeps the cost and the constraint at a generic point."""
    rng, manifold = np.random.default_rng(0), problem.reference.manifold
    step = problem.some_direction(problem.start) * (0.1 * manifold.typical_dist)
    points = manifold.retraction(problem.start, step)
    value = problem.value(points)
    tolerance = 1e-9 * abs(value - problem.value(problem.start)) + 1e-13 * abs(value)

    def keeps(index: int, name: str) -> bool:
        point = points[index]
        if not np.iscomplexobj(point) or (name in _ON_MATRICES and point.ndim < 2):
            return False
        moved = [*points[:index], _ALIGNMENTS[name](point, normal(rng, *point.shape)), *points[index + 1 :]]
        return problem.violation(moved) < 1e-9 and abs(problem.value(moved) - value) <= tolerance

    return [next((name for name in _ALIGNMENTS if keeps(index, name)), "none") for index in range(len(points))]


def distance(points: Points, targets: Points, symmetries: list[str]) -> float:
    """The Frobenius distance, after each factor is aligned with its target."""
    triples = zip(points, targets, symmetries, strict=True)
    return float(np.linalg.norm([np.linalg.norm(_ALIGNMENTS[name](a, b) - b) for a, b, name in triples]))
