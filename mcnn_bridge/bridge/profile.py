"""Performance profiles (Dolan and Moré, 2002)."""

import math
from collections.abc import Sequence

import numpy as np

from .._arrays import require_choice
from .report import Outcome, Report


def performance_ratios(reports: Sequence[Report], measure: str = "seconds") -> dict[tuple[str, str], np.ndarray]:
    """For each (family, solver), its "seconds" or "iterations" over the best solver's, on each problem that it ran on.

    The ratio is infinite unless the outcome is "agrees". The profile at τ is the share of ratios up to τ.
    """
    require_choice(measure, "measure", ("seconds", "iterations"))
    ratios: dict[tuple[str, str], list[float]] = {}
    for report in reports:
        # A solver that starts at the answer counts as having taken one step.
        costs = [(getattr(run, measure) or 1) if run.outcome == Outcome.AGREES else math.inf for run in report.runs]
        for run, cost in zip(report.runs, costs, strict=True):
            ratios.setdefault((run.family, run.solver), []).append(cost / min(costs) if cost < math.inf else cost)
    return {name: np.array(each) for name, each in ratios.items()}
