"""Solve one problem with every solver, and judge the answers on the NumPy side."""

import math
import time
from collections.abc import Callable, Sequence

import numpy as np
import torch

from ..diagnostics import check_gradient, check_hessian
from ..manifolds import adapt
from .compare_constrained import constrained_runs
from .judging import Measures, Standard
from .problem import Points, Problem, measured
from .report import USER, Report, Run
from .solvers import SOLVERS, Scales, Solver, Trace, solve_classically
from .symmetry import distance, find_symmetries

_FEASIBLE = 1e-10
# Solvers stop at this share of the first gradient norm. The gap then is about its square.
_STOP = 1e-7


def compare(
    problem: Problem,
    solvers: Sequence[Solver] = SOLVERS,
    *,
    strict: bool = True,
    finished: Callable[[], object] = lambda: None,
) -> Report:
    """The report on `problem`. If `strict`, each torch solver must converge. `finished` is called after each.

    A problem with constraints or several costs has solvers of its own in place of all but the user's: ours,
    and SciPy's SLSQP.
    """
    probe = _nudged(problem, problem.start, 0.1)
    symmetries = find_symmetries(problem, probe)
    differences = check_gradient(problem.cost, tuple(problem.tensors(probe)), problem.manifolds)
    if problem.terms is None:
        least, runs = _runs(problem, solvers, probe, symmetries, finished)
    else:
        least, runs = constrained_runs(problem, [c for c in solvers if c.family == USER], symmetries, finished)
    return Report(
        problem.name,
        manifold=problem.place
        or " × ".join(f"{m!r} {point.shape}" for m, point in zip(problem.manifolds, problem.start, strict=True)),
        seed=problem.seed,
        optimum=least,
        closed_form=problem.optimum is not None,
        symmetry=", ".join(symmetries),
        gradient_error=_gradient_error(problem, probe),
        gradient_fault=None if differences.ok else differences.message,
        strict=strict,
        runs=sorted(runs, key=lambda run: run.family == USER),
        shared=list(problem.shared),
        part_faults=[*problem.faults, *(_hessian_faults(problem, probe) if differences.ok else [])],
    )


def _hessian_faults(problem: Problem, points: Points) -> list[str]:
    """Trust regions converge with a wrong Hessian too, only slowly."""
    options = problem.arguments(points)
    if problem.faults or not problem.checks_hessian or options.get("hessp") is None:
        return []
    cost, x, manifold, _ = (options.pop(name) for name in ("cost", "x0", "manifold", "preconditioner"))
    report = check_hessian(cost, x, manifold, **options)
    # A pymanopt Problem's Hessian may be Riemannian, which the advice after these sentences does not fit.
    message = report.message.partition(" It should be")[0] if problem.peer_gradient else report.message
    return [] if report.ok else [message.replace("hessp is", "The Hessian is")]


def _runs(
    problem: Problem,
    solvers: Sequence[Solver],
    probe: Points,
    symmetries: list[str],
    finished: Callable[[], object],
) -> tuple[float, list[Run]]:
    """The least cost, and each solver's run."""
    gtol = _STOP * max(problem.grad_norm(problem.start), problem.grad_norm(probe))
    settled = _polished(problem, problem.start, gtol)
    curvature = max(_curvature(problem, problem.start), _curvature(problem, settled))
    entry = max(_entry_size(problem.start), _entry_size(settled))
    scales = Scales(gtol, curvature or 1.0, entry or 1.0)

    traces, seconds = [], []
    for solver in solvers:
        with torch.enable_grad():
            solver.warm_up(problem, scales)
            start = time.perf_counter()
            traces.append(solver.solve(problem, scales))
        seconds.append(time.perf_counter() - start)
        finished()

    sound = [trace.points for trace in traces if measured(problem.violation, trace.points) < _FEASIBLE]
    candidates = [points for points in sound if math.isfinite(measured(problem.value, points))]
    best = _polished(problem, min([settled, *candidates], key=problem.value), gtol)
    least = problem.value(best) if problem.optimum is None else problem.optimum
    # Where the least cost is near zero, gaps are relative to the fall in cost.
    fall = max(problem.value(problem.start), problem.value(probe)) - least
    unit = max(abs(least), 1e-3 * fall) or 1.0

    def improvement(trace: Trace) -> float:
        return problem.value(trace.points) - problem.value(_polished(problem, trace.points, gtol))

    def measures(trace: Trace) -> Measures:
        each = problem.value, problem.violation, lambda x: distance(problem, x, best, symmetries), problem.grad_norm
        return Measures(*(measured(function, trace.points) for function in each))

    standard = Standard(least, unit, _FEASIBLE, True, improvement)
    return least, [
        standard.judge(solver.family, solver.name, solver.tolerance, trace, elapsed, measures(trace))
        for solver, trace, elapsed in zip(solvers, traces, seconds, strict=True)
    ]


def _entry_size(points: Points) -> float:
    return float(np.sqrt(np.mean(np.concatenate([np.abs(point).ravel() ** 2 for point in points]))))


def _nudged(problem: Problem, points: Points, share: float) -> Points:
    """`points`, with each entry moved by about `share` of its size."""
    size = _entry_size(points) * math.sqrt(sum(point.size for point in points))
    # At the origin of a flat space, Newton's step is the only length there is.
    length = share * (size or problem.grad_norm(points) / (_curvature(problem, points) or math.inf) or 1.0)
    return problem.reference.manifold.retraction(points, problem.some_direction(points) * length)


def _polished(problem: Problem, points: Points, gtol: float) -> Points:
    """The local minimum that trust regions reach from near `points`. The nudge dislodges a saddle."""
    return solve_classically("TrustRegions", problem, _nudged(problem, points, 1e-3), gtol / 10).points


def _curvature(problem: Problem, points: Points) -> float:
    """The Hessian's largest eigenvalue in modulus, by power iteration."""
    vector, size = problem.some_direction(points), 0.0
    for _ in range(8):
        vector = problem.reference.riemannian_hessian(points, vector)
        size = float(problem.reference.manifold.norm(points, vector))
        if not size > 0:
            return 0.0
        vector = vector / size
    return size


def _gradient_error(problem: Problem, points: Points) -> float:
    """The relative difference between the two sides' Riemannian gradients."""
    tensors = [tensor.requires_grad_() for tensor in problem.tensors(points)]
    with torch.enable_grad():
        egrads = torch.autograd.grad(problem.cost(*tensors), tensors, materialize_grads=True)
    triples = zip(problem.manifolds, tensors, egrads, strict=True)
    ours = [adapt(manifold).egrad2rgrad(x.detach(), egrad).numpy(force=True) for manifold, x, egrad in triples]
    difference = (problem.peer_gradient or problem.reference.riemannian_gradient)(points) - ours
    return float(problem.reference.manifold.norm(points, difference)) / (problem.grad_norm(points) or 1.0)
