"""Submanifolds of complex space, with the metric Re tr(UᴴV)."""

import abc
import math
from typing import Any

import numpy as np
import pymanopt
import scipy.linalg
from pymanopt.manifolds.manifold import RiemannianSubmanifold

Array = np.ndarray


def adjoint(a: Array) -> Array:
    return np.swapaxes(a, -1, -2).conj()


def hermitian(a: Array) -> Array:
    return (a + adjoint(a)) / 2


class Euclid(pymanopt.manifolds.ComplexEuclidean):
    def violation(self, point: Array) -> float:
        return 0.0


class RealEuclid(pymanopt.manifolds.Euclidean):
    def violation(self, point: Array) -> float:
        return 0.0


class Submanifold(RiemannianSubmanifold):
    """What follows from a projection, a nearest point and the metric Re tr(UᴴV)."""

    def __init__(self, name: str, shape: tuple[int, ...], dimension: int, real: bool = False) -> None:
        super().__init__(f"{'Real' if real else 'Complex'} {name} manifold of shape {shape}", dimension)
        self.ambient, self.real = (RealEuclid if real else Euclid)(*shape), real

    @abc.abstractmethod
    def nearest(self, array: Array) -> Array: ...

    @abc.abstractmethod
    def violation(self, point: Array) -> float:
        """The largest error in the constraint."""

    @property
    def typical_dist(self) -> float:
        return math.pi * float(np.linalg.norm(self.nearest(np.ones_like(self.ambient.zero_vector(None)))))

    def inner_product(self, point: Array, tangent_vector_a: Array, tangent_vector_b: Array) -> float:
        return np.vdot(tangent_vector_a, tangent_vector_b).real

    def norm(self, point: Array, tangent_vector: Array) -> Any:
        return np.linalg.norm(tangent_vector)

    def dist(self, point_a: Array, point_b: Array) -> float:
        return self.norm(point_a, self.log(point_a, point_b))

    def to_tangent_space(self, point: Array, vector: Array) -> Array:
        return self.projection(point, vector)

    def retraction(self, point: Array, tangent_vector: Array) -> Array:
        return self.nearest(point + tangent_vector)

    def transport(self, point_a: Array, point_b: Array, tangent_vector_a: Array) -> Array:
        return self.projection(point_b, tangent_vector_a)

    def pair_mean(self, point_a: Array, point_b: Array) -> Array:
        return self.exp(point_a, self.log(point_a, point_b) / 2)

    def random_point(self) -> Array:
        return self.nearest(self.ambient.random_point())

    def random_tangent_vector(self, point: Array) -> Array:
        vector = self.projection(point, self.ambient.random_point())
        return vector / self.norm(point, vector)

    def zero_vector(self, point: Array) -> Array:
        return np.zeros_like(point, dtype=float if self.real else complex)


class Sphere(Submanifold):
    """Spheres over the last `ndim` axes, and so circles for `ndim` 0."""

    def __init__(self, shape: tuple[int, ...], ndim: int, radius: float | Array, real: bool = False) -> None:
        count = math.prod(shape[: len(shape) - ndim])
        super().__init__("sphere" if ndim else "circle", shape, (2 - real) * math.prod(shape) - count, real)
        self.axes, self.radius = tuple(range(-ndim, 0)), np.asarray(radius)[(..., *[None] * ndim)]

    def _dots(self, a: Array, b: Array) -> Array:
        """Inner products on each sphere, in units of the radius."""
        products = (a.conj() * b).real
        return (products.sum(self.axes, keepdims=True) if self.axes else products) / self.radius**2

    def _lengths(self, a: Array) -> Array:
        return np.sqrt(self._dots(a, a))

    def nearest(self, array: Array) -> Array:
        return array / self._lengths(array)

    def violation(self, point: Array) -> float:
        return float(np.abs(self._lengths(point) - 1).max())

    def projection(self, point: Array, vector: Array) -> Array:
        return vector - self._dots(point, vector) * point

    def euclidean_to_riemannian_hessian(
        self, point: Array, euclidean_gradient: Array, euclidean_hessian: Array, tangent_vector: Array
    ) -> Array:
        return self.projection(point, euclidean_hessian - self._dots(point, euclidean_gradient) * tangent_vector)

    def exp(self, point: Array, tangent_vector: Array) -> Array:
        angle = self._lengths(tangent_vector)
        return np.cos(angle) * point + np.sinc(angle / np.pi) * tangent_vector

    def _angles(self, a: Array, b: Array) -> Array:
        return 2 * np.arctan2(self._lengths(a - b), self._lengths(a + b))

    def dist(self, point_a: Array, point_b: Array) -> float:
        return float(np.linalg.norm(self.radius * self._angles(point_a, point_b)))

    def log(self, point_a: Array, point_b: Array) -> Array:
        return self.projection(point_a, point_b - point_a) / np.sinc(self._angles(point_a, point_b) / np.pi)


