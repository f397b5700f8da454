"""Constraints whose scale is not that of the point: far away, at the origin, in a deep null or in mixed units."""

import geoopt
import numpy as np
import pytest
import scipy.optimize
import torch
from scipy.optimize import NonlinearConstraint

from mcnn_bridge import Status, minimax, minimize
from tests.solvers.seeded import FLAT, SPHERE, draw, energy
from tests.support import C64, close


@pytest.mark.parametrize("offset", [1e3, 5e6])
def test_a_small_scene_far_from_the_origin(offset):
    disc = NonlinearConstraint(lambda z: energy(z - offset) - 4, -np.inf, 0)
    result = minimize(lambda z: energy(z - offset - 10), offset + draw(1), FLAT, constraints=disc)
    assert result.success
    assert result.fun.item() == pytest.approx(64, rel=1e-5)


@pytest.mark.parametrize(
    ("depth", "dtype", "tol"),
    [(1e-6, torch.complex128, None), (1e-3, torch.complex64, None), (1e-3, torch.complex128, 1e-4)],
)
def test_a_deep_null_and_its_multiplier(depth, dtype, tol):
    wanted, jammer = draw(12), SPHERE.projx(draw(12, seed=1))
    null = NonlinearConstraint(lambda w: torch.vdot(jammer.to(dtype), w).abs() ** 2, -np.inf, depth**2)
    result = minimize(
        lambda w: -torch.vdot(wanted.to(dtype), w).real, draw(12, seed=2).to(dtype), SPHERE, constraints=null, tol=tol
    )
    along = torch.vdot(jammer, wanted).abs().item()
    across = (energy(wanted).item() - along**2) ** 0.5
    assert result.success
    assert null.fun(result.x).item() == pytest.approx(depth**2, rel=2e-3)
    assert result.multipliers[0].item() == pytest.approx((along / depth - across) / 2, rel=2e-3)


def test_a_feasible_start_at_which_nothing_has_a_slope():
    channel = draw(4)
    result = minimize(
        lambda w: -((channel @ w).abs() ** 2), 0 * channel, FLAT, constraints=NonlinearConstraint(energy, -np.inf, 1)
    )
    assert result.success
    torch.testing.assert_close(result.fun, -energy(channel))


@pytest.mark.parametrize("start", [0, 1])
def test_a_linear_program_whose_unknowns_differ_in_size(start):
    """Uplink power control, with gains that spread over 40 dB. Every floor is met with equality."""
    rng = np.random.default_rng(0)
    margins = torch.as_tensor((np.eye(5) - 0.15 * rng.random((8, 5, 5))) * 10 ** rng.uniform(0, 4, (8, 1, 5)))
    limits = [
        NonlinearConstraint(lambda p, a: (a @ p[..., None])[..., 0], 3, np.inf),
        NonlinearConstraint(lambda p, a: p, 0, np.inf),
    ]
    result = minimize(
        lambda p, a: p.sum(-1),
        torch.full((8, 5), start).double(),
        geoopt.Euclidean(1),
        args=(margins,),
        constraints=limits,
    )
    assert result.success.all()
    torch.testing.assert_close(result.fun, 3 * margins.inverse().sum((1, 2)), rtol=1e-7, atol=0)


@pytest.mark.parametrize("bound", [0, 1e-12])
def test_an_answer_at_the_origin_has_its_multipliers(bound, dtype):
    target = torch.tensor([[-2.0, -1], [-0.5, -3], [1, -1]], dtype=dtype.to_real(), requires_grad=True)
    floor = NonlinearConstraint(lambda x, a: x, bound, np.inf)
    result = minimize(
        lambda x, a: energy(x - a), torch.ones_like(target), geoopt.Euclidean(1), args=(target,), constraints=floor
    )
    assert result.success.all()
    torch.testing.assert_close(result.multipliers[0], 2 * target.clamp(max=0), atol=1e-3, rtol=0)
    torch.testing.assert_close(
        torch.autograd.grad(result.x.sum(), target)[0], (target > 0).to(target), atol=1e-3, rtol=0
    )


def test_a_small_entry_beside_a_large_one():
    target = torch.tensor([1e7, -1], dtype=torch.float64)
    result = minimize(
        lambda x: energy(x - target),
        target.abs(),
        geoopt.Euclidean(1),
        constraints=NonlinearConstraint(lambda x: x[1], 0, np.inf),
    )
    assert result.success
    assert result.fun.item() == pytest.approx(1, abs=1e-4)


def test_a_linear_program_in_mixed_units():
    rng, units = np.random.default_rng(0), np.logspace(0, 6, 5)
    rows, limits = rng.normal(size=(4, 15, 5)), 0.5 + rng.random((4, 15))
    prices = -np.einsum("bm,bmn->bn", rng.random((4, 15)), rows)
    within = NonlinearConstraint(lambda x, a, c: (a @ x[..., None])[..., 0], -np.inf, limits)
    result = minimize(
        lambda x, a, c: (c * x).sum(-1),
        np.zeros((4, 5)),
        geoopt.Euclidean(1),
        args=(rows * units, prices * units),
        constraints=within,
    )
    assert result.success.all()
    expected = [
        scipy.optimize.linprog(*each, bounds=(None, None)).fun for each in zip(prices, rows, limits, strict=True)
    ]
    np.testing.assert_allclose(result.fun, expected, rtol=1e-7)


