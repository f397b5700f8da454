"""`constraints=`, against closed forms, uplink-downlink duality and SciPy."""

import numpy as np
import pytest
import scipy.optimize
import torch
from scipy.optimize import NonlinearConstraint

from comparisons.constrained_problems import cell, least_power_by_duality, power, sinr
from mcnn_bridge import ComplexCircle, ComplexStiefel, Status, minimize
from tests.solvers.seeded import FLAT, SPHERE, draw, energy


def least_power(count, scale=1.0, floor=10.0, dtype=torch.complex128, **options):
    channel, noise = cell(np.random.default_rng(1), count)
    floors = NonlinearConstraint(lambda w, h: sinr(torch, w, h, noise), floor, np.inf)
    start, data = scale * draw(count, 6, 4).to(dtype), torch.as_tensor(channel).to(dtype)
    result = minimize(lambda w, h: power(torch, w), start, FLAT, args=(data,), constraints=floors, **options)
    return result, torch.as_tensor(least_power_by_duality(channel, noise, floor))


@pytest.mark.parametrize("scale", [0, 1e-3, 1, 1e6])
def test_least_power_in_physical_units_from_any_start(scale):
    result, expected = least_power(6, scale)
    assert result.success.all()
    torch.testing.assert_close(result.fun, expected, rtol=1e-7, atol=0)
    assert (result.violation < 1e-6).all()


@pytest.mark.usefixtures("branches")
def test_least_power_in_each_precision(dtype):
    result, expected = least_power(3, dtype=dtype)
    assert result.success.all()
    assert (result.x.dtype, result.multipliers[0].dtype) == (dtype, dtype.to_real())
    torch.testing.assert_close(result.fun.double(), expected, rtol=1e-4 if dtype == torch.complex64 else 1e-7, atol=0)


@pytest.mark.parametrize(
    "method", ["lbfgs", "conjugate-gradient", "steepest-descent", "barzilai-borwein", "trust-regions"]
)
def test_a_ball_that_is_active_and_one_that_is_slack(method):
    target = draw(2, 5)
    radius = target.norm(dim=-1) * torch.tensor([0.25, 2])
    ball = NonlinearConstraint(lambda x, a: energy(x), -np.inf, radius**2)
    result = minimize(
        lambda x, a: energy(x - a), draw(2, 5, seed=1), FLAT, args=(target,), constraints=ball, method=method
    )
    assert result.success.all()
    torch.testing.assert_close(result.x, target * torch.tensor([[0.25], [1]]))
    # 2 (x − a) + 2 λ x = 0
    torch.testing.assert_close(result.multipliers[0], torch.tensor([3.0, 0]).double())
    assert result.multipliers[0][1] == 0


def test_a_ball_by_its_norm_from_the_origin():
    target = draw(3, 4)
    ball = NonlinearConstraint(torch.linalg.norm, 0, 0.5)
    result = minimize(lambda x: energy(x - target).sum(), torch.zeros_like(target), FLAT, constraints=ball)
    assert result.success
    torch.testing.assert_close(result.x, 0.5 * target / target.norm())


@pytest.mark.parametrize(
    ("cost_unit", "unit", "length"), [(1, 1, 1), (1e-14, 1e12, 1), (1e9, 1e-15, 1e-7), (1, 1, 1e8)]
)
def test_units_do_not_matter(cost_unit, unit, length):
    """The distortionless beamformer: min wᴴRw with aᴴw = 1."""
    root, steering = draw(6, 9), draw(6, seed=1)
    expected = torch.linalg.solve(root @ root.mH, steering)
    expected /= torch.vdot(steering, expected)
    gain = NonlinearConstraint(
        lambda w: unit * torch.view_as_real(torch.vdot(steering, w / length)), [unit, 0], [unit, 0]
    )
    result = minimize(
        lambda w: cost_unit * energy(root.mH @ w / length), length * draw(6, seed=2), FLAT, constraints=gain
    )
    assert result.success
    torch.testing.assert_close(result.x / length, expected)
    slopes = torch.tensor([-2 * energy(root.mH @ expected), 0])
    torch.testing.assert_close(result.multipliers[0] * unit / cost_unit, slopes)


def test_an_equality_on_the_sphere_gives_the_second_eigenvector():
    root = draw(6, 6)
    values, vectors = torch.linalg.eigh(root @ root.mH)
    apart = NonlinearConstraint(lambda x: torch.view_as_real(torch.vdot(vectors[:, 0], x)), 0, 0)
    # The start is stationary for the cost, and for the violation too.
    result = minimize(lambda x: energy(root.mH @ x), vectors[:, 0], SPHERE, constraints=apart)
    assert result.success
    torch.testing.assert_close(result.fun, values[1])


