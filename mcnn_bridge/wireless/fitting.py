"""The classical route to a hybrid beamformer: fit analog × digital to the fully digital one, at each end alone."""

import torch
from torch import Tensor

from .._linalg import real_inner
from ..manifolds import ComplexCircle
from ..nn import constrain
from ..optim import ManifoldRMSprop
from ..solvers import minimize, until_done
from .wiring import Wiring

_CIRCLE = ComplexCircle()
_ALTMIN_CHANGE, _ALTMIN_ROUNDS = 1e-3, 200
_NETWORK_STEPS, _NETWORK_RATE = 400, 0.2


def least_squares(analog: Tensor, target: Tensor) -> Tensor:
    return torch.linalg.pinv(analog) @ target


def extract_phases(target: Tensor, wiring: Wiring, generator: torch.Generator | None = None) -> Tensor:
    """The phases of the target's columns. A spare chain pairs with one of them, and the pair makes it exactly."""
    streams = target.shape[-1]
    columns = target[..., torch.arange(wiring.chains, device=target.device) % streams]
    phases = _CIRCLE.projx(wiring.entries(columns))
    if wiring.partial:
        return phases
    # 2 cos(α) exp(iφ) = exp(i(φ + α)) + exp(i(φ − α)). The margin keeps the two apart if the moduli are all equal.
    pairs = min(wiring.chains - streams, streams)
    moduli = target[..., :pairs].abs()
    turn = torch.exp(1j * torch.acos(moduli / (1.01 * moduli.amax(-2, keepdim=True))))
    phases[..., :pairs] *= turn
    phases[..., streams : streams + pairs] *= turn.conj()
    # Any further chains only have to be independent.
    antenna, spare = (torch.arange(n, device=target.device) for n in (wiring.antennas, wiring.chains - streams - pairs))
    phases[..., streams + pairs :] *= torch.exp(
        2j * torch.pi / wiring.antennas * torch.outer(antenna, spare + 1).double()
    )
    return _CIRCLE.projx(phases)


def _random_phases(target: Tensor, wiring: Wiring, generator: torch.Generator | None) -> Tensor:
    shape = (len(target), wiring.antennas, 1 if wiring.partial else wiring.chains)
    return _CIRCLE.random(shape, dtype=target.dtype, device=target.device, generator=generator).data


def alternate(target: Tensor, wiring: Wiring, generator: torch.Generator | None) -> Tensor:
    """MO-AltMin (Yu, Shen, Zhang and Letaief, 2016): least squares and conjugate gradient by turns."""

    def misfit(phases: Tensor, digital: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        residual = wiring.analog(phases) @ digital - target
        return real_inner(residual, residual, 2), wiring.entries(residual @ (2 * digital.mH))

    def turn(start: Tensor, target: Tensor) -> tuple[tuple[Tensor], Tensor]:
        args = (least_squares(wiring.analog(start), target), target)
        found = minimize(
            misfit,
            start,
            _CIRCLE,
            args=args,
            grad=True,
            confirm=False,
            method="conjugate-gradient",
            tol=1e-4,
            max_iter=100,
        )
        return (found.x,), misfit(start, *args)[0] - found.fun <= _ALTMIN_CHANGE

    return until_done(turn, (_random_phases(target, wiring, generator),), (target,), _ALTMIN_ROUNDS)[0][0]


def train_network(target: Tensor, wiring: Wiring, generator: torch.Generator | None) -> Tensor:
    """The method itself: for each channel, a free layer and a Circle layer, trained with ManifoldRMSprop."""
    phases = _random_phases(target, wiring, generator)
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
    return network["analog"].detach()
