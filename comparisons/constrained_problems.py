"""Constrained and worst-case problems from wireless and radar, with their known answers.

Each function of `xp` is one formula for torch and for autograd.numpy, on one problem or on a batch.
"""

import math

import numpy as np
import torch

from mcnn_bridge.bridge.problem import normal


def squared(xp, z):
    return xp.real(z * xp.conj(z))


def power(xp, precoder):
    return xp.sum(squared(xp, precoder), (-2, -1))


def sinr(xp, precoder, channel, noise):
    """For a precoder (…, antennas, users) and a channel (…, users, antennas)."""
    heard = squared(xp, channel @ precoder)
    own = xp.diagonal(heard, 0, -1, -2)
    return own / (xp.sum(heard, -1) - own + noise)


def cell(rng, count, users=4, antennas=6):
    """Rayleigh channels with path losses of 100 to 120 dB, and a noise of −100 dBm, in watts."""
    return normal(rng, count, users, antennas) * 10 ** rng.uniform(-6, -5, (count, users, 1)), 1e-13


def _uplink_gains(powers, channel):
    """Each user's SINR over its power, in the uplink with MMSE receivers and noise 1."""
    covariance = np.eye(channel.shape[-1]) + channel.conj().swapaxes(-1, -2) * powers[..., None, :] @ channel
    own = np.einsum("...km,...mk->...k", channel, np.linalg.solve(covariance, channel.conj().swapaxes(-1, -2))).real
    return own / (1 - powers * own)


def least_power_by_duality(channel, noise, floor):
    """The uplink needs the same total power, and there a fixed point gives it (Rashid-Farrokhi, Liu and Tassiulas)."""
    powers = np.zeros(channel.shape[:-1])
    for _ in range(200):
        powers = floor / _uplink_gains(powers, channel / np.sqrt(noise))
    return powers.sum(-1)


def max_min_sinr_by_duality(channel, noise, budget):
    powers = np.full(channel.shape[:-1], budget / channel.shape[-2])
    for _ in range(200):
        needs = 1 / _uplink_gains(powers, channel / np.sqrt(noise))
        powers = budget * needs / needs.sum(-1, keepdims=True)
    return budget / needs.sum(-1)


def sidelobes(code):
    """The squared moduli of the aperiodic autocorrelation, at the lags from 1 on."""
    length = code.shape[-1]
    return squared(
        torch, torch.fft.rfft(squared(torch, torch.fft.fft(code, 2 * length)), norm="forward")[..., 1:length]
    )


def frank_code(length):
    steps = torch.arange(side := math.isqrt(length), dtype=torch.float64)
    return torch.exp(2j * math.pi / side * torch.outer(steps, steps)).flatten()


def overlaps(lines):
    """abs(⟨a, b⟩)² for each pair of rows."""
    first, second = torch.triu_indices(count := lines.shape[-2], count, 1)
    return squared(torch, (lines @ lines.mH)[..., first, second])


def welch_bound(count, dimension):
    return math.sqrt((count - dimension) / (dimension * (count - 1)))


#: The largest least angle between so many points on the sphere, in degrees, from Sloane's tables of spherical codes.
#: Lines in C² are points on the Bloch sphere, and their coherence is the cosine of half that angle.
TAMMES = {
    5: 90.0,
    6: 90.0,
    7: 77.8695421,
    8: 74.8584922,
    9: 70.5287794,
    10: 66.1468220,
    11: 63.4349488,
    12: 63.4349488,
    13: 57.1367031,
    14: 55.6705700,
}
