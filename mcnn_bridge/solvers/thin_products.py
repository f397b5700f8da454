"""A cost's products of complex matrices with a few rows or columns, sent to NumPy.

On the CPU torch takes about four times as long for them, and its backward pass first copies the conjugate of the large
factor.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .._torch import is_plain, is_transformed

# The ranks that each of torch's names takes, if not any.
_PRODUCTS: dict[Any, tuple[int, int] | None] = {Tensor.__matmul__: None, torch.linalg.matmul: None} | {
    getattr(owner, name): ranks
    for owner in (torch, Tensor)
    for name, ranks in {"matmul": None, "mm": (2, 2), "bmm": (3, 3), "mv": (2, 1)}.items()
}
# The shortest side of a product up to which NumPy is the faster.
_THIN = {torch.complex64: 3, torch.complex128: 16}
# So many multiplications save the 50 µs that the detour through Python takes.
_LEAST_WORK = 1 << 14


class ThinProducts(TorchFunctionMode):
    """A block in which thin products go to NumPy, if that saves time."""

    #: The greatest worth of a product so far, sent or not.
    worth = 0.0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if kwargs:
            return func(*args, **kwargs)
        if func not in _PRODUCTS or len(args) != 2 or is_transformed():
            return func(*args)
        a, b = args
        self.worth = max(self.worth, worth := _worth(a, b, _PRODUCTS[func]))
        if worth < 1:
            return func(a, b)
        if b.dim() == 1:
            return ThinProduct.apply(a, b[:, None])[:, 0]
        return ThinProduct.apply(a, b) if a.dim() > 1 else ThinProduct.apply(a[None], b)[0]


def _worth(a: Any, b: Any, ranks: tuple[int, int] | None) -> float:
    """The time that NumPy saves over the time that the detour adds; 0 if it might not match torch."""
    if not (is_plain(a) and is_plain(b)) or a.dtype != b.dtype or a.dtype not in _THIN:
        return 0
    left, right = a.shape, b.shape
    # torch folds a shared matrix into one large product.
    if not (left and right) or left[:-2] != right[:-2] or ranks not in (None, (len(left), len(right))):
        return 0
    (rows, inner), (matching, columns) = (1, *left)[-2:], right[-2:] if right[1:] else (*right, 1)
    if inner != matching or inner == 1 or rows == columns == 1 or min(rows, inner, columns) > _THIN[a.dtype]:
        return 0
    # BLAS needs one axis to be contiguous.
    return a.numel() * columns / _LEAST_WORK * (1 in a.stride()[-2:] and 1 in b.stride()[-2:])


class ThinProduct(torch.autograd.Function):
    """Its derivatives are products too, so they hold to every order."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        # As torch does, it keeps only what the gradients need, so the other factor may be overwritten.
        by_a, by_b = ctx.needs_input_grad
        ctx.save_for_backward(a if by_b else None, b if by_a else None)
        return _multiply(a, b, backwards=False)

    @staticmethod
    def backward(ctx: Any, *changes: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (a, b), (change,) = ctx.saved_tensors, changes
        multiply: Any = torch.matmul
        if is_plain(change):
            multiply, change = (ThinProduct.apply if torch.is_grad_enabled() else _multiply), change.contiguous()
        return (None if b is None else multiply(change, b.mH)), (None if a is None else multiply(a.mH, change))


@np.errstate(all="ignore")
def _multiply(a: Tensor, b: Tensor, backwards: bool = True) -> Tensor:
    """a @ b, without ever conjugating the larger factor. Going `backwards` starts with what is still in the cache."""
    flip = (a if a.numel() >= b.numel() else b).is_conj()
    left, right = (a.conj(), b.conj()) if flip else (a, b)
    result = np.empty((*a.shape[:-1], b.shape[-1]), np.complex64 if a.dtype == torch.complex64 else complex)
    order = slice(None, None, -1 if backwards and result.ndim > 2 else 1)
    np.matmul(left.numpy(force=True)[order], right.numpy(force=True)[order], out=result[order])
    return torch.from_numpy(np.conjugate(result, out=result) if flip else result)
