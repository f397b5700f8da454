"""Each method is what its name says: its steps, its order of convergence, and what it costs."""

import itertools
import time

import geoopt
import numpy as np
import pymanopt
import pytest
import torch

import mcnn_bridge as mcnn
from mcnn_bridge import Status
from mcnn_bridge.solvers import (
    LBFGS,
    METHODS,
    BarzilaiBorwein,
    ConjugateGradient,
    SteepestDescent,
    TrustRegions,
)
from tests.support import C128, array, close, energy, normal, plain

SPHERE, CIRCLE, EUCLID = mcnn.ComplexSphere(ndim=1), mcnn.ComplexCircle(), mcnn.ComplexEuclid()


def hermitian(values):
    basis = plain(mcnn.ComplexStiefel().random(len(values), len(values), dtype=C128))
    return basis * torch.as_tensor(values, dtype=torch.float64) @ basis.mH


def form(a):
    return lambda x: torch.vdot(x, a @ x).real


def path(cost, x0, manifold, **options):
    """The result at each accepted step, beginning with the start."""
    steps = [mcnn.minimize(cost, x0, manifold, max_iter=0)]

    def callback(result):
        if result.nit == len(steps):
            steps.append(result)

    mcnn.minimize(cost, x0, manifold, callback=callback, **options)
    return steps


def test_steepest_descent_follows_the_gradient_and_meets_armijo_s_condition():
    paths = normal(6)

    def cost(x):
        return -energy(3 + paths @ x)

    steps = path(cost, normal(6), CIRCLE, method="steepest-descent", max_iter=8)
    assert len(steps) == 9
    for before, after in itertools.pairwise(steps):
        gradient = CIRCLE.proju(before.x, -2 * (3 + paths @ before.x) * paths.conj())
        lengths = ((1 - after.x / (after.x * before.x.conj()).real / before.x) * before.x / gradient).real
        close(lengths / lengths[0], 1, 1e-8)
        assert lengths[0] > 0 and after.fun <= before.fun - 1e-4 * lengths[0] * energy(gradient)


def test_conjugate_gradient_transports_its_direction():
    a = hermitian(np.linspace(1, 9, 5))
    points = [each.x for each in path(form(a), normal(5), SPHERE, method=ConjugateGradient("fletcher-reeves"))[:5]]
    direction, before = 0 * points[0], 1
    for x, y in itertools.pairwise(points):
        gradient, step = SPHERE.proju(x, 2 * a @ x), y / torch.vdot(x, y).real - x
        direction, before = energy(gradient) / before * SPHERE.proju(x, direction) - gradient, energy(gradient)
        close(step / step.norm(), direction / direction.norm(), 1e-9)


@pytest.mark.parametrize("beta", ["hestenes-stiefel", "polak-ribiere", "fletcher-reeves", "dai-yuan"])
def test_conjugate_gradient_ends_after_as_many_steps_as_there_are_eigenvalues(beta):
    a, truth = hermitian([1, 1, 7, 7, 30, 30, 100, 100]), normal(8)
    method = ConjugateGradient(beta, c2=1e-3)
    close(path(lambda x: form(a)(x - truth), 0 * truth + 1, EUCLID, method=method)[4].x, truth, 1e-7)


@pytest.mark.parametrize(
    ("ours", "theirs"), [("steepest-descent", "SteepestDescent"), ("conjugate-gradient", "ConjugateGradient")]
)
@pytest.mark.cpu_only
def test_iteration_counts_are_near_pymanopt_s(ours, theirs):
    reference, ratios = mcnn.to_pymanopt(SPHERE, (20,)), []
    for _ in range(8):
        a, x0 = hermitian(np.linspace(1, 20, 20)), plain(SPHERE.random(20, dtype=C128))
        declare = pymanopt.function.numpy(reference)
        problem = pymanopt.Problem(
            reference,
            declare(lambda x, a=a: np.vdot(x, array(a) @ x).real),
            euclidean_gradient=declare(lambda x, a=a: 2 * array(a) @ x),
        )
        solver = getattr(pymanopt.optimizers, theirs)(min_gradient_norm=1e-5, verbosity=0)
        result = mcnn.minimize(form(a), x0, SPHERE, method=ours, gtol=1e-5)
        ratios.append(result.nit / solver.run(problem, initial_point=array(x0)).iterations)
    assert 0.7 < np.median(ratios) < 1.4


def test_trust_regions_converge_quadratically_and_never_rise():
    a = hermitian(np.linspace(10, 20, 12))
    for _ in range(5):
        steps = path(form(a), normal(12), SPHERE, method=TrustRegions(radius=30))
        assert all(after.fun <= before.fun + 1e-13 for before, after in itertools.pairwise(steps))
        norms = [float(each.grad_norm) for each in steps]
        assert len(norms) <= 12 and sum(1e-8 < norm < 1e-2 for norm in norms) <= 2


