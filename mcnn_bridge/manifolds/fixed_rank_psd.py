"""Positive semidefinite matrices Y Yᴴ of rank r, held as Y, with the metric Re tr(YᴴY UᴴV).

YQ is the same matrix for every unitary Q. The metric makes the gradient act as a preconditioned one, however unequal
the eigenvalues.
"""

from collections.abc import Sequence

from torch import Tensor

from .._linalg import hermitian_part, real_inner
from .base import HessianMap, Manifold
from .factors import gram, inverse_gram, rank_error, with_full_rank
from .interface import Verdict


class ComplexFixedRankPSD(Manifold):
    """The n×n positive semidefinite matrices Y Yᴴ of rank r, each held as the n×r matrix Y.

    A cost must depend on Y Yᴴ alone.
    """

    ndim, quotient = 2, True

    def dim(self, x: Tensor) -> int:
        return x.shape[-1] * (2 * x.shape[-2] - x.shape[-1])

    def projx(self, x: Tensor) -> Tensor:
        """`x`, moved to full rank if it has less."""
        return with_full_rank(x).contiguous()

    def proju(self, x: Tensor, u: Tensor) -> Tensor:
        """`u` less the turn YΩ, with Ω skew-Hermitian, which leaves Y Yᴴ as it is."""
        along = inverse_gram(x) @ (x.mH @ u)
        return u - x @ (along - along.mH) / 2

    def lower(self, x: Tensor, u: Tensor) -> Tensor:
        return u @ gram(x)

    def inner(self, x: Tensor, u: Tensor, v: Tensor | None = None, *, keepdim: bool = False) -> Tensor:
        return real_inner(u @ gram(x), u if v is None else v, 2, keepdim)

    def egrad2rgrad(self, x: Tensor, u: Tensor) -> Tensor:
        return self.proju(x, u @ inverse_gram(x))

    def retr(self, x: Tensor, u: Tensor) -> Tensor:
        return x + u

    def hessian_map(self, x: Tensor, egrad: Tensor) -> HessianMap:
        g = egrad @ inverse_gram(x)
        stretch = hermitian_part(x.mH @ g)
        # The last three terms are the Christoffel symbols of the metric.
        return lambda u, ehess: self.egrad2rgrad(
            x, ehess - g @ hermitian_part(x.mH @ u) - x @ hermitian_part(u.mH @ g) + u @ stretch
        )

    def _constraint_error(self, x: Tensor) -> Tensor:
        return rank_error(x)

    def _check_shape(self, shape: Sequence[int], name: str) -> Verdict:
        if len(shape) >= 2 and shape[-1] <= shape[-2]:
            return True, None
        return (
            False,
            f"{self!r} takes the factor Y, of shape (n, rank) with rank ≤ n, but {name} has shape {tuple(shape)}",
        )
