"""Matrix products for n×p points that keep to the short side, so that nothing n×n is formed."""

import torch
from torch import Tensor

from .constants import identity_like
from .real import as_real

# Below these sides, the extra passes over memory cost more than the multiplications that they save.
_HALF_PRODUCT_SIDE = 128
_THREE_PRODUCT_SIDE = 384
_CACHED_SIDE = 64
#: BLAS adds up a column in order. Equal entries all round alike, each by a fifth of eps as measured.
LONGEST_SUM = 4096


def is_tall(x: Tensor) -> bool:
    return x.shape[-2] > x.shape[-1]


def product(a: Tensor, b: Tensor) -> Tensor:
    """a @ b. Large complex matrices take three real products in place of four."""
    if a.shape[-1] < _THREE_PRODUCT_SIDE or min(a.shape[-2], b.shape[-1]) < _THREE_PRODUCT_SIDE or not a.is_complex():
        return a @ b
    a_re, a_im, b_re, b_im = a.real, a.imag, b.real, b.imag
    shared = (a_re + a_im) @ b_re.clone()
    return torch.complex(shared - a_im.clone() @ (b_re + b_im), shared + a_re.clone() @ (b_im - b_re))


def add_product(base: Tensor, a: Tensor, b: Tensor, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    """beta · base + alpha · a @ b, in one kernel where torch has one."""
    rank = a.dim()
    if a.shape[-1] < _THREE_PRODUCT_SIDE and rank == b.dim() >= base.dim():
        if rank == 2:
            return torch.addmm(base, a, b, alpha=alpha, beta=beta)
        if rank == 3 and a.shape[0] == b.shape[0] >= (base.shape[0] if base.dim() == 3 else 1):
            return torch.baddbmm(base, a, b, alpha=alpha, beta=beta)
    return torch.add(base if beta == 1 else beta * base, product(a, b), alpha=alpha)


def _hermitian_product(a: Tensor, b: Tensor) -> Tensor:
    """a @ bᴴ where that is Hermitian, at half the cost.

    Its real part is symmetric and its imaginary part skew, so their sum, one real product, holds both.
    """
    if not a.is_complex():
        return a @ b.mT
    both = as_real(a * (0.5 - 0.5j)).flatten(-2) @ as_real(b).flatten(-2).mT
    mirrored = both.mT.contiguous()
    return torch.complex(both + mirrored, both - mirrored)


def commuting_product(a: Tensor, b: Tensor, base: Tensor | None = None, alpha: float = 1.0) -> Tensor:
    """a @ b, or base + alpha · a @ b, for Hermitian matrices that commute, such as polynomials of one."""
    if a.shape[-1] < _HALF_PRODUCT_SIDE:
        return a @ b if base is None else add_product(base, a, b, alpha)
    result = _hermitian_product(a, b)
    return result if base is None else torch.add(base, result, alpha=alpha, out=result)


def outer_square(a: Tensor, b: Tensor) -> Tensor:
    """a @ bᴴ where that is Hermitian."""
    return a @ b.mH if a.shape[-2] < _HALF_PRODUCT_SIDE else _hermitian_product(a, b)


def gram_excess(y: Tensor) -> Tensor:
    """YᴴY − I for a tall Y, else YYᴴ − I."""
    left, right = (y.mH, y) if is_tall(y) else (y, y.mH)
    if left.shape[-1] > LONGEST_SUM:
        blocks = zip(left.split(LONGEST_SUM, -1), right.split(LONGEST_SUM, -2), strict=True)
        return sum((a @ b for a, b in blocks), -identity_like(y))
    if left.shape[-2] <= _CACHED_SIDE:
        return add_product(identity_like(y), left, right, beta=-1)
    excess = outer_square(left, left)
    excess.diagonal(0, -2, -1).sub_(1)
    return excess


def small_product(x: Tensor, u: Tensor) -> Tensor:
    """XᴴU for a tall X, else UXᴴ."""
    return product(x.mH, u) if is_tall(x) else product(u, x.mH)


def add_times_small(base: Tensor, x: Tensor, small: Tensor, alpha: float = 1.0) -> Tensor:
    """base + alpha · XS for a tall X, else base + alpha · SX."""
    return add_product(base, x, small, alpha) if is_tall(x) else add_product(base, small, x, alpha)


def largest_norm(matrices: Tensor) -> float:
    """The largest Frobenius norm in a batch. NaN if any is."""
    parts = as_real(matrices)
    if matrices.dim() == 2:
        return torch.linalg.vector_norm(parts).item()
    return torch.linalg.vector_norm(parts.flatten(-3), dim=-1).max().item()
