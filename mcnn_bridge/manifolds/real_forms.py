"""Our geometry on real tensors, for the manifolds of geoopt and pymanopt that are the same."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._linalg import add_times_small, chirp, gram_excess, identity_like, real_inner, small_product
from .base import HessianMap
from .euclid import ComplexEuclid
from .fixed_rank import ComplexFixedRank
from .grassmann import ComplexGrassmann
from .interface import REAL
from .positive_definite import HermitianPositiveDefinite
from .sphere import ComplexSphere
from .stiefel import ComplexStiefel


class RealEuclid(ComplexEuclid):
    dtypes = REAL


class RealSphere(ComplexSphere):
    dtypes = REAL

    def _quarter_turn(self, x: Tensor) -> Tensor:
        point = x.shape[x.dim() - self.ndim :]
        return self._projx(self._proju(x, chirp(point.numel(), x.dtype, x.device).view(point).expand_as(x)))


class RealPositiveDefinite(HermitianPositiveDefinite):
    dtypes = REAL

    def dim(self, x: Tensor) -> int:
        return x.shape[-1] * (x.shape[-1] + 1) // 2


class RealStiefel(ComplexStiefel):
    dtypes = REAL

    def dim(self, x: Tensor) -> int:
        short, long = sorted(x.shape[-2:])
        return short * (2 * long - short - 1) // 2

    def _logmap(self, x: Tensor, y: Tensor) -> Tensor:
        u = super()._logmap(x.to(x.dtype.to_complex()), y.to(y.dtype.to_complex()))
        if (u.imag.abs() > 1e-3).any():
            raise ValueError(
                "logmap found no real geodesic. The points are too far apart, or square with determinants of opposite "
                "sign; pass nearer points"
            )
        return u.real


class RealGrassmann(ComplexGrassmann):
    dtypes = REAL

    def dim(self, x: Tensor) -> int:
        return super().dim(x) // 2


class RealFixedRank(ComplexFixedRank):
    dtypes = REAL

    def dim(self, x: Tensor) -> int:
        return super().dim(x) // 2


class CanonicalStiefel(RealStiefel):
    """With the metric tr(Uᵀ(I − XXᵀ / 2)V), which counts a turn of the basis once and not twice."""

    def lower(self, x: Tensor, u: Tensor) -> Tensor:
        return add_times_small(u, x, small_product(x, u), -0.5)

    def inner(self, x: Tensor, u: Tensor, v: Tensor | None = None, *, keepdim: bool = False) -> Tensor:
        return real_inner(self.lower(x, u), u if v is None else v, 2, keepdim)

    def egrad2rgrad(self, x: Tensor, u: Tensor) -> Tensor:
        return add_times_small(u, x, small_product(x, u).mT, -1)

    def hessian_map(self, x: Tensor, egrad: Tensor) -> HessianMap:
        if x.shape[-2] < x.shape[-1]:
            upright = self.hessian_map(x.mT, egrad.mT)
            return lambda u, ehess: upright(u.mT, ehess.mT).mT
        along = x.mT @ egrad

        def convert(u: Tensor, ehess: Tensor) -> Tensor:
            # Edelman, Arias and Smith (1998), equation 2.55.
            turn = x.mT @ u
            geometric_term = x @ (u.mT @ egrad) + egrad @ turn.mT - (u - x @ turn) @ (along + along.mT)
            return self.egrad2rgrad(x, ehess + geometric_term / 2)

        return convert


def cayley_step_(x: Tensor, step: Tensor, carried: Sequence[Tensor]) -> None:
    """geoopt's step on its canonical Stiefel manifold, (I − A / 2)⁻¹ (I + A / 2) with A = UXᵀ − XUᵀ, in place."""
    half, both = step @ x.mT, torch.cat([x, *carried], -1)
    solved = torch.linalg.solve_ex(torch.add(identity_like(half), half.mT - half, alpha=0.5), both).result
    moved, *vectors = (solved + solved - both).split(x.shape[-1], -1)
    # Its rounding errors would add up to 3e-5 in 10,000 steps of single precision. One Newton step removes them.
    x.copy_(add_times_small(moved, moved, gram_excess(moved), -0.5))
    for vector, arrived in zip(carried, vectors, strict=True):
        vector.copy_(arrived)
