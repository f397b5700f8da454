"""Reading a user's arguments into points, manifolds and an objective, and refusing what does not fit."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .._arrays import Data, as_tensor, in_precision, is_inexact, real_precision
from .._torch import tree_map_only
from ..manifolds import Manifold, adapt, as_manifold
from .objective import Objective, Slope, UserFunction, is_per_problem
from .space import Points


class Posed(NamedTuple):
    manifolds: list[Manifold]
    points: Points
    objective: Objective
    #: The objective at `points`. The shape of its value says what the batch is.
    slope: Slope


def pose(
    cost: UserFunction, x0: Data, manifold: Any, args: Any, grad: Any = None, hessp: Any = None, double: bool = False
) -> Posed:
    """The problem at the projection of `x0`, in its precision or, if `double`, with every operation in double."""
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

    manifolds, tensors = (
        [adapt(as_manifold(each)) for each in manifold],
        [as_tensor(x, "The point").detach() for x in x0],
    )
    precision, device = torch.float64 if double else real_precision(*tensors), tensors[0].device
    points = [_projected(m, in_precision(x, precision)) for m, x in zip(manifolds, tensors, strict=True)]
    if double:
        cost, grad = _doubled(cost), _doubled(grad) if callable(grad) else grad
    objective = Objective(cost, [_argument(arg, precision, device) for arg in args], grad, hessp)
    try:
        slope = objective.slope(points)
    except (RuntimeError, TypeError) as error:
        error.add_note(
            f"The cost was called with torch tensors of {', '.join(str(x.dtype) for x in points)}. Write it with "
            "torch's operations, and convert the data in its closure with torch.as_tensor(data, dtype=...)."
        )
        raise
    _require_batch(slope.value, manifolds, points, objective.args)
    return Posed(manifolds, points, objective, slope)


def _projected(manifold: Manifold, x: Tensor) -> Tensor:
    if (
        not x.is_complex()
        and not manifold.check_point(x)
        and manifold.check_point(lifted := x.to(x.dtype.to_complex()))
    ):
        x = lifted
    manifold.assert_check_point(x)
    if not x.numel():
        raise ValueError(f"The point has no entries: its shape is {tuple(x.shape)}")
    return manifold.projx(x.resolve_conj().clone(memory_format=torch.contiguous_format))


def _argument(arg: Any, precision: torch.dtype, device: torch.device) -> Any:
    if not isinstance(arg, Tensor | np.ndarray):
        return arg
    tensor = as_tensor(arg, "args", device).detach()
    tensor = tensor.clone() if tensor.is_inference() else tensor
    return in_precision(tensor, precision) if is_inexact(tensor) else tensor


def _require_batch(value: Tensor, manifolds: Sequence[Manifold], points: Points, args: Sequence[Any]) -> None:
    if not value.dim():
        return
    for manifold, point in zip(manifolds, points, strict=True):
        if value.shape != point.shape[:1]:
            raise ValueError(
                f"The cost has shape {tuple(value.shape)} for a point of shape {tuple(point.shape)}; "
                "return a scalar for one problem, or one value for each index of the first axis"
            )
        if point.dim() <= manifold.ndim:
            raise ValueError(
                f"The cost has one value for each index of the first axis, but {manifold!r} takes all of the shape "
                f"{tuple(point.shape)} as one point; lower its ndim, or return a scalar"
            )
    for index, arg in enumerate(args):
        if is_per_problem(arg) and len(arg) != len(value):
            raise ValueError(
                f"args[{index}] must have the {len(value)} problems along its first axis; "
                "leave data that they share in the cost's closure"
            )


class _InDouble(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(Tensor, _widened, (args, kwargs or {}))
        result = func(*args, **kwargs)
        return _widened(result) if isinstance(result, Tensor) else result


def _widened(tensor: Tensor) -> Tensor:
    return in_precision(tensor, torch.float64) if is_inexact(tensor) else tensor


def _doubled(function: UserFunction) -> UserFunction:
    """`function`, with even the single-precision data in its closure taken as double."""

    def call(*args: Any) -> Any:
        with _InDouble():
            return function(*args)

    return call
