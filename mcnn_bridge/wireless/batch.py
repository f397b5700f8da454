"""Users' arrays as one flat batch of problems in double precision, and the way back."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._arrays import Data, as_tensor, in_kind, in_precision, real_precision, require_finite
from ..solvers import with_gradient_of, without_derivative

_ONLY_THE_RATE = (
    'Of a design only the rate has a derivative, and of a hybrid one only with method="rate"; '
    "detach its other parts to hold them fixed, or pose the problem to minimize, whose x has one"
)
_ONLY_THE_FIRST = "The rate of a design has only a first derivative; for a second, pose the problem to minimize"


class Batch:
    """Takes complex matrices, and real `numbers` with the rank of one problem's share. Leading axes broadcast."""

    def __init__(self, matrices: dict[str, Data], numbers: dict[str, tuple[Data, int]]) -> None:
        # A number that requires a gradient needs a tensor for a result, whatever the matrices are.
        tracked = [data for data, _ in numbers.values() if getattr(data, "requires_grad", False)]
        self._like = next((data for data in (*matrices.values(), *tracked) if isinstance(data, Tensor)), None)
        device = None if self._like is None else self._like.device
        ranks = dict.fromkeys(matrices, 2) | {name: rank for name, (_, rank) in numbers.items()}
        given = matrices | {name: data for name, (data, _) in numbers.items()}
        tensors = {name: as_tensor(data, name, device) for name, data in given.items()}
        self._precision = real_precision(*(tensors[name] for name in matrices))
        for name, tensor in tensors.items():
            if tensor.dim() < ranks[name] or 0 in tensor.shape[tensor.dim() - ranks[name] :]:
                raise ValueError(f"{name} needs {ranks[name]} last axes that are not empty, got {tuple(tensor.shape)}")
            if name in numbers and tensor.is_complex():
                raise TypeError(f"{name} must be real, got {tensor.dtype}")
            require_finite(tensor, name)

        leading = {name: tuple(tensor.shape[: tensor.dim() - ranks[name]]) for name, tensor in tensors.items()}
        try:
            self.shape = torch.broadcast_shapes(*leading.values())
        except RuntimeError:
            raise ValueError(f"The batch axes come first and must broadcast, but they are {leading}") from None
        #: Whether the results have to carry gradients.
        self.tracked = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors.values())
        self.tensors = []
        for name, tensor in tensors.items():
            own = tensor.shape[len(leading[name]) :]
            tensor = tensor.to(torch.float64 if name in numbers else torch.complex128).resolve_conj()
            self.tensors.append(tensor.expand(self.shape + own).reshape(math.prod(self.shape), *own))

    def design(self, part: Tensor) -> Any:
        """`answer`, for a part of a design. It follows the input, but has no derivative."""
        return self.answer(without_derivative(part, self.tensors if self.tracked else (), _ONLY_THE_RATE))

    def rate(self, value: Tensor, at_fixed_design: Callable[..., Tensor]) -> Any:
        """`answer`, for an optimal rate. By the envelope theorem it has the gradient of a function of `tensors`."""
        if self.tracked:
            value = with_gradient_of(at_fixed_design(*self.tensors), value, _ONLY_THE_FIRST)
        return self.answer(value)

    def answer(self, result: Tensor) -> Any:
        """`result` with the batch axes, the precision and the kind of the input."""
        return in_kind(in_precision(result, self._precision).reshape(self.shape + result.shape[1:]), self._like)


def best_of(designs: list[tuple[Tensor, ...]]) -> tuple[Tensor, ...]:
    """For each problem, the design with the largest rate, which is its last part. A near tie goes to the earliest."""
    parts = [torch.stack(each) for each in zip(*designs, strict=True)]
    rates = parts[-1]
    chosen = (rates >= rates.amax(0) * (1 - 1e-9)).byte().argmax(0)
    return tuple(part[chosen, torch.arange(len(chosen), device=chosen.device)] for part in parts)
