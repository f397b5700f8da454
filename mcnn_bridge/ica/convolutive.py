"""`separate_convolutive`: sources that reach the microphones through a room."""

import math
from typing import Any

import numpy as np
import scipy.fft
import torch
from torch import Tensor

from .. import _kernels
from .._arrays import Data, as_tensor, in_kind, real_precision, require_count, require_finite
from ..solvers import without_derivative
from .whitening import adjoint, reciprocal, whitening_maps

_MAX_MICROPHONES = 8
# These were tuned on rooms 1000 to 1015 of comparisons/rooms.py.
_FRAME_SECONDS, _OVERLAP, _STEPS_ALONE, _STEPS_TOGETHER, _REACH = 0.32, 4, 20, 4, 6
# A short recording gets shorter frames, so that it spans this many of them, and each has at least so many samples.
_LEAST_FRAMES, _SHORTEST_FRAME = 10, 16
# A principal component with less than this share of its bin's power is the rounding of single precision.
_ROUNDING = 1e-11
# A click is what exceeds this many times the level that only 1 sample in 1,000 does. It is left out of the fit.
_CLICK = 3
_NO_DERIVATIVE = "A separation has no derivative by its mixtures; pass mixtures.detach()"


def separate_convolutive(
    mixtures: Data, *, n_sources: int | None = None, sample_rate: float = 16_000, frame_length: int | None = None
) -> Data:
    """Separate talkers, each as the first microphone hears it. It draws no random numbers.

    The result is (…, n_sources, samples), the loudest first, in the units of the input.

    Parameters
    ----------
    mixtures
        (…, microphones, samples): integers or floats, from 2 to 8 microphones.
    n_sources
        The default is one for each microphone.
    sample_rate, frame_length
        The Fourier transform's frames should be about as long as the room's echo. By default they have about 0.32 s at
        the `sample_rate`, in Hz, and at most a tenth of the recording. A `frame_length` is in samples.
    """
    given = as_tensor(mixtures, "mixtures")
    if given.dim() < 2 or not 2 <= given.shape[-2] <= _MAX_MICROPHONES:
        raise ValueError(
            f"mixtures must have the shape (…, microphones, samples), with 2 to {_MAX_MICROPHONES} microphones; got "
            f"{tuple(given.shape)}. Audio files are read with the samples first, and have to be transposed"
        )
    if given.is_complex():
        raise TypeError(f"mixtures must be real waveforms, got {given.dtype}; for complex signals use ica.separate")
    microphones, samples = given.shape[-2:]
    sources = microphones if n_sources is None else require_count(n_sources, "n_sources")
    if sources > microphones:
        raise ValueError(f"n_sources={sources} must be at most the {microphones} microphones")
    frame = _frame_length(samples, sample_rate, frame_length)
    require_finite(given, "mixtures")

    result = torch.empty(*given.shape[:-2], sources, samples, dtype=real_precision(given), device="cpu")
    for index in np.ndindex(*given.shape[:-2]):
        result[index] = _separated(given[index].detach().to("cpu", torch.float64).numpy(), sources, frame)
    return in_kind(without_derivative(result.to(given.device), [given], _NO_DERIVATIVE), mixtures)


