"""Gradient clipping that counts only the part of a gradient that moves the point."""

from collections.abc import Iterable

import torch
from torch import Tensor

from .._linalg import real_norm
from ..manifolds import adapt, manifold_of


@torch.no_grad()
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float, *, error_if_nonfinite: bool = False
) -> Tensor:
    """Scale all gradients so that the norm of the Riemannian gradient is at most `max_norm`.

    torch's own function also counts the normal part, which no step follows, and so clips too much.

    Parameters
    ----------
    parameters
        Any mix of constrained and plain parameters.
    max_norm
        The largest norm allowed, taken over all of them together.
    error_if_nonfinite
        Whether to raise on a non-finite norm. Otherwise the gradients are left as they are.

    Returns
    -------
    The norm before clipping.
    """
    if not max_norm >= 0:
        raise ValueError(f"max_norm must be zero or more, got {max_norm}")
    grads, norms = [], []
    for parameter in [parameters] if isinstance(parameters, Tensor) else parameters:
        if parameter.grad is None:
            continue
        lengths = parameter.grad.to_dense()
        if (manifold := manifold_of(parameter)) is not None:
            geometry = adapt(manifold)
            lengths = geometry.norm(parameter, geometry.egrad2rgrad(parameter, lengths))
        grads.append(parameter.grad)
        norms.append(real_norm(lengths, lengths.dim()))
    if not grads:
        return torch.zeros(())
    total = real_norm(torch.stack([norm.to(norms[0].device) for norm in norms]), 1)
    if error_if_nonfinite and not total.isfinite():
        raise RuntimeError(f"The gradient norm is {total.item()}, which cannot be clipped; check the loss")
    factor = torch.where(total.isfinite() & (total > max_norm), max_norm / total, 1)
    for grad in grads:
        grad.mul_(factor.to(grad.device))
    return total
