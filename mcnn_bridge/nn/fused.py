"""An operation with a formula in torch, and kernels for its two passes on the CPU.

Training uses the kernels, also under torch.compile, whose own code for complex tensors is several times slower.
Other devices, exporting, torch.func and higher derivatives see the formula.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._torch import is_compiled_graph, is_intercepted, is_plain
from .hand_gradient import by_autograd, needs_autograd

Settings = Sequence[float]
_DTYPES = (torch.complex64, torch.complex128)
_OPERATIONS: dict[str, type["Fused"]] = {}


class Fused:
    """Its inputs are a complex signal and some parameters. Its results are a signal, and a table of doubles."""

    def __init_subclass__(cls) -> None:
        _OPERATIONS[cls.__name__] = cls

    @staticmethod
    def formula(settings: Settings, *inputs: Tensor) -> Tensor:
        raise NotImplementedError

    @staticmethod
    def outputs(settings: Settings, z: Tensor, *parameters: Tensor) -> tuple[Tensor, Tensor]:
        """Room for the results."""
        return z.new_empty(z.shape), z.new_empty(0, dtype=torch.float64)

    @staticmethod
    def forward(settings: Settings, y: Tensor, table: Tensor, *inputs: Tensor) -> None:
        raise NotImplementedError

    @staticmethod
    def backward(settings: Settings, g: Tensor, table: Tensor, *inputs: Tensor) -> Sequence[Tensor]:
        """Contiguous gradients, for as many inputs as are differentiated."""
        raise NotImplementedError

    #: How many of the last inputs are constants.
    constants = 0

    @classmethod
    def by_kernels(cls, settings: Settings, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        if is_compiled_graph():
            return torch.ops.mcnn_bridge.fused(cls.__name__, list(settings), list(inputs))
        if torch.is_grad_enabled():
            return _Eager.apply(cls, settings, *inputs)
        return _forward(cls.__name__, settings, inputs)


def suits_kernels(z: Tensor, *parameters: Tensor) -> bool:
    """Whether NumPy may read these tensors, and nothing would miss the operations that it does on them."""
    readable = z.is_cpu if is_compiled_graph() else not is_intercepted() and is_plain(z)
    return readable and z.dtype in _DTYPES and z.numel() > 0 and all(each.is_cpu for each in parameters)


def channels_inside(z: Tensor, dim: int = 1) -> bool:
    """Whether `dim` is the last axis in memory alone, as the channels are in a channels-last tensor."""
    return z.dim() > 1 and z.stride(dim) == 1 and not z.is_contiguous() and z.movedim(dim, -1).is_contiguous()


def _forward(name: str, settings: Settings, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    results = _OPERATIONS[name].outputs(settings, *inputs)
    _OPERATIONS[name].forward(settings, *results, *inputs)
    return results


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, operation: type[Fused], settings: Settings, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        y, table = _forward(operation.__name__, settings, inputs)
        ctx.operation, ctx.settings = operation, settings
        ctx.mark_non_differentiable(table)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(table, *inputs)
        return y, table

    @staticmethod
    def backward(ctx: Any, *changes: Any) -> Any:
        operation, (table, *inputs), g = ctx.operation, ctx.saved_tensors, changes[0]
        if g is None:
            return (None,) * len(ctx.needs_input_grad)
        if needs_autograd(g):
            return None, None, *by_autograd(functools.partial(operation.formula, ctx.settings), inputs, g)
        return None, None, *operation.backward(ctx.settings, g, table, *inputs), *[None] * operation.constants


def _register() -> torch.library.Library:
    """The two passes as operators, which a compiled graph calls without looking inside."""

    def fake_backward(name: str, settings: Settings, g: Tensor, table: Tensor, inputs: list[Tensor]) -> list[Tensor]:
        return [each.new_empty(each.shape) for each in inputs[: len(inputs) - _OPERATIONS[name].constants]]

    def remember(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.name, ctx.settings, tensors = inputs
        ctx.mark_non_differentiable(output[1])
        ctx.save_for_backward(output[1], *tensors)

    def gradient(ctx: Any, g: Tensor, _: Any) -> Any:
        table, *inputs = ctx.saved_tensors
        found = torch.ops.mcnn_bridge.fused_backward(ctx.name, ctx.settings, g, table, inputs)
        # torch takes an empty list for one of tensors.
        return None, None if ctx.settings else [], [*found, *[None] * (len(inputs) - len(found))]

    library = torch.library.Library("mcnn_bridge", "FRAGMENT")
    library.define("fused(str name, float[] settings, Tensor[] inputs) -> (Tensor, Tensor)")
    library.impl("fused", _forward, "CPU")
    library.impl("fused", lambda name, settings, inputs: _OPERATIONS[name].outputs(settings, *inputs), "Meta")
    library.define("fused_backward(str name, float[] settings, Tensor g, Tensor table, Tensor[] inputs) -> Tensor[]")
    library.impl("fused_backward", lambda name, *a: list(_OPERATIONS[name].backward(*a[:-1], *a[-1])), "CPU")
    library.impl("fused_backward", fake_backward, "Meta")
    torch.library.register_autograd("mcnn_bridge::fused", gradient, setup_context=remember, lib=library)
    return library


_LIBRARY = _register()
