"""A pymanopt manifold behind our interface. Its own NumPy code computes, in double precision, point by point."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from pymanopt import manifolds as theirs
from pymanopt.manifolds.manifold import Manifold as Theirs
from scipy.sparse.linalg import LinearOperator, minres
from torch import Tensor

from ...manifolds import HermitianPositiveDefinite, Manifold
from ...manifolds.real_forms import RealSphere
from ...solvers import without_derivative
from ..reference import Array
from .probing import has_euclidean_metric, provides, sample, seeded


def _rotation(manifold: Theirs, x: Array) -> Array:
    left, _, right = np.linalg.svd(x)
    left[..., -1] *= np.sign(np.linalg.det(left @ right))[..., None]
    return left @ right


def _in_ball(manifold: Theirs, x: Array) -> Array:
    norm = np.linalg.norm(x, axis=-1, keepdims=True)
    return x / np.where(norm < 1, 1, norm * (1 + 1e-5))


def _of_determinant_one(manifold: Theirs, x: Array) -> Array:
    x = HermitianPositiveDefinite().projx(torch.from_numpy(x)).numpy()
    return x * np.exp(-np.linalg.slogdet(x)[1] / x.shape[-1])[..., None, None]


def _in_subspace(manifold: Theirs, x: Array) -> Array:
    return manifold.retraction(manifold.projection(0 * x, x), 0 * x)


# pymanopt has no projection on a manifold. A retraction with no step serves as one, except on these.
_NEAREST: dict[type, Callable[[Theirs, Array], Array]] = {
    theirs.Symmetric: lambda manifold, x: manifold.projection(x, x),
    theirs.SkewSymmetric: lambda manifold, x: manifold.projection(x, x),
    theirs.Positive: lambda manifold, x: np.where(x == 0, 1, abs(x)),
    theirs.PoincareBall: _in_ball,
    theirs.SpecialOrthogonalGroup: _rotation,
    theirs.SpecialHermitianPositiveDefinite: _of_determinant_one,
    theirs.SphereSubspaceIntersection: _in_subspace,
    theirs.SphereSubspaceComplementIntersection: _in_subspace,
}
# The inverse of euclidean_to_riemannian_gradient, where an iteration would be slow to find it.
_LOWERED: dict[type, Callable[[Array, Array], Array]] = {
    theirs.Positive: lambda x, u: u / x**2,
    theirs.PoincareBall: lambda x, u: u * (2 / (1 - (x * x).sum(-1, keepdims=True))) ** 2,
    theirs.SpecialHermitianPositiveDefinite: lambda x, u: np.linalg.solve(x, u) @ np.linalg.inv(x),
}
_OF_UNIT_COLUMNS = (theirs.Oblique, theirs.SphereSubspaceIntersection, theirs.SphereSubspaceComplementIntersection)
_QUOTIENTS = (theirs.PSDFixedRank, theirs.PSDFixedRankComplex)


class _Geometry:
    """The operations at one point. Vectors are arrays like the point, however pymanopt holds them."""

    def __init__(self, manifold: Theirs) -> None:
        self.manifold, self.like = manifold, sample(manifold)
        if not provides(manifold, "retraction"):
            raise TypeError(f"{type(manifold).__name__} has no retraction; define one")
        self.euclidean = has_euclidean_metric(manifold, self.like)
        self._embeds = type(manifold).embedding is not Theirs.embedding
        self._converts = provides(manifold, "euclidean_to_riemannian_gradient")

    def own(self, x: Array, u: Array) -> Any:
        """The tangent vector `u`, as pymanopt holds it."""
        return self.manifold.projection(x, u) if self._embeds else u

    def nearest(self, x: Array) -> Array:
        nearest = _NEAREST.get(type(self.manifold))
        return nearest(self.manifold, x) if nearest else self.manifold.retraction(x, self.own(x, 0 * x))

    def project(self, x: Array, u: Array) -> Array:
        return self.manifold.embedding(x, self.manifold.projection(x, u))

    def inner(self, x: Array, u: Array, v: Array) -> Any:
        return np.real(self.manifold.inner_product(x, self.own(x, u), self.own(x, v)))

    def retr(self, x: Array, u: Array) -> Array:
        return self.manifold.retraction(x, self.own(x, u))

    def transport(self, x: Array, y: Array, v: Array) -> Array:
        if not provides(self.manifold, "transport"):
            return self.project(y, v)
        return self.manifold.embedding(y, self.manifold.transport(x, y, self.own(x, v)))

    def log(self, x: Array, y: Array) -> Array:
        # pymanopt's own can be NaN between equal points, and zero between opposite ones.
        if type(self.manifold) in _OF_UNIT_COLUMNS:
            u = RealSphere(ndim=1).logmap(torch.from_numpy(x.T), torch.from_numpy(y.T)).numpy().T
            # Towards an antipode, that may have chosen a direction outside a subspace.
            length, u = np.linalg.norm(u, axis=0), self.project(x, u)
            return u * length / np.linalg.norm(u, axis=0).clip(1e-300)
        with np.errstate(invalid="ignore"):
            u = self.manifold.embedding(x, self.manifold.log(x, y))
        return np.where(np.isnan(u) & (x == y), 0, u)

    def gradient(self, x: Array, egrad: Array) -> Array:
        if self._converts:
            return self.manifold.embedding(x, self.manifold.euclidean_to_riemannian_gradient(x, egrad))
        if self.euclidean:
            return self.project(x, egrad)
        # Twice, since near a minimum the normal part is so much larger that one projection leaves its rounding.
        egrad = self._tangential(x, self._tangential(x, egrad))
        return self.project(x, _solved(lambda u: self.lower(x, self.project(x, u)), egrad))

    def _tangential(self, x: Array, egrad: Array) -> Array:
        return _covector(lambda v: np.vdot(egrad, self.project(x, v)).real, x)

    def lower(self, x: Array, u: Array) -> Array:
        if lowered := _LOWERED.get(type(self.manifold)):
            return lowered(x, u)
        tangent = self.project(x, u)
        if self._converts:
            covector = _solved(lambda egrad: self.gradient(x, egrad), tangent)
        else:
            covector = _covector(lambda v: self.inner(x, tangent, self.project(x, v)), x)
        # A solver takes the length of the point itself for its size, so a normal part must have one.
        normal = u - tangent
        square = np.vdot(normal, normal).real
        weight = self.inner(x, normal, normal) / square if square and not self._embeds else 1
        return covector + normal * (weight if weight > 0 else 1)

    def hessian(self, x: Array, egrad: Array, ehess: Array, u: Array) -> Array:
        if isinstance(self.manifold, theirs.SpecialHermitianPositiveDefinite):
            # It is totally geodesic among the positive definite matrices.
            whole = theirs.HermitianPositiveDefinite(x.shape[-1])
            return self.project(x, whole.euclidean_to_riemannian_hessian(x, egrad, ehess, u))
        try:
            own = self.manifold.euclidean_to_riemannian_hessian(x, egrad, ehess, self.own(x, u))
        except NotImplementedError:
            # The derivative of the gradient field. Under a metric of its own, it is exact at stationary points.
            t = 1e-5 * (np.linalg.norm(x) or 1) / (np.linalg.norm(u) or 1)
            ahead, behind = (self.gradient(self.retr(x, each * u), egrad) for each in (t, -t))
            return self.gradient(x, ehess) + self.project(x, ahead - behind) / (2 * t)
        return self.manifold.embedding(x, own)


def _covector(linear: Callable[[Array], float], like: Array) -> Array:
    """The C with Re tr(CᴴV) = linear(V)."""
    unit = np.zeros(like.shape, like.dtype)
    parts, slopes = unit.reshape(-1).view(float), []
    for index in range(len(parts)):
        parts[index - 1], parts[index] = 0, 1
        slopes.append(linear(unit))
    return np.array(slopes).view(like.dtype).reshape(like.shape)


def _solved(symmetric: Callable[[Array], Array], image: Array) -> Array:
    """What a positive semidefinite map takes to `image`."""

    def product(parts: Array) -> Array:
        return np.ravel(symmetric(parts.view(image.dtype).reshape(image.shape))).view(float)

    # Rounding leaves a part of `image` that nothing maps to, on which conjugate gradient would break down.
    size, parts = np.linalg.norm(image), np.ravel(image).view(float)
    if not 0 < size < np.inf:
        return image
    solution, _ = minres(LinearOperator((len(parts),) * 2, product, dtype=float), parts / size, rtol=1e-12)
    return size * solution.view(image.dtype).reshape(image.shape)


def _guarded(operation: Callable[..., Any], *arrays: Array) -> Any:
    """Where `operation` breaks down, as after too long a step, that point alone gets NaN."""
    try:
        return operation(*arrays)
    except ValueError:
        if all(np.linalg.norm(array) < 1e100 for array in arrays) and not _is_singular(arrays[0]):
            raise
        return arrays[0] * np.nan


def _is_singular(x: Array) -> bool:
    return x.ndim > 1 and bool((np.linalg.cond(x) > 1e8).any())


class _Kernel(NamedTuple):
    """Spares a solver the way through tensors."""

    geometry: _Geometry

    def _apply(self, operation: Callable[..., Array], x: Array, u: Array) -> Array:
        like, out = self.geometry.like, np.empty(x.shape)
        shaped = [each.astype(float, copy=False).view(like.dtype).reshape(-1, *like.shape) for each in (x, u, out)]
        for index in range(len(shaped[0])):
            shaped[2][index] = _guarded(operation, shaped[0][index], shaped[1][index])
        return out.astype(x.dtype, copy=False)

    def project(self, x: Array, u: Array) -> Array:
        return self._apply(self.geometry.gradient, x, u)

    def retract(self, x: Array, u: Array) -> Array:
        return self._apply(lambda x, u: self.geometry.retr(x, self.geometry.gradient(x, u)), x, u)

    def step_(self, x: Array, u: Array, scale: float) -> None:
        x[...] = self.retract(x, scale * u)


class Wrapped(Manifold):
    """A pymanopt manifold whose point is one array. Axes before that array's are a batch."""

    def __init__(self, manifold: Theirs) -> None:
        super().__init__(manifold=manifold)
        self.original, self.geometry = manifold, _Geometry(manifold)
        self.shape, self.ndim = self.geometry.like.shape, self.geometry.like.ndim
        self.euclidean_metric, self.quotient = self.geometry.euclidean, isinstance(manifold, _QUOTIENTS)
        if isinstance(manifold, theirs.PoincareBall):
            self.reach = manifold._k**0.5
        if not np.iscomplexobj(self.geometry.like):
            self.dtypes = (torch.float32, torch.float64)

    def __repr__(self) -> str:
        return f"from_pymanopt({type(self.original).__name__})"

    def _apply(self, operation: Callable[..., Any], *tensors: Tensor, scalar: bool = False) -> Tensor:
        x, *_ = tensors = torch.broadcast_tensors(*tensors)
        arrays = [each.numpy(force=True).reshape(-1, *self.shape).astype(self.geometry.like.dtype) for each in tensors]
        found = [_guarded(operation, *each) for each in zip(*arrays, strict=True)]
        if scalar:
            numbers = np.array([np.ravel(each)[0].real for each in found]).reshape(x.shape[: x.dim() - self.ndim])
        else:
            numbers = np.array(found, order="C").reshape(x.shape)
        result = torch.as_tensor(numbers, dtype=x.dtype.to_real() if scalar else x.dtype, device=x.device)
        message = f"{self!r} computes in NumPy, which autograd cannot follow; detach its result, or write a Manifold"
        return without_derivative(result, tensors, message)

    def projx(self, x: Tensor) -> Tensor:
        return self._apply(self.geometry.nearest, x)

    def proju(self, x: Tensor, u: Tensor) -> Tensor:
        return self._apply(self.geometry.project, x, u)

    def inner(self, x: Tensor, u: Tensor, v: Tensor | None = None, *, keepdim: bool = False) -> Tensor:
        inner = self._apply(self.geometry.inner, x, u, u if v is None else v, scalar=True)
        return inner[(..., *[None] * self.ndim)] if keepdim else inner

    def egrad2rgrad(self, x: Tensor, u: Tensor) -> Tensor:
        # pymanopt leaves the gradient on a quotient as it is, which is right only if the cost has the symmetry.
        return self._apply(self.geometry.project if self.quotient else self.geometry.gradient, x, u)

    def lower(self, x: Tensor, u: Tensor) -> Tensor:
        return u if self.euclidean_metric else self._apply(self.geometry.lower, x, u)

    def retr(self, x: Tensor, u: Tensor) -> Tensor:
        return self._apply(self.geometry.retr, x, u)

    def transp(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        return self._apply(self.geometry.transport, x, y, v)

    def hessian_map(self, x: Tensor, egrad: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
        return lambda u, ehess: self._apply(self.geometry.hessian, x, egrad, ehess, u)

    def _expmap(self, x: Tensor, u: Tensor) -> Tensor:
        return self._apply(lambda x, u: self.original.exp(x, self.geometry.own(x, u)), x, u)

    def _logmap(self, x: Tensor, y: Tensor) -> Tensor:
        return self._apply(self.geometry.log, x, y)

    def dim(self, x: Tensor) -> int:
        # pymanopt counts the imaginary parts of this one's diagonal.
        miscounted = isinstance(self.original, theirs.SpecialHermitianPositiveDefinite)
        return super().dim(x) if miscounted else int(self.original.dim)

    def cpu_kernel(self, shape: Sequence[int]) -> Any:
        return _Kernel(self.geometry) if self.euclidean_metric else None

    def _random(self, shape: tuple[int, ...], dtype: torch.dtype, **options: Any) -> Tensor:
        with seeded(int(torch.randint(2**31, (), **options))):
            empty = torch.zeros(shape, dtype=dtype, device=options["device"])
            return self._apply(lambda _: self.original.random_point(), empty)

    def _origin(self, shape: tuple[int, ...], dtype: torch.dtype, device: Any) -> Tensor:
        return torch.tensor(self.geometry.like, dtype=dtype, device=device).expand(shape)

    def _check_shape(self, shape: Sequence[int], name: str) -> tuple[bool, str | None]:
        if tuple(shape[len(shape) - self.ndim :]) == self.shape:
            return True, None
        return False, f"{self!r} takes points of shape {self.shape}, but {name} has shape {tuple(shape)}"
