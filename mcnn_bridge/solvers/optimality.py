"""The optimality conditions at an answer, and the move of the answer that undoes a change in them.

The conditions are that the Lagrangian's gradient G vanishes, and that each active term T stays at its bound. With H the
Riemannian Hessian of the Lagrangian and A the active terms' Jacobian, the point moves by u and the multipliers by μ,
where

    H u + Aᵀ μ = −dG,    A u = −dT

The costs of a minimax problem may rise together, and their μ add up to 0. A symmetry makes H singular, but a loss that
ignores the symmetry leaves the system solvable.
"""

import dataclasses

import numpy as np
import torch
from torch import Tensor

from .._linalg import full_precision, real_inner
from .._torch import gradients
from ..manifolds import Stacks
from . import scaling
from .answers import Answers
from .by_hand import for_autograd
from .duals import cost_span, merit_of
from .kkt import KKTSystem
from .objective import Objective, pull_back
from .problem import Problem
from .profiling import PRIVATE, nodes
from .result import OUTCOMES, STATUSES, Status
from .rows import Row, finite, on_host
from .space import Space

# A gradient that is all rounding may lie along a symmetry, where no number of steps would remove it.
_MAX_STEPS, _CORRECTING_STEPS = 20_000, 100


class Optimality:
    """The conditions as functions of the data, at each problem's best start. `tracked` has the data's graphs."""

    def __init__(self, answers: Answers, tracked: Objective, tol: float) -> None:
        inputs, best = answers.inputs, answers.best()
        self.exits, self.duals, self.costs = answers.lines["exit"][best], answers.duals[best], answers.costs
        self.tol, self.batch, points = tol, inputs.objective.batch, answers.points_of(best)
        self.space = space = Space(inputs.objective.product, bool(self.batch), points[0])
        merit = merit_of(self.duals, self.costs, space.device) if inputs.terms else None
        # Only its scale is used later: by then the cost's closure may hold other data.
        self.problem = Problem.at(inputs.objective, space, points, merit)
        scaling.start_scale(self.problem, answers.largest[best])
        scaling.equilibrate(self.problem)

        multipliers = self.duals["multiplier"] if inputs.terms else np.ones((len(best), 1))
        self.active = (multipliers := finite(multipliers)) != 0
        tracked, points = _without_failures(tracked, points, STATUSES[self.exits] == Status.CONVERGED)
        self.leaves, terms = for_autograd(tracked).graph(points)
        self.weights = torch.as_tensor(multipliers, dtype=terms.dtype, device=space.device).requires_grad_()
        for leaf in (*self.leaves, self.weights):
            setattr(leaf, PRIVATE, True)
        with torch.enable_grad():
            self.fault, self.egrads = None, []
            try:
                self.egrads = gradients(terms, self.leaves, True, self.weights)
            except (RuntimeError, TypeError) as error:
                self.fault = str(error)
            if any(node.name() == "torch::autograd::Error" for node in nodes(*self.egrads)):
                self.fault, self.egrads = "a function in it is once_differentiable", []
            if inputs.terms:
                self.active |= self.duals["lower"] == self.duals["upper"]
                active, weights = torch.as_tensor(self.active, device=space.device), self.weights[:, self.costs :]
                bounds = torch.where(weights < 0, inputs.terms.lower, inputs.terms.upper).where(
                    active[:, self.costs :], 0
                )
                terms = terms - torch.nn.functional.pad(bounds, (self.costs, 0)).to(terms.dtype)
            self.terms = terms

    def require_converged(self, asked: np.ndarray) -> None:
        if (failed := asked & (STATUSES[self.exits] != Status.CONVERGED)).any():
            outcome = OUTCOMES[self.exits[failed][0]][1]
            self._refuse(failed, f"it {outcome}; or leave it out of the loss by result.success")

    def _refuse(self, failed: np.ndarray, cause: str) -> None:
        if failed.any():
            index = ", ".join(map(str, np.unravel_index(failed.argmax(), self.batch or (1,))))
            which = f"problem {index} ({failed.sum()} of {len(failed)} alike)" if self.batch else "this problem"
            raise RuntimeError(f"The answer to {which} has no derivative: {cause}")

    def move(self, by_point: Stacks, by_terms: Tensor) -> tuple[Tensor, ...]:
        """The move of the point's stacks and of the multipliers, for these changes of G and T. It is symmetric."""
        if self.fault:
            raise RuntimeError(
                f"The derivative of x needs the cost's second derivatives, which fail: {self.fault}; "
                "use result.fun alone, or detach x"
            )
        with torch.no_grad(), full_precision(), np.errstate(all="ignore"):
            system = self._system(by_point, by_terms)
            self.require_converged(system.asked)
            self._refuse(self._turns_the_factors(by_point), _NOT_UNIQUE)
            step, multipliers, left = system.solve(self.tol, _MAX_STEPS)
            self._refuse(np.isnan(left) & system.is_finite, _NO_HESSIAN)
            self._refuse(system.is_unsolvable(left), _NOT_UNIQUE)
            if (weak := system.asked[:, None] & self._weakly_active()).any():
                # The multiplier of such a term has a kink in any case.
                self._refuse((weak & (self._is_moved(step) | on_host(by_terms != 0))).any(1), _WEAKLY_ACTIVE)
            return *self.space.unpack(step), multipliers.to(by_terms.dtype)

    def corrected_multipliers(self, asked: np.ndarray) -> np.ndarray:
        """After one step of Newton's method on the conditions. None changes its sign."""
        old = self.duals["multiplier"]
        if self.fault:
            return old
        kept = torch.as_tensor(asked, device=self.space.device)
        egrads = [g.detach().where(kept.view([-1, *[1] * (g.dim() - 1)] if self.batch else []), 0) for g in self.egrads]
        new = old + on_host(self._system(egrads, torch.zeros_like(self.terms)).solve(self.tol, _CORRECTING_STEPS)[1])
        sound = ((new * old > 0) | (new == old) | (self.duals["lower"] == self.duals["upper"])) & np.isfinite(new)
        return np.where(asked[:, None] & sound.all(1, keepdims=True), new, old)

    def _system(self, by_point: Stacks, by_terms: Tensor) -> KKTSystem:
        # In these units a term couples with the point about as strongly as the point's entries do with each other.
        units = self.active * finite(np.sqrt(self.problem.records["unit"])[:, None] / self._spans(), 1.0)
        return KKTSystem(self.problem, self._second_derivatives, units, self.costs, by_point, by_terms)

    def _second_derivatives(self, vectors: Stacks, by_weights: Tensor) -> Stacks:
        outputs, changes = [*self.egrads], [*vectors]
        if self.terms.shape[1] > 1:
            outputs, changes = [*outputs, self.terms], [*changes, by_weights.to(self.terms.dtype)]
        return pull_back(outputs, [*self.leaves, self.weights], changes)

    def _slopes(self, step: Row) -> np.ndarray:
        return on_host(pull_back(self.egrads, [self.weights], self.space.unpack(step))[0].detach()).astype(float)

    def _spans(self) -> np.ndarray:
        """By the slopes here, which in a deep null are far below those at the anchor."""
        problem = self.problem
        if not self.duals.shape[1]:
            return problem.records["unit"][:, None]
        slopes = [self._slopes(scaling.random_step(problem, number, problem.scale.sizes)) for number in range(3)]
        return np.fmax(
            np.hypot.reduce(slopes) * (self.space.width / 3) ** 0.5, self.space.eps**0.4 * self.duals["span"]
        )

    def _weakly_active(self) -> np.ndarray:
        """Which terms are at a bound with no multiplier. Where one is moved, the answer follows to one side only."""
        duals, near = self.duals, 10 * max(self.tol, self.space.eps)
        if not duals.shape[1]:
            return np.zeros(duals.shape, bool)
        values = duals["value"].copy()
        values[:, : self.costs] -= values[:, : self.costs].max(1, keepdims=True)
        room = np.minimum(abs(values - duals["lower"]), abs(values - duals["upper"]))
        idle = abs(duals["multiplier"]) * duals["span"] <= near * cost_span(duals, self.costs)
        return (room <= near * duals["yardstick"] + 10 * duals["noise"]) & idle & (duals["lower"] < duals["upper"])

    def _is_moved(self, step: Row) -> np.ndarray:
        """Which terms a step changes, and of the costs, which it parts from the level."""
        slopes = self._slopes(step)
        slopes[:, : self.costs] -= (slopes * self.duals["multiplier"])[:, : self.costs].sum(1, keepdims=True)
        length = (scaling.lengths(self.problem, step) / self.problem.scale.sizes).max(-1, keepdims=True)
        return abs(slopes) > self.space.eps**0.4 * length * self.duals["span"]

    def _turns_the_factors(self, by_point: Stacks) -> np.ndarray:
        """Whether a loss tells apart the tensors that hold one point of a quotient, which no step moves between."""
        space, count = self.space, len(self.exits)
        points = space.unpack(self.problem.here.point)
        noises, found = space.unpack(space.noise(self.problem.here.point, 0)), np.zeros(count, bool)
        for manifold, x, change, noise in zip(space.product.manifolds, points, by_point, noises, strict=True):
            if manifold.quotient:
                allowed = torch.autograd.functional.vjp(manifold.projx, x, change)[1]
                turn = noise - manifold.proju(x, noise)
                allowed, turn, change = (each.reshape(count, -1) for each in (allowed, turn, change))
                found |= on_host(
                    real_inner(allowed, turn, 1).abs()
                    > 100 * space.eps**0.75 * change.norm(dim=1) * noise.reshape(count, -1).norm(dim=1)
                )
        return found


