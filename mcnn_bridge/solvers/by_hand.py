"""A cost whose derivatives are given by hand, as one that autograd can combine with others."""

import dataclasses
from typing import Any

import torch
from torch import Tensor

from .objective import Objective, UserFunction, checked_derivatives, real_value, value_and_gradient


def for_autograd(objective: Objective) -> Objective:
    """`objective` with no `grad` or `hessp`, and a cost whose backward passes call them."""
    cost = objective.cost if objective.grad is None else _Cost(objective)
    return dataclasses.replace(objective, cost=cost, grad=None, hessp=None)


class _Cost:
    def __init__(self, objective: Objective) -> None:
        self.cost, self.grad, self.hessp = objective.cost, objective.grad, objective.hessp
        self.count = sum(map(len, objective.product.members))
        self.batch_ndim, self.vector = len(objective.batch), objective.vector

    def __call__(self, *arguments: Any) -> Tensor:
        points, args = arguments[: self.count], arguments[self.count :]
        # The value keeps its graph, through which it depends on the data.
        value, egrads = self.both([x.detach() for x in points], args)
        return _Value.apply(self, args, egrads, value, *points)

    def both(self, points: Any, args: Any) -> tuple[Tensor, list[Tensor]]:
        def call(function: UserFunction) -> Any:
            return function(*(x.clone() for x in points), *args)

        value, egrads = (
            (call(self.cost), call(self.grad)) if callable(self.grad) else value_and_gradient(call(self.cost))
        )
        value = real_value(value)
        if self.vector:
            points = [x.unsqueeze(self.batch_ndim).expand(value.shape + x.shape[self.batch_ndim :]) for x in points]
        return value, checked_derivatives(points, egrads, "grad")

    def differentiable(self, points: Any, args: Any, egrads: list[Tensor]) -> Any:
        if self.hessp is not None:
            return _Gradient.apply(self.hessp, args, *points, *egrads)
        value, egrads = self.both(points, args)
        if not any(result.requires_grad for result in (value, *egrads)):
            raise TypeError("Autograd cannot differentiate grad; pass hessp")
        return egrads


class _Value(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, cost: _Cost, args: Any, egrads: list[Tensor], value: Tensor, *points: Tensor) -> Tensor:
        ctx.cost, ctx.args, ctx.egrads = cost, args, egrads
        ctx.save_for_backward(*points)
        return value.clone()

    @staticmethod
    def backward(ctx: Any, *changes: Tensor) -> Any:
        (weight,), egrads = changes, ctx.egrads
        if torch.is_grad_enabled():
            egrads = ctx.cost.differentiable(ctx.saved_tensors, ctx.args, egrads)
        weighted = [egrad * weight[(..., *[None] * (egrad.dim() - weight.dim()))] for egrad in egrads]
        return None, None, None, weight, *(each.sum(weight.dim() - 1) if ctx.cost.vector else each for each in weighted)


class _Gradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hessp: UserFunction, args: Any, *both: Tensor) -> tuple[Tensor, ...]:
        ctx.hessp, ctx.args = hessp, args
        ctx.save_for_backward(*both[: len(both) // 2])
        return tuple(egrad.clone() for egrad in both[len(both) // 2 :])

    @staticmethod
    def backward(ctx: Any, *vectors: Tensor) -> Any:
        copies = [each.detach().clone() for each in (*ctx.saved_tensors, *vectors)]
        return None, None, *checked_derivatives(vectors, ctx.hessp(*copies, *ctx.args), "hessp"), *vectors
