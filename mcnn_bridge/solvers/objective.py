"""A user's cost and its derivatives, by autograd or by hand."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from .._torch import backward, gradients
from ..manifolds import Product, Stacks
from .isolation import isolated
from .merit import Merit
from .profiling import Profile, Profiler, reaches_other_leaves
from .thin_products import ThinProducts

UserFunction = Callable[..., Any]


class Evaluation(NamedTuple):
    #: One for each problem.
    value: Tensor
    egrads: Stacks
    #: The Euclidean Hessian's product with a vector, if it was asked for and is known.
    hessian: Callable[[Stacks], Stacks] | None = None
    #: What a merit made the value from.
    terms: Tensor | None = None


class Evaluator(Protocol):
    """What a solver evaluates: a cost on a batch from which problems can be dropped."""

    @property
    def preconditioned(self) -> bool: ...

    def select(self, chosen: np.ndarray) -> "Evaluator": ...

    def evaluate(self, points: Stacks, second_order: bool = False, merit: Merit | None = None) -> Evaluation: ...

    def terms(self, points: Stacks) -> Tensor: ...

    def precondition(self, points: Stacks, vectors: Stacks) -> Stacks: ...


@dataclass(frozen=True)
class Objective:
    """A cost, with the arguments that it is called with.

    The user's functions get copies of the points, and what they return is copied, so they may write into either.
    """

    cost: UserFunction
    product: Product
    args: Sequence[Any]
    #: True if `cost` returns the gradient too.
    grad: UserFunction | Literal[True] | None = None
    hessp: UserFunction | None = None
    preconditioner: UserFunction | None = None
    #: The leading axes that the cost sees. A solver's points have one in their place, or none for one problem.
    batch: tuple[int, ...] = ()
    #: Whether the cost returns several terms for each problem, along one more axis.
    vector: bool = False
    #: Whether the user's functions compute in NumPy, where autograd cannot follow them.
    on_arrays: bool = False
    #: For one such problem on the CPU: its value and gradient at a row.
    on_row: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]] | None = None
    profile: Profile = dataclasses.field(default_factory=Profile)
    #: What makes the calls of the cost, for an objective that is used on another thread.
    on_caller: Callable[[Callable[[], Any]], Any] | None = None

    @property
    def preconditioned(self) -> bool:
        return self.preconditioner is not None

    @property
    def has_thin_products(self) -> bool:
        return self.profile.worth * math.prod(self.batch) >= 1

    def select(self, chosen: np.ndarray) -> "Objective":
        """The chosen problems, along the first of the batch's axes."""
        places, batch = np.unravel_index(chosen, self.batch), (len(chosen),) + (1,) * (len(self.batch) - 1)
        consecutive = chosen[-1] - chosen[0] == len(chosen) - 1 and (np.diff(chosen) == 1).all()

        @functools.cache
        def index(sizes: torch.Size, device: torch.device) -> Tensor:
            return torch.as_tensor(
                np.stack([place % size for place, size in zip(places, sizes, strict=True)]), device=device
            )

        def part(arg: Tensor) -> Tensor:
            if (sizes := arg.shape[: len(batch)]).numel() == 1:
                return arg
            if len(batch) > 1:
                return arg[index(sizes, arg.device).unbind()].view(batch + arg.shape[len(batch) :])
            return arg[chosen[0] : chosen[-1] + 1] if consecutive else arg.index_select(0, index(sizes, arg.device)[0])

        args = [part(arg) if self.is_per_problem(arg) else arg for arg in self.args]
        return dataclasses.replace(self, args=args, batch=batch)

    def is_per_problem(self, arg: Any) -> bool:
        if not isinstance(arg, Tensor) or arg.dim() < len(self.batch):
            return False
        return all(size in (1, count) for size, count in zip(arg.shape, self.batch, strict=False))

    def _factors(self, stacks: Stacks) -> Sequence[Tensor]:
        if len(self.batch) > 1:
            stacks = [x.unflatten(0, self.batch) for x in stacks]
        return self.product.unstack(stacks)

    def _call(self, function: UserFunction, *given: Stacks, copy: bool = True, profiler: Profiler | None = None) -> Any:
        def arguments() -> list[Any]:
            copies = [[x.clone() for x in stacks] for stacks in given] if copy else given
            return [*(factor for stacks in copies for factor in self._factors(stacks)), *self.args]

        if profiler is not None or self.has_thin_products:
            function = _within(profiler or ThinProducts(), function)
        if self.on_caller is None:
            return isolated(function, arguments, profiler is not None)
        return self.on_caller(lambda: isolated(function, arguments, False))

    def value(self, points: Stacks) -> Tensor:
        """The cost alone, in the shape that it is returned in."""
        return self._value(points, None)[0].detach().clone()

    def terms(self, points: Stacks) -> Tensor:
        """`value`, with a row for each problem."""
        return self.value(points).reshape(math.prod(self.batch), -1)

    def profiled(self, points: Stacks) -> tuple["Objective", Tensor]:
        """The first call: this objective with its profile, and `value`."""
        value, _ = self._value(points, profiler := Profiler())
        count = value.shape[: value.dim() - self.vector].numel()
        return dataclasses.replace(self, profile=profiler.profile(value, count)), value.detach().clone()

    def inspected(self, points: Stacks) -> tuple[Tensor, bool]:
        """`terms`, and whether the cost's closure holds anything that requires their gradient."""
        value, leaves = self._value(points, None)
        return value.detach().reshape(math.prod(self.batch), -1).clone(), reaches_other_leaves(value, leaves)

    def _value(self, points: Stacks, profiler: Profiler | None) -> tuple[Tensor, Stacks]:
        with torch.enable_grad():
            given = points if self.grad else _leaves(points)
            result = self._call(self.cost, given, copy=bool(self.grad), profiler=profiler)
        return real_value(value_and_gradient(result)[0] if self.grad is True else result), given

    def graph(self, points: Stacks) -> tuple[Stacks, Tensor]:
        """Copies of the points that autograd follows, and the `terms` there."""
        with torch.enable_grad():
            value = self._call(self.cost, leaves := _leaves(points), copy=False)
            return leaves, value.reshape(math.prod(self.batch), -1)

    def evaluate(self, points: Stacks, second_order: bool = False, merit: Merit | None = None) -> Evaluation:
        if merit is not None:
            return self._evaluate_merit(points, second_order, merit)
        by_hand = self.hessp if second_order else None
        keep_graph = second_order and by_hand is None
        if self.grad is not None and not keep_graph:
            value, egrads = self._by_hand(points)
        else:
            with torch.enable_grad():
                value, egrads = self._by_autograd(leaves := _leaves(points), keep_graph)
        value = value.detach().reshape(-1)
        if keep_graph:
            # A gradient by hand that has no graph may be constant, or may have left torch.
            followed = self.grad is None or all(each.requires_grad for each in egrads)
            hessian = functools.partial(pull_back, egrads, leaves) if followed else None
            return Evaluation(value, [each.detach() for each in egrads], hessian)
        if by_hand is None:
            return Evaluation(value, egrads)
        return Evaluation(value, egrads, lambda u: self._like(points, self._call(by_hand, points, u), "hessp"))

    def _evaluate_merit(self, points: Stacks, second_order: bool, merit: Merit) -> Evaluation:
        leaves, terms = self.graph(points)
        with torch.set_grad_enabled(second_order):
            value, weights = merit(terms)
        egrads = gradients(terms, leaves, second_order, weights)
        hessian = functools.partial(pull_back, egrads, leaves) if second_order else None
        return Evaluation(value.detach(), [each.detach() for each in egrads], hessian, terms.detach().clone())

    def interrupted_gradient(self, points: Stacks, meanwhile: Callable[[], object]) -> Stacks:
        """Autograd's gradient, with a call between the cost and its backward pass."""
        with torch.enable_grad():
            value = self._call(self.cost, leaves := _leaves(points), copy=False)
        meanwhile()
        return gradients(value, leaves)

    def precondition(self, points: Stacks, vectors: Stacks) -> Stacks:
        assert self.preconditioner is not None
        return self._like(points, self._call(self.preconditioner, points, vectors), "preconditioner")

    def _by_hand(self, points: Stacks) -> tuple[Tensor, Stacks]:
        if self.grad is True:
            value, egrads = value_and_gradient(self._call(self.cost, points))
            return real_value(value).clone(), self._like(points, egrads, "cost")
        assert self.grad is not None
        return real_value(self._call(self.cost, points)).clone(), self._like(
            points, self._call(self.grad, points), "grad"
        )

    def _by_autograd(self, leaves: Stacks, keep_graph: bool) -> tuple[Tensor, Stacks]:
        if self.grad is not None:
            return self._by_hand(leaves)
        value = real_value(self._call(self.cost, leaves, copy=False))
        if not value.requires_grad:
            raise TypeError(
                "The cost does not depend on the point through torch's operations; "
                "remove .item(), .detach() or NumPy from it, or pass grad"
            )
        # The problems are independent, so the gradient of the sum holds the gradient of each.
        return value, gradients(value, leaves, keep_graph)

    def _like(self, points: Stacks, results: Any, name: str) -> Stacks:
        stacks = self.product.stack(checked_derivatives(self._factors(points), results, name))
        return [each.flatten(0, len(self.batch) - 1) for each in stacks] if len(self.batch) > 1 else stacks


