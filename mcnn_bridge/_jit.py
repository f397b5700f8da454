"""numba's compiler, set up once. Importing this loads numba, so `import mcnn_bridge` must not reach it."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])
_REORDERED = {"reassoc", "contract", "nsz"}


def _compiled(function: Function, **options: Any) -> Any:
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:
        # Neither the installation nor the user's home can be written to, so each process compiles for itself.
        return numba.njit(function, **options)


def rule(function: Function) -> Function:
    """Compile a solver's decisions, with IEEE arithmetic."""
    return _compiled(function)


def rule_part(function: Function) -> Function:
    """A part of rules. It gets no entry from Python, which would take longer to compile than the part itself."""
    return register_jitable(error_model="numpy", forceinline=True)(function)


def kernel_part(function: Function) -> Function:
    """The same for kernels."""
    return register_jitable(error_model="numpy", forceinline=True, fastmath=_REORDERED)(function)


def formula(function: Function) -> Function:
    """A part that only calls kernels, and so gains nothing from being inlined."""
    return register_jitable(error_model="numpy")(function)


def leaf(function: Function) -> Function:
    """A part that allocates nothing. Counting references to its arrays would take as long as a short loop."""
    return register_jitable(error_model="numpy", forceinline=True, _nrt=False)(function)


def kernel(function: Function) -> Function:
    """Compile a loop over entries. Its sums may be reordered, which lets them use vector instructions."""
    return _compiled(function, fastmath=_REORDERED)
