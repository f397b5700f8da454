"""Matrix products at the precision of their dtype, whatever autocast and TF32 are set to."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .._arrays import in_precision, is_inexact
from .._torch import (
    constant_when_compiled,
    get_fp32_precision,
    is_autocasting,
    is_transformed,
    set_fp32_precision,
    tree_map_only,
    without_autocast,
)

_BACKENDS = ("cuda", "mkldnn")
_EXACT = ("none", "ieee")
SINGLE, _DOUBLE = (torch.float32, torch.complex64), (torch.float64, torch.complex128)


class _ExactProducts:
    """Turns TF32 off. The setting belongs to the process, so the last thread to leave puts it back."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entered = 0
        self.saved: tuple[str, list[str]] | None = None

    def __enter__(self) -> None:
        with self._lock:
            self._entered += 1
            if self.saved is None and _rounds_factors():
                settings = [get_fp32_precision(backend, "matmul") for backend in _BACKENDS]
                # torch keeps an older setting too, and refuses to read it while the two disagree.
                for backend in _BACKENDS:
                    set_fp32_precision(backend, "matmul", "ieee")
                self.saved = torch.get_float32_matmul_precision(), settings
                torch.set_float32_matmul_precision("highest")

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._entered -= 1
            if self.saved is not None and not self._entered:
                older, settings = self.saved
                torch.set_float32_matmul_precision(older)
                for backend, setting in zip(_BACKENDS, settings, strict=True):
                    # A setting that was inherited from torch.backends.fp32_precision stays so.
                    set_fp32_precision(backend, "matmul", "none")
                    if get_fp32_precision(backend, "matmul") != setting:
                        set_fp32_precision(backend, "matmul", setting)
                self.saved = None


_exact_products = _ExactProducts()


def _rounds_factors() -> bool:
    return get_fp32_precision("cuda", "matmul") not in _EXACT or get_fp32_precision("mkldnn", "matmul") not in _EXACT


@constant_when_compiled
def is_precision_lowered() -> bool:
    """Whether the user has asked for autocast or TF32. torch.compile compiles again when either changes."""
    return is_autocasting() or _rounds_factors() or _exact_products.saved is not None


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """A block with neither autocast nor TF32."""
    with without_autocast(), _exact_products:
        yield


class InDouble(TorchFunctionMode):
    """A block in which every operation takes even single-precision tensors as double."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*map(_widened, args), **{name: _widened(each) for name, each in (kwargs or {}).items()})
        return _widened(result) if isinstance(result, Tensor) else result


def _widened(argument: Any) -> Any:
    """torch's own walk through nested arguments takes several times as long as a small operation."""
    if isinstance(argument, Tensor):
        return (
            argument if argument.dtype in _DOUBLE or not is_inexact(argument) else in_precision(argument, torch.float64)
        )
    return type(argument)(map(_widened, argument)) if type(argument) in (list, tuple) else argument


def at_full_precision(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`function` of tensors of one precision, with neither its value nor its derivatives lowered."""
    tensors = [each for each in (*args, *kwargs.values()) if isinstance(each, Tensor)]
    recorded = is_transformed() or (torch.is_grad_enabled() and any(each.requires_grad for each in tensors))
    if not recorded:
        with full_precision():
            return function(*args, **kwargs)
    if tensors[0].dtype not in SINGLE:
        return function(*args, **kwargs)
    # A backward pass or a compiled graph runs after any block has ended. No setting touches double precision.
    args, kwargs = tree_map_only(Tensor, _widened, (args, kwargs))
    return tree_map_only(Tensor, lambda each: in_precision(each, torch.float32), function(*args, **kwargs))
