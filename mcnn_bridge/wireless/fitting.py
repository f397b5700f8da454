"""The classical route to a hybrid beamformer: fit analog × digital to the fully digital one, at each end alone.

A target has the streams of all subcarriers side by side. Each fit returns the phases, and whether it has converged.
"""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from .._linalg import real_inner
from ..manifolds import ComplexCircle, ComplexStiefel
from ..nn import constrain
from ..optim import ManifoldRMSprop
from ..solvers import minimize, until_done
from .channels import line
from .wiring import Wiring

_CIRCLE, _FRAMES = ComplexCircle(), ComplexStiefel()
_ALTMIN_CHANGE, _ALTMIN_ROUNDS = 1e-3, 200
# Against 100 steps in each turn, the mean rate is within 0.01 bit/s/Hz on three sizes, in a third to half of the time.
_TURN_STEPS = 10
_NETWORK_STEPS, _NETWORK_RATE = 400, 0.2


def least_squares(analog: Tensor, target: Tensor) -> Tensor:
    return torch.linalg.pinv(analog) @ target


def principal(target: Tensor, count: int) -> Tensor:
    """`target`, or if it has more columns than `count`, its leading left singular vectors."""
    return target if target.shape[2] <= count else torch.linalg.svd(target, full_matrices=False).U[..., :count]


def extract_phases(target: Tensor, wiring: Wiring) -> Tensor:
    """The phases of the target's columns. A spare chain pairs with one of them, and the pair makes it exactly."""
    streams = target.shape[-1]
    columns = target[..., torch.arange(wiring.chains, device=target.device) % streams]
    phases = _CIRCLE.projx(wiring.entries(columns))
    if wiring.partial:
        return phases
    # 2 cos(α) exp(iφ) = exp(i(φ + α)) + exp(i(φ − α)). The margin keeps the two apart if the moduli are all equal.
    pairs = min(wiring.chains - streams, streams)
    moduli = target[..., :pairs].abs()
    turn = torch.exp(1j * torch.acos((moduli / (1.01 * moduli.amax(-2, keepdim=True))).nan_to_num(0.5)))
    phases[..., :pairs] *= turn
    phases[..., streams : streams + pairs] *= turn.conj()
    # Any further chains only have to be independent.
    antenna, spare = (torch.arange(n, device=target.device) for n in (wiring.antennas, wiring.chains - streams - pairs))
    phases[..., streams + pairs :] *= torch.exp(
        2j * torch.pi / wiring.antennas * torch.outer(antenna, spare + 1).double()
    )
    return _CIRCLE.projx(phases)


def random_phases(target: Tensor, wiring: Wiring, generator: torch.Generator | None) -> Tensor:
    shape = (len(target), wiring.antennas, 1 if wiring.partial else wiring.chains)
    return _CIRCLE.random(shape, dtype=target.dtype, device=target.device, generator=generator).data


def _turn(wiring: Wiring, start: Tensor, target: Tensor) -> tuple[tuple[Tensor], Tensor]:
    def misfit(phases: Tensor, digital: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        residual = wiring.analog(phases) @ digital - target
        return real_inner(residual, residual, 2), wiring.entries(residual @ (2 * digital.mH))

    args = (least_squares(wiring.analog(start), target), target)
    options: dict[str, Any] = {"grad": True, "confirm": False, "tol": 1e-4, "max_iter": _TURN_STEPS}
    found = minimize(misfit, start, _CIRCLE, args=args, method="conjugate-gradient", **options)
    return (found.x,), misfit(start, *args)[0] - found.fun <= _ALTMIN_CHANGE


def alternate(target: Tensor, wiring: Wiring, start: Tensor) -> tuple[Tensor, Tensor]:
    """MO-AltMin (Yu, Shen, Zhang and Letaief, 2016): least squares and conjugate gradient by turns."""
    (phases,), rounds = until_done(functools.partial(_turn, wiring), (start,), (target,), _ALTMIN_ROUNDS)
    return phases, rounds < _ALTMIN_ROUNDS


def nearest_unitary(analog: Tensor, target: Tensor, streams: int) -> Tensor:
    """PE-AltMin's digital parts: for each subcarrier, the orthonormal columns that fit best."""
    return _FRAMES.projx((analog.mH @ target).unflatten(2, (-1, streams)).transpose(1, 2)).transpose(1, 2).flatten(2)


def extract_by_turns(
    target: Tensor, wiring: Wiring, start: Tensor, streams: int, rounds: int = _ALTMIN_ROUNDS
) -> tuple[Tensor, Tensor]:
    """PE-AltMin (the same paper): a digital part with orthonormal columns, and the phases for it, by turns."""

    def turn(phases: Tensor, target: Tensor) -> tuple[tuple[Tensor], Tensor]:
        wanted = wiring.entries(target @ nearest_unitary(wiring.analog(phases), target, streams).mH)
        moved = _CIRCLE.projx(wanted)
        return (moved,), 2 * real_inner(moved - phases, wanted, 2) <= _ALTMIN_CHANGE

    (phases,), taken = until_done(turn, (start,), (target,), rounds)
    return phases, taken < rounds


def pursue(target: Tensor, wiring: Wiring, atoms: Tensor) -> Tensor:
    """OMP (El Ayach, Rajagopal, Abu-Surra, Pi and Heath, 2014): each chain takes the residual's best atom."""
    atoms = _CIRCLE.projx(atoms).expand(len(target), -1, -1)
    if wiring.partial:
        runs, parts = (each.unflatten(1, (wiring.chains, -1)) for each in (atoms, target))
        return runs.take_along_dim((runs.mH @ parts).norm(dim=3).argmax(2)[..., None, None], 3).flatten(1, 2)
    residual, chosen = target, atoms[..., :0]
    for _ in range(wiring.chains):
        best = (atoms.mH @ residual).norm(dim=2).argmax(1)
        chosen = torch.cat([chosen, atoms.take_along_dim(best[:, None, None], 2)], 2)
        residual = target - chosen @ least_squares(chosen, target)
    return chosen


def grid_of_responses(antennas: int, device: torch.device) -> Tensor:
    """The responses of a linear array and, if there can be one, of a square one, at twice their resolution."""

    def responses(length: int) -> Tensor:
        return line(torch.arange(2 * length, dtype=torch.float64, device=device)[None] / length, length)[0]

    square = [torch.kron(*[responses(side)] * 2)] if (side := math.isqrt(antennas)) ** 2 == antennas else []
    return torch.cat([responses(antennas), *square], 1)[None]


def train_network(target: Tensor, wiring: Wiring, phases: Tensor) -> tuple[Tensor, Tensor]:
    """The method itself: for each channel, a free layer and a Circle layer, trained with ManifoldRMSprop."""
    # In these units, the digital weights are about 1, as the phases are.
    target = target * wiring.antennas**0.5
    network = torch.nn.ParameterDict({"digital": least_squares(wiring.analog(phases), target), "analog": phases})
    optimizer = ManifoldRMSprop(constrain(network, "analog", _CIRCLE).parameters(), lr=_NETWORK_RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _NETWORK_STEPS)
    with torch.enable_grad():
        for _ in range(_NETWORK_STEPS):
            optimizer.zero_grad()
            residual = wiring.analog(network["analog"]) @ network["digital"] - target
            real_inner(residual, residual, 3).backward()
            optimizer.step()
            schedule.step()
    # The steps are fixed, so it has converged if one more round of MO-AltMin would end that method.
    phases, target = network["analog"].detach(), target / wiring.antennas**0.5
    return phases, _turn(wiring, phases, target)[1]
