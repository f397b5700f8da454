"""The cross-check against pymanopt. Only this package imports pymanopt and autograd."""

from .catalogue import CATALOGUE, build_problem
from .compare import compare
from .reference import to_pymanopt
from .report import Outcome, Report, Run, load_reports, save_reports
from .user_cost import crosscheck

__all__ = [
    "CATALOGUE",
    "Outcome",
    "Report",
    "Run",
    "build_problem",
    "compare",
    "crosscheck",
    "load_reports",
    "save_reports",
    "to_pymanopt",
]
