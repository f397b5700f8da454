"""Solvers with no learning rate, for many problems at once."""

from .barzilai_borwein import BarzilaiBorwein
from .batch import until_done
from .conjugate_gradient import ConjugateGradient
from .lbfgs import LBFGS
from .minimizing import METHODS, minimize
from .posing import Posed, pose
from .result import Result, Status
from .resuming import resume
from .space import Space
from .steepest_descent import SteepestDescent
from .stopping import TOLERANCES
from .trust_regions import TrustRegions

__all__ = [
    "LBFGS",
    "METHODS",
    "TOLERANCES",
    "BarzilaiBorwein",
    "ConjugateGradient",
    "Posed",
    "Result",
    "Space",
    "Status",
    "SteepestDescent",
    "TrustRegions",
    "minimize",
    "pose",
    "resume",
    "until_done",
]
