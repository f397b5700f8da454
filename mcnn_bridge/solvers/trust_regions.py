"""Riemannian trust regions (Absil, Baker and Gallivan, 2007; Boumal, 2023, algorithm 6.3).

A step minimises the quadratic model within a radius. With ρ the change of cost over the model's, it is accepted if
ρ > 0.1. The radius becomes a quarter of the step if ρ < 1/4, and grows if ρ > 3/4 and the step reached it.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._arrays import require_count
from .._jit import rule
from .method import Method, Ruling
from .problem import Iterate, Problem
from .rows import Row, beside, dot, library, where
from .stopping import cost_change, is_contradicted
from .truncated_cg import ModelStep, truncated_cg

_ACCEPT, _POOR, _GOOD = 0.1, 0.25, 0.75
# The book doubles. A start near the origin of a flat space may need many decades, and this saves half of the steps.
_GROWTH = 4
# The inner solve leaves at most this share of the residual, and less in proportion as the gradient falls.
_KAPPA = 0.1


class Region(NamedTuple):
    step: Row
    #: The predicted change of cost, the length of the step, and the radius.
    model: Row
    #: The residual at which an inner solve has done enough.
    goal: Row


@dataclass(frozen=True)
class TrustRegions(Method):
    """Minimises a quadratic model within a radius that follows how well the model predicts."""

    #: The first radius, as a share of the point's size. By default it is the length of a gradient step.
    radius: float | None = None
    #: The most steps of conjugate gradient on one model. By default ten times the unknowns, up to 1,000.
    max_inner: int | None = None
    second_order = True

    def __post_init__(self) -> None:
        if self.radius is not None and not 0 < self.radius < math.inf:
            raise ValueError(f"radius must be positive, got {self.radius}")
        if self.max_inner is not None:
            require_count(self.max_inner, "max_inner")

    def init(self, problem: Problem, afresh: np.ndarray) -> Region:
        records, gradient = problem.records, problem.here.gradient
        radius = dot(gradient, problem.preconditioner(problem.here, True)(gradient)) ** 0.5
        if self.radius is not None:
            radius = radius * beside(gradient, self.radius * np.sqrt(records["unit"] / records["decrement"])[:, None])
        # A later descent starts where the model is good, and a gradient step may be far too short.
        radius = where(beside(gradient, records["trials"][:, None]) > 0, radius * 100, radius)
        # No model is solved much further than the tolerance asks.
        goal = np.maximum(
            records["tol"] * records["min_curvature"] / 10, records["floor"] / np.where(records["strict"], 100, 1)
        )
        return self._solved(problem, radius, beside(gradient, goal[:, None]))

    def judge(self, problem: Problem, trials: np.ndarray) -> None:
        _judge(problem.records, trials)

    def update(self, problem: Problem, state: Region, before: Iterate, moved: Row, ruling: Ruling) -> Region:
        return self._solved(problem, ruling.factor * ruling.running, state.goal)

    def _solved(self, problem: Problem, radius: Row, goal: Row) -> Region:
        gradient, precondition = problem.here.gradient, problem.preconditioner(problem.here, True)
        weight = problem.scale.weight
        residual = abs(dot(gradient * weight, problem.here.vector * weight)) ** 0.5
        share = library(goal).maximum(residual, goal / residual).clip(0, _KAPPA)
        # The Hessian cannot undo what rounding left of the normal part, and the inner solve would chase it.
        gradient = problem.space.project(problem.here.point, gradient) if problem.space.euclidean else gradient
        steps = self.max_inner or min(10 * problem.space.width, 1000)
        found = truncated_cg(gradient, problem.hessian(), precondition, radius, share, steps)
        if found.broken is not None:
            again = truncated_cg(
                gradient, problem.hessian_by_differences(), precondition, radius * found.broken, share, steps
            )
            found = ModelStep(*(where(found.broken, a, b) for a, b in zip(again[:3], found[:3], strict=True)), None)  # type: ignore[call-arg]
        return Region(found.step, library(gradient).concatenate([found.predicted, found.length, radius], -1), goal)


@rule
def _judge(records: Any, trials: Any) -> None:
    for index in range(len(records)):
        p, trial = records[index], trials[index]
        rho = cost_change(p, trial) / trial.predicted if math.isfinite(trial.cost + trial.end_slope) else -1.0
        contradicted = is_contradicted(p, trial)
        p.accepted = trial.predicted < 0 and rho > _ACCEPT and not contradicted
        p.factor = trial.radius
        if not (p.accepted and rho >= _POOR):
            p.factor = trial.model_length / 4
        elif rho > _GOOD and trial.model_length > 0.99 * trial.radius:
            p.factor = _GROWTH * trial.radius
        p.attempts = 0 if p.accepted else p.attempts + 1
        p.failed = contradicted or (p.attempts > 2 and not trial.length > p.eps**2 * p.unit)
