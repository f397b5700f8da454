"""One call of `minimize`: choosing how to evaluate its batch, solving the waves, and checking the answers."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .._kernels.blas import one_blas_thread
from .._torch import has_modes
from ..manifolds import Stacks
from . import augmented_lagrangian, confirming, scaling
from .answers import Answers
from .batch import waves
from .confirming import Care
from .inputs import Inputs
from .lanes import LANES, Lanes
from .loop import Loop
from .merit import Merit
from .method import Method
from .objective import Evaluator, Objective
from .problem import Problem
from .progress import Progress
from .records import Exit
from .result import Result
from .rows import on_host
from .selection import WholeBatch, follows_its_problems, generic_points, require_independent, survives_other_calls
from .space import Space


@dataclass
class Run:
    inputs: Inputs
    starts: int
    #: The user's x0, whose form the result takes.
    like: Any
    method: Method
    #: The fields of each record that say when to stop.
    rules: dict[str, float]
    deadline: float
    callback: Callable[[Result], bool | None] | None
    progress: bool
    care: Care

    def solve(self, points: Stacks, again: Callable[[], Stacks]) -> Answers:
        """The answers overwrite the starting `points`, which `again` makes anew."""
        objective = self.inputs.objective
        thin = objective.profile.worth * self.starts * self.inputs.size >= 1
        with one_blas_thread() if thin else contextlib.nullcontext():
            if objective.batch:
                return self._solve_batch(points, again)
            evaluator = objective if self.starts == 1 else WholeBatch(objective, None, np.arange(self.starts))
            return self._checked(self._solve(evaluator, points))

    def _solve_batch(self, points: Stacks, again: Callable[[], Stacks]) -> Answers:
        objective, every = self.inputs.objective, np.arange(len(points[0]))
        if len(every) == 1 or self._is_divisible():
            answers = self._solve(objective, points)
            # A term that was zero at the probe may still have told the problems apart.
            if not self._differs(answers, in_parts=True).any():
                return answers
            require_independent(objective, answers.points_of(answers.best()))
            points = again()
        filler = [x[: self.inputs.size].clone() for x in points]
        return self._checked(self._solve(WholeBatch(objective, filler, every), points))

    def _is_divisible(self) -> bool:
        """Whether the cost takes any selection of its problems. One that couples them is refused."""
        objective, generic = self.inputs.objective, generic_points(self.inputs)
        value = self.inputs.value if generic is self.inputs.points else objective.value(generic)
        if not (follows := follows_its_problems(objective, generic, value)):
            require_independent(objective, generic)
        return follows

    def _solve(self, evaluator: Evaluator, points: Stacks) -> Answers:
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

        def solve(evaluator: Evaluator, numbers: np.ndarray) -> None:
            problem = self._wave(evaluator, answers, numbers)
            if self.inputs.terms is None:
                confirming.solve(loop, problem, self.care)
            else:
                augmented_lagrangian.solve(
                    loop, problem, self.care, answers.duals, answers.costs, numbers // self.inputs.size
                )
            answers.store(problem, final=True)
            progress.finish(numbers)

        answers = Answers(self.inputs, points, self.starts, self.like)
        loop, objective = Loop(self.method, observe, self.deadline), self.inputs.objective
        # A callback sees all the problems advance together.
        divisible = evaluator is objective and answers.batched and self.callback is None
        parts = waves(self.inputs, self.starts, 1) if divisible else [np.arange(len(answers.lines))]
        with Progress(len(answers.lines), self.progress) as progress:
            if divisible and (shared := waves(self.inputs, self.starts, LANES))[1:] and self._may_use_lanes():
                lanes = Lanes()
                lanes.solve(functools.partial(solve, dataclasses.replace(objective, on_caller=lanes.on_caller)), shared)
            else:
                for numbers in parts:
                    solve(evaluator, numbers)
        # The first call, which found the shape of the batch.
        answers.lines["nfev"][: self.inputs.size] += 1
        return answers

    def _may_use_lanes(self) -> bool:
        objective = self.inputs.objective
        by_autograd = not (objective.grad or objective.hessp or objective.preconditioner)
        # A manifold of the user's is code that would run on both lanes at once.
        ours = all(type(each).__module__.startswith("mcnn_bridge.") for each in objective.product.manifolds)
        free = torch.get_num_threads() >= LANES and self.inputs.points[0].is_cpu and not has_modes()
        return (
            by_autograd and objective.profile.built_in_backward and ours and free and survives_other_calls(self.inputs)
        )

    def _wave(self, evaluator: Evaluator, answers: Answers, numbers: np.ndarray) -> Problem:
        """These starts, with their scale and their rules."""
        count, points = self.inputs.size, answers.points
        space = Space(self.inputs.objective.product, answers.batched, points[0])
        if not len(numbers) == len(answers.lines) == count:
            evaluator = evaluator.select(numbers % count) if isinstance(evaluator, Objective) else evaluator
            space, points = space.select(count, numbers % count), [x[numbers[0] : numbers[-1] + 1] for x in points]
        weights = torch.as_tensor(answers.duals["multiplier"][numbers], device=space.device)
        problem = Problem.at(evaluator, space, points, Merit.linear(weights) if self.inputs.terms else None)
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
        terms, answers.closure_is_tracked = self.inputs.objective.inspected(answers.points_of(best))
        lines, value = answers.lines[best], on_host(terms)
        seen, unit = answers.duals["value"][best], answers.duals["span"][best]
        if self.inputs.terms is None:
            seen, unit = lines["cost"][:, None], lines["unit"][:, None]
        # In another batch, or on a GPU, the terms may be summed in another order. A random cost inflates `unit`.
        unit = unit if in_parts else np.fmin(unit, abs(on_host(self.inputs.value)).reshape(value.shape))
        return (abs(value - seen) > 1000 * np.finfo(value.dtype).eps * (abs(value) + unit)).any(1)

    def _checked(self, answers: Answers) -> Answers:
        answers.lines["exit"][answers.best()[self._differs(answers)]] = Exit.RANDOM
        return answers
