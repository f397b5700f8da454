"""Problems on which a small gradient proves nothing. The strong methods solve them, and no method claims wrongly."""

import math

import geoopt
import numpy as np
import pytest
import torch

import mcnn_bridge as mcnn
from comparisons.mgh_problems import PROBLEMS, is_minimum
from mcnn_bridge import Status
from mcnn_bridge.solvers import METHODS
from tests.support import C64, C128, array, close, energy, normal, plain

SPHERE, STIEFEL, EUCLID = mcnn.ComplexSphere(ndim=1), mcnn.ComplexStiefel(), mcnn.ComplexEuclid()
STRONG = ("lbfgs", "trust-regions")


@pytest.fixture(params=METHODS)
def method(request):
    return request.param


def solve(cost, x0, manifold, method, reachable=True, **options):
    """The result, which must be a success for a strong method. The others would only use up more steps."""
    result = mcnn.minimize(cost, x0, manifold, method=method, max_iter=2000 if method in STRONG else 300, **options)
    assert result.success or not (reachable and method in STRONG), result.message
    return result


@pytest.mark.parametrize(("weight", "dtype"), [(1e6, C64), (1e9, C128), (1e12, C128), (1e9, C64), (1e12, C64)])
def test_a_penalty_does_not_hide_the_objective(method, weight, dtype):
    g, h = normal(2, 16, dtype=dtype)

    def cost(x):
        return weight * (g @ x).abs() ** 2 - (h @ x).abs() ** 2

    result = solve(cost, torch.ones_like(g), SPHERE, method, reachable=weight < 1 / torch.finfo(dtype).eps)
    if result.success:
        close(-result.fun, energy(h) - torch.vdot(g, h).abs() ** 2 / energy(g), 1e-4 if dtype == C64 else 1e-8)
    else:
        assert "max_iter" in result.message or "ill-conditioned" in result.message


@pytest.mark.parametrize("tol", [1e-3, 1e-4])
def test_a_loose_tolerance_does_not_hide_it_either(tol):
    g, h = normal(2, 30, 16)

    def cost(x, g, h):
        return 1e6 * (g * x).sum(1).abs() ** 2 - (h * x).sum(1).abs() ** 2

    result = mcnn.minimize(cost, torch.ones_like(g), SPHERE, args=(g, h), tol=tol)
    assert result.success.all()
    close(-result.fun, h.norm(dim=1) ** 2 - (g.conj() * h).sum(1).abs() ** 2 / g.norm(dim=1) ** 2, 1e-2)


@pytest.mark.parametrize("method", STRONG)
def test_saddles_of_high_order_or_in_a_small_unit(method, dtype):
    unit, qubits = 1e-3 if dtype == C64 else 1e-6, torch.tensor([[1, 0]] * 6, dtype=dtype)
    for cost, start, manifold, least in (
        (lambda z: energy(z[0] / unit - 1) + energy(z[1] ** 2 + 1), torch.zeros(2, dtype=dtype), EUCLID, 0),
        (lambda x: (x**3 + x**4).sum(), torch.zeros(1, dtype=dtype.to_real()), geoopt.Euclidean(), -27 / 256),
        (lambda x: (x**4 - x**3).sum(), torch.zeros(1, dtype=dtype.to_real()), geoopt.Euclidean(), -27 / 256),
        (lambda z: energy(z**8 - 1), torch.zeros(1, dtype=dtype), EUCLID, 0),
        (lambda x: 1 - energy(x[:, 1].prod()), qubits, SPHERE, 0),
    ):
        close(solve(cost, start, manifold, method).fun, least, 1e-5)


def test_an_unbounded_cost_is_named():
    assert "bounded below" in mcnn.minimize(lambda x: x.real.sum(), normal(3), EUCLID).message


def test_a_polynomial_fit(method):
    t = torch.linspace(0, 1, 50, dtype=torch.float64)
    a, b = (t[:, None] ** torch.arange(10)).to(C128), torch.exp(6j * t)
    result = solve(lambda x: energy(a @ x - b), torch.zeros(10, dtype=C128), EUCLID, method)
    assert not result.success or result.fun < (1 + 1e-6) * np.linalg.lstsq(array(a), array(b))[1][0]


@pytest.mark.parametrize("n", [2, 8])
@pytest.mark.parametrize("expanded", [False, True])
def test_a_rotated_quadratic_of_condition_1e10(method, n, expanded):
    basis, truth = plain(STIEFEL.random(n, n, dtype=C128)), normal(n)
    a = basis * torch.logspace(0, 10, n, dtype=torch.float64) @ basis.mH

    def cost(x):
        return torch.vdot(x, a @ (x - 2 * truth)).real if expanded else torch.vdot(x - truth, a @ (x - truth)).real

    result = solve(cost, 0 * truth, EUCLID, method)
    assert not result.success or (result.x - truth).norm() < 1e-2


