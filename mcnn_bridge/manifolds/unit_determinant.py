"""Square matrices with abs(det W) = 1, under the right-invariant metric ⟨U W⁻¹, V W⁻¹⟩.

The formulas are simplest in the relative step A = U W⁻¹, which is tangent when Re tr A = 0.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._linalg import householder_factor, real_inner, real_norm
from .base import EmbeddedManifold, HessianMap, Verdict
from .linear_geodesics import flow, logarithm

_DTYPES = (torch.float32, torch.float64, torch.complex64, torch.complex128)
# Past this error after scaling, rounding has decided the determinant.
_SINGULAR = 1e-3


def _relative(x: Tensor, u: Tensor) -> Tensor:
    return u @ torch.linalg.inv_ex(x).inverse


def _mean_diagonal(a: Tensor) -> Tensor:
    return a.diagonal(0, -2, -1).real.mean(-1)[..., None, None]


def _tangent(x: Tensor, relative: Tensor) -> Tensor:
    """The tangent part of a relative step, as a vector at `x`."""
    return relative @ x - _mean_diagonal(relative) * x


def _log_scale(x: Tensor) -> Tensor:
    return torch.linalg.slogdet(x).logabsdet[..., None, None] / x.shape[-1]


class UnitDeterminant(EmbeddedManifold):
    """Real or complex square matrices with abs(det W) = 1.

    The Riemannian gradient is the tangent part of the natural gradient ∇ WᴴW, and the retraction divides by
    abs(det)^(1/n). In `random` and `origin`, `dtype` says whether the matrices are complex.
    """

    ndim = 2
    euclidean_metric = False

    def __init__(self) -> None:
        super().__init__()
        self.identity = self.name

    def projx(self, x: Tensor) -> Tensor:
        """`x` over abs(det)^(1/n). A matrix that is singular to rounding gives the identity."""
        point = super().projx(x)
        singular = self._constraint_error(point.detach())[..., None, None] > _SINGULAR
        return torch.where(singular, self._origin(x.shape, x.dtype, x.device), point)

    def _projx(self, x: Tensor) -> Tensor:
        log_scale = _log_scale(x)
        # No multiple of a singular matrix is a point; take the identity.
        return torch.where(log_scale == -torch.inf, self._origin(x.shape, x.dtype, x.device), x * (-log_scale).exp())

    def _proju(self, x: Tensor, u: Tensor) -> Tensor:
        return u - _mean_diagonal(_relative(x, u)) * x

    def egrad2rgrad(self, x: Tensor, u: Tensor) -> Tensor:
        """The tangent part of the natural gradient."""
        self._check(x, u)
        return _tangent(x, u @ x.mH)

    def inner(self, x: Tensor, u: Tensor, v: Tensor | None = None, *, keepdim: bool = False) -> Tensor:
        """Re tr((U W⁻¹)ᴴ V W⁻¹) for each point."""
        self._check(x, u, u if v is None else v)
        a = _relative(x, u)
        return real_inner(a, a if v is None else _relative(x, v), 2, keepdim)

    def norm(self, x: Tensor, u: Tensor, *, keepdim: bool = False) -> Tensor:
        """The length of `u`."""
        self._check(x, u)
        return real_norm(_relative(x, u), 2, keepdim)

    def second_moment(self, x: Tensor, u: Tensor) -> Tensor:
        # The metric couples the entries, so scaling them apart could turn a step uphill.
        return self.inner(x, u, keepdim=True) / x.shape[-1] ** 2

    def transp(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        """Carry `v` from `x` to `y` as the same relative step, which keeps its length."""
        self._check(x, y, v)
        return _relative(x, self._proju(x, v)) @ y

    def step_(self, x: Tensor, direction: Tensor, scale: float, carried: Sequence[Tensor] = ()) -> None:
        before = x.clone()
        self._move_(x, direction, scale)
        for vector in carried:
            vector.copy_(self.transp(before, x, vector))

    def _expmap(self, x: Tensor, u: Tensor) -> Tensor:
        return self._projx(flow(_relative(x, u)) @ x)

    def _logmap(self, x: Tensor, y: Tensor) -> Tensor:
        return self._proju(x, logarithm(_relative(x, y)) @ x)

    def hessian_map(self, x: Tensor, egrad: Tensor) -> HessianMap:
        g, inverse = egrad @ x.mH, torch.linalg.inv_ex(x).inverse
        both = g + g.mH

        def convert(u: Tensor, ehess: Tensor) -> Tensor:
            # A geodesic accelerates by (A² + AAᴴ − AᴴA) W. The gradient's product with that is a quadratic form.
            a = u @ inverse
            return _tangent(x, ehess @ x.mH + (g @ a.mH + a.mH @ g + both @ a - a @ both) / 2)

        return convert

    def _constraint_error(self, x: Tensor) -> Tensor:
        return _log_scale(x).expm1().abs()[..., 0, 0]

    def _random(self, shape: tuple[int, ...], dtype: torch.dtype | None, **options: Any) -> Tensor:
        # There is no uniform distribution. These are near a uniform unitary matrix, and so well conditioned.
        first, second = torch.randn(2, *shape, dtype=dtype, **options)
        return self._projx(householder_factor(first) + second / (5 * shape[-1] ** 0.5))

    def _origin(self, shape: tuple[int, ...], dtype: torch.dtype | None, device: Any) -> Tensor:
        return torch.eye(shape[-1], dtype=dtype, device=device).expand(shape)

    def _dtype_fault(self, x: Tensor) -> str | None:
        if isinstance(x, Tensor) and x.dtype not in _DTYPES:
            return (
                f"{self!r} takes real or complex tensors in single or double precision, got {x.dtype}; pass x.double()"
            )
        return None if isinstance(x, Tensor) else super()._dtype_fault(x)

    def _check_shape(self, shape: Sequence[int], name: str) -> Verdict:
        if len(shape) >= 2 and shape[-1] == shape[-2]:
            return True, None
        return False, f"{self!r} takes square matrices in the last ndim=2 axes, but {name} has shape {tuple(shape)}"
