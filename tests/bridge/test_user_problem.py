"""The cross-check of a pymanopt Problem, of derivatives by hand, of a user's manifold, and of a user's solver."""

import numpy as np
import pymanopt
import pytest
import torch
from pymanopt import manifolds as theirs
from scipy.optimize import minimize as scipy_minimize

import mcnn_bridge as mcnn
from comparisons import pymanopt_programs as programs
from mcnn_bridge.bridge import build_problem, load_reports, save_reports
from tests.bridge.foreign import MANIFOLDS, name, nearest_point
from tests.support import close, energy, normal

pytestmark = pytest.mark.cpu_only


@pytest.fixture(autouse=True)
def few_solvers(monkeypatch, request):
    """The optimizers take most of the time, and one test has them all."""
    kept = ("minimize lbfgs", "minimize trust-regions", "SteepestDescent", "ConjugateGradient", "TrustRegions")
    few = [each for each in mcnn.bridge.solvers.SOLVERS if each.name in kept]
    for module in () if "backend" in request.fixturenames else ("crosschecking", "user_problem"):
        monkeypatch.setattr(f"mcnn_bridge.bridge.{module}.SOLVERS", few)


def runs(report):
    return {run.solver: run for run in report.runs}


@pytest.mark.parametrize("backend", ["numpy", "pytorch"])
def test_a_problem_with_every_solver(backend):
    program = programs.complex_subspace(np.random.default_rng(0), 5)
    report = mcnn.crosscheck(programs.as_problem(program, backend))
    assert report.agree and all(run.outcome == "agrees" and run.distance < 1e-2 for run in report.runs), report
    close(report.optimum, program.optimum, 1e-10)
    assert ("its euclidean_hessian" in report.shared) == (backend == "numpy") and "geometry" not in str(report)


@pytest.mark.parametrize("manifold", MANIFOLDS, ids=name)
def test_every_manifold_agrees(manifold):
    cost, _, start = nearest_point(manifold)
    report = mcnn.crosscheck(pymanopt.Problem(manifold, cost), start)
    assert report.agree and abs(report.optimum) < 1e-10 and runs(report)["minimize lbfgs"].outcome == "agrees", report


def test_the_unitary_group_is_exposed_and_named(tmp_path):
    a, b = programs.normal(np.random.default_rng(0), 2, 8, 3)
    program = programs.Program(theirs.UnitaryGroup(3), lambda xp, x: programs.energy(xp, a @ x - b), ())
    report = mcnn.crosscheck(programs.as_problem(program, "autograd"))
    assert "projection of pymanopt's UnitaryGroup is wrong" in report.faults[0] and report.gradient_error > 0.1
    close(report.optimum, programs.energy(np, a) + programs.energy(np, b) - 2 * np.linalg.norm(a.conj().T @ b, "nuc"))
    assert runs(report)["minimize lbfgs"].converged and not runs(report)["ConjugateGradient"].converged
    save_reports([report], tmp_path / "r.json")
    assert load_reports(tmp_path / "r.json") == [report]
    sound = program._replace(manifold=mcnn.to_pymanopt(mcnn.ComplexStiefel(), (3, 3)))
    assert mcnn.crosscheck(programs.as_problem(sound, "autograd")).agree


@pytest.mark.parametrize(("part", "words"), [("gradient", "gradient is wrong"), ("hessian", "Hessian is wrong")])
def test_a_problem_s_wrong_derivative_is_named(part, words):
    program = programs.eigenvector(np.random.default_rng(0), 5)
    halved = program._replace(**{part: lambda *arrays: getattr(program, part)(*arrays) / 2})
    (fault,) = mcnn.crosscheck(programs.as_problem(halved, "numpy")).faults
    assert words in fault and "half of the right one" in fault


def test_a_missing_hessian_and_a_wrapped_geometry_are_stated():
    manifold, target = theirs.Oblique(3, 2), np.random.normal(size=(3, 2))
    declare = pymanopt.function.numpy(manifold)
    cost, gradient = declare(lambda x: -(x * target).sum()), declare(lambda x: -target)
    report = mcnn.crosscheck(pymanopt.Problem(manifold, cost, euclidean_gradient=gradient))
    assert report.agree and "no Hessian" in str(report) and "geometry of from_pymanopt(Oblique)" in str(report)


@pytest.mark.parametrize("kind", [np.asarray, torch.as_tensor], ids=["numpy", "torch"])
def test_grad_and_hessp(kind):
    a, x0, calls = kind(programs.covariance(normal(4, 6).numpy())), kind(normal(4).numpy()), []

    def check(factor):
        def hessp(x, u):
            calls.append(1)
            return factor * a @ u

        options = {"grad": lambda x: 2 * a @ x, "hessp": hessp if factor else None}
        return mcnn.crosscheck(lambda x: (x.conj() @ (a @ x)).real, x0, mcnn.ComplexSphere(1), **options)

    report = check(2)
    assert report.agree and "its Hessian by hand" in report.shared and calls
    close(report.optimum, np.linalg.eigvalsh(a)[0], 1e-10)
    assert "Hessian is wrong" in str(check(3).faults)
    report = check(None)
    assert report.agree and ("differences" in str(report)) == (kind is np.asarray)


class ZeroMean(mcnn.EmbeddedManifold):
    ndim = 1

    def _projx(self, x):
        return x - x.mean(-1, keepdim=True)

    def _proju(self, x, u):
        return self._projx(u)


