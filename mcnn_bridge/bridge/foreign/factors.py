"""One factor of a pymanopt problem's manifold: how its points and vectors become ours, and back."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from pymanopt import manifolds as theirs
from pymanopt.manifolds.manifold import Manifold as Theirs

from ..._arrays import as_tensor, require_finite
from ...manifolds import Manifold, adapt
from ...manifolds.real_forms import RealEuclid
from ..reference import Array
from .lookup import counterpart
from .probing import sample
from .wrapped import Wrapped


def factor_of(manifold: Theirs) -> "Factor":
    ours = counterpart(manifold)
    if ours is not None and isinstance(manifold, theirs.FixedRankEmbedded):
        return FixedRank(manifold, RealEuclid(2))
    if type(manifold) is theirs.Positive:
        return Logarithms(manifold, RealEuclid(2))
    # The problem's Riemannian derivatives and its stopping rule are in pymanopt's metric.
    if ours is None or isinstance(manifold, theirs.PSDFixedRankComplex):
        return Factor(manifold, Wrapped(manifold))
    return Factor(manifold, adapt(ours))


class Factor:
    """A manifold on which both libraries have the same points and the same metric.

    `x` and `u` are a point and a vector of ours, and `point` and `tangent` are pymanopt's.
    """

    def __init__(self, original: Theirs, manifold: Manifold) -> None:
        self.original, self.manifold = original, manifold

    def _checked(self, array: Any, shape: tuple[int, ...], is_complex: bool) -> Array:
        name, tensor = type(self.original).__name__, as_tensor(array, "initial_point").detach()
        if tensor.shape != shape:
            raise ValueError(f"{name} has points of shape {shape}, but initial_point has {tuple(tensor.shape)}")
        if tensor.is_complex() and not is_complex:
            raise TypeError(
                f"{name} is real, and is wrong on a complex initial_point; "
                "use a complex manifold, such as to_pymanopt(ComplexSphere(ndim=1), shape)"
            )
        require_finite(tensor, "initial_point")
        return tensor.numpy(force=True).astype(complex if is_complex else float)

    def hold(self, point: Any) -> Array:
        like = self.manifold.geometry.like if isinstance(self.manifold, Wrapped) else sample(self.original)
        return self._checked(point, like.shape, np.iscomplexobj(like))

    def release(self, x: Array) -> Any:
        return x

    def _call(self, operation: Callable[..., torch.Tensor], *arrays: Array) -> Array:
        return operation(*(as_tensor(np.asarray(each, arrays[0].dtype), "A vector") for each in arrays)).numpy(
            force=True
        )

    def tangent(self, x: Array, point: Any, u: Array) -> Any:
        if isinstance(self.manifold, Wrapped):
            return self.manifold.geometry.own(x, u)
        # Its projection would do this, but is wrong.
        return x.conj().swapaxes(-1, -2) @ u if isinstance(self.original, theirs.UnitaryGroup) else u

    def covector(self, x: Array, point: Any, tangent: Any) -> Array:
        """The Euclidean gradient of a cost that has this Riemannian one."""
        u = self.original.embedding(point, tangent)
        return u if self.manifold.euclidean_metric else self._call(self.manifold.lower, x, u)

    def is_tangent(self, x: Array, tangent: Any) -> bool:
        u = self.original.embedding(x, tangent)
        return bool(np.linalg.norm(u - self._call(self.manifold.proju, x, u)) <= 1e-6 * np.linalg.norm(u))

    def rescaled(self, x: Array, u: Array) -> Array:
        """A gradient of ours, at the scale that pymanopt's metric gives it."""
        return u

    def vector(self, x: Array, point: Any, tangent: Any) -> Array:
        return self.original.embedding(point, tangent)

    def egrad(self, x: Array, point: Any, egrad: Any) -> Array:
        return egrad

    def embedded(self, point: Any, u: Array) -> Array:
        return u

    def ehess(self, point: Any, egrad: Array, ehess: Array, u: Array) -> Array:
        """`egrad` is ours, and `ehess` is the user's, applied to the `embedded` vector."""
        return ehess

    def geometric_term(self, x: Array, egrad: Array) -> Callable[[Array], Array]:
        """What the Euclidean Hessian has beyond the Riemannian one, as a covector."""
        convert = self.manifold.hessian_map(at := as_tensor(x, "x"), as_tensor(np.asarray(egrad, x.dtype), "egrad"))
        return lambda u: self._call(lambda u: -self.manifold.lower(at, convert(u, 0 * u)), u)


