import pickle

import geoopt
import numpy as np
import pytest
import scipy.linalg
import torch

import mcnn_bridge as mcnn
from mcnn_bridge import Status
from mcnn_bridge.solvers import METHODS, batch
from tests.support import C64, C128, array, close, energy, normal, plain, svd_polar

SPHERE, CIRCLE, EUCLID = mcnn.ComplexSphere(ndim=1), mcnn.ComplexCircle(), mcnn.ComplexEuclid()

SIZES = ["small", "waves", "not cpu"]


@pytest.fixture(params=METHODS)
def method(request):
    return request.param


@pytest.fixture(params=SIZES)
def size(request, monkeypatch):
    """Takes small problems down the paths that large ones take, and those of other devices."""
    if request.param == "waves":
        monkeypatch.setattr(batch, "_WAVE_BYTES", 40_000)
    if request.param == "not cpu":
        monkeypatch.setattr(torch.Tensor, "is_cpu", False)


def rayleigh(x, a):
    return torch.einsum("...i,...ij,...j->...", x.conj(), a, x).real


def eigenproblems(count, n=6, dtype=C128):
    a = normal(count, n, n, dtype=dtype)
    return plain(SPHERE.random(count, n, dtype=dtype)), a + a.mH, np.linalg.eigvalsh(array(a + a.mH))[:, 0]


def test_a_batch_reaches_its_eigenvalues(method, dtype, size):
    x0, a, least = eigenproblems(40, dtype=dtype)
    before = x0.clone(), a.clone()
    result = mcnn.minimize(rayleigh, x0, SPHERE, args=(a,), method=method)
    assert result.success.all() and result.message == "40 of 40 converged"
    assert (result.x.dtype, result.fun.dtype) == (dtype, dtype.to_real())
    close(result.fun, least)
    close(result.fun, rayleigh(result.x, a))
    close(result.grad_norm, SPHERE.norm(result.x, SPHERE.proju(result.x, 2 * (a @ result.x[..., None])[..., 0])))
    assert torch.equal(x0, before[0]) and torch.equal(a, before[1])
    assert result.history.shape == (result.nit.max() + 1, 40)
    close(result.history[0], rayleigh(x0, a))
    close(result.history[-1], result.fun)
    assert result.history.diff(dim=0).max() < 1e4 * torch.finfo(dtype).eps


@pytest.mark.parametrize("manifold", [mcnn.ComplexStiefel(), mcnn.ComplexStiefel("qr")], ids=repr)
@pytest.mark.parametrize("shape", [(4, 4), (6, 2), (2, 6)])
def test_the_nearest_orthonormal_matrix(method, manifold, shape):
    target = normal(*shape)
    result = mcnn.minimize(lambda x: energy(x - target), normal(*shape), manifold, method=method)
    assert result.success is True and result.status is Status.CONVERGED and result.fun.shape == ()
    close(result.x, svd_polar(target), 1e-6)


def test_phases_of_one_problem_and_their_closed_form(method, size):
    # The direct path sets the curvature along the common phase, and steepest descent's steps grow as its inverse.
    paths, direct = normal(8, 5, 6), normal(8) * (20 if method == "steepest-descent" else 1)
    result = mcnn.minimize(
        lambda x, a, h: -(h + (a * x).sum((1, 2))).abs().square(),
        torch.ones_like(paths),
        CIRCLE,
        args=(paths, direct),
        method=method,
        max_iter=10_000,
    )
    close(result.fun, -((direct.abs() + paths.abs().sum((1, 2))) ** 2))


def test_problems_of_any_scale_or_health_share_a_batch(method, dtype, size):
    x0, a, least = eigenproblems(7, dtype=dtype)
    scales = torch.tensor([1e-12, 1e9, 1e-22, 0, torch.nan, 1, 1], dtype=dtype.to_real())
    a[5], x0[6] = torch.eye(6), torch.nan
    result = mcnn.minimize(lambda x, a, s: s * rayleigh(x, a), x0, SPHERE, args=(a, scales), method=method)
    assert result.status.tolist() == [0, 0, 0, 0, Status.NOT_FINITE, 0, Status.NOT_FINITE]
    close((result.fun / scales)[:3], least[:3])
    assert result.nit[3:].tolist() == [0] * 4
    assert "2 of 7 had a non-finite" in result.message


