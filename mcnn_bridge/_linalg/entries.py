"""CPU tensors as the kernels take them: one row of real numbers in NumPy."""

import numpy as np
import torch
from torch import Tensor

_PARTS = {torch.float32: "f4", torch.complex64: "f4", torch.float64: "f8", torch.complex128: "f8"}
_REAL: dict[torch.dtype, np.dtype] = {dtype: np.dtype(name) for dtype, name in _PARTS.items()}
_WHOLE: dict[torch.dtype, np.dtype] = _REAL | {torch.complex64: np.dtype("c8"), torch.complex128: np.dtype("c16")}


def entries(tensor: Tensor, *shape: int) -> np.ndarray:
    """The real numbers of `tensor`, in this shape or as one row. They share its memory if it is contiguous."""
    # Forcing takes three times as long, and is seldom needed.
    lazy = tensor.is_conj() or tensor.is_neg() or (tensor.requires_grad and torch.is_grad_enabled())
    return tensor.numpy(force=lazy).ravel().view(_REAL[tensor.dtype]).reshape(shape or (1, -1))


def from_entries(numbers: np.ndarray, like: Tensor) -> Tensor:
    return as_shaped(numbers, like.dtype, like.shape)


def as_shaped(numbers: np.ndarray, dtype: torch.dtype, shape: tuple[int, ...]) -> Tensor:
    return torch.from_numpy(numbers.ravel().view(_WHOLE[dtype]).reshape(shape))


def write_back(numbers: np.ndarray, tensor: Tensor) -> None:
    """Complete a change of `entries(tensor)`, so that autograd knows of it too."""
    if tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg()):
        torch.autograd.graph.increment_version(tensor)
    else:
        tensor.copy_(from_entries(numbers, tensor))
