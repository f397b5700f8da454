"""Positive matrices whose rows and columns add up to 1, under Fisher's metric Σ U V / X.

It stands in for geoopt's BirkhoffPolytope, whose `projx` keeps negative entries, whose `proju` is no projection, and
whose `inner` is n times too small for its gradient.
"""

import torch
from torch import Tensor

from .._linalg import identity_like
from .base import Manifold
from .interface import REAL, check_square

# A zero becomes this share of the largest entry. Far below it, Sinkhorn's scaling is slow.
_LEAST_ENTRY = 1e-2
# It is also slow near a permutation, so it ends after so many sweeps.
_SWEEPS = 1000


class DoublyStochastic(Manifold):
    ndim = 2
    dtypes = REAL
    _check_shape = check_square

    def dim(self, x: Tensor) -> int:
        return (x.shape[-1] - 1) ** 2

    def projx(self, x: Tensor) -> Tensor:
        """Sinkhorn's scaling of the moduli."""
        largest = x.abs().amax((-2, -1), keepdim=True)
        return _balanced(torch.where(x == 0, _LEAST_ENTRY * largest + (largest == 0), x.abs()))

    def proju(self, x: Tensor, u: Tensor) -> Tensor:
        """U less X times a term for each row and one for each column."""
        rows, columns = u.sum(-1, keepdim=True), u.sum(-2).unsqueeze(-1)
        # The terms share a free constant. Adding 1 / n to each entry of the system fixes it.
        system = identity_like(x) - x @ x.mT + 1 / x.shape[-1]
        by_row = torch.linalg.solve_ex(system, rows - x @ columns).result
        return u - x * (by_row + (columns - x.mT @ by_row).mT)

    def inner(self, x: Tensor, u: Tensor, v: Tensor | None = None, *, keepdim: bool = False) -> Tensor:
        return (u * (u if v is None else v) / x).sum((-2, -1), keepdim=keepdim)

    def egrad2rgrad(self, x: Tensor, u: Tensor) -> Tensor:
        return self.proju(x, x * u)

    def retr(self, x: Tensor, u: Tensor) -> Tensor:
        # This factor is 1 + U / X to first order, and grows no faster, where a plain exponential would overflow.
        return _balanced(x * (u / x).asinh().exp())


def _balanced(x: Tensor) -> Tensor:
    for _ in range(_SWEEPS):
        x = x / x.sum(-1, keepdim=True)
        x = x / (sums := x.sum(-2, keepdim=True))
        if not ((sums - 1).abs() > 4 * torch.finfo(x.dtype).eps).any():
            break
    return x
