"""A subclass gets its own geometry everywhere, and the checks name what is wrong with it."""

import copy

import geoopt
import numpy as np
import pytest
import torch

import mcnn_bridge as mcnn
from mcnn_bridge.solvers import METHODS
from tests.support import C128, OPTIMIZERS, close, energy, normal, plain


class Scaling:
    """Nonzero numbers under abs(u)² / abs(x)², whose geodesics are x exp(tu / x)."""

    def inner(self, x, u, v=None, *, keepdim=False):
        return ((u / x).conj() * ((u if v is None else v) / x)).real

    def egrad2rgrad(self, x, u):
        return u * x.abs().square()

    def retr(self, x, u):
        return x * (u / x).exp()


class FromBase(Scaling, mcnn.Manifold):
    ndim = 0

    def projx(self, x):
        return x

    def proju(self, x, u):
        return u + 0 * x


class FromRecipe(Scaling, mcnn.EmbeddedManifold):
    ndim = 0
    _projx, _proju = FromBase.projx, FromBase.proju


class FromEuclid(Scaling, mcnn.ComplexEuclid):
    pass


every_parent = pytest.mark.parametrize("kind", [FromBase, FromRecipe, FromEuclid])


@every_parent
def test_norm_hessian_and_step_follow_the_metric(kind):
    m, (x, u, a) = kind(), normal(3, 5)
    close(m.norm(x, u), (u / x).abs())
    # For Re(āx), the second derivative along a geodesic is Re(ā u² / x).
    close(m.inner(x, m.ehess2rhess(x, a, 0 * a, u), u), (a.conj() * u * u / x).real)
    p = mcnn.ManifoldParameter(x.clone(), manifold=m)
    p.grad = a
    mcnn.ManifoldSGD([p], lr=0.1).step()
    close(p, x * torch.exp(-0.1 * a * x.conj()))
    with pytest.raises(NotImplementedError, match="expmap"):
        m.expmap(x, u)
    assert mcnn.check_manifold(m, (5,)).ok


@every_parent
@pytest.mark.parametrize("method", METHODS)
def test_the_solver_follows_the_metric(kind, method):
    targets = normal(4).sgn() * torch.logspace(-4, 4, 4)
    result = mcnn.minimize(lambda x: energy((x / targets).log()), targets.sgn() * (1 + 0.5j), kind, method=method)
    assert result.success and result.nit < 50
    close(result.x / targets, 1, 1e-7)


def test_with_parallel_transport_lbfgs_is_the_flat_one_in_logarithms():
    class Parallel(FromBase):
        def transp(self, x, y, v):
            return v * y / x

    a, truth, steps = torch.eye(4) + normal(4, 4) / 4, normal(4) / 8, []
    # The preconditioner gives both the same first step.
    options = {"max_iter": 5, "preconditioner": lambda x, u: u / 4}
    for manifold, coordinates in ((Parallel, torch.log), (mcnn.ComplexEuclid, lambda z: z - 1)):
        result = mcnn.minimize(lambda x, f=coordinates: energy(a @ (f(x) - truth)), 1 + 0 * truth, manifold, **options)
        steps.append(coordinates(result.x))
    close(*steps)


def test_a_metric_without_its_gradient_is_refused_by_name():
    class Half(mcnn.ComplexSphere):
        def inner(self, x, u, v=None, *, keepdim=False):
            return super().inner(x, u, v, keepdim=keepdim) / 2

    with pytest.raises(NotImplementedError, match="must define egrad2rgrad"):
        mcnn.minimize(lambda x: x.real.sum(), normal(2, 2), Half)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_no_kernel_or_stack_bypasses_a_subclass(optimizer):
    class Slow(mcnn.ComplexCircle):
        def __init__(self, share):
            super().__init__()
            self.share = share

        def retr(self, x, u):
            return super().retr(x, self.share * u)

    start = plain(mcnn.ComplexCircle().random(3, dtype=C128))
    points = [mcnn.ManifoldParameter(start.clone(), manifold=Slow(share)) for share in (1, 0, 0.5)]
    for p in points:
        p.grad = 1j * start
    optimizer(points, lr=1e-4).step()
    angles = [(p * start.conj()).angle() for p in points]
    close(torch.stack(angles) / angles[0], np.outer([1, 0, 0.5], np.ones(3)), 1e-6)