def test_the_multipliers_of_a_stiff_cost_in_single_precision():
    """The distortionless beamformer, with jammers 30 dB above the noise."""
    jammers, steering = 30 * draw(8, 3), draw(8, seed=1)
    least = 1 / torch.vdot(steering, torch.linalg.solve(jammers @ jammers.mH + torch.eye(8), steering)).real
    gain = NonlinearConstraint(lambda w: torch.vdot(steering.cfloat(), w).real, 1, 1)
    result = minimize(lambda w: energy(jammers.cfloat().mH @ w) + energy(w), steering.cfloat(), FLAT, constraints=gain)
    assert result.success
    assert result.multipliers[0].item() == pytest.approx(-2 * least.item(), rel=1e-4)


@pytest.mark.parametrize("kind", ["floors", "ceilings", "box", "worst error"])
def test_straight_terms_whose_answer_is_far_smaller_than_the_start(kind, dtype):
    real, free = dtype.to_real(), geoopt.Euclidean()
    units = torch.logspace(-3, -8, 16, dtype=real) ** (1 if dtype == C64 else 1.7)
    answer, start = units[:, None] * torch.arange(1, 5), torch.ones(16, 4, dtype=real)
    if kind == "worst error":
        result = minimax(lambda p, a: torch.cat([p - 2 * a, -p], 1) / a.repeat(1, 2), start, free, args=(answer,))
    elif kind == "box":
        box = NonlinearConstraint(lambda p: p, 0, answer)
        result = minimize(lambda p: -p.sum(1), start, free, constraints=box)
    else:
        sign = 1 if kind == "floors" else -1
        bound = NonlinearConstraint(lambda p, a: sign * (p - a), 0, np.inf)
        result = minimize(lambda p, a: sign * p.sum(1), start, free, args=(answer,), constraints=bound)
    assert result.success.all()
    close(result.x / answer, 1, 2e-5 if dtype == C64 else 1e-8)


def test_an_answer_at_the_origin_of_terms_that_round_coarsely(dtype):
    a, shift = torch.rand(20, 3, 3).to(real := dtype.to_real()) + torch.eye(3), torch.rand(20, 3, 1).to(real)
    bound = NonlinearConstraint(lambda p, a, c: (a @ (p + c) - (a * c.mT).flip(2).sum(2, True))[..., 0], 0, np.inf)
    start, free = torch.ones_like(shift), geoopt.Euclidean()
    result = minimize(
        lambda p, a, c: (a @ p).sum((1, 2)), start, free, args=(a, shift), constraints=bound, max_iter=500
    )
    # In single precision a quarter of these stall, as the manual says.
    assert result.success.float().mean() >= (0.5 if dtype == C64 else 1) and Status.INFEASIBLE not in result.status
    close(result.x[result.success], 0, 1e-5 if dtype == C64 else 1e-11)


def test_running_out_of_steps_outside_says_so():
    bound = NonlinearConstraint(lambda x: x.abs().square(), 0, 0.1)
    result = minimize(lambda x: x[0].real, draw(6), SPHERE, constraints=bound, max_iter=3)
    assert result.status == Status.MAX_ITER and "before any feasible point" in result.message


def test_an_answer_far_larger_than_the_start_is_not_infinity():
    target = 1e14 * draw(3)
    ball = NonlinearConstraint(energy, -np.inf, energy(target).item() / 4)
    result = minimize(lambda x: energy(x - target), draw(3, seed=1), FLAT, constraints=ball)
    assert result.success
    close(result.x / target, 0.5, 1e-7)


def test_a_pole_at_the_origin_that_the_start_does_not_feel(dtype):
    unit = 1e-7 if dtype == C64 else 1e-10
    bound = NonlinearConstraint(lambda p: p.pow(-2).sum(), -np.inf, 9 / unit**2)
    result = minimize(lambda p: p @ p, torch.ones(3, dtype=dtype.to_real()), geoopt.Euclidean(), constraints=bound)
    assert result.success
    close(result.fun / unit**2, 1, 1e-5)


def test_a_constrained_cost_may_refuse_the_origin():
    def cost(p):
        if not p.any():
            raise ValueError("no power")
        return p.sum()

    floor = NonlinearConstraint(lambda p: p, 1e-5, np.inf)
    close(minimize(cost, np.ones(3), geoopt.Euclidean(), constraints=floor).x / 1e-5, 1, 1e-8)


def test_the_centre_of_a_symmetric_set_is_the_origin():
    points = torch.randn(8, 5, 3, dtype=torch.float64)
    points = torch.cat([points, -points], 1)
    result = minimax(
        lambda x, a: (x - a).square().sum(2), torch.ones(8, 1, 3).double(), geoopt.Euclidean(), args=(points,)
    )
    assert result.success.all()
    close(result.fun, points.square().sum(2).amax(1), 1e-9)


@pytest.mark.parametrize(("lower", "start"), [(1, 0), (1, 100), (-np.inf, 1)])
def test_a_linear_program_that_is_unbounded_along_a_ray(lower, start):
    ray = NonlinearConstraint(lambda p: p[0] - p[1], lower, 1)
    result = minimize(lambda p: p[1] / 2 - p[0], np.full(4, float(start)), geoopt.Euclidean(), constraints=ray)
    assert result.status == Status.NOT_FINITE and "infinity" in result.message
