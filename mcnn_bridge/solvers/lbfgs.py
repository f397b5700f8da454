"""Limited-memory BFGS (Nocedal and Wright, 2006, algorithms 7.4 and 7.5), under the strong Wolfe conditions.

    x ← retr(x, −H grad f), where H is γP, updated by the last steps s and changes of gradient y

P is the preconditioner, γ = ⟨s, y⟩ / ⟨y, Py⟩, and a pair without upward curvature is skipped. Under a metric of the
manifold's own, the pairs are transported with the point (Huang, Gallivan and Absil, 2015). Under the Euclidean one they
are not: they differ from tangent ones at second order, only the step is projected, and
transporting them would take most of an iteration.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .._arrays import require_count
from . import kernels
from .line_search import Search, WolfeMethod, gradient_change, require_share, secant, shortened
from .method import Ruling
from .problem import Iterate, Problem
from .rows import Row, library, where

# On the families of comparisons/, more pairs save fewer evaluations than they cost.
_FIRST_MEMORY = 6
# The memory of a slow problem grows to this many entries in all, or to this many pairs if they are transported.
_MAX_ENTRIES, _MAX_TRANSPORTED = 1 << 15, 24


@dataclass
class Pairs:
    """Rings of steps and changes of gradient, as kernels.py lays them out."""

    steps: Row
    changes: Row
    curvatures: Row
    counts: Row
    #: The γ of each slot's last pair.
    gammas: Row

    @classmethod
    def empty(cls, like: Row, memory: int) -> "Pairs":
        count, width = like.shape
        shapes = [(count, memory, width), (count, memory, width), (count, memory), (count, 1)]
        *rings, gammas = [np.zeros(s, like.dtype) if type(like) is np.ndarray else like.new_zeros(s) for s in shapes]
        return cls(*rings, _integers(like, np.zeros(count)), gammas + 1)  # type: ignore[call-arg]

    def rings(self) -> tuple[Row, Row, Row, Row]:
        return self.steps, self.changes, self.curvatures, self.counts

    def grow(self, memory: int) -> None:
        held, larger = self.steps.shape[1], Pairs.empty(self.steps[:, 0], memory)
        slots, ages = _integers(self.steps, np.arange(len(self.steps))[:, None]), _integers(self.steps, np.arange(held))
        places = ((self.counts - held).clip(0)[:, None] + ages) % held
        # Most slots hold few pairs, and memory that is not written to costs nothing.
        slot, age = library(ages).where(self.curvatures[slots, places] > 0)
        for name in ("steps", "changes", "curvatures"):
            getattr(larger, name)[slot, age] = getattr(self, name)[slot, places[slot, age]]
            setattr(self, name, getattr(larger, name))
        self.counts = self.counts.clip(0, held)


def _integers(like: Row, values: np.ndarray) -> Any:
    values = values.astype(np.int64)
    return values if type(like) is np.ndarray else torch.as_tensor(values, device=like.device)


@dataclass(frozen=True)
class LBFGS(WolfeMethod):
    """Steps by an inverse Hessian that is built from the last steps."""

    #: How many steps it remembers. By default 6, and more for a small problem that turns out slow.
    memory: int | None = None
    #: The share of the slope that an accepted step may leave.
    c2: float = 0.9

    def __post_init__(self) -> None:
        require_share(self.c2, "c2")
        if self.memory is not None:
            require_count(self.memory, "memory")

    def new_memory(self, problem: Problem) -> Pairs:
        return Pairs.empty(problem.here.gradient, self.memory or _FIRST_MEMORY)

    def at_checkpoint(self, problem: Problem, trials: int) -> None:
        # With more pairs than dimensions it is nearly full BFGS, which no conditioning slows much.
        width = problem.space.width
        memory = min(trials, 4 * width, _MAX_ENTRIES // width if problem.space.euclidean else _MAX_TRANSPORTED)
        if self.memory is None and memory > problem.memory.steps.shape[1]:
            problem.memory.grow(memory)

    def init(self, problem: Problem, afresh: np.ndarray) -> Search:
        pairs: Pairs = problem.memory
        gradient = problem.here.gradient
        slots = _integers(gradient, problem.records["slot"])
        if (failed := np.flatnonzero(afresh)).size:
            pairs.counts[slots[failed]], pairs.curvatures[slots[failed]], pairs.gammas[slots[failed]] = 0, 0, 1
        precondition, gamma = problem.preconditioner(problem.here, self.entrywise), pairs.gammas[slots]
        step = -kernels.two_loops(*pairs.rings(), slots, gradient, lambda rest: precondition(rest) * gamma)
        return Search(shortened(problem, self._tangent(problem, step)), gamma, slots)

    def turn(self, problem: Problem, state: Search, before: Iterate, moved: Row, ruling: Ruling) -> Search:
        pairs: Pairs = problem.memory
        space, here, slots = problem.space, problem.here, state.extra
        if not space.euclidean:
            steps, changes = pairs.steps[slots].swapaxes(0, 1), pairs.changes[slots].swapaxes(0, 1)
            both = library(moved).concatenate([steps, space.vector(before.points, changes)])
            both = space.transport(before.points, here.points, both)
            pairs.steps[slots] = both[: len(steps)].swapaxes(0, 1)
            pairs.changes[slots] = space.covector(here.points, both[len(steps) :]).swapaxes(0, 1)
        precondition = problem.preconditioner(here, self.entrywise)
        change = gradient_change(problem, before, transport=not space.euclidean)
        curvature, gamma = secant(state, moved, change, precondition(change))
        pairs.gammas[slots] = gamma = where(ruling.accepted, gamma, state.gamma)
        kernels.remember(*pairs.rings(), slots, moved, change, curvature * ruling.accepted)
        step = kernels.two_loops(*pairs.rings(), slots, -here.gradient, lambda rest: precondition(rest) * gamma)
        return Search(self._tangent(problem, step), gamma, slots)

    @staticmethod
    def _tangent(problem: Problem, step: Row) -> Row:
        """A normal part would move nothing, and so would be remembered as a direction without curvature."""
        return problem.space.project(problem.here.points, step) if problem.space.euclidean else step
