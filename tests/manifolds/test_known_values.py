"""Small inputs with known answers, and the edges of the numerical methods."""

import cmath
import functools
import math

import numpy as np
import pytest
import scipy.linalg
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch.autograd import forward_ad

import mcnn_bridge as mcnn
from tests.support import (
    C64,
    C128,
    array,
    check_derivatives,
    close,
    largest_tensor,
    normal,
    orthonormality_error,
    plain,
    svd_polar,
)

pytestmark = pytest.mark.usefixtures("branches")

CIRCLE, SPHERE, STIEFEL = mcnn.ComplexCircle(), mcnn.ComplexSphere(ndim=1), mcnn.ComplexStiefel()


def test_a_change_of_phase_is_tangent(dtype):
    identity = torch.eye(2, dtype=dtype)
    close(STIEFEL.proju(identity, 1j * identity), 1j * identity)
    close(SPHERE.inner(identity[0], identity[1], 1j * identity[1]), 0)


def test_distances_near_zero_and_at_the_antipode():
    one = torch.ones((), dtype=C128)
    assert CIRCLE.dist(one, one * cmath.exp(1e-9j)).item() == pytest.approx(1e-9, rel=1e-12)
    for manifold, shape in ((CIRCLE, (5,)), (SPHERE, (3, 4))):
        x = plain(manifold.random(shape, dtype=C128))
        close(manifold.dist(x, -x), math.pi)
        close(manifold.expmap(x, manifold.logmap(x, -x)), -x)


@pytest.mark.parametrize("manifold", [CIRCLE, SPHERE, STIEFEL, mcnn.ComplexStiefel("qr")], ids=repr)
def test_projx_of_degenerate_and_extreme_input(manifold, dtype):
    y = normal(4, 3, dtype=dtype)
    for degenerate in (0 * y, y[:, :1].expand(4, 3)):
        assert manifold.constraint_error(manifold.projx(degenerate)).max() < 1e-5
    for scale in (1e-30, 1e30):
        close(manifold.projx(scale * y), manifold.projx(y))


@pytest.mark.parametrize("manifold", [CIRCLE, SPHERE, STIEFEL], ids=repr)
def test_real_tensors_are_refused(manifold):
    with pytest.raises(TypeError, match=r"x\.to\(torch\.complex64\)"):
        manifold.projx(torch.ones(3, 2))


@pytest.mark.parametrize("shape", [(4, 4), (5, 2), (2, 5)])
def test_the_gradient_through_projx_on_the_manifold_is_the_projection(shape, dtype):
    x, g = plain(STIEFEL.random(shape, dtype=dtype)).requires_grad_(), normal(*shape, dtype=dtype)
    (g.conj() * STIEFEL.projx(x)).real.sum().backward()
    close(x.grad, STIEFEL.proju(x, g))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)
@given(
    shape=st.sampled_from([(1, 1), (3, 3), (7, 2), (2, 7), (20, 20), (40, 40), (90, 33), (30, 8, 4), (130, 130)]),
    decades=st.integers(-80, 30),
    dtype=st.sampled_from([C64, C128]),
    tangent=st.booleans(),
)
def test_the_polar_retraction_is_the_svd_s_at_every_step_size(shape, decades, dtype, tangent):
    torch.manual_seed(decades + 80)
    x, u = plain(STIEFEL.random(shape, dtype=dtype)), normal(*shape, dtype=dtype)
    u = STIEFEL.proju(x, u) if tangent else u
    u = u * 10 ** (decades / 10) / torch.linalg.matrix_norm(u, 2, keepdim=True)
    result, eps = STIEFEL.retr(x, u), torch.finfo(dtype).eps
    assert np.abs(array(result) - svd_polar(x + u)).max() < 40 * eps * np.linalg.cond(array(x + u)).max()
    assert orthonormality_error(result) < 80 * eps


@pytest.mark.parametrize("step", [1e-3, 0.5])
def test_large_matrices_take_the_same_step(step):
    x = plain(STIEFEL.random(400, 400, dtype=C128))
    u = step * normal(400, 400) / 20
    a, b = array(x), array(u)
    tangent = b - a @ (a.conj().T @ b + b.conj().T @ a) / 2
    close(STIEFEL.retr(x, STIEFEL.proju(x, u)), svd_polar(a + tangent))


