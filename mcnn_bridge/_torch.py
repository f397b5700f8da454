"""Every call into torch's private interface, so that a new release of torch has one file to break."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Variable
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only as tree_map_only

# The public forms of these take a device, or several times as long.
is_autocasting = torch._C._is_any_autocast_enabled
without_autocast = torch._C._DisableAutocast
get_fp32_precision = torch._C._get_fp32_precision_getter
set_fp32_precision = torch._C._set_fp32_precision_setter
is_legacy_batched = torch._C._functorch.is_legacy_batchedtensor
_SYMBOLIC_MODES = (torch._C._TorchDispatchModeKey.PROXY, torch._C._TorchDispatchModeKey.FAKE)


def constant_when_compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`torch.compiler.assume_constant_result`, without the second that it takes to import Dynamo."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def is_transformed() -> bool:
    """Whether torch.compile, a trace, torch.func or forward-mode autograd is running the code."""
    return is_symbolic() or torch._C._is_tracing() or is_forward_or_functional()


def is_symbolic() -> bool:
    """Whether tensors may have no values, or none that a graph could branch on: as in make_fx, or when fake."""
    if torch.compiler.is_compiling():
        return True
    return torch._C._len_torch_dispatch_stack() > 0 and any(map(torch._C._get_dispatch_mode, _SYMBOLIC_MODES))


def is_compiled_graph() -> bool:
    """Whether torch.compile is tracing the code, to run it in this process."""
    return torch.compiler.is_dynamo_compiling() and not (
        torch.compiler.is_exporting() or torch._C._are_functorch_transforms_active()
    )


def version(x: Tensor) -> int | None:
    """How often `x` was changed in place. A tensor that was made in inference mode does not count that."""
    return None if x.is_inference() else x._version


def is_forward_or_functional() -> bool:
    return torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0


def is_plain(x: object) -> bool:
    """Whether `x` is an ordinary tensor on the CPU, whose memory NumPy can read."""
    if type(x) is not Tensor and type(x) is not torch.nn.Parameter:
        return False
    wrapped = is_legacy_batched(x) or x._is_zerotensor() or torch._C._functorch.is_functorch_wrapped_tensor(x)
    return x.is_cpu and x.layout == torch.strided and not (x.is_nested or wrapped)


def is_intercepted() -> bool:
    """`is_transformed`, or whether a mode, such as a counter of operations, sees each operation."""
    return is_transformed() or torch._C._len_torch_dispatch_stack() > 0


def address(x: Tensor) -> int:
    """Where a kernel may read the entries of `x` in order, with no loss to autograd; or else 0."""
    if (
        not (x.is_cpu and x.is_contiguous())
        or x.is_conj()
        or x.is_neg()
        or (x.requires_grad and torch.is_grad_enabled())
    ):
        return 0
    try:
        # A mode could answer with the address of a copy that is gone at once.
        return 0 if torch._C._len_torch_function_stack() else x.data_ptr()
    except RuntimeError:
        # It is one of autograd's stand-ins, such as a batch of gradients. That for zeros has the address 0.
        return 0


def quick_step(step: Callable[..., Any]) -> Callable[..., Any]:
    """An optimizer's `step` that enters torch's wrapper only if a hook or a profiler needs it.

    The wrapper takes longer than the step of a small weight. A global hook may say that it is `only_for_others`.
    """
    wrapped = torch.optim.Optimizer.profile_hook_step(step)

    @functools.wraps(step)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        watched = (
            torch.compiler.is_compiling()
            or self._optimizer_step_pre_hooks
            or self._optimizer_step_post_hooks
            or torch._C._autograd._profiler_enabled()
        )
        for hook in (*_global_optimizer_pre_hooks.values(), *_global_optimizer_post_hooks.values()):
            watched = watched or not hasattr(hook, "only_for_others")
        return (wrapped if watched else step)(self, *args, **kwargs)

    # torch then wraps it no further.
    call.hooked = True  # type: ignore[attr-defined]
    return call


def has_modes() -> bool:
    """Whether this thread has a mode or a profiler, which another thread's operations would escape."""
    return bool(
        torch._C._len_torch_function_stack()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._autograd._profiler_enabled()
    )


def has_saved_tensor_hooks() -> bool:
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


@contextlib.contextmanager
def without_modes() -> Iterator[None]:
    """A block that computes on real tensors, in the middle of a trace."""
    with torch._C.DisableTorchFunction(), torch.utils._python_dispatch._disable_current_modes():
        yield


@contextlib.contextmanager
def without_validation() -> Iterator[None]:
    """A block in which torch's distributions take any parameters."""
    before = torch.distributions.Distribution._validate_args
    torch.distributions.Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        torch.distributions.Distribution.set_default_validate_args(before)


def gradients(
    value: Tensor, leaves: Sequence[Tensor], keep_graph: bool = False, weights: Tensor | None = None
) -> list[Tensor]:
    """The gradients of the weighted sum of `value`."""
    return backward((value,), leaves, (torch.ones_like(value) if weights is None else weights,), keep_graph, keep_graph)


class _Unchecked(TorchDispatchMode):
    """A block in which a singular matrix gives infinities, and no error."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return None if func is torch.ops.aten._linalg_check_errors.default else func(*args, **(kwargs or {}))


def backward(
    values: tuple[Tensor, ...], leaves: Sequence[Tensor], weights: tuple[Tensor, ...], retain: bool, create: bool
) -> list[Tensor]:
    """`torch.autograd.grad`, whose checks cost as much as a small pass. A leaf that is not reached gets zeros."""
    arguments = values, weights, retain, create, tuple(leaves), True
    try:
        found = Variable._execution_engine.run_backward(*arguments, accumulate_grad=False)
    except torch.linalg.LinAlgError:
        # A pass that keeps its graph factors the matrices again, and one of a batch may be singular only now.
        with _Unchecked():
            found = Variable._execution_engine.run_backward(*arguments, accumulate_grad=False)
    return [torch.zeros_like(leaf) if each is None else each for leaf, each in zip(leaves, found, strict=True)]
