"""An operation gives the same on plain data, which a kernel takes, as on data that autograd follows."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import mcnn_bridge as mcnn
from mcnn_bridge._linalg import InDouble
from tests.support import close, normal, plain

pytestmark = pytest.mark.cpu_only
MANIFOLDS = [
    mcnn.ComplexCircle(2),
    mcnn.ComplexSphere(1, 3),
    mcnn.ComplexSphere(),
    mcnn.ComplexStiefel(),
    mcnn.ComplexGrassmann(),
    mcnn.ComplexEuclid(1),
]
DEFINITE = mcnn.HermitianPositiveDefinite()


@pytest.mark.parametrize("manifold", [*MANIFOLDS, DEFINITE], ids=repr)
@pytest.mark.parametrize("length", [1e-3, 0.3, 4])
def test_each_shortcut_applies_and_equals_its_definition(manifold, length, dtype):
    # A step of 4 would take a positive definite matrix to a condition that single precision cannot hold.
    shape, length = ((6, 3, 3), length / 8) if manifold is DEFINITE else ((6, 5, 3), length)
    x = plain(manifold.random(shape, dtype=dtype))
    y = manifold.retr(x, u := length * manifold.proju(x, w := normal(*shape, dtype=dtype)))
    operands = {"projx": (w,), "proju": (x, w), "retr": (x, u), "expmap": (x, u), "transp": (x, y, u)}
    operands |= {"inner": (x, u, w), "norm": (x, u), "logmap": (x, y), "dist": (x, y)}
    operands |= {"lower": (x, u), "egrad2rgrad": (x, w), "retract": (x, u)}
    for name, shortcut in manifold._shortcuts.items():
        found = shortcut(manifold, operands[name])
        expected = getattr(manifold, name)(*(each.clone().requires_grad_() for each in operands[name]))
        assert expected.requires_grad and (found.shape, found.dtype) == (expected.shape, expected.dtype)
        close(found, expected)


@pytest.mark.parametrize("manifold", MANIFOLDS, ids=repr)
def test_a_missing_argument_is_refused(manifold):
    with pytest.raises(TypeError):
        manifold.retr(manifold.random(3, 2))


def test_a_subclass_keeps_its_own_operation():
    class Halved(mcnn.ComplexSphere):
        def norm(self, x, u, *, keepdim=False):
            return super().norm(x, u) / 2

    close(Halved().norm(x := torch.ones(2, 2, dtype=torch.complex128), x), 1)


@pytest.mark.parametrize("manifold", MANIFOLDS, ids=repr)
def test_a_kernel_reads_no_memory_that_is_not_the_tensor_s(manifold):
    x, u = plain(manifold.random(40, 5, 3)), normal(40, 5, 3, dtype=torch.complex64)
    expected = manifold.inner(x, u.clone().requires_grad_(), u)
    with InDouble():
        found = manifold.inner(x, u, u)
    close(found.float(), expected)
    for same in (u.conj().resolve_conj().conj(), u.mT.contiguous().mT, torch.cat([u, u])[40:]):
        close(manifold.inner(x, same, u), expected)
    rows = torch.autograd.functional.jacobian(lambda w: Projected.apply(manifold, x, w), torch.ones(()), vectorize=True)
    close(rows, torch.view_as_real(manifold.proju(x, x + 1))[0, 0, 0])


class Projected(torch.autograd.Function):
    """Its backward pass gives the manifold a batch of gradients, which has no memory of its own."""

    @staticmethod
    def forward(ctx, manifold, x, weight):
        ctx.manifold, ctx.x = manifold, x
        return torch.view_as_real(manifold.proju(x, (x + 1) * weight))[0, 0, 0].clone()

    @staticmethod
    def backward(ctx, change):
        whole = torch.nn.functional.pad(change, (0, 2 * ctx.x.numel() - 2)).view(*ctx.x.shape, 2)
        projected = ctx.manifold.proju(ctx.x, torch.view_as_complex(whole))
        return None, None, (projected * (ctx.x + 1).conj()).sum().real


@pytest.mark.parametrize("manifold", MANIFOLDS[:2], ids=repr)
def test_threads_share_the_rows(manifold, dtype, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    x, u = plain(manifold.random(70_001, 4, dtype=dtype)), normal(70_001, 4, dtype=dtype)
    close(manifold.retr(x, u), manifold.retr(x, u.clone().requires_grad_()))
    close(manifold.norm(x, u), manifold.norm(x, u.clone().requires_grad_()))
    # The second thread alone meets a point that no kernel can project.
    u[-1] = 0
    close(manifold.projx(u), manifold.projx(u.clone().requires_grad_()))


@pytest.mark.parametrize("manifold", [*MANIFOLDS[1:], DEFINITE], ids=repr)
def test_a_batch_may_be_empty_but_a_point_may_not(manifold):
    x = manifold.random(0, 2, 2)
    assert manifold.norm(x, x).numel() == 0
    for call in (lambda: manifold.random(0, 0), lambda: manifold.norm(x[..., :0], x[..., :0])):
        with pytest.raises(ValueError, match="needs entries"):
            call()


@pytest.mark.parametrize("length", [0, 1e-4, 1, 100])
@pytest.mark.parametrize("shape", [(7, 3), (2, 5), (3, 3)], ids=str)
def test_grassmann_s_logarithm_by_angles_is_its_series(shape, length, dtype):
    manifold = mcnn.ComplexGrassmann()
    x = plain(manifold.random(6, *shape, dtype=dtype))
    y = manifold.retr(x, length * manifold.proju(x, normal(6, *shape, dtype=dtype)))
    close(1 + manifold.logmap(x, y), 1 + manifold.logmap(x, y.clone().requires_grad_()))


@pytest.mark.parametrize("manifold", [*MANIFOLDS, DEFINITE], ids=repr)
@pytest.mark.parametrize("mode", ["real", "fake"])
def test_a_traced_graph_holds_for_other_data(manifold, mode):
    def function(w, u):
        x = manifold.projx(w)
        return manifold.norm(x, manifold.proju(manifold.retr(x, manifold.proju(x, u)), u))

    graph = make_fx(function, tracing_mode=mode)(normal(3, 3), normal(3, 3))
    close(graph(w := normal(3, 3), u := normal(3, 3)), function(w, u), 1e-9)


@pytest.mark.parametrize("angle", [0, 1e-25, 1e-3, 1, 1.5707, torch.pi / 2])
@pytest.mark.parametrize("rows", [4, 5000], ids=["kernel", "torch"])
def test_grassmann_s_distance_at_any_angle(rows, angle, dtype):
    x, angles = torch.eye(rows, 2, dtype=dtype), torch.tensor([angle, angle / 2], dtype=torch.float64)
    y = (x * angles.cos() + 1j * x.roll(2, 0) * angles.sin()).to(dtype)
    close(mcnn.ComplexGrassmann().dist(x, y) / (angle or 1), 1.25**0.5 * (angle > 0))


@pytest.mark.parametrize("bad", [-1, 0, torch.nan])
@pytest.mark.parametrize("name", ["norm", "retr", "expmap", "logmap", "dist"])
def test_a_matrix_that_is_not_definite_spoils_no_other(name, bad):
    x, y = (
        plain(DEFINITE.random(2, 3, 3, dtype=torch.complex128)),
        plain(DEFINITE.random(2, 3, 3, dtype=torch.complex128)),
    )
    x[1] *= bad
    found = getattr(DEFINITE, name)(x, y)
    close(found[0], getattr(DEFINITE, name)(x[0], y[0]))
    assert found[1].isnan().all()
