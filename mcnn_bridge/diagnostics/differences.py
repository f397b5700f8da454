"""Finite differences along a manifold, with their own uncertainty."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from ..manifolds import Stacks
from ..solvers import Inputs, Space

# Steps from a tenth of the point's size down to 1e-10 of it.
_STEPS = 0.1 * 4.0 ** -np.arange(16)


class Derivative(NamedTuple):
    """Each has a number for each problem."""

    value: np.ndarray
    doubt: np.ndarray
    #: The range of the function over all the steps.
    swing: np.ndarray


def derivative(function: Callable[[float], np.ndarray]) -> Derivative:
    """The derivative at zero, where central differences agree best."""
    ahead, behind = (np.stack([function(t) for t in steps.tolist()], -1) for steps in (_STEPS, -_STEPS))
    slopes = (ahead - behind) / (2 * _STEPS)
    # Richardson's extrapolation removes the error of second order.
    refined = slopes[..., 1:] + np.diff(slopes) / 15
    rounding, changes = 8 * np.finfo(float).eps * (abs(ahead) + abs(behind)) / _STEPS, abs(np.diff(refined))
    doubts = np.nan_to_num(4 * np.maximum(changes[..., 1:], changes[..., :-1]) + rounding[..., 2:-1], nan=np.inf)
    # Rounding can make two very short steps agree by chance, so a longer step is preferred.
    best = (doubts * 2.0 ** np.arange(doubts.shape[-1])).argmin(-1, keepdims=True)
    value, doubt = (np.take_along_axis(each, best, -1)[..., 0] for each in (refined[..., 1:-1], doubts))
    return Derivative(value, doubt, np.ptp(np.concatenate([ahead, behind], -1), axis=-1))


def excess(claimed: np.ndarray, measured: np.ndarray, doubt: np.ndarray, scale: np.ndarray) -> float:
    """The largest difference beyond the measurement's own uncertainty, relative to `scale` or to the measurement."""
    return float(np.nan_to_num((abs(claimed - measured) - doubt).clip(0) / np.maximum(scale, abs(measured))).max())


class Probe:
    """A problem at its start, with tangent vectors as NumPy rows."""

    def __init__(self, inputs: Inputs) -> None:
        self.objective, self.points = inputs.objective, inputs.points
        self.space = Space(inputs.objective.product, bool(inputs.objective.batch), inputs.points[0])
        self.x = self.pack(self.points)

    def pack(self, tensors: Stacks) -> np.ndarray:
        row = self.space.pack(tensors)
        return row.numpy(force=True) if isinstance(row, torch.Tensor) else row

    def unpack(self, row: np.ndarray) -> Stacks:
        return self.space.unpack(row if self.space.on_cpu else torch.as_tensor(row, device=self.space.device))

    def norms(self, row: np.ndarray) -> np.ndarray:
        """The length of the coordinates within each factor."""
        return np.sqrt(np.add.reduceat(row * row, self.space.widths.cumsum() - self.space.widths, -1))

    def moved(self, step: np.ndarray, points: Stacks | None = None) -> Stacks:
        return self.space.product.retract(points or self.points, self.unpack(step))

    def tangent(self, row: np.ndarray, points: Stacks | None = None) -> np.ndarray:
        return self.pack(self.space.product.proju(points or self.points, self.unpack(row)))

    def gradient(self, egrads: Stacks) -> np.ndarray:
        return self.pack(self.space.product.egrad2rgrad(self.points, egrads))

    def lowered(self, row: np.ndarray, points: Stacks | None = None) -> np.ndarray:
        return self.pack(self.space.product.lower(points or self.points, self.unpack(row)))

    def directions(self, *extra: np.ndarray) -> list[list[np.ndarray]]:
        """Tangent steps of the point's size. Each list moves one factor, so that a steep one hides no other."""
        noises = [self.space.noise(self.x, number) for number in range(3)]
        # The last moves each entry of a flat factor in proportion to its own size.
        noises[-1] = abs(self.x) * noises[-1]
        vectors = [*extra, *map(self.tangent, noises[:-1]), noises[-1] * self.space.flat]
        size = self.norms(self.x)
        lengths = [np.nan_to_num(np.where(size > 0, size, 1) / self.norms(v), posinf=0) for v in vectors]
        return [
            [v * (length * alone).repeat(self.space.widths, -1) for v, length in zip(vectors, lengths, strict=True)]
            for alone in np.eye(len(self.space.widths))
        ]


def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a * b).sum(-1)
