"""`hybrid_beamforming`: its arguments, its methods and its result."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from .._arrays import Data, require_count
from .._linalg import eigh, householder_factor, rescaled
from . import direct, fitting
from .batch import Batch, best_of
from .channels import link_rate, per_stream
from .grid import levels_of, rounded
from .wiring import Wiring

_FITS = {"phase-extraction": fitting.extract_phases, "mo-altmin": fitting.alternate, "network": fitting.train_network}
METHODS = ("rate", *_FITS)


@dataclass(frozen=True)
class HybridDesign:
    """The transmitter applies `analog_precoder @ digital_precoder`, and the receiver its two likewise."""

    #: (…, n_tx, n_rf), of modulus 1 where a chain drives an antenna, and 0 elsewhere.
    analog_precoder: Data
    #: (…, n_rf, n_streams), scaled so that the whole precoder has ‖F‖² = n_streams.
    digital_precoder: Data
    #: (…, n_rx, n_rf).
    analog_combiner: Data
    #: (…, n_rf, n_streams).
    digital_combiner: Data
    #: The spectral efficiency, in bit/s/Hz. From the default method it carries gradients to the channel and the SNR.
    rate: Data
    #: That of the fully digital link at equal power, for reference.
    digital_rate: Data


def hybrid_beamforming(
    channel: Data,
    n_streams: int,
    n_rf: int | tuple[int, int],
    snr_db: Data,
    *,
    method: str = "rate",
    connection: str = "full",
    bits: int | None = None,
    generator: torch.Generator | None = None,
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
        "rate" maximises the spectral efficiency. "phase-extraction", "mo-altmin" and "network" fit the fully
        digital beamformers.
    connection
        "full", or "partial" for one chain on each equal run of antennas.
    bits
        Restrict the phases to multiples of 2π / 2^bits. "rate" searches that grid, and the others round to it.
    generator
        The source of the random starts of "mo-altmin" and "network". The others draw nothing.
    """
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(map(repr, METHODS))}; got {method!r}")
    levels, streams = levels_of(bits), require_count(n_streams, "n_streams")
    batch = Batch({"channel": channel}, {"snr_db": (snr_db, 0)})
    with torch.inference_mode(False), torch.no_grad():
        h = per_stream(batch.tensors[0], batch.tensors[1], streams)
        ends = _wirings(h.shape, streams, n_rf, connection)
        targets = _singular_vectors(h, streams)
        fit = _FITS.get(method if len(h) else "", fitting.extract_phases)
        candidates = [tuple(fit(target, end, generator) for target, end in zip(targets, ends, strict=True))]
        if method == "rate" and len(h):
            candidates += direct.maximise_rate(h, ends, streams, candidates[0], levels, batch.tracked)

        def completed(phases: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            f, w = (end.analog(rounded(x, levels) if levels else x) for end, x in zip(ends, phases, strict=True))
            if method == "rate":
                by_f, by_w = direct.best_digital(h, f, w, streams)
            else:
                by_f, by_w = map(fitting.least_squares, (f, w), targets)
            by_f = _at_power(f, by_f, streams)
            return f, by_f, w, by_w, link_rate(h, f @ by_f, w @ by_w)

        f, by_f, w, by_w, rate = best_of(list(map(completed, candidates)))
        digital_rate = link_rate(h, *targets)

    def rate_through(precoder: Tensor, combiner: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
        return lambda channel, snr_db: link_rate(per_stream(channel, snr_db, streams), precoder, combiner)

    return HybridDesign(
        batch.design(f),
        batch.design(by_f),
        batch.design(w),
        batch.design(by_w),
        batch.rate(rate, rate_through(f @ by_f, w @ by_w)) if method == "rate" else batch.design(rate),
        batch.rate(digital_rate, rate_through(*targets)),
    )


def _wirings(shape: torch.Size, streams: int, n_rf: int | tuple[int, int], connection: str) -> tuple[Wiring, Wiring]:
    if connection not in ("full", "partial"):
        raise ValueError(f'connection must be "full" or "partial", got {connection!r}')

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
    return wiring(shape[2], sending, "transmit"), wiring(shape[1], receiving, "receive")


def _singular_vectors(channel: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The leading right and left ones, from the smaller Gram matrix, at a third of the cost of an SVD."""
    if channel.shape[1] > channel.shape[2]:
        left, right = _singular_vectors(channel.mH, count)
        return right, left
    channel = rescaled(channel, 2)[0]
    left = eigh(channel @ channel.mH)[1][..., -count:].flip(-1)
    return householder_factor((left.mH @ channel).mH), left


def _at_power(analog: Tensor, digital: Tensor, streams: int) -> Tensor:
    # Rounded phases can be orthogonal to what they were to fit.
    lost = torch.linalg.matrix_norm(analog @ digital, keepdim=True) < 1e-9
    digital = torch.where(lost, torch.eye(*digital.shape[1:], dtype=digital.dtype, device=digital.device), digital)
    return digital * (math.sqrt(streams) / torch.linalg.matrix_norm(analog @ digital, keepdim=True))