def test_a_product_with_constraints_of_several_shapes_agrees_with_slsqp():
    target, mixing = 3 * draw(4, seed=1), draw(4, 4, seed=2)

    def cost(phases, gains):
        return energy(mixing @ (gains * phases) - target)

    limits = [
        NonlinearConstraint(lambda phases, gains: gains.real.reshape(2, 2), 0.1, [[1.0], [1.5]]),
        NonlinearConstraint(lambda phases, gains: gains.imag, 0, 0),
        NonlinearConstraint(lambda phases, gains: energy(gains), -np.inf, 4),
    ]
    start = (torch.linalg.solve(mixing, target).sgn(), torch.ones_like(target))
    result = minimize(cost, start, (ComplexCircle(), FLAT), constraints=limits)
    expected = scipy.optimize.minimize(
        lambda z: cost(torch.as_tensor(np.exp(1j * z[:4])), torch.as_tensor(z[4:])).item(),
        np.append(start[0].angle().numpy(force=True), np.ones(4)),
        method="SLSQP",
        bounds=[(None, None)] * 4 + [(0.1, 1)] * 2 + [(0.1, 1.5)] * 2,
        constraints={"type": "ineq", "fun": lambda z: 4 - z[4:] @ z[4:]},
        tol=1e-13,
    )
    assert result.success
    assert result.fun.item() == pytest.approx(expected.fun, rel=1e-7)
    assert [each.shape for each in result.multipliers] == [(2, 2), (4,), ()]


def test_a_constraint_that_the_manifold_holds_changes_nothing():
    root = draw(5, 5)
    same = NonlinearConstraint(lambda x: energy(x.mT), 1, 1)
    result = minimize(lambda x: energy(root.mH @ x).sum(), draw(5, 2, seed=1), ComplexStiefel(), constraints=same)
    assert result.success
    torch.testing.assert_close(result.fun, torch.linalg.eigvalsh(root @ root.mH)[:2].sum())


def test_an_infeasible_problem_spoils_no_other():
    direction = SPHERE.projx(draw(4))
    floors = torch.tensor([0.5, 1.5, 0.9]).double()
    floor = NonlinearConstraint(lambda x: (x @ direction.conj()).real, floors, np.inf)
    result = minimize(lambda x: (x @ direction.conj()).real ** 3, draw(3, 4, seed=1), SPHERE, constraints=floor)
    assert result.status.tolist() == [Status.CONVERGED, Status.INFEASIBLE, Status.CONVERGED]
    torch.testing.assert_close(result.fun[::2], floors[::2] ** 3)
    assert result.violation[1].item() == pytest.approx(0.5, abs=1e-4)
    assert "feasible" in result.message


@pytest.mark.parametrize("gap", [1, 1e-4])
def test_constraints_that_contradict_each_other(gap):
    limits = [NonlinearConstraint(energy, -np.inf, 1), NonlinearConstraint(lambda x: x[0].real, 1 + gap, np.inf)]
    assert minimize(lambda x: x[1].real, draw(3), FLAT, constraints=limits).status == Status.INFEASIBLE


def test_floors_that_no_power_reaches():
    """Four users of two antennas can have an SINR of at most 1."""
    channel = draw(3, 4, 2)
    floors = NonlinearConstraint(lambda w, h: sinr(torch, w, h, 1), torch.tensor([[0.5], [2], [10]]), np.inf)
    result = minimize(lambda w, h: power(torch, w), draw(3, 2, 4, seed=1), FLAT, args=(channel,), constraints=floors)
    assert result.status.tolist() == [Status.CONVERGED, Status.INFEASIBLE, Status.INFEASIBLE]


def test_a_cost_that_falls_for_ever_within_the_constraints():
    strip = NonlinearConstraint(lambda x: x.imag, -1, 1)
    assert "infinity" in minimize(lambda x: x.real.sum(), draw(2), FLAT, constraints=strip).message


def test_a_cost_that_only_the_constraint_bounds():
    direction = draw(5)
    ball = NonlinearConstraint(energy, -np.inf, 1e6)
    result = minimize(lambda x: -(torch.vdot(direction, x).abs() ** 4), draw(5, seed=1), FLAT, constraints=ball)
    assert result.success
    torch.testing.assert_close(result.fun, -((1e6 * energy(direction)) ** 2))


def test_a_saddle_on_the_boundary_is_left():
    weights = torch.tensor([1.0, 2, 3]).double()
    outside = NonlinearConstraint(energy, 1, np.inf)
    result = minimize(lambda x: energy(weights * x), torch.tensor([0, 1 + 0j, 0]).cdouble(), FLAT, constraints=outside)
    assert result.success
    assert result.fun.item() == pytest.approx(1)


def test_a_run_that_is_cut_short_claims_nothing():
    result, _ = least_power(3, max_iter=20)
    assert (result.status == Status.MAX_ITER).all()
    assert (result.nit <= 20).all()
    assert (least_power(3, max_time=0)[0].status == Status.MAX_TIME).all()