@pytest.mark.parametrize("unit", [1e-9, 1, 1e7])
def test_a_free_point_of_any_size_from_zero(method, dtype, unit):
    a, truth = normal(12, 4, dtype=dtype) / unit, normal(4, dtype=dtype)
    result = mcnn.minimize(lambda x: energy(a @ (x - unit * truth)), torch.zeros_like(truth), EUCLID, method=method)
    assert result.success
    close(result.x / unit, truth, 1e-4 if dtype == C64 else 1e-7)


@pytest.mark.parametrize(
    ("cost", "start", "answer"),
    [
        (lambda x: energy(x), 1, 0),
        (lambda x: energy(x - 1) ** 2 + energy(x - 1), 1e6, 1),
        (lambda x: (energy(x - 1j)).exp(), 6, 1j),
        (lambda x: 1e9 + energy(x - 2), 0, 2),
        (lambda x: (x.real - x.real.log() + x.imag**2).sum(), 30, 1),
    ],
    ids=["origin", "far quartic", "steep", "offset", "NaN beyond a wall"],
)
def test_success_is_judged_at_the_answer(method, cost, start, answer):
    result = mcnn.minimize(cost, torch.full((2,), start, dtype=C128), EUCLID, method=method)
    assert result.success
    close(result.x, answer, 1e-7)


def test_an_ill_conditioned_valley(dtype):
    def rosenbrock(z):
        return (100 * (z.imag - z.real**2) ** 2 + (1 - z.real) ** 2).sum()

    for method in ("lbfgs", "conjugate-gradient", "trust-regions"):
        result = mcnn.minimize(rosenbrock, torch.tensor(-1.2 + 1j, dtype=dtype), EUCLID, method=method)
        assert result.success
        close(result.x, 1 + 1j, 1e-2 if dtype == C64 else 1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"cost": lambda x: x.real.sum()},
        {"cost": lambda x: -energy(x)},
        {"cost": lambda x: energy(x - 1j), "grad": lambda x: -2 * (x - 1j)},
        {"cost": lambda x: energy(x.exp() - 2), "max_iter": 1},
    ],
    ids=["linear", "concave", "wrong gradient", "cut short"],
)
def test_no_success_away_from_a_stationary_point(method, options):
    result = mcnn.minimize(x0=normal(3), manifold=EUCLID, method=method, **{"max_iter": 300, **options})
    assert result.status > Status.CONVERGED and not result.success and "(" in result.message
    assert result.nit <= options.get("max_iter", 300)


def test_a_start_at_the_optimum_stays(method, dtype):
    _, a, _ = eigenproblems(5, dtype=dtype)
    best = torch.linalg.eigh(a.to(C128)).eigenvectors[..., 0].to(dtype)
    result = mcnn.minimize(rayleigh, best, SPHERE, args=(a,), method=method)
    assert result.success.all() and not result.nit.any()
    close(result.x, best)


def test_finished_problems_are_dropped_and_do_not_affect_the_others(method):
    x0, a, _ = eigenproblems(50)
    a[2:], sizes = torch.eye(6), []

    def cost(x, a):
        sizes.append(len(x))
        return rayleigh(x, a)

    result = mcnn.minimize(cost, x0, SPHERE, args=(a,), method=method)
    # A constant problem is evaluated to find the batch, at its start, for its scale, at its answer, and at up to three
    # distances on each side, in case it is a saddle.
    assert result.nfev[2:].max() <= 10 and sum(size > 3 for size in sizes) <= 11 < len(sizes)
    alone = mcnn.minimize(rayleigh, x0[1], SPHERE, args=(a[1],), method=method)
    assert abs(alone.nit - result.nit[1]) <= 1
    close(alone.x, result.x[1], 1e-7)


@pytest.mark.parametrize("method", ["lbfgs", "trust-regions"], ids=["gradients", "Hessians"])
@pytest.mark.parametrize("count", [1, 2, 3, 6])
@pytest.mark.parametrize("starts", [1, 2])
@pytest.mark.parametrize("style", ["closure", "sliced", "squeezed"])
def test_a_cost_that_needs_its_whole_batch(method, count, starts, style):
    x0, a, least = eigenproblems(count)
    costs = {
        "closure": lambda x, _: rayleigh(x, a),
        "sliced": lambda x, _: rayleigh(x, a[: len(x)]),
        "squeezed": lambda x, a: rayleigh(x, a).squeeze(),
    }
    result = mcnn.minimize(costs[style], x0, SPHERE, args=(a,), method=method, starts=starts)
    close(result.fun.reshape(-1), least)


