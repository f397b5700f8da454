"""`separate`: its arguments, its methods and its result."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._arrays import (
    Data,
    as_tensor,
    in_kind,
    in_precision,
    real_precision,
    require_choice,
    require_count,
    require_finite,
)
from .._kernels.blas import one_blas_thread
from .._linalg import full_precision
from ..solvers import without_derivative
from .rules import RULES, Score, follow, switching_score
from .whitening import Standard, standardise

METHODS = ("adaptive", *RULES)
_NO_DERIVATIVE = (
    "A separation has no derivative by its mixtures; to hold it fixed, pass mixtures.detach(), "
    "and then call the result's transform(mixtures)"
)
_MAX_CHANNELS = 2048


@dataclass(frozen=True)
class Separation:
    """The sources have variance 1, and come in order of their share of the mixtures."""

    #: (…, n_components, samples), which is `unmixing @ (mixtures − mean)`.
    sources: Data
    #: (…, n_components, channels).
    unmixing: Data
    #: (…, channels, n_components). `mixing @ sources + mean` gives the mixtures back, less any dropped components.
    mixing: Data
    #: (…, channels, 1).
    mean: Data
    #: Whether the method reached its tolerance, for each problem. It is false for one of too low a rank.
    converged: Data
    #: The steps that it took.
    nit: Data

    def transform(self, mixtures: Data) -> Data:
        """`unmixing @ (mixtures − mean)` for new samples, (…, channels, samples), in their kind and precision."""
        given = as_tensor(mixtures, "mixtures")
        unmixing, mean = (as_tensor(each, "the fit", given.device) for each in (self.unmixing, self.mean))
        batches = zip(given.shape[-3::-1], unmixing.shape[-3::-1], strict=False)
        if given.shape[-2:-1] != mean.shape[-2:-1] or any(1 != i != j != 1 for i, j in batches):
            raise ValueError(
                f"mixtures must broadcast with the fit's {(*mean.shape[:-1], 'samples')}, got {tuple(given.shape)}. "
                "The samples go along the last axis"
            )
        require_finite(given, "mixtures")
        centred = in_precision(given, torch.float64) - mean
        return in_kind(in_precision(unmixing.to(centred.dtype) @ centred, real_precision(given)), mixtures)


def separate(
    mixtures: Data,
    *,
    n_components: float | None = None,
    method: str = "adaptive",
    tol: float = 1e-4,
    max_iter: int = 1000,
    lr: float | None = None,
    score: Score | None = None,
    whiten: bool = True,
) -> Separation:
    """Find independent sources in real or complex mixtures. It draws no random numbers.

    Parameters
    ----------
    mixtures
        (…, channels, samples), with at most 2048 channels. Each index of the leading axes is its own problem.
    n_components
        Keep this many principal components of the channels, or for a number between 0 and 1, the fewest that hold this
        share of the variance in every problem. The default is all.
    method
        "adaptive" fits each source's density and needs no step size. "ordinary-gradient", "natural-gradient" and
        "normalised" are the published rules.
    tol, max_iter
        The relative gradient at which to stop, and the most steps of one descent.
    lr, score, whiten
        For the published rules: the step size (0.2 by default), the score φ as a torch function (by default one
        that switches between sub-Gaussian and super-Gaussian), and whether to decorrelate the channels first.
    """
    require_choice(method, "method", METHODS)
    if method == "adaptive" and (lr is not None or score is not None or not whiten):
        raise ValueError('lr, score and whiten belong to the published rules; pass method="natural-gradient" too')
    if not (0 < tol < 1 and (lr is None or 0 < lr < math.inf)):
        raise ValueError(f"tol must be between 0 and 1, and lr positive; got {tol} and {lr}")
    max_iter, given = require_count(max_iter, "max_iter"), as_tensor(mixtures, "mixtures")
    components, precision = _components(given.shape, n_components, whiten), real_precision(given)
    require_finite(given, "mixtures")

    def solve(z: np.ndarray) -> Sequence[np.ndarray]:
        # The sampling error is far above single precision's rounding.
        single = tol >= 1e-5
        if method == "adaptive":
            from .adaptive import maximise_likelihood

            return maximise_likelihood(z, np.float32 if single else np.float64, float(tol), max_iter)
        with torch.inference_mode(False), torch.no_grad(), full_precision():
            white = in_precision(torch.as_tensor(z, device=given.device), torch.float32 if single else torch.float64)
            found = follow(RULES[method], white, score or switching_score, lr or 0.2, tol, max_iter)
        return [each.numpy(force=True) for each in found]

    x = np.ascontiguousarray(in_precision(given.detach(), torch.float64).numpy(force=True))
    with one_blas_thread():
        standard = standardise(x.reshape(-1, *x.shape[-2:]), components, torch.finfo(precision).eps, whiten)
        _require_rank(int(standard.ranks.max()), standard.forward.shape[1])
        *matrices, converged, nit = _by_rank(standard, solve, whiten)

    def answer(result: np.ndarray) -> Data:
        result = result.reshape(x.shape[:-2] + result.shape[1:])
        if precision == torch.float32 and result.dtype.kind in "fc":
            result = result.astype(np.complex64 if np.iscomplexobj(result) else np.float32)
        return torch.as_tensor(result, device=given.device) if isinstance(mixtures, Tensor) else result

    unmixing, mixing, mean = map(answer, (*matrices, standard.mean))
    # In the user's own library, so that the identity holds to the last bit.
    if isinstance(mixtures, Tensor):
        unmixing, mixing, mean = (
            without_derivative(each, [given], _NO_DERIVATIVE) for each in (unmixing, mixing, mean)
        )
        with full_precision():
            sources = unmixing @ (mixtures - mean)
    else:
        sources = unmixing @ (np.asarray(mixtures) - mean)
    if given.dim() == 2:
        return Separation(sources, unmixing, mixing, mean, converged.item(), nit.item())
    return Separation(sources, unmixing, mixing, mean, answer(converged), answer(nit))


def _by_rank(standard: Standard, solve: Callable[..., Sequence[np.ndarray]], whiten: bool) -> list[np.ndarray]:
    """Unmixing, mixing, convergence and steps. A problem of too low a rank has the sources that it can, then zeros."""
    count, components, _ = standard.forward.shape
    unmixing, mixing = np.zeros_like(standard.forward), np.zeros_like(standard.backward)
    converged, nit = np.zeros(count, bool), np.zeros(count, np.int64)
    ranks = np.where(standard.ranks < components, standard.ranks * whiten, components)
    for rank in set(ranks.tolist()) - {0}:
        chosen = slice(None) if (ranks == rank).all() else ranks == rank
        forward, backward = standard.forward[chosen, :rank], standard.backward[chosen, :, :rank]
        w, converged[chosen], nit[chosen] = solve(z := forward @ standard.centred[chosen])
        w, inverse = _canonical(w.astype(z.dtype), backward, None if whiten else z)
        unmixing[chosen, :rank], mixing[chosen, :, :rank] = w @ forward, backward @ inverse
    return [unmixing, mixing, converged & (ranks == components), nit]


def _require_rank(rank: int, components: int) -> None:
    if rank < components:
        remedy = f"pass n_components={rank}, or remove the channel" if rank else "n_components cannot help"
        raise ValueError(
            f"The mixtures have rank {rank}, too low for {components} sources: "
            f"a channel is silent, or repeats or combines others; {remedy}"
        )


def _components(shape: torch.Size, n_components: Any, whiten: bool) -> float:
    if len(shape) < 2 or 0 in shape:
        raise ValueError(f"mixtures must have the shape (…, channels, samples), with none empty; got {tuple(shape)}")
    channels, samples = shape[-2:]
    if channels > _MAX_CHANNELS or channels >= samples:
        raise ValueError(
            f"mixtures has {channels} channels of {samples} samples, but needs more samples than channels, and at most "
            f"{_MAX_CHANNELS} of those. The samples go along the last axis: it may have to be transposed"
        )
    components = channels if n_components is None else n_components
    is_share = isinstance(components, float | np.floating) and 0 < components < 1
    is_count = (
        isinstance(components, int | np.integer) and not isinstance(components, bool) and 0 < components <= channels
    )
    if not (is_share or is_count) or (components < channels and not whiten):
        raise ValueError(
            f"n_components={components!r} must be an integer from 1 to the {channels} channels, or a share between 0 "
            "and 1; and fewer than all needs whiten"
        )
    return components


def _canonical(w: np.ndarray, backward: np.ndarray, correlated: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """W and its inverse, with what independence leaves open fixed: each source's variance, its phase, and the order."""
    outputs = w if correlated is None else w @ correlated / math.sqrt(correlated.shape[-1])
    w = w / np.maximum(np.linalg.norm(outputs, axis=2, keepdims=True), 1e-30)
    inverse, problems = np.linalg.inv(w), np.arange(len(w))[:, None]
    # Each channel counts at variance 1, so that its unit does not matter.
    backward = backward / np.maximum(abs(backward).max(2, keepdims=True), 1e-300)
    mixing = backward / np.maximum(np.linalg.norm(backward, axis=2, keepdims=True), 1) @ inverse
    order = np.argsort(-np.linalg.norm(mixing, axis=1), axis=1, kind="stable")
    strongest = mixing[problems, abs(mixing).argmax(1), np.arange(w.shape[1])][..., None]
    phases = strongest / abs(strongest)
    return (w * phases)[problems, order], (inverse.swapaxes(1, 2) / phases)[problems, order].swapaxes(1, 2)
