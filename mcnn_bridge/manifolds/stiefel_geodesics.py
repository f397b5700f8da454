"""Geodesics of the Stiefel manifold under the embedded metric. Every step is differentiable."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from .._linalg import matrix_exp, polar_factor, real_norm

_MAX_SHOTS = 300
# How many points of the geodesic a miss is carried back through.
_STATIONS = 8
# After this many square roots, a unitary matrix turns by at most π/16, where eleven terms of arcsin suffice.
_ROOTS = 4
_ARCSIN = [math.comb(2 * k, k) / (4**k * (2 * k + 1)) for k in range(11)]


def exponential(x: Tensor, u: Tensor) -> Tensor:
    """The end of the geodesic from X with tangent velocity U."""
    if x.shape[-2] < x.shape[-1]:
        return exponential(x.mT, u.mT).mT
    # Rounding in the matrix exponential grows with the step; the polar factor removes its normal part.
    return polar_factor(_geodesic(x, u, 1)[-1])


def _geodesic(x: Tensor, u: Tensor, count: int) -> list[Tensor]:
    """`count` evenly spaced points, the last at time 1.

    With A = XᴴU, the point at time t is [X U] exp(t [[A, −UᴴU], [I, A]]) [I; 0] exp(−tA)
    (Edelman, Arias and Smith, 1998).
    """
    side, u = x.shape[-1], u / count
    turn = x.mH @ u
    # Dividing U by its size balances the two off-diagonal blocks.
    size = u.detach().abs().square().sum(-2, keepdim=True).amax(-1, keepdim=True).sqrt().clamp(min=1)
    identity = torch.eye(side, dtype=x.dtype, device=x.device)
    flow = torch.cat([torch.cat([turn, -u.mH @ u / size], -1), torch.cat([size * identity, turn], -1)], -2)
    advance, unwind = matrix_exp(flow), matrix_exp(-turn)
    frame, weights = torch.cat([x, u / size], -1), advance[..., :side] @ unwind
    points = [frame @ weights]
    for _ in range(count - 1):
        weights = advance @ weights @ unwind
        points.append(frame @ weights)
    return points


def logarithm(x: Tensor, y: Tensor, proju: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """The velocity of a geodesic from X to Y, or an error where none is found."""
    if x.shape[-2] < x.shape[-1]:
        return logarithm(x.mT, y.mT, proju).mT
    eps = torch.finfo(x.dtype).eps
    if x.shape[-2] == x.shape[-1]:
        u, settled = x @ _unitary_log(x.mH @ y), torch.ones(x.shape[:-2], dtype=torch.bool, device=x.device)
    else:
        u, settled = _shoot(x, y, proju, tolerance=16 * eps * math.sqrt(x.shape[-1]))
    # The bound admits points that are on the manifold to single precision only.
    miss = (exponential(x.detach(), u.detach()) - y.detach()).abs().amax((-2, -1))
    failed = ~(settled & (miss < 1e-4))
    if failed.any():
        raise RuntimeError(
            f"The Stiefel logarithm did not converge for {int(failed.sum())} of {failed.numel()} pairs of points: "
            "they are too far apart, or off the manifold. The chordal distance "
            "torch.linalg.matrix_norm(x - y) is defined for every pair."
        )
    return u


def _unitary_log(m: Tensor) -> Tensor:
    identity = torch.eye(m.shape[-1], dtype=m.dtype, device=m.device)
    for _ in range(_ROOTS):
        m = polar_factor(identity + m)
    sine = (m - m.mH) / 2
    square, series = -sine @ sine, _ARCSIN[-1] * identity
    for coefficient in reversed(_ARCSIN[:-1]):
        series = coefficient * identity + square @ series
    return 2**_ROOTS * sine @ series


def _shoot(x: Tensor, y: Tensor, proju: Callable[[Tensor, Tensor], Tensor], tolerance: float) -> tuple[Tensor, Tensor]:
    """Aim at Y, carry the miss back along the geodesic, and add it to the velocity, until it vanishes."""
    u = proju(x, y - x)
    size = torch.full_like(x.detach().real[..., 0, 0], math.inf)
    settled = size < 0
    for _ in range(_MAX_SHOTS):
        stations = _geodesic(x, u, _STATIONS)
        miss = y - stations[-1]
        for station in reversed(stations):
            miss = proju(station, miss)
        u = proju(x, u + miss)
        before, size = size, real_norm(miss.detach(), 2)
        # The miss ends at a floor of rounding errors, which depends on the pair.
        settled |= (size <= tolerance) | ((size >= before) & (size < 100 * tolerance))
        if (settled | size.isnan()).all():
            break
    return u, settled
