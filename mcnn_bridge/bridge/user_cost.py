"""The cross-check of a user's own torch cost."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
from tqdm.auto import tqdm

from .._arrays import Data, require_finite
from ..solvers import pose
from .compare import compare
from .compare_constrained import METHODS
from .contenders import CONTENDERS
from .problem import Points, Problem, Terms, mixed, mixing_weights, product_manifold, reference_problem
from .report import Report
from .sqp import MAX_UNKNOWNS


def crosscheck(
    cost: Callable[..., Any],
    x0: Data,
    manifold: Any,
    *,
    args: Sequence[Any] = (),
    constraints: Any = (),
    minimax: bool = False,
    progress: bool = False,
) -> Report:
    """Solve one problem with our solvers, geoopt's and pymanopt's, in double precision, and compare them.

    The arguments are those of `minimize`, or if `minimax` is true, of that function. pymanopt gets torch's derivatives
    of the cost, so finite differences check those. The report's `agree` asks that one of our solvers and one of
    pymanopt's converge, and that no solver is at fault. With `constraints` or `minimax`, SciPy's SLSQP takes pymanopt's
    place, for up to 600 real unknowns.
    """
    posed = pose(cost, x0, manifold, args, double=True, constraints=constraints, minimax=minimax)
    objective, points, value, manifolds, _, layout = posed
    if objective.batch:
        raise ValueError(
            f"crosscheck takes one problem, but the batch has shape {objective.batch}; pass one, or the sum"
        )
    require_finite(value, "The cost at x0")
    terms = None
    if layout is not None:
        if (unknowns := sum(x.nbytes for x in points) // 8) > MAX_UNKNOWNS:
            raise ValueError(
                f"SLSQP takes at most {MAX_UNKNOWNS} real unknowns, not {unknowns}; check a smaller problem"
            )
        vector, weights = objective, mixing_weights(value.numpy(force=True))
        terms = Terms(
            lambda *x: vector.cost(*x, *vector.args),
            lambda *x: vector.value(stacks(x)).numpy(force=True),
            layout.costs,
            *(bound[0].numpy(force=True) for bound in (layout.lower, layout.upper)),
        )
        objective = dataclasses.replace(vector, cost=lambda *given: mixed(vector.cost(*given), weights), vector=False)
    stack, unstack = objective.product.stack, objective.product.unstack

    def arrays(stacks: Sequence[torch.Tensor]) -> Points:
        return [tensor.numpy(force=True) for tensor in unstack(stacks)]

    def stacks(arrays: Points) -> Sequence[torch.Tensor]:
        return stack(problem.tensors(arrays))

    def hessian(*both: Any) -> Points:
        product = objective.evaluate(stacks(both[: len(start)]), second_order=True).hessian
        assert product is not None
        return arrays(product(stacks(both[len(start) :])))

    start = arrays(points)
    reference = reference_problem(
        product_manifold(manifolds, start),
        lambda *x: objective.value(stacks(x)).item(),
        lambda *x: arrays(objective.evaluate(stacks(x)).egrads),
        hessian,
    )
    name = getattr(cost, "__name__", "cost").replace("<lambda>", "cost")
    given = tuple(getattr(each, "manifold", each) for each in manifolds)
    problem = Problem(
        name, given, start, lambda *x: objective.cost(*x, *objective.args), reference, device=value.device, terms=terms
    )
    with tqdm(
        total=len(METHODS) + 1 if terms else len(CONTENDERS), unit="solver", leave=False, disable=not progress
    ) as bar:
        return compare(problem, strict=False, finished=bar.update)
