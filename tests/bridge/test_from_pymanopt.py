import geoopt
import numpy as np
import pytest
import torch
from pymanopt import manifolds as theirs

import mcnn_bridge as mcnn
from tests.bridge.foreign import MANIFOLDS, ConvertingEllipsoid, Ellipsoid, name
from tests.support import array, close

SAME_METRIC = [m for m in MANIFOLDS if not isinstance(m, theirs.FixedRankEmbedded | theirs.PSDFixedRankComplex)]


def test_ours_where_we_have_it():
    factors = [theirs.ComplexCircle(3), theirs.UnitaryGroup(2), theirs.ComplexGrassmann(3, 1)]
    expected = mcnn.ComplexCircle(), mcnn.ComplexStiefel(), mcnn.ComplexGrassmann()
    assert mcnn.from_pymanopt(theirs.Product(factors)) == expected
    assert mcnn.from_pymanopt(mcnn.to_pymanopt(sphere := mcnn.ComplexSphere(1, 2), (3, 4))) == sphere


@pytest.mark.parametrize("original", SAME_METRIC, ids=name)
def test_it_has_pymanopt_s_geometry(original):
    manifold, x = mcnn.from_pymanopt(original), original.random_point()
    own = original.random_tangent_vector(x)
    point, u = torch.tensor(x), torch.tensor(original.embedding(x, own))
    assert isinstance(manifold, geoopt.Manifold) and manifold.check_point_on_manifold(point)
    close(manifold.inner(point, u).sum(), original.inner_product(x, own, own).real)
    egrad = torch.randn_like(point)
    egrad = manifold.proju(point, egrad) if manifold.quotient else egrad
    gradient = manifold.egrad2rgrad(point, egrad)
    close(gradient, original.embedding(x, original.euclidean_to_riemannian_gradient(x, array(egrad))))
    close((manifold.lower(point, gradient).conj() * u).real.sum(), (egrad.conj() * u).real.sum(), 1e-9)
    close(manifold.retr(point, 1e-6 * u), original.retraction(x, 1e-6 * own), 1e-10)


@pytest.mark.parametrize("original", SAME_METRIC, ids=name)
def test_it_passes_the_check_of_manifolds(original):
    report = mcnn.check_manifold(mcnn.from_pymanopt(original), original.random_point().shape)
    assert report.ok, report


def test_a_wrapped_manifold_in_a_batch_and_in_geoopt(dtype):
    manifold = mcnn.from_pymanopt(theirs.Oblique(4, 3))
    targets = torch.randn(5, 4, 3, dtype=dtype.to_real())
    start, expected = manifold.random(5, 4, 3, dtype=targets.dtype), targets / targets.norm(dim=1, keepdim=True)
    close(mcnn.minimize(lambda x, a: -(x * a).sum((1, 2)), start, manifold, args=(targets,)).x, expected, 1e-4)
    optimizer = geoopt.optim.RiemannianSGD([point := geoopt.ManifoldParameter(start)], lr=0.5, momentum=0.3)
    for _ in range(80):
        point.grad = -expected
        optimizer.step()
    close(point, expected, 1e-4)


def test_no_gradient_is_dropped_and_no_random_state_used():
    before = np.random.get_state()[1].copy()
    manifold = mcnn.from_pymanopt(theirs.Oblique(4, 3))
    assert (np.random.get_state()[1] == before).all()
    with pytest.raises(RuntimeError, match="autograd cannot follow"):
        manifold.projx(torch.randn(4, 3, requires_grad=True)).sum().backward()


def test_refusals_name_the_class():
    class Pairs(Ellipsoid):
        def random_point(self):
            return {"a": np.ones(2)}

    class Forgetful(ConvertingEllipsoid):
        euclidean_to_riemannian_gradient = Ellipsoid.projection

    with pytest.raises(TypeError, match="Pairs is a dict"):
        mcnn.from_pymanopt(Pairs())
    with pytest.raises(ValueError, match="projection of Forgetful is wrong"):
        mcnn.from_pymanopt(Forgetful())


def test_the_logarithm_on_a_real_sphere_is_real_even_at_the_antipode():
    manifold = mcnn.from_pymanopt(original := theirs.Sphere(4))
    x, y = original.random_point(), original.random_point()
    close(manifold.logmap(point := torch.tensor(x), torch.tensor(y)), original.log(x, y))
    close(manifold.expmap(point, u := manifold.logmap(point, -point)), -x)
    close(u.norm(), np.pi)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(3, 1), (4, 2), (3, 3)], ids=str)
def test_the_logarithm_on_a_real_stiefel_manifold_arrives_or_is_refused(shape):
    manifold = mcnn.from_pymanopt(theirs.Stiefel(*shape))
    x, *others = manifold.random(7, *shape, dtype=torch.float64).data
    near, refusals = manifold.retr(x, manifold.proju(x, others[0])), []
    close(manifold.expmap(x, manifold.logmap(x, near)), near, 1e-9)
    for y in (*others, -x):
        try:
            close(manifold.expmap(x, manifold.logmap(x, y)), y, 1e-9)
        except ValueError as error:
            refusals.append(str(error))
    assert all("no real geodesic" in each for each in refusals)


@pytest.mark.parametrize(
    ("original", "farthest"),
    [
        (theirs.Oblique(3, 2), np.pi * 2**0.5),
        (theirs.SphereSubspaceIntersection(np.eye(4)[:, :3]), np.pi),
        (theirs.PoincareBall(3), None),
    ],
    ids=lambda each: type(each).__name__,
)
def test_the_distance_between_equal_and_opposite_points(original, farthest):
    manifold = mcnn.from_pymanopt(original)
    for _ in range(5):
        x, y = original.random_point(), original.random_point()
        close(manifold.dist(point := torch.tensor(x), torch.tensor(y)), original.dist(x, y), 1e-7)
        close(manifold.dist(point, point), 0)
        close(manifold.dist(point, -point), farthest or original.dist(x, -x), 1e-7)
