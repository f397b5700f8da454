import copy
import io
import itertools

import geoopt
import numpy as np
import pytest
import torch

from mcnn_bridge import nn
from tests.support import C64, C128, array, close, energy, normal, train

pytestmark = pytest.mark.usefixtures("branches")

MODES = list(itertools.product([True, False], [True, False], [0.3, None]))
KINDS = {2: nn.ComplexBatchNorm1d, 3: nn.ComplexBatchNorm1d, 4: nn.ComplexBatchNorm2d, 5: nn.ComplexBatchNorm3d}


def pairs(z):
    """(channel, part, sample)."""
    z = np.moveaxis(array(z).astype(complex), 1, 0).reshape(z.shape[1], -1)
    return np.stack([z.real, z.imag], 1)


def moments(z):
    centred = pairs(z) - (mean := pairs(z).mean(-1, keepdims=True))
    return mean, centred @ centred.swapaxes(1, 2) / centred.shape[-1]


def expected(layer, z, mean, covariance):
    """By an eigendecomposition, where the layer uses a closed form."""
    values, vectors = np.linalg.eigh(covariance)
    white = vectors / np.sqrt(values.clip(0) + layer.eps)[:, None] @ vectors.swapaxes(1, 2) @ (pairs(z) - mean)
    return array(layer.weight) @ white + pairs(layer.bias[None]) if layer.affine else white


def skewed(*shape, dtype=C128):
    z = normal(*shape, dtype=dtype)
    return 2 * z + (0.5 + 1j) * z.conj() + (1 - 1j)


def shaken(layer):
    for parameter in layer.parameters():
        parameter.data += torch.randn_like(parameter) / 3
    return layer


@pytest.mark.parametrize("shape", [(9, 3), (4, 1, 5), (3, 2, 4, 2), (2, 3, 2, 2, 3)], ids=str)
@pytest.mark.parametrize(("affine", "track", "momentum"), MODES)
def test_every_mode_follows_torch_s_rules(shape, affine, track, momentum, dtype):
    options = {"affine": affine, "track_running_stats": track, "momentum": momentum}
    layer = shaken(KINDS[len(shape)](shape[1], **options, dtype=dtype))
    twin = torch.nn.BatchNorm1d(3 * shape[1], **options, dtype=torch.float64)
    tolerance = 1e-4 if dtype == C64 else 1e-11
    for _ in range(3):
        z = skewed(*shape, dtype=dtype)
        close(pairs(layer(z)), expected(layer, z, *moments(z)), tolerance)
        # The variances of Re, Im and (Re + Im) / √2 fix the covariance.
        re, im = torch.as_tensor(pairs(z)).unbind(1)
        twin(torch.cat([re, im, (re + im) / 2**0.5]).T)
    assert layer.state_dict().keys() == twin.state_dict().keys()
    z = skewed(*shape, dtype=dtype)
    mean, covariance = moments(z)
    if track:
        rr, ii, mixed = array(twin.running_var).reshape(3, -1)
        covariance = np.array([[rr, mixed - (rr + ii) / 2], [mixed - (rr + ii) / 2, ii]]).transpose(2, 0, 1)
        mean = array(twin.running_mean).reshape(3, -1)[:2].T[..., None]
        close(layer.running_var, covariance, tolerance)
        assert layer.num_batches_tracked == 3
        assert all(buffer.grad_fn is None for buffer in layer.buffers())
    close(pairs(layer.eval()(z)), expected(layer, z, mean, covariance), tolerance)


def test_the_output_starts_with_unit_power():
    close(nn.ComplexBatchNorm1d(2)(skewed(50, 2)).abs().square().mean(0), 1, 1e-4)


HARD = {
    "one phase": lambda: 100 * torch.randn(64, 2) * np.exp(0.7j),
    "nearly one phase": lambda: (100 * torch.randn(64, 2) + 0.03j * torch.randn(64, 2)) * np.exp(0.7j),
    "real": lambda: torch.randn(64, 2) + 0j,
    "constant": lambda: torch.full((63, 2), 1234.567 - 89.1j),
    "zero": lambda: torch.zeros(64, 2) + 0j,
    "far from the origin": lambda: normal(64, 2, dtype=C64) + (1e5 + 3e4j),
    "huge": lambda: 1e25 * normal(64, 2, dtype=C64),
}


@pytest.mark.parametrize("name", HARD)
def test_hard_input_in_single_precision(name):
    z, layer = HARD[name]().requires_grad_(), shaken(nn.ComplexBatchNorm1d(2, momentum=1.0))
    twin, g = copy.deepcopy(layer).double(), normal(len(z), 2, dtype=C64)
    y = layer(z)
    assert y.dtype == C64
    close(pairs(y), expected(layer, z, *moments(z)), 2e-5)
    (ours,), (exact,) = torch.autograd.grad(y, z, g), torch.autograd.grad(twin(z), z, g.to(C128), create_graph=True)
    close(ours / exact.abs().max(), exact / exact.abs().max())
    assert name == "huge" or layer.eval()(z).isfinite().all()


