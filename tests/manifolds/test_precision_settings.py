"""Autocast, TF32 and failed traces change no result of the geometry, and the settings stay the user's."""

import contextlib

import geoopt
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import mcnn_bridge as mcnn
from mcnn_bridge import _linalg
from tests.support import C64, close, normal, orthonormality_error, plain

STIEFEL, ATEN = mcnn.ComplexStiefel(), torch.ops.aten
# Each product, and where its factors begin among its arguments.
PRODUCTS = {ATEN.mm.default: 0, ATEN.bmm.default: 0, ATEN.addmm.default: 1, ATEN.baddbmm.default: 1}


class RoundedFactors(TorchDispatchMode):
    """What TF32 does on a GPU, while torch's setting allows it."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function in PRODUCTS and torch.backends.cuda.matmul.allow_tf32 and args[0].dtype in (torch.float32, C64):
            first = PRODUCTS[function]
            args = (*args[:first], *map(self.rounded, args[first : first + 2]), *args[first + 2 :])
        return function(*args, **(kwargs or {}))

    @staticmethod
    def rounded(a):
        parts = a.clone(memory_format=torch.contiguous_format).flatten().view(torch.int32)
        return (parts + 0x1000 & ~0x1FFF).view(a.dtype).view(a.shape)


def settings():
    backends = torch.backends
    return backends.fp32_precision, backends.cuda.matmul.fp32_precision, backends.mkldnn.matmul.fp32_precision


@pytest.fixture(autouse=True)
def restored():
    yield
    torch.set_float32_matmul_precision("highest")
    torch.backends.fp32_precision = torch.backends.cuda.matmul.fp32_precision = "none"
    torch.backends.mkldnn.matmul.fp32_precision = "none"


@contextlib.contextmanager
def tf32():
    torch.set_float32_matmul_precision("high")
    with RoundedFactors():
        yield
        a = torch.randn(40, 40)
        assert (a @ a - a.double() @ a.double()).abs().max() > 1e-3
    torch.set_float32_matmul_precision("highest")


@pytest.fixture(params=[torch.bfloat16, torch.float16, "tf32"], ids=str)
def lowered(request, device):
    return tf32 if request.param == "tf32" else lambda: torch.autocast(device.type, request.param)


@pytest.mark.parametrize("side", [8, 128, 384])
@pytest.mark.parametrize("optimizer", [mcnn.ManifoldAdam, geoopt.optim.RiemannianAdam])
def test_a_step_is_as_without(lowered, side, optimizer):
    start, grad, ends = plain(STIEFEL.random(side, side)), normal(side, side, dtype=C64), []
    for context in (contextlib.nullcontext, lowered):
        ends.append(p := mcnn.ManifoldParameter(start.clone(), manifold=STIEFEL))
        p.grad = grad.clone()
        with context():
            optimizer([p], lr=1e-3).step()
    close(*ends, 1e-6)
    assert orthonormality_error(ends[1]) < 1e-5


@pytest.mark.parametrize(
    ("manifold", "kind"),
    [(STIEFEL, C64), (mcnn.HermitianPositiveDefinite(), C64), (mcnn.UnitDeterminant(), torch.float32)],
    ids=repr,
)
def test_values_and_gradients_are_as_without(lowered, manifold, kind):
    x, w, found = plain(manifold.random(12, 12, dtype=kind)), torch.randn(12, 12, dtype=kind) / 30, []
    for context in (contextlib.nullcontext, lowered):
        with context():
            y = manifold.retr(x, manifold.egrad2rgrad(x, leaf := w.clone().requires_grad_()))
            found.append(torch.stack([y, *torch.autograd.grad(manifold.inner(x, y, w), leaf), manifold.projx(x + w)]))
    close(found[1], found[0], 1e-5)


def test_minimize_is_as_without(lowered):
    a, x0 = torch.randn(20, 9, 6), torch.randn(20, 6, 2)
    with lowered():
        result = mcnn.minimize(lambda x, a: -(a @ x).square().sum((1, 2)), x0, geoopt.Stiefel(), args=(a,))
    assert result.success.all()
    close(-result.fun, torch.linalg.svdvals(a)[:, :2].square().sum(1))


@pytest.mark.parametrize("how", ["older", "flag", "backend", "inherited"])
def test_the_settings_come_back_even_after_an_error(how):
    {
        "older": lambda: torch.set_float32_matmul_precision("medium"),
        "flag": lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", True),
        "backend": lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32"),
        "inherited": lambda: setattr(torch.backends, "fp32_precision", "tf32"),
    }[how]()
    before = settings()
    with pytest.raises(ZeroDivisionError):
        mcnn.minimize(lambda x: 1 / (settings()[1] != "ieee"), normal(3, 2), STIEFEL)
    assert settings() == before
    assert how != "older" or torch.get_float32_matmul_precision() == "medium"
    torch.backends.fp32_precision = "ieee"
    assert how != "inherited" or settings() == ("ieee",) * 3


def test_a_failed_export_leaves_no_fake_tensor_behind():
    class Project(torch.nn.Module):
        def forward(self, x):
            return STIEFEL.projx(x)

    # No other test has this side, so its identity is first made under the trace.
    x = normal(40, 37, dtype=C64)
    with contextlib.suppress(Exception):
        torch.export.export(Project(), (x,))
    assert orthonormality_error(STIEFEL.projx(x)) < 1e-5


def test_off_the_cpu_batched_decompositions_avoid_cuda_s_faults(monkeypatch):
    y, eigh, calls = normal(100, 4, 3, dtype=C64), torch.linalg.eigh, []
    y[0], y[1, :, 1] = 0, y[1, :, 0]
    expected, square = _linalg.householder_factor(y), y.mH @ y
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    monkeypatch.setattr(_linalg.hermitian, "_MAX_BATCH", 64)
    monkeypatch.setattr(torch.linalg, "eigh", lambda a: calls.append((a.dtype, len(a))) or eigh(a))
    monkeypatch.delattr(torch.linalg, "qr")
    values, vectors = _linalg.eigh(square)
    assert calls == [(torch.complex128, 64), (torch.complex128, 36)]
    close(vectors * values[:, None] @ vectors.mH, square)
    close((found := _linalg.householder_factor(y))[2:], expected[2:])
    assert orthonormality_error(found) < 3e-6
