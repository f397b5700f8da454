"""The geometry: complex manifolds with geoopt's interface."""

from .base import EmbeddedManifold
from .circle import ComplexCircle
from .euclid import ComplexEuclid
from .grassmann import ComplexGrassmann
from .lookup import ManifoldLike, as_manifold, manifold_of, require_suited
from .sphere import ComplexSphere
from .stiefel import ComplexStiefel
from .unit_determinant import UnitDeterminant
from .views import KernelView, RealView

__all__ = [
    "ComplexCircle",
    "ComplexEuclid",
    "ComplexGrassmann",
    "ComplexSphere",
    "ComplexStiefel",
    "EmbeddedManifold",
    "KernelView",
    "ManifoldLike",
    "RealView",
    "UnitDeterminant",
    "as_manifold",
    "manifold_of",
    "require_suited",
]
