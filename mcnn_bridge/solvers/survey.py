"""What one call of a cost shows about the quickest safe way to make the others."""

from typing import Any, NamedTuple

from torch import Tensor
from torch.autograd.function import BackwardCFunction

from .._torch import has_saved_tensor_hooks, is_plain, is_transformed
from .thin_products import ThinProduct, ThinProducts

# After these, code that torch does not see may read or write a tensor.
_ESCAPES = frozenset({"numpy", "__array__", "__dlpack__", "data_ptr", "register_hook", "backward", "__set__"})
_IN_PLACE = frozenset(f"__{name}__" for name in ("setitem", "iadd", "isub", "imul", "itruediv", "ipow", "imod"))


class Habits(NamedTuple):
    """The numbers are for each problem."""

    #: The bytes of the tensors that a call makes.
    scratch: float = 0
    #: The greatest worth of a thin product. From 1 on, NumPy saves time.
    worth: float = 0
    #: Whether its backward pass is torch's alone, and reads nothing that a later call writes.
    self_contained: bool = False


class Survey(ThinProducts):
    """A block that watches a cost."""

    def __init__(self) -> None:
        super().__init__()
        self._made: set[int] = set()
        self._scratch, self._contained = 0, True

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = super().__torch_function__(func, types, args, kwargs)
        if is_transformed():
            return result
        name, given = getattr(func, "__name__", ""), set(map(_memory, args))
        written = [kwargs["out"]] if kwargs and kwargs.get("out") is not None else []
        if name in _IN_PLACE or (name.endswith("_") and not name.endswith("__")) or (kwargs and kwargs.get("inplace")):
            written += args[:1]
        if name in _ESCAPES or has_saved_tensor_hooks() or not self._made.issuperset(map(_memory, written)):
            self._contained = False
        if (memory := _memory(result)) and memory not in given and not written:
            self._made.add(memory)
            self._scratch += result.nbytes
        return result

    def habits(self, value: Tensor) -> Habits:
        """Of the call that returned `value`."""
        count = max(value.numel(), 1)
        contained = self._contained and count > 1 and value.grad_fn is not None and _is_built_in(value.grad_fn)
        return Habits(self._scratch / count, self.worth / count, contained)


def _memory(tensor: Any) -> int:
    return tensor.untyped_storage().data_ptr() if is_plain(tensor) else 0


def _is_built_in(last: Any) -> bool:
    seen, waiting = {last}, [last]
    while waiting:
        node = waiting.pop()
        if isinstance(node, BackwardCFunction) and type(node).__name__ != f"{ThinProduct.__name__}Backward":
            return False
        waiting += (new := {earlier for earlier, _ in node.next_functions if earlier is not None} - seen)
        seen |= new
    return True
