"""What every manifold must satisfy, over precision, batch shape and point shape."""

import copy
import pickle
from typing import NamedTuple

import geoopt
import numpy as np
import pytest
import torch

import mcnn_bridge as mcnn
from mcnn_bridge.manifolds import KernelView
from tests.support import C128, check_derivatives, close, plain

pytestmark = pytest.mark.usefixtures("branches")

MATRICES = [(5, 3), (3, 3), (2, 4)]
CASES = [
    (mcnn.ComplexEuclid(), (4,)),
    (mcnn.ComplexEuclid(ndim=2), (2, 3)),
    (mcnn.ComplexCircle(), (3, 2)),
    (mcnn.ComplexCircle(radius=0.7), ()),
    (mcnn.ComplexSphere(ndim=1, radius=3), (4,)),
    *[(mcnn.ComplexSphere(), shape) for shape in MATRICES],
    *[(mcnn.ComplexStiefel(kind), shape) for kind in ("polar", "qr") for shape in MATRICES],
    *[(mcnn.ComplexGrassmann(), shape) for shape in [(5, 3), (2, 4)]],
    (mcnn.ComplexCircle(radius=np.array([[0.5], [1], [3]])), (3, 2)),
    (mcnn.ComplexSphere(ndim=1, radius=torch.tensor([0.5, 1, 3])), (3, 2)),
    (mcnn.UnitDeterminant(), (3, 3)),
    (mcnn.HermitianPositiveDefinite(), (3, 3)),
    (mcnn.SpecialUnitary(), (3, 3)),
    (mcnn.SymmetricUnitary(), (3, 3)),
    (mcnn.ComplexFixedRank(4), (7, 2)),
    (mcnn.ComplexFixedRankPSD(), (5, 2)),
    (mcnn.RealView(mcnn.HermitianPositiveDefinite()), (2, 2, 2)),
    (KernelView(mcnn.ComplexFixedRankPSD(), (6, 1, 2), groups=2), (6, 1, 2)),
    (mcnn.RealView(mcnn.ComplexCircle()), (3, 2)),
    (mcnn.RealView(mcnn.ComplexSphere(ndim=1)), (3, 2)),
    (mcnn.RealView(mcnn.ComplexStiefel()), (4, 2, 2)),
    (KernelView(mcnn.ComplexStiefel(), (4, 2, 2), groups=2), (4, 2, 2)),
    (KernelView(mcnn.ComplexSphere(ndim=1), (4, 3, 2), groups=2, transposed=True), (4, 3, 2)),
]
over_cases = pytest.mark.parametrize(("manifold", "shape"), CASES, ids=[f"{m!r}-{shape}" for m, shape in CASES])
# Every positive multiple of a point is a point.
CONES = (mcnn.ComplexEuclid, mcnn.HermitianPositiveDefinite, mcnn.ComplexFixedRank, mcnn.ComplexFixedRankPSD)


def has_geodesics(manifold):
    return not isinstance(getattr(manifold, "base", manifold), mcnn.ComplexFixedRank | mcnn.ComplexFixedRankPSD)


def moves(manifold):
    return [manifold.retr, manifold.expmap] if has_geodesics(manifold) else [manifold.retr]


class Sample(NamedTuple):
    manifold: geoopt.Manifold
    x: torch.Tensor
    #: Two tangent vectors of length 0.3, and one that is not tangent.
    u: torch.Tensor
    v: torch.Tensor
    w: torch.Tensor


def draw(manifold, shape, dtype):
    x = plain(manifold.random(shape, dtype=dtype))
    u, v = (manifold.proju(x, torch.randn_like(x)) for _ in range(2))
    u, v = (0.3 * t / manifold.norm(x, t, keepdim=True) for t in (u, v))
    return Sample(manifold, x, u, v, torch.randn_like(x))


@pytest.fixture(params=[(), (2, 3)], ids=["single", "batch"])
def sample(request, manifold, shape, dtype):
    return draw(manifold, request.param + shape, dtype)


def test_every_exported_manifold_has_a_case():
    exported = {getattr(mcnn, name) for name in mcnn.__all__ if isinstance(getattr(mcnn, name), type)}
    manifolds = {kind for kind in exported if issubclass(kind, geoopt.Manifold)} - {
        mcnn.Manifold,
        mcnn.EmbeddedManifold,
    }
    assert manifolds
    assert manifolds <= {type(manifold) for manifold, _ in CASES}


