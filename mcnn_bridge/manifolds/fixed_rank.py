"""Matrices L Rᴴ of rank r, held as [L; R], with the metric Re tr(RᴴR U_Lᴴ V_L + LᴴL U_Rᴴ V_R).

[LM; RM⁻ᴴ] is the same matrix for every invertible M, and the metric gives it the same geometry (Mishra, Adithya
Apuroop and Sepulchre, 2012). The gradient then acts as a preconditioned one, however unequal the singular values.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._arrays import require_count
from .._linalg import hermitian_part, real_inner
from .base import HessianMap, Manifold
from .factors import gram, inverse_gram, rank_error, with_full_rank
from .interface import Verdict


class ComplexFixedRank(Manifold):
    """The m×n matrices L Rᴴ of rank r, each held as the (m + n)×r matrix [L; R].

    A cost must depend on L Rᴴ alone. `factors(x)` gives L and R.

    Parameters
    ----------
    rows
        m, the rows of L.
    """

    ndim, quotient = 2, True

    def __init__(self, rows: int) -> None:
        super().__init__(rows=require_count(rows, "rows"))
        self.rows = int(rows)

    def factors(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """L and R, as views of `x`."""
        return x[..., : self.rows, :], x[..., self.rows :, :]

    def dim(self, x: Tensor) -> int:
        return 2 * x.shape[-1] * (x.shape[-2] - x.shape[-1])

    def projx(self, x: Tensor) -> Tensor:
        """`x`, with any factor of lower rank moved to full rank."""
        return torch.cat([with_full_rank(factor) for factor in self.factors(x)], -2)

    def proju(self, x: Tensor, u: Tensor) -> Tensor:
        """`u` less the move [LΛ; −RΛᴴ], which leaves L Rᴴ as it is."""
        (left, right), (u_left, u_right) = self.factors(x), self.factors(u)
        change = (inverse_gram(left) @ (left.mH @ u_left) - (u_right.mH @ right) @ inverse_gram(right)) / 2
        return torch.cat([u_left - left @ change, u_right + right @ change.mH], -2)

    def lower(self, x: Tensor, u: Tensor) -> Tensor:
        (left, right), (u_left, u_right) = self.factors(x), self.factors(u)
        return torch.cat([u_left @ gram(right), u_right @ gram(left)], -2)

    def inner(self, x: Tensor, u: Tensor, v: Tensor | None = None, *, keepdim: bool = False) -> Tensor:
        return real_inner(ComplexFixedRank.lower(self, x, u), u if v is None else v, 2, keepdim)

    def egrad2rgrad(self, x: Tensor, u: Tensor) -> Tensor:
        return self.proju(x, self._raised(x, u))

    def _raised(self, x: Tensor, egrad: Tensor) -> Tensor:
        (left, right), (by_left, by_right) = self.factors(x), self.factors(egrad)
        return torch.cat([by_left @ inverse_gram(right), by_right @ inverse_gram(left)], -2)

    def retr(self, x: Tensor, u: Tensor) -> Tensor:
        return x + u

    def hessian_map(self, x: Tensor, egrad: Tensor) -> HessianMap:
        points, gradients = self.factors(x), self.factors(self._raised(x, egrad))

        def convert(u: Tensor, ehess: Tensor) -> Tensor:
            # Each factor's metric changes with the other factor. These are its Christoffel symbols.
            sides = list(zip(points, self.factors(u), gradients, strict=True))
            terms = [
                g @ hermitian_part(y.mH @ v) + own @ hermitian_part(v.mH @ h) - move @ hermitian_part(y.mH @ h)
                for (own, move, g), (y, v, h) in (sides, sides[::-1])
            ]
            return self.egrad2rgrad(x, ehess - torch.cat(terms, -2))

        return convert

    def _constraint_error(self, x: Tensor) -> Tensor:
        return torch.maximum(*map(rank_error, self.factors(x)))

    def _random(self, shape: tuple[int, ...], dtype: torch.dtype, **options: Any) -> Tensor:
        # The entries of L Rᴴ then have variance 1.
        return self.projx(torch.randn(shape, dtype=dtype, **options) / shape[-1] ** 0.25)

    def _check_shape(self, shape: Sequence[int], name: str) -> Verdict:
        if len(shape) >= 2 and shape[-1] <= min(self.rows, shape[-2] - self.rows):
            return True, None
        return False, (
            f"{self!r} takes torch.cat([L, R], -2), of shape ({self.rows} + n, rank) with the rank at most "
            f"{self.rows} and n, but {name} has shape {tuple(shape)}"
        )
