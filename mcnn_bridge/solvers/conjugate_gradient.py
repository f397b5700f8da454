"""Riemannian conjugate gradient (Absil, Mahony and Sepulchre, 2008, algorithm 13), under the strong Wolfe conditions.

    d ← −g + β T d, with g the gradient, T the transport, and y = g − T g_before

A negative β counts as zero, and a direction that does not descend is replaced by −g. With a preconditioner P, each g
on the left of an inner product below is Pg. The first trial is γ d, with γ as in barzilai_borwein.py.
"""

from dataclasses import dataclass

import numpy as np

from .._arrays import require_choice
from .line_search import Search, WolfeMethod, carried_gradient, require_share, secant
from .method import Ruling
from .problem import Iterate, Problem
from .rows import Row, dot, finite, where

# From ⟨g, g⟩, ⟨g, y⟩, ⟨T d, y⟩ and the ⟨g, g⟩ before.
_BETAS = {
    "hestenes-stiefel": lambda gg, gy, dy, before: gy / dy,
    "polak-ribiere": lambda gg, gy, dy, before: gy / before,
    "fletcher-reeves": lambda gg, gy, dy, before: gg / before,
    "dai-yuan": lambda gg, gy, dy, before: gg / dy,
}


@dataclass(frozen=True)
class ConjugateGradient(WolfeMethod):
    """Adds a share of the last direction to the negative gradient."""

    #: "hestenes-stiefel", "polak-ribiere", "fletcher-reeves" or "dai-yuan".
    beta: str = "hestenes-stiefel"
    #: The share of the slope that an accepted step may leave.
    c2: float = 0.2
    entrywise = False

    def __post_init__(self) -> None:
        require_share(self.c2, "c2")
        require_choice(self.beta, "beta", _BETAS)

    def init(self, problem: Problem, afresh: np.ndarray) -> Search:
        gradient = problem.here.gradient
        direction = -problem.preconditioner(problem.here, self.entrywise)(gradient)
        step, gamma = super().init(problem, afresh)
        return Search(step, (direction, -dot(gradient, direction), gamma))

    def turn(self, problem: Problem, state: Search, before: Iterate, moved: Row, ruling: Ruling) -> Search:
        here, precondition = problem.here, problem.preconditioner(problem.here, self.entrywise)
        last, last_square, last_gamma = state.kept
        carried = problem.space.transport(before.point, here.point, last)
        change, steepest = here.gradient - carried_gradient(problem, before), precondition(here.gradient)
        square = dot(here.gradient, steepest)
        beta = finite(_BETAS[self.beta](square, dot(change, steepest), dot(change, carried), last_square)).clip(0)
        direction = beta * carried - steepest
        direction = where(dot(here.gradient, direction) < 0, direction, -steepest)
        _, gamma = secant(last_gamma, moved, change, precondition(change))
        pairs = zip((direction, square, gamma), state.kept, strict=True)
        return Search(direction * gamma, tuple(where(ruling.accepted, new, old) for new, old in pairs))
