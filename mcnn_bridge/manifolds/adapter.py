"""geoopt's own manifolds behind our interface, for optimizers, solvers and layers alike.

A solver needs more than geoopt promises. Its canonical Stiefel manifold has a `proju` that is no projection and a
`retr` that turns the basis twice as fast as asked; `Scaled` rescales the step and not the gradient; and its positive
definite metric has no derivative at repeated eigenvalues. So where we have the same geometry, ours stands in.
"""

from collections.abc import Sequence
from typing import Any

import geoopt
import torch
from torch import Tensor

from . import real_forms
from .base import HessianMap, Manifold
from .doubly_stochastic import DoublyStochastic
from .interface import COMPLEX, REAL, Verdict
from .subclassing import unguarded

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


def adapt(manifold: geoopt.Manifold) -> Manifold:
    """`manifold` if it is one of ours, and otherwise its adapter."""
    return manifold if isinstance(manifold, Manifold) else Adapter(manifold)


def solver_geometry(manifold: geoopt.Manifold) -> Manifold:
    """`adapt`, but with our geometry itself where that stands in."""
    manifold = adapt(manifold)
    return solver_geometry(manifold.geometry) if isinstance(manifold, Adapter) and manifold._ours else manifold


def _geometry(manifold: geoopt.Manifold) -> geoopt.Manifold:
    """What computes for `manifold`. A subclass may have changed anything, so only exact types are replaced."""
    kind = type(manifold)
    if kind is geoopt.Scaled:
        return adapt(manifold.base)
    if kind is geoopt.ProductManifold:
        return kind(*zip(map(adapt, manifold.manifolds), manifold.shapes, strict=True))
    if kind is geoopt.Euclidean:
        return real_forms.RealEuclid(manifold.ndim)
    if kind in (geoopt.Sphere, geoopt.SphereExact) and manifold.projector is None:
        return real_forms.RealSphere(ndim=1)
    if kind in (geoopt.EuclideanStiefel, geoopt.EuclideanStiefelExact):
        return real_forms.RealStiefel("qr")
    if kind is geoopt.BirkhoffPolytope:
        return DoublyStochastic()
    if kind is geoopt.CanonicalStiefel:
        return real_forms.CanonicalStiefel()
    return real_forms.RealPositiveDefinite() if kind is geoopt.SymmetricPositiveDefinite else manifold


