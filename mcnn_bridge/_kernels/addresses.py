"""Reading a tensor by its address, since making an array of it would double the time of a small call."""

from typing import Any

import numba
from numba.extending import intrinsic


def _typed_pointer(typing: Any, address: Any, like: Any) -> Any:
    kind = numba.types.CPointer(like.dtype)
    return kind(address, like), lambda context, code, _, args: code.inttoptr(args[0], context.get_value_type(kind))


#: An address as a pointer to numbers of the dtype of `like`, which is an array or a scalar type.
pointer: Any = intrinsic(_typed_pointer)
