"""A density for each source, fitted by score matching."""

from typing import NamedTuple

import torch
from torch import Tensor

# The peaked densities are exp(−√(s + tip)): one sharp, as for speech, and one round.
_TIPS = (0.02, 0.7)
# A source of constant modulus, or with no imaginary part, would get an infinitely sharp density.
_LEAST_SPREAD = 0.01
# A complex source with less than this share of its power in the imaginary part is modelled as real, plus noise.
_NEARLY_REAL = 0.08
# A skewed density has one more term to fit by chance, so it has to be this much sharper.
_SKEW_MARGIN = 1.5


class Densities(NamedTuple):
    """−log q(y) = gaussian · s / 2 + flat · s² / 4 + peaked · √(s + tip) + skew · y³ / 3 + thin · (Im y)² / 2.

    Here s = along · (Re y)² + across · (Im y)², and only a real source has a skew. For a complex one this is half of
    −log q, to match log abs(det W). Each field has the shape (B, n, 1).
    """

    gaussian: Tensor
    flat: Tensor
    peaked: Tensor
    tip: Tensor
    skew: Tensor
    along: Tensor
    across: Tensor
    thin: Tensor

    def cost_and_score(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """The mean of −log q for each source, and φ(y), which takes the place of `y`."""
        square = _square(y, self.along, self.across)
        root = torch.mul(square, square)
        value = self.flat / 4 * root.mean(2, True) + self.gaussian / 2 * square.mean(2, True)
        if skewed := bool(self.skew.any()):
            value += self.skew / 3 * torch.mul(square, y, out=root).mean(2, True)
        value += self.peaked * torch.add(square, self.tip, out=root).sqrt_().mean(2, True)
        gain = square.mul_(self.flat).addcdiv_(self.peaked, root).add_(self.gaussian)
        if not y.is_complex():
            return value, y.mul_(gain.addcmul_(y, self.skew) if skewed else gain)
        value += self.thin / 2 * torch.mul(y.imag, y.imag, out=root).mean(2, True)
        y.real.mul_(torch.mul(gain, self.along, out=root))
        y.imag.mul_(gain.mul_(self.across).add_(self.thin))
        return value, y


def _square(y: Tensor, along: Tensor, across: Tensor) -> Tensor:
    return (y.real * y.real).mul_(along).addcmul_(y.imag * y.imag, across) if y.is_complex() else y * y


def fit(y: Tensor) -> tuple[Densities, Tensor]:
    """For outputs of variance 1 with E y² ≥ 0: the densities, and their mean curvature over a Gaussian's."""
    one = y.real.new_ones(*y.shape[:2], 1)
    if not y.is_complex():
        even, uneven = _radial(square := y * y, one), _skewed(y, square)
        *terms, curvature = _either(uneven[-1] > _SKEW_MARGIN * even[-1], uneven, even)
        return Densities._make([*terms, one, 0 * one, 0 * one]), curvature
    imaginary = (y.imag * y.imag).mean(2, True)
    line = imaginary < _NEARLY_REAL
    parts, across = torch.where(line, one, 2), torch.where(line, 0, 0.5 / imaginary)
    along, thin = 1 / (parts * (1 - imaginary)), line * 0.5 / (imaginary + _LEAST_SPREAD)
    gaussian, flat, peaked, tip, skew, curvature = _radial(_square(y, along, across), parts)
    # Where the radial terms describe one part of two, they count half.
    share = parts / 2
    densities = Densities(share * gaussian, share * flat, share * peaked, tip, skew, along, across, thin)
    return densities, (share * curvature * (along + across) + thin) / 2


def _radial(square: Tensor, parts: Tensor) -> list[Tensor]:
    """The first five fields and the curvature, with the one extra term that makes the curvature largest."""
    kurtosis, zero = (power := square * square).mean(2, True), 0 * parts
    # A term's weight is its mean slope over its variance, once its part along y is taken out.
    slope = (1 - kurtosis + 2 / parts).relu()
    flat = slope / (power.mul_(square).mean(2, True) - kurtosis**2).clamp(min=_LEAST_SPREAD)
    best = [1 - flat * kurtosis, flat, zero, zero + 1, zero, 1 + flat * slope]
    for tip in _TIPS:
        soft = (square + tip).rsqrt_()
        first, second, third = (torch.mul(power if k else square, soft, out=power).mean(2, True) for k in range(3))
        slope = (soft.mean(2, True) - first - third / parts).relu()
        # The cap keeps the Gaussian term from turning negative, and so the likelihood bounded.
        peaked = torch.minimum(slope / (second - first**2).clamp(min=_LEAST_SPREAD), 1 / first)
        other = [1 - peaked * first, zero, peaked, zero + tip, zero, 1 + peaked * slope]
        best = _either(other[-1] > best[-1], other, best)
    return best


def _skewed(y: Tensor, square: Tensor) -> list[Tensor]:
    """As `_radial`, for a real source with a cubic and a quartic term together."""
    power = square.clone()
    m3, m4, m5, m6 = (power.mul_(y).mean(2, True) for _ in range(4))
    a, b, c = m4 - m3**2 - 1 + _LEAST_SPREAD, m5 - m3 * m4 - m3, m6 - m4**2 - m3**2 + _LEAST_SPREAD
    skew, flat = (-m3 * c - (3 - m4) * b) / (a * c - b * b), ((3 - m4) * a + m3 * b) / (a * c - b * b)
    # Without a rising quartic term it is no density.
    curvature = torch.where(flat > 0, 1 - skew * m3 + flat * (3 - m4), 0)
    return [1 - skew * m3 - flat * m4, flat, 0 * m3, 1 + 0 * m3, skew, curvature]


def _either(chosen: Tensor, first: list[Tensor], second: list[Tensor]) -> list[Tensor]:
    return [torch.where(chosen, *pair) for pair in zip(first, second, strict=True)]
