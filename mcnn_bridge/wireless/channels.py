"""The clustered millimetre-wave channel, and the rate of a link."""

import math
from typing import Any

import torch
from torch import Tensor

from .._arrays import Data, Generator, as_generator, require_choice, require_count
from .._linalg import complex_dtype
from .batch import Batch


def clustered_channel(
    count: int,
    n_tx: int | tuple[int, int],
    n_rx: int | tuple[int, int],
    *,
    array: str = "planar",
    clusters: int = 5,
    rays: int = 10,
    spread_deg: float = 10.0,
    subcarriers: int | None = None,
    responses: bool = False,
    dtype: torch.dtype | None = None,
    device: torch.device | str | None = None,
    generator: Generator = None,
) -> Any:
    """Draw channels of shape (count, n_rx, n_tx), with E abs(entry)² = 1.

    Parameters
    ----------
    n_tx, n_rx
        The antennas, at half-wavelength spacing. A planar array takes a square number, or (rows, columns).
    array
        "planar" or "linear".
    clusters, rays
        The clusters have uniform angles. Each has `rays` paths with complex normal gains.
    spread_deg
        The standard deviation of the Laplacian angles within a cluster, in degrees.
    subcarriers
        Give (count, subcarriers, n_rx, n_tx), where cluster i arrives i taps late. On the CPU, a short draw of these
        is the start of a longer one with the same seed.
    responses
        Also return the paths' array responses at both ends, (count, n_tx, paths) and (count, n_rx, paths), as the
        `dictionary` of "omp".
    dtype
        The default is torch's, made complex. A seed gives the same channels in either precision.
    """
    require_choice(array, "array", ("planar", "linear"))
    if not 0 <= spread_deg < math.inf:
        raise ValueError(f"spread_deg must be finite and at least 0, got {spread_deg}")
    grids, dtype = [_grid(n_tx, "n_tx", array), _grid(n_rx, "n_rx", array)], complex_dtype(dtype)
    paths = (require_count(count, "count", 0), require_count(clusters, "clusters"), require_count(rays, "rays"))
    options: dict[str, Any] = {"dtype": torch.float64, "device": device, "generator": as_generator(generator, device)}
    ends, gains = (_by_quantity if subcarriers is None else _by_channel)(paths, options)

    def steering(rows: int, columns: int, centres: Tensor, offsets: Tensor) -> Tensor:
        # The logarithm of a ratio of uniform numbers is Laplacian, with variance 2.
        above, below = 1 - offsets
        angles = 2 * math.pi * centres + (above / below).log() * math.radians(spread_deg) / math.sqrt(2)
        azimuth, zenith = angles.flatten(2)
        across = azimuth.sin() * (zenith.sin() if array == "planar" else 1)
        return (line(across, columns).unsqueeze(2) * line(zenith.cos(), rows).unsqueeze(1)).flatten(1, 2).to(dtype)

    departures, arrivals = (steering(*grid, *end) for grid, end in zip(grids, ends, strict=True))
    weighted = arrivals * (gains / math.sqrt(clusters * rays)).to(dtype)
    if subcarriers is None:
        channel = weighted @ departures.mH
    else:
        taps = torch.einsum(
            "brcl,btcl->bcrt", *(each.unflatten(2, paths[1:]) for each in (weighted, departures.conj()))
        )
        delays = (
            -2
            * torch.arange(clusters, dtype=torch.float64, device=taps.device)[None]
            / require_count(subcarriers, "subcarriers")
        )
        channel = (line(delays, subcarriers).to(dtype) @ taps.flatten(2)).unflatten(2, taps.shape[2:])
    return (channel, (departures, arrivals)) if responses else channel


def _by_quantity(paths: tuple[int, int, int], options: dict[str, Any]) -> tuple[list[tuple[Tensor, Tensor]], Tensor]:
    """Uniform numbers for each end's centres and offsets, and the gains. Published seeds depend on this order."""
    ends = [(torch.rand(2, *paths[:2], 1, **options), torch.rand(2, 2, *paths, **options)) for _ in range(2)]
    options = options | {"dtype": torch.complex128}
    return ends, torch.randn(paths[0], 1, paths[1] * paths[2], **options)


def _by_channel(paths: tuple[int, int, int], options: dict[str, Any]) -> tuple[list[tuple[Tensor, Tensor]], Tensor]:
    """The same, with all of one channel's numbers drawn before the next one's."""
    uniform = torch.rand(*paths, 14, **options).movedim(-1, 0)
    ends = [
        (uniform[first : first + 2, ..., :1], uniform[first + 2 : first + 6].unflatten(0, (2, 2))) for first in (0, 6)
    ]
    gains = torch.polar((1 - uniform[12]).log().neg().sqrt(), 2 * math.pi * uniform[13])
    return ends, gains.flatten(1).unsqueeze(1)


def _grid(antennas: Any, name: str, array: str) -> tuple[int, int]:
    if isinstance(antennas, tuple | list) and len(antennas) == 2 and array == "planar":
        return require_count(antennas[0], name), require_count(antennas[1], name)
    side = math.isqrt(antennas := require_count(antennas, name))
    if array == "planar" and side**2 != antennas:
        raise ValueError(f'{name}={antennas} is no square array; pass (rows, columns), or array="linear"')
    return (side, side) if array == "planar" else (1, antennas)


def line(cosines: Tensor, length: int) -> Tensor:
    """The responses (B, length, directions) of a linear array at half-wavelength spacing."""
    angles = math.pi * torch.arange(length, dtype=cosines.dtype, device=cosines.device)[:, None] * cosines.unsqueeze(1)
    return torch.complex(angles.cos(), angles.sin())


def spectral_efficiency(channel: Data, precoder: Data, combiner: Data, snr_db: Data) -> Data:
    """log₂ det(I + SNR/Ns · W⁺ H F Fᴴ Hᴴ W), in bit/s/Hz. It is differentiable.

    H is (…, n_rx, n_tx), F is (…, n_tx, Ns) and W is (…, n_rx, any). The leading axes and `snr_db` broadcast.
    F is taken as it is, so scale it to ‖F‖² = Ns.
    """
    matrices = {"channel": (channel, 2), "precoder": (precoder, 2), "combiner": (combiner, 2)}
    batch = Batch(matrices, {"snr_db": (snr_db, 0)})
    for name, side, antennas in zip(("combiner", "precoder"), ("rows", "columns"), batch.own["channel"], strict=True):
        if (rows := batch.own[name][0]) != antennas:
            raise ValueError(f"{name} must have a row for each of the channel's {antennas} {side}, got {rows}")
    return batch.answer(*batch.map(lambda h, f, w, snr: [link_rate(per_stream(h, snr, f.shape[-1]), f, w)]))


def per_stream(channel: Tensor, snr_db: Tensor, n_streams: int) -> Tensor:
    """The channel in units where each stream has power 1, and so has the noise."""
    if (snr_db.abs() > 600).any():
        raise ValueError(f"snr_db must be within ±600, got {snr_db.abs().max():.3g}; pass 10 log10 of the ratio")
    return channel * (10 ** (snr_db / 20) / math.sqrt(n_streams)).view(-1, *[1] * (channel.dim() - 1))


def link_rate(channel: Tensor, precoder: Tensor, combiner: Tensor) -> Tensor:
    heard = combiner @ (torch.linalg.pinv(combiner) @ (channel @ precoder))
    return torch.linalg.svdvals(heard).square().log1p().sum(-1) / math.log(2)
