"""The matrix exponential, to full accuracy and in bounded time."""

import cmath
import math

import torch
from torch import Tensor


def matrix_exp(a: Tensor) -> Tensor:
    """exp(A). A non-finite matrix gives NaN."""
    # torch's scaling loop does not end on a non-finite matrix.
    finite = a.detach().sum((-2, -1), keepdim=True).isfinite()
    # torch's low-degree approximants for small norms lose digits; a shift selects the full one.
    shift, undo = (1j, cmath.exp(-1j)) if a.is_complex() else (1, math.exp(-1))
    shifted = torch.where(finite, a, 0).add(torch.eye(a.shape[-1], dtype=a.dtype, device=a.device), alpha=shift)
    return torch.where(finite, torch.linalg.matrix_exp(shifted.contiguous()) * undo, math.nan)
