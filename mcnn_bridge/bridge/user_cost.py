"""The cross-check of a user's own torch cost."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from tqdm.auto import tqdm

from .._arrays import Data, require_finite
from ..solvers import pose
from .compare import compare
from .contenders import CONTENDERS
from .problem import Points, Problem, product_manifold, reference_problem
from .report import Report


def crosscheck(
    cost: Callable[..., Any], x0: Data, manifold: Any, *, args: Sequence[Any] = (), progress: bool = False
) -> Report:
    """Solve one problem with our solvers, geoopt's and pymanopt's, in double precision, and compare them.

    The arguments are those of `minimize`. pymanopt gets torch's derivatives of the cost, so finite differences
    check those. The report's `agree` asks that one of our solvers and one of pymanopt's converge, and that no
    solver is at fault.
    """
    objective, points, value, manifolds, _ = pose(cost, x0, manifold, args, double=True)
    if value.dim():
        raise ValueError(
            f"crosscheck takes one problem, but the cost has shape {tuple(value.shape)}; pass one, or the sum"
        )
    require_finite(value, "The cost at x0")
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
        name, given, start, lambda *x: objective.cost(*x, *objective.args), reference, device=value.device
    )
    with tqdm(total=len(CONTENDERS), unit="solver", leave=False, disable=not progress) as bar:
        return compare(problem, strict=False, finished=bar.update)