class Adapter(Manifold):
    """A manifold that has only geoopt's interface."""

    manifold: geoopt.Manifold
    geometry: geoopt.Manifold

    def __init__(self, manifold: geoopt.Manifold) -> None:
        geometry = _geometry(manifold)
        self._ours = ours = isinstance(geometry, Manifold)
        super().__init__(kind=type(manifold), geometry=geometry, scale=manifold if hasattr(manifold, "scale") else None)
        # As plain attributes, they are quicker to reach than as submodules.
        self.__dict__.update(manifold=manifold, geometry=geometry, ndim=manifold.ndim)
        if ours:
            self.flat, self.quotient = geometry.flat, geometry.quotient
        if isinstance(manifold, geoopt.PoincareBall):
            # A step as long as a point near the rim would end on the rim, where every gradient vanishes.
            self.reach = manifold.c.item() ** -0.5
        self._stiefel = ours and isinstance(manifold, geoopt.Stiefel)
        parts = geometry.manifolds if isinstance(geometry, geoopt.ProductManifold) else [geometry] * ours
        kinds = REAL if isinstance(manifold, _REAL_ONLY) else REAL + COMPLEX
        self.dtypes = tuple(dtype for dtype in kinds if all(dtype in getattr(part, "dtypes", kinds) for part in parts))

    def __repr__(self) -> str:
        return f"geoopt's {self.manifold!r}"

    def projx(self, x: Tensor) -> Tensor:
        return self.geometry.projx(x)

    def proju(self, x: Tensor, u: Tensor) -> Tensor:
        return self.geometry.proju(x, u)

    def inner(self, x: Tensor, u: Tensor, v: Tensor | None = None, *, keepdim: bool = False) -> Tensor:
        # Without keepdim, the Poincaré ball pairs each point's scale with every other's vectors.
        inner = self.geometry.inner(x, u, v, keepdim=True)
        return inner if keepdim else inner.reshape(inner.shape[: inner.dim() - self.ndim])

    def _serving(self, x: Tensor) -> geoopt.Manifold:
        """What an optimizer's step goes through: geoopt's own manifold, but it has no wide Stiefel one."""
        return self.geometry if self._stiefel and x.shape[-2] < x.shape[-1] else self.manifold

    @unguarded
    def egrad2rgrad(self, x: Tensor, u: Tensor) -> Tensor:
        # Lorentz's writes into its argument.
        return self._serving(x).egrad2rgrad(x, u if self._ours else u.clone())

    def retr(self, x: Tensor, u: Tensor) -> Tensor:
        y = self.geometry.retr(x, u)
        # geoopt's retractions may let rounding errors add up.
        return y if self._ours else self.geometry.projx(y)

    def transp(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        if type(self.geometry).transp is geoopt.Manifold.transp:
            return super().transp(x, y, v)
        return self.geometry.transp(x, y, v)

    def dim(self, x: Tensor) -> int:
        return self.geometry.dim(x) if self._ours else super().dim(x)

    def lower(self, x: Tensor, u: Tensor) -> Tensor:
        return self.geometry.lower(x, u) if self._ours else super().lower(x, u)

    def hessian_map(self, x: Tensor, egrad: Tensor) -> HessianMap:
        return self.geometry.hessian_map(x, egrad) if self._ours else super().hessian_map(x, egrad)

    def retract(self, x: Tensor, u: Tensor) -> Tensor:
        return self.geometry.retract(x, u) if self._ours else self.retr(x, self.proju(x, u))

    def second_moment(self, x: Tensor, u: Tensor) -> Tensor:
        return self._serving(x).component_inner(x, u).real

    def component_inner(self, x: Tensor, u: Tensor, v: Tensor | None = None) -> Tensor:
        return self._serving(x).component_inner(x, u, v)

    def step_(self, x: Tensor, direction: Tensor, scale: float, carried: Sequence[Tensor] = ()) -> None:
        """The step of geoopt's own optimizers, so that a learning rate means the same in both."""
        manifold = self._serving(x)
        if isinstance(manifold, Manifold):
            return manifold.step_(x, direction, scale, carried)
        step = scale * direction
        if type(manifold) is geoopt.CanonicalStiefel:
            return real_forms.cayley_step_(x, step, carried)
        moved = x if carried else manifold.retr(x, step)
        for vector in carried:
            moved, arrived = manifold.retr_transp(x, step, vector)
            vector.copy_(arrived)
        x.copy_(moved)

    def _random(self, shape: tuple[int, ...], dtype: torch.dtype, **options: Any) -> Tensor:
        if self._ours:
            return self.geometry.random(shape, dtype=dtype, **options).data
        # geoopt's own `random` takes no generator. Noise would project to the rim of a ball, so step from inside.
        noise = torch.randn(shape, dtype=dtype, **options)
        inside = self.projx(noise / (10 * shape[-1] ** 0.5 if shape else 10))
        u = self.proju(inside, torch.randn(shape, dtype=dtype, **options))
        return self.retr(inside, u / self.norm(inside, u, keepdim=True).clamp(min=1))

    def _check_point_on_manifold(self, x: Tensor, *, atol: float = 1e-5, rtol: float = 1e-5) -> Verdict:
        return self.geometry.check_point_on_manifold(x, explain=True, atol=atol, rtol=rtol)

    def _check_shape(self, shape: Sequence[int], name: str) -> Verdict:
        ok, reason = self.geometry._check_shape(shape, name)
        return ok, None if ok else reason.replace(repr(self.geometry), repr(self))

    def _dtype_fault(self, x: Tensor) -> str | None:
        if isinstance(x, Tensor) and x.is_complex() and x.dtype not in self.dtypes:
            return (
                f"{self!r} is wrong on complex tensors; use ComplexSphere, ComplexStiefel, ComplexEuclid or "
                "HermitianPositiveDefinite, and RealView to put them in a product with real factors"
            )
        return super()._dtype_fault(x)
