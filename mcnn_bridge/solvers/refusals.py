"""Results whose missing derivatives are refused by the backward pass, where they would otherwise be taken as zero."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def without_derivative(value: Tensor, sources: Sequence[Tensor], reason: str) -> Tensor:
    """`value`, which depends on `sources` in a way that autograd cannot follow."""
    tracked = torch.is_grad_enabled() and any(source.requires_grad for source in sources)
    return _Refusal.apply(reason, value, *sources) if tracked else value


def with_gradient_of(surrogate: Tensor, value: Tensor, reason: str) -> Tensor:
    """`value`, with the first derivative of `surrogate`. A second is refused."""
    return _FirstOrder.apply(reason, surrogate, value)


class _Refusal(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, reason: str, value: Tensor, *sources: Tensor) -> Tensor:
        ctx.reason = reason
        return value.clone()

    @staticmethod
    def backward(ctx: Any, *changes: Tensor) -> Any:
        if changes[0].any():
            raise RuntimeError(ctx.reason)
        return (None,) * len(ctx.needs_input_grad)


class _FirstOrder(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, reason: str, surrogate: Tensor, value: Tensor) -> Tensor:
        ctx.reason = reason
        ctx.save_for_backward(surrogate)
        return value.clone()

    @staticmethod
    def backward(ctx: Any, *changes: Tensor) -> Any:
        return None, changes[0] + without_derivative(torch.zeros_like(changes[0]), ctx.saved_tensors, ctx.reason), None
