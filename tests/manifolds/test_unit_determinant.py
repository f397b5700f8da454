import geoopt
import numpy as np
import pytest
import scipy.linalg
import torch

import mcnn_bridge as mcnn
from tests.support import C128, OPTIMIZERS, array, close, energy, plain, train

MANIFOLD = mcnn.UnitDeterminant()
over_kinds = pytest.mark.parametrize("kind", [torch.float64, C128], ids=["real", "complex"])


@over_kinds
@pytest.mark.parametrize("optimizer", [geoopt.optim.RiemannianSGD, mcnn.ManifoldSGD])
def test_a_step_is_the_normalised_natural_gradient_rule(kind, optimizer):
    w, x = mcnn.ManifoldParameter(MANIFOLD.random(3, 3, dtype=kind)), torch.randn(3, 50, dtype=kind)
    before, y, rate = array(plain(w)), array(w @ x), 0.02
    train(optimizer([w], lr=rate), lambda: ((w @ x).abs() ** 4).mean(1).sum() / 4, 1)
    moments = y * abs(y) ** 2 @ y.conj().T / 50
    # The two steps differ by a multiple of W, which the normalisation turns into a change of step size.
    eta = rate / (1 + rate * (moments.trace().real / 3 - 1))
    natural = before + eta * (np.eye(3) - moments) @ before
    close(w, natural / abs(np.linalg.det(natural)) ** (1 / 3))


@over_kinds
@pytest.mark.parametrize("optimizer", [*OPTIMIZERS, None])
def test_whitening_reaches_its_closed_form(kind, optimizer):
    a, w = 2 * plain(MANIFOLD.random(3, 3, dtype=kind)), mcnn.ManifoldParameter(MANIFOLD.origin(3, 3, dtype=kind))
    if optimizer is None:
        w = mcnn.minimize(lambda w: energy(w @ a), w, MANIFOLD, method="trust-regions").x
    else:
        train(optimizer([w], lr=0.03 if optimizer is mcnn.ManifoldAdagrad else 0.004), lambda: energy(w @ a), 300)
    assert w.dtype == kind
    close(energy(w @ a), 12, 1e-3)
    close(abs(np.linalg.det(array(w))), 1)


@over_kinds
def test_geodesics_and_distances(kind):
    x, noise = plain(MANIFOLD.random(3, 3, dtype=kind)), torch.randn(3, 3, dtype=kind)
    a = noise + noise.mH
    a -= a.trace() / 3 * torch.eye(3, dtype=kind)
    y = MANIFOLD.expmap(x, a @ x / 2)
    close(y, scipy.linalg.expm(array(a) / 2) @ array(x))
    close(MANIFOLD.dist(x, y), a.norm() / 2, 1e-9)
    close(MANIFOLD.dist(x @ noise, y @ noise), a.norm() / 2, 1e-9)


def test_edges():
    close(MANIFOLD.projx(torch.zeros(2, 2)), np.eye(2))
    close(MANIFOLD.projx(1e-30 * torch.eye(40)), np.eye(40))
    with pytest.raises(ValueError, match="square"):
        MANIFOLD.projx(torch.ones(2, 3))
    with pytest.raises(RuntimeError, match="opposite sign"):
        MANIFOLD.logmap(torch.eye(2), torch.eye(2).flip(0))


@over_kinds
@pytest.mark.parametrize("length", [0.5, 1.5, 2.2])
def test_logmap_of_far_points(kind, length):
    x = plain(MANIFOLD.random(8, 3, 3, dtype=kind))
    u = MANIFOLD.proju(x, torch.randn_like(x))
    u *= length / MANIFOLD.norm(x, u, keepdim=True)
    close(MANIFOLD.logmap(x, MANIFOLD.expmap(x, u)), u, 1e-8)


def test_a_shear_and_a_long_stretch():
    for y, most in ((torch.tensor([[1.0, 3], [0, 1]]), 3), (torch.tensor([1e3, 1e-3]).diag(), 9.77)):
        close(MANIFOLD.expmap(torch.eye(2), MANIFOLD.logmap(torch.eye(2), y)), y)
        assert MANIFOLD.dist(torch.eye(2), y) < most


def test_a_matrix_that_is_singular_to_rounding_is_projected_to_a_point():
    matrices = torch.randn(20, 4, 1, dtype=torch.complex64) @ torch.randn(20, 1, 4, dtype=torch.complex64)
    assert MANIFOLD.constraint_error(MANIFOLD.projx(matrices)).max() < 1e-3


def test_the_numpy_reference_agrees_operation_by_operation():
    x, (w, egrad, ehess) = plain(MANIFOLD.random(2, 3, 3, dtype=C128)), torch.randn(3, 2, 3, 3, dtype=C128)
    u, reference = MANIFOLD.proju(x, w), mcnn.to_pymanopt(MANIFOLD, x.shape)
    close(u, reference.projection(array(x), array(w)))
    close(MANIFOLD.retr(x, u), reference.retraction(array(x), array(u)))
    close(MANIFOLD.inner(x, u, w).sum(), reference.inner_product(*map(array, (x, u, w))))
    close(MANIFOLD.egrad2rgrad(x, egrad), reference.euclidean_to_riemannian_gradient(array(x), array(egrad)))
    arguments = (x, egrad, ehess, u)
    close(MANIFOLD.ehess2rhess(*arguments), reference.euclidean_to_riemannian_hessian(*map(array, arguments)))
