"""Riemannian gradient descent with Armijo's backtracking (Boumal, 2023, algorithms 4.1 and 4.2).

    x ← retr(x, −t grad f), with t shortened until f falls by 1e-4 · t ‖grad f‖²

The first t is `optimism` times the one that would repeat the last fall of the cost on a parabola (Nocedal and Wright,
equation 3.60), as in Manopt and pymanopt.
"""

from dataclasses import dataclass

import numpy as np

from .line_search import LineSearchMethod, Search, backtrack, require_share
from .method import Ruling
from .problem import Iterate, Problem
from .rows import Row, dot, finite, where

_MAX_GROWTH = 1000


@dataclass(frozen=True)
class SteepestDescent(LineSearchMethod):
    """Steps along the negative gradient, with Armijo's backtracking."""

    #: By how much a rejected step is shortened.
    contraction: float = 0.5
    #: By how much the first trial exceeds the step that the last one suggests.
    optimism: float = 2.0
    entrywise = False

    def __post_init__(self) -> None:
        require_share(self.contraction, "contraction")
        if not 1 <= self.optimism < np.inf:
            raise ValueError(f"optimism must be at least 1, got {self.optimism}")

    def judge(self, problem: Problem, trials: np.ndarray) -> None:
        backtrack(problem.records, trials, float(self.contraction))

    def turn(self, problem: Problem, state: Search, before: Iterate, moved: Row, ruling: Ruling) -> Search:
        gradient = problem.here.gradient
        direction = -problem.preconditioner(problem.here, self.entrywise)(gradient)
        length = finite(2 * self.optimism * ruling.factor / -dot(gradient, direction))
        # After a steep fall the parabola suggests far too much.
        longest = _MAX_GROWTH * abs(dot(moved, moved) / dot(direction, direction)) ** 0.5
        return Search(direction * where(length > longest, longest, length))
