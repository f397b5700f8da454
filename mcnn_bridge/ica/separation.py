"""`separate`: its arguments, its methods and its result."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .._arrays import Data, as_tensor, in_kind, in_precision, real_precision, require_count, require_finite
from .._linalg import rescaled
from ..solvers import without_derivative
from .adaptive import maximise_likelihood
from .rules import RULES, Score, follow, switching_score
from .whitening import standardise

METHODS = ("adaptive", *RULES)
_NO_DERIVATIVE = (
    "A separation has no derivative by its mixtures; to hold it fixed, pass mixtures.detach(), "
    "and then apply unmixing @ (mixtures - mean)"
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
    #: Whether the method reached its tolerance, for each problem.
    converged: Data
    #: The steps that it took.
    nit: Data


def separate(
    mixtures: Data,
    *,
    n_components: int | None = None,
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
        Keep this many principal components of the channels. The default is all.
    method
        "adaptive" fits each source's density and needs no step size. "ordinary-gradient", "natural-gradient" and
        "normalised" are the published rules.
    tol, max_iter
        The relative gradient at which to stop, and the most steps of one descent.
    lr, score, whiten
        For the published rules: the step size (0.2 by default), the score φ as a torch function (by default one
        that switches between sub-Gaussian and super-Gaussian), and whether to decorrelate the channels first.
    """
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(map(repr, METHODS))}; got {method!r}")
    if method == "adaptive" and (lr is not None or score is not None or not whiten):
        raise ValueError('lr, score and whiten belong to the published rules; pass method="natural-gradient" too')
    if not (0 < tol < 1 and (lr is None or 0 < lr < math.inf)):
        raise ValueError(f"tol must be between 0 and 1, and lr positive; got {tol} and {lr}")
    max_iter, given = require_count(max_iter, "max_iter"), as_tensor(mixtures, "mixtures")
    components, precision = _components(given.shape, n_components, whiten), real_precision(given)
    require_finite(given, "mixtures")

    with torch.inference_mode(False), torch.no_grad():
        x = in_precision(given, torch.float64).reshape(-1, *given.shape[-2:])
        standard = standardise(x, components, torch.finfo(precision).eps, whiten)
        # The sampling error is far above single precision's rounding.
        z = in_precision(standard.forward @ standard.centred, torch.float32 if tol >= 1e-5 else torch.float64)
        if method == "adaptive":
            w, converged, nit = maximise_likelihood(z, tol, max_iter)
        else:
            w, converged, nit = follow(RULES[method], z, score or switching_score, lr or 0.2, tol, max_iter)
        w = _canonical(w.to(x.dtype), standard.backward, None if whiten else z.to(x.dtype))
        found = (w @ standard.forward, standard.backward @ torch.linalg.pinv(w), standard.mean)

    def answer(result: Tensor) -> Data:
        return in_kind(result.reshape(given.shape[:-2] + result.shape[1:]), mixtures)

    unmixing, mixing, mean = (
        answer(without_derivative(in_precision(each, precision), [given], _NO_DERIVATIVE)) for each in found
    )
    # In the user's own library, so that the identity holds to the last bit.
    sources = unmixing @ ((mixtures if isinstance(mixtures, Tensor) else np.asarray(mixtures)) - mean)
    if given.dim() == 2:
        return Separation(sources, unmixing, mixing, mean, converged.item(), nit.item())
    return Separation(sources, unmixing, mixing, mean, answer(converged), answer(nit))


def _components(shape: torch.Size, n_components: int | None, whiten: bool) -> int:
    if len(shape) < 2 or 0 in shape:
        raise ValueError(f"mixtures must have the shape (…, channels, samples), with none empty; got {tuple(shape)}")
    channels, samples = shape[-2:]
    if channels > _MAX_CHANNELS or channels >= samples:
        raise ValueError(
            f"mixtures has {channels} channels of {samples} samples, but needs more samples than channels, and at most "
            f"{_MAX_CHANNELS} of those. The samples go along the last axis: it may have to be transposed"
        )
    components = channels if n_components is None else require_count(n_components, "n_components")
    if components > channels or (components < channels and not whiten):
        raise ValueError(f"n_components={components} must be at most the {channels} channels, and fewer needs whiten")
    return components


def _canonical(w: Tensor, backward: Tensor, correlated: Tensor | None) -> Tensor:
    """Fix what independence leaves open: each source's variance, its phase, and their order."""
    outputs = w if correlated is None else w @ correlated / math.sqrt(correlated.shape[-1])
    w = w / torch.linalg.vector_norm(outputs, dim=2, keepdim=True).clamp(min=1e-30)
    # Each channel counts at variance 1, so that its unit does not matter.
    mixing = torch.nn.functional.normalize(rescaled(backward, 1)[0], dim=2) @ torch.linalg.pinv(w)
    strongest = mixing.gather(1, mixing.abs().argmax(1, keepdim=True))
    order = torch.linalg.vector_norm(mixing, dim=1).argsort(dim=1, descending=True)
    return (w * strongest.sgn().mT).take_along_dim(order.unsqueeze(2), 1)
