"""Both implementations of each manifold, operation by operation against pymanopt's real ones."""

import geoopt
import numpy as np
import pymanopt
import pytest
import torch

import mcnn_bridge as mcnn
from tests.support import C128, array, close, normal

real = pymanopt.manifolds


def stacked(z):
    return np.concatenate([z.real.ravel(), z.imag.ravel()])


def paired(z):
    return np.stack([z.real.ravel(), z.imag.ravel()])


def blocks(z):
    """Each entry as a 2×2 block, which keeps products and triangular shapes."""
    return np.kron(z.real, np.eye(2)) + np.kron(z.imag, [[0, -1], [1, 0]])


# Ours, the shape, pymanopt's, the embedding, and the ratio of the metrics.
CASES = {
    "euclid": (mcnn.ComplexEuclid(), (3, 2), real.Euclidean(12), stacked, 1),
    "circle": (mcnn.ComplexCircle(), (3, 2), real.Oblique(2, 6), paired, 1),
    "sphere": (mcnn.ComplexSphere(), (3, 2), real.Sphere(12), stacked, 1),
    "oblique": (mcnn.ComplexSphere(ndim=1), (3, 2), real.Oblique(4, 3), lambda z: np.hstack([z.real, z.imag]).T, 1),
    "tall": (mcnn.ComplexStiefel(), (5, 2), real.Stiefel(10, 4, retraction="polar"), blocks, 2),
    "unitary": (mcnn.ComplexStiefel(), (3, 3), real.Stiefel(6, 6, retraction="polar"), blocks, 2),
    "wide": (mcnn.ComplexStiefel(), (2, 5), real.Stiefel(10, 4, retraction="polar"), lambda z: blocks(z.T), 2),
    "qr": (mcnn.ComplexStiefel("qr"), (5, 2), real.Stiefel(10, 4, retraction="qr"), blocks, 2),
}
# pymanopt's name, geoopt's, and the arguments.
OPERATIONS = [
    ("projection", "proju", "xg"),
    ("euclidean_to_riemannian_gradient", "egrad2rgrad", "xg"),
    ("euclidean_to_riemannian_hessian", "ehess2rhess", "xghu"),
    ("retraction", "retr", "xu"),
    ("exp", "expmap", "xu"),
    ("transport", "transp", "xyu"),
    ("log", "logmap", "xy"),
]


@pytest.mark.parametrize("case", CASES)
def test_every_operation(case):
    ours, shape, theirs, embed, ratio = CASES[case]
    reference = mcnn.to_pymanopt(ours, shape)
    x, y = (ours.random(shape, dtype=C128) for _ in range(2))
    tensors = {"x": x, "y": y, "g": normal(*shape), "h": normal(*shape), "u": ours.proju(x, normal(*shape))}
    arrays = {key: array(value) for key, value in tensors.items()}
    has_log = not isinstance(theirs, real.Stiefel)
    for name, our_name, keys in OPERATIONS if has_log else OPERATIONS[:-1]:
        expected = getattr(theirs, name)(*(embed(arrays[key]) for key in keys))
        close(embed(getattr(reference, name)(*(arrays[key] for key in keys))), expected)
        close(embed(array(getattr(ours, our_name)(*(tensors[key] for key in keys)))), expected)

    triple = [arrays[key] for key in "xug"]
    inner = theirs.inner_product(*map(embed, triple)) / ratio
    close(reference.inner_product(*triple), inner)
    close(ours.inner(x, tensors["u"], tensors["g"]).sum(), inner)
    if has_log:
        distance = theirs.dist(embed(arrays["x"]), embed(arrays["y"]))
        close(reference.dist(arrays["x"], arrays["y"]), distance)
        close(torch.linalg.vector_norm(ours.dist(x, y)), distance)


@pytest.mark.parametrize("case", CASES)
def test_what_solvers_need(case):
    ours, shape, *_ = CASES[case]
    reference = mcnn.to_pymanopt(ours, (2, *shape))
    x = reference.random_point()
    ours.assert_check_point_on_manifold(torch.as_tensor(x))
    assert np.iscomplexobj(reference.zero_vector(x))
    close(reference.norm(x, reference.random_tangent_vector(x)), 1)
    basis = np.eye(x.size).reshape(-1, *x.shape)
    projector = [stacked(reference.projection(x, unit * vector)) for unit in (1 + 0j, 1j) for vector in basis]
    assert np.linalg.matrix_rank(projector, tol=1e-8) == reference.dim


@pytest.mark.parametrize("wide", [False, True])
def test_grassmann_against_pymanopt_s(wide):
    ours, theirs = mcnn.ComplexGrassmann(), real.ComplexGrassmann(6, 2)
    reference = mcnn.to_pymanopt(ours, (2, 6) if wide else (6, 2))
    x, y, g, a = theirs.random_point(), theirs.random_point(), array(normal(6, 2)), array(normal(6, 6))
    # The Hessian is defined for costs of the subspace, such as tr(XᴴAX).
    a, u = a + a.conj().T, theirs.projection(x, g)
    arrays = {"x": x, "y": y, "u": u, "g": a @ x, "h": a @ u}
    turn = np.transpose if wide else np.asarray
    for name, our_name, keys in OPERATIONS:
        expected, given = getattr(theirs, name)(*(arrays[key] for key in keys)), [turn(arrays[key]) for key in keys]
        for found in (getattr(reference, name)(*given), array(getattr(ours, our_name)(*map(torch.as_tensor, given)))):
            if name == "exp":
                close(turn(found) @ turn(found).conj().T, expected @ expected.conj().T)
            else:
                close(turn(found), expected)
    close(ours.dist(torch.as_tensor(turn(x)), torch.as_tensor(turn(y))), theirs.dist(x, y))
    assert reference.dim == theirs.dim


def test_the_circle_is_right_where_pymanopt_s_is_not():
    circle, x = mcnn.to_pymanopt(mcnn.ComplexCircle(radius=2), (4,)), 2 * np.exp(1j * np.arange(4))
    close(circle.exp(x, 0.5j * x), x * np.exp(0.5j))
    assert circle.dist(x, x) == 0
    close(circle.log(x, x), 0)


def test_what_has_no_counterpart_is_refused():
    with pytest.raises(TypeError, match="no counterpart"):
        mcnn.to_pymanopt(geoopt.PoincareBall(), (3,))
    with pytest.raises(ValueError, match="at least 2 axes"):
        mcnn.to_pymanopt(mcnn.ComplexStiefel, (3,))