def _within(mode: Any, function: UserFunction) -> UserFunction:
    def call(*arguments: Any) -> Any:
        with mode:
            return function(*arguments)

    return call


def _leaves(points: Stacks) -> Stacks:
    return [x.clone().requires_grad_() for x in points]


def value_and_gradient(both: Any) -> tuple[Any, Any]:
    if not (isinstance(both, tuple) and len(both) == 2):
        raise TypeError("With grad=True, cost must return (value, gradient)")
    return both


def checked_derivatives(points: Sequence[Tensor], results: Any, name: str) -> list[Tensor]:
    """A copy of what a user's derivative returned, checked against the points."""
    results = results if isinstance(results, tuple | list) else [results]
    shapes = [tuple(each.shape) if isinstance(each, Tensor) else type(each).__name__ for each in results]
    if shapes != (expected := [tuple(x.shape) for x in points]):
        raise ValueError(f"{name} must return one tensor for each point, of shapes {expected}; got {shapes}")
    return [each.to(x.dtype, copy=True) for each, x in zip(results, points, strict=True)]


def real_value(value: Any) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(
            f"The cost must return a torch tensor, got {type(value).__name__}; "
            "write it with torch's operations, or pass a NumPy grad with it"
        )
    if not value.is_floating_point():
        raise TypeError(f"The cost must be real, got {value.dtype}; return its .real or its .abs()")
    return value


def pull_back(egrads: Stacks, leaves: Stacks, vectors: Stacks) -> Stacks:
    """The gradient of Σ ⟨vector, egrad⟩ by the leaves."""
    pairs = [(egrad, u) for egrad, u in zip(egrads, vectors, strict=True) if egrad.requires_grad]
    if not pairs:
        return [torch.zeros_like(x) for x in leaves]
    outputs, weights = zip(*pairs, strict=True)
    return backward(outputs, leaves, weights, retain=True, create=False)
