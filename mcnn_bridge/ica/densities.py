"""A density for each source, fitted by score matching.

    −log q(y) = gaussian · s / 2 + flat · s² / 4 + peaked · √(s + tip) + skew · y³ / 3 + thin · (Im y)² / 2

Here s = along · (Re y)² + across · (Im y)², and only a source along a line has a skew.
For a complex one this is half of −log q, to match log abs(det W). A `Density` is these eight numbers.
A complex source may instead have a real density for each of its two parts.
"""

import math

import numpy as np

from .._jit import kernel

#: gaussian, flat, peaked, tip, skew, along, across, thin.
Density = tuple[float, float, float, float, float, float, float, float]
SKEW, ALONG = 4, 5
# The peaked densities are exp(−√(s + tip)): one sharp, as for speech, and one round.
_TIPS = (0.02, 0.7)
# A source of constant modulus, or with no imaginary part, would get an infinitely sharp density.
_LEAST_SPREAD = 0.01
# A complex source with less than this share of its power in the imaginary part is modelled as real, plus noise.
_NEARLY_REAL = 0.08
# A skewed density has one more term to fit by chance, so its gain over a Gaussian must be this many times the
# others', and more by this over the samples.
_SKEW_MARGIN, _CHANCE = 1.5, 15
# The parts of a source are fitted apart only if their fourth cumulants differ by this much, or their variances by this.
_UNLIKE, _UNEQUAL = 0.2, 0.2
# A part with less of the variance is only noise.
_LEAST_PART = 1e-3


@kernel
def evaluate(density: np.ndarray, y: np.ndarray, score: np.ndarray, curvature: np.ndarray, re: int, im: int) -> float:
    """The sum of −log q over the rows `re` and `im` of y. It writes the first and second derivatives by each."""
    gaussian, flat, peaked, tip, skew, along, across, thin = density
    real = y.dtype.type
    total, one, two, three, four = real(0), real(1), real(2), real(3), real(4)
    for t in range(y.shape[1]):
        a, b = along * y[re, t], across * y[im, t]
        s = a * y[re, t] + b * y[im, t]
        root = np.sqrt(s + tip)
        soft = one / root
        total += s * (gaussian / two + flat / four * s + skew * (one / three) * a) + peaked * root
        total += thin / two * y[im, t] * y[im, t]
        first, second = gaussian + flat * s + peaked * soft, two * flat - peaked * soft * soft * soft
        score[im, t], curvature[im, t] = first * b + thin * y[im, t], first * across + thin + second * b * b
        score[re, t], curvature[re, t] = (first + skew * a) * a, first * along + (second * a + two * skew) * a
    return total


