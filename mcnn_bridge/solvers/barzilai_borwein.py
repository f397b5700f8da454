"""Gradient descent at the second step length of Barzilai and Borwein (1988), under the strong Wolfe conditions.

    x ← retr(x, −γ P grad f), with γ = ⟨s, y⟩ / ⟨y, Py⟩

s is the last step, y the change of gradient over it, and P the preconditioner. Vectors are transported as in lbfgs.py.
"""

from dataclasses import dataclass

from .line_search import Search, WolfeMethod, carried_gradient, require_share, secant
from .method import Ruling
from .problem import Iterate, Problem
from .rows import Row, where


@dataclass(frozen=True)
class BarzilaiBorwein(WolfeMethod):
    """Steps along the preconditioned gradient, by the inverse of the last step's curvature."""

    #: The share of the slope that an accepted step may leave.
    c2: float = 0.9

    def __post_init__(self) -> None:
        require_share(self.c2, "c2")

    def turn(self, problem: Problem, state: Search, before: Iterate, moved: Row, ruling: Ruling) -> Search:
        precondition = problem.preconditioner(problem.here, self.entrywise)
        change = problem.here.gradient - (
            before.gradient if problem.space.euclidean else carried_gradient(problem, before)
        )
        _, gamma = secant(state.kept, moved, change, precondition(change))
        return Search(precondition(problem.here.gradient) * -gamma, where(ruling.accepted, gamma, state.kept))
