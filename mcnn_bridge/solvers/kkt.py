"""The linear system of optimality.py, on rows that hold a step u and then a change μ of each multiplier."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ..manifolds import Stacks
from .minres import minres
from .problem import Problem
from .rows import Row, beside, dot, finite, library, on_host, where

# At a point that is this many times nearer to stationary, the curvature along a symmetry is about as small.
_FLAT = 30
_LARGEST_FLAT = 1e-3


class KKTSystem:
    """H u + Aᵀ μ = −`by_point` and A u = −`by_terms`, with each term in its `units`, which are 0 unless it is active.

    `derivatives` maps u and μ to the Euclidean form of the first left side, followed by the second.
    """

    def __init__(
        self,
        problem: Problem,
        derivatives: Callable[[Stacks, Tensor], Stacks],
        units: np.ndarray,
        costs: int,
        by_point: Stacks,
        by_terms: Tensor,
    ) -> None:
        space, point = problem.space, problem.here.point
        self.space, self.point, self.derivatives = space, point, derivatives
        self.xp, self.units = library(point), beside(point, units)
        level = beside(point, np.where(np.arange(units.shape[1]) < costs, units, 0))
        self.level = finite(level / abs(level).sum(-1)[:, None])
        self.convert = space.product.hessian_map(space.unpack(point), space.unpack(problem.here.egrad))
        self.by_entries = problem.preconditioner(problem.here, True)
        #: The eigenvalue below which a direction counts as a symmetry.
        self.flat = np.minimum(_FLAT * (problem.records["residual"] + problem.records["eps"]), _LARGEST_FLAT)[:, None]

        given = self._joined(space.pack(by_point), self._as_row(by_terms))
        self.size = self.xp.amax(abs(given), -1)[:, None]
        self.asked, self.is_finite = on_host(self.size)[:, 0] != 0, np.isfinite(on_host(self.size)[:, 0])
        self.given = where(self.size != 0, given / self.size, 0)
        egrad, terms = self._parts(self.given)
        tangent = space.covector(point, space.gradient(point, egrad))
        self.right = where(self.size != 0, self._joined(tangent, self._balanced(terms * self.units)), 0)

    def solve(self, tol: float, max_steps: int) -> tuple[Row, Tensor, np.ndarray]:
        """u, μ, and the share of the right side that they leave."""
        goal, flat = (
            beside(self.point, each) for each in (np.maximum(self.flat / 3, min(tol, _LARGEST_FLAT)), self.flat)
        )
        solution, left = minres(self._multiply, self._precondition, self.right, goal, flat, max_steps)
        step, multipliers = self._unknowns(solution * -self.size)
        return where(self.size != 0, step, 0), multipliers, on_host(left)[:, 0]

    def is_unsolvable(self, left: np.ndarray) -> np.ndarray:
        # A loss that the point cannot change at all, as of its norm on a sphere, leaves only rounding to solve for.
        tangent, whole = (on_host(dot(each, self._precondition(each)))[:, 0] for each in (self.right, self.given))
        return left * np.sqrt(np.fmin(tangent / whole, 1)) > np.sqrt(self.flat[:, 0])

    def _multiply(self, row: Row) -> Row:
        space, (step, multipliers) = self.space, self._unknowns(row)
        *ehess, slopes = self.derivatives(vectors := space.unpack(step), multipliers)
        by_hessian = space.covector(self.point, space.pack(self.convert(vectors, ehess)))
        return self._joined(by_hessian, self._balanced(where(self.units > 0, self._as_row(slopes) * self.units, 0)))

    def _precondition(self, row: Row) -> Row:
        covector, terms = self._parts(row)
        return self._joined(self.by_entries(covector), terms)

    def _unknowns(self, row: Row) -> tuple[Row, Tensor]:
        step, terms = self._parts(row)
        multipliers = torch.as_tensor(self._balanced(terms) * self.units, device=self.space.device)
        return self.space.project(self.point, step), multipliers

    def _balanced(self, terms: Row) -> Row:
        """With the changes of the costs' multipliers adding up to 0."""
        return terms - self.level * finite(dot(self.level, terms) / dot(self.level, self.level))

    def _parts(self, row: Row) -> tuple[Row, Row]:
        # The kernels need the point's part contiguous.
        return row[:, : self.space.width] * 1, row[:, self.space.width :]

    def _joined(self, *parts: Row) -> Row:
        return self.xp.concatenate(parts, -1)

    def _as_row(self, tensor: Tensor) -> Row:
        return beside(self.point, on_host(tensor)) if self.space.on_cpu else tensor.detach().to(self.point.dtype)
