"""Users' arrays as flat parts of a batch in double precision, and the way back."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from .._arrays import Data, as_tensor, in_kind, in_precision, is_inexact, real_precision, require_finite
from ..solvers import with_gradient_of, without_derivative

# A part holds about so many entries of the input, on the CPU and elsewhere. A design takes some ten times that.
_PART_ENTRIES, _DEVICE_PART_ENTRIES = 1 << 21, 1 << 25
_ONLY_THE_RATE = (
    'Of a design only the rate has a derivative, and of a hybrid one only with method="rate"; '
    "detach its other parts to hold them fixed, or give the problem to minimize, whose x has one"
)
_ONLY_THE_FIRST = "The rate of a design has only a first derivative; for a second, give the problem to minimize"


class Batch:
    """Takes complex `matrices` and real `numbers`, each with one problem's rank. Leading axes broadcast."""

    def __init__(self, matrices: dict[str, tuple[Data, int]], numbers: dict[str, tuple[Data, int]]) -> None:
        # A number that requires a gradient needs a tensor for a result, whatever the matrices are.
        tracked = [data for data, _ in numbers.values() if getattr(data, "requires_grad", False)]
        arrays = [data for data, _ in matrices.values()]
        like = next((data for data in (*arrays, *tracked) if isinstance(data, Tensor)), None)
        self._given, self._matrices = {}, matrices.keys()
        #: The axes of each input that belong to the batch, and those of one problem.
        self.leading: dict[str, tuple[int, ...]] = {}
        self.own: dict[str, tuple[int, ...]] = {}
        for name, (data, rank) in (matrices | numbers).items():
            self._given[name] = tensor = as_tensor(data, name, None if like is None else like.device)
            shape, cut = tuple(tensor.shape), tensor.dim() - rank
            if cut < 0 or 0 in shape[cut:]:
                raise ValueError(f"{name} needs {rank} last axes that are not empty, got {shape}")
            if name in numbers and tensor.is_complex():
                raise TypeError(f"{name} must be real, got {tensor.dtype}")
            require_finite(tensor, name)
            self.leading[name], self.own[name] = shape[:cut], shape[cut:]
        try:
            self.shape = tuple(torch.broadcast_shapes(*self.leading.values()))
        except RuntimeError:
            hint = "; a noise for each user goes in user_noise" * ("user_noise" in numbers)
            raise ValueError(
                f"The batch axes come first and must broadcast, but they are {self.leading}{hint}"
            ) from None
        self.answer = Form(self.shape, real_precision(*map(self.__getitem__, matrices)), like is not None)

    def __getitem__(self, name: str) -> Tensor:
        return self._given[name]

    def _part(self, name: str, problems: np.ndarray) -> Tensor:
        given, dtype = self._given[name], torch.complex128 if name in self._matrices else torch.float64
        places = np.unravel_index(problems, self.shape or (1,)) if len(problems) else [problems] * len(self.shape)
        whole = given.expand((self.shape or (1,)) + self.own[name])
        return whole[tuple(torch.as_tensor(each, device=given.device) for each in places)].to(dtype).resolve_conj()

    def map(self, function: Callable[..., Sequence[Tensor]], progress: bool = False, copies: float = 1) -> list[Tensor]:
        """What `function` returns for each part of the inputs, joined. It holds so many `copies` of each problem."""
        count, on_cpu = math.prod(self.shape), all(each.is_cpu for each in self._given.values())
        entries = count * copies * sum(map(math.prod, self.own.values()))
        parts = min(count, math.ceil(entries / (_PART_ENTRIES if on_cpu else _DEVICE_PART_ENTRIES)))
        # The bar should move now and then, even if all would fit at once.
        parts, results = max(parts, min(count // 20, 10) * progress, 1), []
        with tqdm(total=count, unit="channel", disable=not progress) as bar:
            for problems in np.array_split(np.arange(count), parts):
                results.append(function(*(self._part(name, problems) for name in self._given)))
                bar.update(len(problems))
        return [torch.cat(each) for each in zip(*results, strict=True)]


@dataclass(frozen=True)
class Form:
    """Called on a flat result, it gives that the batch axes, the precision and the kind of the input."""

    shape: tuple[int, ...]
    precision: torch.dtype
    as_tensor: bool

    def __call__(self, result: Tensor) -> Any:
        result = in_precision(result, self.precision) if is_inexact(result) else result
        return in_kind(result.reshape(self.shape + result.shape[1:]), result if self.as_tensor else None)


def is_tracked(inputs: Sequence[Tensor]) -> bool:
    return torch.is_grad_enabled() and any(each.requires_grad for each in inputs)


def as_design(parts: Sequence[Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
    """Parts of a design follow the inputs, but have no derivative."""
    return [without_derivative(part, inputs, _ONLY_THE_RATE) for part in parts]


def as_rate(value: Tensor, at_fixed_design: Callable[..., Tensor], inputs: Sequence[Tensor]) -> Tensor:
    """An optimal rate. By the envelope theorem it has the gradient of a function of the inputs."""
    return with_gradient_of(at_fixed_design(*inputs), value, _ONLY_THE_FIRST) if is_tracked(inputs) else value


def best_of(designs: Sequence[Sequence[Tensor]]) -> tuple[Tensor, ...]:
    """For each problem, the design with the largest rate, which is its last part. A near tie goes to the earliest."""
    parts = [torch.stack(each) for each in zip(*designs, strict=True)]
    rates = parts[-1].nan_to_num(-math.inf)
    chosen = (rates >= rates.amax(0) - 1e-9 * rates.amax(0).abs()).byte().argmax(0)
    return tuple(part[chosen, torch.arange(len(chosen), device=chosen.device)] for part in parts)
