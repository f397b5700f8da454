"""Which manifold an argument or a parameter stands for, and whether it suits a tensor."""

import functools
from typing import TypeAlias

import geoopt
from torch import Tensor

from .base import EmbeddedManifold
from .euclid import ComplexEuclid

ManifoldLike: TypeAlias = geoopt.Manifold | type[geoopt.Manifold]

_free = functools.cache(ComplexEuclid)
# These accept complex tensors and answer wrongly.
_REAL_ONLY = (
    geoopt.BirkhoffPolytope,
    geoopt.Euclidean,
    geoopt.Lorentz,
    geoopt.Sphere,
    geoopt.Stereographic,
    geoopt.Stiefel,
    geoopt.SymmetricPositiveDefinite,
)


def as_manifold(manifold: ManifoldLike) -> geoopt.Manifold:
    """An instance, from an instance or from a class to be called with no arguments."""
    if isinstance(manifold, type) and issubclass(manifold, geoopt.Manifold):
        return manifold()
    if not isinstance(manifold, geoopt.Manifold):
        raise TypeError(f"manifold must be a manifold or its class, such as ComplexStiefel; got {manifold!r}")
    return manifold


def manifold_of(parameter: Tensor) -> geoopt.Manifold | None:
    """The manifold that a parameter moves on: ComplexEuclid if it is plain and complex, None if plain and real."""
    manifold = getattr(parameter, "manifold", None)
    # geoopt.Euclidean is what a ManifoldParameter gets when none is named.
    if (manifold is None or type(manifold) is geoopt.Euclidean) and parameter.is_complex():
        return _free()
    return manifold


def require_suited(manifold: geoopt.Manifold, x: Tensor) -> None:
    """Raise unless `manifold` gives right answers on tensors of the dtype and shape of `x`."""
    manifold.assert_check_point(x)
    if isinstance(manifold, EmbeddedManifold):
        return
    if isinstance(manifold, geoopt.Scaled):
        require_suited(manifold.base, x)
    elif isinstance(manifold, geoopt.ProductManifold):
        for factor, part in zip(manifold.manifolds, manifold.unpack_tensor(x), strict=True):
            require_suited(factor, part)
    elif x.is_complex() and isinstance(manifold, _REAL_ONLY):
        raise TypeError(
            f"geoopt's {manifold!r} is wrong on complex tensors; use ComplexSphere, ComplexStiefel or "
            "ComplexEuclid, and RealView to put them in a product with real factors"
        )
