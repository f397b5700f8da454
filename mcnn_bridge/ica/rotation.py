"""A first separation that needs no densities: the rotation of white mixtures that makes their cumulants extreme."""

import torch
from torch import Tensor

from .._linalg import eigh, squared_modulus
from ..solvers import until_done

_MAX_STEPS, _SETTLED = 50, 0.03


def mean_outer(a: Tensor, b: Tensor) -> Tensor:
    return a @ b.mH / a.shape[-1]


def _pull(w: Tensor, z: Tensor, pseudo: Tensor) -> Tensor:
    """The gradient of each output's kurtosis, joined for real ones by that of the skewness."""
    square = squared_modulus(y := w @ z)
    if z.is_complex():
        paired = w.conj() @ pseudo
        return mean_outer(y.mul_(square), z) - 2 * w - (paired * w.conj()).sum(2, True).conj() * paired
    third, fourth = mean_outer(square, z), mean_outer(y.mul_(square), z) - 3 * w
    # These weights make it the gradient of Jarque and Bera's statistic. Pulse trains can have no kurtosis at all.
    skewness, kurtosis = (third * w).sum(2, True), (fourth * w).sum(2, True)
    return (3 * skewness * third + kurtosis * fourth) / torch.hypot(2 * skewness, kurtosis).clamp(min=1e-6)


def rotate(z: Tensor) -> tuple[Tensor, Tensor]:
    """The unitary matrices, by fixed-point iteration, and the steps that each took."""
    # This start turns with the data, so the answer does not depend on how the sources were mixed.
    w = eigh(mean_outer(z * squared_modulus(z).sum(1, True), z))[1].mH.resolve_conj()
    (w, _), nit = until_done(_step, (w, z.real.new_zeros(len(z))), (z, mean_outer(z.conj(), z)), _MAX_STEPS)
    return w, nit


def _step(before: Tensor, last: Tensor, z: Tensor, pseudo: Tensor) -> tuple[tuple[Tensor, Tensor], Tensor]:
    left, _, right = torch.linalg.svd(_pull(before, z, pseudo))
    w = left @ right
    change = (1 - squared_modulus((w * before.conj()).sum(2))).relu().amax(1).sqrt()
    # Near a saddle the change is small too, but it grows.
    return (w, change), (change <= _SETTLED) & (change <= last)
