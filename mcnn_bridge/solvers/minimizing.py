"""`minimize`: its arguments, and the parts that it assembles."""

import contextlib
import dataclasses
import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch

from .._arrays import Data, as_generator, require_count
from .._linalg import full_precision
from .._torch import has_modes
from ..manifolds import Manifold
from . import confirming, scaling
from .answers import Answers
from .barzilai_borwein import BarzilaiBorwein
from .batch import waves, with_starts
from .blas import blas_threads
from .confirming import Care
from .conjugate_gradient import ConjugateGradient
from .lanes import LANES, in_lanes
from .lbfgs import LBFGS
from .loop import Loop
from .method import Method
from .objective import Evaluator, Objective, UserFunction
from .posing import Posed, pose, require_invariant
from .problem import Problem
from .progress import Progress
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
        thin = posed.objective.habits.worth * starts * posed.value.numel() >= 1
        threads = 1 if posed.objective.batch else torch.get_num_threads()
        with blas_threads(threads) if thin else contextlib.nullcontext():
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
            progress.note(problem.records)
            if self.callback is None:
                return False
            answers.store(problem, final=False)
            try:
                return bool(self.callback(answers.result(final=False)))
            except StopIteration:
                return True

        def solve(problem: Problem) -> None:
            confirming.solve(loop, problem, self.care)
            answers.store(problem, final=True)
            progress.finish(problem.records["problem"])

        def solve_in_lane(numbers: np.ndarray) -> bool:
            try:
                problem = self._wave(shared, answers, numbers)
            except Exception:
                # The cost may work only on the caller's thread. If not, it raises there too.
                return False
            solve(problem)
            return True

        loop, objective = Loop(self.method, observe, self.deadline), self.posed.objective
        # A callback sees all the problems advance together.
        divisible = evaluator is objective and answers.batched and self.callback is None
        lanes = LANES if divisible and self._may_use_lanes() else 1
        parts = waves(self.posed, answers.starts, lanes) if divisible else [np.arange(len(answers.lines))]
        with Progress(len(answers.lines), self.progress) as progress:
            if parts[1:] and lanes > 1:
                shared = dataclasses.replace(objective, turn=threading.Lock())
                parts = in_lanes(solve_in_lane, parts, loop.halt)
            for numbers in parts:
                solve(self._wave(evaluator, answers, numbers))
        # The first call, which found the shape of the batch.
        answers.lines["nfev"][: self.posed.value.numel()] += 1
        return answers

    def _may_use_lanes(self) -> bool:
        objective = self.posed.objective
        by_autograd = not (objective.grad or objective.hessp or objective.preconditioner)
        # A manifold of the user's is code that no lock guards.
        ours = all(
            type(each).__module__.startswith(Manifold.__module__.rpartition(".")[0])
            for each in objective.product.manifolds
        )
        free = torch.get_num_threads() >= LANES and self.posed.points[0].is_cpu and not has_modes()
        return by_autograd and objective.habits.self_contained and ours and free

    def _wave(self, evaluator: Evaluator, answers: Answers, numbers: np.ndarray) -> Problem:
        """These starts, with their scale and their rules."""
        count, points = self.posed.value.numel(), answers.starting
        space = Space(self.posed.objective.product, answers.batched, points[0])
        if not len(numbers) == len(answers.lines) == count:
            evaluator = evaluator.select(numbers % count) if isinstance(evaluator, Objective) else evaluator
            space, points = space.select(count, numbers % count), [x[numbers[0] : numbers[-1] + 1] for x in points]
        problem = Problem.at(evaluator, space, points)
        problem.records["problem"], problem.records["bar"] = numbers, np.inf
        for name, value in self.rules.items():
            problem.records[name] = value
        scaling.start_scale(problem)
        problem.memory = self.method.new_memory(problem)
        answers.note(problem, start=True)
        if self.callback is not None:
            answers.store(problem, final=False)
        return problem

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
