"""The geometry: complex manifolds with geoopt's interface."""

from .adapter import adapt, solver_geometry
from .base import Manifold
from .circle import ComplexCircle
from .embedded import EmbeddedManifold
from .euclid import ComplexEuclid
from .fixed_rank import ComplexFixedRank
from .fixed_rank_psd import ComplexFixedRankPSD
from .grassmann import ComplexGrassmann
from .lookup import ManifoldLike, as_manifold, manifold_of, require_suited
from .positive_definite import HermitianPositiveDefinite
from .product import Product, Stacks
from .special_unitary import SpecialUnitary
from .sphere import ComplexSphere
from .stiefel import ComplexStiefel
from .symmetric_unitary import SymmetricUnitary
from .unit_determinant import UnitDeterminant
from .views import KernelView, RealView

__all__ = [
    "ComplexCircle",
    "ComplexEuclid",
    "ComplexFixedRank",
    "ComplexFixedRankPSD",
    "ComplexGrassmann",
    "ComplexSphere",
    "ComplexStiefel",
    "EmbeddedManifold",
    "HermitianPositiveDefinite",
    "KernelView",
    "Manifold",
    "ManifoldLike",
    "Product",
    "RealView",
    "SpecialUnitary",
    "Stacks",
    "SymmetricUnitary",
    "UnitDeterminant",
    "adapt",
    "as_manifold",
    "manifold_of",
    "require_suited",
    "solver_geometry",
]
