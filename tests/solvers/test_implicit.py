"""Gradients through a solve, against finite differences, closed forms and `eigh`."""

import numpy as np
import pytest
import torch
from scipy.optimize import NonlinearConstraint
from torch.autograd import grad, gradcheck, gradgradcheck

from comparisons.constrained_problems import power, sinr
from mcnn_bridge import (
    ComplexCircle,
    ComplexFixedRank,
    ComplexGrassmann,
    ComplexStiefel,
    HermitianPositiveDefinite,
    minimax,
    minimize,
)
from tests.solvers.seeded import FLAT, SPHERE, draw, energy


def agrees_with_differences(function, *data):
    data = [each.clone().requires_grad_() for each in data]
    return gradcheck(function, data, eps=1e-4, atol=3e-5, rtol=1e-4, fast_mode=True, check_undefined_grad=False)


def test_the_angle_of_an_answer():
    s = torch.tensor(0.3, dtype=torch.float64, requires_grad=True)
    x = minimize(lambda x: -(x.conj() * torch.exp(1j * s)).real.sum(), torch.ones(1).cdouble(), ComplexCircle()).x
    assert grad((x.angle() + s).sum(), s)[0].item() == pytest.approx(2)


def test_a_solve_inside_a_cost():
    def length(x):
        return -minimize(lambda u: -torch.vdot(u, x).real, draw(2), SPHERE).fun

    result = minimize(lambda x: length(x) + energy(x - torch.tensor([3, 4j])), draw(2, seed=1), FLAT)
    assert result.success
    assert result.fun.item() == pytest.approx(4.75)


@pytest.mark.usefixtures("branches")
@pytest.mark.parametrize("manifold", [ComplexStiefel(), ComplexGrassmann()], ids=repr)
def test_a_subspace_has_the_gradient_of_eigh(manifold, dtype):
    root, probe = draw(3, 6, 6).to(dtype).requires_grad_(), draw(3, 6, 6, seed=1).to(dtype)
    result = minimize(lambda x, a: -energy(a.mH @ x, (1, 2)), draw(3, 6, 2, seed=2).to(dtype), manifold, args=(root,))
    values, vectors = torch.linalg.eigh(root @ root.mH)
    ours = (result.fun.sum(), (result.x @ result.x.mH * probe).real.sum())
    theirs = (-values[:, 4:].sum(), (vectors[..., 4:] @ vectors[..., 4:].mH * probe).real.sum())
    for found, expected in zip(ours, theirs, strict=True):
        found, expected = (grad(loss, root, retain_graph=True)[0] for loss in (found, expected))
        assert (found - expected).norm() < (1e-3 if dtype == torch.complex64 else 1e-6) * expected.norm()


@pytest.mark.parametrize("unit", [1e-13, 1e11])
def test_units_do_not_matter(unit):
    matrix, target = draw(6, 3), (draw(6, seed=1) * unit).requires_grad_()
    x = minimize(lambda x: energy(matrix @ x - target), draw(3) * unit, FLAT).x
    expected = grad((matrix.pinverse() @ target).real.sum(), target)[0]
    torch.testing.assert_close(grad(x.real.sum(), target)[0], expected)


def test_a_product_with_a_global_phase():
    def solve(matrix):
        (u, v), fun = (r := minimize(cost, (draw(4), draw(3)), (SPHERE, ComplexCircle()), args=(matrix,))).x, r.fun
        return u[:, None] * v.conj(), fun

    def cost(u, v, matrix):
        return -(u.conj() @ matrix @ v).real

    assert agrees_with_differences(solve, draw(4, 3, seed=1))


def test_a_manifold_with_a_metric_of_its_own():
    def solve(root):
        def cost(x):
            return (root @ root.mH @ x).diagonal().real.sum() - x.logdet().real

        return minimize(cost, torch.eye(3).cdouble(), HermitianPositiveDefinite()).x

    root, probe = draw(3, 6).requires_grad_(), draw(3, 3, seed=1)
    found, expected = (grad((x * probe).real.sum(), root)[0] for x in (solve(root), (root @ root.mH).inverse()))
    torch.testing.assert_close(found, expected)


