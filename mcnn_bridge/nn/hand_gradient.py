"""A formula with a hand-written gradient for ordinary training, and autograd's for everything else."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._linalg import is_transformed

# Returns its value, and then whatever its gradient can reuse.
Formula = Callable[..., tuple[Any, ...]]
# Called with the value's gradient, the inputs and what the formula left. Returns a gradient for each input.
Gradient = Callable[..., Sequence[Tensor | None]]


def evaluate(formula: Formula, gradient: Gradient, *inputs: Tensor) -> Tensor:
    """The value of `formula`. Higher derivatives, torch.func and torch.compile see only the formula."""
    if is_transformed() or not torch.is_grad_enabled():
        return formula(*inputs)[0]
    return _ByHand.apply(formula, gradient, *inputs)


class _ByHand(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, formula: Formula, gradient: Gradient, *inputs: Tensor) -> Tensor:
        value, *kept = formula(*inputs)
        ctx.formula, ctx.gradient, ctx.count = formula, gradient, len(inputs)
        ctx.save_for_backward(*inputs, *kept)
        return value

    @staticmethod
    def backward(ctx: Any, *grad: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        if not (torch.is_grad_enabled() or is_transformed()):
            return None, None, *ctx.gradient(grad[0].resolve_conj(), *saved)
        _, pull_back = torch.func.vjp(lambda *inputs: ctx.formula(*inputs)[0], *saved[: ctx.count])[:2]
        return None, None, *pull_back(grad[0])