def test_a_tone_in_physical_units(method):
    t = torch.linspace(0, 1e-7, 200)
    y = 2 * torch.cos(2 * math.pi * 2.4026e9 * t.double() + 0.3).float()

    def cost(p):
        return (p[0] * torch.cos(2 * math.pi * p[1] * t + p[2]) - y).square().mean()

    result = solve(cost, torch.tensor([1, 2.4024e9, 0]), geoopt.Euclidean(), method)
    assert not result.success or (abs(result.x[0] - 2) < 1e-2 and abs(result.x[1] - 2.4026e9) < 5e4)


def test_a_stiff_entry_does_not_excuse_a_soft_one(method, dtype):
    x, truth = 10 * normal(500, dtype=dtype), torch.tensor([1, -1e-3, 1e-7], dtype=dtype)
    stiffness = torch.logspace(0, 6, 4, dtype=dtype.to_real())
    basis = torch.stack([x * x.abs() ** power for power in (0, 2, 4)], 1)
    for cost, start, answer in (
        (lambda z: energy(basis @ (z - truth)), truth.new_tensor([0.5, 0, 0]), truth),
        (lambda z: (stiffness * (z - 1 - 1j).abs().square()).sum(), normal(4, dtype=dtype), 1 + 1j),
    ):
        if (result := solve(cost, start, EUCLID, method)).success:
            close(result.x / answer, 1, 1e-5 if dtype == C128 else 2e-2)


@pytest.mark.parametrize("options", [{}, {"tol": 1e-5}, {"gtol": 1e-4}], ids=str)
def test_symmetry_does_not_hold_it_on_a_saddle(method, dtype, options):
    target, lags = torch.tensor([[1, 2], [0.5, -1]], dtype=dtype), torch.arange(4)
    toeplitz = (0.5 ** (lags - lags[:, None]).abs()).to(dtype)
    for cost, start, manifold, least in (
        (lambda x: energy(x - target), torch.eye(2), STIEFEL, np.square(np.linalg.svd(array(target))[1] - 1).sum()),
        (lambda z: energy(z * z + 1), torch.tensor(0.5), EUCLID, 0),
        (lambda x: torch.vdot(x, toeplitz @ x).real, torch.ones(4), SPHERE, np.linalg.eigvalsh(array(toeplitz))[0]),
    ):
        result = mcnn.minimize(cost, start.to(dtype), manifold, method=method, **options)
        assert result.success
        close(result.fun, least, 1e-5)
        assert result.history.diff().max() < 1e-5 and len(result.history) == result.nit + 1


@pytest.mark.parametrize("batch", [(), (3,)])
def test_a_random_cost_is_named(method, batch, dtype):
    a, b = normal(30, 5, dtype=dtype), normal(30, dtype=dtype)

    def cost(x):
        return torch.nn.functional.dropout((x @ a.T - b).abs().square(), 0.2).sum(-1)

    result = mcnn.minimize(cost, torch.zeros(*batch, 5, dtype=dtype), EUCLID, method=method)
    assert not np.any(array(result.success)) and "random cost" in result.message


@pytest.mark.parametrize("method", STRONG)
@pytest.mark.parametrize("kind", ["l1", "max"])
def test_a_kink_is_named_soon(method, kind):
    a, b = normal(30, 10), normal(30)
    cost, manifold = {
        "l1": (lambda x: energy(a @ x - b) + 8 * x.abs().sum(), EUCLID),
        "max": (lambda x: (a @ x).abs().square().max(), SPHERE),
    }[kind]
    results = [mcnn.minimize(cost, normal(10), manifold, method=method) for _ in range(3)]
    for result in results:
        assert result.status == Status.STALLED and "kink" in result.message and "minimax" in result.message
    # Which review first sees the kink depends on rounding.
    assert np.median(counts := [each.nfev for each in results]) < 1000 and max(counts) < 1500


def test_data_in_double_are_not_rounded_to_the_start(method):
    times = torch.tensor([1e7, 1e7 + 1], dtype=torch.float64) + 0.25
    gain, y = torch.ones(1, 1, dtype=C64), torch.exp(2j * times)

    def cost(x, times, y):
        return energy((gain @ x) * torch.exp(2j * times) - y)

    result = mcnn.minimize(cost, torch.zeros(1, dtype=C64), EUCLID, args=(times, y), method=method)
    assert result.success and result.x.dtype == C64
    close(result.x, 1)


@pytest.mark.cpu_only
@pytest.mark.parametrize("method", STRONG)
@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.sweep
def test_more_garbow_and_hillstrom(name, method):
    result = solve(PROBLEMS[name].cost, np.array(PROBLEMS[name].start, float), geoopt.Euclidean(), method)
    assert is_minimum(name, result.fun)


def retrieval(count):
    """Phase retrieval from starts near the truth. Its cost ignores the global phase, and is zero at the answer."""
    a, truth = normal(count, 48, 6) / 3, normal(count, 6, 1)

    def misfit(x, a, truth):
        return ((a @ x).abs().square() - (a @ truth).abs().square()).square().sum((1, 2))

    return misfit, 1j * truth + 0.2 * normal(count, 6, 1), (a, truth)


