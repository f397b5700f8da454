"""What a cross-check found: as data, as a table and as JSON."""

import dataclasses
import enum
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tabulate import tabulate

FORMAT = 1
_GRADIENT_TOLERANCE = 1e-8


class Outcome(enum.StrEnum):
    """How one solver's answer compares with the optimum."""

    #: Feasible, and within the solver's tolerance of the optimum.
    AGREES = "agrees"
    #: Worse, but trust regions, or SLSQP under constraints, cannot improve on it either.
    OTHER_MINIMUM = "other local minimum"
    #: Worse, and trust regions go on from it to a lower cost.
    NOT_CONVERGED = "not converged"
    #: Off the manifold, or beyond a bound.
    INFEASIBLE = "infeasible"
    #: Below the closed form, or the two sides give the same point different costs.
    DISAGREES = "disagrees"


@dataclass(frozen=True)
class Run:
    """One solver on one problem. The NumPy side measures the cost, gradient norm and constraint error."""

    family: str
    solver: str
    outcome: Outcome
    cost: float
    #: The cost less the optimum, relative to the optimum.
    gap: float
    tolerance: float
    #: To the best solution found, up to the problem's symmetry.
    distance: float
    grad_norm: float
    constraint_error: float
    iterations: int
    seconds: float
    #: The gap at the start and after each iteration.
    gaps: list[float] = field(repr=False)

    @property
    def converged(self) -> bool:
        return self.outcome in (Outcome.AGREES, Outcome.OTHER_MINIMUM)


_COLUMNS = {
    "family": ("from", ""),
    "solver": ("solver", ""),
    "cost": ("cost", ".10g"),
    "gap": ("gap", ".0e"),
    "tolerance": ("tol", ".0e"),
    "distance": ("distance", ".0e"),
    "grad_norm": ("gradient", ".0e"),
    "constraint_error": ("constraint", ".0e"),
    "iterations": ("iter", ""),
    "seconds": ("time/s", ".3f"),
    "outcome": ("outcome", ""),
}


@dataclass(frozen=True, repr=False)
class Report:
    """Every solver on one problem. It prints as a table."""

    problem: str
    manifold: str
    seed: int | None
    #: The closed form if `closed_form`, else the least cost found.
    optimum: float
    closed_form: bool
    symmetry: str
    #: The relative difference between the two sides' Riemannian gradients, at one point.
    gradient_error: float
    #: What `check_gradient` said there, if it failed.
    gradient_fault: str | None
    #: Whether every torch solver has to converge, or only one of ours.
    strict: bool
    runs: list[Run]

    @property
    def faults(self) -> list[str]:
        """Each reason why the solvers do not agree."""
        faults = [self.gradient_fault] if self.gradient_fault else []
        if not self.gradient_error <= _GRADIENT_TOLERANCE:
            faults.append(f"the Riemannian gradient differs from the reference by {self.gradient_error:.1e}")
        reference = "scipy" if any(run.family == "scipy" for run in self.runs) else "pymanopt"
        for run in self.runs:
            excused = run.outcome == Outcome.NOT_CONVERGED and (run.family == reference or not self.strict)
            if not (run.converged or excused):
                faults.append(f"{run.solver}: {run.outcome}")
        for family in ("mcnn_bridge", reference):
            if not any(run.converged for run in self.runs if run.family == family):
                faults.append(f"no solver from {family} converged")
        if self.closed_form and all(run.outcome != Outcome.AGREES for run in self.runs):
            faults.append("no solver reaches the closed form")
        return faults

    @property
    def agree(self) -> bool:
        """Whether nothing is at fault."""
        return not self.faults

    def __repr__(self) -> str:
        headers, formats = zip(*_COLUMNS.values(), strict=True)
        table = tabulate([[getattr(run, key) for key in _COLUMNS] for run in self.runs], headers, floatfmt=formats)
        return (
            f"{self.problem} on {self.manifold}{'' if self.seed is None else f', seed {self.seed}'}\n"
            f"{'closed form' if self.closed_form else 'least cost found'}: {self.optimum:.10g}; "
            f"symmetry: {self.symmetry}; gradient error: {self.gradient_error:.0e}\n"
            f"{table}\n{'AGREE' if self.agree else 'DISAGREE: ' + '; '.join(self.faults)}"
        )


def save_reports(reports: Sequence[Report], path: str | Path) -> None:
    """Write reports as JSON."""
    Path(path).write_text(to_json(reports), encoding="utf-8")


def to_json(reports: Sequence[Report]) -> str:
    entries = [{**dataclasses.asdict(report), "agree": report.agree} for report in reports]
    document = {"format": FORMAT, "agree": all(report.agree for report in reports), "reports": entries}
    # JSON has no NaN or infinity; they become null.
    return json.dumps(json.loads(json.dumps(document), parse_constant=lambda _: None)) + "\n"


def load_reports(path: str | Path) -> list[Report]:
    """Read reports that `save_reports` or `mcnn-bridge crosscheck --json` wrote."""
    document = json.loads(Path(path).read_bytes())
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{path} is not a cross-check report of format {FORMAT}; if it is newer, upgrade mcnn_bridge")
    return [
        _restored(Report, entry, runs=[_restored_run(run) for run in entry["runs"]]) for entry in document["reports"]
    ]


def _restored_run(entry: dict[str, Any]) -> Run:
    gaps = [math.nan if gap is None else gap for gap in entry["gaps"]]
    return _restored(Run, entry, outcome=Outcome(entry["outcome"]), gaps=gaps)


def _restored(kind: Any, entry: dict[str, Any], **parsed: Any) -> Any:
    values = {
        f.name: math.nan if f.type is float and entry[f.name] is None else entry[f.name]
        for f in dataclasses.fields(kind)
    }
    return kind(**values | parsed)
