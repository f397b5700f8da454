"""The cross-check passes what is right, and reports each kind of fault."""

import collections
import dataclasses
import json
import math

import numpy as np
import pytest

import mcnn_bridge as mcnn
from mcnn_bridge._kernels import Frames
from mcnn_bridge.bridge import CATALOGUE, Outcome, build_problem, compare, load_reports, save_reports
from mcnn_bridge.bridge.recipe import Recipe, from_recipe
from mcnn_bridge.bridge.solvers import SOLVERS, Solver, Trace

pytestmark = pytest.mark.cpu_only
FEW = [each for each in SOLVERS if each.name in ("ManifoldSGD", "TrustRegions")]


@dataclasses.dataclass(frozen=True)
class Answers(Solver):
    point: complex

    def solve(self, problem, scales):
        points = [np.array([self.point])]
        return Trace(points, [problem.value(points)])


def outcomes(report):
    return {run.solver: run.outcome for run in report.runs}


@pytest.mark.parametrize("name", CATALOGUE)
@pytest.mark.sweep
def test_every_solver_agrees(name):
    report = compare(problem := build_problem(name, size=7, seed=3))
    peers, feasible = ({"scipy"}, 1e-8) if problem.terms else ({"geoopt", "pymanopt"}, 1e-13)
    assert report.agree, report
    assert {run.family for run in report.runs} == {"mcnn_bridge", *peers}
    for run in report.runs:
        assert abs(run.gap) <= run.tolerance and run.distance < 1e-3 and run.constraint_error < feasible, run


def test_each_manifold_has_two_problems():
    counts = collections.Counter(type(build_problem(name).manifolds[0]) for name in CATALOGUE)
    assert len(counts) >= 5 and min(counts.values()) >= 2


@pytest.mark.parametrize(
    ("name", "kind", "method", "fault"),
    [
        ("procrustes", mcnn.ComplexStiefel, "_proju", lambda self, x, u: u - x @ (x.mT @ u + u.mT @ x) / 2),
        ("procrustes", mcnn.ComplexStiefel, "_proju", lambda self, x, u: u - x @ x.mH @ u),
        ("invariant-subspace", mcnn.ComplexStiefel, "_projx", lambda self, x: x / x.norm(dim=0)),
        ("phase-alignment", mcnn.ComplexCircle, "_proju", lambda self, x, u: u - (x * u).real * x),
        ("least-squares", mcnn.ComplexEuclid, "_proju", lambda self, x, u: u.conj()),
        ("procrustes", mcnn.ComplexStiefel, "cpu_kernel", lambda self, shape: Frames(*shape[-2:], span=True)),
    ],
    ids=[
        "dropped conjugate",
        "wrong projection",
        "wrong retraction",
        "circle conjugate",
        "conjugate gradient",
        "kernel",
    ],
)
def test_a_fault_in_the_geometry_is_reported(monkeypatch, name, kind, method, fault):
    problem = build_problem(name, size=6)
    # A kernel would stand in for the definition.
    monkeypatch.setattr(kind, "cpu_kernel", lambda self, shape: None)
    monkeypatch.setattr(kind, method, fault)
    report = compare(problem, FEW)
    assert not report.agree
    assert "DISAGREE" in str(report)


def test_a_dropped_conjugate_in_the_cost_is_reported():
    problem = build_problem("procrustes", size=4)
    report = compare(dataclasses.replace(problem, cost=lambda x: problem.cost(x.conj())), FEW)
    assert outcomes(report)["ManifoldSGD"] == Outcome.DISAGREES


@pytest.mark.parametrize("factor", [1 + 1e-7, 1 - 1e-7])
def test_a_closed_form_that_is_slightly_off_is_reported(factor):
    problem = build_problem("procrustes", size=4)
    assert not compare(dataclasses.replace(problem, optimum=problem.optimum * factor), FEW).agree


def two_wells():
    """−cos 2θ − cos θ / 2: the minimum at 0, a higher one at π, maxima between."""
    recipe = Recipe(lambda xp, z: -xp.sum(xp.real(z * z + z / 2)), (), [(mcnn.ComplexCircle(), (1,))], -1.5)
    answers = {
        "best": 1,
        "other": -1,
        "short": np.exp(0.1j),
        "top": np.exp(1j * np.arccos(-1 / 8)),
        "off": 1.1,
        "lost": math.nan,
    }
    solvers = [Answers("mcnn_bridge", name, complex(point)) for name, point in answers.items()]
    return compare(from_recipe("two wells", recipe, seed=0), [*solvers, FEW[-1]])


def test_another_minimum_is_told_from_a_failure_to_converge():
    found = outcomes(two_wells())
    assert [found[name] for name in ("best", "other", "off")] == ["agrees", "other local minimum", "infeasible"]
    assert found["short"] == found["top"] == found["lost"] == "not converged"


@pytest.mark.parametrize(
    ("name", "symmetry"),
    [("dominant-eigenvector", "global phase"), ("invariant-subspace", "mixing of columns"), ("procrustes", "none")],
)
def test_symmetries_are_found(name, symmetry):
    assert compare(build_problem(name, size=6), FEW).symmetry == symmetry


def test_reports_go_through_strict_json(tmp_path):
    report, path = two_wells(), tmp_path / "report.json"
    save_reports([report], path)
    assert json.loads(path.read_text(), parse_constant=pytest.fail)["agree"] is False
    assert str(load_reports(path)[0]) == str(report)
    path.write_text('{"format": 2}')
    with pytest.raises(ValueError, match="upgrade"):
        load_reports(path)
