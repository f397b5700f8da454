"""The verdict on one solver's answer."""

import math
from collections.abc import Callable
from typing import NamedTuple

from .report import Outcome, Run
from .solvers import Trace


class Measures(NamedTuple):
    """Of an answer, on the NumPy side. Each is NaN where it cannot be taken."""

    cost: float
    constraint_error: float
    distance: float
    grad_norm: float


class Standard(NamedTuple):
    """What the answers to one problem are held to."""

    least: float
    #: What a gap is a share of.
    unit: float
    #: The constraint error that counts as a violation.
    feasible: float
    #: Whether an answer beyond that is at fault even if its solver has claimed no success.
    always_feasible: bool
    #: By how much the reference solver changes the cost of an answer.
    improvement: Callable[[Trace], float]

    def judge(self, family: str, name: str, tolerance: float, trace: Trace, seconds: float, found: Measures) -> Run:
        gap, tolerance = (found.cost - self.least) / self.unit, trace.loosened(tolerance)
        known = math.isfinite(found.cost + found.constraint_error)
        violated = found.constraint_error >= trace.loosened(self.feasible)
        if violated and (trace.claims_success or (known and self.always_feasible)):
            outcome = Outcome.INFEASIBLE
        elif violated or not known:
            outcome = Outcome.NOT_CONVERGED
        elif gap < -tolerance or not abs(trace.costs[-1] - found.cost) <= tolerance * max(self.unit, abs(found.cost)):
            outcome = Outcome.DISAGREES
        elif gap <= tolerance:
            outcome = Outcome.AGREES
        elif self.improvement(trace) <= tolerance * self.unit:
            outcome = Outcome.OTHER_MINIMUM
        else:
            outcome = Outcome.NOT_CONVERGED
        return Run(
            family,
            name,
            outcome,
            gap=gap,
            tolerance=tolerance,
            iterations=trace.steps,
            seconds=seconds,
            gaps=[(value - self.least) / self.unit for value in trace.costs],
            remark=trace.remark,
            **found._asdict(),
        )
