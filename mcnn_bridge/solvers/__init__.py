"""Solvers with no learning rate, for many problems at once."""

from .checking import GradientReport, check_gradient
from .minimizing import METHODS, minimize
from .result import Result, Status

__all__ = ["METHODS", "GradientReport", "Result", "Status", "check_gradient", "minimize"]
