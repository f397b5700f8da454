"""Refining the peak of a periodogram in hertz, where 1% of the start is several sidelobes away."""

import geoopt
import numpy as np
import pytest
import torch
from scipy.optimize import NonlinearConstraint

from mcnn_bridge import ComplexCircle, ComplexEuclid, minimax, minimize
from tests.support import close, normal

RATE, COUNT, FREE = 48000, 200, geoopt.Euclidean()


def tones(samples, real):
    """The cost of noiseless tones, their frequencies, and the nearest bins of an FFT."""
    times, truth = torch.arange(samples).to(real) / RATE, (2000 + 18000 * torch.rand(COUNT, 1)).to(real)

    def cost(frequency, truth):
        phases = 2 * torch.pi * (frequency - truth) * times
        return -phases.cos().mean(1).square() - phases.sin().mean(1).square()

    return cost, truth, (truth * samples / RATE).round() * RATE / samples


@pytest.mark.parametrize("tol", [None, 1e-7])
def test_without_constraints(tol, dtype):
    cost, truth, start = tones(1024, dtype.to_real())
    result = minimize(cost, start, FREE, args=(truth,), tol=tol)
    assert result.success.all()
    close(result.x - truth, 0, 0.05)


@pytest.mark.parametrize("spacing", [1e6, 1e7, 12.345e6])
def test_a_delay_in_seconds_from_zero(spacing, dtype):
    """A microsecond is a whole number of periods of the first two, so a probe that long would see no curvature."""
    carriers, truth = spacing * torch.arange(-32, 32), (torch.rand(20, 1).to(dtype.to_real()) - 0.5) / 100 / spacing

    def cost(delay, truth):
        return -torch.exp(2j * torch.pi * carriers * (delay - truth)).mean(1).abs().square()

    result = minimize(cost, 0 * truth, FREE, args=(truth,), max_iter=100)
    assert result.success.all()
    close(64 * spacing * (result.x - truth), 0, 1e-3)


@pytest.mark.parametrize(
    "limits", [(), NonlinearConstraint(lambda t, a, *_: a.abs() ** 2, 0, 100)], ids=["free", "slack"]
)
def test_a_delay_in_seconds_and_its_gain_from_zero(limits, dtype):
    carriers, gains = 1e6 * torch.arange(-16, 16), 2 + normal(30, 1, dtype=dtype) / 2
    delays = (torch.rand_like(gains.real) - 0.5) / 64e6

    def misfit(delay, gain, delays, gains):
        return (gain * torch.exp(2j * torch.pi * carriers * (delays - delay)) - gains).abs().square().sum(1)

    start, spaces = (0 * delays, 0 * gains), (FREE, ComplexEuclid)
    result = minimize(misfit, start, spaces, args=(delays, gains), constraints=limits, max_iter=100)
    assert result.success.all()
    close(32e6 * (result.x[0] - delays), 0, 1e-4)
    close(result.x[1], gains, 1e-4)


def pulses(count, real):
    """The misfit of a pulse above a level, and each one's true height, position and level."""
    times, truth = torch.linspace(-0.5, 0.5, 30, dtype=real), torch.rand(count, 3, 1).to(real)
    truth[:, 0], truth[:, 1] = 0.5 + truth[:, 0], 0.4 * truth[:, 1] - 0.2

    def shape(height, position, level):
        return height * torch.exp(-(((times - position) / 0.15) ** 2) / 2) + level

    return lambda *given: shape(*given[:3]) - shape(*given[3].unbind(1)), truth


@pytest.mark.parametrize("method", ["lbfgs", "trust-regions"])
def test_a_pulse_from_zero_stays_in_its_window(method, dtype):
    misfit, truth = pulses(50, dtype.to_real())
    start = (0 * truth).unbind(1)
    result = minimize(lambda *x: misfit(*x).square().sum(1), start, (FREE,) * 3, args=(truth,), method=method)
    assert result.success.all()
    close(torch.stack(result.x, 1), truth, 1e-4)


def test_the_worst_misfit_of_a_pulse_from_zero(dtype):
    misfit, truth = pulses(30, dtype.to_real())
    truth[:, 2] = 0

    def costs(height, position, truth):
        return torch.cat([errors := misfit(height, position, 0, truth), -errors], 1)

    result = minimax(costs, (0 * truth[:, :2]).unbind(1), (FREE, FREE), args=(truth,), max_iter=400)
    assert result.success.all()
    close(torch.stack(result.x, 1), truth[:, :2], 1e-4)


def test_a_lobe_so_narrow_that_it_looks_like_a_kink():
    cost, truth, start = tones(4096, torch.float32)
    result = minimize(cost, start, FREE, args=(truth,))
    assert result.success.all()
    close(result.fun, -1, 1e-4)


def test_from_a_start_that_breaks_another_bound():
    cost, truth, _ = tones(1024, torch.float64)
    floor, start = NonlinearConstraint(lambda f, gain, t: gain, 2, np.inf), (truth[:20] + 8, torch.ones(20).double())
    result = minimize(
        lambda f, gain, t: cost(f, t) + gain**2, start, (FREE, FREE), args=(truth[:20],), constraints=floor
    )
    assert result.success.all()
    close(result.fun, 3, 1e-6)


def test_from_an_amplitude_of_zero():
    truth = tones(512, torch.float64)[1][:20]
    times, band = (torch.arange(512).double() - 256) / RATE, NonlinearConstraint(lambda f, a, t: f, 0, RATE / 2)

    def misfit(frequency, amplitude, truth):
        return (amplitude * torch.exp(2j * torch.pi * (frequency - truth) * times) - 1).abs().square().mean(1)

    result = minimize(misfit, (truth + 20, 0j * truth), (FREE, ComplexEuclid), args=(truth,), constraints=band)
    assert result.success.all()
    close(result.x[0] - truth, 0, 1e-3)


def test_a_frequency_offset_from_zero_with_no_amplitude():
    offsets, limit = 0.08 * torch.rand(16, 1).double() - 0.04, NonlinearConstraint(lambda w, a, t: a.abs() ** 2, 0, 100)

    def misfit(offset, amplitude, truth):
        return (amplitude * torch.exp(1j * (offset - truth) * torch.arange(32)) - 1).abs().square().sum(1)

    result = minimize(misfit, (0 * offsets, 0j * offsets), (FREE, ComplexEuclid), args=(offsets,), constraints=limit)
    assert result.success.all()
    close(result.x[0], offsets, 1e-7)


def test_the_worse_of_two_tones_a_hertz_apart():
    cost, truth, start = tones(1024, torch.float64)
    result = minimax(lambda f, t: torch.stack([cost(f, t), cost(f, t + 1)], 1), start[:20], FREE, args=(truth[:20],))
    assert result.success.all()
    close(result.x - truth[:20], 0.5, 1e-3)


def test_a_start_on_its_floors_is_feasible_and_no_success_is_worse():
    """About one in a hundred such designs goes outside its floors and comes back in a higher basin."""
    rows, start = normal(200, 2, 8, 6), normal(200, 6).sgn()

    def gains(x, rows):
        return (rows * x[:, None]).sum(2).abs().square()

    def leakage(x, rows):
        return gains(x, rows[:, 0]).sum(1)

    heard = NonlinearConstraint(lambda x, rows: gains(x, rows[:, 1]), gains(start, rows[:, 1]), np.inf)
    result = minimize(leakage, start, ComplexCircle, args=(rows,), constraints=heard, max_iter=200)
    assert result.success.sum() > 180 and (result.fun <= leakage(start, rows) * (1 + 1e-8)).all()