def test_a_low_rank_matrix_has_a_derivative_and_its_factors_have_none():
    manifold, data, probe = ComplexFixedRank(5), draw(5, 4).requires_grad_(), draw(5, 4, seed=1)

    def product(x):
        left, right = manifold.factors(x)
        return left @ right.mH

    x = minimize(lambda x: energy(product(x) - data, (0, 1)), draw(9, 2), manifold).x
    u, s, vh = torch.linalg.svd(data, full_matrices=False)
    expected = grad((u[:, :2] * s[:2] @ vh[:2] * probe).real.sum(), data)[0]
    torch.testing.assert_close(grad((product(x) * probe).real.sum(), data, retain_graph=True)[0], expected)
    with pytest.raises(RuntimeError, match="flat along a direction"):
        x[0, 0].real.backward()


def test_active_and_slack_constraints_and_their_bounds():
    def solve(target, budget):
        limits = [
            NonlinearConstraint(lambda x, a: energy(x), 0, budget),
            NonlinearConstraint(lambda x, a: x.real, -9, 0.2),
        ]
        result = minimize(lambda x, a: energy(x - a), draw(2, 4), FLAT, args=(target,), constraints=limits)
        return result.x, result.fun, *result.multipliers

    assert agrees_with_differences(solve, draw(2, 4, seed=1), torch.tensor([0.5, 50]).double())


def test_least_power_follows_the_channel_and_the_floor():
    def solve(channel, floor):
        floors = NonlinearConstraint(lambda w: sinr(torch, w, channel, 0.1), floor, np.inf)
        result = minimize(lambda w: power(torch, w), draw(3, 2), FLAT, constraints=floors)
        return result.fun, (channel @ result.x).abs()

    assert agrees_with_differences(solve, draw(2, 3, seed=1), torch.tensor([2.0, 3.0]).double())


def test_minimax_follows_its_active_costs():
    def solve(points):
        result = minimax(lambda z: energy((z - points)[:, None]), draw(1), FLAT)
        return result.x, result.fun, result.weights

    assert agrees_with_differences(solve, torch.tensor([1, -1, 2j, 0.1 + 0.5j]).cdouble())


def test_fun_has_a_second_derivative_and_x_refuses_one():
    def solve(root):
        return minimize(lambda x: -energy(root.mH @ x), draw(3), SPHERE)

    root = draw(3, 3, seed=1).requires_grad_()
    assert gradgradcheck(lambda root: solve(root).fun, [root], eps=1e-4, fast_mode=True, check_undefined_grad=False)
    (first,) = grad(solve(root).x.abs().sum(), root, create_graph=True)
    with pytest.raises(RuntimeError, match="only a first derivative"):
        first.abs().sum().backward()


def test_derivatives_by_hand_reach_the_data():
    target = draw(4).requires_grad_()
    x = minimize(lambda x: energy(x - target), draw(4, seed=1), SPHERE, grad=lambda x: 2 * (x - target)).x
    torch.testing.assert_close(grad(x.real.sum(), target)[0], grad((target / target.norm()).real.sum(), target)[0])


def test_a_loss_that_depends_on_a_free_phase_is_refused():
    root = draw(4, 4).requires_grad_()
    x = minimize(lambda x: -energy(root.mH @ x), draw(4, seed=1), SPHERE).x
    with pytest.raises(RuntimeError, match="flat along a direction"):
        x[0].real.backward()


def test_a_bound_that_is_just_touched_is_refused():
    target = torch.tensor([1 + 0j, 2j], dtype=torch.complex128, requires_grad=True)
    result = minimize(lambda x: energy(x - target), draw(2), FLAT, constraints=NonlinearConstraint(energy, 0, 5))
    with pytest.raises(RuntimeError, match="kink"):
        result.x.real.sum().backward()


@pytest.mark.parametrize("field", ["x", "fun"])
def test_a_failed_problem_is_refused_unless_the_loss_leaves_it_out(field):
    target = draw(3, 2).requires_grad_()
    floor = NonlinearConstraint(lambda x, a: x[:, 0].real, torch.tensor([-2, 2, -2]), np.inf)
    result = minimize(lambda x, a: energy(x - a), draw(3, 2, seed=1), SPHERE, args=(target,), constraints=floor)
    with pytest.raises(RuntimeError, match=r"problem 1 .* no derivative"):
        grad(getattr(result, field).real.sum(), target, retain_graph=True)
    x = target / target.norm(dim=1, keepdim=True)
    expected = grad({"x": x, "fun": energy(x - target)}[field][::2].real.sum(), target)[0]
    torch.testing.assert_close(grad(getattr(result, field)[result.success].real.sum(), target)[0], expected)


