"""A user's cost, with any derivatives and manifolds of their own, as a problem for the cross-check."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from pymanopt.manifolds import Product

from .._arrays import Data, require_finite
from ..diagnostics import check_manifold
from ..manifolds import Manifold, Stacks
from ..solvers import Inputs, for_autograd, read_inputs
from .borrowed import Borrowed
from .foreign import Wrapped, projection_fault
from .problem import Points, Problem, Terms, mixed, mixing_weights, reference_problem
from .reference import to_pymanopt
from .sqp import MAX_UNKNOWNS

# Central differences over this share of the point's size are good to about 1e-10.
_STEP = 1e-5
# What check_manifold tests and the solvers use.
_USED = ("points", "projection", "metric", "retraction", "transport", "Hessian")


def from_cost(cost: Callable[..., Any], x0: Data, manifold: Any, args: Sequence[Any], **options: Any) -> Problem:
    """`options` are those of `read_inputs`."""
    inputs = read_inputs(cost, x0, manifold, args, double=True, **options)
    objective, points, value, manifolds, *_ = inputs
    if objective.batch:
        raise ValueError(
            f"crosscheck takes one problem, but the batch has shape {objective.batch}; pass one, or the sum"
        )
    require_finite(value, "The cost at x0")
    factors = objective.product.unstack(points)
    product = Product([_counterpart(m, x) for m, x in zip(manifolds, factors, strict=True)])
    functions = _Functions(objective, value.device)
    terms = None if inputs.terms is None else _terms(inputs, functions)
    if terms is not None:
        weights, vector = mixing_weights(value.numpy(force=True)), objective.cost
        objective = dataclasses.replace(objective, cost=lambda *given: mixed(vector(*given), weights), vector=False)
        functions = _Functions(objective, value.device)

    by_hand = {name: options.get(name) for name in ("grad", "hessp", "preconditioner")} | {"cost": cost, "args": args}
    if not objective.on_arrays:
        # These take single-precision data as double.
        by_hand = {name: getattr(objective, name) for name in by_hand}
    differentiable, is_product = for_autograd(objective).cost, isinstance(manifold, tuple | list)
    borrowed = {each.manifold: each.like for each in product.manifolds if isinstance(each, Borrowed)}
    # A subclass may have changed an operation that its counterpart in NumPy still has right.
    own = {m: x for m, x in zip(manifolds, factors, strict=True) if not type(m).__module__.startswith("mcnn_bridge.")}
    by_differences = terms is None and objective.evaluate(points, second_order=True).hessian is None
    return Problem(
        getattr(cost, "__name__", "cost").replace("<lambda>", "cost"),
        tuple(getattr(each, "manifold", each) for each in manifolds),
        [x.numpy(force=True) for x in factors],
        lambda *x: differentiable(*x, *objective.args),
        reference_problem(product, functions.value, functions.gradient, functions.hessian),
        device=value.device,
        terms=terms,
        by_hand=by_hand if terms is None else {},
        on_arrays=objective.on_arrays,
        starts_from_arrays=not isinstance(x0[0] if is_product else x0, torch.Tensor),
        given_as_tuple=is_product,
        shared=[*_shared_derivatives(options, by_differences, terms), *(f"the geometry of {m!r}" for m in borrowed)],
        faults=[fault for m, x in (own | borrowed).items() for fault in _geometry_faults(m, x)],
    )


def _counterpart(manifold: Manifold, x: torch.Tensor) -> Any:
    try:
        return to_pymanopt(manifold, x.shape)
    except TypeError:
        return Borrowed(manifold, x)


def _shared_derivatives(options: dict[str, Any], by_differences: bool, terms: Terms | None) -> list[str]:
    if terms is not None:
        return ["the costs and constraints"]
    hessian = (
        "by hand" if options.get("hessp") else "by differences, as none is given" if by_differences else "by autograd"
    )
    return ["the cost", f"its gradient {'by hand' if options.get('grad') else 'by autograd'}", f"its Hessian {hessian}"]


def _geometry_faults(manifold: Manifold, x: torch.Tensor) -> list[str]:
    """A fault that both sides share would not show in their answers."""
    wrapped = isinstance(manifold, Wrapped)
    if isinstance(manifold, Wrapped) and (fault := projection_fault(manifold.original)):
        return [fault]
    faults = check_manifold(manifold, x.shape, dtype=x.dtype, device=x.device).faults
    # The other parts are checked against a projection on the manifold, which pymanopt's need not have.
    parts = ("retraction", "transport") if wrapped else _USED
    return [f"{manifold!r} has a wrong {part}: {faults[part]}" for part in parts if part in faults]


def _terms(inputs: Inputs, functions: "_Functions") -> Terms:
    vector, layout = inputs.objective, inputs.terms
    assert layout is not None
    if (unknowns := sum(x.nbytes for x in inputs.points) // 8) > MAX_UNKNOWNS:
        raise ValueError(f"SLSQP takes at most {MAX_UNKNOWNS} real unknowns, not {unknowns}; check a smaller problem")
    return Terms(
        lambda *x: vector.cost(*x, *vector.args),
        lambda *x: vector.value(functions.stacks(x)).numpy(force=True),
        layout.costs,
        *(bound[0].numpy(force=True) for bound in (layout.lower, layout.upper)),
    )


class _Functions:
    """An objective on NumPy arrays."""

    def __init__(self, objective: Any, device: torch.device) -> None:
        self.objective, self.device = objective, device

    def stacks(self, arrays: Points) -> Stacks:
        return self.objective.product.stack([torch.tensor(np.array(x, order="C"), device=self.device) for x in arrays])

    def _arrays(self, stacks: Stacks) -> Points:
        return [tensor.numpy(force=True) for tensor in self.objective.product.unstack(stacks)]

    def value(self, *x: Any) -> float:
        return self.objective.value(self.stacks(x)).item()

    def gradient(self, *x: Any) -> Points:
        return self._arrays(self.objective.evaluate(self.stacks(x)).egrads)

    def hessian(self, *both: Any) -> Points:
        x, u = both[: len(both) // 2], both[len(both) // 2 :]
        points, vectors = self.stacks(x), self.stacks([np.asarray(v, y.dtype) for v, y in zip(u, x, strict=True)])
        if (product := self.objective.evaluate(points, second_order=True).hessian) is not None:
            return self._arrays(product(vectors))
        size, length = (np.linalg.norm(list(map(np.linalg.norm, each))) or 1 for each in (x, u))
        step = _STEP * size / length
        ahead, behind = (
            self.objective.evaluate(self.objective.product.retract(points, [t * v for v in vectors])).egrads
            for t in (step, -step)
        )
        return self._arrays([(a - b) / (2 * step) for a, b in zip(ahead, behind, strict=True)])
