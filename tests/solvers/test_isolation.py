"""One problem, or one careless callback, spoils no other; and a batch is never taken for what it is not."""

import geoopt
import numpy as np
import pytest
import torch

import mcnn_bridge as mcnn
from mcnn_bridge import Status
from mcnn_bridge.solvers import METHODS
from tests.support import C128, close, energy, normal

pytestmark = pytest.mark.usefixtures("branches")

SPHERE, EUCLID = mcnn.ComplexSphere(ndim=1), mcnn.ComplexEuclid()


@pytest.fixture(params=METHODS)
def method(request):
    return request.param


def power(z):
    return (z.conj() * z).real.sum(-1)


@pytest.mark.parametrize("in_closure", [False, True])
def test_a_trial_outside_the_domain_of_cholesky(method, in_closure):
    data = torch.eye(3, dtype=C128).repeat(10, 1, 1) * torch.linspace(0.5, 2, 10)[:, None, None]
    data[4] = torch.tensor([100, 1, 1]).diag()

    def cost(x, s=data):
        x = (x + x.mH) / 2
        return (s * x.mT).real.sum((1, 2)) - 2 * torch.linalg.cholesky(x).diagonal(0, 1, 2).real.log().sum(1)

    start, args = torch.eye(3, dtype=C128).expand(10, 3, 3), () if in_closure else (data,)
    result = mcnn.minimize(cost, start, EUCLID, args=args, method=method, max_iter=300)
    solved = result.success
    assert solved.sum() >= (9 if method == "steepest-descent" else 10)
    close(result.fun[solved], 3 + torch.linalg.slogdet(data).logabsdet[solved])


def test_one_nan_channel_under_svdvals(method):
    h = normal(6, 3, 4)
    h[2, 0, 0] = torch.nan
    result = mcnn.minimize(
        lambda x, h: -torch.linalg.svdvals(h @ x[..., None])[:, 0], normal(6, 4), SPHERE, args=(h,), method=method
    )
    assert result.status.tolist() == [0, 0, Status.NOT_FINITE, 0, 0, 0]
    close(-result.fun[result.success], torch.linalg.matrix_norm(h[result.success], 2))


def test_one_nan_problem_under_lstsq_and_a_trial_outside_a_distribution_s_domain(monkeypatch):
    # Importing Dynamo turns the checks off.
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", True)
    a, b = normal(3, 5, 2), normal(3, 2)
    a[1, 0, 0] = torch.nan
    result = mcnn.minimize(
        lambda x, a, b: power(torch.linalg.lstsq(a, x[..., None]).solution[..., 0] - b),
        normal(3, 5),
        EUCLID,
        args=(a, b),
    )
    assert result.status.tolist() == [0, Status.NOT_FINITE, 0]
    samples = torch.randn(4, 50, dtype=torch.float64) * torch.logspace(-3, 0, 4)[:, None]

    def surprise(scale, samples):
        return -torch.distributions.Normal(0, scale).log_prob(samples).sum(1)

    result = mcnn.minimize(surprise, torch.ones(4, 1).double(), geoopt.Euclidean(), args=(samples,))
    close(result.x / samples.square().mean(1, True).sqrt(), 1, 1e-6)
    with pytest.raises(ValueError, match="scale"):
        mcnn.minimize(surprise, -torch.ones(4, 1), geoopt.Euclidean(), args=(samples,))


def test_reused_buffers_and_changed_points(method):
    a, b, buffer = normal(9, 5), normal(9), normal(5)

    def cost(x):
        return energy(a @ x - b)

    def grad(x):
        return 2 * a.mH @ (a @ x - b)

    def vandal(function):
        return lambda x: function(x.mul_(2) / 2)

    def solve(cost, grad):
        hessp = lambda x, u: torch.mul(a.mH @ (a @ u), 2, out=buffer)  # noqa: E731
        return mcnn.minimize(cost, torch.ones_like(buffer), EUCLID, grad=grad, hessp=hessp, method=method)

    for clean, careless in (
        (solve(cost, grad), solve(vandal(cost), vandal(lambda x: buffer.copy_(grad(x))))),
        (solve(cost, None), solve(vandal(cost), None)),
    ):
        assert careless.success and careless.nit == clean.nit and torch.equal(careless.x, clean.x)


