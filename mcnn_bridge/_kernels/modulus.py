"""ModReLU and Cardioid with their gradients, in one pass each, for nn/activations.py.

A signal has the shape (rows, 2B). Row r has the bias r modulo their number, or if `across`, each entry has its own.
"""

from typing import Any

import numpy as np

from .._jit import kernel, kernel_part, rule_part


@kernel_part
def _inverse_modulus(re: Any, im: Any, floor: Any) -> Any:
    square = re * re + im * im
    return (square > floor) / np.sqrt(max(square, floor))


@kernel_part
def _ratio(re: Any, im: Any, bias: Any, floor: Any, zero: Any) -> Any:
    inverse = _inverse_modulus(re, im, floor)
    return max(zero, ((re * re + im * im > floor) | (bias >= 0)) + bias * inverse), inverse


@kernel
def modrelu(start: int, stop: int, z: Any, bias: Any, across: bool, floor: float, out: Any) -> None:
    least, zero = z.dtype.type(floor), z.dtype.type(0)
    for row in range(start, stop):
        zs, ys, shared = z[row], out[row], bias[row % len(bias)]
        for i in range(len(zs) // 2):
            re, im = zs[2 * i], zs[2 * i + 1]
            ratio, _ = _ratio(re, im, bias[i] if across else shared, least, zero)
            ys[2 * i], ys[2 * i + 1] = re * ratio, im * ratio


@kernel
def modrelu_gradient(start: int, stop: int, g: Any, z: Any, bias: Any, across: bool, floor: float, out: Any) -> Any:
    least, zero, count = z.dtype.type(floor), z.dtype.type(0), z.shape[1] // 2
    by_bias, radial = np.zeros(len(bias)), np.empty(count, z.dtype)
    for row in range(start, stop):
        gs, zs, ys, shared = g[row], z[row], out[row], bias[row % len(bias)]
        for i in range(count):
            re, im, b = zs[2 * i], zs[2 * i + 1], bias[i] if across else shared
            ratio, inverse = _ratio(re, im, b, least, zero)
            cos, sin = _scaled(re, inverse), _scaled(im, inverse)
            radial[i] = along = (cos * gs[2 * i] + sin * gs[2 * i + 1]) * (ratio > 0)
            inward = _scaled(along * b, inverse)
            ys[2 * i], ys[2 * i + 1] = gs[2 * i] * ratio - cos * inward, gs[2 * i + 1] * ratio - sin * inward
        if across:
            for i in range(count):
                by_bias[i] += radial[i]
        else:
            total = 0.0
            for i in range(count):
                total += radial[i]
            by_bias[row % len(bias)] += total
    return by_bias


@rule_part
def _scaled(value: Any, inverse: Any) -> Any:
    """Compiled apart from a kernel's loose arithmetic, in which a power of `inverse` could overflow."""
    return value * inverse


@kernel
def cardioid(start: int, stop: int, z: Any, floor: float, out: Any) -> None:
    least, half, zs, ys = z.dtype.type(floor), z.dtype.type(0.5), z[2 * start : 2 * stop], out[2 * start : 2 * stop]
    for i in range(stop - start):
        re, im = zs[2 * i], zs[2 * i + 1]
        ratio = half + half * _scaled(re, _inverse_modulus(re, im, least))
        ys[2 * i], ys[2 * i + 1] = re * ratio, im * ratio


@kernel
def cardioid_gradient(start: int, stop: int, g: Any, z: Any, floor: float, out: Any) -> None:
    least, half = z.dtype.type(floor), z.dtype.type(0.5)
    gs, zs, ys = g[2 * start : 2 * stop], z[2 * start : 2 * stop], out[2 * start : 2 * stop]
    for i in range(stop - start):
        inverse = _inverse_modulus(zs[2 * i], zs[2 * i + 1], least)
        cos, sin = _scaled(zs[2 * i], inverse), _scaled(zs[2 * i + 1], inverse)
        ratio, turn = half + half * cos, half * sin * (cos * gs[2 * i] + sin * gs[2 * i + 1])
        ys[2 * i], ys[2 * i + 1] = gs[2 * i] * ratio + turn * sin, gs[2 * i + 1] * ratio - turn * cos