def test_a_callback_sees_the_cost_and_the_violation():
    seen = []
    result, _ = least_power(2, callback=lambda now: seen.append(now) or len(seen) == 30)
    assert (result.status == Status.STOPPED).all()
    channel, noise = cell(np.random.default_rng(1), 2)
    for now in (seen[3], result):
        torch.testing.assert_close(now.fun, power(torch, now.x))
        torch.testing.assert_close(
            now.violation, (10 - sinr(torch, now.x, torch.as_tensor(channel), noise)).amax(1).relu()
        )


def test_of_several_starts_the_best_feasible_one_wins():
    """The feasible set is two arcs, and the violation has a local minimum where the cost is least."""
    arcs = NonlinearConstraint(lambda x: (x**3).real.sum() - x.real.sum() / 2, 0.9, np.inf)
    start = torch.ones(1).cdouble()
    alone = minimize(lambda x: -(x * np.exp(0.1j)).real.sum(), start, ComplexCircle(), constraints=arcs)
    assert alone.fun != -1 and alone.status == Status.INFEASIBLE
    result = minimize(lambda x: -(x * np.exp(0.1j)).real.sum(), start, ComplexCircle(), constraints=arcs, starts=8)
    edge = scipy.optimize.brentq(lambda t: np.cos(3 * t) - np.cos(t) / 2 - 0.9, 1.5, 2.1)
    assert result.success
    assert result.fun.item() == pytest.approx(-np.cos(edge - 0.1))


@pytest.mark.parametrize("where", ["args", "closure"])
def test_two_batch_axes_in_numpy(where):
    target, radius = draw(2, 3, 4).numpy(force=True), np.array([[0.1], [0.2]])
    data = torch.as_tensor(target, device="cpu")
    ball = NonlinearConstraint(lambda x, *_: energy(x), -np.inf, radius**2)
    cost, args = (lambda x, a: energy(x - a), (target,)) if where == "args" else (lambda x: energy(x - data.to(x)), ())
    result = minimize(cost, np.ones_like(target), FLAT, args=args, constraints=ball)
    lengths = np.linalg.norm(target, axis=-1)
    np.testing.assert_allclose(result.x, target * (radius / lengths)[..., None], atol=1e-8)
    np.testing.assert_allclose(result.multipliers[0], lengths / radius - 1, rtol=1e-6)


@pytest.mark.parametrize("method", ["lbfgs", "trust-regions"])
def test_derivatives_by_hand(method):
    target = draw(4)
    result = minimize(
        lambda x: energy(x - target).detach(),
        draw(4, seed=1),
        FLAT,
        grad=lambda x: 2 * (x - target).detach(),
        hessp=lambda x, u: 2 * u,
        constraints=NonlinearConstraint(energy, -np.inf, 0.01),
        method=method,
    )
    torch.testing.assert_close(result.x, 0.1 * target / target.norm())


@pytest.mark.parametrize(
    ("constraint", "error", "words"),
    [
        ({"type": "ineq", "fun": energy}, TypeError, "must be a scipy.optimize.NonlinearConstraint"),
        (NonlinearConstraint(lambda x: x, 0, 1), TypeError, "must be real.*view_as_real"),
        (NonlinearConstraint(lambda x: energy(x) > 1, 0, 1), TypeError, "leave comparing to lb and ub"),
        (NonlinearConstraint(lambda x: [energy(x)], 0, 1), TypeError, "one torch tensor"),
        (NonlinearConstraint(lambda x: energy(x).detach(), 0, 1), TypeError, "does not depend on the point"),
        (NonlinearConstraint(lambda x: energy(x).sum(), 0, 1), ValueError, r"the batch has \(2,\)"),
        (NonlinearConstraint(lambda x: x.real, np.zeros(2), 1), ValueError, "does not broadcast"),
        (NonlinearConstraint(energy, 2, 1), ValueError, "No number lies between"),
        (NonlinearConstraint(energy, np.nan, 1), ValueError, "No number lies between"),
        (NonlinearConstraint(energy, np.inf, np.inf), ValueError, "No number lies between"),
        (NonlinearConstraint(energy, None, 1), TypeError, "pass -np.inf"),
        (NonlinearConstraint(energy, 1j, 1j), TypeError, "lb of constraints.0. must be real"),
        (NonlinearConstraint(energy, 0, 1, keep_feasible=True), ValueError, "keep_feasible"),
    ],
)
def test_bad_constraints(constraint, error, words):
    with pytest.raises(error, match=words):
        minimize(energy, draw(2, 3), FLAT, constraints=constraint)


def test_a_constraint_that_couples_the_problems_is_refused():
    shared = NonlinearConstraint(lambda x: energy(x) + energy(x).sum(), 1, np.inf)
    with pytest.raises(ValueError, match="depends on the point of another"):
        minimize(energy, draw(3, 2), FLAT, constraints=shared)
