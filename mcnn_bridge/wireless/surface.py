"""The phases of a reflecting surface and the precoder behind it, for the largest weighted sum rate.

Under one power budget, a downlink reaches the same SINRs as the uplink on the same channels with MMSE receivers.
So the search is over the phases and one uplink amplitude for each user, and the precoder follows in closed form.
That problem is small, and stays well conditioned at high SNR, where a free precoder does not.
"""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from .._arrays import Data
from .._linalg import chirp, eigh, rescaled, squared_modulus
from ..manifolds import ComplexCircle, ComplexSphere
from ..solvers import minimize
from .batch import Batch, best_of
from .grid import levels_of, rounded, search_grid

_MANIFOLDS = _CIRCLE, _SPHERE = ComplexCircle(), ComplexSphere(ndim=1)
_TOLERANCE = 1e-5
# Every start runs this far, and each problem's best goes on.
_SCOUTING_STEPS, _SCOUTING_STEPS_IF_CROWDED = 10, 30
_FAVOURED_USERS, _GROUPS = 4, 16
# A stronger link is designed as if it had this amplitude over the noise, since rounding would hide the noise.
_MAX_AMPLITUDE = 1e4


@dataclass(frozen=True)
class SurfaceDesign:
    """The users see `direct + reflected @ diag(phases) @ incident`."""

    #: (…, N), complex, of modulus 1.
    phases: Data
    #: (…, M, K), with ‖W‖² = power.
    precoder: Data
    #: The weighted sum rate, in bit/s/Hz. It carries gradients to the channels, the weights and both powers.
    rate: Data


def optimize_ris(
    direct: Data,
    reflected: Data,
    incident: Data,
    *,
    weights: Data | None = None,
    power: Data = 1.0,
    noise: Data = 1.0,
    bits: int | None = None,
) -> SurfaceDesign:
    """Maximise Σ ωₖ log₂(1 + SINRₖ) for K users, M antennas and N elements. It draws no random numbers.

    Parameters
    ----------
    direct, reflected, incident
        The channels to the users from the antennas (…, K, M) and from the surface (…, K, N), and to the surface
        (…, N, M). Leading axes broadcast. A blocked direct path is zeros.
    weights
        (…, K), at least 0. The default is ones.
    power, noise
        The total transmit power and the noise power, which all users share, in one linear unit. An array gives
        one for each problem of the batch.
    bits
        Restrict the phases to multiples of 2π / 2^bits.
    """
    levels, channels = levels_of(bits), {"direct": direct, "reflected": reflected, "incident": incident}
    numbers = {"weights": ([1.0] if weights is None else weights, 1), "power": (power, 0), "noise": (noise, 0)}
    batch = Batch(channels, numbers)
    with torch.inference_mode(False), torch.no_grad():
        h_d, h_r, g, omega, budget, sigma = batch.tensors
        omega = omega.expand(h_d.shape[:2]) if weights is None else omega
        _require_fit(h_d, h_r, g, omega, budget, sigma)
        gain = (budget.sqrt() / sigma.sqrt())[:, None, None]
        strongest = (h_d.abs() + h_r.abs() @ g.abs()).amax((1, 2), keepdim=True)
        capped = torch.minimum(gain, _MAX_AMPLITUDE / strongest)
        args = (h_d * capped, h_r * capped, g, omega)
        points = _solve(*args) if len(g) else (g[..., 0], h_d[..., 0])
        candidates = [points]
        if levels and len(g):
            candidates = [
                _with_amplitudes(rounded(phases, levels), amplitudes, *args)
                for phases, amplitudes in (points, search_grid(_loss, points, _MANIFOLDS, args, levels))
            ]

        def completed(phases: Tensor, amplitudes: Tensor) -> tuple[Tensor, ...]:
            channel = _channel(phases, h_d, h_r, g)
            precoder = _precoder(amplitudes, capped * channel)
            return phases, amplitudes, precoder, _rate(gain * channel @ precoder, omega)

        phases, amplitudes, precoder, rate = best_of([completed(*each) for each in candidates])
        precoder = precoder * budget.sqrt()[:, None, None]

    def uplink_rate(h_d: Tensor, h_r: Tensor, g: Tensor, omega: Tensor, budget: Tensor, sigma: Tensor) -> Tensor:
        gain = (budget.sqrt() / sigma.sqrt())[:, None, None]
        return -_uplink(amplitudes, gain * _channel(phases, h_d, h_r, g), omega)[0] / math.log(2)

    return SurfaceDesign(batch.design(phases), batch.design(precoder), batch.rate(rate, uplink_rate))


