"""Results that carry gradients to the data, by the implicit function theorem. No step of the solve is kept.

`fun` has the derivative of the Lagrangian at the answer, by the envelope theorem. The point and the multipliers move as
optimality.py says. Each is attached to the result as a zero that has that derivative.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .answers import Answers
from .optimality import Optimality
from .refusals import without_derivative
from .result import STATUSES, Result, Status
from .rows import on_host

# Multipliers with more than this share of rounding are worth a linear solve.
_BLURRED = 1e-3
_SECOND_DERIVATIVE = (
    "The x and multipliers of a solve have only a first derivative, and fun a second; use a first-order method on them"
)


def correct_multipliers(answers: Answers, tol: float) -> None:
    """A stiff penalty multiplies a term's rounding into its multiplier. The conditions themselves have no penalty."""
    duals = answers.duals[(best := answers.best())]
    force, blur = (
        (abs(duals["multiplier"]) * duals["span"])[:, answers.costs :],
        duals["penalty"] * duals["noise"] * duals["span"],
    )
    blurred = (blur[:, answers.costs :] * (force > 0)).max(1, initial=0) > _BLURRED * force.max(1, initial=0)
    if (blurred := blurred & (STATUSES[answers.lines["exit"][best]] == Status.CONVERGED)).any():
        answers.duals["multiplier"][best] = Optimality(answers, answers.inputs.objective, tol).corrected_multipliers(
            blurred
        )


def differentiable_result(answers: Answers, args: Sequence[Any], tol: float) -> Result:
    """The result, with gradients to whatever requires them in the user's `args`, the closures or the bounds."""
    result, inputs = answers.result(), answers.inputs
    objective, terms, batch = inputs.objective, inputs.terms, inputs.objective.batch
    tracked = [isinstance(arg, Tensor) and arg.requires_grad for arg in args]
    bounds = terms is not None and (terms.lower.requires_grad or terms.upper.requires_grad)
    if not (isinstance(result.fun, Tensor) and (any(tracked) or bounds or answers.closure_is_tracked)):
        return result
    with torch.enable_grad():
        args = [arg.to(used) if flag else used for arg, used, flag in zip(args, objective.args, tracked, strict=True)]
    conditions = Optimality(answers, dataclasses.replace(objective, args=args), tol)

    with torch.enable_grad():
        *stacks, multipliers = _Move.apply(conditions, *conditions.egrads, conditions.terms)
        moves = objective.product.unstack([u.unflatten(0, batch) if batch[1:] else u for u in stacks])
        fun = _Envelope.apply(conditions, *conditions.egrads, conditions.terms).reshape(batch)
        x = _plus(result.x, moves) if isinstance(result.x, tuple) else _plus([result.x], moves)[0]
        result = dataclasses.replace(result, x=x, fun=_plus([result.fun], [fun])[0])
        if terms is None:
            return result
        weights, multipliers = terms.split(multipliers, batch)
        weights = _plus([result.weights], [weights])[0] if terms.minimax else None
        return dataclasses.replace(result, multipliers=_plus(result.multipliers, multipliers), weights=weights)


def _plus(values: Sequence[Any], zeros: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return tuple(value + zero.to(value.dtype) for value, zero in zip(values, zeros, strict=True))


class _Envelope(torch.autograd.Function):
    """The least cost, as a function of the conditions: the gradients and then the terms."""

    @staticmethod
    def forward(ctx: Any, conditions: Optimality, *values: Tensor) -> Tensor:
        ctx.conditions = conditions
        return values[-1].new_zeros(len(values[-1]))

    @staticmethod
    def backward(ctx: Any, *changes: Tensor) -> Any:
        conditions, (change,) = ctx.conditions, changes
        conditions.require_converged(on_host(change != 0))
        weights = conditions.weights.detach()
        if not torch.is_grad_enabled():
            return None, *[None] * len(conditions.egrads), change[:, None] * weights
        # The answer's move is zero here, but adds to the second derivative.
        *moves, by_terms = _Move.apply(conditions, *conditions.egrads, conditions.terms)
        moves = [u * change.view([-1, *[1] * (u.dim() - 1)] if conditions.batch else []) for u in moves]
        return None, *moves[: len(conditions.egrads)], change[:, None] * (weights + by_terms)


class _Move(torch.autograd.Function):
    """The move of the stacks and of the multipliers, as a function of the conditions."""

    @staticmethod
    def forward(ctx: Any, conditions: Optimality, *values: Tensor) -> tuple[Tensor, ...]:
        ctx.conditions = conditions
        return tuple(map(torch.zeros_like, (*conditions.leaves, values[-1])))

    @staticmethod
    def backward(ctx: Any, *changes: Tensor) -> Any:
        conditions = ctx.conditions
        sources = [*conditions.egrads, conditions.terms]
        found = _Solve.apply(conditions, *changes)
        found = [each + without_derivative(torch.zeros_like(each), sources, _SECOND_DERIVATIVE) for each in found]
        return None, *found[: len(conditions.egrads)], found[-1]


class _Solve(torch.autograd.Function):
    """`Optimality.move`, which is linear and symmetric, and so is its own backward pass."""

    @staticmethod
    def forward(ctx: Any, conditions: Optimality, *changes: Tensor) -> tuple[Tensor, ...]:
        ctx.conditions = conditions
        if not any(change.any() for change in changes):
            return tuple(map(torch.zeros_like, changes))
        return conditions.move([each.detach() for each in changes[:-1]], changes[-1].detach())

    @staticmethod
    def backward(ctx: Any, *changes: Tensor) -> Any:
        return None, *_Solve.apply(ctx.conditions, *changes)
