"""Phases that a shifter of a few bits can take."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._arrays import require_count
from ..manifolds import ComplexCircle, Manifold
from ..solvers import minimize

Points = tuple[Tensor, ...]
# Returns the value and the gradients.
Cost = Callable[..., tuple[Tensor, Points]]

_MAX_BITS = 16
# The pull towards the grid at each stage, in units of the cost's curvature.
_PULLS = (0.1, 0.3, 1.0, 3.0)
_STAGE_STEPS = 25
# Each round tries the phases of each factor that the cost pulls hardest, this many of them.
_ROUNDS, _TRIED = 4, 12


def levels_of(bits: int | None) -> int | None:
    if bits is not None and require_count(bits, "bits") > _MAX_BITS:
        raise ValueError(f"bits must be at most {_MAX_BITS}, got {bits}; pass None for continuous phases")
    return None if bits is None else 2 ** int(bits)


def rounded(phases: Tensor, levels: int) -> Tensor:
    """The nearest exp(2πik / levels). Those on the axes are exact."""
    angles = (phases.angle().double() * (levels / (2 * math.pi))).round().remainder(levels) * (2 * math.pi / levels)
    parts = torch.nn.functional.hardshrink(torch.stack([angles.cos(), angles.sin()], -1), 1e-12)
    return torch.view_as_complex(parts).to(phases.dtype)


def search_grid(cost: Cost, points: Points, manifolds: Sequence[Manifold], args: Sequence[Any], levels: int) -> Points:
    """From a continuous minimum, a good point whose Circle factors are on the grid.

    A growing penalty draws the phases there, so that the undecided ones can make up for those that have settled.
    """
    circles = [index for index, manifold in enumerate(manifolds) if isinstance(manifold, ComplexCircle)]

    def on_grid(points: Points) -> Points:
        return tuple(rounded(x, levels) if index in circles else x for index, x in enumerate(points))

    nearest = on_grid(points)
    distance = sum((nearest[index] - points[index]).abs().square().flatten(1).sum(1) for index in circles)
    curvature = (2 * (cost(*nearest, *args)[0] - cost(*points, *args)[0]) / distance).nan_to_num(0, 0, 0).relu()
    penalised = functools.partial(_penalised, cost, circles, levels)
    for pull in _PULLS:
        data = (*args, pull * curvature)
        points = minimize(
            penalised, points, manifolds, args=data, grad=True, confirm=False, tol=1e-4, max_iter=_STAGE_STEPS
        ).x
    return _by_single_moves(cost, on_grid(points), circles, args, levels)


def _penalised(cost: Cost, circles: list[int], levels: int, *arguments: Tensor) -> tuple[Tensor, Points]:
    *arguments_, pull = arguments
    value, gradients = cost(*arguments_)
    parts = list(gradients)
    for index in circles:
        x = arguments[index]
        angles, weight = levels * x.angle(), pull.view(-1, *[1] * (x.dim() - 1)) / levels
        value = value + (weight / levels * (1 - angles.cos())).flatten(1).sum(1)
        parts[index] = torch.addcmul(parts[index], x, weight * angles.sin(), value=1j)
    return value, tuple(parts)


def _by_single_moves(cost: Cost, points: Points, circles: list[int], args: Sequence[Any], levels: int) -> Points:
    """Move single phases to a neighbouring level, wherever that lowers the cost."""
    current, (value, gradients) = list(points), cost(*points, *args)
    for _ in range(_ROUNDS):
        before = value
        for index in circles:
            downhill = (current[index] * gradients[index].conj()).imag.flatten(1)
            for place in downhill.abs().topk(min(_TRIED, downhill.shape[1])).indices.split(1, 1):
                turn = torch.exp(downhill.gather(1, place).sign() * (2j * math.pi / levels))
                flat = current[index].flatten(1)
                moved = flat.scatter(1, place, rounded(flat.gather(1, place) * turn, levels))
                trial = cost(*current[:index], moved.view_as(current[index]), *current[index + 1 :], *args)[0]
                current[index] = torch.where((trial < value)[:, None], moved, flat).view_as(current[index])
                value = torch.fmin(trial, value)
        if torch.equal(value, before):
            break
        gradients = cost(*current, *args)[1]
    return tuple(current)
