"""Activations. Each has a finite value and gradient at and near zero."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._arrays import require_count
from .._linalg import as_real, complex_dtype, real_inner, squared_modulus
from .casting import KeepsComplex, as_complex, on_parts
from .hand_gradient import evaluate

# A squared modulus below this counts as zero. Above it, the derivatives of a root and a quotient stay finite.
_FLOOR = {torch.float32: 1e-30, torch.float64: 1e-280}
# These can take both parts in one call, as they lie in memory.
_ELEMENTWISE = {
    getattr(torch.nn, name) for name in ("ELU", "GELU", "LeakyReLU", "ReLU", "Sigmoid", "SiLU", "Softplus", "Tanh")
}


def _modulus(square: Tensor) -> Tensor:
    """The root of a squared modulus, or infinity at zero, where whatever is divided by it should vanish."""
    return torch.threshold(square, _FLOOR[square.dtype], math.inf).sqrt()


def modrelu(z: Tensor, bias: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The value, its ratio to `z`, and the modulus as `_modulus` gives it."""
    modulus = _modulus(square := squared_modulus(z))
    # Around zero, a negative bias makes the function flat. A positive one makes it jump, and gets the slope 1.
    one_unless_flat = (square.detach() + (bias >= 0)).gt_(_FLOOR[square.dtype])
    gain = torch.addcdiv(one_unless_flat, bias, modulus).relu_()
    return z * gain, gain, modulus


def modrelu_gradient(g: Tensor, z: Tensor, bias: Tensor, gain: Tensor, modulus: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients by `z` and by `bias`, from that of the value."""
    radial = real_inner(z, g, 0).div(modulus).mul_(gain.sign())
    by_z = (g * gain).addcmul_(z, (radial * bias).div_(modulus).div_(modulus), value=-1)
    return by_z, radial.sum_to_size(bias.shape)


def _cardioid(z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    modulus = _modulus(squared_modulus(z))
    gain = torch.addcdiv(z.real.new_full((), 0.5), z.real, modulus, value=0.5)
    return z * gain, gain, modulus


def _cardioid_gradient(g: Tensor, z: Tensor, gain: Tensor, modulus: Tensor) -> tuple[Tensor]:
    # The gain changes only with the phase, that is along iz.
    turn = real_inner(z, g, 0).div_(modulus).mul_(z.imag / modulus).div_(modulus)
    return ((g * gain).addcmul_(z, turn, value=-0.5j),)


class ModReLU(KeepsComplex):
    """relu(abs(z) + b) · z / abs(z), with a real bias b for each feature that starts at zero.

    Parameters
    ----------
    num_features
        The number of biases, or 1 for a shared one.
    dim
        The axis of the features. It is the channel axis by default, as in `torch.nn.PReLU`.
    """

    def __init__(
        self, num_features: int = 1, *, dim: int = 1, device: Any = None, dtype: torch.dtype | None = None
    ) -> None:
        super().__init__()
        self.num_features, self.dim = require_count(num_features, "num_features"), dim
        self.bias = torch.nn.Parameter(torch.zeros(num_features, device=device, dtype=complex_dtype(dtype).to_real()))

    def reset_parameters(self) -> None:
        """Set the bias to zero, which gives the identity."""
        torch.nn.init.zeros_(self.bias)

    def forward(self, input: Tensor) -> Tensor:
        z = as_complex(input)
        bias: Tensor = self.bias
        if self.num_features > 1:
            dim = -1 if z.dim() == 1 else self.dim
            if z.shape[dim:][:1] != bias.shape:
                raise ValueError(
                    f"ModReLU has num_features={self.num_features}, but axis dim={dim} of the input's shape "
                    f"{tuple(z.shape)} differs; for features on the last axis, pass dim=-1"
                )
            bias = bias.view(-1, *[1] * (len(z.shape[dim:]) - 1))
        elif not z.dim():
            bias = bias[0]
        return evaluate(modrelu, modrelu_gradient, z, bias.to(z.dtype.to_real()))

    def extra_repr(self) -> str:
        return f"{self.num_features}, dim={self.dim}"


class Cardioid(torch.nn.Module):
    """(1 + cos arg z) · z / 2, which keeps the phase and is ReLU on the real axis."""

    def forward(self, input: Tensor) -> Tensor:
        return evaluate(_cardioid, _cardioid_gradient, as_complex(input))


class ZReLU(torch.nn.Module):
    """z in the closed first quadrant, and zero elsewhere."""

    def forward(self, input: Tensor) -> Tensor:
        z = as_complex(input)
        re, im = as_real(z.detach()).unbind(-1)
        return z * torch.minimum(re, im).ge_(0)


class SplitActivation(KeepsComplex):
    """f(Re z) + i f(Im z), for a real module or function f."""

    def __init__(self, activation: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        if isinstance(activation, type) or not callable(activation):
            raise TypeError(f"activation must be a module or a function, such as torch.nn.Tanh(); got {activation!r}")
        self.activation = activation

    def forward(self, input: Tensor) -> Tensor:
        activation = self.activation
        if type(activation) in _ELEMENTWISE and not getattr(activation, "inplace", False):
            return torch.view_as_complex(activation(as_real(as_complex(input))))
        return on_parts(activation, input)


class CReLU(SplitActivation):
    """relu(Re z) + i relu(Im z)."""

    def __init__(self) -> None:
        super().__init__(torch.nn.ReLU())
