"""Complex tensors seen as real vectors. torch's real kernels are several times faster than its complex ones."""

import torch
from torch import Tensor

from .._torch import is_transformed

# From this many entries on, working on the parts saves more in memory traffic than it costs in calls.
_PARTS_ENTRIES = 1 << 13
_COMPLEX = {each: each.to_complex() for each in (torch.float32, torch.float64, torch.complex64, torch.complex128)}


def complex_dtype(dtype: torch.dtype | None) -> torch.dtype:
    """The complex dtype with the precision of `dtype`, or of torch's default."""
    dtype = dtype or torch.get_default_dtype()
    if dtype not in _COMPLEX:
        raise TypeError(f"{dtype} has no supported complex form; use torch.complex64 or torch.complex128")
    return _COMPLEX[dtype]


def real_dtype(dtype: torch.dtype | None) -> torch.dtype:
    """`to_real`, which torch.compile cannot trace."""
    return torch.float32 if complex_dtype(dtype) == torch.complex64 else torch.float64


def is_untracked(x: Tensor, u: Tensor | None = None) -> bool:
    """Whether `x` and `u` are plain data, so that code may branch on their values and work in place."""
    return not (
        (torch.is_grad_enabled() and (x.requires_grad or (u is not None and u.requires_grad)))
        or is_transformed()
        or x.is_meta
        or x.numel() == 0
    )


def chirp(count: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Real numbers that line up with nothing in particular, and that use up no random state."""
    return torch.arange(1, count + 1, dtype=torch.float64, device="cpu").square_().sin_().to(device, dtype)


def blurred(y: Tensor) -> Tensor:
    """Matrices whose entries differ from `y`'s by rounding.

    On a matrix of equal columns, such as ones, LAPACK's remainders shrink until they underflow, and it fails.
    """
    noise = chirp(y.shape[-2:].numel(), y.dtype.to_real(), y.device).view(y.shape[-2:])
    return y + y * (4 * torch.finfo(y.dtype).eps * noise)


def as_real(z: Tensor) -> Tensor:
    """`z` with a last axis (Re, Im); a real tensor gets a last axis of one."""
    return torch.view_as_real(z.resolve_conj()) if z.is_complex() else z.unsqueeze(-1)


def real_entries(x: Tensor, ndim: int) -> int:
    """How many real numbers the last `ndim` axes hold."""
    return x.shape[x.dim() - ndim :].numel() * (1 + x.is_complex())


def trailing_axes(count: int) -> tuple[int, ...]:
    """The last `count` axes. Beware that torch's reductions read () as every axis."""
    return tuple(range(-count, 0))


def squared_modulus(z: Tensor) -> Tensor:
    """abs(z)², without the square root."""
    return real_inner(z, z, 0)


def real_inner(u: Tensor, v: Tensor, ndim: int, keepdim: bool = False) -> Tensor:
    """Re Σ conj(u) v over the last `ndim` axes."""
    if ndim:
        total = (as_real(u) * as_real(v)).sum(trailing_axes(ndim + 1), keepdim)
        return total.squeeze(-1) if keepdim else total
    if not u.is_complex() or (not torch.compiler.is_compiling() and u.numel() < _PARTS_ENTRIES):
        return (u.conj() * v).real
    (u_re, u_im), (v_re, v_im) = as_real(u).unbind(-1), as_real(v).unbind(-1)
    return torch.addcmul(u_re * v_re, u_im, v_im)


def rescaled(u: Tensor, ndim: int) -> tuple[Tensor, Tensor]:
    """`u` divided by its largest part over the last `ndim` axes, and that divisor, a constant to autograd.

    The squares of the result neither overflow nor vanish.
    """
    parts = as_real(u)
    scale = parts.detach().abs().amax(trailing_axes(ndim + 1), keepdim=True)
    scale = torch.where(scale == 0, 1, scale)
    # Complex division would square the divisor.
    parts = parts / scale
    return (torch.complex(*parts.unbind(-1)) if u.is_complex() else parts.squeeze(-1)), scale.squeeze(-1)


def is_safe(squares: Tensor | float) -> bool:
    """Whether sums of squares have lost nothing to overflow or underflow, even in single precision."""
    if isinstance(squares, Tensor) and squares.numel() > 1:
        return all(map(is_safe, torch.aminmax(squares)))
    return 1e-24 < float(squares) < 1e24


def real_norm(u: Tensor, ndim: int, keepdim: bool = False) -> Tensor:
    """The Frobenius norm over the last `ndim` axes, at any scale, with gradient 0 at 0."""
    if u.is_cpu and is_untracked(u) and is_safe(square := real_inner(u, u, ndim, keepdim)):
        return square.sqrt()
    unit, scale = rescaled(u, ndim)
    square = real_inner(unit, unit, ndim, keepdim=True)
    zero = square == 0
    norm = torch.where(zero, 0, torch.where(zero, 1, square).sqrt() * scale)
    return norm if keepdim else norm.squeeze(trailing_axes(ndim))


def lift(y: Tensor) -> Tensor:
    """By how much to raise the singular values of a matrix that lacks rank: a hundredth of its norm, or from 0 to 1."""
    size = real_norm(y.detach(), 2, keepdim=True)
    return torch.where(size == 0, 1, size / 100)
