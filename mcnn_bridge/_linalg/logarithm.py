"""Logarithms of positive definite and of unitary matrices, with derivatives that hold at repeated eigenvalues."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._arrays import in_precision
from .constants import identity_like
from .exponential import matrix_exp
from .hermitian import Lyapunov, cholesky, eigh, hermitian_part, is_finite
from .polar import polar_factor
from .real import is_untracked

# After four square roots a condition number of 1e16 is 10, where Gauss's rule with 14 nodes is exact to rounding.
_ROOTS = 4
_NODES, _WEIGHTS = (each.tolist() for each in np.polynomial.legendre.leggauss(14))
#: Newton's steps from a solution leave its value where it is, and each makes one more order of derivative right.
DERIVATIVE_ORDERS = 3


def gram_log(c: Tensor) -> Tensor:
    """log(CCᴴ) for a square C. Forming CCᴴ would lose its small eigenvalues."""
    return _GramLog.apply(c)[0]


class _GramLog(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(c: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        finite = is_finite(c)
        vectors, values, _ = torch.linalg.svd(torch.where(finite, c, 0))
        logs = torch.where(finite, 2 * values.log().unsqueeze(-2), math.nan)
        return (vectors * logs) @ vectors.mH, logs, vectors

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor], output: tuple[Tensor, ...]) -> None:
        ctx.mark_non_differentiable(*output[1:])
        ctx.save_for_backward(*inputs, *output[1:])
        ctx.save_for_forward(*inputs, *output[1:])

    @staticmethod
    def backward(ctx: Any, *grad: Tensor) -> Tensor:
        c, logs, vectors = ctx.saved_tensors
        return _log_differential(c, logs, vectors, grad[0] + grad[0].mH) @ c

    @staticmethod
    def jvp(ctx: Any, *changes: Tensor) -> tuple[Tensor, None, None]:
        c, logs, vectors = ctx.saved_tensors
        half = changes[0] @ c.mH
        return _log_differential(c, logs, vectors, half + half.mH), None, None


def _log_differential(c: Tensor, logs: Tensor, vectors: Tensor, change: Tensor) -> Tensor:
    """The derivative of log at CCᴴ along `change`. The map is its own adjoint."""
    if is_untracked(c):
        # Daleckii and Krein: in the eigenbasis, multiply by the divided differences of the logarithm.
        half = (logs - logs.mT) / 2
        differences = torch.where(half == 0, 1, half / half.sinh()) * (-(logs + logs.mT) / 2).exp()
        return vectors @ (vectors.mH @ change @ vectors * differences) @ vectors.mH
    # The eigenvectors have no derivative, so a higher one goes through log A = 2 log √A, and then through
    # the derivative near the identity, ∫ (I + t(A − I))⁻¹ E (I + t(A − I))⁻¹ dt over [0, 1].
    scale = (-(logs[..., :1] + logs[..., -1:]) / 4).exp()
    c, change = c * scale, change * scale**2
    for _ in range(_ROOTS):
        root = c @ polar_factor(c).mH
        c, change = cholesky(root), 2 * Lyapunov.apply(root, change)
    t, weights = (scale.new_tensor(each).view(-1, *[1] * change.dim()) for each in (_NODES, _WEIGHTS))
    inverses = torch.linalg.inv_ex(((1 - t) * identity_like(root) + (1 + t) * root) / 2).inverse
    return (weights / 2 * inverses @ change @ inverses).sum(0)


def unitary_eig(m: Tensor, rounding: float) -> tuple[Tensor, Tensor]:
    """The ascending angles and orthonormal eigenvectors of finite unitary matrices.

    The angles are in (−π, π], but one within `rounding` of −π counts as π, so that a repeated −1 has one angle.
    """
    # Cayley's transform is Hermitian. It needs −1 far from the eigenvalues, which are among ±acos of these.
    known = eigh(hermitian_part(m))[0].clamp(-1, 1).acos().flip(-1)
    ends = torch.cat([-known[..., :1], known, 2 * math.pi - known[..., -1:]], -1)
    width, place = ends.diff().max(-1, keepdim=True)
    turn = ends.gather(-1, place) + width / 2 - math.pi
    turned, identity = m * torch.exp(-1j * turn).unsqueeze(-1), identity_like(m)
    tangents, vectors = eigh(1j * torch.linalg.solve_ex(identity + turned, identity - turned).result)
    angles = math.pi + rounding - (math.pi + rounding - 2 * tangents.atan() - turn).remainder(2 * math.pi)
    angles, order = angles.sort()
    return angles, vectors.take_along_dim(order.unsqueeze(-2), -1)


def exp_differences(angles: Tensor) -> Tensor:
    """In the eigenbasis of Ω, with eigenvalues i · `angles`, the derivative of exp multiplies entries by these."""
    first, second = angles.unsqueeze(-1), angles.unsqueeze(-2)
    return torch.exp(0.5j * (first + second)) * torch.sinc((first - second) / (2 * math.pi))


def unitary_log(m: Tensor, traceless: bool = False) -> Tensor:
    """The skew-Hermitian Ω of least norm with exp(Ω) = M; if `traceless`, the least among those of trace 0."""
    finite, rounding = is_finite(m), 100 * torch.finfo(m.dtype).eps
    goal = torch.where(finite, in_precision(m, torch.float64), identity_like(m))
    angles, vectors = unitary_eig(goal.detach(), rounding)
    if traceless:
        # The angles add up to a whole number of turns, which the largest or the smallest give back.
        turns = (angles.sum(-1, keepdim=True) / (2 * math.pi)).round()
        place = torch.arange(m.shape[-1], device=m.device)
        angles = angles + 2 * math.pi * ((place < -turns).double() - (place.flip(0) < turns).double())
    omega = (vectors * (1j * angles).unsqueeze(-2)) @ vectors.mH
    if not is_untracked(m):
        differences = exp_differences(angles)
        # Where two angles are a turn apart the logarithm jumps, and has no derivative.
        inverse = torch.where(differences.abs() > 1e-7, 1 / differences, 0)
        for _ in range(DERIVATIVE_ORDERS):
            move = vectors @ (vectors.mH @ (goal - matrix_exp(omega)) @ vectors * inverse) @ vectors.mH
            omega = omega + (move - move.detach())
    return torch.where(finite, omega.to(m.dtype), math.nan)