def test_no_square_of_the_long_side_is_formed():
    def use(manifold, shape):
        x = plain(manifold.random(shape, dtype=C128))
        u = manifold.proju(x, normal(*shape) / 50)
        manifold.retr_transp(x, 100 * u, u)
        manifold.dist(x, manifold.expmap(x, u))
        manifold.check_point_on_manifold(manifold.origin(shape))

    for manifold in (STIEFEL, mcnn.ComplexStiefel("qr")):
        for shape in ((300, 2), (2, 300)):
            assert 600 <= largest_tensor(functools.partial(use, manifold, shape)) <= 2400


def test_the_unitary_logarithm_is_scipy_s():
    x, y = (plain(STIEFEL.random(5, 5, dtype=C128)) for _ in range(2))
    close(STIEFEL.logmap(x, y), array(x) @ scipy.linalg.logm(array(x.mH @ y)), 1e-10)


@pytest.mark.parametrize("shape", [(10, 5), (3, 2), (2, 1), (4, 5), (4, 4)])
def test_a_geodesic_joins_any_two_points(shape, dtype):
    x, y = STIEFEL.random(2, 30, *shape, dtype=dtype).data
    u = STIEFEL.logmap(x, y)
    close(STIEFEL.expmap(x, u), y)
    close(STIEFEL.proju(x, u), u)
    close(STIEFEL.dist(y, x), STIEFEL.dist(x, y))


@pytest.mark.parametrize("rows", [2, 3, 5])
def test_distances_where_the_geodesic_is_not_unique(rows, dtype):
    x = plain(STIEFEL.random(rows, 2, dtype=dtype))
    # No column turns by less than its own angle.
    for y, length in ((-x, math.pi * math.sqrt(2)), (x * x.new_tensor([1, -1]), math.pi), (x, 0)):
        close(STIEFEL.dist(x, y), length)
        close(STIEFEL.expmap(x, STIEFEL.logmap(x, y)), y)


def test_one_column_follows_the_sphere_s_arc():
    x, y = STIEFEL.random(2, 50, 3, 1, dtype=C128).data
    close(STIEFEL.dist(x, y), (x.conj() * y).sum((1, 2)).real.acos())


@pytest.mark.parametrize("shape", [(5, 2), (3, 2), (3, 3)])
def test_the_derivatives_of_a_far_logarithm(shape):
    def logarithm(pair):
        return STIEFEL.logmap(*map(STIEFEL.projx, pair))

    way, slope = check_derivatives(logarithm, pair := plain(STIEFEL.random(2, *shape, dtype=C128)))
    with forward_ad.dual_level():
        close(forward_ad.unpack_dual(logarithm(forward_ad.make_dual(pair, way))).tangent, slope, 1e-6)


def test_the_logarithm_refuses_a_point_off_the_manifold_and_isolates_nan():
    x, y = STIEFEL.random(2, 3, 5, 2, dtype=C128).data
    with pytest.raises(ValueError, match="projx"):
        STIEFEL.logmap(x, 2 * y)
    expected, y[1] = STIEFEL.dist(x, y), torch.nan
    close(STIEFEL.dist(x, y)[::2], expected[::2])
    assert STIEFEL.dist(x, y)[1].isnan()


def test_subspace_distances_ignore_the_basis():
    grassmann, identity = mcnn.ComplexGrassmann(), torch.eye(4, dtype=C128)
    turn = STIEFEL.random(2, 2, dtype=C128)
    close(grassmann.dist(identity[:, :2], identity[:, :2] @ turn), 0)
    close(grassmann.dist(identity[:, :2], identity[:, 2:] @ turn), math.pi / math.sqrt(2))
    close(grassmann.dist(identity[:2, :2], turn), 0)


def test_random_points_are_uniform():
    points = STIEFEL.random(20000, 3, 2, dtype=C128)
    # Without the fixed phases of R's diagonal, the mean of the first entry would be far from zero.
    close(points.mean(0), 0, 0.02)
    close(points.abs().square().mean(0), 1 / 3, 0.02)
    close(torch.view_as_real(mcnn.ComplexEuclid().random(20000)).var(0), 0.5, 0.02)


@pytest.mark.parametrize(
    "build",
    [lambda: mcnn.ComplexSphere(radius=0), lambda: mcnn.ComplexSphere(ndim=-1), lambda: mcnn.ComplexStiefel("svd")],
)
def test_bad_settings_are_refused(build):
    with pytest.raises(ValueError, match=r"radius|ndim|retraction"):
        build()
