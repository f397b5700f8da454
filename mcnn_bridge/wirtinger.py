"""Wirtinger derivatives: ∂f/∂z = (∂f/∂x − i ∂f/∂y) / 2 and ∂f/∂z̄ = (∂f/∂x + i ∂f/∂y) / 2."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ._arrays import Data, as_tensor, in_kind, real_precision, require_finite
from ._linalg import as_real, chirp

__all__ = ["derivatives", "differentiable", "is_holomorphic"]

Function = Callable[[Tensor], Any]

_MAX_ENTRIES = 1 << 24


@torch.enable_grad()
def derivatives(f: Function, z: Data) -> tuple[Data, Data]:
    """∂f/∂z and ∂f/∂z̄ at `z`, each of shape `f(z).shape + z.shape`, which may hold 2²⁴ entries.

    `f` is a torch function of one complex tensor, with a real or complex value.
    """
    point, value = _traced(f, z)
    count = value.numel()
    if count * max(point.numel(), count) > _MAX_ENTRIES:
        raise ValueError(
            f"The derivatives of {count} values by {point.numel()} entries are too large; "
            "for an elementwise f, pass lambda z: f(z).sum()"
        )
    basis = torch.eye(count, dtype=value.dtype, device=value.device).reshape(count, *value.shape)
    shape = value.shape + point.shape
    by_z, by_conj = _pull_back(value, point, basis)
    return in_kind(by_z.reshape(shape), z), in_kind(by_conj.reshape(shape), z)


@torch.enable_grad()
def is_holomorphic(f: Function, z: Data, *, tol: float | None = None) -> bool:
    """Whether ∂f/∂z̄ vanishes at `z`, to within `tol` times ∂f/∂z. The default is a hundred roundings.

    Pass a generic point: abs(z)² meets the Cauchy–Riemann equations at 0.
    """
    point, value = _traced(f, z)
    # One generic combination of the values stands for them all, so the time is that of a backward pass.
    weights = torch.view_as_complex(chirp(2 * value.numel(), value.real.dtype, value.device).view(1, *value.shape, 2))
    by_z, by_conj = (part.abs() for part in _pull_back(value, point, weights))
    require_finite(by_z + by_conj, "The derivative of f at z")
    if not (point.numel() and value.numel()):
        return True
    eps = torch.finfo(point.dtype).eps
    # Where terms cancel, as in a constant, the derivatives are only rounding of the value.
    floor = 8 * eps * value.abs().max() / point.abs().max().clamp(min=1)
    return bool(by_conj.max() <= (100 * eps if tol is None else tol) * by_z.max() + floor)


def _traced(f: Function, z: Data) -> tuple[Tensor, Tensor]:
    point = as_tensor(z, "z").detach()
    point = point.to(real_precision(point).to_complex(), copy=True).requires_grad_()
    value = f(point)
    if not (isinstance(value, Tensor) and value.requires_grad):
        raise TypeError(
            "f must compute a tensor from z with torch's operations; wrap others in wirtinger.differentiable"
        )
    return point, value.to(value.dtype.to_complex())


def _pull_back(value: Tensor, point: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Both derivatives of Σ conj(w) f, for each w in `weights`."""
    # These are the gradients of its real and imaginary parts.
    (both,) = torch.autograd.grad(value, point, torch.cat([weights, 1j * weights]), is_grads_batched=True)
    of_real, of_imaginary = both[: len(weights)], both[len(weights) :]
    return (of_real.conj() + 1j * of_imaginary.conj()) / 2, (of_real + 1j * of_imaginary) / 2


def differentiable(f: Function, df_dz: Function, df_dconj: Function) -> Callable[[Tensor], Tensor]:
    """An elementwise function that autograd can differentiate, from its two Wirtinger derivatives.

    Each argument maps a tensor to one of the same shape; a derivative may also give a number. `f` may leave torch.
    Higher derivatives work if the two derivatives are written in torch.
    """

    def evaluated(function: Function, z: Tensor) -> Tensor:
        result = function(z.resolve_conj())
        if isinstance(result, Tensor):
            return result
        return as_tensor(result, "The result", z.device).to(z.dtype.to_complex())

    class Elementwise(torch.autograd.Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(z: Tensor) -> Tensor:
            value = as_tensor(f(z.detach().resolve_conj()), "The value of f", z.device)
            if value.shape != z.shape:
                raise ValueError(f"f must be elementwise, but it maps shape {tuple(z.shape)} to {tuple(value.shape)}")
            return value

        @staticmethod
        def setup_context(ctx: Any, inputs: tuple[Tensor], output: Tensor) -> None:
            ctx.save_for_backward(*inputs)
            ctx.save_for_forward(*inputs)
            ctx.complex_value = output.is_complex()

        @staticmethod
        def backward(ctx: Any, *incoming: Tensor) -> Tensor:
            (z,), (g,) = ctx.saved_tensors, incoming
            outgoing = g.conj() * evaluated(df_dconj, z) + g * evaluated(df_dz, z).conj()
            return outgoing if z.is_complex() else as_real(outgoing)[..., 0]

        @staticmethod
        def jvp(ctx: Any, *changes: Tensor) -> Tensor:
            (z,), (dz,) = ctx.saved_tensors, changes
            change = evaluated(df_dz, z) * dz + evaluated(df_dconj, z) * dz.conj()
            return change if ctx.complex_value else as_real(change)[..., 0]

    return Elementwise.apply
