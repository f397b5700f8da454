"""What one call of a cost shows about the quickest safe way to make the others."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from torch import Tensor
from torch.autograd.function import BackwardCFunction

from .._torch import has_saved_tensor_hooks, is_plain, is_transformed
from .thin_products import ThinProduct, ThinProducts

#: The attribute that marks a leaf in the graph of a result as the solver's own, for a solve whose cost uses that
#: result.
PRIVATE = "_belongs_to_a_solve"


class Profile(NamedTuple):
    """The numbers are for each problem."""

    #: The bytes of the tensors that a call makes.
    scratch: float = 0
    #: The greatest worth of a thin product. From 1 on, NumPy saves time.
    worth: float = 0
    #: Whether its backward pass is torch's alone, and runs no code of the user's.
    built_in_backward: bool = False


class Profiler(ThinProducts):
    """A block that watches a cost."""

    def __init__(self) -> None:
        super().__init__()
        self._scratch, self._unhooked = 0, True

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = super().__torch_function__(func, types, args, kwargs)
        if is_transformed():
            return result
        if func is Tensor.register_hook or has_saved_tensor_hooks():
            self._unhooked = False
        if (memory := _memory(result)) and memory not in map(_memory, args):
            self._scratch += result.nbytes
        return result

    def profile(self, value: Tensor, count: int) -> Profile:
        """Of the call that returned `value`, for `count` problems."""
        count = max(count, 1)
        built_in = self._unhooked and count > 1 and value.grad_fn is not None and _is_built_in(value)
        return Profile(self._scratch / count, self.worth / count, built_in)


def _memory(tensor: Any) -> int:
    return tensor.untyped_storage().data_ptr() if is_plain(tensor) else 0


def _is_built_in(value: Tensor) -> bool:
    own = f"{ThinProduct.__name__}Backward"
    return not any(isinstance(node, BackwardCFunction) and type(node).__name__ != own for node in nodes(value))


def reaches_other_leaves(value: Tensor, leaves: Sequence[Tensor]) -> bool:
    """Whether `value` depends on a tensor of the user's that requires a gradient."""
    found = (node.variable for node in nodes(value) if hasattr(node, "variable"))
    return any(not hasattr(each, PRIVATE) and all(each is not leaf for leaf in leaves) for each in found)


def nodes(*values: Tensor) -> Iterator[Any]:
    """Each node of their autograd graph."""
    seen: set[Any] = {value.grad_fn for value in values} - {None}
    waiting = list(seen)
    while waiting:
        yield (node := waiting.pop())
        waiting += (new := {earlier for earlier, _ in node.next_functions if earlier is not None} - seen)
        seen |= new
