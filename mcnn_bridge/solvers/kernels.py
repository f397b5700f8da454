"""The passes over rows that take most of a solver's time: each defined in torch, with a loop for the CPU."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .._jit import kernel
from .records import TRIAL
from .rows import Row, dot, finite


@dataclass(slots=True)
class Diagonal:
    """A preconditioner that multiplies each entry by a number."""

    entries: Row

    def __call__(self, row: Row) -> Row:
        return row * self.entries


def measure(
    value: Row,
    step: Row,
    moved: Row,
    lowered: Row,
    gradient: Row,
    end: Row,
    end_vector: Row,
    scale: Row,
    weight: Row,
    model: Row | None,
) -> np.ndarray:
    """The fields of `records.TRIAL`, on the host and in double precision.

    `moved` is the step at its end and `lowered` its covector. `end` is the gradient there.
    """
    table = np.empty((len(step), TRIAL.itemsize // 8))
    if type(step) is np.ndarray:
        _measure(step, moved, lowered, gradient, end, end_vector, scale, weight, table)
        table[:, 0] = value
        if model is not None:
            table[:, 7:] = model
        return table
    square = end.double() * end_vector
    terms = (gradient * step, end * moved, lowered / scale * step, square, square * scale, square * weight * weight)
    sums = torch.stack([term.sum(-1, dtype=torch.float64) for term in terms], -1)
    sums[:, 3::2] = sums[:, 3::2].abs().sqrt()
    columns = torch.cat([value[:, None], sums, *([] if model is None else [model])], -1)
    table[:, : columns.shape[1]] = columns.numpy(force=True)
    return table


@kernel
def _measure(
    step: Any, moved: Any, lowered: Any, gradient: Any, end: Any, end_vector: Any, scale: Any, weight: Any, table: Any
) -> None:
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
        table[b, 1], table[b, 2], table[b, 3] = slope, end_slope, length
        table[b, 4], table[b, 5], table[b, 6] = np.sqrt(abs(norm)), decrement, np.sqrt(abs(residual))


def select(chosen: Row, new: Row, old: Row) -> Row:
    """`new` where the column `chosen` is true and `old` elsewhere. It uses up `new`."""
    if type(new) is not np.ndarray:
        return torch.where(chosen, new, old)
    _select(chosen, new, old)
    return new


@kernel
def _select(chosen: Any, new: Any, old: Any) -> None:
    for b in range(len(new)):
        for i in range(0 if chosen[b, 0] else new.shape[1]):
            new[b, i] = old[b, i]


def zero_unless(chosen: Row, rows: Row) -> Row:
    """It uses up `rows`."""
    if type(rows) is not np.ndarray:
        return torch.where(chosen, rows, 0)
    rows[~chosen[:, 0]] = 0
    return rows


def stiffened(inverse: Row, curvature: Row, share: float) -> Row:
    """The inverse of a share of one curvature plus the positive part of another. It uses up `curvature`."""
    if type(inverse) is not np.ndarray:
        return inverse / (share + (curvature * inverse).clip(0))
    _stiffened(inverse, curvature, share)
    return curvature


@kernel
def _stiffened(inverse: Any, curvature: Any, share: float) -> None:
    for b in range(len(inverse)):
        for i in range(inverse.shape[1]):
            curvature[b, i] = inverse[b, i] / (share + max(curvature[b, i] * inverse[b, i], 0))


def shorten(step: Row, lowered: Row, reach: Row, longest: float) -> Row:
    """`step`, cut so that its length times `reach` is at most `longest`. It uses up `step`."""
    if type(step) is not np.ndarray:
        return step * finite((dot(lowered * reach, step * reach) / longest**2).clip(1) ** -0.5)
    _shorten(step, lowered, reach, longest)
    return step


@kernel
def _shorten(step: Any, lowered: Any, reach: Any, longest: float) -> None:
    for b in range(len(step)):
        square = 0.0
        for i in range(step.shape[1]):
            square += (np.float64(lowered[b, i]) * reach[b, i]) * (np.float64(step[b, i]) * reach[b, i])
        if not square <= longest * longest:
            factor = longest / np.sqrt(square) if square == square else 0.0
            for i in range(step.shape[1]):
                step[b, i] *= factor


def next_step(accepted: Row, new: Row, old: Row, factor: Row) -> Row:
    """`new` after an accepted trial, and otherwise a multiple of `old`. It uses up `new`."""
    if type(new) is not np.ndarray:
        return torch.where(accepted, new, old * factor)
    _next_step(accepted, new, old, factor)
    return new


@kernel
def _next_step(accepted: Any, new: Any, old: Any, factor: Any) -> None:
    for b in range(len(new)):
        for i in range(0 if accepted[b, 0] else new.shape[1]):
            new[b, i] = old[b, i] * factor[b, 0]
