"""The SciPy side of a cross-check with constraints or several costs.

SLSQP knows no manifolds, so it works in a chart: the reference retraction, from an orthonormal basis of a tangent
space. Its derivatives are central differences, so it shares none with torch.
"""

from collections.abc import Callable

import numpy as np
import scipy.linalg
import scipy.optimize

from .problem import Points, Problem, Terms
from .reference import Array
from .solvers import Trace

#: A Jacobian takes two evaluations for each, and SLSQP's time grows as the cube.
MAX_UNKNOWNS = 600
# The cube root of the precision balances the two errors of a central difference.
_STEP = 6e-6
# A chart is trusted this far in each coordinate, and then another is centred at the end.
_REACH, _CHARTS, _STEPS = 0.5, 40, 200


class Chart:
    """The terms as functions of coordinates in which the point has length 1."""

    def __init__(self, problem: Problem, centre: Points) -> None:
        assert problem.terms is not None
        self.manifold, self.centre, self.terms = problem.reference.manifold, centre, problem.terms
        self.bases = []
        for factor, x in zip(self.manifold.manifolds, centre, strict=True):
            entries = np.eye(x.view(float).size).view(x.dtype)
            projected = np.stack([factor.projection(x, each.reshape(x.shape)).ravel() for each in entries])
            basis = scipy.linalg.orth(projected.astype(x.dtype).view(float).T, 1e-8)
            self.bases.append(basis * (np.linalg.norm(x) or 1))
        self.ends = np.cumsum([basis.shape[1] for basis in self.bases])
        self.origin = np.zeros(self.ends[-1])
        self.slopes = self.jacobian(self.origin)
        #: By how much each term changes over the size of the point, or else its own size.
        self.spans = np.maximum(np.linalg.norm(self.slopes, axis=1), 1e-3 * abs(self.values(self.origin))).clip(1e-300)

    def point(self, z: Array) -> Points:
        parts = zip(self.bases, np.split(z, self.ends[:-1]), self.centre, strict=True)
        return self.manifold.retraction(
            self.centre, [(b @ each).view(x.dtype).reshape(x.shape) for b, each, x in parts]
        )

    def values(self, z: Array) -> Array:
        return self.terms.reference(*self.point(z))

    def jacobian(self, z: Array) -> Array:
        return np.stack([self.values(z + h) - self.values(z - h) for h in _STEP * np.eye(len(z))], 1) / (2 * _STEP)

    def violation(self) -> float:
        """The most by which a constraint is beyond its bounds at the centre, over its span."""
        terms, values = self.terms, self.values(self.origin)[self.terms.costs :]
        return float((abs(values - values.clip(terms.lower, terms.upper)) / self.spans[terms.costs :]).max(initial=0))

    def grad_norm(self) -> float:
        """The norm of the Lagrangian's gradient at the centre, for the best multipliers of the active terms."""
        (matrix, room), unit = _inequalities(self.terms, self.values(self.origin)), self.spans[: self.terms.costs].max()
        active = matrix[room <= 1e-6 * (abs(matrix) @ self.spans)]
        # The last row asks that the costs' multipliers add up to 1.
        system = np.vstack([self.slopes.T @ active.T / unit, -1e3 * active[:, : self.terms.costs].sum(1)])
        residual = scipy.optimize.nnls(system, np.append(self.origin, 1e3), maxiter=100 * len(active))[1]
        return float(residual * unit / max(np.linalg.norm(basis, 2) for basis in self.bases if basis.size))


def _inequalities(terms: Terms, values: Array) -> tuple[Array, Array]:
    """Each finite bound as a row that picks its term with a sign, and the room that it leaves. Costs come first."""
    lower = np.append(np.full(terms.costs, -np.inf), terms.lower)
    upper = np.append(np.full(terms.costs, values[: terms.costs].max()), terms.upper)
    identity, room = np.eye(len(values)), np.append(upper - values, values - lower)
    return np.vstack([-identity, identity])[room < np.inf], room[room < np.inf]


def solve_by_slsqp(problem: Problem, start: Points) -> Trace:
    assert problem.terms is not None
    points, costs = start, [problem.terms.largest_cost(start)]
    for _ in range(_CHARTS):
        chart = Chart(problem, [np.ascontiguousarray(x) for x in points])
        if not np.isfinite(chart.slopes).all() or not np.isfinite(z := _in_chart(chart, costs.append)).all():
            break
        points = chart.point(z)
        if np.linalg.norm(z) < 1e-6:
            break
    return Trace(points, [*costs[:-1], problem.terms.largest_cost(points)])


def _in_chart(chart: Chart, note: Callable[[float], None]) -> Array:
    """The least level above all the costs. It is the last unknown, in units of their span."""
    terms, first = chart.terms, chart.values(chart.origin)
    top, unit = first[: terms.costs].max(), chart.spans[: terms.costs].max()
    matrix, room = _inequalities(terms, first)
    levelled = np.arange(len(matrix)) < terms.costs
    scales = np.where(levelled, unit, abs(matrix) @ chart.spans)
    # An equality is one condition, which SLSQP does not take as two.
    equal = abs(matrix) @ np.append(np.zeros(terms.costs), terms.lower == terms.upper) > 0

    def condition(kind: str, rows: Array) -> dict[str, object]:
        return {
            "type": kind,
            "fun": lambda y: ((room + matrix @ (chart.values(y[:-1]) - first)) / scales + levelled * y[-1])[rows],
            "jac": lambda y: np.column_stack([matrix @ chart.jacobian(y[:-1]) / scales[:, None], levelled])[rows],
        }

    # Nor does it take one that follows from the others.
    candidates, independent = np.flatnonzero(equal & (matrix.sum(1) > 0)), np.zeros(len(matrix), bool)
    triangle, order = scipy.linalg.qr((matrix @ chart.slopes / scales[:, None])[candidates].T, mode="r", pivoting=True)
    independent[candidates[order[: (abs(triangle.diagonal()) > 1e-6).sum()]]] = True
    kinds = {"ineq": ~equal, "eq": independent}
    found = scipy.optimize.minimize(
        lambda y: (y[-1], np.append(chart.origin, 1)),
        np.append(chart.origin, 0),
        jac=True,
        method="SLSQP",
        bounds=[(-_REACH, _REACH)] * len(chart.origin) + [(None, None)],
        constraints=[condition(kind, rows) for kind, rows in kinds.items() if rows.any()],
        callback=lambda y: note(top + unit * y[-1]),
        options={"ftol": 1e-14, "maxiter": _STEPS},
    )
    return found.x[:-1]
