"""Mixtures in standard form: with no offset, no units and no correlation."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._linalg import as_real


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
    covariance = scaled @ scaled.mH / x.shape[-1]
    deviation = covariance.diagonal(0, 1, 2).real.sqrt().unsqueeze(-1)
    inverse = torch.where(live, 1 / deviation, 0)
    values, vectors = torch.linalg.eigh(covariance * inverse * inverse.mT)

    size = deviation * peak
    rounding = torch.where(live, eps * (1 + mean.abs() / size), 0).square().sum(1)
    _require_rank((values > rounding + 4e-15 * values[:, -1:]).sum(1), components)
    if not whiten:
        identity = torch.eye(components, dtype=x.dtype, device=x.device)
        return Standard(mean, centred, identity * torch.where(live, 1 / size, 0), identity * size)
    roots, vectors = values[:, None, -components:].sqrt(), vectors[..., -components:]
    return Standard(mean, centred, (vectors / roots * torch.where(live, 1 / size, 0)).mH, vectors * roots * size)


def _require_rank(ranks: Tensor, components: int) -> None:
    if (ranks < components).any():
        least, where = int(ranks.min()), f" in problem {int(ranks.argmin())}" if len(ranks) > 1 else ""
        remedy = f"pass n_components={least}, or remove the channel" if least else "n_components cannot help"
        raise ValueError(
            f"The mixtures have rank {least}{where}, too low for {components} sources: "
            f"a channel is silent, or repeats or combines others; {remedy}"
        )
