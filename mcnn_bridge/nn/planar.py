"""Real 2×2 matrices, one for each channel, acting on the pair (Re, Im) of an (N, C, …) tensor.

Such a matrix is the map z ↦ az + bz̄. In that form it takes a few of torch's vectorised complex kernels.
The matrices themselves are NumPy arrays where they can be, since the calls on them cost more than the arithmetic.
"""

from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from .._linalg import as_real, kept
from .._torch import is_transformed

#: An array or a tensor of shape (C, 2, 2), or (C, 2, 1) for vectors, or (C, 1, 1) for numbers.
Small: TypeAlias = Any

# A matrix's entries, row by row, times these give the parts of a and b̄.
_TO_PAIR = np.array([[1, 0, 1, 0], [0, -1, 0, -1], [0, 1, 0, -1], [1, 0, -1, 0]]) / 2
# The parts of Σ g z̄ and Σ g z, times these, give the entries of Σ g zᵀ.
_FROM_SUMS = (_TO_PAIR * [1, 1, 1, -1]).T
_CONSTANTS = {"to pair": _TO_PAIR, "from sums": _FROM_SUMS, "identity": np.eye(2)}
_NUMPY = {torch.float32: "f4", torch.float64: "f8", torch.complex64: "c8", torch.complex128: "c16"}


def small(tensor: Tensor, plain: bool) -> Small:
    """Real matrices, or complex numbers as vectors."""
    if not plain:
        return as_real(tensor).unsqueeze(-1) if tensor.is_complex() else tensor
    array = tensor.numpy(force=True)
    return array.astype(complex)[..., None].view(float)[..., None] if tensor.is_complex() else array.astype(float)


def as_tensor(values: Small, dtype: torch.dtype) -> Tensor:
    """The inverse of `small`."""
    if isinstance(values, Tensor):
        return torch.view_as_complex(values.squeeze(-1)).to(dtype) if dtype.is_complex else values.to(dtype)
    array = values[..., 0].view(complex)[..., 0] if dtype.is_complex else values
    return torch.from_numpy(array.astype(_NUMPY[dtype]))


def beside(like: Small, name: str) -> Small:
    """One of `_CONSTANTS`, which crosses to a device only once."""
    return _as_constant(name, like.dtype, like.device) if isinstance(like, Tensor) else _CONSTANTS[name]


@kept
def _as_constant(name: str, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor(_CONSTANTS[name], dtype=dtype, device=device)


def transposed(matrices: Small) -> Small:
    return matrices.swapaxes(1, 2)


def sums(g: Tensor, z: Tensor, scratch: Tensor | None) -> tuple[Small, Small]:
    """Σ g and Σ g zᵀ over each channel. Outside autograd, `scratch` saves fresh memory, which is most of the cost."""
    axes = (0, *range(2, z.dim()))
    by_conjugate = torch.conj_physical(z, out=scratch).mul_(g).sum(axes)
    by_itself = torch.mul(g, z, out=scratch).sum(axes)
    found = small(torch.stack([g.sum(axes), by_conjugate, by_itself], 1), scratch is not None and z.is_cpu)
    return found[:, 0], (found[:, 1:].reshape(-1, 4) @ beside(found, "from sums")).reshape(-1, 2, 2)


def combine(offset: Small, *terms: tuple[Small, Tensor], out: Tensor | None = None) -> Tensor:
    """offset + Σ matrices · z, over pairs (matrices, z)."""
    first = terms[0][1]
    pairs = [matrices.reshape(-1, 4) @ beside(offset, "to pair") for matrices, _ in terms]
    columns = [offset[..., 0], *(pair[:, half] for half in (slice(2), slice(2, 4)) for pair in pairs)]
    stacked = torch.stack(columns) if isinstance(offset, Tensor) else np.array(columns)
    shift, *factors = as_tensor(stacked.reshape(len(columns), -1, *[1] * (first.dim() - 2), 2, 1), first.dtype).unbind()
    # Σ b z̄ is the conjugate of Σ b̄ z, so one tensor holds every partial result.
    result = torch.mul(first, factors[len(terms)], out=out)
    add = torch.addcmul if is_transformed() else Tensor.addcmul_
    for factor, (_, z) in zip(factors[len(terms) + 1 :], terms[1:], strict=True):
        result = add(result, z, factor)
    result = result.conj().clone() if is_transformed() else result.conj_physical_()
    for factor, (_, z) in zip(factors, terms, strict=False):
        result = add(result, z, factor)
    return result.add_(shift)


def inverse_root(covariance: Small, eps: float) -> tuple[Small, Small, Small]:
    """V^(−½) for V = covariance + εI, with δ = √det V and t = √(tr V + 2δ)."""
    rr, ri, ii = covariance[:, :1, :1], covariance[:, :1, 1:], covariance[:, 1:, 1:]
    trace, determinant = abs(rr + ii) + eps, rr * ii - ri * ri
    # Rounding can leave a flat covariance with a negative eigenvalue, which is lifted to zero.
    lift = determinant * (determinant < 0)
    delta = (determinant - lift + eps * trace) ** 0.5
    diagonal = trace + delta - lift / trace
    t = (diagonal + delta + eps) ** 0.5
    return (diagonal * beside(covariance, "identity") - covariance) / (delta * t), delta, t
