"""The augmented Lagrangian of Powell, Hestenes and Rockafellar: one smooth cost from a problem's terms.

    merit = Σ λ g + ρ g² / 2,    g = clip(−λ / ρ, c − upper, c − lower)

Each term c has a multiplier λ and a penalty ρ. The derivative by c is λ + ρ g, which is also the next multiplier. One
cost is the term with λ = 1 and ρ = 0. The largest of several is the least level t above them all, so t is added and
they are bounded by it. The best t has a closed form: it makes their next multipliers add up to 1.
"""

from typing import NamedTuple

import torch
from torch import Tensor


class Merit(NamedTuple):
    """The tensors are (problems, terms), in double precision."""

    multipliers: Tensor
    penalties: Tensor
    #: −λ / ρ: the gap at which a term's weight is 0.
    slack: Tensor
    lower: Tensor
    upper: Tensor
    #: How many of the first terms lie under one level.
    levelled: int

    @classmethod
    def linear(cls, weights: Tensor) -> "Merit":
        """The weighted sum of the terms: the plain Lagrangian."""
        zeros = torch.zeros_like(weights)
        return cls(weights, zeros, zeros, zeros, zeros, 0)

    def __call__(self, terms: Tensor) -> tuple[Tensor, Tensor]:
        """The merit of each problem and its derivatives by the terms, in their precision."""
        value, weights = self._in_double(terms.double())
        return value.to(terms.dtype), weights.to(terms.dtype)

    def weights(self, terms: Tensor) -> Tensor:
        """The derivatives alone, in double precision."""
        return self._in_double(terms.double())[1]

    def _in_double(self, terms: Tensor) -> tuple[Tensor, Tensor]:
        if count := self.levelled:
            level = self._level(terms[:, :count])
            terms = (
                terms - level if count == terms.shape[1] else torch.cat([terms[:, :count] - level, terms[:, count:]], 1)
            )
        # torch.clamp would have no derivative where both bounds are equal.
        gaps = torch.minimum(torch.maximum(self.slack, terms - self.upper), terms - self.lower)
        weights = self.multipliers + self.penalties * gaps
        value = (gaps * (self.multipliers + weights)).sum(1) / 2
        return (value + level[:, 0] if count else value), weights

    def _level(self, costs: Tensor) -> Tensor:
        ends, order = (costs - self.slack[:, : self.levelled]).sort(1, descending=True)
        penalties, top = self.penalties.gather(1, order), ends[:, :1].detach()
        return top + (((penalties * (ends - top)).cumsum(1) - 1) / penalties.cumsum(1)).amax(1, keepdim=True)
