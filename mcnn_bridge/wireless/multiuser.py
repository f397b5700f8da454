"""Hybrid precoding for several users with one antenna each."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .._arrays import Data, Generator, as_generator, require_count
from .batch import as_design, is_tracked
from .downlink import COPIES, amplitude_gain, capped, completed, users_batch
from .grid import levels_of
from .links import Analog
from .objectives import SumRate
from .wiring import orthonormaliser, with_full_rank


@dataclass(frozen=True)
class MultiuserDesign:
    """The users see `channel @ analog_precoder @ digital_precoder`."""

    #: (…, M, n_rf), of modulus 1.
    analog_precoder: Data
    #: (…, n_rf, K), scaled so that the whole precoder has ‖W‖² = power.
    digital_precoder: Data
    #: The weighted sum rate, in bit/s/Hz. It carries gradients to the channel, the weights and the powers.
    rate: Data
    #: Whether the search reached a stationary point.
    converged: Data


def multiuser_hybrid(
    channel: Data,
    n_rf: int,
    *,
    weights: Data | None = None,
    power: Data = 1.0,
    noise: Data = 1.0,
    user_noise: Data | None = None,
    bits: int | None = None,
    starts: int = 1,
    progress: bool = False,
    generator: Generator = None,
) -> MultiuserDesign:
    """Maximise Σ ωₖ log₂(1 + SINRₖ) on `channel` (…, K, M), with `n_rf` chains that each drive every antenna.

    The other arguments are those of `optimize_ris`.
    """
    levels, link, starts = levels_of(bits), Analog(require_count(n_rf, "n_rf")), require_count(starts, "starts")
    batch = users_batch({"channel": channel}, weights, power, noise, user_noise)
    (users, antennas), source = batch.own["channel"], as_generator(generator, batch["channel"].device)
    if n_rf > antennas:
        raise ValueError(f"n_rf={n_rf} is more than the {antennas} antennas of the channel, whose last axes are (K, M)")

    def design(*inputs: Tensor) -> list[Tensor]:
        (h, omega, *powers), exactly = inputs, is_tracked(inputs)
        if not len(h):
            return [h.new_empty(0, antennas, n_rf), h.new_empty(0, n_rf, users), omega[:, 0], omega[:, 0] > 0]
        with torch.inference_mode(False), torch.no_grad():
            gain = capped(amplitude_gain(*powers), h.abs().amax(2, keepdim=True))
            objective = SumRate(link, [h * gain], omega.expand(h.shape[:2]).clone(), exactly)
            found = objective.best(starts, source, levels)
            found = found._replace(x=with_full_rank(found.x))
        within, rate = completed(objective, found, lambda h: link(found.x, h)[0], inputs)
        return [*as_design([found.x], inputs), orthonormaliser(found.x) @ within, rate, found.converged]

    return MultiuserDesign(*map(batch.answer, batch.map(design, progress, COPIES)))