class Stiefel(Submanifold):
    """Orthonormal columns, or rows if wide. Like pymanopt's real one, it has no logarithm."""

    def __init__(self, shape: tuple[int, ...], retraction: str, real: bool = False) -> None:
        short, long = sorted(shape[-2:])
        dimension = short * long - short * (short + 1) // 2 if real else short * (2 * long - short)
        super().__init__(type(self).__name__, shape, math.prod(shape[:-2]) * dimension, real)
        self.wide, self.by_qr = shape[-2] < shape[-1], retraction == "qr"

    def _upright(self, array: Array) -> Array:
        """Transpose a wide matrix to a tall one, and back."""
        return np.swapaxes(array, -1, -2) if self.wide else array

    def nearest(self, array: Array) -> Array:
        left, _, right = np.linalg.svd(array, full_matrices=False)
        return left @ right

    def retraction(self, point: Array, tangent_vector: Array) -> Array:
        if not self.by_qr:
            return self.nearest(point + tangent_vector)
        q, r = np.linalg.qr(self._upright(point + tangent_vector))
        diagonal = np.diagonal(r, 0, -2, -1)
        return self._upright(q * (diagonal / np.abs(diagonal))[..., None, :])

    def violation(self, point: Array) -> float:
        x = self._upright(point)
        return float(np.abs(adjoint(x) @ x - np.eye(x.shape[-1])).max())

    def _times_hermitian_part(self, factor: Array, point: Array, vector: Array) -> Array:
        product = adjoint(self._upright(point)) @ self._upright(vector)
        return self._upright(self._upright(factor) @ (product + adjoint(product)) / 2)

    def projection(self, point: Array, vector: Array) -> Array:
        return vector - self._times_hermitian_part(point, point, vector)

    def euclidean_to_riemannian_hessian(
        self, point: Array, euclidean_gradient: Array, euclidean_hessian: Array, tangent_vector: Array
    ) -> Array:
        geometric_term = self._times_hermitian_part(tangent_vector, point, euclidean_gradient)
        return self.projection(point, euclidean_hessian - geometric_term)

    def exp(self, point: Array, tangent_vector: Array) -> Array:
        # The n×n form of the geodesic, where the torch side uses the 2p×2p one.
        x, u = self._upright(point), self._upright(tangent_vector)
        outer = scipy.linalg.expm(u @ adjoint(x) - x @ adjoint(u))
        return self._upright(outer @ x @ scipy.linalg.expm(-adjoint(x) @ u))


class Grassmann(Stiefel):
    """pymanopt's own Grassmann manifolds, for wide matrices and any batch shape too."""

    def __init__(self, shape: tuple[int, ...], real: bool = False) -> None:
        super().__init__(shape, "polar", real)
        short, long = sorted(shape[-2:])
        kind = pymanopt.manifolds.Grassmann if real else pymanopt.manifolds.ComplexGrassmann
        self.tall = kind(long, short, k=math.prod(shape[:-2]))

    @property
    def dim(self) -> int:
        return self.tall.dim

    def projection(self, point: Array, vector: Array) -> Array:
        return self._upright(self.tall.projection(self._upright(point), self._upright(vector)))

    def log(self, point_a: Array, point_b: Array) -> Array:
        a, b = (self._upright(point).reshape(-1, *self._upright(point).shape[-2:]) for point in (point_a, point_b))
        return self._upright(self.tall.log(a, b).reshape(self._upright(point_a).shape))


class SpecialUnitary(Stiefel):
    """In the Lie algebra: a tangent vector is XΩ, with Ω skew-Hermitian and traceless."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__(shape, "polar")
        self._dimension = math.prod(shape[:-2]) * (shape[-1] ** 2 - 1)

    def nearest(self, array: Array) -> Array:
        unitary = super().nearest(array)
        return unitary / (np.linalg.det(unitary) ** (1 / array.shape[-1]))[..., None, None]

    def violation(self, point: Array) -> float:
        return max(super().violation(point), float(np.abs(np.linalg.det(point) - 1).max()))

    def projection(self, point: Array, vector: Array) -> Array:
        skew = (adjoint(point) @ vector - adjoint(vector) @ point) / 2
        return point @ (skew - skew.diagonal(0, -2, -1).mean(-1)[..., None, None] * np.eye(point.shape[-1]))


class SymmetricUnitary(Stiefel):
    """With X = QQᵀ, a tangent vector is iQSQᵀ for a real symmetric S."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__(shape, "polar")
        self._dimension = math.prod(shape[:-2]) * shape[-1] * (shape[-1] + 1) // 2

    def nearest(self, array: Array) -> Array:
        return super().nearest(array + np.swapaxes(array, -1, -2))

    def violation(self, point: Array) -> float:
        return max(super().violation(point), float(np.abs(point - np.swapaxes(point, -1, -2)).max()))

    def projection(self, point: Array, vector: Array) -> Array:
        symmetric = vector + np.swapaxes(vector, -1, -2)
        return (symmetric - point @ symmetric.conj() @ point) / 4

    def euclidean_to_riemannian_hessian(
        self, point: Array, euclidean_gradient: Array, euclidean_hessian: Array, tangent_vector: Array
    ) -> Array:
        # The derivative of the projection above along the tangent vector.
        g = (euclidean_gradient + np.swapaxes(euclidean_gradient, -1, -2)).conj()
        return self.projection(point, euclidean_hessian - (tangent_vector @ g @ point + point @ g @ tangent_vector) / 4)
