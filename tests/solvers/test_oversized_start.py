"""From a start far larger than the data, unknowns that can cancel each other still end at the closed form."""

import geoopt
import numpy as np
import pytest
import torch
from scipy.optimize import NonlinearConstraint

import mcnn_bridge as mcnn
from tests.support import C128, close, normal

FREE = mcnn.ComplexEuclid()


def misfit(x, offset, data):
    return (x[:, :7] @ x[:, 7:].mH + offset - data).abs().square().sum((1, 2))


def least_misfit(data):
    return torch.linalg.svdvals(data - data.mean(2, keepdim=True))[:, 2:].square().sum(1)


@pytest.mark.parametrize(
    ("manifold", "method"), [(FREE, "lbfgs"), (FREE, "trust-regions"), (mcnn.ComplexFixedRank(7), "lbfgs")], ids=str
)
def test_a_low_rank_term_and_an_offset(manifold, method, dtype):
    units = torch.tensor([1, 1e-4, 1e-6, 1e-9 if dtype == C128 else 1e-5])[:, None, None]
    data, start = units * normal(4, 7, 5, dtype=dtype), (normal(4, 12, 2, dtype=dtype), normal(4, 7, 1, dtype=dtype))
    result = mcnn.minimize(misfit, start, (manifold, FREE), args=(data,), method=method, max_iter=400)
    assert result.success.all()
    close(result.fun / least_misfit(data), 1, 1e-4)
    assert torch.equal(result.history[-1], result.fun)


def test_they_cancel_under_a_constraint_too(dtype):
    data, start = 1e-7 * normal(4, 7, 5, dtype=dtype), (normal(4, 12, 2, dtype=dtype), normal(4, 7, 1, dtype=dtype))
    slack = NonlinearConstraint(lambda x, offset, data: offset.abs().square().sum((1, 2)), -np.inf, 100)
    result = mcnn.minimize(misfit, start, (FREE, FREE), args=(data,), constraints=slack, max_iter=400)
    assert result.success.all()
    close(result.fun / least_misfit(data), 1, 1e-4)


def test_a_root_near_the_start_is_kept_though_another_is_near_the_origin():
    start = torch.full((20,), 100, dtype=C128) + 5 * normal(20)
    result = mcnn.minimize(lambda z: ((z - 100.3) * (z - 1e-3)).abs().square(), start, FREE)
    close(result.x, torch.full_like(start, 100.3), 1e-6)


def test_a_null_vector_is_not_traded_for_zero():
    a, start = normal(3, 6), normal(6)
    result = mcnn.minimize(lambda x: (a @ x).abs().square().sum(), start, FREE)
    close(result.x, start - torch.linalg.pinv(a) @ a @ start, 1e-6)


def test_going_on_from_a_point_where_they_cancel():
    data, start = 1e-9 * normal(2, 7, 5), (normal(2, 12, 2), normal(2, 7, 1))
    cancelling = mcnn.minimize(misfit, start, (FREE, FREE), args=(0 * data,), confirm=False).x
    result = mcnn.minimize(misfit, cancelling, (FREE, FREE), args=(data,))
    assert result.success.all()
    close(result.fun / least_misfit(data), 1, 1e-6)


def test_a_positive_definite_matrix_and_its_loading():
    definite = mcnn.HermitianPositiveDefinite()
    start, data = definite.random(2, 3, 3, dtype=C128).data * torch.tensor([1, 1e-11])[:, None, None]

    def cost(x, load):
        return (x + load * torch.eye(3) - data).abs().square().sum()

    result = mcnn.minimize(cost, (start, normal(1)), (definite, FREE))
    assert result.success and result.fun < 1e-12 * data.abs().square().sum()


def test_a_cost_may_refuse_the_origin():
    def cost(x):
        if x.abs() < 1:
            raise ValueError("out of range")
        return (x - 10).abs().square() + 1e-6

    close(mcnn.minimize(cost, torch.tensor(11, dtype=C128), FREE).x, 10, 1e-8)


def test_the_logarithm_of_a_misfit_never_climbs_along_its_valley():
    def cost(rows, columns, data):
        return (rows + columns - data).square().mean((1, 2)).log()

    data, real = torch.randn(60, 8, 6) + 3, geoopt.Euclidean()
    result = mcnn.minimize(cost, (1e3 * torch.randn(60, 8, 1), 1e3 * torch.randn(60, 1, 6)), (real, real), args=(data,))
    centred = data - data.mean(1, keepdim=True)
    assert result.success.all() and result.history.diff(dim=0).max() < 1
    close(result.fun, cost(centred.mean(2, keepdim=True), 0, centred), 1e-4)
