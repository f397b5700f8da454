"""`hybrid_beamforming`: its arguments, its methods and its result."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from .._arrays import Data, Generator, as_generator, require_choice, require_count
from .._linalg import eigh, householder_factor, rescaled
from .batch import Batch, as_design, as_rate, is_tracked
from .channels import link_rate, per_stream
from .designer import Designer
from .grid import levels_of
from .water_filling import water_filled
from .wiring import Wiring

METHODS = ("rate", "phase-extraction", "omp", "pe-altmin", "mo-altmin", "network")
_ATOMS = ("dictionary[0]", "dictionary[1]")


@dataclass(frozen=True)
class HybridDesign:
    """The transmitter applies `analog_precoder @ digital_precoder`, and the receiver its two likewise."""

    #: (…, n_tx, n_rf), of modulus 1 where a chain drives an antenna, and 0 elsewhere.
    analog_precoder: Data
    #: (…, n_rf, n_streams), after any axis of the subcarriers. The whole precoder has ‖F‖² = n_streams on each.
    digital_precoder: Data
    #: (…, n_rx, n_rf).
    analog_combiner: Data
    #: In the shape of `digital_precoder`.
    digital_combiner: Data
    #: The spectral efficiency, in bit/s/Hz. From the default method it carries gradients to the channel and the SNR.
    rate: Data
    #: That of the fully digital link under the same rule of power. No method exceeds it.
    digital_rate: Data
    #: Whether the method met its stopping rule.
    converged: Data


def hybrid_beamforming(
    channel: Data,
    n_streams: int,
    n_rf: int | tuple[int, int],
    snr_db: Data,
    *,
    method: str = "rate",
    connection: str = "full",
    bits: int | None = None,
    wideband: bool = False,
    water_filling: bool = False,
    dictionary: tuple[Data, Data] | None = None,
    starts: int = 1,
    progress: bool = False,
    generator: Generator = None,
) -> HybridDesign:
    """Design the analog and digital beamformers of both ends, for each channel of a batch.

    Parameters
    ----------
    channel
        (…, n_rx, n_tx).
    n_streams, n_rf
        The data streams, and the RF chains at each end or as (transmitter, receiver).
    snr_db
        The transmit power over the noise power. It broadcasts with the batch axes.
    method
        "rate" maximises the spectral efficiency. "phase-extraction", "omp", "pe-altmin", "mo-altmin" and "network"
        fit the fully digital beamformers.
    connection
        "full", or "partial" for one chain on each equal run of antennas.
    bits
        Restrict the phases to multiples of 2π / 2^bits. "rate" searches that grid, and the others round to it.
    wideband
        Whether axis −3 of `channel` is the subcarriers. They share the analog matrices, and the rate is their mean.
    water_filling
        Whether each subcarrier's power is shared among its streams by water-filling, in place of equally.
    dictionary
        For "omp": the array responses to choose from, (…, n_tx, any) and (…, n_rx, any). The default is a grid of
        those of a linear and a square array.
    starts, generator
        The best of so many runs is kept. The alternations and "network" start at random, as "rate" does after one.
    progress
        Whether to show a bar of the finished channels.
    """
    require_choice(method, "method", METHODS)
    levels, streams, starts = levels_of(bits), require_count(n_streams, "n_streams"), require_count(starts, "starts")
    batch = Batch({"channel": (channel, 2 + bool(wideband)), **_atoms(dictionary, method)}, {"snr_db": (snr_db, 0)})
    ends = _wirings(batch.own["channel"][-2:], streams, n_rf, connection)
    for name, end in zip(_ATOMS, ends, strict=True):
        if dictionary is not None and batch.own[name][0] != end.antennas:
            raise ValueError(
                f"{name} must have a row for each of the {end.antennas} antennas, got {batch.own[name][0]}"
            )
    source = as_generator(generator, batch["channel"].device)
    designer = Designer(method, ends, streams, bool(water_filling), levels, starts, source)

    def design(*inputs: Tensor) -> list[Tensor]:
        def scaled(channel: Tensor, *others: Tensor) -> Tensor:
            return per_stream(channel if wideband else channel.unsqueeze(1), others[-1], streams)

        def rate_through(precoder: Tensor, combiner: Tensor) -> Callable[..., Tensor]:
            return lambda *given: link_rate(scaled(*given), precoder, combiner).mean(1)

        tracked = is_tracked(inputs)
        with torch.inference_mode(False), torch.no_grad():
            *targets, gains = _singular_vectors(h := scaled(*inputs), streams)
            f, by_f, w, by_w, converged, rate = designer.best(h, targets, inputs[1:-1], tracked)
            ideal = targets[0] * water_filled(gains, streams).sqrt().unsqueeze(2) if water_filling else targets[0]
            digital_rate = link_rate(h, ideal, targets[1]).mean(1)
        whole = rate_through(f.unsqueeze(1) @ by_f, w.unsqueeze(1) @ by_w)
        return [
            *as_design([f, by_f if wideband else by_f[:, 0], w, by_w if wideband else by_w[:, 0]], inputs),
            as_rate(rate, whole, inputs) if method == "rate" else as_design([rate], inputs)[0],
            as_rate(digital_rate, rate_through(ideal, targets[1]), inputs),
            converged | (rate >= digital_rate * (1 - 1e-9)),
        ]

    return HybridDesign(*map(batch.answer, batch.map(design, progress)))


def _atoms(dictionary: tuple[Data, Data] | None, method: str) -> dict[str, tuple[Data, int]]:
    if dictionary is None:
        return {}
    if method != "omp" or not isinstance(dictionary, tuple | list) or len(dictionary) != 2:
        raise ValueError('dictionary is a pair (transmitter, receiver), for method="omp" alone')
    return {name: (atoms, 2) for name, atoms in zip(_ATOMS, dictionary, strict=True)}


def _wirings(
    shape: tuple[int, ...], streams: int, n_rf: int | tuple[int, int], connection: str
) -> tuple[Wiring, Wiring]:
    require_choice(connection, "connection", ("full", "partial"))

    def wiring(antennas: int, chains: int, side: str) -> Wiring:
        if streams > require_count(chains, "n_rf"):
            raise ValueError(f"n_streams={streams} is more than n_rf={chains}; each stream needs an RF chain")
        where = f"the {antennas} {side} antennas of the channel, whose last axes are (n_rx, n_tx)"
        if chains > antennas:
            raise ValueError(f"n_rf={chains} is more than {where}; lower it, or pass n_rf=(transmitter, receiver)")
        if connection == "partial" and antennas % chains:
            raise ValueError(f'With connection="partial", n_rf={chains} must divide {where}')
        return Wiring(antennas, int(chains), connection == "partial")

    sending, receiving = n_rf if isinstance(n_rf, tuple | list) and len(n_rf) == 2 else (n_rf, n_rf)
    return wiring(shape[1], sending, "transmit"), wiring(shape[0], receiving, "receive")


def _singular_vectors(channel: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The leading right and left ones and the squared values, by the smaller Gram matrix: a third of an SVD."""
    if channel.shape[-2] > channel.shape[-1]:
        left, right, gains = _singular_vectors(channel.mH, count)
        return right, left, gains
    unit, scale = rescaled(channel, 2)
    gains, left = (each[..., -count:].flip(-1) for each in eigh(unit @ unit.mH))
    return householder_factor((left.mH @ unit).mH), left, gains.relu() * scale[..., 0].square()
