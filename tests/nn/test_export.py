"""Every layer exports with a dynamic batch, and compiles as one graph."""

import copy
import io

import pytest
import torch

import mcnn_bridge as mcnn
from mcnn_bridge import nn
from tests.support import C64, close, normal

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning", "ignore::FutureWarning")
STIEFEL = {"manifold": mcnn.ComplexStiefel}
# Each layer's arguments, and the shape of one sample.
CASES = {
    "ManifoldLinear": ((4, 3), STIEFEL, (4,)),
    "ManifoldConv2d in groups": ((4, 4, 3), {"groups": 2}, (4, 4, 4)),
    "ManifoldRNN": ((4, 3), {"batch_first": True}, (3, 4)),
    "ModReLU": ((4,), {}, (4, 5)),
    "SplitActivation": ((torch.nn.Hardtanh(),), {}, (4,)),
    "Project": ((mcnn.ComplexStiefel,), {}, (4, 2)),
    "ComplexLayerNorm": ((5,), {}, (4, 5)),
    "ComplexRMSNorm": ((5,), {}, (4, 5)),
    "ComplexGroupNorm": ((2, 4), {}, (4, 5)),
    "ComplexSyncBatchNorm": ((4,), {}, (4, 5)),
    **dict.fromkeys(("CReLU", "Cardioid", "ZReLU", "ComplexMSELoss", "ComplexDropout"), ((), {}, (4, 5))),
}
for rank in (1, 2, 3):
    shape = (4, *[4] * rank)
    CASES |= {f"Manifold{kind}{rank}d": ((4, 2, 3), STIEFEL, shape) for kind in ("Conv", "ConvTranspose")}
    CASES |= {f"Complex{kind}Pool{rank}d": ((2,), {}, shape) for kind in ("Avg", "AdaptiveAvg", "Max")}
    CASES |= {f"ComplexBatchNorm{rank}d": ((4,), {}, shape), f"ComplexDropout{rank}d": ((), {}, shape)}
LAYERS = {each.__name__ for each in map(vars(nn).get, nn.__all__) if torch.nn.Module in getattr(each, "__mro__", ())}
MANIFOLDS = [
    mcnn.ComplexEuclid(),
    mcnn.ComplexCircle(radius=torch.tensor([1, 2, 3], device="cpu")),
    mcnn.ComplexSphere(),
    mcnn.ComplexStiefel("qr"),
    mcnn.ComplexGrassmann(),
    mcnn.SpecialUnitary(),
    mcnn.SymmetricUnitary(),
    mcnn.UnitDeterminant(),
    mcnn.HermitianPositiveDefinite(),
    mcnn.ComplexFixedRankPSD(),
]


class Around(torch.nn.Module):
    """Any layer, with one input and one output."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        y = self.layer(x, x.flip(-1)) if isinstance(self.layer, nn.ComplexMSELoss) else self.layer(x)
        return y[0] if isinstance(y, tuple) else y


def build(case):
    if not isinstance(case, str):
        return Around(nn.Project(case)), (3, 3)
    arguments, options, shape = CASES[case]
    model = Around(getattr(nn, case.split()[0])(*arguments, **options))
    for parameter in model.parameters():
        if not parameter.is_complex():
            parameter.data -= torch.rand_like(parameter) / 3
    return model, shape


def seeded(model, x):
    torch.manual_seed(1)
    return model(x)


every_case = pytest.mark.parametrize("case", [*sorted(LAYERS | CASES.keys()), *MANIFOLDS], ids=str)


@every_case
def test_export_with_a_dynamic_batch(case):
    model, shape = build(case)
    for training in (True, False) if "Batch" in str(case) or "Dropout" in str(case) else (False,):
        batch = ({0: torch.export.Dim("batch")},)
        exported = torch.export.export(model.train(training), (normal(3, *shape, dtype=C64),), dynamic_shapes=batch)
        module = exported.module()
        for count in (2, 9000 // torch.Size(shape).numel()):
            x = normal(count, *shape, dtype=C64)
            close(seeded(module, x), seeded(model, x), 1e-3 if count > 2 else 1e-4)


@every_case
def test_one_graph_with_the_same_gradients(case):
    torch.compiler.reset()
    model, shape = build(case)
    twin, x = copy.deepcopy(model), normal(3, *shape, dtype=C64).requires_grad_()
    expected, found = seeded(model, x), seeded(torch.compile(twin, fullgraph=True, backend="aot_eager"), x)
    g = torch.randn_like(expected)
    close(found, expected, 1e-4)
    gradients = (torch.autograd.grad(y, [x, *each.parameters()], g) for y, each in ((found, twin), (expected, model)))
    for ours, theirs in zip(*gradients, strict=True):
        close(ours, theirs, 1e-3)
    torch.testing.assert_close(twin.state_dict(), model.state_dict())


def test_an_exported_model_is_saved_and_has_no_operator_of_ours():
    model = torch.nn.Sequential(mcnn.ManifoldLinear(4, 3, **STIEFEL), nn.ComplexLayerNorm(3), nn.ModReLU(3))
    exported = torch.export.export(model, (x := normal(2, 4, dtype=C64),), strict=True)
    torch.export.save(exported, file := io.BytesIO())
    assert "mcnn_bridge." not in str(exported.graph)
    close(torch.export.load(io.BytesIO(file.getvalue())).module()(x), model(x))


def scaled_step(layer):
    scaler = torch.amp.GradScaler(layer.weight.device.type)
    scaler.scale(layer(torch.ones(2)).abs().sum()).backward()
    scaler.step(mcnn.ManifoldAdam(layer.parameters()))


@pytest.mark.parametrize(
    ("tool", "remedy"),
    [
        (torch.fx.symbolic_trace, "torch.export"),
        (torch.jit.script, "torch.export"),
        (lambda layer: layer._replicate_for_data_parallel(), "DistributedDataParallel"),
        (lambda layer: torch.nn.Sequential(layer, mcnn.ComplexCircle())(torch.ones(2)), r"nn.Project\(ComplexCircle"),
        (lambda layer: scaled_step(layer), "enabled=False"),
    ],
)
def test_tools_that_cannot_work_say_what_to_do(tool, remedy):
    with pytest.raises(TypeError, match=remedy):
        tool(mcnn.ManifoldLinear(2, 2, **STIEFEL))
