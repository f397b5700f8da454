"""Manifolds whose points are another manifold's, stored in a different layout."""

import abc
import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import geoopt
import numpy as np
import torch
from torch import Tensor

from .._linalg import as_real, squared_modulus, trailing_axes
from .adapter import adapt
from .base import HessianMap, Manifold, broadcast_over, hessian_of
from .interface import REAL, Verdict


class _View(Manifold):
    base: Manifold

    def __init__(self, base: geoopt.Manifold, **settings: Any) -> None:
        if not isinstance(base, geoopt.Manifold):
            raise TypeError(f"{self.name} takes an instance of a manifold, got {base!r}")
        super().__init__(manifold=(base := adapt(base)), **settings)
        # As a plain attribute, it is quicker to reach than as a submodule.
        self.__dict__.update(base=base, euclidean_metric=base.euclidean_metric, flat=base.flat, quotient=base.quotient)

    @abc.abstractmethod
    def _unwrap(self, stored: Tensor) -> Tensor:
        """The tensor in the base manifold's layout."""

    @abc.abstractmethod
    def _wrap(self, point: Tensor) -> Tensor:
        """The tensor in the stored layout."""

    @abc.abstractmethod
    def _base_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]: ...

    def _through(self, operation: Callable[..., Tensor], *stored: Tensor) -> Tensor:
        return self._wrap(operation(*map(self._unwrap, stored)))

    def _inner_axes(self, each: Tensor, *stored: Tensor) -> tuple[int, ...]:
        """The axes of `each`, a number for each of the base's points, that lie within one of ours."""
        return trailing_axes(each.dim() - max(tensor.dim() for tensor in stored) + self.ndim)

    def projx(self, x: Tensor) -> Tensor:
        return self._through(self.base.projx, x).contiguous()

    def proju(self, x: Tensor, u: Tensor) -> Tensor:
        return self._through(self.base.proju, x, u)

    def inner(self, x: Tensor, u: Tensor, v: Tensor | None = None, *, keepdim: bool = False) -> Tensor:
        stored = (x, u, u if v is None else v)
        total = self.base.inner(*map(self._unwrap, stored))
        total = total.sum(axes) if (axes := self._inner_axes(total, *stored)) else total
        return total[(..., *[None] * self.ndim)] if keepdim else total

    def egrad2rgrad(self, x: Tensor, u: Tensor) -> Tensor:
        return self._through(self.base.egrad2rgrad, x, u)

    def retr(self, x: Tensor, u: Tensor) -> Tensor:
        return self._through(self.base.retr, x, u)

    def transp(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        return self._through(self.base.transp, x, y, v)

    def dim(self, x: Tensor) -> int:
        inside = self._base_shape(tuple(x.shape[x.dim() - self.ndim :]))
        return self.base.dim(self._unwrap(x)) * math.prod(inside[: len(inside) - self.base.ndim])

    def _expmap(self, x: Tensor, u: Tensor) -> Tensor:
        return self._through(self.base.expmap, x, u)

    def _logmap(self, x: Tensor, y: Tensor) -> Tensor:
        return self._through(self.base.logmap, x, y)

    def lower(self, x: Tensor, u: Tensor) -> Tensor:
        return self._through(self.base.lower, x, u)

    def hessian_map(self, x: Tensor, egrad: Tensor) -> HessianMap:
        convert = hessian_of(self.base, self._unwrap(x), self._unwrap(egrad))
        return lambda u, ehess: self._through(convert, u, ehess)

    def inwards(self, x: Tensor, egrad: Tensor) -> Tensor | None:
        points = self.base.inwards(self._unwrap(x), self._unwrap(egrad))
        return None if points is None else self._wrap(points)

    def select(self, shape: Sequence[int], batch_ndim: int, chosen: np.ndarray) -> Self:
        base = self.base.select(self._base_shape(tuple(shape)), batch_ndim, chosen)
        return self if base is self.base else type(self)(**{**self._settings, "manifold": base})

    def retract(self, x: Tensor, u: Tensor) -> Tensor:
        return self._through(self.base.retract, x, u)

    def step_(self, x: Tensor, direction: Tensor, scale: float, carried: Sequence[Tensor] = ()) -> None:
        point, *vectors = moved = [self._unwrap(each) for each in (x, *carried)]
        self.base.step_(point, self._unwrap(direction), scale, vectors)
        for stored, each in zip((x, *carried), moved, strict=True):
            # A view has moved the stored tensor already.
            if each.data_ptr() != stored.data_ptr():
                stored.copy_(self._wrap(each))

    def _constraint_error(self, x: Tensor) -> Tensor:
        error = self.base.constraint_error(self._unwrap(x))
        return error.amax(axes) if (axes := self._inner_axes(error, x)) else error

    def _rounding(self, x: Tensor) -> float:
        return self.base._rounding(self._unwrap(x))

    def _random(self, shape: tuple[int, ...], dtype: torch.dtype, **options: Any) -> Tensor:
        return self._wrap(self.base.random(self._base_shape(shape), dtype=self._base_dtype(dtype), **options))

    def _origin(self, shape: tuple[int, ...], dtype: torch.dtype, device: Any) -> Tensor:
        return self._wrap(self.base.origin(self._base_shape(shape), dtype=self._base_dtype(dtype), device=device))

    def _base_dtype(self, dtype: torch.dtype) -> torch.dtype:
        return dtype


class RealView(_View):
    """A complex manifold on real tensors with a last axis (Re, Im).

    Use it for the parts of geoopt that are only right on real tensors: amsgrad, products with real
    factors, and the samplers.

    Parameters
    ----------
    manifold
        The complex manifold.
    """

    dtypes = REAL

    def __init__(self, manifold: geoopt.Manifold) -> None:
        super().__init__(manifold)
        if torch.complex64 not in self.base.dtypes:
            raise TypeError(f"RealView takes a complex manifold, but {self.base!r} is real already; use it as it is")
        self.ndim = manifold.ndim + 1
        # A retraction along geodesics, with parallel transport, can be run backwards and preserves volume.
        self.reversible = self.base.parallel_transport is not None

    def _unwrap(self, stored: Tensor) -> Tensor:
        # view_as_complex fails at an odd offset, where a factor of a ProductManifold may lie.
        return torch.complex(*stored.unbind(-1))

    def _wrap(self, point: Tensor) -> Tensor:
        return as_real(point)

    def _base_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[:-1]

    def _base_dtype(self, dtype: torch.dtype) -> torch.dtype:
        return dtype.to_complex()

    def transp(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        """Carry `v` from `x` to `y`: in parallel where the manifold can, as the samplers need."""
        return self._through(self.base.parallel_transport or self.base.transp, x, y, v)

    def component_inner(self, x: Tensor, u: Tensor, v: Tensor | None = None) -> Tensor:
        """The complex manifold's `component_inner`, shared by both parts."""
        v = u if v is None else v
        self._check(x, u, v)
        return self.base.component_inner(self._unwrap(x), self._unwrap(u), self._unwrap(v)).unsqueeze(-1)

    def second_moment(self, x: Tensor, u: Tensor) -> Tensor:
        return self.base.second_moment(self._unwrap(x), self._unwrap(u)).unsqueeze(-1)

    def _dtype_fault(self, x: Tensor) -> str | None:
        if isinstance(x, Tensor) and x.dtype in (torch.float32, torch.float64):
            return None
        found = x.dtype if isinstance(x, Tensor) else type(x).__name__
        return f"{self!r} takes float32 or float64 tensors, got {found}; pass torch.view_as_real(z)"

    def _check_shape(self, shape: Sequence[int], name: str) -> Verdict:
        if not shape or shape[-1] != 2:
            return (
                False,
                f"{self!r} needs a last axis (Re, Im), but {name} has shape {tuple(shape)}; pass torch.view_as_real(z)",
            )
        return self.base._check_shape(shape[:-1], name)


class KernelView(_View):
    """A convolution kernel, constrained as one (out, in · k₁ · k₂ …) matrix per group.

    Parameters
    ----------
    manifold
        The manifold of those matrices.
    shape
        The kernel's shape, as torch stores it.
    groups
        The convolution's groups.
    transposed
        Whether the kernel is a transposed convolution's, which stores the input channels first.
    """

    def __init__(
        self, manifold: geoopt.Manifold, shape: Sequence[int], groups: int = 1, transposed: bool = False
    ) -> None:
        super().__init__(manifold, shape=tuple(shape), groups=groups, transposed=transposed)
        self.shape, self.ndim, self.transposed = tuple(shape), len(shape), transposed
        self.dtypes = self.base.dtypes
        first, second, taps = shape[0] // groups, shape[1], math.prod(shape[2:])
        self._split = (groups, first, second, taps)
        self._matrices = (groups, second, first * taps) if transposed else (groups, first, second * taps)

    def _unwrap(self, stored: Tensor) -> Tensor:
        batch = stored.shape[: -self.ndim]
        if self.transposed:
            stored = stored.reshape(batch + self._split).transpose(-3, -2)
        return stored.reshape(batch + self._matrices)

    def _wrap(self, point: Tensor) -> Tensor:
        batch = point.shape[:-3]
        if self.transposed:
            point = point.unflatten(-1, (self._split[1], -1)).transpose(-3, -2)
        return point.reshape(batch + self.shape)

    def _base_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[: -self.ndim] + self._matrices

    def component_inner(self, x: Tensor, u: Tensor, v: Tensor | None = None) -> Tensor:
        """The matrices' `component_inner`, repeated for each entry of the kernel."""
        v = u if v is None else v
        self._check(x, u, v)
        matrices = self._unwrap(x)
        return self._wrap(
            broadcast_over(matrices, self.base.component_inner(matrices, self._unwrap(u), self._unwrap(v)))
        )

    def retr_transp(self, x: Tensor, u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        y, carried = self.base.retr_transp(self._unwrap(x), self._unwrap(u), self._unwrap(v))
        return self._wrap(y), self._wrap(carried)

    def second_moment(self, x: Tensor, u: Tensor) -> Tensor:
        if self.euclidean_metric:
            return squared_modulus(u)
        return self._through(lambda x, u: broadcast_over(x, self.base.second_moment(x, u)), x, u)

    def _dtype_fault(self, x: Tensor) -> str | None:
        return self.base._dtype_fault(x)

    def _check_shape(self, shape: Sequence[int], name: str) -> Verdict:
        if tuple(shape[-self.ndim :]) == self.shape:
            return self.base._check_shape(self._base_shape(tuple(shape)), "the kernel as (groups, out, in · k)")
        return False, f"{self!r} takes kernels of shape {self.shape}, but {name} has shape {tuple(shape)}"
