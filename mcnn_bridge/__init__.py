"""Optimization on complex manifolds: geoopt's interface, checked against pymanopt."""

import importlib
from typing import TYPE_CHECKING, Any

from geoopt import ManifoldParameter

from . import nn, wirtinger
from .manifolds import (
    ComplexCircle,
    ComplexEuclid,
    ComplexFixedRank,
    ComplexFixedRankPSD,
    ComplexGrassmann,
    ComplexSphere,
    ComplexStiefel,
    EmbeddedManifold,
    HermitianPositiveDefinite,
    Manifold,
    RealView,
    SpecialUnitary,
    SymmetricUnitary,
    UnitDeterminant,
)
from .nn import (
    ManifoldConv,
    ManifoldConv1d,
    ManifoldConv2d,
    ManifoldConv3d,
    ManifoldConvTranspose1d,
    ManifoldConvTranspose2d,
    ManifoldConvTranspose3d,
    ManifoldLinear,
    ManifoldRNN,
    OffManifoldWarning,
    constrain,
    project_,
)
from .optim import ManifoldAdagrad, ManifoldAdam, ManifoldRMSprop, ManifoldSGD, clip_grad_norm_
from .solvers import GradientReport, Result, Status, check_gradient, minimize

if TYPE_CHECKING:
    from . import ica, wireless
    from .bridge import crosscheck, to_pymanopt

__all__ = [
    "ComplexCircle",
    "ComplexEuclid",
    "ComplexFixedRank",
    "ComplexFixedRankPSD",
    "ComplexGrassmann",
    "ComplexSphere",
    "ComplexStiefel",
    "EmbeddedManifold",
    "GradientReport",
    "HermitianPositiveDefinite",
    "Manifold",
    "ManifoldAdagrad",
    "ManifoldAdam",
    "ManifoldConv",
    "ManifoldConv1d",
    "ManifoldConv2d",
    "ManifoldConv3d",
    "ManifoldConvTranspose1d",
    "ManifoldConvTranspose2d",
    "ManifoldConvTranspose3d",
    "ManifoldLinear",
    "ManifoldParameter",
    "ManifoldRMSprop",
    "ManifoldRNN",
    "ManifoldSGD",
    "OffManifoldWarning",
    "RealView",
    "Result",
    "SpecialUnitary",
    "Status",
    "SymmetricUnitary",
    "UnitDeterminant",
    "check_gradient",
    "clip_grad_norm_",
    "constrain",
    "crosscheck",
    "ica",
    "minimize",
    "nn",
    "project_",
    "to_pymanopt",
    "wireless",
    "wirtinger",
]


def __getattr__(name: str) -> Any:
    # The bridge imports pymanopt, which most programs never need.
    if name in ("crosscheck", "to_pymanopt"):
        return getattr(importlib.import_module(".bridge", __name__), name)
    # The applications build manifolds, and so register torch's hook, as they are imported.
    if name in ("ica", "wireless"):
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
