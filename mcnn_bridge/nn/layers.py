"""torch's dense and convolutional layers, with complex weights on a manifold."""

import math
from typing import Any

import torch
from torch import Tensor

from .._linalg import complex_dtype
from ..manifolds import ComplexEuclid, ManifoldLike, as_manifold
from .casting import as_complex
from .constraint import Constrained


class _Layer(Constrained):
    weight: Tensor
    bias: Any

    def __init__(self, *args: Any, manifold: ManifoldLike, device: Any, dtype: torch.dtype | None) -> None:
        manifold = as_manifold(manifold)
        super().__init__(*args, device=device, dtype=complex_dtype(dtype))
        self._adopt("weight", manifold)
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draw the weight uniformly on its manifold. A free one keeps the variance of its input."""
        # torch's constructor calls this before the manifold is known.
        if "_manifolds" not in self.__dict__:
            return
        deviation = 1 / math.sqrt(max(self._fan_in(), 1))
        if not self._restricts("weight"):
            self.weight.normal_(std=deviation)
        if self.bias is not None:
            self.bias.uniform_(-deviation, deviation)
        self._draw_constrained()

    def _fan_in(self) -> float:
        return math.prod(self.weight.shape[1:])

    def extra_repr(self) -> str:
        manifold = self._manifolds["weight"]
        return f"{super().extra_repr()}, manifold={manifold!r}"


class ManifoldLinear(_Layer, torch.nn.Linear):
    """y = x Aᵀ + b, with A on `manifold` and a free complex b.

    The other arguments are those of `torch.nn.Linear`. A real `dtype` names the precision, and a real
    input is taken as complex.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        manifold: ManifoldLike = ComplexEuclid,
    ) -> None:
        super().__init__(in_features, out_features, bias, manifold=manifold, device=device, dtype=dtype)

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight
        return torch.nn.functional.linear(as_complex(input, weight), weight, self.bias)


class _Conv(_Layer):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | tuple[int, ...],
        stride: int | tuple[int, ...] = 1,
        padding: str | int | tuple[int, ...] = 0,
        dilation: int | tuple[int, ...] = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        manifold: ManifoldLike = ComplexEuclid,
    ) -> None:
        geometry = (kernel_size, stride, padding, dilation, groups)
        super().__init__(
            in_channels,
            out_channels,
            *geometry,
            bias,
            padding_mode,
            manifold=manifold,
            device=device,
            dtype=dtype,
        )

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(as_complex(input, self.weight))


class ManifoldConv1d(_Conv, torch.nn.Conv1d):
    """`torch.nn.Conv1d`, with each group's (out, in · k) kernel matrix on `manifold`."""


class ManifoldConv2d(_Conv, torch.nn.Conv2d):
    """`torch.nn.Conv2d`, with each group's (out, in · k₁ · k₂) kernel matrix on `manifold`."""


class ManifoldConv3d(_Conv, torch.nn.Conv3d):
    """`torch.nn.Conv3d`, with each group's (out, in · k₁ · k₂ · k₃) kernel matrix on `manifold`."""


ManifoldConv = ManifoldConv2d
