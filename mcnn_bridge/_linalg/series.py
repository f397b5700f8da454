"""The polar factor Y (I + E)^(-1/2), where E = YᴴY − I, from matrix products alone.

Multiplying Y by a positive polynomial in E leaves its polar factor as it is. So a long step is first brought
near the manifold by rough polynomials, and finished by one that a bound on E shows to be exact to rounding.
"""

import functools
import math
from collections.abc import Sequence

import torch
from numpy.polynomial import Chebyshev, Polynomial, chebyshev
from torch import Tensor

from .products import add_times_small, commuting_product, gram_excess, largest_norm

# Past this degree, a rough polynomial first is cheaper.
_MAX_DEGREE = 20
_MAX_RADIUS = 0.8
_SHORT_DEGREE = 9
# Past these, a decomposition is cheaper.
_MAX_ROUGH_STAGES = 2
_MAX_ROUGH_RADIUS = 30
# From this side on, the norm of a power costs less than the products that its tighter bound saves.
_TIGHTEN_SIDE = 32
_TOLERANCE = {
    dtype: 4 * torch.finfo(dtype).eps for dtype in (torch.float32, torch.float64, torch.complex64, torch.complex128)
}


def polar_by_series(y: Tensor, stage: int = 0, short_only: bool = False) -> Tensor | None:
    """The polar factors of a matrix or a 3-D batch, or None if any is far from the manifold or not finite."""
    excess = gram_excess(y)
    side, tolerance = excess.shape[-1], _TOLERANCE[y.dtype]
    powers, norm = [excess], largest_norm(excess)
    if not norm < _MAX_ROUGH_RADIUS * math.sqrt(side):
        return None
    degree = _degree_for(norm, tolerance)
    if short_only and degree > _SHORT_DEGREE:
        return None
    while len(powers) * (len(powers) + 1) < degree:
        powers.append(commuting_product(powers[-1], excess))
        if degree > (4 if side >= _TIGHTEN_SIDE else _MAX_DEGREE):
            # ‖Eᵏ‖^(1/k) falls towards the spectral radius, and never below it.
            radius = largest_norm(powers[-1]) ** (1 / len(powers))
            degree = min(degree, _degree_for(radius, tolerance))
        if degree > _MAX_DEGREE:
            # ‖E²‖ / ‖E‖ lies below the spectral radius, and usually near it.
            estimate = min(radius, 1.6 * radius**2 / norm)
            if stage == _MAX_ROUGH_STAGES or estimate > (_MAX_RADIUS if stage else _MAX_ROUGH_RADIUS):
                return None
            factor, coefficients = _rough_coefficients(math.ceil(8 * math.log(estimate)), centred=stage > 0)
            return polar_by_series(_times_polynomial(y, powers, coefficients).mul_(factor), stage + 1)
    return _times_polynomial(y, powers, _coefficients(degree, tolerance))


def _times_polynomial(y: Tensor, powers: list[Tensor], coefficients: Sequence[float]) -> Tensor:
    """Y (I + c₁E + c₂E² + …), by Paterson and Stockmeyer's scheme: Horner's rule in the last of `powers`."""
    series, scale = None, 1.0
    for first in reversed(range(0, len(coefficients), len(powers))):
        # Each block is divided by its first coefficient, which saves a pass over memory.
        block, lead = powers[0], coefficients[first]
        for power, coefficient in zip(powers[1:], coefficients[first + 1 :], strict=False):
            block = block.add(power, alpha=coefficient / lead)
        series = block if series is None else commuting_product(powers[-1], series, block, scale / lead)
        scale = lead
    assert series is not None
    return add_times_small(y, y, series, scale)


@functools.cache
def _rough_coefficients(level: int, centred: bool) -> tuple[float, list[float]]:
    """A quartic near (1 + e)^(-1/2), up to e = exp(level / 8), as a factor and the c₁ … c₄ above.

    After a tangent step E ⪰ 0, so the first stage fits only that side. The quartic is positive for all e ≥ −1.
    """
    radius = math.exp(level / 8)
    fit = Chebyshev.interpolate(lambda e: (1 + e) ** -0.5, 4, domain=(-radius if centred else 0, radius))
    factor, *others = map(float, fit.convert(kind=Polynomial).coef)
    return factor, [coefficient / factor for coefficient in others]


def _degree_for(radius: float, tolerance: float) -> int:
    """The degree that reaches `tolerance` for eigenvalues within `radius` of zero."""
    if not radius < _MAX_RADIUS:
        return _MAX_DEGREE + 1
    rate = max(radius, tolerance) / (1 + math.sqrt(1 - radius * radius))
    return min(max(1, math.ceil(math.log(tolerance) / math.log(rate)) - 1), _MAX_DEGREE + 1)


@functools.cache
def _coefficients(degree: int, tolerance: float) -> list[float]:
    """The coefficients of e, e², … in (1 + e)^(-1/2), over the widest interval that `degree` serves.

    Taylor's tail is folded into the kept terms by Chebyshev economisation, which doubles that interval.
    """
    rate = tolerance ** (1 / (degree + 1))
    radius = min(2 * rate / (1 + rate * rate), _MAX_RADIUS)
    taylor = [math.comb(2 * k, k) * (-0.25) ** k for k in range(1, 4 * degree + 8)]
    tail = [0.0] * degree + [term * radius**k for k, term in enumerate(taylor)][degree:]
    folded = chebyshev.cheb2poly(chebyshev.poly2cheb(tail)[:degree])
    return [taylor[k] + float(folded[k]) / radius**k for k in range(degree)]
