"""Whitening the pair (Re, Im), followed by a real 2×2 matrix and a complex shift: what every normalisation does.

With V the covariance plus εI, δ = √det V and t = √(tr V + 2δ), V^(−½) = [[Vii + δ, −Vri], [−Vri, Vrr + δ]] / (δ t).
The arithmetic is in double precision, which a signal of nearly one phase or far from the origin needs.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import _kernels
from .._linalg import as_real, entries, real_dtype
from .fused import Fused, Settings, channels_inside, suits_kernels

# ε is at least this share of the variance. With less, single precision would blow the rounding of a signal of one
# phase up to a signal, which no stored covariance could reproduce. More would blur an axis 3e-4 as long as the other.
_FLOOR = {torch.complex64: 5e-10, torch.complex128: 0.0}
# The columns of the kernels' table.
_STATISTICS = 12

Pair = tuple[Tensor, Tensor]


class Moments(NamedTuple):
    re: Tensor
    im: Tensor
    rr: Tensor
    ri: Tensor
    ii: Tensor

    def table(self) -> Tensor:
        """A row for each mean, followed by its covariance matrix. The kernels' table has more columns after these."""
        re, im, rr, ri, ii = (each.detach().flatten() for each in self)
        return torch.stack([re, im, rr, ri, ri, ii], -1)


def parts(z: Tensor) -> Pair:
    real = as_real(z)
    return real[..., 0].double(), real[..., 1].double()


def moments_of(z: Pair, mean: Callable[..., Sequence[Tensor]]) -> Moments:
    """`mean` averages each of its arguments."""
    re, im = mean(*z)
    a, b = z[0] - re, z[1] - im
    return Moments(re, im, *mean(a * a, a * b, b * b))


def over(axes: Sequence[int]) -> Callable[..., Sequence[Tensor]]:
    return lambda *values: [each.mean(tuple(axes), keepdim=True) for each in values]


def whitened(z: Pair, moments: Moments, eps: Any, dtype: torch.dtype) -> Pair:
    re, im, rr, ri, ii = moments
    eps = (_FLOOR[dtype] * (rr + ii).detach()).clamp(min=eps)
    trace, determinant = (rr + ii).abs() + eps, rr * ii - ri * ri
    # Rounding can leave a flat covariance with a negative eigenvalue, which is lifted to zero.
    lift = determinant * (determinant < 0)
    delta = (determinant - lift + eps * trace).sqrt()
    diagonal = trace + delta - lift / trace
    scale = (diagonal + delta + eps).rsqrt() / delta
    a, b, cross = z[0] - re, z[1] - im, -ri * scale
    return torch.addcmul(a * ((diagonal - rr) * scale), b, cross), torch.addcmul(
        b * ((diagonal - ii) * scale), a, cross
    )


