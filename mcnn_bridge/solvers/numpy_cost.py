"""A cost and derivatives that are written in NumPy, as an objective on tensors."""

import dataclasses
import itertools
import numbers
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._arrays import as_tensor
from ..manifolds import Stacks
from .objective import Objective, UserFunction, checked_derivatives, real_value, value_and_gradient


def in_numpy(objective: Objective, points: Stacks) -> tuple[Objective, Tensor]:
    """`Objective.profiled`, with arrays passed to the functions. It raises unless each takes and returns arrays."""
    factors, wrapped, results = objective.product.unstack(points), {}, {}
    with warnings.catch_warnings():
        # A function that is written in torch may complain before it fails.
        warnings.simplefilter("ignore", DeprecationWarning)
        for name, count in (("cost", 1), ("grad", 1), ("hessp", 2), ("preconditioner", 2)):
            if callable(function := getattr(objective, name)):
                wrapped[name] = _OnArrays(function, name, points[0].device)
                results[name] = wrapped[name](*(x.clone() for x in [*factors] * count), *objective.args)
    value, egrads = (
        value_and_gradient(results["cost"]) if objective.grad is True else map(results.get, ("cost", "grad"))
    )
    value, on_row = real_value(value).clone(), None
    if not (value.dim() or objective.vector) and points[0].is_cpu:
        checked_derivatives(factors, egrads, "grad")
        on_row = _OnRow(objective, factors)
    return dataclasses.replace(objective, on_arrays=True, on_row=on_row, **wrapped), value  # type: ignore[arg-type]


def _arrays(arguments: Sequence[Any]) -> list[Any]:
    return [each.numpy(force=True) if isinstance(each, Tensor) else each for each in arguments]


@dataclasses.dataclass
class _OnArrays:
    function: UserFunction
    name: str
    device: torch.device

    def __call__(self, *arguments: Any) -> Any:
        return self._tensors(self.function(*_arrays(arguments)))

    def _tensors(self, result: Any) -> Any:
        if isinstance(result, tuple | list):
            return tuple(map(self._tensors, result))
        if isinstance(result, Tensor) or not (hasattr(result, "__array__") or isinstance(result, numbers.Number)):
            raise TypeError(f"{self.name} returned {type(result).__name__}, and not a NumPy array or number")
        array = np.asarray(result)
        return as_tensor(array.astype(float) if array.dtype.kind in "iu" else array, self.name, self.device)


class _OnRow:
    """One problem's cost and gradient, straight from a solver's row. Tensors would double a small solve's time."""

    def __init__(self, objective: Objective, factors: Sequence[Tensor]) -> None:
        self.cost, self.grad, self.args = objective.cost, objective.grad, _arrays(objective.args)
        arrays, end, places = _arrays(factors), 0, {}
        for index in itertools.chain(*objective.product.members):
            x = arrays[index]
            places[index] = slice(end, end := end + x.nbytes // x.real.itemsize), x.dtype, x.shape
        self.places = [places[index] for index in range(len(arrays))]

    def _points(self, row: np.ndarray) -> list[np.ndarray]:
        return [row[0, place].copy().view(dtype).reshape(shape) for place, dtype, shape in self.places]

    def __call__(self, row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        value, egrad = self.cost(*self._points(row), *self.args), np.empty_like(row)
        value, egrads = (value, self.grad(*self._points(row), *self.args)) if callable(self.grad) else value
        egrads = egrads if isinstance(egrads, tuple | list) else [egrads]
        for (place, dtype, shape), each in zip(self.places, egrads, strict=True):
            egrad[0, place].view(dtype).reshape(shape)[...] = each
        return np.array([value], np.result_type(value, 1.0)), egrad
