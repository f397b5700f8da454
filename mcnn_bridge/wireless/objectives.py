"""What a link and its precoder are tuned for: the sum rate, the least rate, or the capacity of one receiver.

A design is the link's point, the users' amplitudes, the weights under which both are stationary, whether the solver
converged, and the rate in nats.
"""

import abc
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._linalg import chirp, eigh
from ..solvers import minimax, minimize
from . import duality, serving
from .batch import best_of
from .duality import AMPLITUDES, uplink
from .grid import rounded, search_grid
from .links import Link
from .water_filling import water_filled
from .wiring import jittered

Points = tuple[Tensor, Tensor]
# The rate is then within 1e-4 of its limit. Its derivative needs the second tolerance.
_TOLERANCE, _EXACT_TOLERANCE, _STEPS = 1e-3, 1e-6, 1000
# The starts of each problem advance together for so many steps, after which so many of them go on.
_HEATS = ((5, 4), (15, 2))
_FAVOURED_USERS = 4
# The least rate is first approached by a mean of the power −_SHARPNESS.
_SHARPNESS = 16


class Design(NamedTuple):
    x: Tensor
    amplitudes: Tensor
    weights: Any
    converged: Tensor
    rate: Tensor


class Objective(abc.ABC):
    """For one part of a batch: `data` are the link's, and `weights` the users'."""

    #: The amplitude of a user over the noise from which the second tolerance is needed too.
    strong = math.inf

    def __init__(self, link: Link, data: Sequence[Tensor], weights: Tensor, exactly: bool = False) -> None:
        self.link, self.data, self.weights = link, tuple(data), weights
        self.manifolds, self.args = (link.manifold, AMPLITUDES), (weights, *data)
        self.favourites, self.bounds = link.favourites(*data)
        tol = _EXACT_TOLERANCE if exactly or self.bounds.max() > self.strong else _TOLERANCE
        self.options: dict[str, Any] = {"confirm": False, "tol": tol}
        #: A bound on each user's weighted rate if it were alone.
        self.promise = weights * self.bounds.square().log1p()

    @abc.abstractmethod
    def of_channel(self, amplitudes: Tensor, channel: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """A smooth loss, and its gradients by the amplitudes and by the channel."""

    def precoder(self, amplitudes: Tensor, channel: Tensor) -> Tensor:
        return duality.precoder(amplitudes, channel, 1e-6)

    @staticmethod
    @abc.abstractmethod
    def rate(heard: Tensor, weights: Tensor) -> Tensor:
        """From the channel times the precoder."""

    def envelope(self, design: Design, channel: Tensor, weights: Tensor) -> Tensor:
        """A function of the channel and the weights with the gradient of the best rate."""
        return -self.of_channel(design.amplitudes, channel, weights)[0]

    def loss(self, x: Tensor, amplitudes: Tensor, weights: Tensor, *data: Tensor) -> tuple[Tensor, Points]:
        channel, pull_back = self.link(x, *data)
        value, by_amplitudes, by_channel = self.of_channel(amplitudes, channel, weights)
        return value, (pull_back(by_channel), by_amplitudes)

    def start(self, served: Tensor, favoured: Tensor, owners: Tensor | slice = slice(None)) -> Points:
        """Power for the `served` users, and a point for the `favoured` ones."""
        weights = self.weights[owners]
        x = self.link.start(self.favourites[owners], favoured * weights)
        # Two users with one channel would keep equal shares, which is a saddle.
        uneven = 1 + chirp(weights.shape[1], weights.dtype, x.device) / 5
        squares = x.square().flatten(1)
        is_real = (squares.sum(1).abs() > (1 - 1e-6) * squares.abs().sum(1)).view(-1, *[1] * (x.dim() - 1))
        amplitudes = AMPLITUDES.projx((uneven * weights.sqrt() * served).to(x.dtype))
        return self.link.manifold.projx(jittered(x).where(is_real, x)), amplitudes

    def first_starts(self) -> list[Points]:
        """A point that suits all the users, and one for each of the most promising."""
        everyone, users = torch.ones_like(self.weights), self.weights.shape[1]
        ranks = self.promise.argsort(dim=1, descending=True, stable=True).argsort(1)
        favoured = [ranks == rank for rank in range(min(users, _FAVOURED_USERS) * (users > 1))]
        return [self.start(everyone, each) for each in (everyone, *favoured)]

    def race(self, owners: Tensor, points: Sequence[Tensor]) -> Design:
        """The best end of each problem's starts. `owners` has the problem of each start, and one with none gets −∞."""
        ends = [*points, torch.zeros_like(owners, dtype=torch.bool), self.weights.new_zeros(len(owners))]
        for steps, kept in (*_HEATS, (_STEPS, 1)):
            if steps < _STEPS and owners.bincount().max() <= kept:
                continue
            if len(going := (~ends[2]).nonzero()[:, 0]):
                start, args = (ends[0][going], ends[1][going]), [each[owners[going]] for each in self.args]
                found = minimize(self.loss, start, self.manifolds, args=args, grad=True, max_iter=steps, **self.options)
                news = (*found.x, found.success, -found.fun)
                ends = [end.index_copy(0, going, new) for end, new in zip(ends, news, strict=True)]
            order = ends[3].nan_to_num(-math.inf).argsort(descending=True, stable=True)
            order = order[owners[order].argsort(stable=True)]
            place = torch.arange(len(order), device=order.device) - torch.searchsorted(owners[order], owners[order])
            owners, *ends = (each[order[place < kept]] for each in (owners, *ends))
        x, amplitudes, converged, rate = (
            end.new_full((len(self.weights), *end.shape[1:]), fill).index_copy_(0, owners, end)
            for end, fill in zip(ends, (1, 1, False, -math.inf), strict=True)
        )
        return Design(x, amplitudes, self.weights, converged, rate)

    def best(self, runs: int, generator: torch.Generator | None, levels: int | None, *more: Points) -> Design:
        """The best of a run from the fixed starts and `more`, and of others from a random start each."""
        (x, amplitudes), *_ = starts = self.first_starts()
        designs = [self.solve([*starts, *more])]
        for _ in range(runs - 1):
            point = self.link.manifold.random(x.shape, dtype=x.dtype, device=x.device, generator=generator)
            designs.append(self.solve_again((point.data, amplitudes)))
        return Design(*best_of([self.on_grid(each, levels) if levels else each for each in designs]))

    def solve(self, starts: Sequence[Points]) -> Design:
        owners = torch.arange(len(self.weights), device=self.weights.device).repeat(len(starts))
        return self.race(owners, [torch.cat(each) for each in zip(*starts, strict=True)])

    def solve_again(self, start: Points) -> Design:
        return self.solve([start])

    def held(self, x: Tensor, design: Design) -> Design:
        """The best amplitudes for a fixed point: from the design's, or from equal ones, which revive a silent user."""
        args, designs = (self.link(x, *self.data)[0], self.weights), []
        for start in (design.amplitudes, torch.ones_like(design.amplitudes)):
            found = minimize(
                lambda *given: self.of_channel(*given)[:2], start, AMPLITUDES, args=args, grad=True, **self.options
            )
            designs.append((x, found.x, self.weights, design.converged & found.success, -found.fun))
        return Design(*best_of(designs))

    def on_grid(self, design: Design, levels: int) -> Design:
        searched, amplitudes = search_grid(self.loss, design[:2], self.manifolds, self.args, levels)
        ends = (rounded(design.x, levels), design), (rounded(searched, levels), design._replace(amplitudes=amplitudes))
        return Design(*best_of([self.held(*each) for each in ends]))


class SumRate(Objective):
    # A silent user is as stiff as it is strong, which makes the other gradients look small. At 30 dB nothing was lost.
    strong = 300

    def of_channel(self, amplitudes: Tensor, channel: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        rates, gradients = uplink(amplitudes, channel)
        return -(weights * rates).sum(1), *gradients(weights)

    @staticmethod
    def rate(heard: Tensor, weights: Tensor) -> Tensor:
        return (weights * duality.downlink(heard)).sum(1)

    def solve(self, starts: Sequence[Points]) -> Design:
        """Each choice of whom to serve is a local optimum, so other choices are tried until none is better."""
        design, users = super().solve(starts), self.weights.shape[1]
        going = torch.ones_like(design.converged)
        for _ in range(serving.rounds(users)):
            choices = serving.other_choices(design.amplitudes, self.promise)
            hopeful = serving.rate_bound(choices, self.bounds, self.weights) > design.rate[:, None] * (1 + 1e-6)
            owners, places = (hopeful & going[:, None]).nonzero().T
            if not len(owners):
                break
            served = choices[owners, places]
            rival = self.race(owners, self.start(served, served, owners))
            design, going = Design(*best_of([design, rival])), rival.rate > design.rate * (1 + 1e-6)
        return design

    def solve_again(self, start: Points) -> Design:
        """With few users, the first run has tried every choice."""
        return super().solve([start]) if self.weights.shape[1] <= serving.FEW else self.solve([start])


class MaxMin(Objective):
    """The least of rate / weight, among the users with a positive weight."""

    def of_channel(self, amplitudes: Tensor, channel: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        rates, gradients = uplink(amplitudes, channel)
        rates = rates.clamp(min=1e-200)
        logs = _SHARPNESS * (weights / rates).log()
        mean = (-logs.logsumexp(1) / _SHARPNESS).exp()
        return -mean, *gradients(logs.softmax(1) * mean[:, None] / rates)

    def precoder(self, amplitudes: Tensor, channel: Tensor) -> Tensor:
        return duality.precoder(amplitudes * (self.weights > 0), channel, 0)

    @staticmethod
    def rate(heard: Tensor, weights: Tensor) -> Tensor:
        return _shares(duality.downlink(heard), weights).amin(1)

    def envelope(self, design: Design, channel: Tensor, weights: Tensor) -> Tensor:
        return (design.weights * uplink(design.amplitudes, channel)[0] / torch.where(weights > 0, weights, 1)).sum(1)

    def solve(self, starts: Sequence[Points]) -> Design:
        def costs(x: Tensor, amplitudes: Tensor, weights: Tensor, *data: Tensor) -> Tensor:
            return -_shares(uplink(amplitudes, self.link(x, *data)[0])[0], weights)

        found = minimax(costs, super().solve(starts)[:2], self.manifolds, args=self.args, **self.options)
        return Design(found.x[0], found.x[1], found.weights, found.success, -found.fun)

    def held(self, x: Tensor, design: Design) -> Design:
        def costs(amplitudes: Tensor, channel: Tensor, weights: Tensor) -> Tensor:
            return -_shares(uplink(amplitudes, channel)[0], weights)

        found = minimax(costs, design.amplitudes, AMPLITUDES, args=(self.link(x, *self.data)[0], self.weights))
        return Design(x, found.x, found.weights, design.converged & found.success, -found.fun)


def _shares(rates: Tensor, weights: Tensor) -> Tensor:
    return torch.where(weights > 0, rates / torch.where(weights > 0, weights, 1), math.inf)


class Capacity(Objective):
    """The rows are one receiver's antennas. Water-filling gives the precoder, so the amplitudes play no part."""

    def of_channel(self, amplitudes: Tensor, channel: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        gains, vectors = eigh((channel @ channel.mH).nan_to_num())
        powers = water_filled(gains := gains.relu(), 1)
        by_channel = vectors * (-2 * powers / (1 + powers * gains)).unsqueeze(1) @ (vectors.mH @ channel)
        return -(powers * gains).log1p().sum(1), torch.zeros_like(amplitudes), by_channel

    def precoder(self, amplitudes: Tensor, channel: Tensor) -> Tensor:
        _, values, right = torch.linalg.svd(channel, full_matrices=False)
        streams = right.mH * water_filled(values.square(), 1).sqrt().unsqueeze(1)
        return torch.nn.functional.pad(streams, (0, channel.shape[1] - streams.shape[2]))

    @staticmethod
    def rate(heard: Tensor, weights: Tensor) -> Tensor:
        return torch.linalg.svdvals(heard).square().log1p().sum(1)

    def envelope(self, design: Design, channel: Tensor, weights: Tensor) -> Tensor:
        return self.rate(channel @ self.precoder(design.amplitudes, channel.detach()), weights)

    def held(self, x: Tensor, design: Design) -> Design:
        return design._replace(x=x, rate=-self.loss(x, design.amplitudes, *self.args)[0])


OBJECTIVES: dict[str, Any] = {"sum-rate": SumRate, "max-min": MaxMin, "capacity": Capacity}
