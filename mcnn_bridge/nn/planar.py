"""Real 2×2 matrices, one for each channel, acting on the pair (Re, Im) of an (N, C, …) tensor.

Such a matrix is the map z ↦ az + bz̄. In that form it takes a few of torch's vectorised complex kernels.
"""

import functools

import torch
from torch import Tensor

from .._linalg import is_transformed

# Row by row, a matrix's entries times this are (Re a, Im a, Re b, Im b). The transpose goes the other way.
_TO_PAIR = ((0.5, 0, 0.5, 0), (0, -0.5, 0, 0.5), (0, 0.5, 0, 0.5), (0.5, 0, -0.5, 0))


def _new_constants(dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
    with torch.inference_mode(False):
        return torch.tensor(_TO_PAIR, dtype=dtype, device=device), torch.eye(2, dtype=dtype, device=device)


_cached_constants = functools.cache(_new_constants)


def _constants(like: Tensor) -> tuple[Tensor, Tensor]:
    return (_new_constants if is_transformed() else _cached_constants)(like.dtype.to_real(), like.device)


def channel_sum(z: Tensor) -> Tensor:
    return z.sum((0, *range(2, z.dim())))


def per_channel(values: Tensor, like: Tensor) -> Tensor:
    return values.view(-1, *[1] * (like.dim() - 2))


def column(z: Tensor) -> Tensor:
    """Each number as the 2×1 matrix (Re, Im)."""
    return torch.view_as_real(z).unsqueeze(-1)


def outer_sum(g: Tensor, z: Tensor, conjugate: Tensor) -> Tensor:
    """Σ g zᵀ over each channel, given z̄ too."""
    pair = torch.view_as_real(torch.stack([channel_sum(g * conjugate), channel_sum(g * z)], -1))
    return (pair.view(-1, 4) @ _constants(z)[0].T).view(-1, 2, 2)


def as_pair(matrices: Tensor, like: Tensor) -> tuple[Tensor, ...]:
    """The a and b of each matrix, shaped to multiply `like`."""
    parts = matrices.reshape(-1, 4) @ _constants(matrices)[0]
    return torch.view_as_complex(parts.view(-1, *[1] * (like.dim() - 2), 2, 2)).unbind(-1)


def offset(matrices: Tensor, mean: Tensor, shift: Tensor, like: Tensor) -> Tensor:
    """shift − matrices · mean, shaped to add to `like`."""
    parts = torch.baddbmm(column(shift), matrices, column(mean), alpha=-1)
    return per_channel(torch.view_as_complex(parts.view(-1, 2)), like)


def inverse_root(covariance: Tensor, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """V^(−½) for V = covariance + εI, with δ = √det V and t = √(tr V + 2δ), each of shape (C, 1, 1)."""
    rr, ri, _, ii = covariance.view(-1, 4, 1, 1).unbind(1)
    trace, determinant = (rr + ii).relu() + eps, torch.addcmul(rr * ii, ri, ri, value=-1)
    # Rounding can leave a flat covariance with a negative eigenvalue, which is lifted to zero.
    kept = determinant.relu()
    delta = kept.add(trace, alpha=eps).sqrt()
    lifted = torch.addcdiv(trace, kept - determinant, trace) + delta
    t = (lifted + delta + eps).sqrt()
    return (lifted * _constants(covariance)[1] - covariance) / (delta * t), delta, t
