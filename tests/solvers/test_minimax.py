"""`minimax`, against duality, the Welch bound, the Tammes problem and Chebyshev's polynomials."""

import math

import numpy as np
import pytest
import torch
from scipy.optimize import NonlinearConstraint

from comparisons import constrained_problems as known
from mcnn_bridge import ComplexCircle, ComplexEuclid, ComplexSphere, minimax
from tests.solvers.seeded import draw


def squared(z):
    return known.squared(torch, z)


@pytest.mark.usefixtures("branches")
def test_max_min_sinr(dtype):
    channel, noise = known.cell(np.random.default_rng(1), 4)
    data, start = torch.as_tensor(channel).to(dtype), draw(4, 6, 4).to(dtype)
    result = minimax(lambda w, h: -known.sinr(torch, w, h, noise), start, ComplexSphere(), args=(data,))
    assert result.success.all()
    expected = torch.as_tensor(known.max_min_sinr_by_duality(channel, noise, 1))
    torch.testing.assert_close(-result.fun.double(), expected, rtol=1e-3 if dtype == torch.complex64 else 1e-7, atol=0)
    torch.testing.assert_close(result.weights.sum(1), torch.ones_like(result.fun))


def test_peak_sidelobe_of_a_long_code():
    result = minimax(known.sidelobes, known.frank_code(400), ComplexCircle(), max_iter=1500)
    code = result.x.numpy(force=True)
    peak = abs(np.correlate(code, code, "full")[400:]).max()
    assert peak < 1.712
    assert result.fun.item() == pytest.approx(peak**2)


@pytest.mark.parametrize(("count", "dimension"), [(4, 2), (7, 3), (6, 3), (8, 4)])
def test_equiangular_lines_reach_the_welch_bound(count, dimension):
    result = minimax(known.overlaps, draw(1, count, dimension), ComplexSphere(ndim=1), starts=3)
    assert result.success
    assert result.fun.sqrt().item() == pytest.approx(known.welch_bound(count, dimension), abs=1e-8)


@pytest.mark.parametrize(("count", "starts"), [(5, 1), (8, 3), (13, 60)])
def test_lines_in_the_plane_solve_the_tammes_problem(count, starts):
    result = minimax(known.overlaps, draw(1, count, 2), ComplexSphere(ndim=1), starts=starts)
    assert result.success
    assert result.fun.sqrt().item() == pytest.approx(math.cos(math.radians(known.TAMMES[count]) / 2), abs=1e-8)


@pytest.mark.parametrize("unit", [1, 1e-18, 1e12])
def test_the_monic_polynomial_that_is_least_on_an_interval(unit):
    """It is Chebyshev's, with a peak of 2⁻³, which it reaches at five of these points."""
    points = torch.cos(torch.arange(41).double() * math.pi / 40)
    powers = torch.vander(points, 4).cdouble()
    result = minimax(lambda c: unit * squared(points**4 + powers @ c), draw(4), ComplexEuclid())
    assert result.success
    assert result.fun.item() == pytest.approx(unit / 64, rel=1e-7)
    assert result.weights.nonzero()[:, 0].tolist() == [0, 10, 20, 30, 40]


@pytest.mark.parametrize("method", ["lbfgs", "trust-regions"])
def test_the_least_circle_around_points_with_a_constraint(method):
    points = torch.tensor([1, -1, 0.5j, 0.1]).cdouble()
    raised = NonlinearConstraint(lambda z: z.imag, 2, np.inf)
    result = minimax(lambda z: squared(z - points), draw(1), ComplexEuclid(), constraints=raised, method=method)
    assert result.success
    torch.testing.assert_close(result.x, torch.tensor([2j]).cdouble())
    torch.testing.assert_close(result.weights, torch.tensor([0.5, 0.5, 0, 0]).double())
    torch.testing.assert_close(result.multipliers[0], torch.tensor([-4.0]).double())


@pytest.mark.parametrize("copies", [1, 3])
def test_one_cost_and_repeated_costs(copies):
    result = minimax(lambda z: (1 + squared(z - 2j)).expand(copies), draw(1), ComplexEuclid())
    assert result.success
    torch.testing.assert_close(result.x, torch.tensor([2j]).cdouble())


def test_the_gradient_of_each_cost_by_hand():
    points = torch.tensor([[1, -1, 3j], [2, 4, 3]]).cdouble()
    result = minimax(
        lambda z, p: squared(z - p).detach(),
        draw(2, 1),
        ComplexEuclid(),
        args=(points,),
        grad=lambda z, p: 2 * (z - p)[..., None],
    )
    torch.testing.assert_close(result.x, torch.tensor([[4j / 3], [3]], dtype=torch.complex128))


def test_bad_costs():
    with pytest.raises(ValueError, match="without taking their max"):
        minimax(lambda z: squared(z).max(), draw(3), ComplexCircle())
    with pytest.raises(TypeError, match="must be real"):
        minimax(lambda z: z, draw(3), ComplexCircle())
    with pytest.raises(TypeError, match="no hessp"):
        minimax(squared, draw(3), ComplexCircle(), hessp=lambda z, u: u)


def test_a_run_that_is_cut_short_ends_no_higher_than_it_began():
    """The first rounds level the costs softly, which raises the largest from so good a start."""
    start = minimax(known.overlaps, draw(10, 2), ComplexSphere(ndim=1))
    again = minimax(known.overlaps, start.x, ComplexSphere(ndim=1), max_iter=10)
    assert not again.success
    assert again.fun <= start.fun + 1e-14
    torch.testing.assert_close(again.fun, known.overlaps(again.x).max())


@pytest.mark.parametrize(
    ("offset", "unit", "mask"), [(0, 1e-12, -1e9), (0, 1, -1e300), (0, 1, -math.inf), (5e6, 1, -1)]
)
def test_the_least_circle_with_a_masked_point_or_far_away(offset, unit, mask):
    points, padding = offset + torch.tensor([0, 10, 5 + 1j, 1 + 1j, 99]).cdouble(), torch.arange(5) == 4
    result = minimax(lambda z: (unit * squared(z - points)).masked_fill(padding, mask), points[3:4], ComplexEuclid())
    assert result.success
    assert result.fun.item() / unit == pytest.approx(25, rel=2e-5)


def test_a_very_high_sinr_in_decibels():
    """Its multipliers settle in the middle of a round, which must still end in a final status."""
    rng = np.random.default_rng(0)
    (channels, noise), start = known.cell(rng, 50), torch.as_tensor(known.normal(rng, 50, 6, 4)[46])
    result = minimax(
        lambda w, h: -known.sinr(torch, w, h, noise / 1e4).log10(), start, ComplexSphere(), args=(channels[46],)
    )
    assert result.status >= 0
    assert 10 ** -result.fun.item() == pytest.approx(known.max_min_sinr_by_duality(channels[46], noise, 1e4), rel=1e-7)
