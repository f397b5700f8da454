"""Positive definite matrices, with the affine-invariant metric Re tr(X⁻¹UX⁻¹V).

With X = LLᴴ, whitening U to L⁻¹UL⁻ᴴ takes the point to the identity and the metric to Re tr(UᴴV). Going through L
loses digits as the condition number of X does, where X⁻¹ would lose them as its square.
"""

from typing import Any

import torch
from torch import Tensor

from .._linalg import (
    cholesky,
    eigh,
    gram_log,
    hermitian_part,
    identity_like,
    is_finite,
    is_singular,
    is_untracked,
    matrix_exp,
    polar_factor,
    real_inner,
    real_norm,
    rescaled,
)
from .._torch import is_transformed
from . import shortcuts
from .base import HessianMap, Manifold, broadcast_over, identities
from .interface import check_square

# An eigenvalue under this share of the norm can hide its gradient from a loose tolerance.
_EDGE = 1e-2
_SHARES = (1, 0.1, 1e-2, 1e-3, 1e-4)


def _divided(factor: Tensor, u: Tensor) -> Tensor:
    return torch.linalg.solve_triangular(factor, u, upper=False)


def _whitened(factor: Tensor, u: Tensor) -> Tensor:
    return _divided(factor, _divided(factor, u).mH).mH


def _coloured(factor: Tensor, white: Tensor) -> Tensor:
    return hermitian_part(factor @ white @ factor.mH)


def _factor(x: Tensor) -> Tensor:
    # The Hermitian part makes a gradient by X Hermitian, whichever triangle is read.
    return cholesky(x if is_untracked(x) else hermitian_part(x))


def _inverse(x: Tensor) -> Tensor:
    root = _divided(_factor(x), identity_like(x))
    return hermitian_part(root.mH @ root)


def _raised(x: Tensor, downhill: Tensor) -> Tensor:
    """`x` plus the positive part of `downhill`, which keeps it definite, at each of `_SHARES` of its size."""
    values, vectors = eigh(hermitian_part(downhill).where(is_finite(downhill), 0))
    move = hermitian_part(vectors * rescaled(values.relu(), 1)[0].unsqueeze(-2) @ vectors.mH)
    return torch.stack([x + move * (share * real_norm(x, 2, keepdim=True)) for share in _SHARES])


class HermitianPositiveDefinite(Manifold):
    """Hermitian matrices with positive eigenvalues, such as covariances, under the affine-invariant metric."""

    ndim = 2
    _shortcuts = shortcuts.DEFINITE
    _origin, _check_shape = identities, check_square

    def dim(self, x: Tensor) -> int:
        return x.shape[-1] ** 2

    def projx(self, x: Tensor) -> Tensor:
        """The Hermitian part of `x`. If that is not positive definite, its eigenvalues' moduli, kept from zero."""
        x = hermitian_part(x)
        indefinite, identity = is_singular(x), identity_like(x)
        if not (x.is_meta or is_transformed()) and not indefinite.any():
            return x.contiguous()
        modulus = hermitian_part(polar_factor(torch.where(indefinite, x, identity)).mH @ x)
        size = real_norm(x, 2, keepdim=True)
        floor = torch.where(size == 0, 1, torch.finfo(x.dtype).eps ** 0.5 * size)
        return torch.where(indefinite, modulus + floor * identity, x).contiguous()

    def proju(self, x: Tensor, u: Tensor) -> Tensor:
        return hermitian_part(broadcast_over(x, u))

    def inner(self, x: Tensor, u: Tensor, v: Tensor | None = None, *, keepdim: bool = False) -> Tensor:
        white = _whitened(factor := _factor(x), u)
        return real_inner(white, white if v is None or v is u else _whitened(factor, v), 2, keepdim)

    def norm(self, x: Tensor, u: Tensor, *, keepdim: bool = False) -> Tensor:
        return real_norm(_whitened(_factor(x), u), 2, keepdim)

    def lower(self, x: Tensor, u: Tensor) -> Tensor:
        inverse = _divided(_factor(x), identity_like(x))
        return _coloured(inverse.mH, inverse @ u @ inverse.mH)

    def egrad2rgrad(self, x: Tensor, u: Tensor) -> Tensor:
        """X herm(∇) X."""
        factor = _factor(x)
        return self.proju(x, factor @ (factor.mH @ u @ factor) @ factor.mH)

    def retr(self, x: Tensor, u: Tensor) -> Tensor:
        """X + U + UX⁻¹U / 2, which is at least X / 2 for every step."""
        half = _divided(_factor(x), hermitian_part(u))
        return hermitian_part(x + u + half.mH @ half / 2)

    def transp(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        """The parallel transport EVEᴴ, with E = (YX⁻¹)^½."""
        start, end = _factor(x), _factor(y)
        return _coloured(end @ polar_factor(_divided(start, end)).mH, _whitened(start, v))

    def _expmap(self, x: Tensor, u: Tensor) -> Tensor:
        factor = _factor(x)
        root = factor @ matrix_exp(_whitened(factor, u) / 2)
        return hermitian_part(root @ root.mH)

    def retract(self, x: Tensor, u: Tensor) -> Tensor:
        # `retr` at most halves an eigenvalue, and a longer step raises it again. A solver needs to cross decades.
        return self._expmap(x, self.proju(x, u))

    def _logmap(self, x: Tensor, y: Tensor) -> Tensor:
        return _coloured(factor := _factor(x), gram_log(_divided(factor, _factor(y))))

    def dist(self, x: Tensor, y: Tensor, *, keepdim: bool = False) -> Tensor:
        """‖log(X^−½ Y X^−½)‖."""
        ratio = _divided(_factor(x), _factor(y))
        if is_untracked(ratio) and ratio.is_cpu and is_finite(ratio).all():
            # The singular vectors take two thirds of the time, and only a derivative needs them.
            return real_norm(2 * torch.linalg.svdvals(ratio).log().unsqueeze(-1), 2, keepdim)
        return real_norm(gram_log(ratio), 2, keepdim)

    def hessian_map(self, x: Tensor, egrad: Tensor) -> HessianMap:
        factor = _factor(x)
        gradient = hermitian_part(factor.mH @ egrad @ factor)
        return lambda u, ehess: _coloured(factor, factor.mH @ ehess @ factor + _whitened(factor, u) @ gradient)

    def inwards(self, x: Tensor, egrad: Tensor) -> Tensor | None:
        near = is_singular(x - _EDGE * real_norm(x, 2, keepdim=True) * identity_like(x))
        if not near.any():
            return None
        # A large eigenvalue is a small one of the inverse, by which the gradient is −X∇X.
        inverse, unit = _inverse(x), rescaled(x, 2)[0]
        points = torch.cat([_raised(x, -egrad), _inverse(_raised(inverse, unit @ egrad @ unit))])
        return points.where(near & is_finite(points), x)

    def _constraint_error(self, x: Tensor) -> Tensor:
        size = real_norm(x, 2).clamp(min=torch.finfo(x.dtype).tiny)
        return real_norm(x - x.mH, 2) / size + is_singular(hermitian_part(x))[..., 0, 0]

    def _random(self, shape: tuple[int, ...], dtype: torch.dtype, **options: Any) -> Tensor:
        # There is no uniform distribution. These have condition numbers of about 15 at any size.
        return hermitian_part(matrix_exp(hermitian_part(torch.randn(shape, dtype=dtype, **options)) / shape[-1] ** 0.5))
