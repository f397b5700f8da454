"""Maximising the rate itself over both analog matrices.

The best digital parts send the streams along the leading singular vectors of the channel between the two analog
matrices' column spaces. So the rate is a function of the phases alone. Channels have the shape (B, subcarriers, …).
"""

import functools

import torch
from torch import Tensor

from .._linalg import eigh, real_norm
from ..manifolds import ComplexCircle
from ..solvers import minimize
from .grid import search_grid
from .water_filling import water_filled
from .wiring import Wiring, jittered, orthonormaliser

Phases = tuple[Tensor, ...]
_CIRCLES = (ComplexCircle(), ComplexCircle())
_TOLERANCE, _EXACT_TOLERANCE, _STEPS = 1e-3, 1e-7, 500


def _loss(
    ends: tuple[Wiring, Wiring], streams: int, filling: bool, sending: Tensor, receiving: Tensor, channel: Tensor
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """Minus the mean rate in nats, and its gradients."""
    f, w = ends[0].analog(sending), ends[1].analog(receiving)
    to_f, to_w = orthonormaliser(f), orthonormaliser(w)
    f, w, stacked = f @ to_f, w @ to_w, channel.flatten(1, 2)
    arriving = (stacked @ f).unflatten(1, channel.shape[1:3])
    between = w.mH.unsqueeze(1) @ arriving
    gains, vectors = eigh((between.mH @ between).nan_to_num_())
    gains, vectors = gains[..., -streams:].relu(), vectors[..., -streams:]
    powers = water_filled(gains, streams) if filling else 1
    change = between @ vectors * (-2 / channel.shape[1] * powers / (1 + powers * gains)).unsqueeze(2) @ vectors.mH
    by_f = ((w.unsqueeze(1) @ change).flatten(1, 2).mH @ stacked).mH
    by_w = (arriving @ change.mH).sum(1)
    # A move within a column space changes nothing.
    by_f, by_w = ((by - q @ (q.mH @ by)) @ to.mH for by, q, to in ((by_f, f, to_f), (by_w, w, to_w)))
    return -(powers * gains).log1p().sum(2).mean(1), (ends[0].entries(by_f), ends[1].entries(by_w))


def maximise_rate(
    channel: Tensor,
    ends: tuple[Wiring, Wiring],
    streams: int,
    filling: bool,
    start: Phases,
    levels: int | None,
    exactly: bool,
) -> tuple[list[Phases], Tensor]:
    """Candidates for both ends' phases: the continuous answer, and for `levels` the best found on the grid. With them
    comes whether the first has converged. It is `exactly` stationary on request, as the derivative of its rate needs.
    """
    loss = functools.partial(_loss, ends, streams, filling)
    solve = functools.partial(minimize, loss, manifold=_CIRCLES, grad=True, confirm=False, tol=_TOLERANCE)
    # The phases need only single precision. Beyond these gains, the best ones stay as they are.
    size = real_norm(channel, 2, keepdim=True).amax(1, keepdim=True).clamp(min=1e-300)
    channel = channel * (size.clamp(1e-4, 1e6) / size)
    args = (channel.to(torch.complex64),)
    result = solve(tuple(jittered(phases).to(torch.complex64) for phases in start), args=args, max_iter=_STEPS)
    if exactly and not levels:
        result = solve(tuple(phases.to(channel.dtype) for phases in result.x), args=(channel,), tol=_EXACT_TOLERANCE)
    found = [result.x, search_grid(loss, result.x, _CIRCLES, args, levels)] if levels else [result.x]
    return [tuple(_CIRCLES[0].projx(phases.to(channel.dtype)) for phases in pair) for pair in found], result.success


def best_digital(channel: Tensor, f: Tensor, w: Tensor, streams: int, filling: bool) -> tuple[Tensor, Tensor]:
    """The digital precoders and combiners with the largest rate, for analog matrices of full rank."""
    to_f, to_w = (torch.linalg.inv(torch.linalg.qr(analog, "r").R).unsqueeze(1) for analog in (f, w))
    left, values, right = torch.linalg.svd((w.unsqueeze(1) @ to_w).mH @ channel @ (f.unsqueeze(1) @ to_f))
    amplitudes = water_filled(values[..., :streams].square(), streams).sqrt().unsqueeze(2) if filling else 1
    return to_f @ right.mH[..., :streams] * amplitudes, to_w @ left[..., :streams]
