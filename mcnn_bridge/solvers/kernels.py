"""The passes over rows that take most of a solver's time: each defined in torch, with a loop for the CPU."""

from typing import Any

import numpy as np
import torch

from .._jit import kernel
from .rows import Row


def measure(
    step: Row, moved: Row, lowered: Row, gradient: Row, end: Row, end_vector: Row, scale: Row, weight: Row
) -> Row:
    """The six sums of `records.TRIAL` that follow the cost, in double precision.

    `moved` is the step at its end and `lowered` its covector. `end` is the gradient there.
    """
    if type(step) is np.ndarray:
        return _measure(step, moved, lowered, gradient, end, end_vector, scale, weight)
    square = end.double() * end_vector
    terms = (gradient * step, end * moved, lowered / scale * step, square, square * scale, square * weight * weight)
    sums = torch.stack([term.sum(-1, dtype=torch.float64) for term in terms], -1)
    sums[:, 3::2] = sums[:, 3::2].abs().sqrt()
    return sums


@kernel
def _measure(
    step: Any, moved: Any, lowered: Any, gradient: Any, end: Any, end_vector: Any, scale: Any, weight: Any
) -> Any:
    sums = np.empty((len(step), 6))
    for b in range(len(step)):
        slope = end_slope = length = norm = decrement = residual = 0.0
        for i in range(step.shape[1]):
            s, g = np.float64(step[b, i]), np.float64(end[b, i])
            square, w = g * end_vector[b, i], np.float64(weight[b, i])
            slope += s * gradient[b, i]
            end_slope += g * moved[b, i]
            length += s * lowered[b, i] / scale[b, i]
            norm += square
            decrement += square * scale[b, i]
            residual += square * (w * w)
        sums[b, 0], sums[b, 1], sums[b, 2] = slope, end_slope, length
        sums[b, 3], sums[b, 4], sums[b, 5] = np.sqrt(abs(norm)), decrement, np.sqrt(abs(residual))
    return sums


# L-BFGS keeps its pairs in rings of the shape (slots, memory, width). `counts` says how many each slot was given,
# and `curvatures` holds each pair's ⟨s, y⟩, or 0 where there is none. `slots` maps the rows to them.


def remember(
    steps: Row, changes: Row, curvatures: Row, counts: Row, slots: Row, s: Row, y: Row, curvature: Row
) -> None:
    """Add the pair (s, y) to the ring of each row whose `curvature` is positive."""
    if type(s) is np.ndarray:
        return _remember(steps, changes, curvatures, counts, slots, s, y, curvature)
    fit, place = curvature > 0, (slots, counts[slots] % steps.shape[1])
    steps[place], changes[place] = torch.where(fit, s, steps[place]), torch.where(fit, y, changes[place])
    curvatures[place] = torch.where(fit[:, 0], curvature[:, 0], curvatures[place])
    counts[slots] += fit[:, 0]


@kernel
def _remember(
    steps: Any, changes: Any, curvatures: Any, counts: Any, slots: Any, s: Any, y: Any, curvature: Any
) -> None:
    for b, slot in enumerate(slots):
        if curvature[b, 0] > 0:
            place = counts[slot] % steps.shape[1]
            for i in range(s.shape[1]):
                steps[slot, place, i] = s[b, i]
                changes[slot, place, i] = y[b, i]
            curvatures[slot, place] = curvature[b, 0]
            counts[slot] += 1


def two_loops(steps: Row, changes: Row, curvatures: Row, counts: Row, slots: Row, gradient: Row, initial: Any) -> Row:
    """The L-BFGS matrix times `gradient`, where the function `initial` applies the matrix that the pairs update."""
    if type(gradient) is np.ndarray:
        rest, weights = _first_loop(steps, changes, curvatures, counts, slots, gradient)
        return _second_loop(steps, changes, curvatures, counts, slots, initial(rest), weights)
    # Each loop is a triangular solve (Byrd, Nocedal and Schnabel, 1994).
    memory = steps.shape[1]
    oldest_first = (slots[:, None], (counts[slots, None] + torch.arange(memory, device=slots.device)) % memory)
    diagonal = curvatures[oldest_first].unsqueeze(-1)
    s, y = steps[oldest_first] * (diagonal > 0), changes[oldest_first] * (diagonal > 0)
    triangle = (s @ y.mT).triu_(1) + torch.where(diagonal > 0, diagonal, 1)[..., 0].diag_embed()
    weights = torch.linalg.solve_triangular(triangle, s @ gradient.unsqueeze(-1), upper=True)
    rest = initial(gradient - (weights.mT @ y)[:, 0])
    weights = torch.linalg.solve_triangular(triangle.mT, diagonal * weights - y @ rest.unsqueeze(-1), upper=False)
    return rest + (weights.mT @ s)[:, 0]


@kernel
def _first_loop(steps: Any, changes: Any, curvatures: Any, counts: Any, slots: Any, gradient: Any) -> Any:
    memory, width = steps.shape[1:]
    rest, weights = np.empty_like(gradient), np.empty((len(slots), memory), gradient.dtype)
    for b, slot in enumerate(slots):
        q = rest[b]
        for i in range(width):
            q[i] = gradient[b, i]
        for age in range(min(counts[slot], memory)):
            place = (counts[slot] - 1 - age) % memory
            weights[b, age] = _dot(steps[slot, place], q) / curvatures[slot, place]
            _add(q, -weights[b, age], changes[slot, place])
    return rest, weights


@kernel
def _second_loop(steps: Any, changes: Any, curvatures: Any, counts: Any, slots: Any, rest: Any, weights: Any) -> Any:
    memory = steps.shape[1]
    for b, slot in enumerate(slots):
        r = rest[b]
        for age in range(min(counts[slot], memory) - 1, -1, -1):
            place = (counts[slot] - 1 - age) % memory
            _add(r, weights[b, age] - _dot(changes[slot, place], r) / curvatures[slot, place], steps[slot, place])
    return rest


@kernel
def _dot(a: Any, b: Any) -> Any:
    total = a.dtype.type(0)
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@kernel
def _add(target: Any, factor: Any, row: Any) -> None:
    for i in range(len(target)):
        target[i] += factor * row[i]