def test_data_that_needs_no_gradient_costs_no_call():
    def calls(target):
        count = []
        result = minimize(lambda x: count.append(1) or energy(x - target), draw(3, seed=1), SPHERE)
        return len(count) - result.nfev, result.x.requires_grad, result.fun.requires_grad

    assert calls(draw(3)) == (0, False, False)
    assert calls(draw(3).requires_grad_())[1:] == (True, True)
    with torch.no_grad():
        assert calls(draw(3).requires_grad_()) == (0, False, False)


def test_torch_func_is_refused():
    with pytest.raises(RuntimeError, match=r"torch\.func"):
        torch.func.grad(lambda s: minimize(lambda x: energy(x - s), draw(2), SPHERE).fun)(torch.tensor(1.0))


def test_a_network_learns_through_a_solve():
    """It has to find the matrix whose products, made unimodular by the solve, are the targets."""
    inputs, truth = draw(32, 3), draw(3, 4, seed=1)
    layer = torch.nn.Linear(3, 4, bias=False, dtype=torch.complex128)
    optimizer, losses = torch.optim.Adam(layer.parameters(), 0.1), []
    for _ in range(80):
        x = minimize(lambda x, a: energy(x - a), torch.ones(32, 4).cdouble(), ComplexCircle(), args=(layer(inputs),)).x
        optimizer.zero_grad()
        losses.append(loss := energy(x - (inputs @ truth).sgn()).mean())
        loss.backward()
        optimizer.step()
    assert losses[-1] < losses[0] / 100


def test_a_problem_of_nan_that_is_left_out_spoils_no_shared_gradient():
    targets, gain = draw(3, 4), torch.tensor(2.0, dtype=torch.float64, requires_grad=True)
    targets[0] = torch.nan
    result = minimize(lambda x, a: energy(gain * x - a), draw(3, 4, seed=1), SPHERE, args=(targets,))
    loss = (result.fun + result.x.real.sum(1))[result.success].sum()
    torch.testing.assert_close(grad(loss, gain)[0], 2 * (2 - targets[1:].norm(dim=1)).sum())


def test_a_repeated_bound_is_no_kink():
    target, budget = draw(4).requires_grad_(), torch.tensor(0.1, dtype=torch.float64, requires_grad=True)
    both = NonlinearConstraint(lambda x: energy(x).expand(2), [-np.inf, budget], [budget, np.inf])
    x = minimize(lambda x: energy(x - target), draw(4, seed=1), FLAT, constraints=both).x
    expected = target * budget.sqrt() / target.norm()
    torch.testing.assert_close(*(grad(each.real.sum(), (target, budget)) for each in (x, expected)))


@pytest.mark.parametrize("depth", [1e-2, 1e-5])
def test_the_answer_in_a_deep_null_follows_the_data(depth):
    target = draw(4).requires_grad_()
    null = NonlinearConstraint(lambda x: energy(x[:1]), -np.inf, depth**2)
    x = minimize(lambda x: energy(x - target), draw(4, seed=1), FLAT, constraints=null).x
    expected = torch.cat([depth * target[:1].sgn(), target[1:]])
    torch.testing.assert_close(*(grad(each.real.sum(), target) for each in (x, expected)))


def test_a_bound_that_the_manifold_holds_is_no_kink():
    target = draw(4).requires_grad_()
    x = minimize(lambda x: energy(x - target), draw(4, seed=1), SPHERE, constraints=NonlinearConstraint(energy, 0, 1)).x
    torch.testing.assert_close(*(grad(each.real.sum(), target) for each in (x, target / target.norm())))


def test_failed_problems_that_share_their_data_along_an_axis():
    targets, gain = draw(1, 3, 4), torch.tensor(2.0, dtype=torch.float64, requires_grad=True)
    targets[0, 0] = torch.nan
    result = minimize(lambda x, a: energy(gain * x - a), draw(2, 3, 4, seed=1), SPHERE, args=(targets,))
    torch.testing.assert_close(
        grad(result.fun[result.success].sum(), gain)[0], 4 * (2 - targets[0, 1:].norm(dim=1)).sum()
    )
