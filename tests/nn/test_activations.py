"""Activations, and the other layers that have no weights to constrain."""

import numpy as np
import pytest
import torch

from mcnn_bridge import nn
from tests.support import C64, C128, array, close, energy, normal


def modrelu(bias, features=1, **options):
    layer = nn.ModReLU(features, dtype=torch.float64, **options)
    layer.bias.data += torch.as_tensor(bias, dtype=torch.float64)
    return layer


CASES = {
    "ModReLU, negative": (lambda: modrelu(-0.7), lambda z: np.maximum(abs(z) - 0.7, 0) * np.exp(1j * np.angle(z))),
    "ModReLU, positive": (lambda: modrelu(0.4), lambda z: (abs(z) + 0.4) * np.exp(1j * np.angle(z))),
    "Cardioid": (nn.Cardioid, lambda z: (1 + np.cos(np.angle(z))) * z / 2),
    "CReLU": (nn.CReLU, lambda z: z.real.clip(0) + 1j * z.imag.clip(0)),
    "ZReLU": (nn.ZReLU, lambda z: z * (abs(np.angle(z) - np.pi / 4) <= np.pi / 4)),
    "Split": (lambda: nn.SplitActivation(torch.nn.Tanh()), lambda z: np.tanh(z.real) + 1j * np.tanh(z.imag)),
    "Split, in place": (
        lambda: nn.SplitActivation(torch.nn.ReLU(inplace=True)),
        lambda z: z.real.clip(0) + 1j * z.imag.clip(0),
    ),
}


@pytest.mark.parametrize("name", CASES)
class TestEveryActivation:
    def test_values(self, name, dtype):
        (build, formula), z = CASES[name], normal(5, 3, 4, dtype=dtype)
        close(build()(z.conj_physical().conj()), formula(array(z)))
        close(build()(z.real), formula(array(z.real) + 0j))
        assert build()(z * torch.nan).isnan().all()

    def test_derivatives(self, name):
        layer, z = CASES[name][0](), normal(3, 2).requires_grad_()
        assert torch.autograd.gradcheck(lambda z, *_: layer(z), (z, *layer.parameters()))
        assert torch.autograd.gradgradcheck(layer, z)
        close(torch.func.grad(lambda z: energy(layer(z) - 1j))(z), torch.autograd.grad(energy(layer(z) - 1j), z)[0])

    @pytest.mark.parametrize("create_graph", [False, True], ids=["by hand", "by autograd"])
    def test_finite_at_and_near_zero(self, name, dtype, create_graph):
        sizes = torch.logspace(-50 if dtype == C64 else -330, 0, 400, dtype=torch.float64)
        z, layer = (sizes * np.exp(0.7j)).to(dtype).requires_grad_(), CASES[name][0]()
        y = layer(z)
        grads = torch.autograd.grad(y, [z, *layer.parameters()], torch.full_like(z, 1j), create_graph=create_graph)
        assert z[0] == y[0] == 0 and grads[0][0].abs() <= 1
        assert all(each.isfinite().all() for each in (y, *grads))


def test_modrelu_s_known_values_and_slopes_at_zero():
    close(modrelu(-1)(torch.tensor([3 + 4j, 0])), [2.4 + 3.2j, 0])
    z = torch.zeros(3, dtype=C128, requires_grad=True)
    close(torch.autograd.grad(modrelu([-0.1, 0, 0.1], 3)(z).real.sum(), z)[0], [0, 1, 1])


def test_modrelu_s_axis():
    z = torch.ones(2, 2, 2)
    close(modrelu([1, 2], 2)(z)[0], [[2, 2], [3, 3]])
    close(modrelu([1, 2], 2, dim=-1)(z)[0], [[2, 3], [2, 3]])
    with pytest.raises(ValueError, match="dim=-1"):
        nn.ModReLU(2)(torch.ones(4, 3, 2))
    assert nn.ModReLU(2).to(C128).bias.dtype == torch.float64


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("scale", [1, 1e-30])
def test_pooling(rank, scale, dtype):
    z = (scale * normal(2, 3, *[4] * rank, dtype=dtype)).requires_grad_()
    split = array(z).reshape(2, 3, *[2] * (2 * rank))
    windows = np.moveaxis(split, range(3, 2 * rank + 2, 2), range(-rank, 0)).reshape(2, 3, *[2] * rank, -1) / scale
    close(getattr(nn, f"ComplexAvgPool{rank}d")(2)(z) / scale, windows.mean(-1))
    close(getattr(nn, f"ComplexAdaptiveAvgPool{rank}d")(2)(z[0]) / scale, windows[0].mean(-1))
    largest, indices = getattr(nn, f"ComplexMaxPool{rank}d")(2, return_indices=True)(z)
    close(largest / scale, np.take_along_axis(windows, abs(windows).argmax(-1, keepdims=True), -1)[..., 0])
    (grad,) = torch.autograd.grad(largest.real.sum(), z)
    close(grad.flatten(2).gather(2, indices.flatten(2)), 1)
    close(grad.sum(), indices.numel())


@pytest.mark.parametrize(("kind", "rank"), [("", 1), ("1d", 1), ("2d", 2), ("3d", 3)])
def test_dropout_has_one_mask_for_both_parts(kind, rank):
    z, layer = normal(40, 50, *[2] * rank), getattr(nn, f"ComplexDropout{kind}")(0.2)
    ratio = (layer(z) / z).flatten(2)
    kept = ratio.abs() > 0
    close(ratio, 1.25 * kept)
    assert kept.double().mean().item() == pytest.approx(0.8, abs=0.03)
    assert (kept == kept[..., :1]).all() == bool(kind)
    assert torch.equal(layer.eval()(z), z)


def test_the_mean_squared_loss():
    output, target = torch.tensor([3 + 4j, 1 + 1j]), torch.tensor([0.0, 1.0])
    for reduction, value in (("mean", 13), ("sum", 26), ("none", [25, 1])):
        close(nn.ComplexMSELoss(reduction)(output.conj(), target), value)
    with pytest.raises(ValueError, match="reshape"):
        nn.ComplexMSELoss()(output[:, None], target)
