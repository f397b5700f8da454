"""Mixtures in standard form: with no offset, no units and no correlation."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._linalg import as_real, eigh, rescaled
from .rotation import mean_outer


class Standard(NamedTuple):
    """For a batch (B, channels, samples), in double precision."""

    mean: Tensor
    centred: Tensor
    #: Maps the centred mixtures to standard ones.
    forward: Tensor
    #: Maps those back, by least squares if components were dropped.
    backward: Tensor


def standardise(x: Tensor, components: int, eps: float, whiten: bool) -> Standard:
    """`eps` is the rounding that `x` has had, below which nothing counts as a signal."""
    mean = x.mean(-1, keepdim=True)
    centred = x - mean
    peak = as_real(centred).flatten(2).abs().amax(-1, keepdim=True)
    live = peak > 4 * eps * mean.abs()
    # Dividing each channel by its peak makes its unit irrelevant, and keeps the squares in range.
    scaled = centred * torch.where(live, 1 / peak, 0)
    covariance = mean_outer(scaled, scaled)
    deviation = covariance.diagonal(0, 1, 2).real.sqrt().unsqueeze(-1)
    inverse = torch.where(live, 1 / deviation, 0)
    values, vectors = eigh(covariance * inverse * inverse.mT)

    size = deviation * peak
    per_size = torch.where(live, 1 / size, 0)
    rounding = torch.where(live, eps * (1 + mean.abs() / size), 0).square().sum(1)
    present = values > rounding + 4e-15 * values[:, -1:]
    _require_rank(present.sum(1), components)
    if not whiten:
        identity = torch.eye(components, dtype=x.dtype, device=x.device)
        return Standard(mean, centred, identity * per_size, identity * size)
    roots, present = values.unsqueeze(1).sqrt(), present.unsqueeze(1)
    forward = (vectors * torch.where(present, 1 / roots, 0) * per_size).mH
    backward = vectors * torch.where(present, roots, 0) * size
    if components == x.shape[1]:
        return Standard(mean, centred, forward, backward)
    # Where something has to go, it is the weakest in the user's own units: a dead channel's noise is then small.
    principal = torch.linalg.svd(rescaled(backward, 2)[0]).Vh.mH[..., :components]
    lossless = torch.eye(x.shape[1], dtype=x.dtype, device=x.device)[:, -components:]
    kept = torch.where(present.sum(2, True) > components, principal, lossless)
    return Standard(mean, centred, kept.mH @ forward, backward @ kept)


def _require_rank(ranks: Tensor, components: int) -> None:
    if (ranks < components).any():
        least, where = int(ranks.min()), f" in problem {int(ranks.argmin())}" if len(ranks) > 1 else ""
        remedy = f"pass n_components={least}, or remove the channel" if least else "n_components cannot help"
        raise ValueError(
            f"The mixtures have rank {least}{where}, too low for {components} sources: "
            f"a channel is silent, or repeats or combines others; {remedy}"
        )