def _require_fit(h_d: Tensor, h_r: Tensor, g: Tensor, weights: Tensor, power: Tensor, noise: Tensor) -> None:
    (users, antennas), elements = h_d.shape[1:], h_r.shape[2]
    for name, found, wanted, form in (
        ("reflected", h_r.shape[1:], (users, elements), "(K, N)"),
        ("incident", g.shape[1:], (elements, antennas), "(N, M)"),
        ("weights", weights.shape[1:], (users,), "(K,)"),
    ):
        if found != wanted:
            raise ValueError(
                f"{name} must end in {form} = {wanted}, since direct ends in (K, M) = {(users, antennas)}; "
                f"got {tuple(found)}"
            )
    if (weights < 0).any():
        raise ValueError(f"weights must be at least 0, got {weights.min():.3g}")
    for name, value in (("power", power), ("noise", noise)):
        if (value <= 0).any():
            raise ValueError(f"{name} must be positive, got {value.min():.3g}; pass it in watts, not in dB")


def _channel(phases: Tensor, h_d: Tensor, h_r: Tensor, g: Tensor) -> Tensor:
    return torch.baddbmm(h_d, h_r * phases.unsqueeze(1), g)


def _uplink(amplitudes: Tensor, channel: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Minus the weighted rate in nats, and its gradient by the channel with its rows scaled by the amplitudes."""
    scaled = amplitudes.unsqueeze(2) * channel
    gram = scaled @ scaled.mH
    errors = torch.linalg.inv_ex(gram + torch.eye(gram.shape[1], dtype=gram.dtype, device=gram.device)).inverse
    filtered, own = errors @ scaled, errors.diagonal(0, 1, 2).real
    # This is 1 / own − 1, without the cancellation at low SNR.
    sinr = (filtered * scaled.conj()).sum(2).real / own
    return -(weights * sinr.log1p()).sum(1), errors * (-2 * weights / own).unsqueeze(1) @ filtered


def _loss(
    phases: Tensor, amplitudes: Tensor, h_d: Tensor, h_r: Tensor, g: Tensor, weights: Tensor
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    value, by_scaled = _uplink(amplitudes, channel := _channel(phases, h_d, h_r, g), weights)
    conjugate = by_scaled.conj_physical()
    by_phases = (amplitudes.unsqueeze(2) * conjugate @ g.mT).mul_(h_r).sum(1)
    return value, (by_phases.conj_physical_(), (conjugate * channel).sum(2).conj_physical_())


def _starts(h_d: Tensor, h_r: Tensor, g: Tensor, weights: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Phases that serve all the users, and phases that serve each of the most promising, or groups of them."""
    # Each user's best beam if its paths did not interfere, and then the phases that align them along that beam.
    covariance = (g.mH.unsqueeze(1) * squared_modulus(h_r).unsqueeze(2)) @ g.unsqueeze(1)
    covariance += h_d.conj().unsqueeze(3) * h_d.unsqueeze(2)
    beams = eigh(rescaled(covariance, 2)[0])[1][..., -1]
    paths, straight = h_r * (beams @ g.mT), (h_d * beams).sum(2, keepdim=True)
    aligned = _CIRCLE.projx(paths).conj() * _CIRCLE.projx(straight)
    promise = weights * (paths.abs().sum(2) + straight[..., 0].abs()).square().log1p()

    # Exactly equal shares are a saddle if two users have the same channel.
    uneven = 1 + chirp(h_d.shape[1], weights.dtype, g.device) / 5
    shares, (users, antennas) = (uneven * weights.sqrt()).to(g.dtype), h_d.shape[1:]
    ranks = promise.argsort(dim=1, descending=True, stable=True).argsort(1)

    def start(group: Iterable[int], others: float) -> tuple[Tensor, Tensor]:
        chosen = torch.isin(ranks, ranks.new_tensor(list(group)))
        phases = _CIRCLE.projx((aligned * (chosen * weights).unsqueeze(2)).sum(1))
        return phases, _SPHERE.projx(torch.where(chosen, shares, others * shares))

    starts = [start(range(users), 1), *(start([rank], 1) for rank in range(min(users, _FAVOURED_USERS)) if users > 1)]
    if users > antennas:
        # Only as many users as antennas can be told apart, and each choice of them is a local optimum.
        groups = itertools.combinations(range(min(users, antennas + 3)), antennas)
        starts += [start(group, 0) for group in dict.fromkeys([(0,), *itertools.islice(groups, _GROUPS)])]
    return starts


def _solve(*args: Tensor) -> tuple[Tensor, ...]:
    def descend(start: tuple[Tensor, ...], steps: int) -> tuple[Tensor, ...]:
        found = minimize(_loss, start, _MANIFOLDS, args=args, grad=True, confirm=False, tol=_TOLERANCE, max_iter=steps)
        return *found.x, -found.fun

    users, antennas = args[0].shape[1:]
    scouting = _SCOUTING_STEPS_IF_CROWDED if users > antennas else _SCOUTING_STEPS
    return descend(best_of([descend(start, scouting) for start in _starts(*args)])[:2], 2000)[:2]


def _with_amplitudes(
    phases: Tensor, start: Tensor, h_d: Tensor, h_r: Tensor, g: Tensor, weights: Tensor
) -> tuple[Tensor, ...]:
    """The best amplitudes for fixed phases: from `start`, or from equal ones, which can bring a silent user back."""

    def loss(amplitudes: Tensor, channel: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        value, by_scaled = _uplink(amplitudes, channel, weights)
        return value, (by_scaled * channel.conj()).sum(2)

    args = (_channel(phases, h_d, h_r, g), weights)
    runs = [
        minimize(loss, x, _SPHERE, args=args, grad=True, confirm=False, tol=_TOLERANCE)
        for x in (start, torch.ones_like(start))
    ]
    return phases, best_of([(run.x, -run.fun) for run in runs])[0]


def _precoder(amplitudes: Tensor, channel: Tensor) -> Tensor:
    """The precoder of power 1 that has the uplink's SINRs."""
    uplink = squared_modulus(amplitudes).unsqueeze(2)
    identity = torch.eye(channel.shape[1], dtype=uplink.dtype, device=uplink.device)
    receivers = torch.linalg.solve(identity + channel @ channel.mH * uplink.mT, channel)
    beams = _SPHERE.projx(receivers).mH
    leaks = (gains := squared_modulus(channel @ beams)) * (1 - identity)
    need = uplink / (1 + leaks.mT @ uplink)
    # A user whose power has all but vanished gets none, or its trace would cap the others' SINRs.
    sinr = need * gains.diagonal(0, 1, 2).unsqueeze(2)
    need *= sinr >= 1e-6 * sinr.amax(1, keepdim=True).clamp(max=1)
    powers = torch.linalg.solve(identity - need * leaks, need).relu()
    return beams * (powers / powers.sum(1, keepdim=True)).sqrt().mT


def _rate(heard: Tensor, weights: Tensor) -> Tensor:
    powers = squared_modulus(heard)
    own = powers.diagonal(0, 1, 2)
    return (weights * (own / (1 + (powers - own.diag_embed()).sum(2))).log1p()).sum(1) / math.log(2)
