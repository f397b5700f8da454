"""Optimization on complex manifolds: geoopt's interface, checked against pymanopt."""

import importlib
from typing import TYPE_CHECKING, Any

from geoopt import ManifoldParameter

from . import nn
from .manifolds import ComplexCircle, ComplexEuclid, ComplexSphere, ComplexStiefel, EmbeddedManifold, RealView
from .nn import (
    ManifoldConv,
    ManifoldConv1d,
    ManifoldConv2d,
    ManifoldConv3d,
    ManifoldLinear,
    OffManifoldWarning,
    constrain,
    project_,
)
from .optim import ManifoldAdagrad, ManifoldAdam, ManifoldRMSprop, ManifoldSGD, clip_grad_norm_

if TYPE_CHECKING:
    from .bridge import to_pymanopt

__all__ = [
    "ComplexCircle",
    "ComplexEuclid",
    "ComplexSphere",
    "ComplexStiefel",
    "EmbeddedManifold",
    "ManifoldAdagrad",
    "ManifoldAdam",
    "ManifoldConv",
    "ManifoldConv1d",
    "ManifoldConv2d",
    "ManifoldConv3d",
    "ManifoldLinear",
    "ManifoldParameter",
    "ManifoldRMSprop",
    "ManifoldSGD",
    "OffManifoldWarning",
    "RealView",
    "clip_grad_norm_",
    "constrain",
    "nn",
    "project_",
    "to_pymanopt",
]


def __getattr__(name: str) -> Any:
    # The bridge imports pymanopt, which most programs never need.
    if name in ("to_pymanopt",):
        return getattr(importlib.import_module(".bridge", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
