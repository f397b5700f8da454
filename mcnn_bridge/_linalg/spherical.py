"""Arithmetic on spheres over the last `ndim` axes. Each function tries a fast form before its plain definition."""

import math
from typing import TypeAlias

import torch
from torch import Tensor

from .._torch import is_intercepted
from .real import as_real, is_safe, is_untracked, real_inner, rescaled

#: One number, or a tensor that broadcasts against the points.
Radius: TypeAlias = float | Tensor

#: The squared sine up to which an angle keeps all but one digit.
STEEPEST_SINE = 0.99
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
    # Elsewhere, asking whether the squares are safe would wait for the device.
    if x.is_cpu and x.numel() and not is_intercepted():
        if _is_one_point(x, ndim, radius) and is_untracked(x) and is_safe(length := _dot(x, x)):
            return x * (radius / math.sqrt(length))
        if is_safe((square := real_inner(x, x, ndim, keepdim=True)).detach()):
            unit = x.sgn() if ndim == 0 and x.requires_grad else x * square.rsqrt()
            return unit if _is_unit(radius) else unit * radius
    x, _ = rescaled(x, ndim)
    x = torch.where(real_inner(x, x, ndim, keepdim=True) == 0, 1, x)
    return x * (radius * real_inner(x, x, ndim, keepdim=True).rsqrt())


def _is_unit(radius: Radius) -> bool:
    return isinstance(radius, float) and radius == 1


def _is_one_point(x: Tensor, ndim: int, radius: Radius) -> bool:
    """For one point on the CPU, Python scalars save most of the calls and every temporary."""
    return x.dim() == ndim and x.is_cpu and isinstance(radius, float)


def _dot(a: Tensor, b: Tensor) -> float:
    if a.numel() <= _DOT_ENTRIES[a.dtype]:
        return torch.vdot(a.ravel(), b.ravel()).item().real
    return (as_real(a) * as_real(b)).sum().item()
