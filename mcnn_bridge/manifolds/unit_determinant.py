"""Square matrices with abs(det W) = 1, under the right-invariant metric ⟨U W⁻¹, V W⁻¹⟩.

The formulas are simplest in the relative step A = U W⁻¹, which is tangent when Re tr A = 0.
"""

from typing import Any

import torch
from torch import Tensor

from .._linalg import householder_factor, identity_like, is_finite, real_entries, real_inner, real_norm
from .base import HessianMap, Manifold, identities
from .interface import COMPLEX, REAL, check_square
from .linear_geodesics import flow, logarithm

# Past this error after scaling, rounding has decided the determinant.
_SINGULAR = 1e-3
# The same for the change of log det that rounding can cause, which is about 1 on a singular matrix.
_SENSITIVE = 0.02


def _relative(x: Tensor, u: Tensor) -> Tensor:
    return u @ torch.linalg.inv_ex(x).inverse


def _mean_diagonal(a: Tensor) -> Tensor:
    return a.diagonal(0, -2, -1).real.mean(-1)[..., None, None]


def _tangent(x: Tensor, relative: Tensor) -> Tensor:
    """The tangent part of a relative step, as a vector at `x`."""
    return relative @ x - _mean_diagonal(relative) * x


def _log_scale(x: Tensor) -> Tensor:
    return torch.linalg.slogdet(x).logabsdet[..., None, None] / x.shape[-1]


def _normalised(x: Tensor) -> Tensor:
    log_scale = _log_scale(x)
    # No multiple of a singular matrix is a point; take the identity.
    return torch.where(log_scale == -torch.inf, identity_like(x), x * (-log_scale).exp())


def _is_singular(x: Tensor) -> Tensor:
    """Whether rounding decides the determinant: as scaling shows, or else by its sensitivity to each entry."""
    point, eps = _normalised(x), torch.finfo(x.dtype).eps
    sensitivity = real_norm(point * torch.linalg.inv_ex(point).inverse.mT, 2, keepdim=True) * eps
    unsure = (_log_scale(point).abs() > _SINGULAR) | ~(sensitivity < _SENSITIVE) | (_log_scale(x) == -torch.inf)
    return unsure & is_finite(x)


class UnitDeterminant(Manifold):
    """Real or complex square matrices with abs(det W) = 1.

    The Riemannian gradient is the tangent part of the natural gradient ∇ WᴴW, and the retraction divides by
    abs(det)^(1/n). In `random` and `origin`, `dtype` says whether the matrices are complex.
    """

    ndim = 2
    dtypes = REAL + COMPLEX
    _origin, _check_shape = identities, check_square

    def dim(self, x: Tensor) -> int:
        return real_entries(x, 2) - 1

    def projx(self, x: Tensor) -> Tensor:
        """`x` over abs(det)^(1/n). A matrix that is singular to rounding gives the identity."""
        # The stand-in keeps a singular matrix's NaN out of the gradient.
        return _normalised(torch.where(_is_singular(x.detach()), identity_like(x), x)).contiguous()

    def proju(self, x: Tensor, u: Tensor) -> Tensor:
        return u - _mean_diagonal(_relative(x, u)) * x

    def inner(self, x: Tensor, u: Tensor, v: Tensor | None = None, *, keepdim: bool = False) -> Tensor:
        a = _relative(x, u)
        return real_inner(a, a if v is None or v is u else _relative(x, v), 2, keepdim)

    def lower(self, x: Tensor, u: Tensor) -> Tensor:
        inverse = torch.linalg.inv_ex(x).inverse
        return u @ inverse @ inverse.mH

    def egrad2rgrad(self, x: Tensor, u: Tensor) -> Tensor:
        """The tangent part of the natural gradient."""
        return _tangent(x, u @ x.mH)

    def retr(self, x: Tensor, u: Tensor) -> Tensor:
        return _normalised(x + u)

    def transp(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        """Carry `v` from `x` to `y` as the same relative step, which keeps its length."""
        return _tangent(y, _relative(x, v))

    def _expmap(self, x: Tensor, u: Tensor) -> Tensor:
        return _normalised(flow(_relative(x, u)) @ x)

    def _logmap(self, x: Tensor, y: Tensor) -> Tensor:
        return _tangent(x, logarithm(_relative(x, y)))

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

    def _random(self, shape: tuple[int, ...], dtype: torch.dtype, **options: Any) -> Tensor:
        # There is no uniform distribution. These are near a uniform unitary matrix, and so well conditioned.
        first, second = torch.randn(2, *shape, dtype=dtype, **options)
        return _normalised(householder_factor(first) + second / (5 * shape[-1] ** 0.5))
