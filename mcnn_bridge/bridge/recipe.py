"""A problem as one formula for torch and for autograd.numpy, and the `Problem` that it makes."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import autograd.numpy
import geoopt
import numpy as np
import pymanopt
import torch

from ..manifolds import adapt
from .problem import Problem, Terms, mixed, mixing_weights, product_manifold, reference_problem
from .reference import Array


class Recipe(NamedTuple):
    #: Called as cost(xp, *points, *data).
    cost: Callable[..., Any]
    data: tuple[Array, ...]
    factors: Sequence[tuple[geoopt.Manifold, tuple[int, ...]]]
    optimum: float | None
    #: If not 0, `cost` returns a vector: so many costs, and then the constraints, which have these bounds.
    costs: int = 0
    bounds: tuple[Array, Array] = (np.zeros(0), np.zeros(0))


def from_recipe(name: str, recipe: Recipe, seed: int) -> Problem:
    """Give a recipe a random start, and a cost for each side."""
    cost, data, factors, optimum, costs, bounds = recipe
    manifolds = tuple(manifold for manifold, _ in factors)
    generator = torch.Generator().manual_seed(seed)
    start = [adapt(m).random(shape, dtype=torch.complex128, generator=generator).numpy() for m, shape in factors]
    product, tensors = product_manifold(manifolds, start), [torch.from_numpy(array) for array in data]
    terms = None
    if costs:
        vector = recipe.cost
        terms = Terms(lambda *x: vector(torch, *x, *tensors), lambda *x: vector(np, *x, *data), costs, *bounds)
        weights = mixing_weights(terms.reference(*start))

        def cost(xp: Any, *arguments: Any) -> Any:
            return mixed(vector(xp, *arguments), weights)

    @pymanopt.function.autograd(product)
    def numpy_cost(*points: Array) -> Any:
        return cost(autograd.numpy, *points, *data)

    def hessian(*both: Array) -> Any:
        with warnings.catch_warnings():
            # autograd warns of a linear cost's.
            warnings.filterwarnings("ignore", "Output seems independent of input")
            return numpy_cost.get_hessian_operator()(*both)

    return Problem(
        name,
        manifolds,
        start,
        cost=lambda *points: cost(torch, *points, *tensors),
        reference=reference_problem(product, numpy_cost, numpy_cost.get_gradient_operator(), hessian),
        optimum=None if optimum is None else float(optimum),
        seed=seed,
        terms=terms,
    )