def test_trust_regions_reject_a_step_that_the_model_got_wrong():
    # Newton's step from 3 lands at −27.
    steps = path(lambda x: (1 + energy(x)).sqrt(), torch.tensor([3 + 0j], dtype=C128), EUCLID, method=TrustRegions(50))
    assert all(after.fun <= before.fun for before, after in itertools.pairwise(steps)) and steps[-1].fun < 1 + 1e-12


def test_the_first_radius_bounds_the_first_step():
    x0 = plain(SPHERE.random(6, dtype=C128))
    first = path(form(hermitian(np.arange(6.0))), x0, SPHERE, method=TrustRegions(radius=0.01))[1]
    close(SPHERE.dist(x0, first.x), 0.01, 1e-6)


def test_lbfgs_is_bfgs_while_its_memory_lasts():
    a, truth = hermitian([1, 3, 10, 30]), normal(4)
    steps = path(lambda x: form(a)(x - truth), 0 * truth + 1, EUCLID, method=LBFGS(memory=3))[:7]
    xs = np.array([array(torch.view_as_real(each.x)).ravel() for each in steps])
    gs = np.array([array(torch.view_as_real(2 * a @ (each.x - truth))).ravel() for each in steps])
    for k in range(1, 6):
        pairs = list(zip(np.diff(xs, axis=0), np.diff(gs, axis=0), strict=True))[:k][-3:]
        inverse = np.eye(8) * (pairs[-1][0] @ pairs[-1][1]) / (pairs[-1][1] @ pairs[-1][1])
        for s, y in pairs:
            turn = np.eye(8) - np.outer(y, s) / (s @ y)
            inverse = turn.T @ inverse @ turn + np.outer(s, s) / (s @ y)
        step, expected = xs[k + 1] - xs[k], -inverse @ gs[k]
        close(step / np.linalg.norm(step), expected / np.linalg.norm(expected), 1e-8)


@pytest.mark.parametrize(
    ("method", "steps", "evaluations"),
    [("lbfgs", 48, 90), ("barzilai-borwein", 48, 90), ("trust-regions", 12, 32), ("conjugate-gradient", 130, 400)],
)
def test_what_a_surface_costs(method, steps, evaluations):
    # The bounds are a fifth above what was measured.
    # The paths' strengths span two decades, which only the preconditioned methods do not feel.
    paths = normal(60, 32).sgn() * torch.logspace(-2, 0, 32)
    result = mcnn.minimize(
        lambda x, a: -(5 + (a * x).sum(-1)).abs().square(), torch.ones_like(paths), CIRCLE, args=(paths,), method=method
    )
    assert result.success.all() and result.nit.median() <= steps and result.nfev.median() <= evaluations


@pytest.mark.parametrize("method", METHODS)
def test_a_preconditioner_removes_the_conditioning(method):
    a, truth = hermitian(np.logspace(0, 6, 12)), normal(3, 12)
    inverse = torch.linalg.inv(a)
    result = mcnn.minimize(
        lambda x, truth: ((x - truth).conj() * ((x - truth) @ a.T)).real.sum(-1),
        torch.ones_like(truth),
        EUCLID,
        args=(truth,),
        preconditioner=lambda x, u, truth: u @ inverse.T / 2,
        method=method,
    )
    assert result.success.all() and result.nit.max() <= 8
    close(result.x, truth, 1e-7)


@pytest.mark.parametrize("method", METHODS)
def test_nfev_counts_the_calls_and_gtol_is_met(method):
    a, calls = hermitian(np.arange(8.0)), []
    results = [
        mcnn.minimize(
            lambda x: calls.append(1) or form(a)(x), torch.ones(8, dtype=C128), SPHERE, method=method, gtol=gtol
        )
        for gtol in (1e-2, 1e-9)
    ]
    assert sum(each.nfev for each in results) == len(calls) and results[0].nit < results[1].nit
    assert (
        all(each.success for each in results) and 1e-9 < results[0].grad_norm <= 1e-2 and results[1].grad_norm <= 1e-9
    )
    beyond = mcnn.minimize(form(a), normal(8), SPHERE, method=method, gtol=1e-30)
    assert beyond.status == Status.STALLED and "gtol" in beyond.message


