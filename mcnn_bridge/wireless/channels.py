"""The clustered millimetre-wave channel, and the rate of a link."""

import math
from typing import Any

import torch
from torch import Tensor

from .._arrays import Data, require_count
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
    dtype: torch.dtype | None = None,
    device: torch.device | str | None = None,
    generator: torch.Generator | None = None,
) -> Tensor:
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
    dtype
        The default is torch's, made complex. A seed gives the same channels in either precision.
    """
    if array not in ("planar", "linear"):
        raise ValueError(f'array must be "planar" or "linear", got {array!r}')
    if not 0 <= spread_deg < math.inf:
        raise ValueError(f"spread_deg must be finite and at least 0, got {spread_deg}")
    grids, dtype = [_grid(n_tx, "n_tx", array), _grid(n_rx, "n_rx", array)], complex_dtype(dtype)
    paths = (require_count(count, "count", 0), require_count(clusters, "clusters"), require_count(rays, "rays"))
    options: dict[str, Any] = {"device": device, "generator": generator}

    def steering(rows: int, columns: int) -> Tensor:
        centres = 2 * math.pi * torch.rand(2, *paths[:2], 1, dtype=torch.float64, **options)
        # The logarithm of a ratio of uniform numbers is Laplacian, with variance 2.
        above, below = 1 - torch.rand(2, 2, *paths, dtype=torch.float64, **options)
        azimuth, zenith = (centres + (above / below).log() * math.radians(spread_deg) / math.sqrt(2)).flatten(2)
        across = azimuth.sin() * (zenith.sin() if array == "planar" else 1)
        return (_line(across, columns).unsqueeze(2) * _line(zenith.cos(), rows).unsqueeze(1)).flatten(1, 2).to(dtype)

    departures, arrivals = (steering(*grid) for grid in grids)
    gains = torch.randn(count, 1, clusters * rays, dtype=torch.complex128, **options) / math.sqrt(clusters * rays)
    return arrivals * gains.to(dtype) @ departures.mH


def _grid(antennas: Any, name: str, array: str) -> tuple[int, int]:
    if isinstance(antennas, tuple | list) and len(antennas) == 2 and array == "planar":
        return require_count(antennas[0], name), require_count(antennas[1], name)
    side = math.isqrt(antennas := require_count(antennas, name))
    if array == "planar" and side**2 != antennas:
        raise ValueError(f'{name}={antennas} is no square array; pass (rows, columns), or array="linear"')
    return (side, side) if array == "planar" else (1, antennas)


def _line(cosines: Tensor, length: int) -> Tensor:
    angles = math.pi * torch.arange(length, dtype=cosines.dtype, device=cosines.device)[:, None] * cosines.unsqueeze(1)
    return torch.complex(angles.cos(), angles.sin())


def spectral_efficiency(channel: Data, precoder: Data, combiner: Data, snr_db: Data) -> Data:
    """log₂ det(I + SNR/Ns · W⁺ H F Fᴴ Hᴴ W), in bit/s/Hz. It is differentiable.

    H is (…, n_rx, n_tx), F is (…, n_tx, Ns) and W is (…, n_rx, any). The leading axes and `snr_db` broadcast.
    F is taken as it is, so scale it to ‖F‖² = Ns.
    """
    batch = Batch({"channel": channel, "precoder": precoder, "combiner": combiner}, {"snr_db": (snr_db, 0)})
    h, f, w, snr = batch.tensors
    for name, matrix, side, antennas in (("precoder", f, "columns", h.shape[2]), ("combiner", w, "rows", h.shape[1])):
        if matrix.shape[1] != antennas:
            raise ValueError(
                f"{name} must have a row for each of the channel's {antennas} {side}, got {matrix.shape[1]}"
            )
    return batch.answer(link_rate(per_stream(h, snr, f.shape[-1]), f, w))


def per_stream(channel: Tensor, snr_db: Tensor, n_streams: int) -> Tensor:
    """The channel in units where each stream has power 1, and so has the noise."""
    if (snr_db.abs() > 600).any():
        raise ValueError(f"snr_db must be within ±600, got {snr_db.abs().max():.3g}; pass 10 log10 of the ratio")
    return channel * (10 ** (snr_db / 20) / math.sqrt(n_streams))[:, None, None]


def link_rate(channel: Tensor, precoder: Tensor, combiner: Tensor) -> Tensor:
    heard = combiner @ (torch.linalg.pinv(combiner) @ (channel @ precoder))
    return torch.linalg.svdvals(heard).square().log1p().sum(-1) / math.log(2)
