"""What happens when a manifold is subclassed: its operations get their guard, and stale formulas are dropped."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from .._linalg import SINGLE, InDouble, at_full_precision, is_precision_lowered

_OPERATIONS = (
    "projx",
    "proju",
    "inner",
    "norm",
    "egrad2rgrad",
    "retr",
    "transp",
    "expmap",
    "logmap",
    "dist",
    "lower",
    "retract",
    "retr_transp",
)

_METRIC, _TANGENTS, _POINTS = ("inner",), ("proju", "_proju"), ("projx", "_projx")
#: Each closed form or kernel, and the methods that it was worked out from.
_ASSUMPTIONS = {
    **dict.fromkeys(("egrad2rgrad", "norm", "lower", "component_inner", "second_moment"), _METRIC),
    **dict.fromkeys(("expmap", "_expmap", "logmap", "_logmap", "parallel_transport"), _METRIC + _TANGENTS + _POINTS),
    **dict.fromkeys(("hessian_map", "entry_curvature"), _METRIC + _TANGENTS),
    "inwards": _TANGENTS + _POINTS,
    **dict.fromkeys(("dim", "_constraint_error", "_random", "_origin"), _POINTS),
    "dist": (*_METRIC, *_TANGENTS, "logmap", "_logmap"),
    "euclidean_metric": (*_METRIC, "egrad2rgrad"),
    "flat": _METRIC + _TANGENTS + _POINTS,
    "cpu_kernel": (*_METRIC, *_TANGENTS, *_POINTS, "egrad2rgrad", "retr", "retract", "transp", "entry_curvature"),
    "retract": (*_METRIC, *_TANGENTS, *_POINTS, "retr"),
    **dict.fromkeys(("step_", "retr_transp"), ("proju", "projx", "retr", "transp")),
}


def guarded(operation: Callable[..., Any]) -> Callable[..., Any]:
    """`operation`, with the dtypes and shapes of its tensors checked, and safe from autocast and TF32."""
    name = operation.__name__

    def widening(self: Any, *args: Any, **kwargs: Any) -> Any:
        # The checks, a solve on data in double and `at_full_precision` all bring points in double precision.
        single = next(iter(args or kwargs.values())).dtype in SINGLE
        with contextlib.nullcontext() if single else InDouble():
            return operation(self, *args, **kwargs)

    @functools.wraps(operation)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        if name in self._shortcuts and not kwargs and (result := self._shortcuts[name](self, args)) is not None:
            return result
        dtype = self._check(*args, *kwargs.values()) if kwargs else self._check(*args)
        function = widening if self._holds_single else operation
        if dtype in SINGLE and is_precision_lowered():
            return at_full_precision(function, self, *args, **kwargs)
        return function(self, *args, **kwargs)

    return call


def unguarded(operation: Callable[..., Any]) -> Any:
    """Mark an operation that only calls a guarded one."""
    operation.only_delegates = True  # type: ignore[attr-defined]
    return operation


def prepare_subclass(cls: type, base: type) -> None:
    """Guard the operations of `cls`, and fall back on `base` for each formula that assumes what `cls` replaces."""

    def depth(name: str) -> int:
        return next((index for index, each in enumerate(cls.__mro__) if name in vars(each)), len(cls.__mro__))

    stale = [name for name, assumed in _ASSUMPTIONS.items() if min(map(depth, assumed)) < depth(name)]
    # A class that writes its own expmap may call its parent's.
    stale = [name for name in stale if not (name in ("_expmap", "_logmap") and depth(name[1:]) == 0)]
    for name in _OPERATIONS:
        # A mixin's methods count as the class's own.
        if (owner := cls.__mro__[depth(name)]) is cls or not (issubclass(owner, base) or issubclass(base, owner)):
            operation = getattr(cls, name)
            setattr(cls, name, operation if hasattr(operation, "only_delegates") else guarded(operation))
    cls._shortcuts = vars(cls).get("_shortcuts", {})  # type: ignore[attr-defined]
    for name in stale:
        setattr(cls, name, getattr(base, name))
