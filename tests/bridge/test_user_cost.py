import numpy as np
import pytest
import torch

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