class NotPositive(ValueError):
    """A point has no logarithm."""


class Logarithms(Factor):
    """Positive entries, held as their logarithms, in which pymanopt's metric is the Euclidean one."""

    def hold(self, point: Any) -> Array:
        if not ((point := super().hold(point)) > 0).all():
            raise NotPositive("An initial_point on Positive must have positive entries; pass its abs, without zeros")
        return np.log(point)

    def release(self, x: Array) -> Any:
        return np.exp(x)

    def tangent(self, x: Array, point: Any, u: Array) -> Any:
        return point * u

    def covector(self, x: Array, point: Any, tangent: Any) -> Array:
        return tangent / point

    def embedded(self, point: Any, u: Array) -> Array:
        return point * u

    def ehess(self, point: Any, egrad: Array, ehess: Array, u: Array) -> Array:
        return point * ehess + egrad * u

    def egrad(self, x: Array, point: Any, egrad: Any) -> Array:
        return point * egrad

    vector = covector


class FixedRank(Factor):
    """The matrix L Rᵀ, held as [L; R] with no constraint.

    pymanopt holds it as (u, s, vt), and a tangent vector Z as the parts of u M vt + Up vt + u Vpᵀ. Of six completions,
    L-BFGS solved all on free factors, and four under the metric of `ComplexFixedRank`, at a third of the speed.
    """

    def _parts(self, x: Array) -> Sequence[Array]:
        return x[: self.original._m], x[self.original._m :]

    def hold(self, point: Any) -> Array:
        rows, columns, rank = self.original._m, self.original._n, self.original._k
        if not isinstance(point, tuple | list) or len(point) != 3:
            raise ValueError("An initial_point on FixedRankEmbedded is (u, s, vt); pass those of a truncated SVD")
        shapes = ((rows, rank), (rank,), (rank, columns))
        u, s, vt = (self._checked(part, shape, False) for part, shape in zip(point, shapes, strict=True))
        return np.concatenate([u * np.copysign(abs(s) ** 0.5, s), vt.T * abs(s) ** 0.5])

    def release(self, x: Array) -> Any:
        (left, upper), (right, other) = map(np.linalg.qr, self._parts(x))
        core = upper @ other.T
        u, s, vt = np.linalg.svd(core) if np.isfinite(core).all() else (core, core[0] * np.nan, core)
        return theirs.fixed_rank._FixedRankPoint(left @ u, s, vt @ right.T)

    def tangent(self, x: Array, point: Any, u: Array) -> Any:
        (left, right), (u_left, u_right) = self._parts(x), self._parts(u)
        identity = np.eye(2 * x.shape[1])
        return self.original.projection(point, (np.hstack([u_left, left]), identity, np.hstack([right, u_right])))

    def _pulled_back(self, point: Any, tangent: Any, x: Array) -> Array:
        """[Z R; Zᵀ L], without forming the matrix Z that `tangent` stands for."""
        (left, right), (u, _, vt), (up, middle, vp) = self._parts(x), point, tangent
        tall, wide = np.hstack([u @ middle + up, u]), np.hstack([vt.T, vp])
        return np.concatenate([tall @ (wide.T @ right), wide @ (tall.T @ left)])

    def covector(self, x: Array, point: Any, tangent: Any) -> Array:
        return self._pulled_back(point, tangent, x)

    def vector(self, x: Array, point: Any, tangent: Any) -> Array:
        return self.rescaled(x, self.covector(x, point, tangent))

    def rescaled(self, x: Array, u: Array) -> Array:
        pairs = zip(self._parts(u), self._parts(x)[::-1], strict=True)
        return np.concatenate([part @ np.linalg.pinv(other.T @ other) for part, other in pairs])

    def matrix(self, x: Array) -> Array:
        return x[: self.original._m] @ x[self.original._m :].T

    def egrad(self, x: Array, point: Any, egrad: Any) -> Array:
        return self.covector(x, point, self.original.euclidean_to_riemannian_gradient(point, egrad))

    def geometric_term(self, x: Array, egrad: Array) -> Callable[[Array], Array]:
        u, _, vt = point = self.release(x)
        (left, right), (by_left, by_right) = self._parts(x), self._parts(egrad)
        # Z vtᵀ and Zᵀ u, from Z R and Zᵀ L.
        columns, rows = by_left @ np.linalg.inv(vt @ right), by_right @ np.linalg.inv(u.T @ left)
        middle = u.T @ columns
        return lambda move: self._pulled_back(point, (columns - u @ middle, middle, rows - vt.T @ middle.T), move)
