"""Manifolds whose points are another manifold's, stored in a different layout."""

import abc
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._linalg import as_real, complex_dtype, real_inner, trailing_axes
from .base import EmbeddedManifold, HessianMap, Verdict, broadcast_over


class _View(EmbeddedManifold):
    def __init__(self, base: EmbeddedManifold, **settings: Any) -> None:
        if not isinstance(base, EmbeddedManifold):
            raise TypeError(f"{self.name} takes an instance of one of mcnn_bridge's manifolds, got {base!r}")
        if not base.euclidean_metric:
            raise TypeError(f"{self.name} has the Euclidean metric, which {base!r} has not; use it on plain matrices")
        super().__init__(manifold=base, **settings)
        self.base = base

    @abc.abstractmethod
    def _unwrap(self, stored: Tensor) -> Tensor:
        """The tensor in the base manifold's layout."""

    @abc.abstractmethod
    def _wrap(self, point: Tensor) -> Tensor:
        """The tensor in the stored layout."""

    @abc.abstractmethod
    def _base_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]: ...

    def _projx(self, x: Tensor) -> Tensor:
        return self._wrap(self.base._projx(self._unwrap(x)))

    def _proju(self, x: Tensor, u: Tensor) -> Tensor:
        return self._wrap(self.base._proju(self._unwrap(x), self._unwrap(u)))

    def _expmap(self, x: Tensor, u: Tensor) -> Tensor:
        return self._wrap(self.base._expmap(self._unwrap(x), self._unwrap(u)))

    def _logmap(self, x: Tensor, y: Tensor) -> Tensor:
        return self._wrap(self.base._logmap(self._unwrap(x), self._unwrap(y)))

    def _move_(self, x: Tensor, direction: Tensor, scale: float) -> None:
        point = self._unwrap(x)
        self.base._move_(point, self._unwrap(direction), scale)
        x.copy_(self._wrap(point))

    def hessian_map(self, x: Tensor, egrad: Tensor) -> HessianMap:
        convert = self.base.hessian_map(self._unwrap(x), self._unwrap(egrad))
        return lambda u, ehess: self._wrap(convert(self._unwrap(u), self._unwrap(ehess)))

    def _constraint_error(self, x: Tensor) -> Tensor:
        error = self.base._constraint_error(self._unwrap(x))
        inside = error.dim() - (x.dim() - self.ndim)
        return error.amax(trailing_axes(inside)) if inside else error

    def _random(self, shape: tuple[int, ...], dtype: torch.dtype | None, **options: Any) -> Tensor:
        return self._wrap(self.base._random(self._base_shape(shape), complex_dtype(dtype), **options))

    def _origin(self, shape: tuple[int, ...], dtype: torch.dtype | None, device: Any) -> Tensor:
        return self._wrap(self.base._origin(self._base_shape(shape), dtype, device))


class RealView(_View):
    """A complex manifold on real tensors with a last axis (Re, Im).

    Use it for the parts of geoopt that are only right on real tensors: amsgrad, products with real
    factors, and the samplers.

    Parameters
    ----------
    manifold
        The complex manifold.
    """

    def __init__(self, manifold: EmbeddedManifold) -> None:
        super().__init__(manifold)
        self.ndim = manifold.ndim + 1
        # A retraction along geodesics, with parallel transport, can be run backwards and preserves volume.
        self.reversible = manifold.parallel_transport is not None

    def _unwrap(self, stored: Tensor) -> Tensor:
        # view_as_complex fails at an odd offset, where a factor of a ProductManifold may lie.
        return torch.complex(*stored.unbind(-1))

    def _wrap(self, point: Tensor) -> Tensor:
        return as_real(point)

    def _base_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[:-1]

    def transp(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        """Carry `v` from `x` to `y`: in parallel where the manifold can, as the samplers need."""
        self._check(x, y, v)
        transport = self.base.parallel_transport or self.base.transp
        return self._wrap(transport(self._unwrap(x), self._unwrap(y), self._unwrap(v)))

    def component_inner(self, x: Tensor, u: Tensor, v: Tensor | None = None) -> Tensor:
        """The complex manifold's `component_inner`, shared by both parts."""
        v = u if v is None else v
        self._check(x, u, v)
        return self.base.component_inner(self._unwrap(x), self._unwrap(u), self._unwrap(v)).unsqueeze(-1)

    def second_moment(self, x: Tensor, u: Tensor) -> Tensor:
        return real_inner(u, u, 1, keepdim=True)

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
        self, manifold: EmbeddedManifold, shape: Sequence[int], groups: int = 1, transposed: bool = False
    ) -> None:
        super().__init__(manifold, shape=tuple(shape), groups=groups, transposed=transposed)
        self.shape, self.ndim, self.transposed = tuple(shape), len(shape), transposed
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

    def _check_shape(self, shape: Sequence[int], name: str) -> Verdict:
        if tuple(shape[-self.ndim :]) == self.shape:
            return True, None
        return False, f"{self!r} takes kernels of shape {self.shape}, but {name} has shape {tuple(shape)}"
