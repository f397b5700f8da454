"""Reading a user's arguments into points, manifolds and an objective, and refusing what does not fit."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._arrays import Data, as_tensor, in_precision, is_inexact, real_precision
from .._linalg import InDouble
from ..manifolds import ComplexFixedRank, Manifold, Product, Stacks, adapt, as_manifold
from .numpy_cost import in_numpy
from .objective import Objective, UserFunction
from .terms import FirstCall, Terms, as_constraints, with_terms


class Inputs(NamedTuple):
    """The user's problems, with the axes of their batch flattened into one."""

    objective: Objective
    points: Stacks
    #: What the objective returns at `points`.
    value: Tensor
    #: The manifold of each point, as it was given.
    manifolds: list[Manifold]
    #: The precision of the start, and so of the answer.
    precision: torch.dtype
    #: None for one cost with no constraints.
    terms: Terms | None = None

    @property
    def size(self) -> int:
        """The number of problems."""
        return math.prod(self.objective.batch)


def read_inputs(
    cost: UserFunction,
    x0: Data,
    manifold: Any,
    args: Any,
    grad: Any = None,
    hessp: Any = None,
    preconditioner: Any = None,
    double: bool = False,
    constraints: Any = (),
    minimax: bool = False,
) -> Inputs:
    """The problem at the projection of `x0`, in the finest precision of it and `args`, or all in double."""
    if isinstance(manifold, tuple | list):
        if not isinstance(x0, tuple | list) or len(x0) != len(manifold) or not manifold:
            raise ValueError(f"With {len(manifold)} manifolds, pass a tuple of as many points, and at least one")
    elif isinstance(x0, tuple):
        raise ValueError("A tuple of points needs a tuple of manifolds, one for each")
    else:
        x0, manifold = [x0], [manifold]
    if not isinstance(args, tuple | list):
        raise TypeError(f"args must be a tuple, got {type(args).__name__}; pass args=(data,)")
    if not (grad is None or grad is True or callable(grad)):
        raise TypeError(f"grad must be a function, or True if cost returns the gradient too; got {type(grad).__name__}")
    for name, function in (("cost", cost), ("hessp", hessp), ("preconditioner", preconditioner)):
        if not callable(function) and (function is not None or name == "cost"):
            raise TypeError(f"{name} must be a function, got {type(function).__name__}")
    constraints = as_constraints(constraints)

    adapted = {id(each): each for each in manifold}
    adapted = {key: adapt(as_manifold(each)) for key, each in adapted.items()}
    manifolds, tensors = [adapted[id(each)] for each in manifold], [as_tensor(x, "The point").detach() for x in x0]
    args = [_argument(arg, tensors[0].device) for arg in args]
    given = real_precision(*tensors)
    # Rounding the data to the start's precision would make another problem.
    finest = real_precision(torch.empty(0, dtype=given), *(arg for arg in args if isinstance(arg, Tensor)))
    precision = torch.float64 if double else finest
    args = [in_precision(arg, precision) if isinstance(arg, Tensor) and is_inexact(arg) else arg for arg in args]
    factors = [_suited(m, in_precision(x, precision)) for m, x in zip(manifolds, tensors, strict=True)]

    whole = Product(manifolds, factors, 0)
    points = whole.projx([x.resolve_conj().clone(memory_format=torch.contiguous_format) for x in whole.stack(factors)])
    objective = Objective(cost, whole, args, grad, hessp, preconditioner, vector=minimax)

    def first_call(objective: Objective) -> tuple[Objective, Tensor]:
        return _first_call(_doubled(objective) if double else objective, points, precision != given)

    objective, value = _in_its_library(objective, points, first_call, not isinstance(x0[0], Tensor))
    if minimax and not (value.dim() and value.shape[-1]):
        raise ValueError(
            f"minimax needs its costs along a last axis, but they have shape {tuple(value.shape)}; "
            "return them all, without taking their max"
        )
    if batch := tuple(value.shape[: value.dim() - minimax]):
        _require_batch(batch, manifolds, factors, args)
        factors, every = list(whole.unstack(points)), np.arange(math.prod(batch))
        flat = [m.select(x.shape, len(batch), every) for m, x in zip(manifolds, factors, strict=True)]
        product = Product(flat, factors, len(batch))
        points = [x.flatten(0, len(batch) - 1).contiguous() for x in product.stack(factors)]
        objective = dataclasses.replace(objective, product=product, batch=batch)
    if not (constraints or minimax):
        return Inputs(objective, points, value, manifolds, given)
    objective, terms = with_terms(objective, value, constraints, first_call)
    objective, value = objective.profiled(points)
    return Inputs(objective, points, value, manifolds, given, terms)


def _suited(manifold: Manifold, x: Tensor) -> Tensor:
    if x.dtype not in manifold.dtypes and not x.is_complex():
        x = x.to(x.dtype.to_complex())
    manifold.assert_check_point(x)
    if not x.numel():
        raise ValueError(f"The point has no entries: its shape is {tuple(x.shape)}")
    return x


