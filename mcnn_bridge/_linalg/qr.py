"""The Q of Y = QR with R's diagonal positive, which leaves an orthonormal Y where it is."""

import torch
from torch import Tensor

from .._torch import is_transformed
from .constants import identity_like
from .products import largest_norm, outer_square
from .real import blurred, is_untracked, lift, real_norm, rescaled

# Cholesky-QR multiplies rounding errors by the condition number of YᴴY, so that must be shown to be small.
_MAX_EXCESS = 16
# Relative to the point. It bounds the condition number of X + U, and no line search goes so far.
_LONGEST_STEP = 3


def qr_factor(y: Tensor) -> Tensor:
    """Orthonormalise the columns of `y` (rows, if wide) in order."""
    if y.shape[-2] < y.shape[-1]:
        return qr_factor(y.mT).mT
    if is_untracked(y):
        columns = y.mH
        square = outer_square(columns, columns)
        identity = identity_like(y)
        excess = largest_norm(square - identity)
        if excess < 0.5 or (excess < _MAX_EXCESS and not torch.linalg.cholesky_ex(square - identity / 2).info.any()):
            factor = torch.linalg.cholesky_ex(square, upper=True).L
            return torch.linalg.solve_triangular(factor, y, upper=True, left=False)
    elif y.numel():
        # As for the polar factor, a matrix of lower rank gets the derivative of one nearby with the same Q.
        q = householder_factor(y.detach())
        heights = (q.conj() * y.detach()).sum(-2, keepdim=True).real
        dependent = heights <= 16 * torch.finfo(y.dtype).eps * real_norm(y.detach().mT, 1).unsqueeze(-2)
        y = y + q * (dependent * lift(y))
    return householder_factor(y)


def factor_after_step(x: Tensor, u: Tensor, polar: bool) -> Tensor:
    """An orthonormal factor of X + U for a tangent U, without reading anything from the device.

    If `polar`, one step of Halley's iteration comes first, and the result is the polar factor up to ‖U‖⁶.
    """
    if x.shape[-2] < x.shape[-1]:
        return factor_after_step(x.mT, u.mT, polar).mT
    y = x + u / (real_norm(u, 2, keepdim=True) / (_LONGEST_STEP * x.shape[-1] ** 0.5)).clamp(min=1)
    if polar:
        square, identity = y.mH @ y, identity_like(y)
        factor = torch.linalg.cholesky_ex(torch.add(identity, square, alpha=3), upper=True).L
        solved = torch.linalg.solve_triangular(factor, y, upper=True, left=False)
        y = torch.add(y, torch.linalg.solve_triangular(factor.mH, solved, upper=False, left=False), alpha=8)
    # Without Halley's step the conditioning may be such that one pass leaves more than rounding.
    for _ in range(1 if polar else 2):
        factor = torch.linalg.cholesky_ex(y.mH @ y, upper=True).L
        y = torch.linalg.solve_triangular(factor, y, upper=True, left=False)
    return y


def householder_factor(y: Tensor) -> Tensor:
    """`qr_factor` for a matrix of any conditioning."""
    if y.shape[-2] < y.shape[-1]:
        return householder_factor(y.mT).mT
    y = rescaled(y, 2)[0]
    # CUDA factors a batch one matrix at a time. Reflecting all at once takes about twenty calls a column.
    if not y.is_cpu and y.shape[:-2].numel() > 20 * y.shape[-1]:
        return _by_reflections(y)
    q, r = torch.linalg.qr(y)
    if y.is_cpu and not is_transformed() and not (r.diagonal(0, -2, -1).abs() > torch.finfo(y.dtype).tiny ** 0.5).all():
        q, r = torch.linalg.qr(blurred(y))
    return q * _phase(r.diagonal(0, -2, -1)).unsqueeze(-2)


def _phase(z: Tensor) -> Tensor:
    return torch.where(z == 0, 1, z).sgn()


def _by_reflections(y: Tensor) -> Tensor:
    """Householder's method: reflect the first column on to the first axis, and go on with the rest."""
    axis, reflections = torch.eye(y.shape[-2], 1, dtype=y.dtype, device=y.device), []
    while y.shape[-1]:
        column, first = y[..., :1], axis[: y.shape[-2]]
        length, phase = real_norm(column, 2, keepdim=True), _phase(y[..., :1, :1])
        normal = column + phase * torch.where(length == 0, 1, length) * first
        normal = normal / real_norm(normal, 2, keepdim=True)
        reflections.append((normal, -phase * first))
        y = (y - 2 * normal * (normal.mH @ y))[..., 1:, 1:]
    for normal, column in reversed(reflections):
        y = torch.cat([column, torch.nn.functional.pad(y, (0, 0, 1, 0))], -1)
        y = y - 2 * normal * (normal.mH @ y)
    return y
