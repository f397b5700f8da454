"""Hermitian matrices: their decompositions, and functions whose derivatives hold at repeated eigenvalues."""

import math
from typing import Any

import torch
from torch import Tensor

from .._arrays import in_precision
from .constants import constant, identity_like
from .real import is_untracked

# CUDA's batched solver fails above about 32,000 matrices.
_MAX_BATCH = 1 << 14


def hermitian_part(a: Tensor) -> Tensor:
    return (a + a.mH) * constant(0.5, a.dtype)


def is_finite(a: Tensor) -> Tensor:
    """Whether each matrix is finite, shaped to broadcast. LAPACK may raise or never return on one that is not."""
    return (a.detach() * 0).sum((-2, -1), keepdim=True) == 0


def eigh(a: Tensor) -> tuple[Tensor, Tensor]:
    """The ascending eigenvalues and the eigenvectors of finite matrices, on any device and for any batch."""
    if a.is_cpu or a.dim() == 2:
        return torch.linalg.eigh(a)
    # In complex64, CUDA's batched solver can return vectors that are not orthonormal (pytorch/pytorch#192483).
    flat = (a.to(torch.complex128) if a.is_complex() else a).flatten(0, -3)
    values, vectors = map(torch.cat, zip(*map(torch.linalg.eigh, flat.split(_MAX_BATCH)), strict=True))
    return in_precision(values, a.dtype.to_real()).view(a.shape[:-1]), vectors.to(a.dtype).reshape(a.shape)


def cholesky(a: Tensor) -> Tensor:
    """The lower factor L of A = LLᴴ, or NaN for a matrix that is not positive definite."""
    factor, failed = torch.linalg.cholesky_ex(a)
    if a.is_cpu and is_untracked(a) and not failed.any():
        return factor
    return torch.where(failed[..., None, None] == 0, factor, math.nan)


def is_singular(a: Tensor) -> Tensor:
    """Whether each matrix fails to be positive definite by more than its rounding, whatever the units of its rows."""
    a = a.detach()
    # Rounding leaves a singular matrix with an eigenvalue of a few eps, or of more if its entries all round alike.
    margin = (4 + a.shape[-1] / 2) * torch.finfo(a.dtype).eps
    return torch.linalg.cholesky_ex(a - margin * a * identity_like(a)).info[..., None, None] != 0


class Lyapunov(torch.autograd.Function):
    """The Ω with HΩ + ΩH = C, for a positive definite H."""

    generate_vmap_rule = True

    @staticmethod
    def forward(h: Tensor, c: Tensor) -> Tensor:
        values, vectors = eigh(torch.where(is_finite(h), h, 0))
        sums = values.unsqueeze(-1) + values.unsqueeze(-2)
        return vectors @ (vectors.mH @ c @ vectors / sums) @ vectors.mH

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
        ctx.save_for_backward(inputs[0], output)
        ctx.save_for_forward(inputs[0], output)

    @staticmethod
    def backward(ctx: Any, *grad: Tensor) -> tuple[Tensor, Tensor]:
        h, omega = ctx.saved_tensors
        solved = Lyapunov.apply(h, grad[0])
        return -(solved @ omega.mH + omega.mH @ solved), solved

    @staticmethod
    def jvp(ctx: Any, *changes: Tensor) -> Tensor:
        (h, omega), (h_change, c_change) = ctx.saved_tensors, changes
        return Lyapunov.apply(h, c_change - h_change @ omega - omega @ h_change)
