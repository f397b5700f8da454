import numpy as np
import pytest
import scipy.special
import torch

from mcnn_bridge import wirtinger
from tests.support import close, normal

EXAMPLES = {
    "cz": (lambda z: (2 - 1j) * z, lambda z: 2 - 1j + 0 * z, lambda z: 0 * z),
    "z²": (lambda z: z * z, lambda z: 2 * z, lambda z: 0 * z),
    "abs(z)²": (lambda z: z.abs() ** 2, lambda z: z.conj(), lambda z: z),
    "Re z": (lambda z: z.real, lambda z: 0.5 + 0 * z, lambda z: 0.5 + 0 * z),
    "z² conj z": (lambda z: z * z * z.conj(), lambda z: 2 * z * z.conj(), lambda z: z * z),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_elementwise_examples(name, dtype):
    (f, *expected), z = EXAMPLES[name], normal(3, dtype=dtype)
    for found, derivative in zip(wirtinger.derivatives(f, z), expected, strict=True):
        close(found, torch.diag(derivative(z)))
    assert wirtinger.is_holomorphic(f, z) == (name in ("cz", "z²"))


@pytest.mark.cpu_only
def test_shapes_and_numpy():
    a, b = normal(2, 3), normal(2, 3)
    by_z, by_conj = wirtinger.derivatives(lambda z: a @ z + b @ z.conj(), np.ones((3, 4)))
    assert type(by_z) is np.ndarray
    close(by_z, np.einsum("ik,jl->ijkl", a, np.eye(4)))
    close(by_conj, np.einsum("ik,jl->ijkl", b, np.eye(4)))
    close(wirtinger.derivatives(lambda z: z * z, 1 + 2j), [2 + 4j, 0])


def test_holomorphy_does_not_depend_on_scale(dtype):
    z = normal(4, 4, dtype=dtype)
    assert wirtinger.is_holomorphic(lambda z: 1e-9 * torch.linalg.inv(z), z)
    assert not wirtinger.is_holomorphic(lambda z: 1e-9 * (z + 0.01 * z.mH), z)


@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.parametrize("real", [False, True])
def test_a_function_from_its_derivatives(name, real):
    f, *derivatives = EXAMPLES[name]
    function = wirtinger.differentiable(lambda z: f(z).clone(), *derivatives)
    z = (normal(3).real.clone() if real else normal(3)).requires_grad_()
    assert torch.autograd.gradcheck(function, z, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, z)


@pytest.mark.cpu_only
def test_a_function_from_scipy():
    erf = wirtinger.differentiable(
        lambda z: scipy.special.erf(z.numpy()), lambda z: 2 / np.pi**0.5 * (-z * z).exp(), lambda z: 0
    )
    assert torch.autograd.gradcheck(erf, normal(3).requires_grad_())


def test_what_cannot_be_done_is_refused():
    with pytest.raises(TypeError, match="differentiable"):
        wirtinger.derivatives(lambda z: z.detach(), normal(2))
    with pytest.raises(ValueError, match="too large"):
        wirtinger.derivatives(torch.exp, normal(5000))
    with pytest.raises(ValueError, match="elementwise"):
        wirtinger.differentiable(torch.sum, torch.ones_like, torch.zeros_like)(normal(2))


def test_holomorphy_in_single_precision():
    z = torch.tensor(0.5 + 0.5j)
    assert not wirtinger.is_holomorphic(lambda z: z + 1e-4 * z * z.abs() ** 2, z)
    assert wirtinger.is_holomorphic(lambda z: z.exp() * (-z).exp(), z)


@pytest.mark.cpu_only
def test_numpy_derivatives_of_a_lazy_conjugate():
    exp = wirtinger.differentiable(lambda z: np.exp(z.numpy()), lambda z: np.exp(z.numpy()), lambda z: 0)
    assert torch.autograd.gradcheck(lambda z: exp(z.conj()), normal(3).requires_grad_())
