"""What several test files share."""

import re
from pathlib import Path

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import mcnn_bridge as mcnn

ROOT = Path(__file__).parents[1]
C64, C128 = torch.complex64, torch.complex128
OPTIMIZERS = [mcnn.ManifoldSGD, mcnn.ManifoldAdagrad, mcnn.ManifoldRMSprop, mcnn.ManifoldAdam]


def normal(*shape, dtype=C128):
    return torch.randn(shape, dtype=dtype)


def plain(tensor):
    """A copy with no manifold and no graph."""
    return tensor.detach().clone().as_subclass(torch.Tensor)


def array(value):
    return value.numpy(force=True) if isinstance(value, torch.Tensor) else np.asarray(value)


def close(actual, expected, tolerance=None):
    """Assert agreement, by default to a small multiple of the precision of `actual`."""
    actual, expected = array(actual), array(expected)
    if tolerance is None:
        tolerance = 3e-5 if actual.dtype in (np.float32, np.complex64) else 1e-11
    assert expected.shape in (actual.shape, ())
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=False)


def energy(z):
    return (z.conj() * z).real.sum()


def svd_polar(matrix):
    left, _, right = np.linalg.svd(array(matrix).astype(complex), full_matrices=False)
    return left @ right


def orthonormality_error(matrix):
    """Measured in NumPy, on the short side."""
    a = array(matrix).astype(complex)
    a = a if a.shape[-2] <= a.shape[-1] else a.swapaxes(-1, -2)
    return np.abs(a @ a.conj().swapaxes(-1, -2) - np.eye(a.shape[-2])).max()


def largest_tensor(call):
    """The most entries in a tensor that `call` makes."""
    sizes = [0]

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            parts = result if isinstance(result, tuple) else [result]
            sizes.extend(part.numel() for part in parts if torch.is_tensor(part))
            return result

    with Watch():
        call()
    return max(sizes)


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), flags=re.M | re.S)


def train(optimizer, loss, steps):
    for _ in range(steps):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()


def check_derivatives(function, x, second=True):
    """Autograd against central differences along one random direction, which is returned with the slope there.

    torch's gradcheck and gradgradcheck take five times the calls, which an iterative function makes felt.
    """

    def evaluated(point, weight=None):
        value = function(point := point.detach().requires_grad_())
        weight = torch.randn_like(value).requires_grad_() if weight is None else weight
        return value, torch.autograd.grad(value, point, weight, create_graph=second)[0], point, weight

    (_, gradient, x, weight), way, step = evaluated(x), torch.randn_like(x), 1e-6
    ahead, behind = (evaluated(x + sign * step * way, weight)[:2] for sign in (1, -1))
    slope, bend = ((a - b).detach() / (2 * step) for a, b in zip(ahead, behind, strict=True))
    close((gradient.conj() * way).real.sum(), (weight.conj() * slope).real.sum(), 1e-6)
    if second:
        by_x, by_weight = torch.autograd.grad(gradient, (x, weight), way, materialize_grads=True)
        close(by_x, bend, 1e-5)
        close(by_weight, slope, 1e-6)
    return way, slope
