"""The Q of Y = QR with R's diagonal positive, which leaves an orthonormal Y where it is."""

import torch
from torch import Tensor

from .products import largest_norm, outer_square
from .real import is_untracked, rescaled

# Cholesky-QR multiplies rounding errors by the condition number of YᴴY, so that must be shown to be small.
_MAX_EXCESS = 16


def qr_factor(y: Tensor) -> Tensor:
    """Orthonormalise the columns of `y` (rows, if wide) in order."""
    if y.shape[-2] < y.shape[-1]:
        return qr_factor(y.mT).mT
    if is_untracked(y):
        columns = y.mH
        square = outer_square(columns, columns)
        identity = torch.eye(y.shape[-1], dtype=y.dtype, device=y.device)
        excess = largest_norm(square - identity)
        if excess < 0.5 or (excess < _MAX_EXCESS and not torch.linalg.cholesky_ex(square - identity / 2).info.any()):
            factor = torch.linalg.cholesky_ex(square, upper=True).L
            return torch.linalg.solve_triangular(factor, y, upper=True, left=False)
    return householder_factor(y)


def householder_factor(y: Tensor) -> Tensor:
    """`qr_factor` for a matrix of any conditioning."""
    if y.shape[-2] < y.shape[-1]:
        return householder_factor(y.mT).mT
    q, r = torch.linalg.qr(rescaled(y, 2)[0])
    diagonal = r.diagonal(0, -2, -1)
    return q * torch.where(diagonal == 0, 1, diagonal).sgn().unsqueeze(-2)
