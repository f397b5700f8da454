"""`optimize_ris`: its arguments and its result."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from .._arrays import Data, Generator, as_generator, require_choice, require_count
from . import connected
from .batch import Batch, as_design, is_tracked
from .downlink import COPIES, amplitude_gain, capped, completed, users_batch
from .grid import levels_of
from .links import Connected, Diagonal
from .objectives import OBJECTIVES, Capacity, MaxMin

_DIAGONAL, _CONNECTED = Diagonal(), Connected()


@dataclass(frozen=True)
class SurfaceDesign:
    """The users see `direct + reflected @ scattering @ incident`. `scattering`, (…, N, N), is built when asked for."""

    #: (…, N), complex, of modulus 1: the diagonal of `scattering`. None if the elements are connected in groups.
    phases: Data
    #: (…, M, K), with ‖W‖² = power.
    precoder: Data
    #: The objective, in bit/s/Hz. It carries gradients to the channels, the weights and the powers.
    rate: Data
    #: Whether the search reached a stationary point.
    converged: Data
    _scattering: Callable[[], Data] = field(repr=False, compare=False)

    @functools.cached_property
    def scattering(self) -> Data:
        return self._scattering()


def optimize_ris(
    direct: Data,
    reflected: Data,
    incident: Data,
    *,
    objective: str = "sum-rate",
    group_size: int = 1,
    weights: Data | None = None,
    power: Data = 1.0,
    noise: Data = 1.0,
    user_noise: Data | None = None,
    bits: int | None = None,
    starts: int = 1,
    progress: bool = False,
    generator: Generator = None,
) -> SurfaceDesign:
    """Tune a surface of N elements, and the precoder of M antennas behind it, for K users.

    Parameters
    ----------
    direct, reflected, incident
        The channels to the users from the antennas (…, K, M) and from the surface (…, K, N), and to the surface
        (…, N, M). Leading axes broadcast. A blocked direct path is zeros.
    objective
        With Rₖ = log₂(1 + SINRₖ): "sum-rate" for Σ ωₖRₖ, or "max-min" for the least Rₖ / ωₖ. Or "capacity", where
        the K rows are one receiver's antennas.
    group_size
        So many consecutive elements are connected, and scatter by a symmetric unitary block. It must divide N.
    weights
        (…, K), at least 0. The default is ones.
    power, noise
        The total transmit power and the noise power, in one linear unit. An array gives one for each problem of the
        batch, and has no axis of the users.
    user_noise
        (…, K): a noise power for each user. It multiplies `noise`.
    bits
        Restrict the phases of a diagonal surface to multiples of 2π / 2^bits.
    starts, generator
        Add `starts − 1` random starts to the fixed ones. By default nothing is drawn.
    progress
        Whether to show a bar of the finished channels.
    """
    require_choice(objective, "objective", OBJECTIVES)
    kind, levels, starts = OBJECTIVES[objective], levels_of(bits), require_count(starts, "starts")
    channels = {"direct": direct, "reflected": reflected, "incident": incident}
    batch = users_batch(channels, weights, power, noise, user_noise)
    _require_fit(batch, require_count(group_size, "group_size"), levels)
    if kind is Capacity and weights is not None:
        raise ValueError('objective="capacity" has one receiver, and so no weights; leave them out')
    if kind is MaxMin and not batch["weights"].any(-1).all():
        raise ValueError('objective="max-min" needs a user with a positive weight')
    source = as_generator(generator, batch["direct"].device)

    def design(*inputs: Tensor) -> list[Tensor]:
        (h_d, h_r, g, omega, *powers), exactly = inputs, is_tracked(inputs)
        if not len(g):
            unused = [h_d.new_empty(0, g.shape[1] // group_size, group_size, group_size)] * 2 * (group_size > 1)
            return [g[..., 0], h_d.mT, omega[:, 0], omega[:, 0] > 0, *unused, *[omega[:, 0] > 0] * (group_size > 1)]
        with torch.inference_mode(False), torch.no_grad():
            strength = (h_d.abs() + h_r.abs() @ g.abs()).amax(2, keepdim=True)
            # One receiver has no leaks to cancel, and its streams would change if its rows were capped apart.
            gain = amplitude_gain(*powers) if kind is Capacity else capped(amplitude_gain(*powers), strength)
            h_d, h_r, g, omega = h_d * gain, h_r * gain, g.clone(), omega.expand(h_d.shape[:2]).clone()
            plain = kind(_DIAGONAL, (h_d, h_r, g), omega, exactly)
            found = plain.best(starts, source, levels)
        precoder, rate = completed(plain, found, lambda *given: _DIAGONAL(found.x, *given)[0], inputs)
        if group_size == 1:
            return [*as_design([found.x], inputs), precoder, rate, found.converged]

        with torch.inference_mode(False), torch.no_grad():
            basis = connected.span(h_r, g, group_size)
            joined = kind(_CONNECTED, (h_d, *connected.reduced(basis, h_r, g)), omega, exactly)
            rival = joined.best(starts, source, None, (connected.nearest(basis, found.x), found.amplitudes))

        def channel_of(h_d: Tensor, h_r: Tensor, g: Tensor) -> Tensor:
            # A change of the channels leaves their span, so the derivative needs the whole blocks.
            whole = h_r.requires_grad or g.requires_grad
            parts = connected.grouped(h_r, g, group_size) if whole else connected.reduced(basis, h_r, g)
            return _CONNECTED(connected.blocks(basis, rival.x) if whole else rival.x, h_d, *parts)[0]

        other_precoder, other_rate = completed(joined, rival, channel_of, inputs)
        better = other_rate >= rate
        precoder, rate = torch.where(better[:, None, None], other_precoder, precoder), other_rate.where(better, rate)
        converged = torch.where(better, rival.converged, found.converged)
        return [*as_design([found.x], inputs), precoder, rate, converged, basis, rival.x, better]

    phases, precoder, rate, converged, *groups = batch.map(design, progress, COPIES)
    scattering = functools.partial(_scattering, batch.answer, phases, *groups)
    precoder, rate, converged = map(batch.answer, (precoder, rate, converged))
    return SurfaceDesign(None if groups else batch.answer(phases), precoder, rate, converged, scattering)


def _scattering(form: Callable[[Tensor], Data], phases: Tensor, *groups: Tensor) -> Data:
    if not groups:
        return form(phases.diag_embed())
    basis, core, better = groups
    return form(torch.where(better[:, None, None], connected.whole(basis, core), phases.diag_embed()))


def _require_fit(batch: Batch, group_size: int, levels: int | None) -> None:
    (users, antennas), elements = batch.own["direct"], batch.own["reflected"][1]
    for name, wanted, form in (
        ("reflected", (users, elements), "(K, N)"),
        ("incident", (elements, antennas), "(N, M)"),
    ):
        if batch.own[name] != wanted:
            raise ValueError(
                f"{name} must end in {form} = {wanted}, since direct ends in (K, M) = {(users, antennas)}; "
                f"got {batch.own[name]}"
            )
    if elements % group_size:
        raise ValueError(f"group_size={group_size} must divide the {elements} elements; for all, pass {elements}")
    if levels and group_size > 1:
        raise ValueError("Connected elements have no single phases to restrict; leave out bits, or pass group_size=1")
