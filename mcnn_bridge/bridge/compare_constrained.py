"""Solve a problem with constraints or several costs by our methods and by SciPy, and judge the answers in NumPy."""

import functools
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from scipy.optimize import NonlinearConstraint

from ..solvers import minimax
from .judging import Measures, Standard
from .problem import Points, Problem
from .report import Run
from .solvers import Trace
from .sqp import Chart, solve_by_slsqp
from .symmetry import distance

# Steepest descent and Barzilai–Borwein are too slow for the stiff merit of many active terms.
METHODS = ("lbfgs", "conjugate-gradient", "trust-regions")
# A constraint that is met to 1e-9 moves the cost at first order, where a gradient of that size moves it at second.
_TOLERANCE, _FEASIBLE = 1e-7, 1e-8


def constrained_runs(
    problem: Problem, own: Sequence[Any], symmetries: list[str], finished: Callable[[], object]
) -> tuple[float, list[Run]]:
    """The least cost, and the run of each solver: the user's `own`, ours, and SLSQP."""
    terms = problem.terms
    assert terms is not None
    function = "minimax" if terms.costs > 1 else "minimize"
    solvers = [
        *((each.family, each.name, each.solve, each.tolerance) for each in own),
        *(("mcnn_bridge", f"{function} {m}", functools.partial(_solve, method=m), _TOLERANCE) for m in METHODS),
        ("scipy", "SLSQP", lambda problem: solve_by_slsqp(problem, problem.start), _TOLERANCE),
    ]
    traces, seconds = [], []
    for _, _, solve, _ in solvers:
        start = time.perf_counter()
        with torch.enable_grad():
            traces.append(solve(problem))
        seconds.append(time.perf_counter() - start)
        finished()

    def violation(points: Points) -> float:
        known = all(np.isfinite(x).all() for x in points)
        return max(problem.violation(points), Chart(problem, points).violation()) if known else math.nan

    def polished(points: Points) -> float:
        """The cost that SLSQP reaches from near `points`. The nudge dislodges a saddle."""
        chart = Chart(problem, points)
        near = chart.point(1e-3 * np.random.default_rng(0).normal(size=len(chart.origin)) / len(chart.origin) ** 0.5)
        end = solve_by_slsqp(problem, near).points
        return terms.largest_cost(end) if violation(end) < _FEASIBLE else math.inf

    errors = [violation(trace.points) for trace in traces]
    sound = [trace.points for trace, error in zip(traces, errors, strict=True) if error < _FEASIBLE]
    best = min(sound, key=terms.largest_cost, default=problem.start)
    least = problem.optimum
    if least is None:
        least = min(terms.largest_cost(best), polished(best)) if sound else math.nan
    # Where the least cost is near zero, gaps are relative to its change over the size of the point, or its fall.
    span = max(Chart(problem, best).spans[: terms.costs].max(), 1e-3 * (terms.largest_cost(problem.start) - least))
    unit = max(abs(least), span / 10)

    def improvement(trace: Trace) -> float:
        return abs(terms.largest_cost(trace.points) - polished(trace.points))

    def measures(points: Points, error: float) -> Measures:
        cost = math.nan if math.isnan(error) else terms.largest_cost(points)
        if not math.isfinite(cost + error):
            return Measures(cost, error, math.nan, math.nan)
        return Measures(cost, error, distance(problem, points, best, symmetries), Chart(problem, points).grad_norm())

    standard = Standard(least, unit, _FEASIBLE, False, improvement)
    return least, [
        standard.judge(family, name, tolerance, trace, elapsed, measures(trace.points, error))
        for (family, name, _, tolerance), trace, error, elapsed in zip(solvers, traces, errors, seconds, strict=True)
    ]


def _solve(problem: Problem, method: str) -> Trace:
    terms = problem.terms
    assert terms is not None
    bounds = NonlinearConstraint(lambda *x: terms.function(*x)[terms.costs :], terms.lower, terms.upper)
    result = minimax(
        lambda *x: terms.function(*x)[: terms.costs],
        tuple(problem.tensors(problem.start)),
        problem.manifolds,
        constraints=[bounds] if len(terms.lower) else [],
        method=method,
    )
    return Trace([x.numpy(force=True) for x in result.x], result.history.tolist(), result.success)
