"""The sphere ‖X‖_F = r, with the metric Re tr(UᴴV)."""

import math

import torch
from torch import Tensor

from .._linalg import as_real, is_safe, is_untracked, real_inner, real_norm, rescaled
from .base import EmbeddedManifold, HessianMap, checked_ndim

# BLAS sums in order. Past this many entries its error would show in the constraint; torch sums in a tree.
_DOT_ENTRIES = {torch.complex64: 1 << 12, torch.complex128: 1 << 16}


class ComplexSphere(EmbeddedManifold):
    """Complex tensors of fixed Frobenius norm.

    Parameters
    ----------
    ndim
        How many trailing axes one point has: 2 for a matrix, 1 for each vector or row.
    radius
        The norm.
    """

    def __init__(self, ndim: int = 2, radius: float = 1.0) -> None:
        radius = float(radius)
        if not 1e-12 <= radius <= 1e12:
            raise ValueError(f"radius must be between 1e-12 and 1e12, got {radius}; rescale the problem")
        super().__init__(ndim=checked_ndim(ndim, 0), radius=radius)
        self.ndim, self.radius = ndim, radius

    def _along(self, x: Tensor, u: Tensor) -> Tensor:
        """The multiple of `x` that `u` contains."""
        along = real_inner(x, u, self.ndim, keepdim=True)
        return along if self.radius == 1 else along / self.radius**2

    def _proju(self, x: Tensor, u: Tensor) -> Tensor:
        if x.dim() == u.dim() == self.ndim and x.shape == u.shape and x.is_cpu and is_untracked(x, u):
            return u.add(x, alpha=-_dot(x, u) / self.radius**2)
        return torch.addcmul(u, x, self._along(x, u), value=-1)

    def _projx(self, x: Tensor) -> Tensor:
        if is_untracked(x):
            if x.dim() == self.ndim and x.is_cpu and is_safe(length := _dot(x, x)):
                return x * (self.radius / math.sqrt(length))
            if is_safe(square := real_inner(x, x, self.ndim, keepdim=True)):
                return x * (square.rsqrt_() if self.radius == 1 else square.rsqrt_().mul_(self.radius))
        x, _ = rescaled(x, self.ndim)
        # Every point is equally near to zero; take the constant one.
        x = torch.where(real_inner(x, x, self.ndim, keepdim=True) == 0, 1, x)
        return x * (self.radius * real_inner(x, x, self.ndim, keepdim=True).rsqrt())

    def _move_(self, x: Tensor, direction: Tensor, scale: float) -> None:
        if x.dim() != self.ndim or not x.is_cpu:
            return super()._move_(x, direction, scale)
        # For one point, Python scalars save most of the kernel calls and every temporary.
        keep = 1 - scale * _rough_dot(x, direction) / self.radius**2
        if not (0.01 < keep < 100):
            return super()._move_(x, direction, scale)
        x.add_(direction, alpha=scale / keep)
        square = _dot(x, x)
        if is_safe(square):
            x.mul_(self.radius / math.sqrt(square))
        else:
            x.copy_(self._projx(x))

    def _expmap(self, x: Tensor, u: Tensor) -> Tensor:
        square = self._along(u, u)
        # The square root has no derivative at zero, though cos and sinc of it do.
        small = square < 1e-8
        angle = torch.where(small, 1, square).sqrt()
        cos = torch.where(small, 1 - square / 2, angle.cos())
        sinc = torch.where(small, 1 - square / 6, angle.sin() / angle)
        return self._projx(cos * x + sinc * u)

    def _logmap(self, x: Tensor, y: Tensor) -> Tensor:
        cos = self._along(x, y)
        # Projecting the shorter chord keeps full accuracy near x and near -x.
        towards = self._proju(x, torch.where(cos > 0, y - x, y + x))
        sin = real_norm(towards, self.ndim, keepdim=True) / self.radius
        aligned = sin < torch.finfo(sin.dtype).eps
        sin = torch.where(aligned, 1, sin)
        # Every direction leads to the antipode; take the one that turns the phase.
        return torch.where(aligned, torch.where(cos > 0, towards, 1j * math.pi * x), towards * (sin.atan2(cos) / sin))

    def dist(self, x: Tensor, y: Tensor, *, keepdim: bool = False) -> Tensor:
        """The length of the arc from `x` to `y`."""
        self._check(x, y)
        # The two chords give the angle to full accuracy, both near x and near −x.
        return real_norm(x - y, self.ndim, keepdim).atan2(real_norm(x + y, self.ndim, keepdim)) * (2 * self.radius)

    def _constraint_error(self, x: Tensor) -> Tensor:
        return (real_norm(x, self.ndim) / self.radius - 1).abs()

    def hessian_map(self, x: Tensor, egrad: Tensor) -> HessianMap:
        multiplier = self._along(x, egrad).to(x.dtype)
        return lambda u, ehess: self._proju(x, torch.addcmul(ehess, u, multiplier, value=-1))

    def parallel_transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        middle = x + y
        return v - middle * (2 * self._along(y, v) / self._along(middle, middle))


def _rough_dot(a: Tensor, b: Tensor) -> float:
    return torch.vdot(a.ravel(), b.ravel()).item().real


def _dot(a: Tensor, b: Tensor) -> float:
    return _rough_dot(a, b) if a.numel() <= _DOT_ENTRIES[a.dtype] else (as_real(a) * as_real(b)).sum().item()
