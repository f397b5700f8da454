"""Convergence curves. This needs the `plot` extra."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from .report import Report

_LINES = {"mcnn_bridge": "-", "geoopt": "--", "pymanopt": ":", "scipy": "-."}
_FLOOR = 1e-16


def plot_reports(reports: Sequence[Report], path: str | Path) -> None:
    """Draw each solver's gap against its iterations, one panel for each report."""
    columns = min(len(reports), 3)
    rows = math.ceil(len(reports) / columns)
    figure = Figure(figsize=(3.6 * columns + 2.6, 2.7 * rows + 0.5), layout="constrained")
    legend: dict[str, Any] = {}
    for index, report in enumerate(reports, start=1):
        axes = figure.add_subplot(rows, columns, index, xscale="log", yscale="log", ylim=(_FLOOR / 2, 1e4))
        axes.set_title(report.problem + ("" if report.seed is None else f", seed {report.seed}"), parse_math=False)
        for run in report.runs:
            gaps, label = np.maximum(np.abs(run.gaps), _FLOOR), f"{run.solver} ({run.family})"
            # A solver has one colour in all the panels.
            family = [each for each in dict.fromkeys([*legend, label]) if each.endswith(f"({run.family})")]
            colour = colormaps["tab20"](2 * family.index(label) % 20 + family.index(label) // 10)
            (legend[label],) = axes.plot(range(1, len(gaps) + 1), gaps, _LINES[run.family], color=colour)
    figure.supxlabel("iteration")
    figure.supylabel("relative gap to the optimum")
    figure.legend(legend.values(), legend.keys(), loc="outside right center", fontsize="small", frameon=False)
    figure.savefig(path, dpi=110)