@pytest.mark.parametrize("method", METHODS)
def test_a_stall_a_thousand_times_above_the_tolerance_is_no_success(method):
    a, truth = hermitian(np.linspace(1, 3, 20)), normal(20)

    def grad(x):
        return 2 * a @ (x - truth) * (1 if (x - truth).norm() > 1e-4 else -1)

    options = {"grad": grad, "hessp": lambda x, u: 4 * u, "method": method}
    result = mcnn.minimize(lambda x: form(a)(x - truth), normal(20), EUCLID, **options)
    assert "short of a stationary point" in result.message and result.fun < 1e-7 and result.nfev < 300


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("mistake", [torch.neg, torch.conj])
def test_a_wrong_gradient_is_named_soon(method, mistake):
    a = hermitian(np.arange(6.0))
    result = mcnn.minimize(form(a), normal(6), SPHERE, grad=lambda x: mistake(2 * a @ x), method=method)
    assert result.status == Status.STALLED and "check_gradient" in result.message and result.nfev < 600


def test_without_confirmation_the_same_answer_costs_less():
    a, x0 = hermitian(np.arange(8.0)), normal(8)
    careful, quick = (mcnn.minimize(form(a), x0, SPHERE, confirm=each) for each in (True, False))
    assert torch.equal(careful.x, quick.x) and quick.success and quick.nfev < 0.75 * careful.nfev


def test_a_slow_problem_leaves_the_others_their_success_at_the_deadline(monkeypatch):
    """The clock counts the cost's calls. The first problem follows a narrow, winding valley."""
    calls = []

    def cost(x, stiffness):
        calls.append(len(x))
        return (1 - x[:, 0]).square() + stiffness * (x[:, 1] - (5 * x[:, 0]).sin()).square()

    monkeypatch.setattr(time, "monotonic", lambda: len(calls))
    stiffness, start = torch.tensor([1e8, 1, 1]).double(), torch.full((3, 2), -3.0).double()
    result = mcnn.minimize(cost, start, geoopt.Euclidean(), args=(stiffness,), max_time=400)
    assert result.status.tolist() == [Status.MAX_TIME, Status.CONVERGED, Status.CONVERGED]


def test_max_time_ends_the_run_with_what_it_has():
    a = hermitian(np.logspace(0, 4, 30))
    mcnn.minimize(form(a), normal(30), SPHERE, max_iter=3)
    result = mcnn.minimize(lambda x: time.sleep(0.02) or form(a)(x), normal(30), SPHERE, max_time=0.3)
    assert result.status == Status.MAX_TIME and "max_time" in result.message and result.nfev <= 20
    close(result.fun, form(a)(result.x))


@pytest.mark.parametrize("method", ["lbfgs", "trust-regions"])
@pytest.mark.parametrize("in_closure", [False, True])
def test_a_batch_of_several_axes(method, in_closure):
    snr, h, sizes = torch.logspace(-1, 2, 4, dtype=torch.float64)[:, None], normal(1, 5, 6), set()

    def cost(x, snr=snr, h=h):
        sizes.add(x.shape[:2].numel())
        return -(snr * (h * x).sum(-1).abs().square()).log1p()

    args = () if in_closure else (snr, h)
    result = mcnn.minimize(cost, normal(4, 5, 6), SPHERE, args=args, method=method, starts=2)
    assert result.success.all() and result.nit.shape == result.history.shape[1:] == (4, 5)
    close(-result.fun, (snr * h.abs().square().sum(-1)).log1p())
    close(result.fun, cost(result.x))
    assert in_closure or len(sizes) > 3


def test_equal_factors_cost_the_calls_of_one(monkeypatch):
    targets, calls, stiefel = normal(100, 3, 2), [], mcnn.ComplexStiefel()
    monkeypatch.setattr(mcnn.ComplexStiefel, "cpu_kernel", lambda m, shape: None)
    monkeypatch.setattr(
        mcnn.ComplexStiefel, "retract", lambda m, x, u: calls.append(x.shape) or m.retr(x, m.proju(x, u))
    )
    start, manifolds = (normal(2), *normal(100, 3, 2)), (CIRCLE, *(mcnn.ComplexStiefel() for _ in targets))
    result = mcnn.minimize(lambda z, *xs: energy(torch.stack(xs) - targets) - z.real.sum(), start, manifolds)
    assert result.success and set(calls) == {(100, 3, 2)} and len(calls) <= result.nfev < 250
    close(torch.stack(result.x[1:]), stiefel.projx(targets), 1e-6)


@pytest.mark.parametrize(
    "build",
    [
        lambda: LBFGS(memory=0),
        lambda: ConjugateGradient("newton"),
        lambda: BarzilaiBorwein(c2=1),
        lambda: SteepestDescent(contraction=2),
        lambda: TrustRegions(radius=0),
    ],
)
def test_bad_settings_are_refused(build):
    with pytest.raises(ValueError, match="must be"):
        build()