def test_a_manifold_of_the_user_s_is_shared_and_checked():
    class Narrow(ZeroMean):
        def _proju(self, x, u):
            return self._projx(u.real + 0j)

    target = normal(4)
    report = mcnn.crosscheck(lambda x: energy(x - target), normal(4), ZeroMean)
    assert report.agree and "the geometry of ZeroMean()" in report.shared
    close(report.optimum, 4 * target.mean().abs() ** 2, 1e-10)
    assert "Narrow() has a wrong projection" in str(mcnn.crosscheck(lambda x: energy(x - target), normal(4), Narrow))


def test_solvers_are_judged_like_the_others():
    target = normal(4)

    def fails(cost, x0):
        raise ArithmeticError("lost")

    solvers = {
        "exact": lambda cost, x0: target.sgn().numpy(),
        "single": lambda cost, x0: target.sgn().to(torch.complex64),
        "descends": lambda cost, x0: mcnn.minimize(cost, x0, cost.manifold).x,
        "idle": lambda cost, x0: x0.mul_(1j),
        "cheats": lambda cost, x0: target,
        "nan": lambda cost, x0: x0 * np.nan,
        "fails": fails,
    }
    report = mcnn.crosscheck(lambda x: energy(x - target), normal(4), mcnn.ComplexCircle, solvers=solvers)
    outcomes = [runs(report)[each].outcome for each in solvers]
    assert outcomes == [*["agrees"] * 3, "not converged", "infeasible", "not converged", "not converged"]
    assert len(report.faults) == 4 and "fails: raised ArithmeticError('lost')" in report.faults
    close(report.optimum, energy(target - target.sgn()), 1e-10)
    assert runs(report)["descends"].iterations > 5 and runs(report)["exact"].iterations == 0


def test_a_solver_gets_arrays_where_the_user_has_them():
    target = np.array([1.0, 2])
    solvers = {"BFGS": lambda cost, x0: scipy_minimize(cost, x0).x}
    manifold = theirs.Euclidean(2)
    problem = pymanopt.Problem(manifold, pymanopt.function.autograd(manifold)(lambda x: ((x - target) ** 2).sum()))
    ours = lambda x: (x - torch.tensor(target)).square().sum(), np.zeros(2), mcnn.from_pymanopt(manifold)
    for arguments in ([problem], ours):
        assert runs(mcnn.crosscheck(*arguments, solvers=solvers))["BFGS"].outcome == "agrees"


@pytest.mark.parametrize("case", ["singular-pair", "peak-limited", "worst-fit"])
def test_a_solver_on_the_catalogue(case):
    def solve(cost, x0):
        function = mcnn.minimax if cost(x0).dim() else mcnn.minimize
        return function(cost, x0, cost.manifold, constraints=cost.constraints).x

    report = mcnn.crosscheck(build_problem(case, 4), solvers={"mine": solve, "idle": lambda cost, x0: x0})
    assert runs(report)["mine"].converged and [fault.split(":")[0] for fault in report.faults] == ["idle"]


def test_refusals():
    arguments = lambda x: x.real.sum(), normal(3), mcnn.ComplexCircle
    with pytest.raises(ValueError, match="'short' returned"):
        mcnn.crosscheck(*arguments, solvers={"short": lambda cost, x0: x0[:2]})
    with pytest.raises(ValueError, match="one line"):
        mcnn.crosscheck(*arguments, solvers={"a\nb": min})
    with pytest.raises(TypeError, match="needs x0 and manifold"):
        mcnn.crosscheck(arguments[0])
    with pytest.raises(TypeError, match="its own grad"):
        mcnn.crosscheck(build_problem("takagi", 3), grad=True)


def quotient_on(manifold, **derivatives):
    a = np.diag([1.0, 2, 3, 4])
    declared = {name: pymanopt.function.numpy(manifold)(each) for name, each in derivatives.items()}
    return pymanopt.Problem(manifold, pymanopt.function.autograd(manifold)(lambda x: x @ a @ x), **declared)


def test_a_subclass_s_own_operations_are_checked():
    class Flat(theirs.Sphere):
        def weingarten(self, point, tangent_vector, normal_vector):
            return 0 * tangent_vector

    class Drifting(theirs.Sphere):
        def transport(self, point_a, point_b, vector):
            return vector + point_b

    class Unbent(mcnn.ComplexSphere):
        def hessian_map(self, x, egrad):
            return lambda u, ehess: self.proju(x, ehess)

    assert "Hessian is wrong" in mcnn.crosscheck(quotient_on(Flat(4))).faults[0]
    assert "wrong transport" in mcnn.crosscheck(quotient_on(Drifting(4))).faults[0]
    assert "wrong Hessian" in mcnn.crosscheck(lambda x: x[0].real, normal(3), Unbent(1)).faults[0]


def test_a_riemannian_hessian_that_is_not_projected():
    a = np.diag([1.0, 2, 3, 4])
    problem = quotient_on(theirs.Sphere(4), riemannian_hessian=lambda x, u: 2 * (a @ u - (x @ a @ x) * u))
    assert "riemannian_hessian gives a vector that is not tangent" in mcnn.crosscheck(problem).faults[0]


def test_a_product_of_one_factor():
    assert mcnn.crosscheck(quotient_on(theirs.Product([theirs.Sphere(4)]))).agree


def test_an_answer_at_which_the_cost_fails_loses_no_table():
    solvers = {"zero": lambda cost, x0: 0 * x0}
    assert mcnn.crosscheck(build_problem("covariance-fit", 3), solvers=solvers).faults == ["zero: infeasible"]
    manifold = theirs.Positive(2, 2)
    problem = pymanopt.Problem(manifold, nearest_point(manifold)[0])
    assert mcnn.crosscheck(problem, solvers=solvers).faults == ["zero: left the manifold"]
