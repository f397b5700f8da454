"""Each ordinary thing that is done to a model keeps the constraint, or stops with a clear error."""

import copy
import pickle

import geoopt
import pytest
import torch
from torch.nn.utils import parametrizations, prune
from torch.optim.swa_utils import AveragedModel

import mcnn_bridge as mcnn
from tests.support import C64, C128, close, energy, normal, orthonormality_error, train

STIEFEL = mcnn.ComplexStiefel()


class Own(torch.nn.Module):
    """A user's module, with real state beside the complex weight and a conjugate in its forward."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.empty(4, 3, 2, 2, dtype=C64).flatten(1))
        self.gain = torch.nn.Parameter(torch.ones(()))
        self.register_buffer("shift", torch.full((4,), 1j))
        self.reset_parameters()

    def reset_parameters(self):
        torch.nn.init.normal_(self.weight)
        torch.nn.init.ones_(self.gain)
        torch.nn.init.constant_(self.shift, 1j)

    def forward(self, x):
        return self.gain * x.flatten(1) @ self.weight.mH + self.shift


BUILDERS = {
    "layer": lambda: mcnn.ManifoldConv2d(3, 4, 2, manifold=mcnn.ComplexStiefel),
    "torch's": lambda: mcnn.constrain(torch.nn.Conv2d(3, 4, 2, dtype=C64), "weight", mcnn.ComplexStiefel),
    "own": lambda: mcnn.constrain(Own(), "weight", mcnn.ComplexStiefel),
}


@pytest.fixture(params=BUILDERS)
def build(request):
    return lambda: torch.nn.Sequential(BUILDERS[request.param]())


def error(model):
    return orthonormality_error(model[0].weight.flatten(1))


def loss(model):
    return energy(model(torch.arange(24).reshape(2, 3, 2, 2).mul(1j).exp().to(model[0].weight)) - 1)


def assert_trains_on_the_manifold(model):
    assert error(model) < 1e-5
    for kind in (mcnn.ManifoldAdam, geoopt.optim.RiemannianAdam):
        before = loss(model)
        train(kind(model.parameters(), lr=0.02), lambda: loss(model), 3)
        assert loss(model) < before and error(model) < 1e-5


def reset(model):
    model[0].reset_parameters()
    return model


def on_meta(build):
    with torch.device("meta"):
        return build()


def loaded(model, source, **options):
    model.load_state_dict(source.state_dict(), **options)
    return model


def assigned(model):
    model[0].weight = torch.nn.Parameter(model[0].weight.detach().clone())
    return model


ACTIONS = {
    "deepcopy": lambda build: copy.deepcopy(build()),
    "pickle": lambda build: pickle.loads(pickle.dumps(build())),
    "reset": lambda build: reset(build()),
    "to_empty": lambda build: reset(on_meta(build).to_empty(device=torch.get_default_device())),
    "via meta": lambda build: loaded(build().to("meta").to_empty(device=torch.get_default_device()), build()),
    "to the cpu": lambda build: build().cpu(),
    "assign": lambda build: loaded(on_meta(build), build(), assign=True),
    "new parameter": lambda build: assigned(build()),
    "channels last": lambda build: build().to(memory_format=torch.channels_last),
    "double": lambda build: build().double(),
    "freeze and thaw": lambda build: build().requires_grad_(False).requires_grad_(True),
}


@pytest.mark.parametrize("action", ACTIONS)
def test_copying_and_moving(build, action):
    assert_trains_on_the_manifold(ACTIONS[action](build))


@pytest.mark.parametrize("flag", ["overwrite", "swap"])
def test_torch_s_future_ways_of_converting(build, flag):
    switch = getattr(torch.__future__, f"set_{flag}_module_params_on_conversion")
    switch(True)
    try:
        model = loaded(build().double(), build())
    finally:
        switch(False)
    assert_trains_on_the_manifold(model)


def test_skip_init():
    layer = torch.nn.utils.skip_init(mcnn.ManifoldConv2d, 3, 4, 2, manifold=mcnn.ComplexStiefel)
    assert_trains_on_the_manifold(reset(torch.nn.Sequential(layer)))


CASTS = {
    "double": lambda model: model.double(),
    "to float64": lambda model: model.to(torch.float64),
    "to complex128": lambda model: model.to(C128),
    "type": lambda model: model.type(torch.float64),
}


@pytest.mark.parametrize("cast", CASTS)
def test_casts_change_the_precision_and_nothing_else(build, cast):
    model = build()
    loss(model).backward()
    before, grad = copy.deepcopy(model.state_dict()), model[0].weight.grad.clone()
    for key, value in CASTS[cast](model).state_dict().items():
        assert value.dtype == (C128 if before[key].is_complex() else torch.float64)
        close(value, before[key], 0)
    close(model[0].weight.grad, grad, 0)
    for key, value in model.float().state_dict().items():
        assert torch.equal(value, before[key]) and value.dtype == before[key].dtype


@pytest.mark.parametrize("cast", ["half", "bfloat16"])
def test_half_precision_is_refused_and_changes_nothing(build, cast):
    model = build()
    with pytest.raises(TypeError, match="complex64"):
        getattr(model, cast)()
    assert {p.dtype for p in model.parameters()} <= {C64, torch.float32}
    assert_trains_on_the_manifold(model)


@pytest.mark.parametrize(
    "replace",
    [
        lambda layer: prune.random_unstructured(layer, "weight", 0.5),
        parametrizations.spectral_norm,
        torch.nn.utils.spectral_norm,
        lambda layer: setattr(layer, "weight", torch.nn.Parameter(layer.weight.real.detach())),
    ],
    ids=["prune", "parametrization", "spectral_norm", "real weight"],
)
def test_replacing_the_weight_is_refused_and_changes_nothing(build, replace):
    model = build()
    keys = list(model.state_dict())
    with pytest.raises(TypeError, match="constrained"):
        replace(model[0])
    assert list(model.state_dict()) == keys
    assert_trains_on_the_manifold(model)


def averaged(build):
    average = AveragedModel(build())
    for _ in range(2):
        average.update_parameters(build())
    return average.module


def used_weight(layer):
    """The matrix that a forward pass applies, up to a conjugate."""
    inputs = torch.cat([torch.eye(12), torch.zeros(1, 12)]).reshape(13, 3, 2, 2).to(C64)
    outputs = layer(inputs).flatten(1)
    return (outputs[:12] - outputs[12]).T


def test_an_average_is_named_and_stays_stored_while_its_projection_is_used(build):
    model, fresh = averaged(build), build()
    message = rf"0\.weight is off .* error is {error(model):.2g}\..*project_"
    with pytest.warns(mcnn.OffManifoldWarning, match=message):
        model.eval()
    with pytest.warns(mcnn.OffManifoldWarning, match=message):
        state = model.state_dict()
    with pytest.warns(mcnn.OffManifoldWarning, match=message):
        fresh.load_state_dict(state)
    with torch.no_grad():
        used = used_weight(fresh)
    assert torch.equal(fresh[0].weight, model[0].weight) and error(fresh) > 0.1
    close(used_weight(mcnn.project_(fresh)), used)
    assert_trains_on_the_manifold(fresh.eval())


def through_an_old_alias(model):
    alias = model[0].weight.data.view(-1)
    loss(model)
    alias[0] = 3


EDITS = {
    "in place": lambda model: torch.nn.init.normal_(model[0].weight),
    "through data": lambda model: model[0].weight.data[0].mul_(2),
    "new data": lambda model: setattr(model[0].weight, "data", 2 * model[0].weight.detach()),
    "old alias": through_an_old_alias,
    "state_dict": lambda model: model.state_dict()["0.weight"].add_(1),
    "data of a state_dict": lambda model: model.state_dict()["0.weight"].data.add_(1),
    "vector": lambda model: torch.nn.utils.vector_to_parameters(normal(48, dtype=C64), [model[0].weight]),
}
RUNNERS = {
    "eager": lambda model: model,
    "forward": lambda model: model[0].forward,
    "compiled": lambda model: torch.compile(model, backend="aot_eager", fullgraph=True),
}


@pytest.mark.parametrize("runner", RUNNERS)
@pytest.mark.parametrize("edit", EDITS)
def test_after_any_edit_a_forward_pass_uses_a_feasible_weight(build, edit, runner):
    torch.compiler.reset()
    run = RUNNERS[runner](model := build())
    with torch.no_grad():
        used_weight(run)
        EDITS[edit](model)
        assert error(model) > 0.1 and orthonormality_error(used_weight(run)) < 1e-5


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("strict", [False, True])
def test_an_average_is_exported_on_its_manifold(build, strict):
    exported = torch.export.export(averaged(build), (normal(13, 3, 2, 2, dtype=C64),), strict=strict)
    assert orthonormality_error(used_weight(exported.module())) < 1e-5


def test_the_gradient_is_that_of_the_forward_pass_off_the_manifold_too():
    layer, x = mcnn.ManifoldLinear(3, 2, manifold=mcnn.ComplexStiefel, dtype=C128), normal(4, 3)
    layer.eval().weight.data.mul_(normal(2, 3))
    assert torch.autograd.gradcheck(lambda _: layer(x), layer.weight)
    with pytest.raises(RuntimeError, match="project_"):
        torch.compile(layer, backend="aot_eager")(x)


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.LBFGS])
def test_torch_s_optimizers_are_stopped_unless_the_program_projects(build, kind):
    model = build()
    optimizer, before = kind([model[0].weight], lr=0.05), loss(model)

    def closure():
        optimizer.zero_grad()
        assert orthonormality_error(used_weight(model)) < 1e-4
        (value := loss(model)).backward()
        # torch's optimizers fail on a gradient that is a conjugate view.
        model[0].weight.grad = model[0].weight.grad.resolve_conj()
        return value

    for _ in range(3):
        optimizer.step(closure)
        mcnn.project_(model)
    assert loss(model) < before
    optimizer.step(closure)
    for action in (lambda: loss(model), lambda: optimizer.step(closure), lambda: pickle.dumps(model)):
        with pytest.raises(RuntimeError, match=f"Use mcnn_bridge.Manifold{kind.__name__}, or call .*project_"):
            action()
    assert loss(mcnn.project_(model)) < before


@pytest.mark.parametrize("kind", [mcnn.ManifoldAdam, geoopt.optim.RiemannianAdam])
def test_training_measures_the_weight_only_once(build, kind, monkeypatch):
    model, calls = build(), []
    monkeypatch.setattr("mcnn_bridge.nn.watching.fault", lambda *_: calls.append(1))
    train(kind(model.parameters()), lambda: loss(model), 5)
    assert len(calls) == 1


@pytest.mark.cpu_only
def test_a_write_that_torch_does_not_count(build):
    with torch.no_grad():
        loss(model := build())
        model[0].weight.real.data.normal_()
        assert orthonormality_error(used_weight(model)) < 1e-5


def test_training_from_a_weight_of_zeros(build):
    torch.nn.init.zeros_((model := build())[0].weight)
    loss(model)
    assert_trains_on_the_manifold(model)


def test_a_fused_step_is_noticed_and_projecting_forgets_it():
    layer, x = mcnn.constrain(torch.nn.Linear(4, 4), "weight", geoopt.Stiefel()), torch.randn(5, 4)
    train(torch.optim.Adam(layer.parameters(), lr=0.1, fused=True), lambda: layer(x).sum(), 1)
    with pytest.raises(RuntimeError, match="ManifoldAdam"):
        layer(x)
    mcnn.project_(layer).weight.data.mul_(2)
    close(layer(x).sub(layer.bias).norm(), x.norm())


def test_compiled_code_reads_data():
    layer = mcnn.ManifoldLinear(3, 3, manifold=STIEFEL)
    close(torch.compile(lambda: layer.weight.data.abs().square().sum(), backend="aot_eager")(), 3)


def test_a_subclass_s_own_start_is_projected():
    class Shifted(mcnn.ManifoldLinear):
        def reset_parameters(self):
            torch.nn.init.eye_(self.weight).data.mul_(3j)

    close(Shifted(3, 3, manifold=mcnn.ComplexStiefel).weight, 1j * torch.eye(3))


@pytest.mark.parametrize("tie_first", [True, False])
def test_the_other_owner_of_a_tied_weight_keeps_it_too(tie_first):
    model = torch.nn.Sequential(torch.nn.Linear(3, 3, dtype=C64), torch.nn.Linear(3, 3, dtype=C64))
    steps = [lambda: setattr(model[1], "weight", model[0].weight), lambda: mcnn.constrain(model, "0.weight", STIEFEL)]
    for step in steps if tie_first else steps[::-1]:
        step()
    model[1].reset_parameters()
    assert error(model) < 1e-5
    model[1].weight = torch.nn.Parameter(normal(3, 3, dtype=C64))
    train(mcnn.ManifoldSGD(model.parameters(), lr=0.1), lambda: energy(model(normal(3, dtype=C64)) - 1), 2)
    assert orthonormality_error(model[1].weight) < 1e-5


def test_a_parent_that_reads_the_weight_itself():
    block, x = torch.nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), torch.randn(2, 3, 4)
    for name in ("out_proj.weight", "in_proj_weight"):
        mcnn.constrain(block.self_attn, name, geoopt.EuclideanStiefel())
    block = pickle.loads(pickle.dumps(block.eval()))
    with torch.no_grad():
        expected = block(x)
        block.self_attn.out_proj.weight.mul_(2), block.self_attn.in_proj_weight.mul_(2)
        close(block(x), expected)


def test_a_parameter_that_lost_its_manifold_in_a_cast_is_refused():
    parameter = mcnn.ManifoldParameter(STIEFEL.random(4, 4).to(C128))
    with pytest.raises(TypeError, match="manifold="):
        mcnn.ManifoldAdam([parameter])


def test_complextorch_s_transformer():
    layer = pytest.importorskip("complextorch.nn").TransformerEncoderLayer(8, 2, 16, dropout=0.0)
    names = [name for name, p in layer.named_parameters() if p.is_complex() and p.shape == (8, 8)]
    for name in names:
        mcnn.constrain(layer, name, STIEFEL)
    x, target = normal(2, 2, 5, 8, dtype=C64)
    before = energy(layer(x) - target)
    train(mcnn.ManifoldAdam(layer.parameters(), lr=0.01), lambda: energy(layer(x) - target), 10)
    assert len(names) == 4 and energy(layer(x) - target) < 0.9 * before
    assert max(orthonormality_error(layer.get_parameter(name)) for name in names) < 1e-5


def test_tied_weights_stay_tied():
    model = torch.nn.Sequential(torch.nn.Linear(3, 3, dtype=C64), torch.nn.Linear(3, 3, dtype=C64))
    model[1].weight = model[0].weight
    model = copy.deepcopy(mcnn.constrain(model, "0.weight", mcnn.ComplexStiefel))
    train(mcnn.ManifoldSGD(model.parameters(), lr=0.1), lambda: energy(model(normal(3, dtype=C64)) - 1), 2)
    assert model[0].weight is model[1].weight and error(model) < 1e-5


def test_function_transforms(build):
    model, x = build(), normal(5, 1, 3, 2, 2, dtype=C64)

    def cost(parameters, sample):
        return energy(torch.func.functional_call(model, parameters, sample))

    per_sample = torch.func.vmap(torch.func.grad(cost), (None, 0))(dict(model.named_parameters()), x)
    energy(model(x[3])).backward()
    close(per_sample["0.weight"][3], model[0].weight.grad)
    assert_trains_on_the_manifold(model)


def test_retractions_under_vmap_and_grad():
    stiefel, target = mcnn.ComplexStiefel(), normal(4, 2)
    x = stiefel.random(3, 4, 2, dtype=C128).data
    slopes = torch.func.vmap(torch.func.grad(lambda y: (target.conj() * stiefel.projx(y)).real.sum()))(x)
    close(slopes, stiefel.proju(x, target))
    close(torch.func.jvp(stiefel.projx, (x,), (target.expand_as(x),))[1], slopes)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("kind", "part"),
    # The optimizer plays no part in the forward pass, and geoopt's step is never compiled.
    [
        *[(mcnn.ManifoldAdam, part) for part in ("forward", "step", "whole")],
        (mcnn.ManifoldSGD, "step"),
        (geoopt.optim.RiemannianAdam, "whole"),
    ],
)
def test_compiled_training_is_eager_training(build, kind, part):
    torch.compiler.reset()
    models = [build()]
    models.append(copy.deepcopy(models[0]))
    for model, compiled in zip(models, (None, part), strict=True):
        optimizer = kind(model.parameters(), lr=0.01)
        if kind is geoopt.optim.RiemannianAdam:
            optimizer.step = torch.compiler.disable(optimizer.step)

        def wrap(name, function, compiled=compiled):
            return torch.compile(function, backend="aot_eager") if name == compiled else function

        forward, step = wrap("forward", loss), wrap("step", lambda optimizer=optimizer: optimizer.step())

        def whole(model=model, optimizer=optimizer, forward=forward, step=step):
            optimizer.zero_grad()
            forward(model).backward()
            step()

        for _ in range(3):
            wrap("whole", whole)()
    assert error(models[1]) < 1e-5
    close(models[1][0].weight, models[0][0].weight)


@pytest.mark.parametrize("kind", [geoopt.optim.RiemannianAdam, geoopt.optim.RiemannianSGD])
def test_a_compiled_step_of_geoopt_s_is_refused(build, kind):
    torch.compiler.reset()
    model = build()
    optimizer = kind(model.parameters(), lr=0.01)

    def whole():
        loss(model).backward()
        optimizer.step()

    for step in (whole, optimizer.step):
        with pytest.raises(RuntimeError, match="would ignore the manifolds"):
            torch.compile(step, backend="aot_eager")()
    assert_trains_on_the_manifold(model)


def test_schedulers_and_accumulation(build):
    models, x = [build()], normal(4, 3, 2, 2, dtype=C64)
    models.append(copy.deepcopy(models[0]))
    for model, chunks in zip(models, (1, 4), strict=True):
        optimizer = mcnn.ManifoldSGD(model.parameters(), momentum=0.9)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=8)
        for _ in range(7):
            optimizer.zero_grad(set_to_none=False)
            for chunk in x.chunk(chunks):
                energy(model(chunk) - 1).backward()
            mcnn.clip_grad_norm_(model.parameters(), 5)
            optimizer.step()
            schedule.step()
    close(models[0][0].weight, models[1][0].weight)
    assert error(models[1]) < 1e-5