@kernel
def fit(re: np.ndarray, im: np.ndarray, is_complex: bool) -> tuple[Density, float]:
    """For one output of variance 1 with E y² ≥ 0: the density of the largest mean curvature, and that curvature."""
    imaginary = 0.0
    for t in range(len(im)):
        imaginary += im[t] * im[t] / len(im)
    line = imaginary < _NEARLY_REAL
    parts, across = (1.0, 0.0) if line else (2.0, 0.5 / imaginary)
    along, thin = 1 / (parts * (1 - imaginary)), 0.5 / (imaginary + _LEAST_SPREAD) * (line and is_complex)
    square = np.empty(len(re), re.dtype)
    m3 = m4 = m5 = m6 = 0.0
    for t in range(len(re)):
        square[t] = s = along * re[t] * re[t] + across * im[t] * im[t]
        m3, m4, m5, m6 = m3 + s * re[t], m4 + s * s, m5 + s * s * re[t], m6 + s * s * s
    m3, m4, m5, m6 = m3 / len(re), m4 / len(re), m5 / len(re), m6 / len(re)

    # A term's weight is its mean curvature over its variance, once its part along y is taken out.
    excess = max(1 - m4 + 2 / parts, 0.0)
    flat = excess / max(m6 - m4 * m4, _LEAST_SPREAD)
    best = (1 + flat * excess, 1 - flat * m4, flat, 0.0, 1.0)
    for tip in _TIPS:
        other = _peaked(square, tip, parts)
        best = other if other[0] > best[0] else best
    curvature, gaussian, flat, peaked, tip = best
    # Where the radial terms describe one part of two, they count half.
    share = parts / 2 if is_complex else 1.0
    if line:
        m3, m5 = m3 * math.sqrt(along), m5 * math.sqrt(along)
        a, b, c = m4 - m3 * m3 - 1 + _LEAST_SPREAD, m5 - m3 * m4 - m3, m6 - m4 * m4 - m3 * m3 + _LEAST_SPREAD
        skew, quartic = (-m3 * c - (3 - m4) * b) / (a * c - b * b), ((3 - m4) * a + m3 * b) / (a * c - b * b)
        gain = quartic * (3 - m4) - skew * m3
        # Without a rising quartic term it is no density.
        if quartic > 0 and gain > _SKEW_MARGIN * (curvature - 1) + _CHANCE / len(re):
            gaussian, skew = 1 - skew * m3 - quartic * m4, skew / math.sqrt(along)
            return (share * gaussian, share * quartic, 0.0, 1.0, share * skew, along, across, thin), 1 + gain
    return (share * gaussian, share * flat, share * peaked, tip, 0.0, along, across, thin), curvature


@kernel
def axis_of_parts(re: np.ndarray, im: np.ndarray) -> tuple[float, bool]:
    """For an output as `fit` takes it: the angle at which it may have independent parts, and whether those are unlike.

    The cumulant of y³ȳ is the difference of their fourth cumulants, and turns with twice the phase.
    """
    real = imaginary = difference = 0.0
    for t in range(len(re)):
        excess = re[t] * re[t] + im[t] * im[t] - 3
        real, imaginary = real + excess * (re[t] * re[t] - im[t] * im[t]), imaginary + excess * 2 * re[t] * im[t]
        difference += re[t] * re[t] - im[t] * im[t]
    if difference > _UNEQUAL * len(re):
        return 0.0, True
    return math.atan2(imaginary, real) / 2, math.hypot(real, imaginary) > _UNLIKE * len(re)


@kernel
def fit_part(part: np.ndarray, density: np.ndarray) -> float:
    """Write the density of one part of a complex output, and return its curvature."""
    variance, unit = 0.0, np.empty_like(part)
    for t in range(len(part)):
        variance += part[t] * part[t] / len(part)
    if variance < _LEAST_PART:
        return -math.inf
    for t in range(len(part)):
        unit[t] = part[t] / math.sqrt(variance)
    (gaussian, flat, peaked, tip, skew, _, _, _), curvature = fit(unit, np.zeros_like(part), False)
    halved = gaussian / 2, flat / 2, peaked / 2, tip, skew / 2 * math.sqrt(variance), 1 / variance, 0.0, 0.0
    for index, term in enumerate(halved):
        density[index] = term
    return curvature


@kernel
def _peaked(square: np.ndarray, tip: float, parts: float) -> tuple[float, float, float, float, float]:
    """The curvature, and the first four numbers of the density."""
    mean = first = second = third = 0.0
    real = square.dtype.type
    for t in range(len(square)):
        soft = real(1) / math.sqrt(square[t] + real(tip))
        term = square[t] * soft
        mean, first, second, third = mean + soft, first + term, second + term * soft, third + term * soft * soft
    mean, first, second, third = mean / len(square), first / len(square), second / len(square), third / len(square)
    excess = max(mean - first - third / parts, 0.0)
    # The cap keeps the Gaussian term from turning negative, and so the likelihood bounded.
    peaked = min(excess / max(second - first * first, _LEAST_SPREAD), 1 / first)
    return 1 + peaked * excess, 1 - peaked * first, 0.0, peaked, tip
