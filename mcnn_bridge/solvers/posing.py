"""Reading a user's arguments into points, manifolds and an objective, and refusing what does not fit."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import geoopt
import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from .._arrays import Data, as_tensor, in_precision, is_inexact, real_precision
from ..manifolds import as_manifold, require_suited
from .objective import Objective, Rigid, UserFunction, is_per_problem
from .space import Points


class Posed(NamedTuple):
    manifolds: list[geoopt.Manifold]
    points: Points
    objective: Objective
    #: The cost at `points`, whose shape says what the batch is.
    value: Tensor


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

    manifolds, tensors = [as_manifold(each) for each in manifold], [as_tensor(x, "The point").detach() for x in x0]
    precision, device = torch.float64 if double else real_precision(*tensors), tensors[0].device
    points = [_projected(m, in_precision(x, precision)) for m, x in zip(manifolds, tensors, strict=True)]
    if double:
        cost, grad = _doubled(cost), _doubled(grad) if callable(grad) else grad
    objective = Objective(cost, [_argument(arg, precision, device) for arg in args], grad, hessp)
    with torch.enable_grad():
        value = objective.value([point.clone().requires_grad_(grad is None) for point in points])
    _require_batch(value, manifolds, points, objective.args)
    return Posed(manifolds, points, objective, value.detach())


def _projected(manifold: geoopt.Manifold, x: Tensor) -> Tensor:
    if (
        not x.is_complex()
        and not manifold.check_point(x)
        and manifold.check_point(lifted := x.to(x.dtype.to_complex()))
    ):
        x = lifted
    require_suited(manifold, x)
    if not x.numel():
        raise ValueError(f"The point has no entries: its shape is {tuple(x.shape)}")
    return manifold.projx(x.resolve_conj().clone(memory_format=torch.contiguous_format))


def _argument(arg: Any, precision: torch.dtype, device: torch.device) -> Any:
    if not isinstance(arg, Tensor | np.ndarray):
        return arg
    tensor = as_tensor(arg, "args", device).detach()
    tensor = tensor.clone() if tensor.is_inference() else tensor
    return in_precision(tensor, precision) if is_inexact(tensor) else tensor


def _require_batch(value: Any, manifolds: Sequence[geoopt.Manifold], points: Points, args: Sequence[Any]) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(
            f"The cost must return a torch tensor, got {type(value).__name__}; write it with torch's operations"
        )
    if not value.is_floating_point():
        raise TypeError(f"The cost must be real, got {value.dtype}; return its .real or its .abs()")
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
        if (is_per_problem(arg) or isinstance(arg, list)) and (isinstance(arg, list) or len(arg) != len(value)):
            raise ValueError(
                f"args[{index}] must be an array with the {len(value)} problems along its first axis; "
                "leave data that they share in the cost's closure"
            )


def over_starts(posed: Posed, starts: int) -> Objective | Rigid:
    """The objective for `starts` copies of the batch, end to end, from which rows can be dropped."""
    objective, points, count = posed.objective, posed.points, posed.value.numel()
    rows = torch.arange(starts * count, device=points[0].device)
    if not posed.value.dim():
        return objective if starts == 1 else Rigid(objective, None, rows)
    if starts * count == 1 or (count > 1 and _follows_its_rows(posed)):
        return objective if starts == 1 else objective.select(rows % count)
    _require_independent(posed)
    return Rigid(objective, points, rows)


def _follows_its_rows(posed: Posed) -> bool:
    """Whether the cost of a few rows, out of order, is what the whole batch gave. A closure over data fails this."""
    count = len(posed.value)
    rows = torch.tensor([count - 1, 0, count // 2, count - 1][: 4 if count == 3 else 3], device=posed.value.device)
    try:
        value = posed.objective.select(rows).slope([point[rows] for point in posed.points]).value
    except Exception:
        # The cost is the user's code, and may object to another batch size in any way.
        return False
    tolerance = 100 * torch.finfo(value.dtype).eps
    return value.shape == rows.shape and torch.allclose(value, posed.value[rows], tolerance, 0, equal_nan=True)


def _require_independent(posed: Posed) -> None:
    with torch.enable_grad():
        leaves = [point.detach().requires_grad_() for point in posed.points]
        if posed.objective.grad is not None or len(value := posed.objective.value(leaves)) < 2:
            return
        egrads = torch.autograd.grad(value[::2].sum(), leaves, materialize_grads=True)
    if any(egrad[1::2].nan_to_num(0, 0, 0).any() for egrad in egrads):
        raise ValueError(
            "The cost of one problem depends on the point of another; "
            "reduce over every axis but the first, or return the sum to solve them as one problem"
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