@pytest.mark.parametrize(
    ("weight", "unit", "size"),
    [(1, 1, "small"), (1e-10, 1, "small"), (1, 1e6, "small"), *((1e8, 1e-5, each) for each in SIZES)],
    indirect=["size"],
)
def test_a_product_with_badly_scaled_factors(method, weight, unit, size):
    x0, a, least = eigenproblems(5)
    b, truth = normal(5, 9, 3), normal(5, 3, 1)

    def cost(x, y, a, b, truth):
        return rayleigh(x, a) + weight * (b @ (y / unit - truth)).abs().square().sum((1, 2))

    result = mcnn.minimize(cost, (x0, unit * normal(5, 3, 1)), (SPHERE, EUCLID), args=(a, b, truth), method=method)
    assert result.success.all()
    close(rayleigh(result.x[0], a), least)
    close(result.x[1] / unit, truth, 1e-6)


@pytest.mark.parametrize("make", [torch.randn, torch.eye, torch.zeros])
def test_a_start_that_is_not_positive_on_the_doubly_stochastic_matrices(make):
    target = torch.tensor([[0.5, 0.3, 0.2], [0.1, 0.6, 0.3], [0.4, 0.1, 0.5]]).double()
    result = mcnn.minimize(lambda x: energy(x - target), make(3, 3).double(), geoopt.BirkhoffPolytope(), max_iter=100)
    assert result.success
    close(result.x, target, 1e-7)


def test_optimal_transport_with_entropy_is_the_scaling_of_a_kernel(method):
    prices, polytope = torch.rand(5, 5).double(), geoopt.BirkhoffPolytope(max_iter=1000, tol=1e-13, eps=0.0)
    result = mcnn.minimize(
        lambda x: (x * (prices + 0.3 * x.log())).sum(), torch.ones(5, 5).double(), polytope, method=method
    )
    assert result.success
    close(result.x, polytope.projx((-prices / 0.3).exp()), 1e-6)


@pytest.mark.parametrize("size", ["small", "not cpu"], indirect=True)
def test_geoopt_s_real_manifolds_beside_complex_ones(method, size):
    ball, spd = geoopt.PoincareBall().double(), geoopt.SymmetricPositiveDefinite()
    vector, matrix, phases = torch.randn(3).double(), torch.randn(4, 2).double(), normal(2)
    centre, square = 0.8 * vector / vector.norm(), matrix.T @ matrix

    def cost(u, z, q, p, s):
        nearness = energy(u - vector) + energy(z - phases) + energy(q - matrix)
        return nearness + energy(p - centre) + (s @ square).trace() - s.logdet()

    manifolds = (geoopt.Sphere(), CIRCLE, geoopt.Stiefel(), ball, spd)
    x0 = (torch.ones(3), torch.ones(2), torch.randn(4, 2), torch.zeros(3), torch.eye(2).double())
    result = mcnn.minimize(cost, x0, manifolds, method=method, starts=2)
    assert result.success
    answers = (centre / 0.8, phases.sgn(), scipy.linalg.polar(array(matrix))[0], centre, square.inverse())
    for found, expected in zip(result.x, answers, strict=True):
        close(found, expected, 1e-6)


def test_derivatives_by_hand(method, size):
    x0, a, least = eigenproblems(9)

    def image(x, a):
        return 2 * (a @ x.detach()[..., None])[..., 0]

    derivatives = {"args": (a,), "method": method, "hessp": lambda x, u, a: image(u, a)}
    close(mcnn.minimize(lambda x, a: rayleigh(x.detach(), a), x0, SPHERE, grad=image, **derivatives).fun, least)
    close(mcnn.minimize(lambda x, a: (rayleigh(x, a), image(x, a)), x0, SPHERE, grad=True, **derivatives).fun, least)


@pytest.mark.parametrize("shape", [(), (4,)])
def test_more_starts_leave_a_poor_minimum(shape, device):
    def solve(starts):
        generator, x0 = torch.Generator(device).manual_seed(0), -torch.ones(shape, dtype=C128)
        return mcnn.minimize(lambda z: -(z * z + z / 2).real, x0, CIRCLE, starts=starts, generator=generator)

    close(solve(1).fun, -0.5)
    best = solve(12)
    close(best.x, 1, 1e-7)
    close(best.history[-1], -1.5)
    assert best.x.shape == shape and torch.equal(best.x, solve(12).x)


