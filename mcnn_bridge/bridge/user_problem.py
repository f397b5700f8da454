"""A user's pymanopt Problem in the cross-check. pymanopt solves it as it is, and sound geometry judges all answers."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymanopt

from .foreign import Translation, Wrapped, projection_fault
from .foreign.probing import provides, seeded
from .problem import Points, Problem
from .solvers import SOLVERS, Classical, Scales, Solver, Trace, visits
from .user_cost import from_cost
from .user_solver import UserSolver, UserSolvers, user_solvers


def from_problem(original: pymanopt.Problem, x0: Any, solvers: UserSolvers | None) -> tuple[Problem, list[Solver]]:
    translation = Translation(original)
    own = user_solvers(solvers, functools.partial(_UserSolver, translation=translation))
    if x0 is None:
        with seeded():
            x0 = original.manifold.random_point()
    options = translation.arguments(second_order=True)
    problem = from_cost(translation.value_and_gradient, translation.hold(x0), translation.manifolds, (), **options)
    for judge, factor in zip(problem.reference.manifold.manifolds, translation.factors, strict=True):
        if hasattr(factor, "matrix"):
            judge.matrix = factor.matrix
    runnable, factors = translation.runnable(), [factor.original for factor in translation.factors]

    def gradient(points: Points) -> Any:
        point = translation.release(points)
        egrads = translation.covectors(points, point, runnable.riemannian_gradient(point))
        return problem.reference.manifold.euclidean_to_riemannian_gradient(points, egrads)

    faults = [
        f"{fault}; use to_pymanopt({factor.manifold!r}, {x.shape})"
        for factor, x in zip(translation.factors, problem.start, strict=True)
        if not isinstance(factor.manifold, Wrapped) and (fault := projection_fault(factor.original))
    ]
    with seeded():
        somewhere = translation.hold(original.manifold.random_point())
    faults += [f"{name} gives a vector that is not tangent; project it" for name in translation.not_tangent(somewhere)]
    possible = {
        "ConjugateGradient": all(provides(each, "transport") for each in factors),
        "TrustRegions": _runs_trust_regions(translation, runnable, translation.release(problem.start)),
    }
    problem = dataclasses.replace(
        problem,
        name=getattr(original._original_cost._original_function, "__name__", "cost").replace("<lambda>", "cost"),
        place=" × ".join(map(str, factors)),
        peer_gradient=gradient,
        checks_hessian=possible["TrustRegions"],
        shared=[*_shared(translation), *(each for each in problem.shared if each.startswith("the geometry"))],
        faults=list(dict.fromkeys([*faults, *problem.faults])),
    )
    others = [
        _Classical(each.family, each.name, translation, runnable) if isinstance(each, Classical) else each
        for each in SOLVERS
        if possible.get(each.name, True)
    ]
    return problem, [*own, *others]


def _shared(translation: Translation) -> list[str]:
    def source(order: str) -> str:
        given = [name for name in translation.given if name.endswith(order)]
        return f"its {given[0]}" if given else f"its {order} from {translation.backend_name}"

    hessian = source("hessian") if translation.has_hessian else "no Hessian, so our trust regions use differences"
    return ["the cost", source("gradient"), *["the preconditioner"] * translation.is_preconditioned, hessian]


def _runs_trust_regions(translation: Translation, problem: pymanopt.Problem, point: Any) -> bool:
    if not translation.has_hessian:
        return False
    try:
        problem.riemannian_hessian(point, problem.riemannian_gradient(point))
    except NotImplementedError:
        return False
    return True


@dataclass(frozen=True)
class _Classical(Solver):
    translation: Translation
    original: pymanopt.Problem

    def solve(self, problem: Problem, scales: Scales) -> Trace:
        visited = visits(self.name, self.original, self.translation.release(problem.start), scales.gtol)
        return Trace(self.translation.hold(visited[-1][0]), [value for _, value in visited])


@dataclass(frozen=True)
class _UserSolver(UserSolver):
    """It gets the problem's cost and points as pymanopt has them."""

    translation: Translation

    def arguments(self, problem: Problem) -> tuple[Any, Any]:
        original = self.translation.problem

        def cost(*arguments: Any) -> Any:
            cost.calls += 1  # type: ignore[attr-defined]
            return original.cost(list(arguments) if arguments[1:] else arguments[0])

        vars(cost).update(calls=0, manifold=original.manifold, constraints=[])
        return cost, self.translation.release([x.copy() for x in problem.start])

    def read(self, problem: Problem, answer: Any) -> Points:
        return self.translation.hold(answer) if _is_finite(answer) else [x * np.nan for x in problem.start]


def _is_finite(point: Any) -> bool:
    return all(map(_is_finite, point)) if isinstance(point, tuple | list) else bool(np.isfinite(point).all())
