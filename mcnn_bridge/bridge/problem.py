"""One problem, as the torch side and the pymanopt side each see it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import geoopt
import numpy as np
import pymanopt
import torch
from pymanopt.manifolds import Product
from torch import Tensor

from .reference import Array, to_pymanopt

Points = Sequence[Array]


class Terms(NamedTuple):
    """The costs, whose largest is minimised, and then the constraints: as one vector in torch, and in NumPy."""

    function: Callable[..., Tensor]
    reference: Callable[..., Array]
    costs: int
    lower: Array
    upper: Array

    def largest_cost(self, points: Points) -> float:
        return float(self.reference(*points)[: self.costs].max())


def mixed(terms: Sequence[Any], weights: Array) -> Any:
    return sum(term * float(weight) for term, weight in zip(terms, weights, strict=True))


def mixing_weights(values: Array) -> Array:
    """Weights with no pattern, under which terms of these sizes count about alike."""
    return np.random.default_rng(0).uniform(1, 2, len(values)) / np.where(values != 0, abs(values), 1)


@dataclass(frozen=True)
class Problem:
    """A cost on a product of manifolds, most often of one."""

    name: str
    manifolds: tuple[geoopt.Manifold, ...]
    start: Points
    #: The torch side's cost.
    cost: Callable[..., Tensor]
    #: The pymanopt side's problem. It also judges every solver's answer.
    reference: pymanopt.Problem
    #: The least cost, where it has a closed form.
    optimum: float | None = None
    seed: int | None = None
    #: Where the torch side runs.
    device: torch.device | str = "cpu"
    #: With these, `cost` and `reference` are a mix of all the terms, which shows their gradients and symmetries.
    terms: Terms | None = None
    #: The user's cost and derivatives, as arguments of `minimize`, and whether they are written in NumPy.
    by_hand: dict[str, Any] = field(default_factory=dict)
    on_arrays: bool = False
    #: The form in which the user gave the start, and so in which their solver gets it.
    starts_from_arrays: bool = False
    given_as_tuple: bool = False
    #: The manifolds in the user's words, and the gradient that pymanopt's solvers follow, if `reference` has others.
    place: str = ""
    peer_gradient: Callable[[Points], Any] | None = None
    #: False if the manifold has no Hessian of its own to check a given one on.
    checks_hessian: bool = True
    #: The parts that both sides use, and what is known to be wrong with any part.
    shared: Sequence[str] = ()
    faults: Sequence[str] = ()

    @property
    def is_product(self) -> bool:
        return self.given_as_tuple or len(self.manifolds) > 1

    def arguments(self, points: Points) -> dict[str, Any]:
        """What `minimize` takes to start from `points`."""
        start = tuple(points if self.on_arrays else self.tensors(points))
        return {"cost": self.cost, "x0": start, "manifold": self.manifolds} | self.by_hand

    def tensors(self, points: Points) -> list[Tensor]:
        return [torch.tensor(np.ascontiguousarray(point), device=self.device) for point in points]

    def value(self, points: Points) -> float:
        return float(self.reference.cost(points))

    def grad_norm(self, points: Points) -> float:
        """The norm of the Riemannian gradient."""
        return float(self.reference.manifold.norm(points, self.reference.riemannian_gradient(points)))

    def violation(self, points: Points) -> float:
        factors = self.reference.manifold.manifolds
        return float(np.max([factor.violation(point) for factor, point in zip(factors, points, strict=True)]))

    def some_direction(self, points: Points) -> Any:
        """A unit tangent vector with no special alignment. It is the same on every call."""
        rng, manifold = np.random.default_rng(0), self.reference.manifold
        noise = [
            normal(rng, *point.shape) if np.iscomplexobj(point) else rng.normal(size=point.shape) for point in points
        ]
        direction = manifold.projection(points, noise)
        return direction / manifold.norm(points, direction)


def measured(function: Callable[[Points], float], points: Points) -> float:
    """NaN at a point that is not finite, or at which a matrix is singular. A solver may return anything."""
    try:
        with np.errstate(all="ignore"):
            return function(points) if all(np.isfinite(x).all() for x in points) else np.nan
    except (np.linalg.LinAlgError, torch.linalg.LinAlgError):
        return np.nan


def product_manifold(manifolds: Sequence[geoopt.Manifold], points: Points) -> Product:
    return Product([to_pymanopt(m, point.shape) for m, point in zip(manifolds, points, strict=True)])


def reference_problem(
    product: Product,
    cost: Callable[..., Any],
    gradient: Callable[..., Any],
    hessian: Callable[..., Any],
) -> pymanopt.Problem:
    """A pymanopt problem from a cost and its Euclidean derivatives on arrays."""
    declare = pymanopt.function.numpy(product)

    def listed(function: Callable[..., Any]) -> Any:
        # pymanopt's backends answer for one factor with a bare array, which its own product then refuses.
        return declare(lambda *arrays: [result] if isinstance(result := function(*arrays), Array) else list(result))

    value = declare(lambda *points: cost(*points))
    return pymanopt.Problem(product, value, euclidean_gradient=listed(gradient), euclidean_hessian=listed(hessian))


def normal(rng: np.random.Generator, *shape: int) -> Array:
    """Standard complex normal entries."""
    return (rng.normal(size=shape) + 1j * rng.normal(size=shape)) / np.sqrt(2)
