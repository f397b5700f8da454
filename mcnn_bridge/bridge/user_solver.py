"""A researcher's own solver, as one more row of the cross-check."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.optimize import NonlinearConstraint

from .._arrays import as_tensor
from .foreign import NotPositive
from .problem import Points, Problem, measured
from .report import USER
from .solvers import Scales, Solver, Trace

#: Each solver's name, and the function that is called as solve(cost, x0) and returns its answer.
UserSolvers = Mapping[str, Callable[[Any, Any], Any]]


class BadAnswer(ValueError):
    """A solver returned something that is no point of the right shape."""


class Cost:
    """What a solver is given. It takes a point, or its factors one by one, as tensors or as arrays."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self.calls = problem, 0
        self.manifold = problem.manifolds if problem.is_product else problem.manifolds[0]
        self.constraints = []
        if (terms := problem.terms) and len(terms.lower):
            self.constraints = [NonlinearConstraint(self._constraints, terms.lower, terms.upper)]

    def _evaluate(self, arguments: Any) -> Any:
        problem, points = self._problem, _factors(arguments[0]) if len(arguments) == 1 else arguments
        if isinstance(points[0], torch.Tensor):
            return problem.terms.function(*points) if problem.terms else problem.cost(*points)
        return problem.terms.reference(*points) if problem.terms else problem.reference.cost(list(points))

    def _constraints(self, *arguments: Any) -> Any:
        assert self._problem.terms is not None
        return self._evaluate(arguments)[self._problem.terms.costs :]

    def __call__(self, *arguments: Any) -> Any:
        self.calls += 1
        values, terms = self._evaluate(arguments), self._problem.terms
        return values if terms is None else values[: terms.costs] if terms.costs > 1 else values[0]


def _factors(point: Any) -> Any:
    return point if isinstance(point, tuple | list) else [point]


@dataclass(frozen=True)
class UserSolver(Solver):
    function: Callable[[Any, Any], Any]

    def arguments(self, problem: Problem) -> tuple[Any, Any]:
        """The cost, which counts its `calls`, and the start in the form that the user gave it."""
        start = [x.copy() for x in problem.start] if problem.starts_from_arrays else problem.tensors(problem.start)
        return Cost(problem), tuple(start) if problem.is_product else start[0]

    def read(self, problem: Problem, answer: Any) -> Points:
        found = [as_tensor(each, "its answer").numpy(force=True) for each in _factors(answer)]
        shapes, expected = ([x.shape for x in each] for each in (found, problem.start))
        if shapes != expected or not all(
            np.can_cast(x.dtype, y.dtype) for x, y in zip(found, problem.start, strict=True)
        ):
            kinds = [f"{x.dtype} {x.shape}" for x in found]
            raise ValueError(f"it must have the shapes {expected}, and be real where x0 is; got {kinds}")
        return [x.astype(y.dtype) for x, y in zip(found, problem.start, strict=True)]

    def solve(self, problem: Problem, scales: Scales | None = None) -> Trace:
        (cost, x0), value = self.arguments(problem), problem.terms.largest_cost if problem.terms else problem.value
        lost = [x * math.nan for x in problem.start]
        try:
            answer = self.function(cost, x0)
        except Exception as error:
            # One failure must not lose the table, or a whole catalogue.
            return Trace(lost, [value(problem.start), math.nan], iterations=cost.calls, remark=f"raised {error!r}")
        try:
            points = self.read(problem, answer)
        except NotPositive:
            return Trace(lost, [value(problem.start), math.nan], iterations=cost.calls, remark="left the manifold")
        except (TypeError, ValueError) as error:
            cause = str(error).replace("initial_point", "its answer")
            raise BadAnswer(f"The solver {self.name!r} returned no point like x0: {cause}") from None
        single = any(str(getattr(x, "dtype", "")).endswith(("float32", "complex64")) for x in _factors(answer))
        return Trace(points, [value(problem.start), measured(value, points)], True, cost.calls, single=single)


def user_solvers(solvers: UserSolvers | None, kind: Callable[..., UserSolver] = UserSolver) -> list[Solver]:
    if not isinstance(solvers := {} if solvers is None else solvers, Mapping):
        raise TypeError(f'solvers must be a dict, such as {{"mine": solve}}; got {type(solvers).__name__}')
    for name, function in solvers.items():
        if not (isinstance(name, str) and name.strip() and name.isprintable()):
            raise ValueError(f"A solver's name must be one line of text, got {name!r}")
        if not callable(function):
            raise TypeError(f"solvers[{name!r}] must be a function solve(cost, x0), got {type(function).__name__}")
    # The looser of the two tolerances that the optimizers have.
    return [kind(USER, name, function, tolerance=1e-6) for name, function in solvers.items()]
