"""How often the host waits for a device. Without one, its branches run on the CPU, and the same calls count."""

import collections
import itertools

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

import mcnn_bridge as mcnn
from mcnn_bridge.solvers import METHODS, trust_regions
from tests.support import C64, C128, normal, plain

READS = {"numpy", "item", "tolist", "cpu", "nonzero", "equal", "__bool__", "__float__", "__int__", "__index__"}
# These check LAPACK's status, or find their result's size, on the host.
READS |= {f"linalg_{name}" for name in ("svd", "eigh", "cholesky", "inv", "solve")} | {"masked_select", "unique"}


class Traffic(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.events = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, leaves = func.__name__, tree_leaves((args, kwargs))
        masks = name == "__getitem__" and any(getattr(each, "dtype", None) == torch.bool for each in leaves[1:])
        if name in READS or masks or (name == "where" and len(args) == 1):
            self.events.append("read")
        elif name in ("tensor", "new_tensor") or any(isinstance(each, np.ndarray) for each in leaves):
            self.events.append("upload")
        return func(*args, **(kwargs or {}))

    def between(self, mark):
        """The counts from each mark to the next."""
        places = [index for index, event in enumerate(self.events) if event == mark]
        return [collections.Counter(self.events[a + 1 : b]) for a, b in itertools.pairwise(places)]


@pytest.fixture
def traffic(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    return Traffic()


MANIFOLDS = [
    mcnn.ComplexEuclid(),
    mcnn.ComplexCircle(),
    mcnn.ComplexSphere(),
    mcnn.ComplexSphere(ndim=1, radius=torch.arange(1, 7, device="cpu")),
    mcnn.ComplexStiefel(),
    mcnn.ComplexStiefel("qr"),
    mcnn.ComplexGrassmann(),
]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("manifold", MANIFOLDS, ids=repr)
def test_a_trial_or_inner_step_reads_once_and_uploads_once(manifold, method, traffic, monkeypatch):
    def cost(x, a):
        traffic.events.append("cost")
        return ((a @ x).abs().square().sum(-1) - 1).square().sum(-1)

    def marked(gradient, hessian, *others, solve=trust_regions.truncated_cg):
        return solve(gradient, lambda u: traffic.events.append("inner step") or hessian(u), *others)

    monkeypatch.setattr(trust_regions, "truncated_cg", marked)
    x0, a = plain(manifold.random(20, 6, 2, dtype=C128)), normal(20, 30, 6)
    with traffic:
        result = mcnn.minimize(cost, x0, manifold, args=(a,), method=method, max_iter=20, confirm=False)
    counts = traffic.between("cost")
    assert result.nit.max() > 8
    # The others set up the problems, or drop the finished ones.
    assert np.median([each["read"] - each["inner step"] for each in counts]) == 1
    assert np.median([each["upload"] for each in counts]) == 1
    assert traffic.events.count("upload") < 60 + 1.5 * len(counts)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("options", [{}, {"affine": False}, {"momentum": None}], ids=str)
def test_batch_norm_neither_reads_nor_uploads(traffic, training, options):
    layer, x = mcnn.nn.ComplexBatchNorm2d(3, **options).train(training), normal(4, 3, 5, 5, dtype=C64).requires_grad_()
    layer(x).abs().sum().backward()
    with traffic:
        layer(x)
    assert traffic.events == []
