"""Complex networks with constrained weights."""

from .constraint import constrain, project_
from .drift import OffManifoldWarning
from .layers import ManifoldConv, ManifoldConv1d, ManifoldConv2d, ManifoldConv3d, ManifoldLinear

__all__ = [
    "ManifoldConv",
    "ManifoldConv1d",
    "ManifoldConv2d",
    "ManifoldConv3d",
    "ManifoldLinear",
    "OffManifoldWarning",
    "constrain",
    "project_",
]
