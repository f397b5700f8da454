"""Each algorithm against its formula in NumPy, and against torch where there is no geometry."""

import numpy as np
import pytest
import torch

import mcnn_bridge as mcnn
from tests.support import C64, C128, OPTIMIZERS, array, close, energy, normal, plain, svd_polar, train

pytestmark = pytest.mark.usefixtures("branches")

SGD, ADAGRAD, RMSPROP, ADAM = OPTIMIZERS
VARIANTS = [
    (SGD, {}),
    (SGD, {"momentum": 0.8, "dampening": 0.2}),
    (SGD, {"momentum": 0.8, "nesterov": True}),
    (ADAGRAD, {}),
    (ADAGRAD, {"lr_decay": 1e-3, "initial_accumulator_value": 0.1}),
    (RMSPROP, {"alpha": 0.9}),
    (RMSPROP, {"alpha": 0.95, "momentum": 0.5}),
    (RMSPROP, {"alpha": 0.9, "centered": True}),
    (ADAM, {}),
    (ADAM, {"amsgrad": True, "betas": (0.8, 0.9)}),
    (ADAM, {"decoupled_weight_decay": True}),
]
every_variant = pytest.mark.parametrize(
    ("kind", "options"), VARIANTS, ids=[f"{kind.__name__}-{'-'.join(options)}" for kind, options in VARIANTS]
)
CONSTRAINED = [mcnn.ComplexCircle(), mcnn.ComplexSphere(), mcnn.ComplexStiefel()]


def parent(kind):
    return getattr(torch.optim, kind.__name__.removeprefix("Manifold"))


@pytest.mark.parametrize("manifold", CONSTRAINED, ids=repr)
@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_steps_follow_the_formulas(kind, manifold, dtype):
    p, reference = mcnn.ManifoldParameter(manifold.random(4, 3, dtype=dtype)), mcnn.to_pymanopt(manifold, (4, 3))
    optimizer, x, first, second = kind([p], lr=0.05), array(p).astype(complex), 0, 0
    eps = optimizer.defaults.get("eps")
    for step in range(1, 6):
        p.grad = normal(4, 3, dtype=dtype)
        g = reference.projection(x, array(p.grad))
        keep, gain = {ADAGRAD: (1, 1), RMSPROP: (0.9, 0.1)}.get(kind, (0.999, 0.001))
        first, second = 0.9 * first + 0.1 * g, keep * second + gain * np.abs(g) ** 2
        if kind is ADAM:
            g = first / (1 - 0.9**step) / (np.sqrt(second / (1 - 0.999**step)) + eps)
        elif kind is not SGD:
            g = g / (np.sqrt(second) + eps)
        x = reference.retraction(x, -0.05 * reference.projection(x, g))
        first = reference.projection(x, first)
        optimizer.step()
        close(p, x)


@every_variant
@pytest.mark.parametrize("extra", [{}, {"weight_decay": 0.1, "maximize": True}], ids=["", "decay"])
def test_along_one_phase_it_is_torch_s_update(kind, options, extra):
    start, phase = torch.randn(5, dtype=torch.float64), np.exp(0.7j)
    z, real, expected = (torch.nn.Parameter(value.clone()) for value in (start * phase, start, start))
    optimizers = kind([z, real], lr=0.1, **options, **extra), parent(kind)([expected], lr=0.1, **options, **extra)
    for _ in range(6):
        expected.grad = torch.randn_like(start)
        z.grad, real.grad = expected.grad * phase, expected.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert torch.equal(real, expected)
    close(z, expected * phase)


@every_variant
def test_a_plain_complex_parameter_finds_its_minimum(kind, options):
    z = torch.nn.Parameter(torch.zeros((), dtype=C128))
    optimizer = kind([z], lr=1.0 if kind is ADAGRAD else 0.1, **options)
    for _ in range(8):
        train(optimizer, lambda: energy(z - (1 + 2j)), 60)
        optimizer.param_groups[0]["lr"] /= 3
    close(z, 1 + 2j, 1e-3)


@every_variant
def test_state_is_no_larger_than_torch_s(kind, options):
    def size(build):
        p = mcnn.ManifoldParameter(mcnn.ComplexStiefel().random(6, 4))
        train(optimizer := build([p], lr=0.01, **options), lambda: p.sum().real, 2)
        return sum(
            value.nbytes for state in optimizer.state.values() for value in state.values() if torch.is_tensor(value)
        )

    assert size(kind) <= size(parent(kind))


@every_variant
@pytest.mark.parametrize("manifold", CONSTRAINED, ids=repr)
def test_stacked_parameters_move_as_they_would_alone(kind, options, manifold):
    starts = [plain(manifold.random(3, 2, dtype=C128)) for _ in range(4)]
    sets = [[mcnn.ManifoldParameter(x.clone(), manifold=manifold) for x in starts] for _ in range(2)]
    optimizers = [kind(sets[0], lr=0.05, **options), *(kind([p], lr=0.05, **options) for p in sets[1])]
    for step in range(6):
        for index, (a, b) in enumerate(zip(*sets, strict=True)):
            a.grad = b.grad = None if (step, index) in ((0, 1), (3, 2)) else normal(3, 2)
        for optimizer in optimizers:
            optimizer.step()
    close(torch.stack(sets[0]), torch.stack(sets[1]))


def test_the_procrustes_program():
    n = 6
    A, B = normal(20, n, dtype=C64), normal(20, n, dtype=C64)
    layer = mcnn.ManifoldLinear(n, n, manifold=mcnn.ComplexStiefel, bias=False)
    optimizer = mcnn.ManifoldRMSprop(layer.parameters(), lr=0.01)
    train(optimizer, lambda: torch.linalg.norm(layer(A) - B), 1000)
    close(layer.weight.T, svd_polar(A.mH @ B), 0.03)


def test_the_largest_quadratic_form_at_radius_five():
    a = torch.tensor([[2, 1j], [-1j, 2]], dtype=C128)
    w = mcnn.ManifoldParameter(mcnn.ComplexSphere(ndim=1, radius=5).random(2, dtype=C128))
    train(SGD([w], lr=0.1, maximize=True), lambda: torch.vdot(w, a @ w).real, 100)
    close(torch.vdot(w, a @ w).real, 75)


@pytest.mark.parametrize("manifold", [*CONSTRAINED, mcnn.ComplexStiefel("qr")], ids=repr)
def test_the_constraint_does_not_drift_in_single_precision(manifold):
    p, errors = mcnn.ManifoldParameter(manifold.random(8, 8)), []
    optimizer = SGD([p], lr=1e-3)
    for _ in range(4):
        for p.grad in normal(1000, 8, 8, dtype=C64):
            optimizer.step()
        errors.append(mcnn.to_pymanopt(manifold, (8, 8)).violation(array(p).astype(complex)))
    assert max(errors) < 2e-6
