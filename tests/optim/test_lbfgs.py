import copy
import io

import geoopt
import pytest
import torch

import mcnn_bridge as mcnn
from tests.support import C128, close, energy, normal, plain, svd_polar

pytestmark = pytest.mark.usefixtures("branches")


class Model(torch.nn.Module):
    """Its loss is least at the polar factor of the target, and at 1 for each other parameter."""

    def __init__(self, dtype):
        super().__init__()
        self.layer = mcnn.ManifoldLinear(3, 5, manifold=mcnn.ComplexStiefel, dtype=dtype)
        self.gain, self.unused = (torch.nn.Parameter(torch.zeros(2)) for _ in range(2))
        self.frozen = torch.nn.Parameter(torch.ones(1), requires_grad=False)
        self.unit = mcnn.ManifoldParameter(torch.tensor([0.6, -0.8]), manifold=geoopt.Sphere())
        self.register_buffer("target", normal(5, 3, dtype=dtype))

    def closure(self):
        loss = energy(self.layer.weight - self.target) + 1e3 * energy(self.layer.bias - self.frozen)
        (loss := loss + energy(self.gain - 1) / 100 - self.unit[0]).backward()
        return loss


def test_constrained_and_plain_parameters_reach_their_minimum(dtype):
    model = Model(dtype)
    optimizer, first = mcnn.ManifoldLBFGS(model.parameters()), model.closure()
    losses = [optimizer.step(model.closure) for _ in range(5)]
    close(losses[0], first, 1e-5)
    close(model.layer.weight, svd_polar(model.target), 1e-3)
    for parameter, answer in ((model.layer.bias, 1), (model.gain, 1), (model.unit, [1, 0]), (model.unused, 0)):
        close(parameter, answer, 1e-3)
    assert model.layer.weight.manifold.constraint_error(model.layer.weight) < 1e-5


def test_the_memory_outlives_a_step_and_a_checkpoint():
    a, truth = normal(12, 6) * torch.logspace(0, 1.5, 6), normal(6)
    x = torch.nn.Parameter(torch.ones(6, dtype=C128))

    def run(optimizer, steps):
        def closure():
            (loss := energy(a @ (x - truth))).backward()
            return loss

        for _ in range(steps):
            optimizer.step(closure)
        return plain(x)

    middle = run(optimizer := mcnn.ManifoldLBFGS([x], max_iter=1, history_size=30), 10)
    torch.save(copy.deepcopy(optimizer.state_dict()), file := io.BytesIO())
    close(whole := run(optimizer, 70), truth, 1e-6)
    x.data.copy_(middle)
    resumed = mcnn.ManifoldLBFGS([x])
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert torch.equal(run(resumed, 70), whole)


def test_neither_a_penalty_nor_a_saddle_holds_it(dtype):
    (g, h), target = normal(2, 16, dtype=dtype), torch.tensor([[1, 2], [0.5, -1]], dtype=dtype)
    x = mcnn.ManifoldParameter(torch.ones_like(g) / 4, manifold=mcnn.ComplexSphere(ndim=1))
    q = mcnn.ManifoldParameter(torch.eye(2, dtype=dtype), manifold=mcnn.ComplexStiefel())
    for parameter, cost, least in (
        (x, lambda: 1e6 * energy(g @ x) - energy(h @ x), energy(torch.vdot(g, h)) / energy(g) - energy(h)),
        (q, lambda: energy(q - target), energy(torch.linalg.svdvals(target) - 1)),
    ):
        optimizer = mcnn.ManifoldLBFGS([parameter])
        for _ in range(10):
            optimizer.step(lambda cost=cost: (loss := cost()).backward() or loss)
        close(cost(), least, 1e-4)


def test_a_failing_closure_changes_nothing():
    model, calls = Model(C128), []
    before = copy.deepcopy(model.state_dict())

    def closure():
        calls.append(1 / (12 - len(calls)))
        return model.closure()

    optimizer = mcnn.ManifoldLBFGS(model.parameters())
    with pytest.raises(ZeroDivisionError):
        optimizer.step(closure)
    for bad in (None, lambda: 1.0):
        with pytest.raises(TypeError, match="closure"):
            optimizer.step(bad)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_a_scheduler_is_told_that_there_is_no_rate():
    with pytest.raises(KeyError, match="leave out the scheduler"):
        torch.optim.lr_scheduler.StepLR(mcnn.ManifoldLBFGS(Model(C128).parameters()), 1)
