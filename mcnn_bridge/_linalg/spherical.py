"""Arithmetic on spheres over the last `ndim` axes. Each function tries a fast form before its plain definition."""

import math
from typing import TypeAlias

import torch
from torch import Tensor

from .constants import constant
from .real import as_real, is_safe, is_untracked, real_inner, rescaled

#: One number, or a tensor that broadcasts against the points.
Radius: TypeAlias = float | Tensor

# BLAS sums in order. Past this many entries its error would show in the constraint; torch sums in a tree.
_DOT_ENTRIES = {torch.float32: 1 << 12, torch.complex64: 1 << 12, torch.float64: 1 << 16, torch.complex128: 1 << 16}


def along(x: Tensor, u: Tensor, ndim: int, radius: Radius) -> Tensor:
    """The multiple of `x`, whose norm is `radius`, that `u` contains."""
    product = real_inner(x, u, ndim, keepdim=True)
    return product if _is_unit(radius) else product / radius**2


def perpendicular(x: Tensor, u: Tensor, ndim: int, radius: Radius) -> Tensor:
    """`u` less its part along `x`."""
    if x.shape == u.shape and _is_one_point(x, ndim, radius) and is_untracked(x, u):
        return u.add(x, alpha=-_dot(x, u) / radius**2)  # type: ignore[arg-type]
    return torch.addcmul(u, x, along(x, u, ndim, radius), value=-1)


def normalised(x: Tensor, ndim: int, radius: Radius) -> Tensor:
    """`x` scaled to the norm `radius`. Every point is equally near to zero, which gives the constant one."""
    if is_untracked(x):
        if _is_one_point(x, ndim, radius) and is_safe(length := _dot(x, x)):
            return x * (radius / math.sqrt(length))
        if is_safe(square := real_inner(x, x, ndim, keepdim=True)):
            return x * (square.rsqrt_() if _is_unit(radius) else square.rsqrt_().mul_(radius))
    x, _ = rescaled(x, ndim)
    x = torch.where(real_inner(x, x, ndim, keepdim=True) == 0, 1, x)
    return x * (radius * real_inner(x, x, ndim, keepdim=True).rsqrt())


def move_on_sphere_(x: Tensor, direction: Tensor, scale: float, ndim: int, radius: Radius) -> bool:
    """Set `x` to `normalised(x + scale · perpendicular(x, direction))` if there is a fast way, and say whether."""
    if not isinstance(radius, float):
        return False
    if not ndim:
        # The projection is (U − X²Ū / r²) / 2, and torch is faster on complex entries than on their parts.
        twice = torch.addcmul(direction, direction.conj() * x, x, value=-1 / radius**2)
        # The offset is far below rounding. It gives a phase to an entry that was left off the circle, at zero.
        x.add_(twice, alpha=scale / 2).add_(constant(1e-34, x.dtype)).sgn_()
        if radius != 1:
            x.mul_(radius)
        return True
    if not _is_one_point(x, ndim, radius):
        return False
    keep = 1 - scale * _rough_dot(x, direction) / radius**2
    if not 0.01 < keep < 100:
        return False
    x.add_(direction, alpha=scale / keep)
    if is_safe(square := _dot(x, x)):
        x.mul_(radius / math.sqrt(square))
    else:
        x.copy_(normalised(x, ndim, radius))
    return True


def _is_unit(radius: Radius) -> bool:
    return isinstance(radius, float) and radius == 1


def _is_one_point(x: Tensor, ndim: int, radius: Radius) -> bool:
    """For one point on the CPU, Python scalars save most of the calls and every temporary."""
    return x.dim() == ndim and x.is_cpu and isinstance(radius, float)


def _rough_dot(a: Tensor, b: Tensor) -> float:
    return torch.vdot(a.ravel(), b.ravel()).item().real


def _dot(a: Tensor, b: Tensor) -> float:
    return _rough_dot(a, b) if a.numel() <= _DOT_ENTRIES[a.dtype] else (as_real(a) * as_real(b)).sum().item()
