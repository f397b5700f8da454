"""Matrices with X = Xᵀ and XᴴX = I, under the metric Re tr(UᴴV). A tangent is a symmetric one of the unitary group."""

import cmath
from typing import Any

import torch
from torch import Tensor

from .._linalg import gram_excess, polar_factor
from . import shortcuts
from .base import HessianMap, identities
from .interface import check_square
from .stiefel import ComplexStiefel

_GENERIC_PHASE = cmath.exp(1j)


def _symmetric_part(a: Tensor) -> Tensor:
    return (a + a.mT) / 2


class SymmetricUnitary(ComplexStiefel):
    """Symmetric unitary matrices, such as the scattering matrix of a lossless, reciprocal network."""

    _origin, _check_shape = identities, check_square
    _shortcuts = shortcuts.METRIC

    def __init__(self) -> None:
        super().__init__()

    def extra_repr(self) -> str:
        return ""

    def dim(self, x: Tensor) -> int:
        return x.shape[-1] * (x.shape[-1] + 1) // 2

    def _projx(self, x: Tensor) -> Tensor:
        q = _symmetric_part(polar_factor(_symmetric_part(x)))
        # On a null space the polar factor is arbitrary, and its symmetric part may be singular. Fill that in, at a
        # phase that cancels nothing in particular. Elsewhere the excess is zero, and the second factor is cheap.
        excess = gram_excess(q)
        return _symmetric_part(polar_factor(q + _GENERIC_PHASE * excess @ excess.mT))

    def _proju(self, x: Tensor, u: Tensor) -> Tensor:
        return _symmetric_part(super()._proju(x, _symmetric_part(u)))

    # Its geodesics are those of the unitary group, so the Hessian is that group's, projected.

    def _expmap(self, x: Tensor, u: Tensor) -> Tensor:
        return _symmetric_part(super()._expmap(x, u))

    def _logmap(self, x: Tensor, y: Tensor) -> Tensor:
        return self._proju(x, super()._logmap(x, y))

    def hessian_map(self, x: Tensor, egrad: Tensor) -> HessianMap:
        return super().hessian_map(x, _symmetric_part(egrad))

    def _constraint_error(self, x: Tensor) -> Tensor:
        return torch.maximum(super()._constraint_error(x), (x - x.mT).abs().amax((-2, -1)))

    def _random(self, shape: tuple[int, ...], dtype: torch.dtype, **options: Any) -> Tensor:
        q = super()._random(shape, dtype, **options)
        return _symmetric_part(q @ q.mT)
