"""What the manifolds of fixed rank share: tall factors with independent columns."""

import torch
from torch import Tensor

from .._linalg import identity_like, is_singular, lift, polar_factor, real_norm, rescaled
from .._torch import is_transformed


def gram(factor: Tensor) -> Tensor:
    """YᴴY, with its diagonal raised by a few roundings, so that it stays invertible as the columns align."""
    square = factor.mH @ factor
    return torch.addcmul(square, square, identity_like(square), value=4 * torch.finfo(factor.dtype).eps)


def inverse_gram(factor: Tensor) -> Tensor:
    return torch.linalg.inv_ex(gram(factor)).inverse


def is_deficient(factor: Tensor) -> Tensor:
    """Whether the columns are dependent to the precision of their Gram matrix, whatever their lengths."""
    columns = rescaled(factor.detach().mT, 1)[0]
    return is_singular(columns @ columns.mH)


def with_full_rank(factor: Tensor) -> Tensor:
    """`factor`, with its singular values raised by a hundredth of its norm if it is deficient."""
    deficient = is_deficient(factor)
    if not (factor.is_meta or is_transformed()) and not deficient.any():
        return factor
    return factor + deficient * lift(factor) * polar_factor(factor.detach())


def rank_error(factor: Tensor) -> Tensor:
    """1 for a zero column, where the metric fails. Any other finite factor is within rounding of full rank."""
    return real_norm(factor - factor, 2) + (factor == 0).all(-2).any(-1)
