"""numba's compiler, set up once. Importing this loads numba, so `import mcnn_bridge` must not reach it."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def _compiled(function: Function, **options: Any) -> Any:
    options |= {"nogil": True, "error_model": "numpy", "forceinline": True, "no_cfunc_wrapper": True}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:
        # Neither the installation nor the user's home can be written to, so each process compiles for itself.
        return numba.njit(function, **options)


def rule(function: Function) -> Function:
    """Compile a solver's decisions, with IEEE arithmetic."""
    return _compiled(function)


def kernel(function: Function) -> Function:
    """Compile a loop over entries. Its sums may be reordered, which lets them use vector instructions."""
    return _compiled(function, fastmath={"reassoc", "contract", "nsz"})