@pytest.mark.parametrize("tol", [None, 1e-7])
def test_a_free_global_phase_needs_no_third_descent(tol):
    misfit, x0, args = retrieval(20)
    result = mcnn.minimize(misfit, x0, EUCLID, args=args, tol=tol)
    close(result.x @ result.x.mH, args[1] @ args[1].mH, 1e-5)
    assert result.success.all() and result.nfev.median() < 2.8 * result.nit.median()


@pytest.mark.parametrize("tol", [None, 1e-7])
@pytest.mark.parametrize("weight", [1e-3, 1e-9])
def test_a_global_phase_that_the_cost_barely_feels_is_not_free(weight, tol):
    misfit, x0, args = retrieval(20)

    def cost(x, a, truth):
        return misfit(x, a, truth) + weight * (x - truth).abs().square().sum((1, 2))

    result = mcnn.minimize(cost, x0, EUCLID, args=args, tol=tol, max_iter=500)
    assert (result.fun[result.success] < weight / 10).all()
    # The curved valley of a lighter weight takes more than max_iter steps.
    assert result.success.all() or weight < 1e-3


@pytest.mark.parametrize("tol", [1e-6, 1e-4, 1e-3, 1e-2])
def test_a_shallow_saddle_is_left_at_a_loose_tolerance(tol, dtype):
    target, depth = normal(50, 3, dtype=dtype), torch.logspace(-4, -1, 50, dtype=dtype.to_real())

    def cost(x, target, depth):
        return (x - target)[:, 1:].abs().square().sum(-1) + depth * (1 + (x[:, 0].abs().square() - 1) ** 2)

    x0 = normal(50, 3, dtype=dtype) * torch.tensor([0, 1, 1])
    result = mcnn.minimize(cost, x0, EUCLID, args=(target, depth), tol=tol)
    assert result.success.all() and (result.fun < 1.2 * depth).all()


def test_a_hidden_phase_is_seldom_missed_at_a_loose_tolerance():
    # A random move that has 4e-4 of its length along the phase, as one in a thousand does, still shows it.
    target = normal(4000, 2)

    def cost(x, target):
        outer = x[:, :, None] * x[:, None].conj() - target[:, :, None] * target[:, None].conj()
        return outer.abs().square().sum((1, 2)) + 1e-9 * (1 - (x * target.conj()).sum(-1).sgn().real)

    result = mcnn.minimize(cost, 1j * target + normal(4000, 2) / 20, EUCLID, args=(target,), tol=2e-6, max_iter=25)
    assert result.nit.min() > 3 and (result.fun[result.success] < 1e-10).all()


def test_a_cost_with_a_small_difference_of_large_terms():
    """At an SINR of 40 dB, the interference as all that is heard less the signal has lost four digits."""

    def solve(interference):
        def cost(precoder, channel):
            own = (heard := (channel @ precoder).abs().square()).diagonal(0, -2, -1)
            return -(own / (interference(heard, own) + 1e-4)).log().sum(-1)

        return mcnn.minimize(cost, channels.mH, mcnn.ComplexSphere(), args=(channels,))

    channels = normal(5, 4, 6)
    result = solve(lambda heard, own: heard.sum(-1) - own)
    assert result.success.all()
    close(result.fun, solve(lambda heard, own: (heard * (1 - torch.eye(4))).sum(-1)).fun, 1e-9)


@pytest.mark.parametrize(("size", "weight"), [(3, 0.3), (100, 0.3), (100, 0.03)])
def test_a_detached_term_is_no_success(size, weight, dtype):
    def cost(x, target):
        return (x - target).abs().square().sum(1) + weight * x.detach().abs().square().sum(1)

    start, target = normal(2, 40, size, dtype=dtype)
    result = mcnn.minimize(cost, start, mcnn.ComplexEuclid, args=(target,))
    assert not result.success.any() and "check_gradient" in result.message


def test_a_loss_that_rounds_to_zero_at_the_origin_lacks_no_term(dtype):
    a, start = normal(200, 20, 2, dtype=dtype), normal(200, 2, 1, dtype=dtype) / 2
    result = mcnn.minimize(lambda x, a: (1 + (a @ x).abs().square()).log().sum((1, 2)), start, EUCLID, args=(a,))
    assert result.success.all() and result.nfev.double().mean() < 50


@pytest.mark.parametrize("tol", [None, 1e-4])
def test_a_ridge_fit_whose_data_are_detached_is_no_success_at_the_origin(tol, dtype):
    def cost(x, a, y):
        return (a @ x - y).abs().square().sum((1, 2)).detach() + x.abs().square().sum((1, 2))

    a, start, truth = normal(20, 30, 6, dtype=dtype), *normal(2, 20, 6, 1, dtype=dtype)
    assert not mcnn.minimize(cost, start, mcnn.ComplexEuclid, args=(a, a @ truth), tol=tol).success.any()
