"""The polar factor L Rᴴ of Y = L Σ Rᴴ, by the cheapest method that is accurate to rounding."""

import math
from typing import Any

import torch
from torch import Tensor

from .._arrays import in_precision
from .._torch import is_symbolic
from .constants import identity_like
from .hermitian import Lyapunov, eigh, is_singular
from .products import add_times_small, gram_excess, is_tall, largest_norm, outer_square
from .real import blurred, is_untracked, lift, rescaled
from .series import polar_by_series

# Working on the Gram matrix multiplies rounding errors by its condition number.
_MAX_CONDITION = 32
# Up to this many entries times the short side, one SVD costs less than the calls of a long series.
_SMALL_WORK = 16**3
# On longer columns of equal entries, the sums of an SVD in single precision leave an error of 1e-5 or more.
_LONG_SIDE = 1000


def polar_factor(y: Tensor) -> Tensor:
    """The nearest matrix with orthonormal columns (rows, if wide). A non-finite matrix gives NaN."""
    if is_untracked(y):
        return _polar(y)
    return _in_one_graph(y) if is_symbolic() else _Polar.apply(y)


def _in_one_graph(y: Tensor) -> Tensor:
    """With no branch on values. The first derivative comes from a change that is zero."""
    if y.shape[-2] < y.shape[-1]:
        return _in_one_graph(y.mT).mT
    finite = y.detach().isfinite().all(-1, keepdim=True).all(-2, keepdim=True)
    left, values, right = _svd(torch.where(finite, y.detach(), 0))
    values, change = values.unsqueeze(-2), (y - y.detach()) @ right.mH
    values = values + (values[..., -1:] <= torch.finfo(y.dtype).eps * values[..., :1]) * lift(y)
    along = left.mH @ change
    moved = left + left @ ((along - along.mH) / (values + values.mT)) + (change - left @ along) / values
    return moved @ right


def _polar(y: Tensor) -> Tensor:
    if y.dim() > 3:
        return _polar(y.flatten(0, -3)).reshape(y.shape)
    small = y.numel() * max(min(y.shape[-2:]), 8) <= _SMALL_WORK
    result = polar_by_series(y, short_only=small)
    if result is None:
        return _by_svd(y) if small else _by_eigenvalues(y)
    return result


def _by_eigenvalues(y: Tensor) -> Tensor:
    excess = gram_excess(y)
    # LAPACK may raise or never return on NaN, so such matrices are kept from it.
    finite = excess.diagonal(0, -2, -1).real.sum(-1).isfinite()
    values, vectors = eigh(excess if finite.all() else torch.where(finite[..., None, None], excess, 0))
    values += 1
    unfit = ~finite | (values[..., 0] * _MAX_CONDITION <= values[..., -1].clamp(min=1))
    if unfit.all():
        return _by_svd(y)
    # Expanding about the smallest eigenvalue keeps the eigenvectors' own rounding out of most of the result.
    roots = values.rsqrt().unsqueeze(-2)
    correction = outer_square(vectors * (roots - roots[..., :1]), vectors)
    result = add_times_small(y * roots[..., :1], y, correction)
    if unfit.any():
        result[unfit] = _by_svd(y[unfit])
    return _polished(result)


def _polished(q: Tensor) -> Tensor:
    """CUDA's Jacobi solvers leave 1.5e-5 of single precision, which one Newton step removes."""
    return q if q.is_cpu else add_times_small(q, q, gram_excess(q), -0.5)


def _svd(y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    try:
        return torch.linalg.svd(y, full_matrices=False)
    except torch.linalg.LinAlgError:
        return torch.linalg.svd(blurred(y), full_matrices=False)


def _by_svd(y: Tensor) -> Tensor:
    if not math.isfinite(largest_norm(y)):
        y, scale = rescaled(y, 2)
        finite = scale.isfinite()
        return torch.where(finite, _by_svd(torch.where(finite, y, 0)), math.nan)
    left, _, right = _svd(in_precision(y, torch.float64) if max(y.shape[-2:]) > _LONG_SIDE else y)
    return _polished((left @ right).to(y.dtype))


def _differential(y: Tensor, q: Tensor, change: Tensor) -> Tensor:
    """The derivative of the polar factor Q of Y along `change`. The map is its own adjoint."""
    if y.shape[-2] < y.shape[-1]:
        return _differential(y.mT, q.mT, change.mT).mT
    stretch, along = q.mH @ y, q.mH @ change
    # A matrix of lower rank has no derivative. It gets that of one nearby with the same factor, to train away from it.
    stretch = stretch + is_singular(stretch) * lift(y) * identity_like(stretch)
    result = q @ Lyapunov.apply(stretch, along - along.mH)
    if is_tall(y):
        result = result + (change - q @ along) @ torch.linalg.inv_ex(stretch).inverse
    return result


class _Polar(torch.autograd.Function):
    """Autograd through an SVD divides by differences of singular values, which are all 0 on the manifold."""

    @staticmethod
    def forward(y: Tensor) -> Tensor:
        return torch.empty_like(y) if y.is_meta or y.numel() == 0 else _polar(y).clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor], output: Tensor) -> None:
        ctx.save_for_backward(*inputs, output)
        ctx.save_for_forward(*inputs, output)

    @staticmethod
    def backward(ctx: Any, *change: Tensor) -> Tensor:
        y, q = ctx.saved_tensors
        return _differential(y, q, change[0])

    jvp = backward

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int], *args: Tensor) -> tuple[Tensor, int]:
        return _Polar.apply(args[0].movedim(in_dims[0], 0)), 0
