"""A pymanopt Problem as the arguments of `minimize`: NumPy functions of our points, with Euclidean derivatives."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import pymanopt
from pymanopt.autodiff import Function

from ..reference import Array
from .backends import Arrays, backend_of, listed
from .factors import Factor, FixedRank, factor_of

_DERIVATIVES = ("euclidean_gradient", "riemannian_gradient", "euclidean_hessian", "riemannian_hessian")


class Translation:
    """A `point` is pymanopt's, and `x` has one array of ours for each factor."""

    def __init__(self, problem: pymanopt.Problem) -> None:
        if not isinstance(problem, pymanopt.Problem):
            raise TypeError(f"problem must be a pymanopt.Problem, got {type(problem).__name__}; or call minimize")
        self.problem, self._is_product = problem, isinstance(problem.manifold, pymanopt.manifolds.Product)
        self.factors = list(map(factor_of, problem.manifold.manifolds if self._is_product else [problem.manifold]))
        self.manifolds = tuple(factor.manifold for factor in self.factors)
        self._plain = all(type(factor) is Factor for factor in self.factors)
        #: Whether the solver's gradient has the norm that pymanopt's has.
        self.keeps_metric = not any(isinstance(factor, FixedRank) for factor in self.factors)
        self._backend = backend_of(problem._original_cost)
        # A Problem keeps what it has derived in the same attributes, but only what it was given is a Function.
        kept = {name: inspect.unwrap(each) for name in _DERIVATIVES if (each := getattr(problem, f"_{name}"))}
        #: The derivatives that were written by hand.
        self.given = {name: function for name, function in kept.items() if isinstance(function, Function)}
        self.backend_name = str(problem._original_cost._backend)
        self.differentiates = self.backend_name != "NumPy"
        self._gradient = next((name for name in _DERIVATIVES[:2] if name in self.given), None)
        if not (self.differentiates or self._gradient):
            raise TypeError(
                "The problem has no gradient; pass euclidean_gradient or riemannian_gradient, "
                "or write the cost for the autograd, PyTorch or JAX backend"
            )
        self._hessian_at: tuple[Arrays, Callable[[Arrays], Arrays]] | None = None

    def _split(self, point: Any) -> Any:
        return point if self._is_product else [point]

    def _joined(self, parts: Any) -> Any:
        return list(parts) if self._is_product else parts[0]

    def _flat(self, parts: Any) -> Arrays:
        """As the user's functions take them."""
        return parts if self._plain else [array for part in parts for array in listed(part)]

    def _grouped(self, arrays: Any, name: str) -> list[Any]:
        if len(arrays) != (count := self.problem.manifold.num_values):
            raise ValueError(f"{name} must return {count} arrays, one for each argument of the cost; got {len(arrays)}")
        rest = iter(arrays)
        return [[next(rest) for _ in range(3)] if isinstance(f, FixedRank) else next(rest) for f in self.factors]

    def _each(self, method: str, *columns: Any) -> list[Any]:
        return [getattr(factor, method)(*row) for factor, *row in zip(self.factors, *columns, strict=True)]

    def hold(self, point: Any) -> tuple[Array, ...]:
        if self._is_product and not (isinstance(point, tuple | list) and len(point) == len(self.factors)):
            raise ValueError(f"initial_point must be a list of {len(self.factors)} points, one for each factor")
        return tuple(self._each("hold", self._split(point)))

    def release(self, x: Arrays) -> Any:
        return self._joined(self._each("release", x))

    def covectors(self, x: Arrays, point: Any, tangent: Any) -> Arrays:
        return self._each("covector", x, self._split(point), self._split(tangent))

    def value_and_gradient(self, *x: Array) -> tuple[float, Arrays]:
        flat = x if self._plain else self._flat(points := self._each("release", x))
        if (name := self._gradient) is None:
            value, egrads = self._backend.value_and_gradient(flat)
        else:
            value, egrads = self._backend.value(flat), listed(self.given[name](*flat))
        if name == "riemannian_gradient" or not self._plain:
            convert = "covector" if name == "riemannian_gradient" else "egrad"
            egrads = self._each(convert, x, x if self._plain else points, self._grouped(egrads, name or "The gradient"))
        return value if isinstance(value, float) else _real(np.asarray(value), x, egrads), egrads

    def gradient_norm(self, x: Arrays) -> float:
        """In pymanopt's metric and by its own code."""
        point = self.release(x)
        return float(self.problem.manifold.norm(point, self.problem.riemannian_gradient(point)))

    @property
    def has_hessian(self) -> bool:
        if "riemannian_hessian" in self.given:
            return True
        converts = self.keeps_metric and (self.differentiates or "euclidean_gradient" in self.given)
        if "euclidean_hessian" in self.given and not converts:
            raise TypeError(
                "The euclidean_hessian cannot be used, since that needs a Euclidean gradient and a manifold that "
                "converts it; pass riemannian_hessian, or leave it out"
            )
        return converts and (self.differentiates or "euclidean_hessian" in self.given)

    def hessp(self, *both: Array) -> Arrays:
        x, vectors = both[: len(self.factors)], both[len(self.factors) :]
        if self._hessian_at is None or not all(map(np.array_equal, x, self._hessian_at[0])):
            self._hessian_at = x, self._hessian([each.copy() for each in x])
        return self._hessian_at[1](vectors)

    def _hessian(self, x: Arrays) -> Callable[[Arrays], Arrays]:
        if "riemannian_hessian" in self.given:
            return self._from_riemannian_hessian(x)
        by_hand, points = self.given.get("euclidean_hessian"), self._each("release", x)
        theirs = (lambda vectors: listed(by_hand(*points, *vectors))) if by_hand else self._backend.hessian(points)
        if self._plain and self._gradient != "riemannian_gradient":
            return theirs
        egrads = used = self.value_and_gradient(*x)[1]
        if self._gradient == "riemannian_gradient":
            egrads = self._each("egrad", x, points, self._backend.value_and_gradient(points)[1])
        # The solver bends the Hessian by the gradient that it has, which may lack the normal part.
        geometric_terms = self._each("geometric_term", x, map(np.subtract, used, egrads))

        def product(vectors: Arrays) -> Arrays:
            images = self._each("ehess", points, egrads, theirs(self._each("embedded", points, vectors)), vectors)
            return [each + term(u) for each, term, u in zip(images, geometric_terms, vectors, strict=True)]

        return product

    def _from_riemannian_hessian(self, x: Arrays) -> Callable[[Arrays], Arrays]:
        points, geometric_terms = (
            self._each("release", x),
            self._each("geometric_term", x, self.value_and_gradient(*x)[1]),
        )

        def product(vectors: Arrays) -> Arrays:
            tangents = self._flat(self._each("tangent", x, points, vectors))
            images = listed(self.given["riemannian_hessian"](*self._flat(points), *tangents))
            covectors = self._each("covector", x, points, self._grouped(images, "riemannian_hessian"))
            return [each + term(u) for each, term, u in zip(covectors, geometric_terms, vectors, strict=True)]

        return product

    @property
    def is_preconditioned(self) -> bool:
        # The identity that a Problem puts in is defined inside pymanopt.
        return getattr(self.problem.preconditioner, "__module__", None) != pymanopt.Problem.__module__

    def precondition(self, *both: Array) -> Arrays:
        x, vectors = both[: len(self.factors)], both[len(self.factors) :]
        tangents = self._each("tangent", x, points := self._each("release", x), self._each("rescaled", x, vectors))
        tangent = pymanopt.manifolds.product._ProductTangentVector(tangents) if self._is_product else tangents[0]
        return self._each("vector", x, points, self._split(self.problem.preconditioner(self._joined(points), tangent)))

    def not_tangent(self, x: Arrays) -> list[str]:
        """The Riemannian derivatives by hand that leave the tangent space, which our solvers would not notice."""
        point, names = self.release(x), [name for name in self.given if name.startswith("riemannian")]
        if not (names and self._plain):
            return []
        found = {"riemannian_gradient": (gradient := self.problem.riemannian_gradient(point))}
        if "riemannian_hessian" in names:
            found["riemannian_hessian"] = self.problem.riemannian_hessian(point, gradient)
        return [name for name in names if not all(self._each("is_tangent", x, self._split(found[name])))][:1]

    def runnable(self) -> pymanopt.Problem:
        """The problem for pymanopt's solvers.

        Its PyTorch backend fails on conjugate views and on single precision, and each on a product of one factor.
        """
        if self.given or not (self.backend_name == "PyTorch" or (self._is_product and len(self.factors) == 1)):
            return self.problem
        declare, backend = pymanopt.function.numpy(self.problem.manifold), self._backend

        def shaped(arrays: Arrays) -> Any:
            return arrays if self._is_product or arrays[1:] else arrays[0]

        return pymanopt.Problem(
            self.problem.manifold,
            declare(lambda *x: backend.value(x)),
            euclidean_gradient=declare(lambda *x: shaped(backend.value_and_gradient(x)[1])),
            euclidean_hessian=declare(lambda *x: shaped(backend.hessian(x[: len(x) // 2])(x[len(x) // 2 :]))),
            preconditioner=self.problem.preconditioner,
        )

    def arguments(self, second_order: bool) -> dict[str, Any]:
        """The options of `minimize` that go with `value_and_gradient` as its cost."""
        return {
            "grad": True,
            "hessp": self.hessp if second_order and self.has_hessian else None,
            "preconditioner": self.precondition if self.is_preconditioned else None,
        }


def _real(value: Array, x: Arrays, egrads: Arrays) -> float:
    """A trace or a quadratic form of complex arrays is often left complex, which pymanopt lets pass."""
    if value.size != 1:
        raise ValueError(f"The cost must be one number, but has shape {value.shape}; return its sum")
    if abs((number := value.item()).imag) > 1e-6 * abs(number.real):
        # Near zero, the cost is no measure of its own rounding.
        change = sum(np.linalg.norm(a) * np.linalg.norm(b) for a, b in zip(x, egrads, strict=True))
        if abs(number.imag) > 1e-3 * change:
            raise TypeError(f"The cost must be real, got {number}; return its real part or its modulus")
    return float(number.real)
