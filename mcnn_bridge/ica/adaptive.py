"""The default: maximum likelihood, with each source's density fitted to it.

It starts from a rotation of the white mixtures, and drops the demand that the outputs be exactly uncorrelated,
which finite sources never are. It is compiled whole, since a small problem takes as long as 100 calls into torch.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from .. import _kernels
from .._jit import kernel
from . import densities, planes
from .likelihood import descend
from .rotation import rotate, turned
from .whitening import adjoint, standardise

# The densities are fitted again, up to so many times, while the likelihood moves the outputs by more than this.
_FITS, _SETTLED = 10, 0.1
# Densities that may yet be replaced get only this tolerance.
_ROUGHLY = 1e-2
# Where the cumulants cannot tell two outputs apart, a problem of up to so many sources gets so many more starts.
_FEW, _RESTARTS = 8, 12
# A sample is an outlier if it holds this share of the variance along its direction, among so many for each source.
_OUTLYING, _MANY = 0.25, 50
# Two densities have more terms to fit by chance than one, so their gain over a Gaussian must be this many times its.
_APART_MARGIN = 1.5


class _End(NamedTuple):
    w: np.ndarray
    converged: bool
    nit: int
    #: The sum of the log curvatures of its densities.
    sharpness: float
    #: Whether any source has two.
    split: bool


@kernel
def _turn(re: np.ndarray, im: np.ndarray, angle: float, scale: float) -> None:
    """Multiply by scale · exp(i · angle), in place."""
    cos, sin = scale * math.cos(angle), scale * math.sin(angle)
    for t in range(len(re)):
        re[t], im[t] = cos * re[t] - sin * im[t], sin * re[t] + cos * im[t]


@kernel
def _fit_output(
    re: np.ndarray, im: np.ndarray, found: np.ndarray, is_complex: bool, split: bool
) -> tuple[float, float, float]:
    """Write its one or two densities. Return the angle and the scale that fit it to them, and their curvature."""
    real = imaginary = cross = 0.0
    for t in range(len(re)):
        real, imaginary, cross = real + re[t] * re[t], imaginary + im[t] * im[t], cross + re[t] * im[t]
    angle, scale = -math.atan2(2 * cross, real - imaginary) / 2, math.sqrt(len(re) / (real + imaginary))
    _turn(re, im, angle, scale)
    whole, curvature = densities.fit(re, im, is_complex)
    axis, unlike = densities.axis_of_parts(re, im) if is_complex and split else (0.0, False)
    if unlike:
        _turn(re, im, -axis, 1.0)
        apart = (densities.fit_part(re, found[0]) + densities.fit_part(im, found[1])) / 2
        if apart - 1 > _APART_MARGIN * (curvature - 1):
            return angle - axis, scale, apart
    found.fill(0)
    for index, term in enumerate(whole):
        found[0, index] = term
    return angle, scale, curvature


@kernel
def _fitted(w: np.ndarray, z: np.ndarray, n: int, samples: int, split: bool) -> tuple[np.ndarray, np.ndarray, float]:
    """W for outputs of variance 1 that are turned to suit their densities, those, and the sum of log curvatures."""
    sharpness = 0.0
    rows, length, low = len(w), z.shape[2], w.astype(z.dtype)
    y, found, turn = np.zeros((rows + 1, len(z) * length), z.dtype), np.empty((n, 2, 8), z.dtype), np.zeros_like(w)
    for block in range(len(z)):
        part = low @ z[block]
        for a in range(rows):
            for t in range(length):
                y[a, block * length + t] = part[a, t]
    for i in range(n):
        angle, scale, curvature = _fit_output(
            y[i, :samples], y[n + i if rows > n else rows, :samples], found[i], rows > n, split
        )
        sharpness += math.log(curvature)
        turn[(n + i) % rows, i], turn[i, i] = scale * math.sin(angle), scale * math.cos(angle)
    planes.tie(turn, n, -1.0)
    return turn @ w, found, sharpness


@kernel
def _moved(w: np.ndarray, before: np.ndarray) -> float:
    step = w @ np.linalg.inv(before)
    for a in range(len(w)):
        step[a, a] = 0
    return planes.largest(step)


@kernel
def _fit_and_descend(w: np.ndarray, z: np.ndarray, n: int, samples: int, tol: float, max_iter: int, split: Any) -> _End:
    nit = 0
    for fits in range(1, _FITS + 1):
        start, found, sharpness = _fitted(w, z, n, samples, split)
        w, settled = start, True
        for tolerance in (max(tol, _ROUGHLY), tol):
            if settled:
                w, converged, steps = descend(w, z, samples, found, tolerance, max_iter)
                nit, settled = nit + steps, fits == _FITS or _moved(w, start) <= _SETTLED
        if settled:
            break
    return _End(w, converged, nit, sharpness, planes.largest(found[:, 1]) > 0)


@kernel
def _from_one_start(w: np.ndarray, z: np.ndarray, n: int, samples: int, tol: float, max_iter: int) -> tuple[_End, int]:
    """The sharpest end of up to three descents, and the steps of all."""
    # Plain True and False would each compile the descent for itself.
    best = _fit_and_descend(w, z, n, samples, tol, max_iter, np.True_)
    nit = best.nit
    if best.split:
        # A mixture of a real source and a complex one has unlike parts too, and two densities would hold it so.
        whole = _fit_and_descend(w, z, n, samples, tol, max_iter, np.False_)
        apart = _fit_and_descend(whole.w, z, n, samples, tol, max_iter, np.True_)
        for end in (whole, apart):
            best, nit = end if end.sharpness > best.sharpness else best, nit + end.nit
    return best, nit


@kernel
def _separate_each(
    first: int,
    stop: int,
    w: np.ndarray,
    z: np.ndarray,
    n: int,
    samples: int,
    tol: float,
    max_iter: int,
    ends: np.ndarray,
) -> None:
    for problem in range(first, stop):
        start, nit, blind = rotate(w[problem], z[problem], n, samples)
        unmixing, converged, best = start, False, -math.inf
        for attempt in range(1 + _RESTARTS * (blind >= 2 and n <= _FEW)):
            guess = turned(start, n, 10.0, attempt) if attempt else start
            end, steps = _from_one_start(guess, z[problem], n, samples, tol, max_iter)
            nit += steps
            if end.sharpness > best:
                unmixing, converged, best = end.w, end.converged, end.sharpness
        w[problem].fill(0)
        planes.add_scaled(w[problem], 1.0, unmixing)
        ends[problem, 0], ends[problem, 1] = converged, nit


def maximise_likelihood(z: np.ndarray, precision: type, tol: float, max_iter: int) -> tuple[np.ndarray, ...]:
    """For white mixtures: the unmixing matrices, whether each converged, and its steps."""
    ends, (count, n, samples) = np.empty((len(z), 2), np.int64), z.shape
    powers = np.einsum("bit,bit->bt", z, z.conj()).real
    # This start turns with the data, so the answer does not depend on how the sources were mixed.
    w = planes.as_planar(adjoint(np.linalg.eigh(z * powers[:, None] @ adjoint(z))[1]))
    blocks = planes.in_blocks(z, precision)
    _kernels.shared(_separate_each, count, 20 * z.size, w, blocks, n, samples, tol, max_iter, ends)
    w, converged, nit = planes.from_planar(w, n), ends[:, 0] == 1, ends[:, 1]
    for problem in np.flatnonzero((powers.max(1) > _OUTLYING * samples) & (samples > _MANY * n)):
        rest = standardise(z[problem][None, :, powers[problem] <= _OUTLYING * samples].copy(), n, 1e-7, True)
        # If the rank has fallen, the outlier was a source.
        if rest.ranks[0] == n:
            found = maximise_likelihood(rest.forward @ rest.centred, precision, tol, max_iter)
            w[problem], converged[problem], nit[problem] = (found[0] @ rest.forward)[0], found[1][0], found[2][0]
    return w, converged, nit
