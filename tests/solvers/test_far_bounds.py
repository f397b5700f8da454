"""Plain programs whose bounds lie at another scale than the start, against closed forms and SciPy's linprog."""

import geoopt
import numpy as np
import pytest
import torch
from scipy.optimize import NonlinearConstraint, linprog

from mcnn_bridge import ComplexCircle, ComplexEuclid, Status, minimax, minimize
from tests.support import C64, close, normal

FREE, FLAT = geoopt.Euclidean(), ComplexEuclid()
POSITIVE = NonlinearConstraint(lambda p, *data: p, 0, np.inf)


def times(a, x):
    return (a * x[:, None]).sum(2)


def power(w, *data):
    return w.abs().square().sum(1)


def test_bounded_linear_programs_do_not_run_away(dtype):
    rng = np.random.default_rng(2)
    drawn = zip(rng.normal(size=(40, 12)), rng.normal(size=(40, 20, 12)), 0.1 + rng.random((40, 20)), strict=True)
    bounded = [(*each, least) for each in drawn if (least := linprog(*each).fun) is not None]
    *data, least = (torch.as_tensor(np.array(each)).to(dtype.to_real()) for each in zip(*bounded, strict=True))
    rows = NonlinearConstraint(lambda x, c, a, b: times(a, x) - b, -np.inf, 0)
    start = torch.ones_like(data[0])
    result = minimize(lambda x, c, a, b: (c * x).sum(1), start, FREE, args=data, constraints=[rows, POSITIVE])
    assert result.success.all()
    close((result.fun - least) / (1 - least), 0, 1e-4 if dtype == C64 else 1e-7)


def test_an_unbounded_linear_program_from_a_feasible_start():
    slanted = NonlinearConstraint(lambda x: torch.stack([x[0] - 2 * x[1], x[1] - 1.1 * x[0] + x[2]]), -np.inf, 1)
    result = minimize(lambda x: -x[0] - 3 * x[1], np.zeros(3), FREE, constraints=[slanted, POSITIVE])
    assert result.status == Status.NOT_FINITE and result.nit < 1000


def test_a_cost_that_falls_to_overflow_inside_its_bounds():
    prices = 0.1 + torch.rand(20, 5)
    result = minimize(lambda x, c: -(c * x).sum(1), torch.ones(20, 5), FREE, args=(prices,), constraints=POSITIVE)
    assert "20 of 20 went off towards infinity" in result.message and result.nfev.max() < 200


def test_least_power_for_a_floor_far_below_the_start(dtype):
    floors, channel = torch.logspace(-2, -12, 6, dtype=dtype.to_real()), normal(6, 5, dtype=dtype)
    heard = NonlinearConstraint(lambda w, h: (w * h).sum(1).abs().square(), floors, np.inf)
    result = minimize(power, torch.ones_like(channel), FLAT, args=(channel,), constraints=heard, max_iter=200)
    assert result.success.all()
    close(result.fun * power(channel) / floors, 1, 1e-4 if dtype == C64 else 1e-8)


def test_most_gain_within_a_budget_far_above_the_start(dtype):
    channel = normal(4, 5, dtype=dtype)
    budget, start = NonlinearConstraint(lambda w, h: power(w) - 1e12, -np.inf, 0), torch.ones_like(channel)
    result = minimize(
        lambda w, h: -(w * h).sum(1).abs().square(), start, FLAT, args=(channel,), constraints=budget, max_iter=200
    )
    assert result.success.all()
    close(result.fun / power(channel) / 1e12, -1, 1e-4 if dtype == C64 else 1e-8)


def test_a_first_step_does_not_cross_the_pole_of_an_sinr():
    gains, noise = 0.08 * torch.rand(60, 5, 5).double() * (1 - torch.eye(5)), 1e-3 * (0.3 + torch.rand(60, 5).double())
    floors = [NonlinearConstraint(lambda p, g, n: p / (times(g, p) + n), 2, np.inf), POSITIVE]
    start = torch.ones_like(noise)
    result = minimize(lambda p, g, n: p.sum(1), start, FREE, args=(gains, noise), constraints=floors, max_iter=300)
    assert result.success.all()
    close(result.x / torch.linalg.solve(torch.eye(5) - 2 * gains, 2 * noise), 1, 1e-7)


