"""Every call into torch's private interface, so that a new release of torch has one file to break."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor
from torch.autograd import Variable
from torch.utils._pytree import tree_map_only

__all__ = [
    "constant_when_compiled",
    "get_fp32_precision",
    "gradients",
    "is_autocasting",
    "is_legacy_batched",
    "is_transformed",
    "set_fp32_precision",
    "tree_map_only",
    "without_autocast",
    "without_validation",
]

# The public forms of these take a device, or several times as long.
is_autocasting = torch._C._is_any_autocast_enabled
without_autocast = torch._C._DisableAutocast
get_fp32_precision = torch._C._get_fp32_precision_getter
set_fp32_precision = torch._C._set_fp32_precision_setter
is_legacy_batched = torch._C._functorch.is_legacy_batchedtensor


def constant_when_compiled(function: Callable[[], bool]) -> Callable[[], bool]:
    """`torch.compiler.assume_constant_result`, without the second that it takes to import Dynamo."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def is_transformed() -> bool:
    """Whether torch.compile, a trace, torch.func or forward-mode autograd is running the code."""
    return (
        torch.compiler.is_compiling()
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
    )


@contextlib.contextmanager
def without_validation() -> Iterator[None]:
    """A block in which torch's distributions take any parameters."""
    before = torch.distributions.Distribution._validate_args
    torch.distributions.Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        torch.distributions.Distribution.set_default_validate_args(before)


def gradients(value: Tensor, leaves: Sequence[Tensor], keep_graph: bool = False) -> list[Tensor]:
    """The gradients of `value.sum()`. The argument checks of torch.autograd.grad cost as much as a small pass."""
    found = Variable._execution_engine.run_backward(
        (value,), (torch.ones_like(value),), keep_graph, keep_graph, tuple(leaves), True, accumulate_grad=False
    )
    return [torch.zeros_like(leaf) if each is None else each for leaf, each in zip(leaves, found, strict=True)]
