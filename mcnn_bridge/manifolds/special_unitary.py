"""The special unitary group XᴴX = I, det X = 1, with the metric Re tr(UᴴV). A tangent is XΩ with tr Ω = 0."""

from typing import Any

import torch
from torch import Tensor

from . import shortcuts
from .base import HessianMap, identities
from .interface import check_square
from .stiefel import ComplexStiefel
from .stiefel_geodesics import logarithm


def _without_phase(q: Tensor) -> Tensor:
    return q * torch.exp(torch.linalg.det(q).angle() * (-1j / q.shape[-1]))[..., None, None]


class SpecialUnitary(ComplexStiefel):
    """Unitary matrices with determinant 1, such as quantum gates up to their global phase."""

    _origin, _check_shape = identities, check_square
    _shortcuts = shortcuts.METRIC

    def __init__(self) -> None:
        super().__init__()

    def extra_repr(self) -> str:
        return ""

    def dim(self, x: Tensor) -> int:
        return x.shape[-1] ** 2 - 1

    def _projx(self, x: Tensor) -> Tensor:
        return _without_phase(super()._projx(x))

    def _proju(self, x: Tensor, u: Tensor) -> Tensor:
        turn = (x.conj() * u).sum((-2, -1), keepdim=True).imag
        return super()._proju(x, u) - x * (turn * (1j / x.shape[-1]))

    # Its geodesics are those of the unitary group, so the Hessian is that group's, projected.

    def _expmap(self, x: Tensor, u: Tensor) -> Tensor:
        return _without_phase(super()._expmap(x, u))

    def _logmap(self, x: Tensor, y: Tensor) -> Tensor:
        return self._proju(x, logarithm(x, y, traceless=True))

    def hessian_map(self, x: Tensor, egrad: Tensor) -> HessianMap:
        return super().hessian_map(x, egrad)

    def _constraint_error(self, x: Tensor) -> Tensor:
        # Rounding the entries moves the determinant's phase in proportion to the side.
        return torch.maximum(super()._constraint_error(x), torch.linalg.det(x).angle().abs() / x.shape[-1])

    def _random(self, shape: tuple[int, ...], dtype: torch.dtype, **options: Any) -> Tensor:
        q = super()._random(shape, dtype, **options)
        # Turning one column keeps the distribution uniform.
        q[..., 0] *= torch.linalg.det(q).sgn().conj().unsqueeze(-1)
        return q
