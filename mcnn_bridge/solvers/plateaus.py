"""Bringing back entries that have run so far that the cost ignores them, as the rate of a decay can.

Such a point is stationary to the last digit, and so is all around it. Only a far smaller entry shows a lower cost.
"""

import numpy as np

from .loop import Loop
from .problem import Problem
from .records import rounding
from .rows import beside, on_host
from .second_descent import descend_again

# The cost ignores an entry that changes it by less than this share, which is ten roundings in single precision.
_IGNORED = 1e-6
# The shares of themselves at which the ignored entries are tried. A decay's slope spans more than a factor of four.
_SHARES = 0.25 ** np.arange(1, 13)
# They take so many turns, since one may be ignored only while it stays as large.
_TURNS = 3


def leave_a_plateau(problem: Problem, loop: Loop) -> None:
    """Descend again from where those entries are smaller, if the cost is lower there."""
    if not problem.space.has_flat:
        return
    # Each entry moves by a share of itself, or a larger one's share would take it off the plateau.
    space, point = problem.space, problem.here.point
    near = problem.probe(point + point * space.noise(point, 0) * beside(point, 1e-2 * space.flat[None]))
    ignored = on_host(abs(near.gradient * point)) <= _IGNORED * abs(problem.records["cost"])[:, None]
    ignored &= space.flat & on_host(point != 0)
    for turn in range(_TURNS):
        chosen = ignored & (ignored.cumsum(-1) % _TURNS == turn)
        problem.on_some(chosen.any(-1), _shrink, loop, chosen)


def _shrink(problem: Problem, loop: Loop, chosen: np.ndarray) -> None:
    records, point = problem.records, problem.here.point
    parts = point * beside(point, 1.0 * chosen)
    costs = np.nan_to_num([problem.cost_or_nan(point - float(1 - share) * parts) for share in _SHARES], nan=np.inf)
    lower = costs.min(0) < records["cost"] - np.maximum(_IGNORED * abs(records["cost"]), rounding(records))
    problem.on_some(lower, descend_again, loop, parts * beside(parts, _SHARES[costs.argmin(0), None] - 1))
