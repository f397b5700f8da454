"""Geodesics of the Stiefel manifold under the embedded metric. Every step is differentiable."""

import torch
from torch import Tensor

from .._linalg import DERIVATIVE_ORDERS, identity_like, is_finite, is_untracked, matrix_exp, polar_factor, unitary_log
from .stiefel_shooting import connect, tangent_part

# Points that are on the manifold to single precision stay far below this.
_MAX_MISS = 1e-3


def exponential(x: Tensor, u: Tensor) -> Tensor:
    """The end of the geodesic from X with tangent velocity U.

    With A = XᴴU, it is [X U] exp([[A, −UᴴU], [I, A]]) [I; 0] exp(−A) (Edelman, Arias and Smith, 1998).
    """
    if x.shape[-2] < x.shape[-1]:
        return exponential(x.mT, u.mT).mT
    turn = x.mH @ u
    # Dividing U by its size balances the two off-diagonal blocks.
    size = u.detach().abs().square().sum(-2, keepdim=True).amax(-1, keepdim=True).sqrt().clamp(min=1)
    flow = torch.cat([torch.cat([turn, -u.mH @ u / size], -1), torch.cat([size * identity_like(x), turn], -1)], -2)
    weights = matrix_exp(flow)[..., : x.shape[-1]] @ matrix_exp(-turn)
    # Rounding in the matrix exponential grows with the step; the polar factor removes its normal part.
    return polar_factor(torch.cat([x, u / size], -1) @ weights)


def logarithm(x: Tensor, y: Tensor, traceless: bool = False) -> Tensor:
    """The velocity of a geodesic from X to Y. For square ones it may be asked to keep the determinant."""
    if x.shape[-2] < x.shape[-1]:
        return logarithm(x.mT, y.mT).mT
    for point in (x.detach(), y.detach()):
        if ((point.mH @ point - identity_like(x)).abs() > _MAX_MISS).logical_and(is_finite(point)).any():
            raise ValueError("logmap and dist take orthonormal matrices, but one is off the manifold; call projx first")
    if x.shape[-2] == x.shape[-1]:
        return x @ unitary_log(x.mH @ y, traceless)
    finite, stand_in = is_finite(x) & is_finite(y), torch.eye(*x.shape[-2:], dtype=x.dtype, device=x.device)
    start, end = (torch.where(finite, point, stand_in).to(torch.complex128) for point in (x, y))
    if not x.numel():
        return y - x
    u, correction = connect(polar_factor(start.detach()), polar_factor(end.detach()))
    if not is_untracked(x, y):
        for _ in range(DERIVATIVE_ORDERS):
            u = tangent_part(start, u)
            u = u + correction(end - exponential(start, u))
    return torch.where(finite, tangent_part(start, u).to(x.dtype), torch.nan)
