"""Small tensors that are made once and shared. None may be written to."""

import functools
from collections.abc import Callable, Hashable

import torch
from torch import Tensor

from .._torch import is_symbolic, is_transformed

_MAX_KEPT = 256
# A larger identity costs less to make than the product that it enters.
_MAX_KEPT_SIDE = 64


def kept(make: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Cache `make`, but never what it returns under a trace: that stands for a tensor only while the trace lasts."""
    cache: dict[Hashable, Tensor] = {}

    @functools.wraps(make)
    def lookup(*key: Hashable) -> Tensor:
        if is_symbolic():
            return make(*key)
        if (found := cache.get(key)) is None:
            with torch.inference_mode(False):
                found = make(*key)
            if type(found) is Tensor and not is_transformed():
                if len(cache) >= _MAX_KEPT:
                    cache.clear()
                cache[key] = found
        return found

    return lookup


@kept
def constant(value: float, dtype: torch.dtype) -> Tensor:
    """`value` as a tensor. Wrapping a Python number costs as much as a small kernel."""
    return torch.tensor(value, dtype=dtype, device="cpu")


def _identity(side: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.eye(side, dtype=dtype, device=device)


_kept_identity = kept(_identity)


def identity_like(matrix: Tensor) -> Tensor:
    """The identity on the short side of `matrix`."""
    side = min(matrix.shape[-2:])
    return (_kept_identity if side <= _MAX_KEPT_SIDE else _identity)(side, matrix.dtype, matrix.device)
