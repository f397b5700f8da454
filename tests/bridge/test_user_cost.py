import numpy as np
import pytest
import torch
from scipy.optimize import NonlinearConstraint

import mcnn_bridge as mcnn
from tests.support import array, close, energy, normal


def test_a_cost_that_closes_over_data_of_either_precision(dtype):
    a = normal(6, 4, dtype=dtype)
    report = mcnn.crosscheck(lambda x: -1e-9 * energy(x @ a.mH), torch.ones(4, dtype=dtype), mcnn.ComplexSphere(ndim=1))
    assert report.agree and report.symmetry == "global phase", report
    close(-1e9 * report.optimum, np.linalg.norm(array(a).astype(complex), 2) ** 2, 1e-10)
    assert "minimize lbfgs" in str(report) and "TrustRegions" in str(report)


def test_a_product_with_arguments():
    a = normal(4, 3)
    sphere = mcnn.ComplexSphere(ndim=1)
    report = mcnn.crosscheck(
        lambda u, v, a: -(u.conj() @ a @ v).real, (normal(4), normal(3)), (sphere, sphere), args=(a,)
    )
    assert report.agree and report.symmetry == "shared phase, the same phase", report
    assert max(run.distance for run in report.runs) < 1e-3


def test_a_detached_term_is_reported():
    target = normal(3)
    report = mcnn.crosscheck(
        lambda x: ((x - target).detach().conj() * (x - target)).real.sum(), normal(3), mcnn.ComplexCircle
    )
    assert not report.agree and "half of the right one" in str(report)


def test_a_batch_is_refused():
    with pytest.raises(ValueError, match="one problem"):
        mcnn.crosscheck(lambda x: x.real.sum(1), normal(3, 2), mcnn.ComplexCircle)


def test_a_tiny_answer_from_the_origin():
    target = 1e-9 * normal(3)
    report = mcnn.crosscheck(lambda z: 1e18 * energy(z - target), torch.zeros_like(target), mcnn.ComplexEuclid)
    assert report.agree and report.symmetry == "none"
    assert all(run.cost < 1e-7 for run in report.runs if run.converged)


def test_constraints_and_minimax_are_checked_against_scipy():
    points = torch.tensor([1, -1, 0.5j], dtype=torch.complex128)
    raised = NonlinearConstraint(lambda z: z.imag, 2, np.inf)
    problem = (lambda z: (z - points).abs().square(), normal(1), mcnn.ComplexEuclid())
    for constraints, least in (((), 1), (raised, 5)):
        report = mcnn.crosscheck(*problem, constraints=constraints, minimax=True)
        assert report.agree and "SLSQP" in str(report), report
        close(report.optimum, least, 1e-8)


def test_a_wrong_derivative_in_a_constraint_is_exposed():
    target = 3 * normal(3)
    ball = NonlinearConstraint(lambda x: (x.detach().conj() * x).real.sum() + x[0].real, -np.inf, 1)
    assert not mcnn.crosscheck(lambda x: energy(x - target), normal(3), mcnn.ComplexEuclid(), constraints=ball).agree


def test_an_infeasible_problem_is_no_agreement():
    beyond = NonlinearConstraint(lambda x: x[0].real, 2, np.inf)
    assert not mcnn.crosscheck(lambda x: x[1].real, normal(3), mcnn.ComplexCircle(), constraints=beyond).agree


def test_a_problem_too_large_for_slsqp_is_refused():
    with pytest.raises(ValueError, match="at most 600 real unknowns"):
        mcnn.crosscheck(lambda x: x.real, normal(301), mcnn.ComplexCircle(), minimax=True)


def test_an_equality_that_follows_from_the_others():
    a, rows = normal(4, 4), NonlinearConstraint(lambda x: x.abs().square().sum(-1), 0.5, 0.5)
    report = mcnn.crosscheck(lambda x: -energy(a @ x), normal(4, 2), mcnn.ComplexStiefel(), constraints=rows)
    assert report.agree, report
