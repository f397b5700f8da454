"""The default: maximum likelihood, with each source's density fitted to it.

It starts from a rotation of the white mixtures, and drops the demand that the outputs be exactly uncorrelated,
which finite sources never are.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ..manifolds import ComplexEuclid
from ..solvers import minimize, until_done
from . import densities
from .rotation import mean_outer, rotate

_FREE = ComplexEuclid()
# The densities are fitted again while the likelihood moves the outputs by more than this.
_FITS, _SETTLED = 10, 0.1


class _Coordinates(NamedTuple):
    """W = I + own ∘ E + other ∘ Eᴴ, chosen so that the Hessian in E is near the identity."""

    own: Tensor
    other: Tensor

    @classmethod
    def given(cls, curvature: Tensor, skewed: Tensor) -> "_Coordinates":
        # Between independent sources, only Wᵢⱼ and Wⱼᵢ are coupled, by [[hᵢ, 1], [1, hⱼ]]. This is its inverse root.
        h = curvature + 0.02
        delta = (h * h.mT - 1).sqrt()
        divisor = delta * (h + h.mT + 2 * delta).sqrt()
        # A skewed source keeps its scale: the fitted cubic term can open a deeper well far outside the data.
        free = ~torch.diag_embed(skewed.squeeze(2))
        return cls(free * (h.mT + delta) / divisor, free / -divisor)

    def scaled(self, matrices: Tensor) -> Tensor:
        result = self.own * matrices + self.other * matrices.mH
        if result.is_complex():
            # A source's phase hardly changes the likelihood, so leaving it free would only slow the solver.
            result.imag.diagonal(0, 1, 2).zero_()
        return result

    def unmixing(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        # The unknown is I + E, which gives the solver's relative tolerance a scale. It is complex for real sources too.
        identity = torch.eye(x.shape[-1], dtype=dtype, device=x.device)
        return identity + self.scaled((x if dtype.is_complex else x.real) - identity)


def _negative_log_likelihood(x: Tensor, z: Tensor, own: Tensor, other: Tensor, *terms: Tensor) -> tuple[Tensor, Tensor]:
    coordinates = _Coordinates(own, other)
    w = coordinates.unmixing(x, z.dtype)
    value, score = densities.Densities(*terms).cost_and_score(w @ z)
    gradient = mean_outer(score, z) - torch.linalg.inv_ex(w).inverse.mH
    return value.sum((1, 2)) - torch.linalg.slogdet(w).logabsdet, coordinates.scaled(gradient)


def maximise_likelihood(z: Tensor, tol: float, max_iter: int) -> tuple[Tensor, ...]:
    """For white mixtures: the unmixing matrices, whether each converged, and its steps."""
    identity = torch.eye(z.shape[1], dtype=z.dtype, device=z.device)

    def fit(w: Tensor, converged: Tensor, nit: Tensor, z: Tensor) -> tuple[tuple[Tensor, ...], Tensor]:
        if z.is_complex():
            # A source that is not circular is turned to lie along the real axis.
            w = w * torch.exp(-0.5j * (w @ z).square_().mean(2, True).angle())
        terms, curvature = densities.fit(y := w @ z)
        coordinates, start = _Coordinates.given(curvature, terms.skew != 0), identity.expand(len(y), -1, -1)
        args = (y, *coordinates, *terms)
        found = minimize(
            _negative_log_likelihood, start, _FREE, args=args, grad=True, confirm=False, tol=tol, max_iter=max_iter
        )
        moved = (step := coordinates.unmixing(found.x, z.dtype)) @ w
        settled = (step * (1 - identity)).abs().amax((1, 2)) <= _SETTLED
        moved = moved / torch.linalg.vector_norm(moved, dim=2, keepdim=True)
        return (moved, found.success & settled, nit + found.nit), settled

    w, nit = rotate(z)
    return tuple(until_done(fit, (w, torch.zeros_like(nit, dtype=torch.bool), nit), (z,), _FITS)[0])
