"""`minimize`: its arguments, and the parts that it assembles."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from .._arrays import Data, require_count
from .._linalg import full_precision
from ..manifolds import Manifold
from .batching import over_starts
from .directions import Conjugate, LimitedBFGS, Steepest
from .driver import Driver
from .landscape import Iterate
from .ledger import Ledger
from .line_search import LineSearch
from .method import Method
from .objective import UserFunction
from .posing import pose
from .result import Result
from .space import Space
from .trust_regions import TrustRegions

METHODS: dict[str, Callable[[Iterate], Method]] = {
    "lbfgs": functools.partial(LineSearch, LimitedBFGS),
    "conjugate-gradient": functools.partial(LineSearch, Conjugate),
    "steepest-descent": functools.partial(LineSearch, Steepest),
    "trust-regions": TrustRegions,
}
_TOLERANCES = {torch.float32: 2e-6, torch.float64: 1e-9}


def minimize(
    cost: UserFunction,
    x0: Data,
    manifold: Any,
    *,
    args: Sequence[Any] = (),
    method: str = "lbfgs",
    tol: float | None = None,
    max_iter: int = 2000,
    grad: UserFunction | Literal[True] | None = None,
    hessp: UserFunction | None = None,
    starts: int = 1,
    callback: Callable[[Result], bool | None] | None = None,
    progress: bool = False,
    generator: torch.Generator | None = None,
) -> Result:
    """Find a local minimum of one problem, or of each in a batch.

    Parameters
    ----------
    cost
        A torch function, called as `cost(*points, *args)`. A scalar value is one problem. A value of shape (B,)
        is B independent problems along the first axis of `x0`.
    x0, manifold
        The start and its manifold, or tuples of equal length for a product. The start is projected, and sets
        the precision and the device.
    args
        Data with the problems along the first axis, so that finished ones can be dropped. Shared data stays in
        the cost's closure.
    method
        "lbfgs", "conjugate-gradient", "steepest-descent" or "trust-regions".
    tol
        The solver stops when the gradient is about as small as moving the point by `tol` of its size would make
        it. The default is 1e-9 in double precision and 2e-6 in single.
    max_iter
        The most steps for each problem.
    grad
        The Euclidean gradient in torch's convention, called as `cost` is; or True if `cost` returns
        `(value, gradient)`. For a product it is a tuple. The default is autograd.
    hessp
        The derivative of that gradient along vectors, called as `hessp(*points, *vectors, *args)`.
    starts
        Solve from `x0` and from `starts − 1` random points, and keep each problem's best.
    callback
        Called with the `Result` so far after each trial step. It stops the run by returning True.
    progress
        Whether to show a bar of the finished problems.
    generator
        The source of the random starts.
    """
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(map(repr, METHODS))}; got {method!r}")
    if tol is not None and not 0 <= tol < 1:
        raise ValueError(f"tol is relative, so it must be at least 0 and below 1; got {tol}")
    max_iter, starts = require_count(max_iter, "max_iter", 0), require_count(starts, "starts")
    second_order = METHODS[method] is TrustRegions

    with torch.inference_mode(False), torch.no_grad(), full_precision(), np.errstate(all="ignore"):
        posed = pose(cost, x0, manifold, args, grad, hessp)
        shape, points = tuple(posed.slope.value.shape), posed.points
        if starts > 1:
            points = [
                torch.cat([x, _random_starts(m, x.repeat(starts - 1, *[1] * (x.dim() - 1)), generator)])
                for m, x in zip(posed.manifolds, points if shape else [x[None] for x in points], strict=True)
            ]
        like = tuple(x0) if isinstance(manifold, tuple | list) else x0
        ledger = Ledger([x.clone() for x in points], starts, shape, like)
        bar = tqdm(total=len(ledger.nit), unit="problem") if progress else None
        driver = Driver(
            Space(posed.manifolds, points, ledger.batched),
            over_starts(posed, starts),
            ledger,
            METHODS[method],
            second_order,
            _TOLERANCES[points[0].dtype.to_real()] if tol is None else tol,
            max_iter,
            None if callback is None else lambda: _asks_to_stop(callback, ledger.result()),
            lambda count: bar is not None and bar.update(count - bar.n),
        )
        try:
            driver.run(posed.slope if starts == 1 else None)
        finally:
            if bar is not None:
                bar.close()
        return ledger.result()


def _random_starts(manifold: Manifold, like: Tensor, generator: torch.Generator | None) -> Tensor:
    return manifold.random(like.shape, dtype=like.dtype, device=like.device, generator=generator)


def _asks_to_stop(callback: Callable[[Result], bool | None], result: Result) -> bool:
    try:
        return bool(callback(result))
    except StopIteration:
        return True
