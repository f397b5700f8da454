"""Maximising the rate itself over both analog matrices.

The best digital parts send the streams along the leading singular vectors of the channel between the two analog
matrices' column spaces. So the rate is a function of the phases alone.
"""

import functools

import torch
from torch import Tensor

from .._linalg import eigh
from ..manifolds import ComplexCircle
from ..solvers import minimize
from .grid import search_grid
from .wiring import Wiring

_CIRCLES = (ComplexCircle(), ComplexCircle())
_TOLERANCE, _EXACT_TOLERANCE = 1e-4, 1e-7
# After this many steps about a thousandth of the rate is left to gain. Spare chains make the descent much longer.
_STEPS, _STEPS_WITH_SPARE_CHAINS = 35, 150
# Keeps dependent columns from breaking the factorisations.
_RIDGE = 1e-5


def _gram(analog: Tensor) -> Tensor:
    gram = analog.mH @ analog
    gram.diagonal(0, 1, 2).mul_(1 + _RIDGE)
    return gram


def _loss(
    ends: tuple[Wiring, Wiring], streams: int, sending: Tensor, receiving: Tensor, channel: Tensor
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """Minus the rate in nats, and its gradients."""
    f, w = ends[0].analog(sending), ends[1].analog(receiving)
    arriving, listening = channel @ f, w.mH @ channel
    between = listening @ f
    # W times this is the part of HF that the combiner lets through.
    passed = torch.linalg.solve_ex(_gram(w), between).result
    whiten = torch.linalg.inv_ex(torch.linalg.cholesky_ex(_gram(f), upper=True).L).inverse
    gains, vectors = eigh(((between @ whiten).mH @ passed @ whiten).nan_to_num_())
    gains, digital = gains[:, None, -streams:].relu(), whiten @ vectors[..., -streams:]
    weighted = digital * (-2 / (1 + gains))
    mixed = passed @ weighted @ digital.mH
    by_f = torch.baddbmm(listening.mH @ mixed, f, weighted * gains @ digital.mH, alpha=-1)
    by_w = torch.baddbmm(arriving, w, passed, alpha=-1) @ mixed.mH
    return -gains.log1p().sum((1, 2)), (ends[0].entries(by_f), ends[1].entries(by_w))


def maximise_rate(
    channel: Tensor,
    ends: tuple[Wiring, Wiring],
    streams: int,
    start: tuple[Tensor, ...],
    levels: int | None,
    exactly: bool,
) -> list[tuple[Tensor, ...]]:
    """The phases of both ends, as candidates: the continuous answer, and for `levels` the best found on the grid.

    The continuous answer is `exactly` stationary on request, as the derivative of its rate needs.
    """
    loss = functools.partial(_loss, ends, streams)
    # The phases need only single precision. Beyond these gains, the best ones stay as they are.
    size = torch.linalg.matrix_norm(channel, keepdim=True).clamp(min=1e-300)
    channel = channel * (size.clamp(1e-4, 1e6) / size)
    args = (channel.to(torch.complex64),)
    points = tuple(phases.to(torch.complex64) for phases in start)
    steps = _STEPS_WITH_SPARE_CHAINS if any(end.chains > streams for end in ends) else _STEPS
    found = [minimize(loss, points, _CIRCLES, args=args, grad=True, confirm=False, tol=_TOLERANCE, max_iter=steps).x]
    if levels:
        found.append(search_grid(loss, found[0], _CIRCLES, args, levels))
    elif exactly:
        points = tuple(phases.to(channel.dtype) for phases in found[0])
        found = [minimize(loss, points, _CIRCLES, args=(channel,), grad=True, confirm=False, tol=_EXACT_TOLERANCE).x]
    return [tuple(_CIRCLES[0].projx(phases.to(channel.dtype)) for phases in pair) for pair in found]


def best_digital(channel: Tensor, f: Tensor, w: Tensor, streams: int) -> tuple[Tensor, Tensor]:
    """The digital precoder and combiner that give the streams equal power and the largest rate."""

    def orthonormaliser(analog: Tensor) -> Tensor:
        _, values, right = torch.linalg.svd(analog, full_matrices=False)
        return right.mH * torch.where(values > 1e-4 * values[:, :1], 1 / values, 0).unsqueeze(1)

    to_f, to_w = orthonormaliser(f), orthonormaliser(w)
    left, _, right = torch.linalg.svd((w @ to_w).mH @ channel @ (f @ to_f))
    return to_f @ right.mH[..., :streams], to_w @ left[..., :streams]