def _argument(arg: Any, device: torch.device) -> Any:
    if not isinstance(arg, Tensor | np.ndarray):
        return arg
    tensor = as_tensor(arg, "args", device).detach()
    return tensor.clone() if tensor.is_inference() else tensor


def _in_its_library(
    objective: Objective, points: Stacks, first_call: FirstCall, numpy_first: bool
) -> tuple[Objective, Tensor]:
    """The first call, on tensors or on arrays. Functions that take both get the kind that the start has."""
    if objective.grad is None:
        return first_call(objective)
    errors: dict[bool, Exception] = {}
    for on_arrays in (numpy_first, not numpy_first):
        try:
            return in_numpy(objective, points) if on_arrays else first_call(objective)
        except Exception as error:
            # The user's code may object to the other library in any way.
            errors[on_arrays] = error
    errors[numpy_first].add_note(
        f"That was with {'NumPy arrays' if numpy_first else 'tensors'}. Write the cost and all its derivatives in "
        f"torch, or all in NumPy. With the other kind, the error was {errors[not numpy_first]!r}."
    )
    raise errors[numpy_first]


def _first_call(objective: Objective, points: Stacks, promoted: bool) -> tuple[Objective, Tensor]:
    """The cost at the start, and the objective in the form that the cost turns out to need."""
    try:
        return objective.profiled(points)
    except (RuntimeError, TypeError) as error:
        cost = objective.cost
        if "in-place" in str(error).replace("inplace", "in-place") and not isinstance(cost, _OnCopies):
            return _first_call(dataclasses.replace(objective, cost=_OnCopies(cost, objective)), points, promoted)
        if promoted:
            # The data in its closure may have the start's precision.
            return _first_call(_doubled(objective), points, False)
        error.add_note(
            f"The cost was called with torch tensors of {', '.join(str(x.dtype) for x in points)}. Write it with "
            "torch's operations, and convert the data in its closure with torch.as_tensor(data, dtype=...). "
            "Or write it in NumPy, and pass its grad."
        )
        raise


def _require_batch(batch: tuple[int, ...], manifolds: Sequence[Manifold], factors: Stacks, args: Sequence[Any]) -> None:
    for manifold, x in zip(manifolds, factors, strict=True):
        if batch != x.shape[: len(batch)]:
            raise ValueError(
                f"The cost has shape {batch} for a point of shape {tuple(x.shape)}; "
                "return a scalar for one problem, or one value for each index of the point's leading axes"
            )
        if x.dim() < len(batch) + manifold.ndim:
            raise ValueError(
                f"The cost has shape {batch}, a value for each problem, but {manifold!r} takes the last "
                f"{manifold.ndim} axes of {tuple(x.shape)} as one point; sum the cost over those, or lower its ndim"
            )
    for index, arg in enumerate(args):
        if len(batch) == 1 and isinstance(arg, Tensor) and arg.dim() and len(arg) not in (1, *batch):
            raise ValueError(
                f"args[{index}] must have the {batch[0]} problems along its first axis; "
                "leave data that they share in the cost's closure"
            )


def require_invariant(inputs: Inputs) -> None:
    """Refuse a cost that tells L and R from 2L and R / 2, as a penalty on them does. No step would change that."""
    objective, points = inputs.objective, inputs.points
    for index, manifold in enumerate(objective.product.manifolds):
        if isinstance(manifold, ComplexFixedRank):
            left, right = manifold.factors(points[index])
            # Powers of two leave the product as it is, to the last bit.
            moved = [*points[:index], torch.cat([2 * left, right / 2], -2), *points[index + 1 :]]
            value = inputs.value.reshape((other := objective.value(moved)).shape)
            differs = (other - value).abs() > 1000 * torch.finfo(value.dtype).eps * value.abs()
            # A random cost is reported as one.
            if differs.any() and (objective.value(points) == value)[differs].all():
                raise ValueError(
                    f"On {manifold!r} the cost must depend on L Rᴴ alone, but it changes with the factors; "
                    "to penalise them, put L and R on ComplexEuclid"
                )


class _OnCopies:
    """A cost that changes its points in place, which autograd allows only on copies."""

    def __init__(self, cost: UserFunction, objective: Objective) -> None:
        self.cost, self.count = cost, sum(map(len, objective.product.members))

    def __call__(self, *arguments: Any) -> Any:
        return self.cost(*(x.clone() for x in arguments[: self.count]), *arguments[self.count :])


def _doubled(objective: Objective) -> Objective:
    """`objective`, with even the single-precision data in its functions' closures taken as double."""

    def doubled(function: Any) -> Any:
        def call(*args: Any) -> Any:
            with InDouble():
                return function(*args)

        return call if callable(function) else function

    names = ("cost", "grad", "hessp", "preconditioner")
    return dataclasses.replace(objective, **{name: doubled(getattr(objective, name)) for name in names})