@over_cases
class TestEveryManifold:
    def test_check_manifold_passes_every_part(self, manifold, shape):
        report = mcnn.check_manifold(manifold, shape)
        assert report.ok and len(report.passed) == (9 if has_geodesics(manifold) else 7), report

    def test_points_and_tangent_vectors(self, sample):
        m, x, u, v, w = sample
        for point in (x, m.projx(w), m.projx(0 * w), m.retr(x, u), m.retr(x, 10 * u), m.origin(x.shape, dtype=x.dtype)):
            assert (point.shape, point.dtype) == (x.shape, x.dtype)
            m.assert_check_point_on_manifold(point)
        close(m.projx(x), x)
        close(m.proju(x, u), u)
        m.assert_check_vector_on_tangent(x, m.egrad2rgrad(x, w))
        close(m.inner(x, w - m.proju(x, w), v), 0)
        assert not m.check_point_on_manifold(x * torch.nan)
        assert m.check_point_on_manifold(1.01 * x) == isinstance(getattr(m, "base", m), CONES)

    def test_metric_is_real_and_represents_the_gradient(self, sample):
        m, x, u, v, w = sample
        inner = m.inner(x, u, v)
        assert (inner.dtype, inner.shape) == (x.real.dtype, x.shape[: x.dim() - m.ndim])
        assert m.inner(x, u, v, keepdim=True).dim() == m.norm(x, u, keepdim=True).dim() == x.dim()
        close(inner, m.inner(x, v, u))
        close(m.norm(x, u) ** 2, m.inner(x, u))
        close(m.inner(x, m.egrad2rgrad(x, w), u).sum(), (w.conj() * u).real.sum())
        assert (m.component_inner(x, u) >= 0).all()
        m.assert_check_vector_on_tangent(x, u / m.component_inner(x, u).sqrt(), atol=1e-4)

    def test_logmap_inverts_expmap(self, sample):
        m, x, u, _, _ = sample
        if not has_geodesics(m):
            for name in ("expmap", "logmap", "dist"):
                with pytest.raises(NotImplementedError, match=name):
                    getattr(m, name)(x, x)
            return
        m.assert_check_point_on_manifold(m.expmap(x, 10 * u))
        y = m.expmap(x, u)
        close(m.logmap(x, y), u)
        close(m.dist(x, y), 0.3)
        close(m.dist2(y, x), 0.09)
        close(m.dist(x, x), 0)
        close(m.expmap(x, 0 * u), x)

    def test_transport_and_its_fused_forms(self, sample):
        m, x, u, v, _ = sample
        for move, fused, follow in (
            (m.retr, m.retr_transp, m.transp_follow_retr),
            (m.expmap, m.expmap_transp, m.transp_follow_expmap),
        )[: len(moves(m))]:
            y, carried = fused(x, u, v)
            close(y, move(x, u))
            close(carried, m.transp(x, y, v))
            close(carried, follow(x, u, v))
            m.assert_check_vector_on_tangent(y, carried)
        close(m.transp(x, x, v), v)

    def test_the_step_in_place_is_the_retraction(self, sample):
        m, x, _, v, w = sample
        moved, carried = x.clone(), v.clone()
        m.step_(moved, w, -0.1, [carried])
        close(moved, m.retr(x, -0.1 * m.proju(x, w)))
        m.assert_check_vector_on_tangent(moved, carried)

    def test_batches_broadcast_and_layouts_do_not_matter(self, manifold, shape, dtype):
        m, x, u, _, w = draw(manifold, (3, *shape), dtype)
        before = x.clone(), w.clone()
        strided = torch.stack([w, w], -1).conj_physical()[..., 0].conj()
        close(m.proju(x, strided), m.proju(x, w))
        close(m.projx(strided), m.projx(w))
        close(m.retr(x, u), torch.stack([m.retr(*pair) for pair in zip(x, u, strict=True)]))
        close(m.proju(x[0], w), torch.stack([m.proju(x[0], each) for each in w]))
        close(m.proju(x, w[0]), torch.stack([m.proju(each, w[0]) for each in x]))
        assert m.retr(x[:0], u[:0]).shape == (0, *shape)
        assert torch.equal(x, before[0]) and torch.equal(w, before[1])

    def test_a_non_finite_point_spoils_only_itself(self, manifold, shape, dtype):
        m, x, u, _, _ = draw(manifold, (3, *shape), dtype)
        for poison in (torch.nan, torch.inf):
            spoiled = u.clone()
            spoiled[1] = poison
            for move in moves(m):
                result = move(x, spoiled)
                close(result[::2], move(x, u)[::2])
                assert not result[1].isfinite().all()

    def test_expmap_is_a_geodesic_and_retr_follows_it_at_first(self, manifold, shape):
        m, x, u, _, _ = draw(manifold, shape, C128)
        h = 1e-3
        close((m.retr(x, h * u) - m.retr(x, -h * u)) / (2 * h), u, 1e-5)
        if not has_geodesics(m):
            return
        before, at, after = (m.expmap(x, (4 + step) * u) for step in (-h, 0, h))
        close(m.norm(at, (after - before) / (2 * h)), 0.3, 1e-6)
        # A geodesic is a shortest path between near points, so its midpoint is the point between them.
        close(m.expmap(before, m.logmap(before, after) / 2), at, 1e-10)
        if m.euclidean_metric:
            close(m.proju(at, (after - 2 * at + before) / h**2), 0, 1e-6)

    def test_hessian_is_the_second_derivative_along_geodesics(self, manifold, shape):
        m, x, u, v, w = draw(manifold, shape, C128)

        def cost(point):
            return ((point - w).abs() ** 4).sum()

        def second_derivative(t, h=1e-3):
            return (cost(m.expmap(x, h * t)) - 2 * cost(x) + cost(m.expmap(x, -h * t))) / h**2

        point = x.clone().requires_grad_()
        (egrad,) = torch.autograd.grad(cost(point), point, create_graph=True)
        (ehess,) = torch.autograd.grad(egrad, point, u)
        product = m.ehess2rhess(x, egrad.detach(), ehess, u)
        m.assert_check_vector_on_tangent(x, product)
        if has_geodesics(m):
            close(m.inner(x, product, v).sum(), (second_derivative(u + v) - second_derivative(u - v)) / 4, 1e-4)
        # On a quotient, the two differ by a skew part unless the cost is constant along each class.
        derived = mcnn.Manifold.hessian_map(m, x, egrad.detach())(u, ehess)
        close(*(m.inner(x, each, u if m.quotient else v) for each in (product, derived)), 1e-9)

    def test_the_dimension_is_the_rank_of_the_projection(self, manifold, shape):
        m, x, *_ = draw(manifold, shape, C128)
        assert m.dim(x) == mcnn.Manifold.dim(m, x)

    @pytest.mark.parametrize("length", [0, 1], ids=["zero step", "step"])
    def test_derivatives(self, manifold, shape, length):
        m, x, u, _, _ = draw(manifold, shape, C128)
        u = (length * u).requires_grad_()
        for move in moves(m):
            check_derivatives(lambda t, move=move: move(x, t), u, second=False)
        check_derivatives(lambda t: m.retr(x, t), u)
        assert torch.autograd.grad(m.norm(x, u).sum(), u)[0].isfinite().all()
        if has_geodesics(m):
            (slope,) = torch.autograd.grad(m.dist2(x, m.expmap(x, u)).sum(), u)
            close(m.egrad2rgrad(x, slope), 2 * u, 1e-8)
            assert torch.autograd.grad(m.dist(x, m.retr(x, u)).sum(), u)[0].isfinite().all()
            check_derivatives(lambda t: m.dist2(x, m.retr(x, m.proju(x, t))), u)

    def test_sampling_follows_the_generator(self, manifold, shape, device):
        first, second = (manifold.random(2, *shape, generator=torch.Generator(device).manual_seed(1)) for _ in range(2))
        assert torch.equal(first, second) and not torch.equal(first[0], first[1])
        assert first.manifold is manifold
        assert manifold.random(2, *shape, device="meta").is_meta

    def test_copies_are_equal(self, manifold, shape):
        assert copy.deepcopy(manifold) == pickle.loads(pickle.dumps(manifold)) == manifold
        assert sum(other == manifold for other in {m for m, _ in CASES}) == 1

    def test_wrong_input_is_refused_with_a_remedy(self, manifold, shape):
        m, x, u, _, _ = draw(manifold, shape, C128)
        with pytest.raises(TypeError, match="pass "):
            m.projx(torch.ones(shape, dtype=torch.int32))
        with pytest.raises(TypeError, match="convert one"):
            m.retr(x, u.to(torch.complex64 if u.is_complex() else torch.float32))
        if m.ndim:
            with pytest.raises(ValueError, match="shape"):
                m.projx(x.flatten()[0])
