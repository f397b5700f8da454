"""A problem's costs and constraints as one vector of terms, each with its bounds."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.optimize import NonlinearConstraint
from torch import Tensor

from .._arrays import as_tensor
from .by_hand import for_autograd
from .objective import Objective, UserFunction

#: The objective in the form that its cost turns out to need, and that cost at the start.
FirstCall = Callable[[Objective], tuple[Objective, Tensor]]


@dataclass(frozen=True)
class Terms:
    """The costs come first."""

    costs: int
    #: Whether the user's function gave the costs along an axis.
    minimax: bool
    #: Each constraint's shape, past the batch.
    shapes: list[torch.Size]
    #: Of the constraints, in the shape (problems, entries). They keep any graph that the user's have.
    lower: Tensor
    upper: Tensor

    @property
    def width(self) -> int:
        return self.costs + self.lower.shape[1]

    def split(self, values: Any, batch: tuple[int, ...]) -> tuple[Any, tuple[Any, ...]]:
        """An array or tensor of (problems, terms), as the part of a minimax problem's costs and each constraint's."""
        ends = np.cumsum([self.costs, *map(math.prod, self.shapes)])
        parts = zip(ends[:-1], ends[1:], self.shapes, strict=True)
        costs = values[:, : self.costs].reshape(*batch, self.costs) if self.minimax else None
        return costs, tuple(values[:, start:end].reshape(batch + shape) for start, end, shape in parts)


def as_constraints(constraints: Any) -> list[NonlinearConstraint]:
    listed = (
        list(constraints) if isinstance(constraints, tuple | list) else [] if constraints is None else [constraints]
    )
    for index, each in enumerate(listed):
        if not (isinstance(each, NonlinearConstraint) and callable(each.fun)):
            raise TypeError(
                f"constraints[{index}] must be a scipy.optimize.NonlinearConstraint(fun, lb, ub), with fun written "
                f"in torch and called as the cost is; got {type(each).__name__}"
            )
        if np.any(each.keep_feasible):
            raise ValueError(
                f"constraints[{index}] has keep_feasible, but the steps may leave the feasible set; remove it, or "
                "choose a manifold that holds the constraint"
            )
    return listed


def with_terms(
    objective: Objective, value: Tensor, constraints: Sequence[NonlinearConstraint], first_call: FirstCall
) -> tuple[Objective, Terms]:
    """The objective that returns all the terms, from that of the costs and their `value`."""
    batch, objective = objective.batch, for_autograd(objective)
    if objective.vector and (value == -math.inf).any():
        objective = dataclasses.replace(objective, cost=functools.partial(_bounded_below, objective.cost))
    functions: list[UserFunction] = [functools.partial(_checked, objective.cost, "The cost")]
    shapes = []
    lower, upper = ([value.new_zeros(math.prod(batch), 0, dtype=torch.float64)] for _ in range(2))
    for index, constraint in enumerate(constraints):
        function = functools.partial(_checked, constraint.fun, name := f"constraints[{index}]")
        alone, found = first_call(dataclasses.replace(objective, cost=function, vector=False))
        if found.shape[: len(batch)] != batch:
            raise ValueError(
                f"{name} has shape {tuple(found.shape)}, but the batch has {batch}; "
                "return each problem's values after the batch's axes"
            )
        functions.append(alone.cost)
        shapes.append(found.shape[len(batch) :])
        with torch.enable_grad():
            for bounds, bound in zip((lower, upper), _bounds(constraint, found, name), strict=True):
                bounds.append(bound.reshape(math.prod(batch), shapes[-1].numel()))
    with torch.enable_grad():
        costs = value.shape[-1] if objective.vector else 1
        terms = Terms(costs, objective.vector, shapes, torch.cat(lower, 1), torch.cat(upper, 1))
    return dataclasses.replace(objective, cost=functools.partial(_joined, functions, len(batch)), vector=True), terms


def _joined(functions: Sequence[UserFunction], batch_ndim: int, *arguments: Any) -> Tensor:
    parts = [function(*arguments) for function in functions]
    parts = [part[..., None] if part.dim() == batch_ndim else part.flatten(batch_ndim) for part in parts]
    if parts[0].shape[:-1].numel() == 1:
        # The backward pass of view_as_real fails on a slice at an odd offset, unless something copies it first.
        parts[1:] = [part if part.shape[-1] % 2 else part * 1 for part in parts[1:]]
    return torch.cat(parts, -1) if parts[1:] else parts[0]


def _bounded_below(costs: UserFunction, *arguments: Any) -> Tensor:
    """Costs of which some are masked by −∞, which a weight of 0 would not remove."""
    return (values := costs(*arguments)).clamp(min=torch.finfo(values.dtype).min)


def _checked(function: UserFunction, name: str, *arguments: Any) -> Tensor:
    value = function(*arguments)
    if not isinstance(value, Tensor):
        raise TypeError(
            f"{name} must return one torch tensor, got {type(value).__name__}; write it with torch's operations, "
            "and join several values with torch.stack(values, -1)"
        )
    if not value.is_floating_point():
        remedy = (
            "bound its .abs(), or torch.view_as_real of it" if value.is_complex() else "leave comparing to lb and ub"
        )
        raise TypeError(f"{name} must be real, got {value.dtype}; {remedy}")
    if not value.requires_grad and torch.is_grad_enabled() and arguments[0].requires_grad:
        raise TypeError(
            f"{name} does not depend on the point through torch's operations; "
            "remove .item(), .detach() or NumPy from it, or write a constant as 0 * x.real.sum(...)"
        )
    return value


def _bounds(constraint: NonlinearConstraint, value: Tensor, name: str) -> list[Tensor]:
    bounds = []
    for side, infinity in (("lb", "-np.inf"), ("ub", "np.inf")):
        if (given := getattr(constraint, side)) is None:
            raise TypeError(f"The {side} of {name} is None; for no bound pass {infinity}")
        if isinstance(given, list | tuple) and any(isinstance(each, Tensor) for each in given):
            given = torch.stack([as_tensor(each, f"The {side} of {name}", value.device) for each in given])
        bound = as_tensor(given, f"The {side} of {name}", value.device)
        if bound.is_complex():
            raise TypeError(f"The {side} of {name} must be real; pass torch.view_as_real of both it and the constraint")
        try:
            bounds.append((bound.reshape(()) if bound.numel() == 1 else bound).double().expand(value.shape))
        except RuntimeError:
            raise ValueError(
                f"The {side} of {name} has shape {tuple(bound.shape)}, which does not broadcast to the constraint's "
                f"{tuple(value.shape)}; for one bound in each problem, add axes of length 1 at the end"
            ) from None
    lower, upper = bounds
    if not (ordered := (lower <= upper) & (lower < math.inf) & (upper > -math.inf)).all():
        raise ValueError(
            f"No number lies between lb={lower[~ordered][0].item()} and ub={upper[~ordered][0].item()} of {name}; "
            "pass lb ≤ ub, with -np.inf or np.inf for a missing bound"
        )
    return bounds
