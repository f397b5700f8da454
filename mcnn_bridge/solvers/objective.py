"""A user's cost and its derivatives, by autograd or by hand."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from .._torch import gradients
from .space import Points

UserFunction = Callable[..., Any]


class Slope(NamedTuple):
    value: Tensor
    egrads: Points
    #: The Euclidean Hessian's product with a vector.
    hessian: Callable[[Points], Points] | None = None


class Evaluator(Protocol):
    """What a solver evaluates: a cost on a batch from which problems can be dropped."""

    def select(self, problems: np.ndarray) -> "Evaluator": ...

    def slope(self, points: Points, second_order: bool = False) -> Slope: ...


@dataclass(frozen=True)
class Objective:
    """A cost, with the arguments that it is called with."""

    cost: UserFunction
    args: Sequence[Any]
    #: True if `cost` returns the gradient too.
    grad: UserFunction | Literal[True] | None = None
    hessp: UserFunction | None = None

    def select(self, problems: np.ndarray | slice) -> "Objective":
        return dataclasses.replace(self, args=[arg[problems] if is_per_problem(arg) else arg for arg in self.args])

    def value(self, points: Points) -> Any:
        result = self.cost(*points, *self.args)
        return result[0] if self.grad is True and isinstance(result, tuple) else result

    def slope(self, points: Points, second_order: bool = False) -> Slope:
        by_hand = self.hessp if second_order else None
        keep_graph = second_order and by_hand is None
        if self.grad is not None and not keep_graph:
            value, egrads = self._by_hand(points)
        else:
            with torch.enable_grad():
                leaves = [point.detach().requires_grad_() for point in points]
                value, egrads = self._by_autograd(leaves, keep_graph)
            value = value.detach()
            if keep_graph:
                return Slope(value, [egrad.detach() for egrad in egrads], lambda u: _pull_back(egrads, leaves, u))
        if by_hand is None:
            return Slope(value, egrads)
        return Slope(value, egrads, lambda u: _like(points, by_hand(*points, *u, *self.args), "hessp"))

    def _by_hand(self, points: Points) -> tuple[Tensor, Points]:
        if self.grad is not True:
            assert self.grad is not None
            return _real(self.cost(*points, *self.args)), _like(points, self.grad(*points, *self.args), "grad")
        both = self.cost(*points, *self.args)
        if not (isinstance(both, tuple) and len(both) == 2):
            raise TypeError("With grad=True, cost must return (value, gradient)")
        return _real(both[0]), _like(points, both[1], "cost")

    def _by_autograd(self, leaves: Points, keep_graph: bool) -> tuple[Tensor, Points]:
        if self.grad is not None:
            value, egrads = self._by_hand(leaves)
            if not any(result.requires_grad for result in (value, *egrads)):
                raise TypeError("Autograd cannot differentiate grad; pass hessp, or use a first-order method")
            return value, egrads
        value = _real(self.cost(*leaves, *self.args))
        if not value.requires_grad:
            raise TypeError(
                "The cost does not depend on the point through torch's operations; "
                "remove .item(), .detach() or NumPy from it, or pass grad"
            )
        # The problems are independent, so the gradient of the sum holds the gradient of each.
        return value, gradients(value, leaves, keep_graph)


def is_per_problem(arg: Any) -> bool:
    return isinstance(arg, Tensor) and arg.dim() > 0


def _real(value: Any) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(
            f"The cost must return a torch tensor, got {type(value).__name__}; write it with torch's operations"
        )
    if not value.is_floating_point():
        raise TypeError(f"The cost must be real, got {value.dtype}; return its .real or its .abs()")
    return value


def _pull_back(egrads: Points, leaves: Points, vectors: Points) -> Points:
    pairs = [(egrad, u) for egrad, u in zip(egrads, vectors, strict=True) if egrad.requires_grad]
    if not pairs:
        return [torch.zeros_like(u) for u in vectors]
    outputs, weights = zip(*pairs, strict=True)
    return torch.autograd.grad(outputs, leaves, weights, retain_graph=True, materialize_grads=True)


def _like(points: Points, results: Any, name: str) -> Points:
    """What a user's derivative returned, checked against the points."""
    results = results if isinstance(results, tuple | list) else [results]
    shapes = [tuple(result.shape) if isinstance(result, Tensor) else type(result).__name__ for result in results]
    if shapes != [point.shape for point in points]:
        expected = [tuple(point.shape) for point in points]
        raise ValueError(f"{name} must return one tensor for each point, of shapes {expected}; got {shapes}")
    return [result.to(point.dtype) for result, point in zip(results, points, strict=True)]