def affine(white: Pair, weight: Tensor, bias: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """`shape` is that in which the features broadcast."""
    a, b = (each.to(real_dtype(dtype)) for each in white)
    w, shift = weight.reshape(*shape, 4).unbind(-1), as_real(bias).reshape(*shape, 2).unbind(-1)
    re, im = (torch.addcmul(torch.addcmul(shift[k], a, w[2 * k]), b, w[2 * k + 1]) for k in (0, 1))
    return torch.view_as_complex(torch.stack([re, im], -1))


def _gradients(by_affine: np.ndarray, weight: Tensor, bias: Tensor) -> Pair:
    real = np.float32 if bias.dtype == torch.complex64 else np.float64
    by_weight, by_bias = (np.ascontiguousarray(each, real) for each in (by_affine[:, :4], by_affine[:, 4:]))
    by_bias = by_bias.view(np.result_type(real, 1j))
    return torch.from_numpy(by_weight.reshape(weight.shape)), torch.from_numpy(by_bias.reshape(bias.shape))


def by_channel(z: Tensor, weight: Tensor, bias: Tensor, eps: float, mean: Any = None) -> tuple[Tensor, Tensor]:
    """(N, C, …) by the statistics of each channel, and their `Moments.table`. `mean` may take the place of `over`."""
    if channels_inside(z):
        y, table = by_channel(z.movedim(1, -1).flatten(0, -2), weight, bias, eps, mean)
        return y.view(z.movedim(1, -1).shape).movedim(-1, 1), table
    if mean is None and suits_kernels(z, weight, bias):
        return _ByCell.by_kernels((eps, 0), z, weight, bias)
    moments = moments_of(pair := parts(z), (mean or over)((0, *range(2, z.dim()))))
    return _by_channel(whitened(pair, moments, eps, z.dtype), weight, bias, z.dtype), moments.table()


def by_stored(z: Tensor, weight: Tensor, bias: Tensor, eps: float, mean: Tensor, covariance: Tensor) -> Tensor:
    """(N, C, …) by given statistics."""
    if channels_inside(z):
        y = by_stored(z.movedim(1, -1).flatten(0, -2), weight, bias, eps, mean, covariance)
        return y.view(z.movedim(1, -1).shape).movedim(-1, 1)
    # This is a copy, which a later pass in training will not change.
    inputs = z, weight, bias, torch.cat([as_real(mean), covariance.flatten(1)], 1)
    return _ByStored.by_kernels((eps, 0), *inputs)[0] if suits_kernels(*inputs) else _ByStored.formula((eps,), *inputs)


def by_group(z: Tensor, weight: Tensor, bias: Tensor, eps: float, groups: int) -> Tensor:
    """(N, C, …) by the statistics of each sample's groups of channels."""
    inputs, settings = (z, weight, bias), (eps, groups)
    return _ByCell.by_kernels(settings, *inputs)[0] if suits_kernels(*inputs) else _ByCell.formula(settings, *inputs)


def by_row(z: Tensor, weight: Tensor, bias: Tensor, eps: float, centred: bool) -> Tensor:
    """By the statistics over the last axes, which are those of `bias`. Unless `centred`, only the RMS counts."""
    inputs, settings = (z, weight, bias), (eps, float(centred))
    return _ByRow.by_kernels(settings, *inputs)[0] if suits_kernels(*inputs) else _ByRow.formula(settings, *inputs)


def _by_channel(white: Pair, weight: Tensor, bias: Tensor, dtype: torch.dtype) -> Tensor:
    return affine(white, weight, bias, (len(bias), *[1] * (white[0].dim() - 2)), dtype)


def _cells(tensor: Tensor, groups: float) -> np.ndarray:
    count, channels = tensor.shape[:2]
    return entries(tensor, 1, count * channels, -1) if groups else entries(tensor, count, channels, -1)


class _ByCell(Fused):
    """The settings are ε and the number of groups, or 0 for the statistics of each channel."""

    @staticmethod
    def formula(settings: Settings, *inputs: Tensor) -> Tensor:
        (eps, groups), (z, weight, bias) = settings, inputs
        pair = parts(z.unflatten(1, (int(groups), z.shape[1] // int(groups))) if groups else z)
        moments = moments_of(pair, over(range(2, z.dim() + 1) if groups else (0, *range(2, z.dim()))))
        re, im = whitened(pair, moments, eps, z.dtype)
        return _by_channel((re.reshape(z.shape), im.reshape(z.shape)), weight, bias, z.dtype)

    @staticmethod
    def outputs(settings: Settings, z: Tensor, *parameters: Tensor) -> Pair:
        rows = z.shape[0] * int(settings[1]) if settings[1] else z.shape[1]
        return z.new_empty(z.shape), z.new_empty(rows, _STATISTICS, dtype=torch.float64)

    @staticmethod
    def forward(settings: Settings, y: Tensor, table: Tensor, *inputs: Tensor) -> None:
        (eps, groups), (z, weight, bias, *stored) = settings, inputs
        x, statistics, maps = _cells(z, groups), table.numpy(), (entries(weight, -1, 4), entries(bias, -1, 2))
        if stored:
            statistics[:, :6] = stored[0].numpy(force=True)
        else:
            _kernels.whitening.measure(x, statistics)
        _kernels.whitening.normalise(x, *maps, statistics, float(eps), _FLOOR[z.dtype], _cells(y, groups))

    @staticmethod
    def backward(settings: Settings, g: Tensor, table: Tensor, *inputs: Tensor) -> Sequence[Tensor]:
        z, weight, bias, *stored = inputs
        by_z = z.new_empty(z.shape)
        g_cells, x, out = (_cells(each, settings[1]) for each in (g, z, by_z))
        by_affine = _kernels.whitening.gradient(g_cells, x, entries(weight, -1, 4), table.numpy(), not stored, out)
        return by_z, *_gradients(by_affine, weight, bias)


class _ByStored(_ByCell):
    """Its last input is a `Moments.table`."""

    constants = 1

    @staticmethod
    def formula(settings: Settings, *inputs: Tensor) -> Tensor:
        z, weight, bias, table = inputs
        re, im, rr, ri, _, ii = table.double().view(-1, *[1] * (z.dim() - 2), 6).unbind(-1)
        return _by_channel(whitened(parts(z), Moments(re, im, rr, ri, ii), settings[0], z.dtype), weight, bias, z.dtype)


class _ByRow(Fused):
    @staticmethod
    def formula(settings: Settings, *inputs: Tensor) -> Tensor:
        (eps, centred), (z, weight, bias) = settings, inputs
        (re, im), mean = parts(z), over(range(-bias.dim(), 0))
        if centred:
            white = whitened((re, im), moments_of((re, im), mean), eps, z.dtype)
        else:
            scale = (mean(torch.addcmul(re * re, im, im))[0] + eps).rsqrt()
            white = re * scale, im * scale
        return affine(white, weight, bias, bias.shape, z.dtype)

    @staticmethod
    def outputs(settings: Settings, z: Tensor, *parameters: Tensor) -> Pair:
        return z.new_empty(z.shape), z.new_empty(z.numel() // parameters[1].numel(), _STATISTICS, dtype=torch.float64)

    @staticmethod
    def forward(settings: Settings, y: Tensor, table: Tensor, *inputs: Tensor) -> None:
        (eps, centred), (z, weight, bias), rows = settings, inputs, len(table)
        arguments = entries(z, rows, -1), _maps(weight, bias), table.numpy(), float(eps), _FLOOR[z.dtype], bool(centred)
        _kernels.shared(_kernels.whitening.normalise_rows, rows, z.numel(), *arguments, entries(y, rows, -1))

    @staticmethod
    def backward(settings: Settings, g: Tensor, table: Tensor, *inputs: Tensor) -> Sequence[Tensor]:
        (z, weight, bias), by_z = inputs, g.new_empty(g.shape)
        g_rows, x, out = (entries(each, len(table), -1) for each in (g, z, by_z))
        arguments = g_rows, x, _maps(weight, bias), table.numpy(), bool(settings[1]), out
        by_affine = _kernels.shared(_kernels.whitening.gradient_of_rows, len(x), z.numel(), *arguments)
        return by_z, *_gradients(by_affine.T, weight, bias)


def _maps(weight: Tensor, bias: Tensor) -> np.ndarray:
    maps = np.empty((6, bias.numel()))
    maps[:4], maps[4:] = entries(weight, -1, 4).T, entries(bias, -1, 2).T
    return maps