@pytest.mark.parametrize("scale", [1, 300, 3e4, 1e8])
def test_eval_on_one_phase_is_training(scale):
    z, layer = scale * torch.randn(256, 8) * torch.randn(8).mul(1j).exp(), nn.ComplexBatchNorm1d(8, momentum=1.0)
    # The running variance is the unbiased one, which is 0.2% of the output.
    assert (layer(z) - layer.eval()(z)).abs().max() < 0.01


def test_eval_on_one_phase_keeps_the_signal():
    z, layer = 1e4 * torch.randn(4000, 8) * np.exp(0.7j), nn.ComplexBatchNorm1d(8, momentum=1.0, affine=False)
    layer(z)
    close((layer.eval()(z) * np.exp(-0.7j)).real.std(0), 1, 1e-3)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("offset", [0, 100])
def test_derivatives(training, offset):
    layer = shaken(nn.ComplexBatchNorm1d(2, dtype=C128, momentum=1.0))
    z = (skewed(3, 2, 2) + offset).requires_grad_()
    layer(z)
    layer.train(training)

    def call(z, weight, bias):
        return torch.func.functional_call(layer, {"weight": weight, "bias": bias}, z)

    inputs = (z, *(p.detach().clone().requires_grad_() for p in layer.parameters()))
    assert torch.autograd.gradcheck(call, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(call, inputs, fast_mode=True)


def test_layouts_and_autocast_change_nothing():
    layer, z = nn.ComplexBatchNorm2d(3), skewed(4, 3, 2, 5, dtype=C64)
    y = layer(z.contiguous(memory_format=torch.channels_last))
    assert y.is_contiguous(memory_format=torch.channels_last)
    close(y, layer(z.conj_physical().conj()))
    with torch.autocast(z.device.type):
        close(layer(z), y)
    assert layer(z[:0]).shape == (0, 3, 2, 5)


@pytest.mark.parametrize("cast", [torch.nn.Module.double, lambda m: m.to(torch.float64), lambda m: m.to(C128)])
def test_casts_and_checkpoints(cast):
    layer, z, file = shaken(nn.ComplexBatchNorm1d(3)), skewed(8, 3, dtype=C64), io.BytesIO()
    layer(z)
    torch.save(layer.state_dict(), file)
    other = cast(torch.nn.Sequential(nn.ComplexBatchNorm1d(3)))[0]
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert (other.weight.dtype, other.bias.dtype, other.running_var.dtype) == (torch.float64, C128, torch.float64)
    close(layer.eval()(z), other.eval()(z))


def test_geoopt_s_adam_finds_the_complex_shift():
    layer, z = nn.ComplexBatchNorm1d(1), skewed(8, 1)
    train(geoopt.optim.RiemannianAdam(layer.parameters(), 0.05), lambda: energy(layer(z) - (1 + 2j)), 300)
    close(layer.bias, [1 + 2j], 1e-3)


def test_torch_s_tools_take_it_for_a_batch_norm():
    layer, z = nn.ComplexBatchNorm1d(3), skewed(8, 3, dtype=C64)
    torch.optim.swa_utils.update_bn([z, z + 2], layer)
    close(layer.running_mean, z.mean(0) + 1)
    with pytest.raises(RuntimeError):
        torch.nn.SyncBatchNorm.convert_sync_batchnorm(layer)(z)


@pytest.mark.parametrize(("shape", "message"), [((4, 2), "num_features=3"), ((1, 3), "more than 1"), ((3,), "2 or 3")])
def test_wrong_shapes_are_refused_and_change_nothing(shape, message):
    layer = nn.ComplexBatchNorm1d(3)
    with pytest.raises(ValueError, match=message):
        layer(normal(*shape))
    assert layer.num_batches_tracked == 0


def test_a_training_pass_leaves_an_earlier_eval_pass_its_gradient():
    layer, z = nn.ComplexBatchNorm1d(3).eval(), skewed(8, 3, dtype=C64)
    y = layer(z)
    layer.train()(z)
    y.real.sum().backward()
    close(layer.weight.grad[:, 0, 0], z.real.sum(0), 1e-4)


@pytest.mark.filterwarnings("ignore")
def test_a_trace_follows_the_weights():
    layer, z = nn.ComplexBatchNorm1d(3).eval(), skewed(8, 3, dtype=C64)
    with torch.no_grad():
        traced = torch.jit.trace(layer, z)
        close(shaken(layer)(z), traced(z))


def test_vectorised_jacobians():
    z, rnn = skewed(4, 2), nn.ManifoldRNN(2, 2).double()
    for layer in (nn.ComplexBatchNorm1d(2).double(), lambda z: rnn(z)[0]):
        fast, slow = (
            torch.autograd.functional.jacobian(lambda z, f=layer: f(z).real, z, vectorize=each)
            for each in (True, False)
        )
        close(fast, slow)


def test_a_device_that_numpy_cannot_read():
    layer, z = nn.ComplexBatchNorm2d(3, device="meta"), torch.empty(4, 3, 2, 2, dtype=C64, device="meta")
    grads = torch.autograd.grad(layer(z.requires_grad_()).real.sum(), [z, *layer.parameters()])
    assert [(g.shape, g.dtype) for g in grads] == [(p.shape, p.dtype) for p in (z, *layer.parameters())]


def per_sample(layer, z, groups):
    """Layer and group norm are batch norm of a tensor whose channels are the samples' groups."""
    rows = z.reshape(len(z) * groups, -1).T
    white = expected(nn.ComplexBatchNorm1d(1, affine=False), rows, *moments(rows))
    white = np.moveaxis(white, 1, -1).reshape(*z.shape, 2, 1)
    shape = (-1, *[1] * (z.dim() - 2)) if isinstance(layer, nn.ComplexGroupNorm) else layer.bias.shape
    mapped = array(layer.weight).reshape(*shape, 2, 2) @ white
    return mapped[..., 0, 0] + 1j * mapped[..., 1, 0] + array(layer.bias).reshape(shape)


@pytest.mark.parametrize("shape", [(3, 6), (2, 6, 5), (2, 6, 3, 7)], ids=str)
def test_layer_and_group_norm(shape, dtype):
    z = skewed(*shape, dtype=dtype) + 100
    for layer, groups in (
        (nn.ComplexLayerNorm(shape[1:], dtype=dtype), 1),
        (nn.ComplexGroupNorm(2, 6, dtype=dtype), 2),
    ):
        close(shaken(layer)(z), per_sample(layer, z, groups), 1e-4 if dtype == C64 else 1e-10)


@pytest.mark.parametrize("scale", [1e-3, 1e25])
def test_rms_norm_divides_by_the_power_and_keeps_the_phase(scale, dtype):
    z = scale * skewed(3, 4, 5, dtype=dtype)
    power = (abs(array(z).astype(complex)) ** 2).mean((1, 2), keepdims=True)
    close(nn.ComplexRMSNorm((4, 5), eps=1e-6, dtype=dtype)(z), array(z) / np.sqrt(power + 1e-6))


NORMS = {
    "batch": lambda: nn.ComplexBatchNorm2d(6),
    "stored": lambda: nn.ComplexBatchNorm2d(6).eval(),
    "group": lambda: nn.ComplexGroupNorm(3, 6),
    "layer": lambda: nn.ComplexLayerNorm(11),
    "plain layer": lambda: nn.ComplexLayerNorm((5, 11), elementwise_affine=False),
    "rms": lambda: nn.ComplexRMSNorm(11),
    "modrelu": lambda: nn.ModReLU(6),
    "one bias": nn.ModReLU,
    "last axis": lambda: nn.ModReLU(11, dim=-1),
    "cardioid": nn.Cardioid,
}


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("name", NORMS)
def test_kernels_on_several_threads_have_the_formula_s_gradients(name, layout, monkeypatch):
    monkeypatch.setattr("mcnn_bridge._kernels.threads._LEAST_SHARE", 1)
    monkeypatch.setattr("torch.get_num_threads", lambda: 3)
    layer, z = shaken(NORMS[name]().double()), skewed(13, 6, 5, 11).contiguous(memory_format=layout).requires_grad_()
    y, g, inputs = layer(z), normal(13, 6, 5, 11), [z, *layer.parameters()]
    found = torch.autograd.grad(y, inputs, g.conj(), retain_graph=True)
    for pair in zip(found, torch.autograd.grad(y, inputs, g.conj(), create_graph=True), strict=True):
        close(*pair, 1e-10)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    close(y, layer(z))


def test_the_sample_norms_refuse_wrong_shapes_and_take_empty_batches():
    for layer in (nn.ComplexLayerNorm(4), nn.ComplexRMSNorm(4), nn.ComplexGroupNorm(2, 4)):
        assert layer(normal(0, 4)).shape == (0, 4)
        with pytest.raises(ValueError, match=r"\(4, 3\)"):
            layer(normal(4, 3))


def test_conversion_to_the_synchronised_form_keeps_the_state():
    model = torch.nn.Sequential(shaken(nn.ComplexBatchNorm2d(3, bias=False)), torch.nn.BatchNorm2d(3))
    (old := model[0])(z := skewed(4, 3, 2, 2, dtype=C64))
    new, real = nn.ComplexSyncBatchNorm.convert_sync_batchnorm(model.eval())
    assert type(real) is torch.nn.SyncBatchNorm and type(new) is nn.ComplexSyncBatchNorm and new.weight is old.weight
    assert torch.equal(new(z), old(z))
