"""The catalogue's problems with constraints or a worst case. A formula returns the costs, then the constraints."""

from typing import Any

import numpy as np
import scipy.optimize
from numpy.random import Generator

from ..manifolds import ComplexCircle, ComplexEuclid, ComplexSphere
from .problem import normal
from .recipe import Recipe
from .reference import Array, adjoint

# SciPy's side takes a dense Jacobian by differences, so these problems stop growing here.
_MAX_SIZE = 24


def _squared(xp: Any, z: Any) -> Any:
    return xp.real(xp.conj(z) * z)


def _sinr(xp: Any, precoder: Any, channel: Any) -> Any:
    heard = _squared(xp, channel @ precoder)
    return xp.diag(heard) / (xp.sum(heard, 1) - xp.diag(heard) + 1)


def _uplink_needs(powers: Array, channel: Array) -> Array:
    """The power that each user needs for an SINR of 1 in the uplink, which has the downlink's optima."""
    receivers = np.linalg.solve(np.eye(channel.shape[1]) + adjoint(channel) * powers @ channel, adjoint(channel))
    return 1 / np.diag(channel @ receivers).real - powers


def _downlink(rng: Generator, n: int) -> tuple[Array, Array]:
    """A channel to half as many users as antennas, up to three, and their powers at the start."""
    n = min(n, _MAX_SIZE)
    return normal(rng, users := min(n // 2, 3), n), np.zeros(users)


def least_power(rng: Generator, n: int) -> Recipe:
    """min ‖W‖² with an SINR of at least 2 for each user."""
    channel, powers = _downlink(rng, n)
    for _ in range(100):
        powers = 2 * _uplink_needs(powers, channel)

    def terms(xp: Any, w: Any, channel: Any) -> Any:
        return xp.hstack([xp.sum(_squared(xp, w)), _sinr(xp, w, channel)])

    bounds = (np.full(len(powers), 2.0), np.full(len(powers), np.inf))
    return Recipe(terms, (channel,), [(ComplexEuclid(), channel.T.shape)], powers.sum(), 1, bounds)


def max_min_sinr(rng: Generator, n: int) -> Recipe:
    """The largest least SINR with ‖W‖ = 1."""
    channel, powers = _downlink(rng, n)
    for _ in range(100):
        powers = (needs := _uplink_needs(powers, channel)) / needs.sum()
    factors = [(ComplexSphere(), channel.T.shape)]
    return Recipe(lambda xp, w, h: -_sinr(xp, w, h), (channel,), factors, -1 / needs.sum(), len(powers))


def peak_limited(rng: Generator, n: int) -> Recipe:
    """max Re aᴴx with ‖x‖ = 1 and a peak-to-average power of at most 1.3. The best x is a multiple of a, clipped."""
    a = normal(rng, n := min(n, _MAX_SIZE))

    def moduli(gain: float) -> Array:
        return np.minimum(gain * abs(a), np.sqrt(1.3 / n))

    def terms(xp: Any, x: Any, a: Any) -> Any:
        return xp.hstack([-xp.sum(xp.real(xp.conj(a) * x)), _squared(xp, x)])

    gain = scipy.optimize.brentq(lambda gain: np.linalg.norm(moduli(gain)) - 1, 0, 1 / abs(a).min(), xtol=1e-15)
    bounds = (np.full(n, -np.inf), np.full(n, 1.3 / n))
    return Recipe(terms, (a,), [(ComplexSphere(ndim=1), (n,))], -abs(a) @ moduli(gain), 1, bounds)


def worst_fit(rng: Generator, n: int) -> Recipe:
    """min max abs(Ax − b)² over unit-modulus entries, with one equality Re cᴴx = d. It has no closed form."""
    a, c = normal(rng, 3 * (n := min(n, _MAX_SIZE)), n) / np.sqrt(n), normal(rng, n)
    truth = np.exp(2j * np.pi * rng.random(n))
    b, d = 2 * a @ truth + normal(rng, 3 * n) / 5, np.array([np.vdot(c, truth).real])

    def terms(xp: Any, x: Any, a: Any, b: Any, c: Any) -> Any:
        return xp.hstack([_squared(xp, a @ x - b), xp.sum(xp.real(xp.conj(c) * x))])

    return Recipe(terms, (a, b, c), [(ComplexCircle(), (n,))], None, 3 * n, (d, d))


RECIPES = (least_power, peak_limited, max_min_sinr, worst_fit)
