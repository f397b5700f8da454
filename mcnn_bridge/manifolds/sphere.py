"""The sphere ‖X‖_F = r, with the metric Re tr(UᴴV)."""

import copy
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from .. import _kernels
from .._arrays import Data, as_tensor, require_count
from .._linalg import kept, real_dtype, real_entries, real_norm, spherical
from . import shortcuts
from .base import HessianMap, Kernel
from .embedded import EmbeddedManifold
from .interface import Verdict

# The radii cross to a device once.
_beside = kept(Tensor.to)


class ComplexSphere(EmbeddedManifold):
    """Complex tensors of fixed Frobenius norm.

    Parameters
    ----------
    ndim
        How many trailing axes one point has: 2 for a matrix, 1 for each vector or row.
    radius
        The norm. An array gives one for each point, and broadcasts against the axes before the last `ndim`.
    """

    radius: Any
    _shortcuts = shortcuts.SPHERE

    def __init__(self, ndim: int = 2, radius: Data = 1.0) -> None:
        ndim, radius = require_count(ndim, "ndim, the number of axes of one point,", 0), _checked_radius(radius)
        super().__init__(ndim=ndim, radius=radius)
        self.ndim, self.radius = ndim, radius

    def _radius(self, x: Tensor) -> spherical.Radius:
        if isinstance(self.radius, float):
            return self.radius
        return _beside(self.radius, x.device, real_dtype(x.dtype))[(..., *[None] * self.ndim)]

    def _along(self, x: Tensor, u: Tensor) -> Tensor:
        return spherical.along(x, u, self.ndim, self._radius(x))

    def dim(self, x: Tensor) -> int:
        return real_entries(x, self.ndim) - 1

    def _proju(self, x: Tensor, u: Tensor) -> Tensor:
        return spherical.perpendicular(x, u, self.ndim, self._radius(x))

    def _projx(self, x: Tensor) -> Tensor:
        return spherical.normalised(x, self.ndim, self._radius(x))

    def cpu_kernel(self, shape: Sequence[int]) -> Kernel | None:
        width = math.prod(shape[len(shape) - self.ndim :]) * (1 + self.dtypes[0].is_complex)
        return _kernels.Spheres(width, self.radius) if isinstance(self.radius, float) else None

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
        sin = real_norm(towards, self.ndim, keepdim=True) / self._radius(x)
        aligned = sin < torch.finfo(sin.dtype).eps
        sin = torch.where(aligned, 1, sin)
        half_turn = torch.where(cos > 0, towards, math.pi * self._quarter_turn(x))
        return torch.where(aligned, half_turn, towards * (sin.atan2(cos) / sin))

    def _quarter_turn(self, x: Tensor) -> Tensor:
        """A point at a right angle to `x`. Every such direction leads to the antipode."""
        return 1j * x

    def dist(self, x: Tensor, y: Tensor, *, keepdim: bool = False) -> Tensor:
        """The length of the arc from `x` to `y`."""
        # The two chords give the angle to full accuracy, both near x and near −x.
        arc = real_norm(x - y, self.ndim, True).atan2(real_norm(x + y, self.ndim, True)) * (2 * self._radius(x))
        return arc if keepdim else arc.view(arc.shape[: arc.dim() - self.ndim])

    def _constraint_error(self, x: Tensor) -> Tensor:
        error = (real_norm(x, self.ndim, keepdim=True) / self._radius(x) - 1).abs()
        return error.view(error.shape[: error.dim() - self.ndim])

    def hessian_map(self, x: Tensor, egrad: Tensor) -> HessianMap:
        multiplier = self._along(x, egrad).to(x.dtype)
        return lambda u, ehess: self._proju(x, torch.addcmul(ehess, u, multiplier, value=-1))

    def parallel_transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        middle = x + y
        return v - middle * (2 * self._along(y, v) / self._along(middle, middle))

    def select(self, shape: Sequence[int], batch_ndim: int, chosen: np.ndarray) -> Self:
        points = tuple(shape[: len(shape) - self.ndim])
        if isinstance(self.radius, float) or self.radius.dim() <= len(points) - batch_ndim:
            return self
        selected = copy.copy(self)
        selected.radius = self.radius.expand(points).flatten(0, batch_ndim - 1)[chosen]
        selected._settings, selected.identity = {**self._settings, "radius": selected.radius}, object()
        return selected

    def _check_shape(self, shape: Sequence[int], name: str) -> Verdict:
        if len(shape) < self.ndim:
            return super()._check_shape(shape, name)
        if not isinstance(self.radius, float):
            points, radii = tuple(shape[: len(shape) - self.ndim]), self.radius.shape
            if len(radii) > len(points) or any(
                r not in (1, n) for r, n in zip(radii[::-1], points[::-1], strict=False)
            ):
                return False, (
                    f"{self!r} needs a radius for each point, but {name} of shape {tuple(shape)} holds {points} "
                    "points; give radius a shape that broadcasts to that, such as (rows, 1) for the rows of a Circle"
                )
        return True, None


def _checked_radius(radius: Data) -> spherical.Radius:
    radii = as_tensor(radius, "radius", torch.device("cpu"))
    if radii.requires_grad or radii.is_complex():
        raise TypeError("radius must be real and constant; to learn one, multiply a point of radius 1 by it")
    radii = radii.to(torch.float64, copy=True)
    if not (allowed := (radii >= 1e-12) & (radii <= 1e12)).all():
        raise ValueError(f"radius must be between 1e-12 and 1e12, got {radii[~allowed][0].item()}; rescale the problem")
    return radii.item() if radii.numel() == 1 else radii