def _without_failures(tracked: Objective, points: Stacks, converged: np.ndarray) -> tuple[Objective, Stacks]:
    """With a converged problem in each failed one's place, since 0 · NaN would spoil the gradient of shared data."""
    if converged.all() or not converged.any():
        return tracked, points

    def replaced(data: Tensor, axes: tuple[int, ...]) -> Tensor:
        own = data.shape[: len(axes)]
        used = converged.reshape(axes).any(tuple(axis for axis, size in enumerate(own) if size == 1), keepdims=True)
        kept = torch.as_tensor(used, device=data.device).view(own + (1,) * (data.dim() - len(axes)))
        return data.where(kept, data.detach()[np.unravel_index(used.argmax(), own)])

    with torch.enable_grad():
        args = [replaced(arg, tracked.batch) if tracked.is_per_problem(arg) else arg for arg in tracked.args]
    return dataclasses.replace(tracked, args=args), [replaced(x, converged.shape) for x in points]


_NOT_UNIQUE = (
    "the cost is flat along a direction that the loss depends on, such as a global phase or a basis; "
    "make the loss ignore it, fix it by a constraint, or lower tol if the cost is only ill-conditioned"
)
_WEAKLY_ACTIVE = (
    "a constraint or a cost is exactly at its bound with a multiplier of 0, so the answer has a kink; "
    "move or remove that bound, or use result.fun alone"
)
_NO_HESSIAN = (
    "the cost's second derivative is not finite there, as that of abs or norm is at zero; write the square out"
)