def test_a_subclass_may_build_on_its_parent_s_methods():
    class Doubled(mcnn.ComplexSphere):
        def inner(self, x, u, v=None, *, keepdim=False):
            return 4 * super().inner(x, u, v, keepdim=keepdim)

        def egrad2rgrad(self, x, u):
            return super().egrad2rgrad(x, u) / 4

        def expmap(self, x, u):
            return super().expmap(x, u)

    assert "exponential" in (report := mcnn.check_manifold(Doubled, (3, 2))).passed and report.ok


def test_a_subclass_with_fewer_points_loses_its_parent_s_formulas():
    class ZeroMean(mcnn.ComplexSphere):
        def _projx(self, x):
            return super()._projx(x - x.mean(-1, True))

        def _proju(self, x, u):
            return super()._proju(x, u - u.mean(-1, True))

    assert ZeroMean(1).dim(ZeroMean(1).random(4)) == 5 and mcnn.check_manifold(ZeroMean(1), (4,)).ok
    with pytest.raises(TypeError, match="no counterpart of ZeroMean"):
        mcnn.to_pymanopt(ZeroMean(1), (4,))


def test_a_metric_held_in_single_precision_serves_points_in_double(device):
    class Weighted(mcnn.ComplexEuclid):
        def __init__(self):
            super().__init__(ndim=1)
            self.weights = torch.tensor([[2, 1j], [-1j, 3]])

        def inner(self, x, u, v=None, *, keepdim=False):
            return ((u @ self.weights).conj() * (u if v is None else v)).real.sum(-1, keepdim)

        def egrad2rgrad(self, x, u):
            return u @ self.weights.inverse()

    target = normal(2)
    assert mcnn.check_manifold(Weighted, (2,)).ok
    with torch.autocast(device.type):
        result = mcnn.minimize(
            lambda x, t: energy(x - t), torch.ones(2), Weighted, args=(target,), method="trust-regions"
        )
    close(result.x, target)


def planted(parent, **methods):
    return type("Planted", (parent,), methods)()


STIEFEL, DEFINITE = mcnn.ComplexStiefel, mcnn.HermitianPositiveDefinite
FAULTS = {
    "dropped conjugate": ("projection", STIEFEL, {"_proju": lambda m, x, u: u - x @ (x.mT @ u + u.mT @ x) / 2}),
    "too small a space": ("projection", STIEFEL, {"_proju": lambda m, x, u: u - x @ x.mH @ u}),
    "no projection": ("projection", STIEFEL, {"_proju": lambda m, x, u: u}),
    "double speed": ("retraction", STIEFEL, {"retr": lambda m, x, u: m.projx(x + 2 * u)}),
    "off the manifold": ("retraction", STIEFEL, {"retr": lambda m, x, u: x + u}),
    "gradient of another metric": ("metric", DEFINITE, {"egrad2rgrad": lambda m, x, u: m.proju(x, u)}),
    "complex inner product": (
        "metric",
        STIEFEL,
        {"inner": lambda m, x, u, v=None, keepdim=False: (u.conj() * v).sum((-2, -1), keepdim)},
    ),
    "no curvature": ("Hessian", STIEFEL, {"hessian_map": lambda m, x, g: lambda u, h: m.proju(x, h)}),
    "no connection": ("Hessian", DEFINITE, {"hessian_map": lambda m, x, g: lambda u, h: m.egrad2rgrad(x, h)}),
    "ehess2rhess": ("Hessian", STIEFEL, {"ehess2rhess": lambda m, *given: 7 * STIEFEL.ehess2rhess(m, *given)}),
    "no keepdim": (
        "metric",
        STIEFEL,
        {"inner": lambda m, x, u, v, keepdim=False: STIEFEL.inner(m, x, u, v), "egrad2rgrad": STIEFEL.proju},
    ),
    "no transport": ("transport", STIEFEL, {"transp": lambda m, x, y, v: v}),
    "retraction as exponential": ("exponential", STIEFEL, {"_expmap": lambda m, x, u: m.retr(x, u)}),
    "chord as logarithm": ("logarithm", DEFINITE, {"_logmap": lambda m, x, y: y - x}),
}


