"""Activations. Each has a finite value and gradient at and near zero."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import _kernels
from .._arrays import require_count
from .._linalg import as_real, entries, real_dtype, real_inner, squared_modulus
from .casting import KeepsComplex, as_complex, on_parts
from .fused import Fused, channels_inside, suits_kernels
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


def _scaled(z: Tensor, ratio: Tensor) -> Tensor:
    # torch.compile fuses only real operations.
    return torch.view_as_complex(as_real(z) * ratio.unsqueeze(-1)) if torch.compiler.is_compiling() else z * ratio


def modrelu(z: Tensor, bias: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The value, its ratio to `z`, and the modulus as `_modulus` gives it."""
    modulus = _modulus(square := squared_modulus(z))
    # Around zero, a negative bias makes the function flat. A positive one makes it jump, and gets the slope 1.
    one_unless_flat = (square.detach() + (bias >= 0)).gt_(_FLOOR[square.dtype])
    ratio = torch.addcdiv(one_unless_flat, bias, modulus).relu_()
    return _scaled(z, ratio), ratio, modulus


def modrelu_gradient(g: Tensor, z: Tensor, bias: Tensor, ratio: Tensor, modulus: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients by `z` and by `bias`, from that of the value."""
    radial = real_inner(z, g, 0).div(modulus).mul_(ratio.sign())
    by_z = (g * ratio).addcmul_(z, (radial * bias).div_(modulus).div_(modulus), value=-1)
    return by_z, radial.sum_to_size(bias.shape)


def _cardioid(z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    modulus = _modulus(squared_modulus(z))
    ratio = torch.addcdiv(modulus.new_full((), 0.5), as_real(z)[..., 0], modulus, value=0.5)
    return _scaled(z, ratio), ratio, modulus


def _cardioid_gradient(g: Tensor, z: Tensor, ratio: Tensor, modulus: Tensor) -> tuple[Tensor]:
    # The ratio changes only with the phase, that is along iz.
    turn = real_inner(z, g, 0).div_(modulus).mul_(z.imag / modulus).div_(modulus)
    return ((g * ratio).addcmul_(z, turn, value=-0.5j),)


class _FusedModReLU(Fused):
    """The bias has the signal's axes from that of the features on."""

    @staticmethod
    def formula(settings: Any, *inputs: Tensor) -> Tensor:
        return modrelu(*inputs)[0]

    @staticmethod
    def forward(settings: Any, y: Tensor, table: Tensor, *inputs: Tensor) -> None:
        _run_modrelu(_kernels.modulus.modrelu, y, inputs[1], inputs[0])

    @staticmethod
    def backward(settings: Any, g: Tensor, table: Tensor, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        z, bias = inputs
        by_bias = _run_modrelu(_kernels.modulus.modrelu_gradient, by_z := z.new_empty(z.shape), bias, g, z)
        return by_z, torch.from_numpy(by_bias.reshape(bias.shape)).to(bias.dtype)


def _run_modrelu(kernel: Any, out: Tensor, bias: Tensor, *signals: Tensor) -> Any:
    count, places = bias.numel(), math.prod(out.shape[out.dim() - bias.dim() + 1 :])
    # One bias serves rows of any length, and threads need several.
    width = (count if places == 1 else places) if count > 1 else out.numel() // math.gcd(out.numel(), 64)
    *rows, ends = (entries(each, -1, 2 * width) for each in (*signals, out))
    settings = entries(bias, -1), count > 1 and places == 1, _FLOOR[bias.dtype]
    return _kernels.shared(kernel, len(ends), out.numel(), *rows, *settings, ends)


class _FusedCardioid(Fused):
    @staticmethod
    def formula(settings: Any, *inputs: Tensor) -> Tensor:
        return _cardioid(*inputs)[0]

    @staticmethod
    def forward(settings: Any, y: Tensor, table: Tensor, *inputs: Tensor) -> None:
        _run_cardioid(_kernels.modulus.cardioid, y, *inputs)

    @staticmethod
    def backward(settings: Any, g: Tensor, table: Tensor, *inputs: Tensor) -> list[Tensor]:
        _run_cardioid(_kernels.modulus.cardioid_gradient, by_z := g.new_empty(g.shape), g, *inputs)
        return [by_z]


def _run_cardioid(kernel: Any, out: Tensor, *signals: Tensor) -> None:
    count, floor = out.numel(), _FLOOR[real_dtype(out.dtype)]
    _kernels.shared(kernel, count, count, *(entries(each, -1) for each in signals), floor, entries(out, -1))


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
        self.bias = torch.nn.Parameter(torch.zeros(num_features, device=device, dtype=real_dtype(dtype)))

    def reset_parameters(self) -> None:
        """Set the bias to zero, which gives the identity."""
        torch.nn.init.zeros_(self.bias)

    def forward(self, input: Tensor) -> Tensor:
        z = as_complex(input)
        bias, dim = self.bias.to(real_dtype(z.dtype)), 1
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
        if not suits_kernels(z, bias):
            return evaluate(modrelu, modrelu_gradient, z, bias)
        if channels_inside(z, dim):
            return _FusedModReLU.by_kernels((), z.movedim(dim, -1), bias.view(-1))[0].movedim(-1, dim)
        return _FusedModReLU.by_kernels((), z, bias)[0]

    def extra_repr(self) -> str:
        return f"{self.num_features}, dim={self.dim}"


class Cardioid(KeepsComplex):
    """(1 + cos arg z) · z / 2, which keeps the phase and is ReLU on the real axis."""

    def forward(self, input: Tensor) -> Tensor:
        if not suits_kernels(z := as_complex(input)):
            return evaluate(_cardioid, _cardioid_gradient, z)
        if channels_inside(z):
            return _FusedCardioid.by_kernels((), z.movedim(1, -1))[0].movedim(-1, 1)
        return _FusedCardioid.by_kernels((), z)[0]


class ZReLU(KeepsComplex):
    """z in the closed first quadrant, and zero elsewhere."""

    def forward(self, input: Tensor) -> Tensor:
        z = as_complex(input)
        re, im = as_real(z.detach()).unbind(-1)
        return _scaled(z, torch.minimum(re, im).ge_(0))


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