def test_the_callback_sees_each_step_and_can_stop(capsys):
    x0, a, _ = eigenproblems(3)
    seen = []
    result = mcnn.minimize(
        rayleigh, x0, SPHERE, args=(a,), callback=lambda r: seen.append(r) or len(seen) == 4, progress=True
    )
    assert (result.status == Status.STOPPED).all() and not result.success.any() and "3/3" in capsys.readouterr().err
    for state in seen:
        close(state.fun, rayleigh(state.x, a))
    assert torch.equal(seen[-1].x, result.x) and not torch.equal(seen[0].x, result.x)


@pytest.mark.cpu_only
def test_complex_data_at_an_odd_offset():
    target = np.arange(9.0)[1:].view(complex)
    close(mcnn.minimize(lambda x, t: energy(x - t), np.zeros(4), EUCLID, args=(target,)).x, target, 1e-8)


@pytest.mark.cpu_only
def test_numpy_in_any_layout_gives_numpy():
    _, a, least = eigenproblems(4)
    a = array(a).astype(">c16")[::-1]
    a.flags.writeable = False
    with torch.inference_mode():
        result = mcnn.minimize(rayleigh, np.ones((6, 4), np.float32).T, SPHERE, args=(a,))
    result = pickle.loads(pickle.dumps(result))
    assert all(type(each) is np.ndarray for each in (result.x, result.fun, result.success, result.history))
    assert result.x.dtype == np.complex64
    close(result.fun, least[::-1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cost": lambda x: x.sum()}, "must be real"),
        ({"cost": lambda x: x.abs()}, r"shape \(3, 4\)"),
        ({"cost": lambda x: 1.0}, "torch tensor"),
        ({"cost": lambda x: energy(x.detach())}, "detach"),
        ({"cost": lambda x: (x - x.mean(0)).abs().sum(1)}, "depends on the point of another"),
        ({"manifold": mcnn.ComplexSphere}, "ndim"),
        ({"manifold": geoopt.Sphere}, "ComplexSphere"),
        ({"manifold": (SPHERE, SPHERE)}, "tuple of as many"),
        ({"cost": lambda x, a: x.real.sum(1), "args": (np.ones(4),)}, r"args\[0\]"),
        ({"args": np.ones(3)}, r"args=\(data,\)"),
        ({"grad": lambda x: x[0]}, "grad must return"),
        ({"method": "newton"}, "lbfgs"),
        ({"starts": 0}, "starts"),
        ({"tol": -1}, "tol"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mcnn.minimize(**{"cost": lambda x: x.real.sum(1), "x0": normal(3, 4), "manifold": SPHERE, **options})


def test_a_batch_in_waves_is_the_batch_at_once(monkeypatch):
    paths, circle = normal(11, 6), mcnn.ComplexCircle()
    monkeypatch.setattr(batch, "_WAVE_BYTES", 10_000)
    result = mcnn.minimize(lambda x, a: -(a * x).sum(-1).real, torch.ones_like(paths), circle, args=(paths,), starts=2)
    assert result.success.all()
    close(result.x, paths.conj().sgn(), 1e-6)
    close(result.history[-1], -paths.abs().sum(-1))


@pytest.mark.parametrize("starts", [1, 3])
def test_a_closure_over_data_whose_problems_all_start_at_one_cost(starts):
    targets = mcnn.ComplexSphere(ndim=1).projx(normal(8, 3))

    def cost(z):
        return torch.stack([energy(z[k] - targets[k]) for k in range(len(z))])

    close(mcnn.minimize(cost, torch.zeros_like(targets), mcnn.ComplexEuclid, starts=starts).x, targets, 1e-7)


@pytest.mark.parametrize("method", METHODS)
def test_a_start_at_a_saddle_or_a_maximum_is_left_and_one_at_the_minimum_is_kept(method):
    identity = torch.eye(4, dtype=C128)
    gates = torch.stack([identity[[0, 1, 3, 2]], identity.flip(0), identity])

    def infidelity(u, gate):
        return 1 - (gate.conj() * u).sum((-2, -1)).abs().square() / 16

    result = mcnn.minimize(infidelity, identity.expand(3, 4, 4), mcnn.ComplexStiefel, args=(gates,), method=method)
    assert result.success.all() and result.nit[2] == 0
    close(result.fun, 0)
    close(result.x[2], identity)
    close(result.history[:, 2], 0)
    close(mcnn.minimize(infidelity, identity, mcnn.ComplexStiefel, args=(gates[0],), method=method).fun, 0)


def test_a_numpy_cost_is_told_to_use_torch():
    with pytest.raises(RuntimeError, match="torch's operations"):
        mcnn.minimize(lambda z: np.linalg.norm(np.asarray(z)), np.ones(2), mcnn.ComplexCircle)