@pytest.mark.parametrize("name", FAULTS)
def test_check_manifold_names_a_planted_fault(name):
    part, parent, methods = FAULTS[name]
    report = mcnn.check_manifold(planted(parent, **methods), (3, 3) if parent is DEFINITE else (4, 2))
    assert not report and list(report.faults) == [part] and part in str(report)


@pytest.mark.parametrize(
    "manifold",
    [
        geoopt.Euclidean(),
        geoopt.Sphere(),
        geoopt.Stiefel(),
        geoopt.Stiefel(canonical=False),
        geoopt.SymmetricPositiveDefinite(),
        geoopt.PoincareBall(),
        geoopt.BirkhoffPolytope(),
        geoopt.Sphere(intersection=torch.eye(3, 2, dtype=torch.float64, device="cpu")),
        geoopt.Scaled(geoopt.Sphere(), 2),
    ],
    ids=repr,
)
def test_geoopt_s_manifolds_conform_behind_the_adapter(manifold, device):
    manifold = copy.deepcopy(manifold).to(device)
    assert "Hessian" in (report := mcnn.check_manifold(manifold, (3, 3))).passed and report.ok, report


@pytest.mark.parametrize(
    ("manifold", "shape"),
    [
        (mcnn.ComplexSphere(1, [0.1, 1, 30]), (3, 4)),
        (mcnn.ComplexCircle([1, 100]), (2,)),
        (mcnn.ComplexGrassmann(), (3, 3)),
    ],
    ids=repr,
)
def test_no_false_alarm_on_unequal_radii_or_isolated_points(manifold, shape):
    assert (report := mcnn.check_manifold(manifold, shape)).ok, report


def test_check_hessian_names_hessp_or_the_manifold():
    a, x = normal(4, 4), normal(3, 4, 2)

    def check(manifold, hessp):
        return mcnn.check_hessian(lambda x: (a @ x).abs().square().sum((1, 2)), x, manifold, hessp=hessp)

    assert check(STIEFEL, None).ok and check(STIEFEL, lambda x, u: 2 * a.mH @ a @ u).ok
    assert "hessp is wrong" in str(check(STIEFEL, lambda x, u: 2 * a.mT @ a @ u))
    assert "double it" in str(check(STIEFEL, lambda x, u: a.mH @ a @ u))
    report = check(planted(STIEFEL, **FAULTS["no curvature"][2]), None)
    assert not report and "manifold's Hessian is wrong" in str(report)


def test_a_hessian_that_is_not_tangent_and_a_wrong_dist2_are_found():
    class Unprojected(mcnn.ComplexSphere):
        def ehess2rhess(self, x, egrad, ehess, u):
            return ehess - u * (x.conj() * egrad).sum(-1, keepdim=True).real + x * u[..., :1].real

    class Unsquared(mcnn.ComplexSphere):
        def dist2(self, x, y, *, keepdim=False):
            return self.dist(x, y, keepdim=keepdim)

    assert list(mcnn.check_manifold(Unprojected(1), (5,)).faults) == ["Hessian"]
    assert list(mcnn.check_manifold(Unsquared(1), (5,)).faults) == ["logarithm"]


@pytest.mark.parametrize("condition", [1e4, 1e5])
def test_check_hessian_near_a_lower_rank(condition):
    class Straight(mcnn.ComplexFixedRankPSD):
        def hessian_map(self, x, egrad):
            return lambda u, ehess: self.egrad2rgrad(x, ehess)

    def check(manifold, condition):
        x = basis * torch.tensor([1, 1 / condition], dtype=torch.float64) @ turn
        return mcnn.check_hessian(lambda y: (y @ y.mH - target).abs().square().sum(), x, manifold)

    basis, turn, target = torch.linalg.qr(normal(7, 2)).Q, torch.linalg.qr(normal(2, 2)).Q, normal(7, 7)
    assert check(mcnn.ComplexFixedRankPSD(), condition).ok
    assert "manifold's Hessian is wrong" in str(check(Straight(), condition))
    with pytest.raises(ValueError, match="another point"):
        check(mcnn.ComplexFixedRankPSD(), 1e6)
