"""`minimize`: its arguments, and the parts that it assembles."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from scipy.optimize import NonlinearConstraint

from .._arrays import Data, Generator, as_generator, require_count
from .._linalg import full_precision
from .._torch import is_forward_or_functional
from ..manifolds import Stacks
from .barzilai_borwein import BarzilaiBorwein
from .batch import with_starts
from .confirming import Care
from .conjugate_gradient import ConjugateGradient
from .implicit import correct_multipliers, differentiable_result
from .inputs import Inputs, read_inputs, require_invariant
from .lbfgs import LBFGS
from .method import Method
from .objective import UserFunction
from .result import Result
from .running import Run
from .steepest_descent import SteepestDescent
from .stopping import TOLERANCES, require_tolerance
from .trust_regions import TrustRegions

METHODS: dict[str, Method] = {
    "lbfgs": LBFGS(),
    "conjugate-gradient": ConjugateGradient(),
    "steepest-descent": SteepestDescent(),
    "barzilai-borwein": BarzilaiBorwein(),
    "trust-regions": TrustRegions(),
}


def as_method(method: str | Method) -> Method:
    if isinstance(method, Method):
        return method
    if not (isinstance(method, str) and method in METHODS):
        raise ValueError(
            f"method must be one of {', '.join(map(repr, METHODS))}, or settings such as "
            f"mcnn_bridge.solvers.LBFGS(memory=20); got {method!r}"
        )
    return METHODS[method]


def minimize(
    cost: UserFunction,
    x0: Data,
    manifold: Any,
    *,
    args: Sequence[Any] = (),
    constraints: NonlinearConstraint | Sequence[NonlinearConstraint] = (),
    method: str | Method = "lbfgs",
    tol: float | None = None,
    gtol: float | None = None,
    max_iter: int = 2000,
    max_time: float | None = None,
    confirm: bool = True,
    grad: UserFunction | Literal[True] | None = None,
    hessp: UserFunction | None = None,
    preconditioner: UserFunction | None = None,
    starts: int = 1,
    callback: Callable[[Result], bool | None] | None = None,
    progress: bool = False,
    generator: Generator = None,
) -> Result:
    """Find a local minimum of one problem, or of each in a batch.

    Parameters
    ----------
    cost
        A torch function, called as `cost(*points, *args)`. A scalar value is one problem. Any other shape is that of
        a batch of independent problems, along the leading axes of `x0`.
    x0, manifold
        The start and its manifold, or tuples of equal length for a product. The start is projected, and sets
        the device and the precision of the result.
    args
        Data whose leading axes are the batch's, or 1, so that finished problems can be dropped. Shared data stays
        in the cost's closure.
    constraints
        One or several of SciPy's `NonlinearConstraint(fun, lb, ub)`, for lb ≤ fun ≤ ub. `fun` is written and called as
        the cost is, and may have any axes after the batch's. The bounds broadcast to it.
    method
        "lbfgs", "conjugate-gradient", "steepest-descent", "barzilai-borwein" or "trust-regions"; or its settings
        from `mcnn_bridge.solvers`, such as `LBFGS(memory=20)`.
    tol
        The distance from a stationary point at which to stop, relative to the size of the point. The default is
        1e-9 in double precision and 2e-6 in single.
    gtol
        The norm of the Riemannian gradient at which to stop. Given alone, it replaces `tol`.
    max_iter, max_time
        The most steps for each problem, and the most seconds for all.
    confirm
        Whether to confirm each answer by a second descent. Without it, as for an inner loop, success means only that
        the gradient is small, which it also is at a saddle.
    grad
        The Euclidean gradient in torch's convention, called as `cost` is; or True if `cost` returns
        `(value, gradient)`. For a product it is a tuple. The default is autograd. With `grad`, the cost and its
        derivatives may all be written in NumPy.
    hessp
        The derivative of that gradient along vectors, called as `hessp(*points, *vectors, *args)`.
    preconditioner
        A positive definite approximation of the inverse Hessian, applied to tangent vectors and called as `hessp` is.
    starts
        Solve from `x0` and from `starts − 1` random points, and keep each problem's best.
    callback
        Called with the `Result` so far after each trial step. It stops the run by returning True.
    progress
        Whether to show a bar of the finished problems.
    generator
        The source of the random starts.
    """
    method = as_method(method)
    require_tolerance(tol)
    for name, limit in (("gtol", gtol), ("max_time", max_time)):
        if limit is not None and not limit >= 0:
            raise ValueError(f"{name} must be at least 0, got {limit}")
    max_iter, starts = require_count(max_iter, "max_iter", 0), require_count(starts, "starts")
    deadline = time.monotonic() + (math.inf if max_time is None else max_time)

    largest = isinstance(cost, _Costs)
    cost = cost.function if isinstance(cost, _Costs) else cost

    def read() -> tuple[Inputs, Stacks]:
        found = read_inputs(
            cost, x0, manifold, args, grad, hessp, preconditioner, constraints=constraints, minimax=largest
        )
        require_invariant(found)
        return found, with_starts(found, starts, as_generator(generator, found.points[0].device))

    if is_forward_or_functional():
        raise RuntimeError(
            "A solve cannot run under torch.func or forward-mode autograd; "
            "use backward() or torch.autograd.grad, and pass a batch in place of vmap"
        )
    tracking = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.no_grad(), full_precision(), np.errstate(all="ignore"):
        inputs, points = read()
        if tracking and inputs.objective.on_arrays and any(getattr(arg, "requires_grad", False) for arg in args):
            raise TypeError("args require a gradient, which a NumPy cost cannot give; detach them, or use torch")
        like = tuple(x0) if isinstance(manifold, tuple | list) else x0
        default = 0.0 if gtol is not None else TOLERANCES[inputs.precision]
        rules = {"tol": default if tol is None else tol, "gtol": -1 if gtol is None else gtol, "max_iter": max_iter}
        care = Care.NONE if not confirm else Care.OWN_TOLERANCE if tol or gtol else Care.FULL
        run = Run(inputs, starts, like, method, rules, deadline, callback, progress, care)
        answers, accuracy = run.solve(points, lambda: read()[1]), tol or TOLERANCES[inputs.precision]
        if inputs.terms:
            correct_multipliers(answers, accuracy)
        return differentiable_result(answers, args, accuracy) if tracking else answers.result()


class _Costs(NamedTuple):
    function: UserFunction


def minimax(costs: UserFunction, x0: Data, manifold: Any, **options: Any) -> Result:
    """Find a local minimum of the largest of several smooth costs, for one problem or for each in a batch.

    `costs(*points, *args)` returns them along a last axis, after the batch's. The options and the result are those of
    `minimize`. `fun` is the largest cost, and `weights` shows which of them hold it up. `grad` returns the gradient of
    each cost, along an axis after the batch's. There is no `hessp`.
    """
    if options.get("hessp") is not None:
        raise TypeError("minimax takes no hessp; leave it out, and write the costs or their grad in torch")
    return minimize(_Costs(costs), x0, manifold, **options)  # type: ignore[arg-type]
