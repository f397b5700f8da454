"""The Stiefel manifold XᴴX = I (wide: XXᴴ = I), with the metric Re tr(UᴴV)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _kernels
from .._arrays import require_choice
from .._linalg import (
    LONGEST_SUM,
    add_product,
    add_times_small,
    factor_after_step,
    gram_excess,
    householder_factor,
    polar_factor,
    product,
    qr_factor,
    small_product,
)
from . import shortcuts, stiefel_geodesics
from .base import HessianMap, Kernel, identities
from .embedded import EmbeddedManifold

_FACTORS = {"polar": polar_factor, "qr": qr_factor}
# OpenBLAS keeps a product of up to so many multiplications on one thread. Past that, torch is as fast.
_KERNEL_WORK = 1 << 15


class ComplexStiefel(EmbeddedManifold):
    """Complex matrices with orthonormal columns if tall, and orthonormal rows if wide; unitary if square.

    Parameters
    ----------
    retraction
        "polar" takes the nearest such matrix. "qr" orthonormalises in order, which is cheaper for long steps.
    """

    ndim = 2
    _origin = identities
    _shortcuts = shortcuts.FRAMES

    def __init__(self, retraction: str = "polar") -> None:
        require_choice(retraction, "retraction", _FACTORS)
        super().__init__(retraction=retraction)
        self.retraction = retraction

    def dim(self, x: Tensor) -> int:
        short, long = sorted(x.shape[-2:])
        return short * (2 * long - short)

    def _projx(self, x: Tensor) -> Tensor:
        return _FACTORS[self.retraction](x)

    def retract(self, x: Tensor, u: Tensor) -> Tensor:
        # The factor drops a small normal part by itself, which saves a projection.
        return self._projx(x + u) if x.is_cpu else factor_after_step(x, u, self.retraction == "polar")

    def cpu_kernel(self, shape: Sequence[int]) -> Kernel | None:
        rows, columns = shape[-2:]
        small = rows * columns * min(rows, columns) <= _KERNEL_WORK
        suited = small and self.retraction == "polar"
        return _kernels.Frames(rows, columns, self.quotient, not self.dtypes[0].is_complex) if suited else None

    def _twice_multiplier(self, x: Tensor, u: Tensor) -> Tensor:
        """2S, where XS is the normal part of U."""
        along = small_product(x, u)
        return along + along.mH

    def _proju(self, x: Tensor, u: Tensor) -> Tensor:
        if x.shape[-2] == x.shape[-1]:
            # XXᴴ = I shortens the formula to (U − XUᴴX) / 2.
            return add_product(u, product(x, u.mH), x, alpha=-0.5, beta=0.5)
        return add_times_small(u, x, self._twice_multiplier(x, u), -0.5)

    def _expmap(self, x: Tensor, u: Tensor) -> Tensor:
        return stiefel_geodesics.exponential(*torch.broadcast_tensors(x, u))

    def _logmap(self, x: Tensor, y: Tensor) -> Tensor:
        return stiefel_geodesics.logarithm(x, y)

    def hessian_map(self, x: Tensor, egrad: Tensor) -> HessianMap:
        multiplier = self._twice_multiplier(x, egrad)
        return lambda u, ehess: self._proju(x, add_times_small(ehess, u, multiplier, -0.5))

    def _constraint_error(self, x: Tensor) -> Tensor:
        return gram_excess(x).abs().amax((-2, -1))

    def _rounding(self, x: Tensor) -> float:
        return min(max(x.shape[-2:]), LONGEST_SUM) * torch.finfo(x.dtype).eps / 4

    def _random(self, shape: tuple[int, ...], dtype: torch.dtype, **options: Any) -> Tensor:
        return householder_factor(torch.randn(shape, dtype=dtype, **options))