@pytest.mark.parametrize("size", [1e3, 1e9])
def test_floors_whose_size_hides_the_start_in_its_rounding(size, dtype):
    floors = size * (0.5 + torch.rand(4, 3)).to(dtype.to_real())
    above, start = NonlinearConstraint(lambda x, n: x - n, 0, np.inf), torch.ones_like(floors)
    result = minimize(lambda x, n: x.sum(1), start, FREE, args=(floors,), constraints=[above, POSITIVE], max_iter=200)
    assert result.success.all()
    close(result.x / floors, 1, 1e-4 if dtype == C64 else 1e-8)


def test_floors_far_above_unknowns_in_decibels():
    gains = 0.3 + torch.rand(12, 5)
    floors = NonlinearConstraint(lambda u, g: g * 10 ** (u / 10) - 1e4, 0, np.inf)
    result = minimize(
        lambda u, g: (10 ** (u / 10)).sum(1), 0 * gains, FREE, args=(gains,), constraints=floors, max_iter=300
    )
    assert result.success.all()
    close(result.fun / (1e4 / gains).sum(1), 1, 1e-4)


@pytest.mark.parametrize("start", ["zeros", "a channel far off"])
def test_water_filling_in_log_powers(start):
    """Such a logarithm must neither excuse the others' violation nor stay where the cost ignores it."""
    gains, x0 = 30 * (0.5 + torch.randn(10, 6).double() ** 2), torch.zeros(10, 6).double()
    x0[:, 0] = 0 if start == "zeros" else -5e3
    budget = NonlinearConstraint(lambda x, g: x.exp().sum(1), -np.inf, 1)
    result = minimize(
        lambda x, g: -(g * x.exp()).log1p().sum(1), x0, FREE, args=(gains,), constraints=budget, max_iter=200
    )
    assert result.success.all()
    close(result.fun, -(gains * (1 + gains.reciprocal().sum(1, keepdim=True)) / 6).log().sum(1), 1e-7)


def test_the_least_power_for_a_sum_rate_does_not_creep_along_the_walls():
    noise = 10 ** (2 * torch.rand(100, 6) + 3 * torch.rand(100, 1)).double()
    # The water's level gives the rate, and is the answer for it.
    powers = (noise.amin(1, keepdim=True) * (3 + 10 * torch.rand(100, 1)) - noise).relu()
    rate = NonlinearConstraint(lambda p, n: (p / n).log1p().sum(1), (powers / noise).log1p().sum(1), np.inf)
    result = minimize(lambda p, n: p.sum(1), 0 * noise, FREE, args=(noise,), constraints=[rate, POSITIVE], max_iter=300)
    assert result.success.all() and result.nfev.max() < 1000
    close(result.fun / powers.sum(1), 1, 1e-7)


def test_units_from_beside_a_pole_freeze_no_entry():
    """Some of these steps cross the pole at 0 and fail, but none that returns from it may stop short."""
    weights, budgets = 10 ** (-2 * torch.rand(60, 6)), 10 ** (-1 - 3 * torch.rand(60))
    limits = [NonlinearConstraint(lambda p, w: p.sum(1), -np.inf, budgets), POSITIVE]
    result = minimize(
        lambda p, w: (w / p).sum(1), torch.ones(60, 6), FREE, args=(weights,), constraints=limits, max_iter=600
    )
    assert result.success.sum() >= 54
    close((result.fun * budgets / weights.sqrt().sum(1) ** 2)[result.success], 1, 1e-4)


def test_a_loss_that_is_least_at_the_origin_is_not_chased_there():
    a, start = torch.randn(20, 10, 5), torch.randn(20, 5)
    result = minimize(lambda x, a: power(times(a, x)), start, FREE, args=(a,), constraints=POSITIVE, max_iter=300)
    assert result.success.all() and result.nfev.max() < 600
    close(result.x, 0, 1e-5)


def test_the_least_norm_above_a_floor_that_the_start_rounds_away():
    floor = NonlinearConstraint(lambda x: x.sum(1), 5e-8, np.inf)
    result = minimize(power, torch.rand(8, 5), FREE, constraints=floor, max_iter=200)
    assert result.success.all()
    close(result.x / 1e-8, 1, 1e-3)


def test_the_fairest_split_in_log_powers():
    gains, budget = 1 + torch.rand(24, 5).double(), NonlinearConstraint(lambda x, g: x.exp().sum(1), -np.inf, 3e3)
    result = minimax(lambda x, g: -g * x.exp(), 0 * gains, FREE, args=(gains,), constraints=budget, max_iter=600)
    assert result.success.all()
    close(result.fun * gains.reciprocal().sum(1), -3e3, 1e-6)