def test_a_hessian_that_is_nan_at_the_start():
    a, truth = normal(9, 4) * torch.logspace(0, 2, 4), normal(4)
    start = (torch.zeros_like(truth), torch.zeros(2, dtype=C128))
    result = mcnn.minimize(
        lambda x, y: energy(a @ (x - truth)) + y.norm() ** 2, start, (EUCLID, EUCLID), method="trust-regions"
    )
    assert result.success and result.nit < 25
    close(result.x[0], truth, 1e-7)


def test_weights_in_a_list_indexed_by_problem():
    weights, targets = [0.1, 1, 10, 3, 0.5], normal(5, 3)

    def cost(x, targets):
        return power(x - targets) + torch.stack([weights[k] * power(x[k]) for k in range(len(x))])

    result = mcnn.minimize(cost, torch.zeros_like(targets), EUCLID, args=(targets,))
    close(result.x, targets / (1 + torch.tensor(weights, dtype=torch.float64)[:, None]), 1e-8)


def test_a_closure_term_that_only_the_answer_reaches():
    limits, targets = [1.5, 2, 2.5, 3, 3.5], torch.full((5, 1), 5, dtype=C128)

    def cost(x, targets):
        excess = torch.stack([(x[k, 0].real - limits[k % 5]).relu() for k in range(len(x))])
        return power(x - targets) + excess**2

    start = torch.zeros_like(targets)
    start[0] = 3.25 - 3
    result = mcnn.minimize(cost, start, EUCLID, args=(targets,), starts=2)
    close(result.fun, cost(result.x, targets))
    close(result.x[:, 0], (5 + np.array(limits)) / 2, 1e-7)


def test_a_shared_matrix_with_as_many_rows_as_there_are_problems():
    shared, targets = normal(4, 4), normal(4, 4)

    def cost(x, targets, shared):
        return power(x - targets) + power(x @ shared.T)

    result = mcnn.minimize(cost, torch.zeros_like(targets), EUCLID, args=(targets, shared))
    close(result.x, torch.linalg.solve(torch.eye(4) + shared.mH @ shared, targets.T).T, 1e-7)


@pytest.mark.parametrize("coupling", [lambda x: x.mean(0), lambda x: x.roll(2, 0)])
def test_a_coupled_batch_is_refused_at_once_from_zeros(coupling):
    targets, calls = normal(6, 3), []

    def cost(x, targets):
        calls.append(1)
        return power(x - targets) + power(x - coupling(x))

    with pytest.raises(ValueError, match="depends on the point of another"):
        mcnn.minimize(cost, torch.zeros_like(targets), EUCLID, args=(targets,))
    assert len(calls) < 10


@pytest.mark.cpu_only
def test_numpy_s_masks_matrices_and_generators():
    with pytest.raises(ValueError, match="mask"):
        mcnn.minimize(lambda x, a: energy(x - a), np.ones(4), EUCLID, args=(np.ma.masked_greater([1, 1, 1, 1e6], 10),))
    with pytest.raises((TypeError, RuntimeError), match=r"torch\.as_tensor"):
        mcnn.minimize(lambda x: energy(np.ones((2, 4)) @ x), np.ones(4), EUCLID)
    with pytest.raises(TypeError, match="default_rng"):
        mcnn.minimize(energy, np.ones(4), SPHERE, starts=2, generator=7)
    first, second = (
        mcnn.minimize(
            lambda z: (z**5).real,
            -np.ones(()) + 0j,
            mcnn.ComplexCircle,
            starts=3,
            generator=np.random.default_rng(1),
            max_iter=1,
        )
        for _ in range(2)
    )
    assert first.x == second.x and first.nfev == second.nfev
