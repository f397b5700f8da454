"""The side of a manifold that is not geometry: its settings, its equality, and the tensors that it takes."""

from collections.abc import Hashable, Sequence
from typing import Any, ClassVar, Self

import geoopt
import numpy as np
import torch
from torch import Tensor

from .._linalg import SINGLE, complex_dtype
from .compile_guard import guard_compiled_steps

Verdict = tuple[bool, str | None]
COMPLEX, REAL = (torch.complex64, torch.complex128), (torch.float32, torch.float64)


class Interface(geoopt.Manifold):
    ndim: int
    #: The dtypes of its points.
    dtypes: tuple[torch.dtype, ...] = COMPLEX
    # geoopt's samplers run at half the temperature on complex tensors. This makes them refuse.
    reversible = False
    _holds_single = False
    # Kernels for its operations, by name. A subclass inherits none, since it may change what they compute.
    _shortcuts: ClassVar[dict[str, Any]] = {}

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # Here, unpickling passes too, and importing the package changes nothing.
        if not torch.compiler.is_compiling():
            guard_compiled_steps(Interface)
        return super().__new__(cls)

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self._settings = settings
        own = [cls for cls in type(self).__mro__ if "__init__" in vars(cls) and issubclass(cls, Interface)][:-1]
        # A constructor that passed no settings, or that passed only its parent's, may have kept anything.
        complete = not own or own[0].__module__.startswith(__package__) or (len(own) == 1 and settings)
        #: Equal for manifolds that are interchangeable.
        self.identity: Hashable = (type(self), *map(_hashable, settings.values())) if complete else object()

    def __setattr__(self, name: str, value: Any) -> None:
        self._notice(value)
        super().__setattr__(name, value)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        self._notice(tensor)
        super().register_buffer(name, tensor, persistent)

    def _notice(self, value: Any) -> None:
        if isinstance(value, Tensor) and value.dtype in SINGLE:
            self.__dict__["_holds_single"] = True

    @property
    def name(self) -> str:
        return type(self).__name__

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError(f"A manifold is no layer; to project on it in a network, use mcnn_bridge.nn.Project({self!r})")

    def extra_repr(self) -> str:
        return ", ".join(f"{key}={_brief(value)}" for key, value in self._settings.items())

    def __repr__(self) -> str:
        return f"{self.name}({self.extra_repr()})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Interface) and self.identity == other.identity

    def __hash__(self) -> int:
        return hash(self.identity)

    def check_point(self, x: Tensor, *, explain: bool = False) -> Verdict | bool:
        """Whether `x` has a dtype and a shape that this manifold takes."""
        reason = self._dtype_fault(x) or self._shape_fault(x.shape, "x")
        return (reason is None, reason) if explain else reason is None

    def check_vector(self, u: Tensor, *, explain: bool = False) -> Verdict | bool:
        """Whether `u` has a dtype and a shape that this manifold takes."""
        return self.check_point(u, explain=explain)

    def assert_check_point(self, x: Tensor) -> None:
        """Raise unless `check_point` holds."""
        self._check(x)

    def assert_check_vector(self, u: Tensor) -> None:
        """Raise unless `check_vector` holds."""
        self._check(u)

    def _check(self, x: Any = None, *others: Any) -> torch.dtype | None:
        """Raise unless these are tensors of one dtype and one point's shape that it takes, and return that dtype."""
        if (dtype := getattr(x, "dtype", None)) not in self.dtypes:
            if _is_option(x):
                return self._check(*others) if others else None
            raise TypeError(self._dtype_fault(x))
        shape = x.shape
        if reason := self._shape_fault(shape, "x"):
            raise ValueError(reason)
        for other in others:
            if getattr(other, "dtype", None) is not dtype:
                if not _is_option(other):
                    fault = self._dtype_fault(other)
                    raise TypeError(
                        fault or f"{self!r} got both {dtype} and {other.dtype}; convert one with .to({dtype})"
                    )
            elif other.shape != shape and self.ndim and other.shape[-self.ndim :] != shape[-self.ndim :]:
                raise ValueError(
                    f"{self!r} got shapes {tuple(shape)} and {tuple(other.shape)}; "
                    f"pass tensors whose last ndim={self.ndim} axes agree"
                )
        return dtype

    def _dtype_fault(self, x: Tensor) -> str | None:
        if not isinstance(x, Tensor):
            return f"{self!r} takes torch tensors, got {type(x).__name__}; pass torch.as_tensor(x)"
        if x.dtype in self.dtypes:
            return None
        names = " or ".join(str(dtype).removeprefix("torch.") for dtype in self.dtypes)
        other = ", or use RealView for a real tensor with a last axis (Re, Im)" * (self.dtypes == COMPLEX)
        return f"{self!r} takes {names} tensors, got {x.dtype}; pass x.to({self.dtypes[0]}){other}"

    def _shape_fault(self, shape: Sequence[int], name: str) -> str | None:
        if 0 in shape and self.ndim and 0 in shape[-self.ndim :]:
            return (
                f"{self!r} needs entries in each of the last ndim={self.ndim} axes, but {name} has shape {tuple(shape)}"
            )
        ok, reason = self._check_shape(shape, name)
        return None if ok else reason

    def _check_shape(self, shape: Sequence[int], name: str) -> Verdict:
        if len(shape) >= self.ndim:
            return True, None
        return False, (
            f"{self!r} reads the last ndim={self.ndim} axes as one point, but {name} has shape {tuple(shape)}; "
            "add an axis with unsqueeze(-1), or use ComplexSphere(ndim=1) for unit vectors"
        )

    def _own_dtype(self, dtype: torch.dtype | None) -> torch.dtype:
        """`dtype`, or this manifold's dtype of that precision."""
        dtype = dtype or torch.get_default_dtype()
        return next(each for each in (dtype, complex_dtype(dtype), dtype.to_real()) if each in self.dtypes)


def check_square(manifold: Interface, shape: Sequence[int], name: str) -> Verdict:
    if len(shape) >= 2 and shape[-1] == shape[-2]:
        return True, None
    return False, f"{manifold!r} takes square matrices in the last ndim=2 axes, but {name} has shape {tuple(shape)}"


def _is_option(argument: Any) -> bool:
    """Whether it is an argument such as keepdim, and not meant as a tensor."""
    return argument is None or isinstance(argument, bool | str)


def _hashable(setting: Any) -> Hashable:
    if isinstance(setting, Tensor) and not setting.requires_grad:
        setting = setting.numpy(force=True)
    if isinstance(setting, np.ndarray):
        return setting.shape, setting.dtype, setting.tobytes()
    return setting if isinstance(setting, Hashable) and not isinstance(setting, Tensor) else object()


def _brief(setting: Any) -> str:
    return (
        f"<shape {tuple(setting.shape)}>"
        if getattr(setting, "shape", ()) and hasattr(setting, "dtype")
        else repr(setting)
    )
