"""Geodesics from the identity among invertible matrices, under the right-invariant metric."""

import torch
from torch import Tensor

from .._arrays import in_precision
from .._linalg import DERIVATIVE_ORDERS, as_real, matrix_exp, real_norm

# Newton's method forms a Jacobian with up to 4n⁴ entries.
_MAX_SIDE = 32
_MAX_SHOTS, _MAX_MOVE, _DIFFERENCE = 60, 0.5, 1e-5


def flow(a: Tensor) -> Tensor:
    """The end of the geodesic with velocity A: exp(A − Aᴴ) exp(Aᴴ)."""
    return matrix_exp(a - a.mH) @ matrix_exp(a.mH)


def logarithm(target: Tensor) -> Tensor:
    """The velocity whose `flow` is `target`, or an error where no short one is found. It is differentiable."""
    if target.shape[-1] > _MAX_SIDE:
        raise ValueError(f"logmap and dist take sides of up to {_MAX_SIDE}, got {target.shape[-1]}; use norm(x, y - x)")
    goal = in_precision(target, torch.float64)
    with torch.no_grad():
        a = torch.zeros_like(goal)
        for _ in range(_MAX_SHOTS):
            inverse = _inverse_jacobian(a)
            size = real_norm(move := _correction(a, goal, inverse), 2, keepdim=True)
            if not (size > 1e-9).any():
                break
            a = a + move * (_MAX_MOVE / size.clamp(min=_MAX_MOVE))
        if not ((size <= 1e-9).all() and (real_norm(a, 2) <= _detour(goal) + 1e-8).all()):
            raise RuntimeError(
                "logmap found no shortest geodesic. The points are too far apart, or not finite, or real with "
                "determinants of opposite sign; pass nearer points"
            )
    # Further steps leave the value where it is, and give autograd its derivatives.
    for _ in range(DERIVATIVE_ORDERS):
        a = a + _correction(a, goal, inverse)
    return a.to(target.dtype)


def _coordinates(a: Tensor) -> Tensor:
    return as_real(a).flatten(-3)


def _matrices(coordinates: Tensor, like: Tensor) -> Tensor:
    parts = coordinates.unflatten(-1, (*like.shape[-2:], -1))
    return torch.complex(*parts.unbind(-1)) if like.is_complex() else parts.squeeze(-1)


def _miss(start: Tensor, end: Tensor) -> Tensor:
    """Nearly log(end start⁻¹), by Cayley's transform."""
    return _coordinates(2 * (end - start) @ torch.linalg.inv_ex(end + start).inverse)


def _inverse_jacobian(a: Tensor) -> Tensor:
    basis = _matrices(_DIFFERENCE * torch.eye(_coordinates(a).shape[-1], dtype=a.real.dtype, device=a.device), a)
    columns = _miss(flow(a.unsqueeze(-3) - basis), flow(a.unsqueeze(-3) + basis)) / (2 * _DIFFERENCE)
    return torch.linalg.inv_ex(columns.mT).inverse


def _correction(a: Tensor, goal: Tensor, inverse: Tensor) -> Tensor:
    return _matrices((inverse @ _miss(flow(a), goal).unsqueeze(-1)).squeeze(-1), a)


def _detour(goal: Tensor) -> Tensor:
    """The length of the path that first stretches and then turns. No shortest geodesic is longer."""
    left, stretches, right = torch.linalg.svd(goal)
    return stretches.log().norm(dim=-1) + torch.linalg.eigvals(left @ right).angle().norm(dim=-1)
