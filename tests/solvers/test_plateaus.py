"""Fitting decays, where a long step can throw the rate so far that the cost ignores it."""

import geoopt
import numpy as np
import pytest
import torch
from scipy.optimize import curve_fit

from mcnn_bridge import minimax, minimize
from tests.support import array, close

FREE = geoopt.Euclidean()


def decays(count, real):
    """Their misfit, and each one's true amplitude and rate."""
    times = torch.linspace(0, 5, 40, dtype=real)

    def misfit(amplitude, rate, truth):
        return amplitude * torch.exp(-rate * times) - truth[:, :1] * torch.exp(-truth[:, 1:] * times)

    return misfit, torch.stack([10 ** (3 + 3 * torch.rand(count)), 0.5 + 1.5 * torch.rand(count)], 1).to(real)


@pytest.mark.parametrize("factors", [1, 2])
def test_least_squares(factors, dtype):
    misfit, truth = decays(200, dtype.to_real())

    def cost(*given):
        return misfit(*torch.cat(given[:-1], 1).split(1, 1), given[-1]).square().sum(1)

    result = minimize(cost, torch.ones_like(truth).chunk(factors, 1), (FREE,) * factors, args=(truth,))
    assert result.success.all() and result.nfev.max() < 1500
    close(torch.cat(result.x, 1) / truth, 1, 1e-4)


def test_a_second_descent_that_strays_into_an_endless_valley_is_given_up():
    """Beside a rate of 4, its move is as large as an amplitude of 15 mV. In the valley the decay turns into a line."""
    times = torch.linspace(0, 1, 40).double()
    data = 0.01 * (1.5 * torch.exp(-4 * times) + 0.1 + 0.02 * torch.randn(10, 40).double())

    def misfit(x, data):
        return (x[:, :1] * torch.exp(-x[:, 1:2] * times) + x[:, 2:] - data).square().sum(1)

    result = minimize(misfit, torch.tensor([[0.01, 1, 0]] * 10).double(), FREE, args=(data,), max_iter=200)
    assert result.success.all()
    for found, each in zip(result.x, data, strict=True):
        fitted = curve_fit(lambda t, a, k, c: a * np.exp(-k * t) + c, array(times), array(each), (0.015, 4, 0.001))[0]
        close(array(found) / fitted, 1, 1e-4)


def test_a_worst_case_fit_has_no_false_success():
    """On the plateau the amplitude is ignored too, within limits. The few that stall say so."""
    misfit, truth = decays(30, torch.float64)

    def costs(*given):
        return torch.cat([misfit(*given), -misfit(*given)], 1)

    result = minimax(costs, (0 * truth).chunk(2, 1), (FREE, FREE), args=(truth,), max_iter=300)
    assert result.success.sum() >= 24
    close((torch.cat(result.x, 1) / truth)[result.success], 1, 1e-6)
