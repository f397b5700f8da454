"""Taking and checking arguments: tensors or NumPy arrays, to be answered in kind, and settings."""

from collections.abc import Collection
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

#: A tensor or a NumPy array. Results are of the kind that was passed.
Data: TypeAlias = Any
#: A source of random numbers, from either library. None is torch's global one.
Generator: TypeAlias = torch.Generator | np.random.Generator | None


def as_tensor(data: Data, name: str, device: torch.device | None = None) -> Tensor:
    """`data` as a tensor, whatever its strides, byte order or write flag. It may share memory with `data`."""
    if isinstance(data, Tensor):
        return data if device is None else data.to(device)
    if np.ma.is_masked(data):
        raise ValueError(f"{name} has masked entries, and the mask would be lost; remove them, or use .filled(value)")
    array = np.asarray(data)
    if array.dtype.kind not in "biufc":
        raise TypeError(
            f"{name} must be a tensor or a NumPy array of numbers, got {type(data).__name__} of {array.dtype}"
        )
    array = np.require(array, array.dtype.newbyteorder("="), ["C", "W", "E"])
    # NumPy aligns a complex number to one of its parts. torch crashes unless it is aligned to the whole.
    return torch.as_tensor(array.copy() if array.ctypes.data % array.itemsize else array, device=device or "cpu")


def in_kind(result: Tensor, like: Data) -> Data:
    """`result` as a NumPy array or scalar, unless `like` is a tensor."""
    return result if isinstance(like, Tensor) else result.numpy(force=True)[()]


def real_precision(*tensors: Tensor) -> torch.dtype:
    """float32 if all the floating tensors are single or less, and otherwise, or if there are none, float64."""
    sizes = [tensor.dtype.to_real().itemsize for tensor in tensors if is_inexact(tensor)]
    return torch.float32 if max(sizes, default=8) < 8 else torch.float64


def is_inexact(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def in_precision(tensor: Tensor, precision: torch.dtype) -> Tensor:
    """`tensor` in a real dtype, or in its complex form if `tensor` is complex."""
    return tensor.to(precision.to_complex() if tensor.is_complex() else precision)


def as_generator(generator: Generator, device: torch.device | str | None) -> torch.Generator | None:
    """A torch generator, from one of torch's or NumPy's."""
    if isinstance(generator, np.random.Generator):
        return torch.Generator(device or torch.get_default_device()).manual_seed(int(generator.integers(2**63)))
    if not (generator is None or isinstance(generator, torch.Generator)):
        raise TypeError(
            f"generator must be torch's or NumPy's, got {type(generator).__name__}; "
            "pass torch.Generator().manual_seed(seed) or np.random.default_rng(seed)"
        )
    return generator


def require_finite(tensor: Tensor, name: str) -> None:
    # A sum is one pass and no temporary. It can overflow, so the entries have the last word.
    if not tensor.sum().isfinite() and not (finite := tensor.isfinite()).all():
        index = tuple((~finite).nonzero()[0].tolist())
        raise ValueError(f"{name} has non-finite entries, the first at index {index}; remove or replace them")


def require_count(value: Any, name: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}, got {value!r}")
    return int(value)


def require_choice(value: Any, name: str, choices: Collection[str]) -> None:
    if not (isinstance(value, str) and value in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")
