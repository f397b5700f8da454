import pytest
import torch

import mcnn_bridge as mcnn
from tests.support import energy, normal

MANIFOLDS = [mcnn.ComplexEuclid, mcnn.ComplexCircle, mcnn.ComplexSphere, mcnn.ComplexStiefel]


def problem(dtype, scale=1.0):
    a, b = normal(7, 5, dtype=dtype), normal(7, 2, dtype=dtype)

    def cost(x):
        return scale * (a @ x - b).abs().square().log1p().sum()

    def gradient(x):
        r = a @ x - b
        return 2 * scale * a.mH @ (r / (1 + r.abs().square()))

    return cost, gradient, normal(5, 2, dtype=dtype)


@pytest.mark.sweep
def test_right_gradients_pass_on_100_seeds(dtype):
    for seed in range(100):
        torch.manual_seed(seed)
        cost, gradient, x = problem(dtype, scale=10.0 ** (seed % 21 - 10))
        assert mcnn.check_gradient(cost, x, MANIFOLDS[seed % 4], grad=gradient if seed % 3 else None).ok, seed


@pytest.mark.parametrize("manifold", MANIFOLDS)
@pytest.mark.parametrize(
    ("spoil", "verdict"),
    [
        (lambda g: g.conj(), "is the conjugate"),
        (lambda g: g / 2, "is half of"),
        (lambda g: g.conj() / 2, "is half the conjugate"),
        (lambda g: 1.001 * g, "should be"),
        (lambda g: 0 * g, "should be"),
        (lambda g: g * torch.tensor([1, 0]), "should be"),
        (lambda g: g / 0, "not finite"),
    ],
)
def test_wrong_gradients_are_named(manifold, spoil, verdict, dtype):
    cost, gradient, x = problem(dtype)
    report = mcnn.check_gradient(cost, x, manifold, grad=lambda x: spoil(gradient(x)))
    assert not report.ok and not report and verdict in str(report)


def test_a_stationary_point_and_an_offset_pass():
    assert mcnn.check_gradient(lambda x: energy(x - 1), torch.ones(3), mcnn.ComplexEuclid).ok
    assert mcnn.check_gradient(lambda x: 1e9 + energy(x - 1), normal(3), mcnn.ComplexCircle).ok


def test_one_wrong_problem_or_faint_factor_is_found():
    x, circle = normal(4, 3), mcnn.ComplexCircle

    def cost(x, weight):
        return (weight * x + (1 - weight) * x.detach()).real.sum(1)

    assert mcnn.check_gradient(cost, x, circle, args=(torch.ones(4, 1),)).ok
    assert not mcnn.check_gradient(cost, x, circle, args=(torch.tensor([[1], [1], [0.9], [1]]),)).ok
    assert not mcnn.check_gradient(
        lambda x, y: x.real.sum() + 1e-7 * (y + y.detach()).real.sum(), (x, x), (circle, circle)
    ).ok


@pytest.mark.parametrize(("size", "offset"), [(1e-15, 0), (1, 1e14)])
def test_a_check_that_can_see_nothing_does_not_pass(size, offset):
    report = mcnn.check_gradient(
        lambda z: energy(z - 1) + offset, size * normal(3), mcnn.ComplexEuclid, grad=lambda z: -7j * (z - 1)
    )
    assert not report.ok


@pytest.mark.parametrize("sign", [1, -1])
def test_an_entry_in_other_units_is_checked_too(sign):
    def both(z):
        phase = z[1].real * 1e-8
        return energy(z[0]) + phase.sin(), torch.stack([2 * z[0], sign * 1e-8 * phase.cos() + 0j])

    start = torch.tensor([1, 1.01e8], dtype=torch.complex128)
    assert mcnn.check_gradient(both, start, mcnn.ComplexEuclid, grad=True).ok == (sign == 1)
