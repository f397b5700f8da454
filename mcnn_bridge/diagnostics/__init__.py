"""Checks of derivatives and of manifolds, against finite differences."""

from .gradient import GradientReport, check_gradient
from .hessian import HessianReport, check_hessian
from .manifold import ManifoldReport, check_manifold

__all__ = ["GradientReport", "HessianReport", "ManifoldReport", "check_gradient", "check_hessian", "check_manifold"]