def _frame_length(samples: int, sample_rate: float, given: int | None) -> int:
    if not 1000 <= sample_rate < math.inf:
        raise ValueError(f"sample_rate must be at least 1000, in Hz; got {sample_rate}")
    least = _SHORTEST_FRAME if given is None else require_count(given, "frame_length", _SHORTEST_FRAME)
    if samples < _LEAST_FRAMES * least:
        raise ValueError(f"mixtures has {samples} samples, but needs at least {_LEAST_FRAMES} frames of {least}")
    wanted = min(_FRAME_SECONDS * sample_rate, samples / _LEAST_FRAMES)
    return least if given else _OVERLAP * scipy.fft.next_fast_len(int(wanted) // _OVERLAP, real=True)


def _separated(x: np.ndarray, sources: int, frame: int) -> Tensor:
    # Unlike the mean, the median of a recording with digital silence is 0.
    x = x - np.median(x, 1, keepdims=True)
    peaks = abs(x).max(1, keepdims=True)
    if peaks.any() and not peaks[0]:
        raise ValueError(
            "The first microphone is silent, and the sources are given as it hears them; put another first"
        )
    # Where components have to go, a dead microphone's noise must stay small. Otherwise no unit matters.
    units = peaks if sources == len(x) else peaks.max(keepdims=True)
    x = x * reciprocal(units, units > 0)
    # An empty component would take a talker's place in some bins.
    strengths = np.linalg.eigvalsh(x @ x.T)
    present = max(1, min(sources, int((strengths > _ROUNDING * strengths[-1]).sum())))
    window = torch.hann_window(frame, dtype=torch.float32, device="cpu")
    options: dict[str, Any] = {"n_fft": frame, "hop_length": frame // _OVERLAP, "window": window}

    def transformed(x: np.ndarray) -> np.ndarray:
        return (
            torch.stft(torch.from_numpy(x), pad_mode="constant", return_complex=True, **options).numpy().swapaxes(0, 1)
        )

    spectra = transformed(x := x.astype(np.float32))
    limits = _CLICK * np.quantile(abs(x), 0.999, axis=1, keepdims=True)
    clicks = (abs(x) > limits) & (limits > 0)
    filters = _filters(transformed(x * ~clicks) if clicks.any() else spectra, present)
    spectra = filters.astype(np.complex64) @ np.ascontiguousarray(spectra)
    waves = torch.istft(torch.from_numpy(spectra.swapaxes(0, 1)), length=x.shape[1], **options)
    waves = waves[waves.square().sum(1).argsort(descending=True, stable=True)].double() * units[0, 0]
    return torch.nn.functional.pad(waves, (0, 0, 0, sources - present))


def _filters(spectra: np.ndarray, sources: int) -> np.ndarray:
    """For (bins, microphones, frames), the maps to the sources at the first microphone."""
    from . import steering
    from .alignment import common_order

    y, forward, backward = _whitened(spectra, sources)
    w = np.tile(np.eye(sources, dtype=complex), (len(y), 1, 1))
    _kernels.shared(steering.each_alone, len(y), _STEPS_ALONE * y.size, y, w, _STEPS_ALONE)
    gains = (abs(backward @ np.linalg.inv(w)) ** 2).sum(1, dtype=np.float32)
    bins, order = np.arange(len(y))[:, None], common_order(np.einsum("bpit,bpit->bit", y, y) * gains[..., None])
    y, w = y[bins[..., None], np.arange(2)[:, None], order[:, None]], w[bins, order]
    for _ in range(_STEPS_TOGETHER):
        steering.with_neighbours(y, w, _REACH)
    return (backward[:, :1] @ np.linalg.inv(w)).swapaxes(1, 2) * (w @ forward)


def _whitened(spectra: np.ndarray, sources: int) -> tuple[np.ndarray, ...]:
    """Each bin's leading principal components in the form of `steering`, and the maps there and back."""
    y, maps = np.empty((len(spectra), 2, sources, spectra.shape[2]), np.float32), []
    # Double precision is held for only 4 MB of bins at a time.
    step = max(1, 250_000 // spectra[0].size)
    for first in range(0, len(y), step):
        x = np.ascontiguousarray(spectra[first : first + step], complex)
        values, vectors = (each[..., ::-1][..., :sources] for each in np.linalg.eigh(x @ adjoint(x) / x.shape[2]))
        maps.append(whitening_maps(values, vectors, values > _ROUNDING * values[:, :1]))
        white = maps[-1][0] @ x
        y[first : first + step, 0], y[first : first + step, 1] = white.real, white.imag
    return y, *map(np.concatenate, zip(*maps, strict=True))
