"""Near the edge of an open manifold, and far from the data's unit, a success is still the closed form."""

import pytest
import torch

import mcnn_bridge as mcnn
from mcnn_bridge._torch import gradients
from tests.support import C128, close, normal

DEFINITE = mcnn.HermitianPositiveDefinite()


def misfit(x, target):
    return (x - target).abs().square().sum((-2, -1))


@pytest.mark.parametrize("unit", [1e10, 1e-6, 1e-12])
@pytest.mark.parametrize("hermitian", [False, True])
def test_a_low_rank_fit_in_far_units(hermitian, unit, dtype):
    manifold = mcnn.ComplexFixedRankPSD() if hermitian else mcnn.ComplexFixedRank(5)

    def matrix(x):
        return x @ x.mH if hermitian else x[:, :5] @ x[:, 5:].mH

    target = unit * matrix(normal(4, 11, 2, dtype=dtype))
    result = mcnn.minimize(lambda x, a: misfit(matrix(x), a), normal(4, 11, 2, dtype=dtype), manifold, args=(target,))
    assert result.success.all() and result.nit.max() < 100
    close(matrix(result.x) / unit, target / unit, 1e-4)


@pytest.mark.parametrize("method", ["lbfgs", "trust-regions"])
@pytest.mark.parametrize("unit", [1, 1e8])
@pytest.mark.parametrize("start", [torch.ones, torch.eye])
def test_a_tiny_eigenvalue_hides_no_gradient(start, unit, method, dtype):
    target = unit * torch.tensor([[2, 1j], [-1j, 3]], dtype=dtype)
    result = mcnn.minimize(lambda x: misfit(x, target), start(2, 2, dtype=dtype), DEFINITE, method=method)
    assert result.success
    close(result.x / unit, target / unit, 1e-4)


def test_a_covariance_from_too_few_snapshots_is_a_start(dtype):
    snapshots = normal(30, 4, 3, dtype=dtype)
    loaded = (sample := snapshots @ snapshots.mH) + 0.1 * torch.eye(4)

    def likelihood(x, a):
        return torch.linalg.solve(x, a).diagonal(0, 1, 2).sum(1).real + torch.linalg.slogdet(x)[1]

    result = mcnn.minimize(likelihood, sample, DEFINITE, args=(loaded,))
    assert result.success.all()
    close(result.x, loaded, 1e-3)


@pytest.mark.parametrize("manifold", [DEFINITE, mcnn.UnitDeterminant()], ids=repr)
@pytest.mark.parametrize("side", [2, 3, 8])
def test_rounding_makes_no_singular_matrix_a_point(manifold, side, dtype):
    factor = normal(1000, side, side - 1, dtype=dtype)
    singular = factor @ (factor.mH if manifold is DEFINITE else normal(1000, side - 1, side, dtype=dtype))
    assert torch.linalg.cond(manifold.projx(singular).to(C128)).max() < 3 * torch.finfo(dtype).eps ** -0.5


def test_a_singular_matrix_in_a_backward_pass_spoils_no_other():
    class Inverting(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return torch.linalg.slogdet(x)[1]

        @staticmethod
        def backward(ctx, change):
            return change[:, None, None] * torch.linalg.inv(*ctx.saved_tensors).mT

    x = torch.stack([2 * torch.eye(2), torch.ones(2, 2)]).requires_grad_()
    (found,) = gradients(Inverting.apply(x), [x], keep_graph=True)
    close(found[0], torch.eye(2) / 2)
    assert not found[1].isfinite().all()


def test_a_large_eigenvalue_hides_no_gradient(dtype):
    target = (1e10 if dtype == C128 else 1e5) * DEFINITE.random(3, 4, 4, dtype=dtype).data
    start = torch.eye(4, dtype=dtype).expand(3, 4, 4)
    result = mcnn.minimize(lambda x, a: misfit(x.inverse(), a), start, DEFINITE, args=(target,), method="trust-regions")
    assert result.success.all()
    close(result.x @ target, start, 1e-3)


def test_a_large_eigenvalue_hides_none_from_the_default_method():
    target = 1e10 * DEFINITE.random(4, 4, dtype=C128).data
    result = mcnn.minimize(lambda x: misfit(x.inverse(), target), torch.eye(4, dtype=C128), DEFINITE)
    assert result.success
    close(result.x @ target, torch.eye(4), 1e-6)
