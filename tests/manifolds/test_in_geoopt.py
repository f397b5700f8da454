"""Our manifolds inside geoopt's unmodified optimizers, samplers and wrappers."""

import math

import geoopt
import pytest
import scipy.special
import torch

import mcnn_bridge as mcnn
from tests.support import C128, close, energy, normal, plain, svd_polar, train

# The point nearest to a target is known on each manifold.
NEAREST = {
    mcnn.ComplexEuclid(): lambda target: target,
    mcnn.ComplexCircle(): torch.sgn,
    mcnn.ComplexSphere(): lambda target: target / torch.linalg.norm(target),
    mcnn.ComplexStiefel(): svd_polar,
}
every_manifold = pytest.mark.parametrize("manifold", NEAREST, ids=repr)
OPTIMIZERS = {
    "sgd": lambda p: geoopt.optim.RiemannianSGD(p, 0.1, stabilize=10),
    "nesterov": lambda p: geoopt.optim.RiemannianSGD(p, 0.05, momentum=0.7, nesterov=True),
    "adam": lambda p: geoopt.optim.RiemannianAdam(p, 0.1, betas=(0.7, 0.999)),
}


def fit(manifold, build, wrap=lambda m: m, steps=300):
    target = normal(4, 2) + 2 * torch.eye(4, 2)
    target = target + target.sgn() / 2
    outer = wrap(manifold)
    x = mcnn.ManifoldParameter(plain(outer.random(4, 2, dtype=C128)), manifold=outer)
    train(build([x]), lambda: energy(x - target), steps)
    close(x, NEAREST[manifold](target), 1e-5)


@every_manifold
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizers_reach_the_nearest_point(manifold, name):
    fit(manifold, OPTIMIZERS[name])


@every_manifold
def test_scaled(manifold):
    fit(manifold, lambda p: geoopt.optim.RiemannianSGD(p, 0.3), lambda m: geoopt.Scaled(m, 2.0))
    x = plain(manifold.random(4, 2, dtype=C128))
    y = manifold.retr(x, manifold.proju(x, normal(4, 2) / 10))
    close(geoopt.Scaled(manifold, 2.0).dist(x, y), 2 * manifold.dist(x, y))


@every_manifold
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("search", ["armijo", "wolfe"])
def test_line_search(manifold, search):
    target, x = normal(4, 2), mcnn.ManifoldParameter(manifold.random(4, 2, dtype=C128))
    optimizer = geoopt.optim.RiemannianLineSearch([x], search, {"amin": 1e-9}, cg_method="pr")

    def closure():
        optimizer.zero_grad()
        (loss := energy(x - target)).backward()
        return loss.item()

    for _ in range(60):
        optimizer.step(closure)
        if optimizer.last_step_size is None:
            break
    close(x, NEAREST[manifold](target), 1e-4)


@every_manifold
def test_momentum_does_not_lengthen_the_first_step(manifold):
    start, g = plain(manifold.random(4, 2, dtype=C128)), normal(4, 2)
    ends = []
    for gradient in (g + 10 * (g - manifold.proju(start, g)), manifold.proju(start, g)):
        x = mcnn.ManifoldParameter(start.clone(), manifold=manifold)
        x.grad = gradient.clone()
        geoopt.optim.RiemannianSGD([x], 0.01, momentum=0.9).step()
        ends.append(x)
    close(*ends)


@pytest.mark.parametrize(
    "kind", [geoopt.optim.SparseRiemannianSGD, geoopt.optim.SparseRiemannianAdam, mcnn.ManifoldSGD]
)
@pytest.mark.parametrize("manifold", [mcnn.ComplexCircle(), mcnn.ComplexSphere(ndim=1)], ids=repr)
def test_sparse_gradients_move_only_their_rows(kind, manifold):
    table = mcnn.ManifoldParameter(manifold.random(5, 3, dtype=C128))
    start, target, rows = plain(table), plain(manifold.random(2, 3, dtype=C128)), torch.tensor([1, 3])
    optimizer = kind([table], 0.1)
    for _ in range(400):
        table.grad = torch.sparse_coo_tensor(
            rows[None], 2 * (plain(table)[rows] - target), (5, 3), check_invariants=True
        )
        optimizer.step()
    close(table[rows], target, 1e-4)
    close(table[::2], start[::2])


