"""`minimize`: its arguments, and the parts that it assembles."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from tqdm.auto import tqdm

from .._arrays import Data, as_generator, require_count
from .._linalg import full_precision
from . import confirming, scaling
from .answers import Answers
from .barzilai_borwein import BarzilaiBorwein
from .batch import waves, with_starts
from .confirming import Care
from .conjugate_gradient import ConjugateGradient
from .lbfgs import LBFGS
from .loop import Loop
from .method import Method
from .objective import Evaluator, UserFunction
from .posing import Posed, pose, require_invariant
from .problem import Problem
from .records import Exit
from .result import Result
from .rows import on_host
from .selection import WholeBatch, follows_its_problems, generic_points, require_independent
from .space import Space
from .steepest_descent import SteepestDescent
from .stopping import TOLERANCES
from .trust_regions import TrustRegions

METHODS: dict[str, Method] = {
    "lbfgs": LBFGS(),
    "conjugate-gradient": ConjugateGradient(),
    "steepest-descent": SteepestDescent(),
    "barzilai-borwein": BarzilaiBorwein(),
    "trust-regions": TrustRegions(),
}


def minimize(
    cost: UserFunction,
    x0: Data,
    manifold: Any,
    *,
    args: Sequence[Any] = (),
    method: str | Method = "lbfgs",
    tol: float | None = None,
    gtol: float | None = None,
    max_iter: int = 2000,
    max_time: float | None = None,
    confirm: bool = True,
    grad: UserFunction | Literal[True] | None = None,
    hessp: UserFunction | None = None,
    preconditioner: UserFunction | None = None,
    starts: int = 1,
    callback: Callable[[Result], bool | None] | None = None,
    progress: bool = False,
    generator: torch.Generator | np.random.Generator | None = None,
) -> Result:
    """Find a local minimum of one problem, or of each in a batch.

    Parameters
    ----------
    cost
        A torch function, called as `cost(*points, *args)`. A scalar value is one problem. Any other shape is that of
        a batch of independent problems, along the leading axes of `x0`.
    x0, manifold
        The start and its manifold, or tuples of equal length for a product. The start is projected, and sets
        the device and the precision of the result.
    args
        Data whose leading axes are the batch's, or 1, so that finished problems can be dropped. Shared data stays
        in the cost's closure.
    method
        "lbfgs", "conjugate-gradient", "steepest-descent", "barzilai-borwein" or "trust-regions"; or its settings
        from `mcnn_bridge.solvers`, such as `LBFGS(memory=20)`.
    tol
        The distance from a stationary point at which to stop, relative to the size of the point. The default is
        1e-9 in double precision and 2e-6 in single.
    gtol
        The norm of the Riemannian gradient at which to stop. Given alone, it replaces `tol`.
    max_iter, max_time
        The most steps for each problem, and the most seconds for all.
    confirm
        Whether to confirm each answer by a second descent. Without it, as for an inner loop, success means only that
        the gradient is small, which it also is at a saddle.
    grad
        The Euclidean gradient in torch's convention, called as `cost` is; or True if `cost` returns
        `(value, gradient)`. For a product it is a tuple. The default is autograd.
    hessp
        The derivative of that gradient along vectors, called as `hessp(*points, *vectors, *args)`.
    preconditioner
        A positive definite approximation of the inverse Hessian, applied to tangent vectors and called as `hessp` is.
    starts
        Solve from `x0` and from `starts − 1` random points, and keep each problem's best.
    callback
        Called with the `Result` so far after each trial step. It stops the run by returning True.
    progress
        Whether to show a bar of the finished problems.
    generator
        The source of the random starts.
    """
    if not isinstance(method, Method) and not (isinstance(method, str) and method in METHODS):
        raise ValueError(
            f"method must be one of {', '.join(map(repr, METHODS))}, or settings such as "
            f"mcnn_bridge.solvers.LBFGS(memory=20); got {method!r}"
        )
    if tol is not None and not 0 <= tol < 1:
        raise ValueError(f"tol is relative, so it must be at least 0 and below 1; got {tol}")
    for name, limit in (("gtol", gtol), ("max_time", max_time)):
        if limit is not None and not limit >= 0:
            raise ValueError(f"{name} must be at least 0, got {limit}")
    max_iter, starts = require_count(max_iter, "max_iter", 0), require_count(starts, "starts")
    deadline = time.monotonic() + (math.inf if max_time is None else max_time)

    with torch.inference_mode(False), torch.no_grad(), full_precision(), np.errstate(all="ignore"):
        posed = pose(cost, x0, manifold, args, grad, hessp, preconditioner)
        require_invariant(posed)
        points = with_starts(posed, starts, as_generator(generator, posed.points[0].device))
        like = tuple(x0) if isinstance(manifold, tuple | list) else x0
        default = 0.0 if gtol is not None else TOLERANCES[posed.precision]
        rules = {"tol": default if tol is None else tol, "gtol": -1 if gtol is None else gtol, "max_iter": max_iter}
        care = Care.NONE if not confirm else Care.OWN_TOLERANCE if tol or gtol else Care.FULL
        run = _Run(
            posed, METHODS[method] if isinstance(method, str) else method, rules, deadline, callback, progress, care
        )
        return run.solve(points, starts, like)


@dataclass
class _Run:
    posed: Posed
    method: Method
    #: The fields of each record that say when to stop.
    rules: dict[str, float]
    deadline: float
    callback: Callable[[Result], bool | None] | None
    progress: bool
    care: Care

    def solve(self, points: Any, starts: int, like: Any) -> Result:
        objective, count = self.posed.objective, self.posed.value.numel()
        every = np.arange(count * starts)
        if not objective.batch:
            evaluator: Evaluator = objective if starts == 1 else WholeBatch(objective, None, every)
            return self._checked(self._solve(evaluator, Answers(self.posed, points, starts, like)))
        generic = generic_points(self.posed)
        value = self.posed.value if generic is self.posed.points else objective.value(generic)
        if len(every) == 1 or follows_its_problems(objective, generic, value):
            answers = self._solve(objective, Answers(self.posed, points, starts, like))
            # A term that was zero at the probe may still have told the problems apart.
            if not self._differs(answers, in_parts=True).any():
                return answers.result()
            generic = answers.points_of(answers.best())
        require_independent(objective, generic)
        evaluator = WholeBatch(objective, self.posed.points, every)
        return self._checked(self._solve(evaluator, Answers(self.posed, points, starts, like)))

    def _solve(self, evaluator: Evaluator, answers: Answers) -> Answers:
        def observe(problem: Problem) -> bool:
            answers.note(problem)
            if bar is not None and (problem.records["bar"] == np.inf).all():
                running = np.count_nonzero(problem.records["exit"] == Exit.RUNNING)
                bar.update(max(0, numbers[-1] + 1 - running - bar.n))
            if self.callback is None:
                return False
            answers.store(problem, final=False)
            try:
                return bool(self.callback(answers.result()))
            except StopIteration:
                return True

        loop, count = Loop(self.method, observe, self.deadline), self.posed.value.numel()
        space = Space(self.posed.objective.product, answers.batched, answers.points[0])
        points = [x.clone() for x in answers.points]
        # A callback sees all the problems advance together.
        parts = waves(evaluator, space, points, count, whole=self.callback is not None)
        with tqdm(total=len(answers.lines), unit="problem") if self.progress else contextlib.nullcontext() as bar:
            for numbers, objective, its_space, its_points in parts:
                problem = Problem.at(objective, its_space, its_points)
                problem.records["problem"], problem.records["bar"] = numbers, np.inf
                for name, value in self.rules.items():
                    problem.records[name] = value
                scaling.start_scale(problem)
                problem.memory = self.method.new_memory(problem)
                answers.note(problem)
                if self.callback is not None:
                    answers.store(problem, final=False)
                confirming.solve(loop, problem, self.care)
                answers.store(problem, final=True)
                if bar is not None:
                    bar.update(numbers[-1] + 1 - bar.n)
        # The first call, which found the shape of the batch.
        answers.lines["nfev"][:count] += 1
        return answers

    def _differs(self, answers: Answers, in_parts: bool = False) -> np.ndarray:
        """Whether the cost of the whole batch, called once more at the answers, is not what the solver saw."""
        best = answers.best()
        answers.lines["nfev"][best] += 1
        lines, value = answers.lines[best], on_host(self.posed.objective.value(answers.points_of(best))).ravel()
        eps = np.finfo(value.dtype).eps
        # In another batch, or on a GPU, the terms may be summed in another order. A random cost inflates `unit`.
        terms = lines["unit"] if in_parts else np.fmin(lines["unit"], abs(on_host(self.posed.value)).ravel())
        return abs(value - lines["cost"]) > 1000 * eps * (abs(value) + terms)

    def _checked(self, answers: Answers) -> Result:
        answers.lines["exit"][answers.best()[self._differs(answers)]] = Exit.RANDOM
        return answers.result()
