"""Solvers with no learning rate, for many problems at once."""

from .barzilai_borwein import BarzilaiBorwein
from .batch import until_done as until_done
from .by_hand import for_autograd as for_autograd
from .conjugate_gradient import ConjugateGradient
from .inputs import Inputs as Inputs
from .inputs import read_inputs as read_inputs
from .lbfgs import LBFGS
from .minimizing import METHODS, minimax, minimize
from .minimizing import as_method as as_method
from .objective import pull_back as pull_back
from .refusals import with_gradient_of as with_gradient_of
from .refusals import without_derivative as without_derivative
from .result import Result, Status
from .resuming import resume as resume
from .space import Space as Space
from .steepest_descent import SteepestDescent
from .stopping import TOLERANCES as TOLERANCES
from .stopping import require_tolerance as require_tolerance
from .trust_regions import TrustRegions

# The other names above serve the applications, the checks and ManifoldLBFGS, and are not in the manual.
__all__ = [
    "LBFGS",
    "METHODS",
    "BarzilaiBorwein",
    "ConjugateGradient",
    "Result",
    "Status",
    "SteepestDescent",
    "TrustRegions",
    "minimax",
    "minimize",
]