@pytest.mark.parametrize("build", [*OPTIMIZERS.values(), lambda p: mcnn.ManifoldAdam(p, 0.1, betas=(0.7, 0.999))])
def test_a_product_of_complex_factors(build):
    product = geoopt.ProductManifold((mcnn.ComplexCircle(), 3), (mcnn.ComplexStiefel(), (2, 3)))
    phases, matrix = 2 * normal(3).sgn(), normal(2, 3) + 2 * torch.eye(2, 3)
    x = mcnn.ManifoldParameter(product.random(9, dtype=C128))
    train(build([x]), lambda: energy(x - product.pack_point(phases, matrix)), 300)
    close(product.take_submanifold_value(x, 0), phases / 2, 1e-5)
    close(product.take_submanifold_value(x, 1), svd_polar(matrix), 1e-5)


def test_a_product_of_real_and_complex_factors_with_amsgrad():
    # The real factor puts the complex one at an odd offset.
    product = geoopt.ProductManifold((geoopt.Sphere(), 3), (mcnn.RealView(mcnn.ComplexStiefel()), (3, 2, 2)))
    vector, matrix = torch.randn(3, dtype=torch.float64), normal(3, 2) + 2 * torch.eye(3, 2)
    x = mcnn.ManifoldParameter(product.random(15, dtype=torch.float64))
    target = product.pack_point(vector, torch.view_as_real(matrix))
    train(geoopt.optim.RiemannianAdam([x], 0.2, betas=(0.7, 0.999), amsgrad=True), lambda: energy(x - target), 400)
    real, parts = product.unpack_tensor(x)
    close(real, vector / vector.norm(), 1e-5)
    close(torch.complex(*parts.unbind(-1)), svd_polar(matrix), 1e-5)


SAMPLERS = {
    "RSGLD": (lambda p: geoopt.samplers.RSGLD(p, epsilon=0.02), 400),
    # Each call restarts the momentum too cold, on any manifold, so only a long call is right.
    "SGRHMC": (lambda p: geoopt.samplers.SGRHMC(p, epsilon=0.001, n_steps=500, alpha=0.1), 1),
    "RHMC": (lambda p: geoopt.samplers.RHMC(p, epsilon=0.01, n_steps=60), 25),
}
# E Re z₁ under the log-density 2 Re z₁, less abs(z)² on Euclid: von Mises–Fisher means, and a Gaussian's.
MEANS = {
    mcnn.ComplexCircle(): scipy.special.iv(1, 2) / scipy.special.iv(0, 2),
    mcnn.ComplexSphere(ndim=1): scipy.special.iv(2, 2) / scipy.special.iv(1, 2),
    mcnn.ComplexEuclid(): 1.0,
}


@pytest.mark.parametrize("name", SAMPLERS)
@pytest.mark.parametrize("manifold", MEANS, ids=repr)
def test_samplers_draw_from_the_right_distribution(manifold, name):
    build, steps = SAMPLERS[name]
    x = mcnn.ManifoldParameter(mcnn.RealView(manifold).random(2000, 2, 2, dtype=torch.float64))
    sampler = build([x])
    for _ in range(steps):
        sampler.step(lambda: 2 * x[:, 0, 0].sum() - x.square().sum())
    x.manifold.assert_check_point_on_manifold(x)
    assert x[:, 0, 0].mean().item() == pytest.approx(MEANS[manifold], abs=0.04)
    if isinstance(manifold, mcnn.ComplexEuclid):
        assert x.std(0).mean().item() == pytest.approx(math.sqrt(0.5), abs=0.03)


@pytest.mark.parametrize("name", SAMPLERS)
@every_manifold
def test_samplers_refuse_complex_tensors(manifold, name):
    with pytest.raises(ValueError, match="reversible"):
        SAMPLERS[name][0]([mcnn.ManifoldParameter(manifold.random(3, 2))])