def test_phases_that_only_a_small_floor_depends_on():
    paths, manifolds = normal(6, 5, dtype=C64), (ComplexCircle(), FLAT)
    heard = NonlinearConstraint(lambda p, w, h: (w * p * h).sum(1).abs().square(), 1e-12, np.inf)
    start = torch.ones_like(paths), torch.ones_like(paths[:, :1])
    result = minimize(lambda p, w, h: power(w), start, manifolds, args=(paths,), constraints=heard, max_iter=400)
    assert result.success.all()
    close(result.fun * paths.abs().sum(1) ** 2 / 1e-12, 1, 1e-4)


def test_a_rate_that_rounds_to_zero_at_the_start():
    channel = 1e-6 * normal(4, 5, dtype=C64)
    rate = NonlinearConstraint(lambda w, h: torch.log2(1 + (w * h).sum(1).abs().square()), 3, np.inf)
    result = minimize(power, torch.ones_like(channel), FLAT, args=(channel,), constraints=rate)
    assert result.success.all()
    close(result.fun * power(channel), 7, 1e-3)


def test_a_ball_far_smaller_than_the_start():
    prices = torch.randn(30, 5)
    ball, start = NonlinearConstraint(power, -np.inf, 1e-14), torch.ones_like(prices)
    result = minimize(lambda x, c: (c * x).sum(1), start, FREE, args=(prices,), constraints=ball)
    assert result.success.all()
    close(result.fun / prices.norm(dim=1) / 1e-7, -1, 1e-4)


def test_an_old_multiplier_does_not_drive_the_point_on_to_the_origin():
    gains = torch.randn(30, 5)
    ball, start = NonlinearConstraint(power, -np.inf, 1e-6), torch.ones_like(gains)
    result = minimize(lambda x, g: -((g * x).sum(1) ** 4), start, FREE, args=(gains,), constraints=ball, max_iter=500)
    assert result.success.all()
    close(result.fun / power(gains) ** 2 / 1e-12, -1, 1e-4)


@pytest.mark.parametrize("utility", [torch.clone, torch.log1p])
def test_the_fairest_split_of_a_tiny_budget(utility):
    gains, squared = 1e10 * (0.5 + torch.rand(10, 4).double()), 1 + (utility is torch.log1p)
    budget = NonlinearConstraint(lambda x, g: (x**squared).sum(1), -np.inf, 1e-10)
    limits, start = [budget, POSITIVE][: 3 - squared], torch.ones_like(gains)
    result = minimax(
        lambda x, g: -utility(g * x**squared), start, FREE, args=(gains,), constraints=limits, max_iter=180
    )
    assert result.success.all()
    close(-result.fun, utility(1e-10 / gains.reciprocal().sum(1)), 1e-8)


@pytest.mark.parametrize("start", [1, 1e-8])
def test_a_box_so_small_that_the_cost_hardly_changes_in_it(start, dtype):
    targets, box = torch.randn(30, 4).to(dtype.to_real()), NonlinearConstraint(lambda x, t: x, -1e-8, 1e-8)
    x0 = torch.full_like(targets, start)
    result = minimize(lambda x, t: power(x - t), x0, FREE, args=(targets,), constraints=box, max_iter=300)
    assert result.success.all()
    close(result.x / 1e-8, targets.sign(), 1e-4)


def test_a_problem_that_crawls_does_not_keep_the_others_waiting():
    """The first follows a narrow, winding valley until the callback stops the run."""
    calls = []

    def cost(x, stiffness):
        calls.append(len(x))
        return (1 - x[:, 0]).square() + stiffness * (x[:, 1] - (5 * x[:, 0]).sin()).square()

    stiffness, start = torch.tensor([1e8, 1, 1]).double(), torch.full((3, 2), -3.0).double()
    roof = NonlinearConstraint(lambda x, s: x[:, 0], -np.inf, 0.5)
    result = minimize(cost, start, FREE, args=(stiffness,), constraints=roof, callback=lambda _: len(calls) > 1500)
    assert result.status.tolist() == [Status.STOPPED, Status.CONVERGED, Status.CONVERGED]


def test_straight_terms_are_not_taken_to_blow_up():
    """Of so many, some have almost no slope along the directions that are tried."""
    rows = torch.randn(4, 50_000, 4).double()
    inside = NonlinearConstraint(lambda x, a: times(a, x), -np.inf, 1e3)
    result = minimize(lambda x, a: power(x - 1), 2 * torch.ones(4, 4).double(), FREE, args=(rows,), constraints=inside)
    assert result.success.all() and result.nfev.max() < 80
