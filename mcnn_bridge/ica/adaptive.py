"""The default: maximum likelihood, with each source's density fitted to it.

A rotation of the white mixtures by kurtosis comes first, since it has no false optima and needs no densities.
The likelihood then drops the demand that the outputs be exactly uncorrelated, which finite sources never are.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from .._linalg import squared_modulus
from ..manifolds import ComplexEuclid
from ..solvers import minimize

_FREE = ComplexEuclid()
_ROTATIONS, _ROTATED = 50, 0.03
# The densities are fitted again while the likelihood moves the outputs by more than this.
_FITS, _SETTLED = 10, 0.1
# The peaked densities are exp(−√(abs(y)² + tip)): one sharp, as for speech, and one round.
_TIPS = (0.02, 0.7)
# A source of constant modulus would get an infinitely sharp density.
_LEAST_SPREAD = 0.01


def _outer(a: Tensor, b: Tensor) -> Tensor:
    return a @ b.mH / a.shape[-1]


def _rotation(z: Tensor) -> tuple[Tensor, Tensor]:
    """The unitary matrices that make the kurtoses extreme, by their fixed-point iteration, and its steps."""
    # This start turns with the data, so the answer does not depend on how the sources were mixed.
    w = torch.linalg.eigh(_outer(z * squared_modulus(z).sum(1, True), z)).eigenvectors.mH.resolve_conj()
    pseudo, answer = _outer(z.conj(), z), w.clone()
    running, nit = torch.arange(len(z), device=z.device), torch.zeros(len(z), dtype=torch.long, device=z.device)
    last, going = z.real.new_zeros(len(z)), torch.ones_like(nit, dtype=torch.bool)
    for _ in range(_ROTATIONS):
        y, paired = w @ z, w.conj() @ pseudo
        noncircular = (paired * w.conj()).sum(2, True).conj() * paired
        left, _, right = torch.linalg.svd(_outer(y.mul_(squared_modulus(y)), z) - 2 * w - noncircular)
        before, w = w, torch.where(going[:, None, None], left @ right, w)
        answer[running], nit[running] = w, nit[running] + going
        change = (1 - squared_modulus((w * before.conj()).sum(2))).relu().amax(1).sqrt()
        # Near a saddle the change is small too, but it grows.
        going, last = going & ((change > _ROTATED) | (change > last)), change
        if 2 * going.sum() <= len(going):
            running, w, z, pseudo, last, going = (each[going] for each in (running, w, z, pseudo, last, going))
        if not len(running):
            break
    return answer, nit


class _Densities(NamedTuple):
    """−log q(y) = gaussian · s / 2 + flat · s² / 4 + peaked · √(s + tip), where s = abs(y)². Each is (B, n, 1)."""

    gaussian: Tensor
    flat: Tensor
    peaked: Tensor
    tip: Tensor
    #: The mean curvature of that, over a Gaussian's. It is larger the less Gaussian the source.
    curvature: Tensor

    @classmethod
    def fit(cls, y: Tensor) -> "_Densities":
        """By score matching, for outputs of variance 1. Each gets the one extra term that gains the most."""
        parts, square = 1 + y.is_complex(), squared_modulus(y)
        kurtosis = (power := square * square).mean(2, True)
        # A term's weight is its mean slope over its variance, once its part along y is taken out.
        slope = (1 - kurtosis + 2 / parts).relu()
        flat = slope / (power.mul_(square).mean(2, True) - kurtosis**2).clamp(min=_LEAST_SPREAD)
        best = cls(1 - flat * kurtosis, flat, 0 * flat, 1 + 0 * flat, 1 + flat * slope)
        for tip in _TIPS:
            soft = (square + tip).rsqrt_()
            first, second, third = (torch.mul(power if k else square, soft, out=power).mean(2, True) for k in range(3))
            slope = (soft.mean(2, True) - first - third / parts).relu()
            # The cap keeps the Gaussian term from turning negative, and so the likelihood bounded.
            peaked = torch.minimum(slope / (second - first**2).clamp(min=_LEAST_SPREAD), 1 / first)
            other = cls(1 - peaked * first, 0 * flat, peaked, tip + 0 * flat, 1 + peaked * slope)
            best = cls(
                *(torch.where(other.curvature > best.curvature, *pair) for pair in zip(other, best, strict=True))
            )
        return best


class _Coordinates(NamedTuple):
    """W = I + own ∘ E + other ∘ Eᴴ, chosen so that the Hessian in E is near the identity."""

    own: Tensor
    other: Tensor

    @classmethod
    def given(cls, curvature: Tensor) -> "_Coordinates":
        # Between independent sources, only Wᵢⱼ and Wⱼᵢ are coupled, by [[hᵢ, 1], [1, hⱼ]]. This is its inverse root.
        h = curvature + 0.02
        delta = (h * h.mT - 1).sqrt()
        divisor = delta * (h + h.mT + 2 * delta).sqrt()
        return cls((h.mT + delta) / divisor, -1 / divisor)

    def scaled(self, matrices: Tensor) -> Tensor:
        return self.own * matrices + self.other * matrices.mH

    def unmixing(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        # The unknown is I + E, which gives the solver's relative tolerance a scale. It is complex for real sources too.
        identity = torch.eye(x.shape[-1], dtype=dtype, device=x.device)
        return identity + self.scaled((x if dtype.is_complex else x.real) - identity)


def _negative_log_likelihood(
    x: Tensor, z: Tensor, own: Tensor, other: Tensor, gaussian: Tensor, flat: Tensor, peaked: Tensor, tip: Tensor
) -> tuple[Tensor, Tensor]:
    coordinates = _Coordinates(own, other)
    y = (w := coordinates.unmixing(x, z.dtype)) @ z
    square = squared_modulus(y)
    root = (square + tip).sqrt_()
    value = gaussian / 2 * square.mean(2, True) + peaked * root.mean(2, True)
    value += flat / 4 * square.square().mean(2, True)
    by_w = _outer(y.mul_(square.mul_(flat).addcdiv_(peaked, root).add_(gaussian)), z)
    gradient = by_w - torch.linalg.inv_ex(w).inverse.mH
    return value.sum((1, 2)) - torch.linalg.slogdet(w).logabsdet, coordinates.scaled(gradient)


def maximise_likelihood(z: Tensor, tol: float, max_iter: int) -> tuple[Tensor, ...]:
    """For white mixtures: the unmixing matrices, whether each converged, and its steps."""
    w, nit = _rotation(z)
    running, converged = torch.arange(len(z), device=z.device), torch.zeros_like(nit, dtype=torch.bool)
    identity = torch.eye(z.shape[1], dtype=z.dtype, device=z.device)
    for _ in range(_FITS):
        *terms, curvature = _Densities.fit(y := w[running] @ z)
        coordinates, start = _Coordinates.given(curvature), identity.expand(len(y), -1, -1)
        args = (y, *coordinates, *terms)
        found = minimize(_negative_log_likelihood, start, _FREE, args=args, grad=True, tol=tol, max_iter=max_iter)
        moved = (step := coordinates.unmixing(found.x, z.dtype)) @ w[running]
        w[running] = moved / torch.linalg.vector_norm(moved, dim=2, keepdim=True)
        unsettled = (step * (1 - identity)).abs().amax((1, 2)) > _SETTLED
        converged[running], nit[running] = found.success & ~unsettled, nit[running] + found.nit
        running, z = running[unsettled], z[unsettled]
        if not len(running):
            break
    return w, converged, nit
