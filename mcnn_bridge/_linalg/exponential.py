"""The matrix exponential, to full accuracy and in bounded time."""

import cmath
import math

import torch
from torch import Tensor

from .constants import identity_like
from .hermitian import is_finite


def matrix_exp(a: Tensor) -> Tensor:
    """exp(A). A non-finite matrix gives NaN."""
    # torch's scaling loop does not end on a non-finite matrix.
    finite = is_finite(a)
    # torch's low-degree approximants for small norms lose digits; a shift selects the full one.
    shift, undo = (1j, cmath.exp(-1j)) if a.is_complex() else (1, math.exp(-1))
    shifted = torch.where(finite, a, 0).add(identity_like(a), alpha=shift)
    return torch.where(finite, torch.linalg.matrix_exp(shifted.contiguous()) * undo, math.nan)
