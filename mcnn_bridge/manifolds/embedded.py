"""Submanifolds of complex space, with the metric ⟨U, V⟩ = Re tr(UᴴV)."""

import abc
from collections.abc import Sequence

import torch
from torch import Tensor

from .._linalg import entries, from_entries, is_untracked, real_inner, real_norm, write_back
from .base import Kernel, Manifold, broadcast_over
from .subclassing import unguarded


class EmbeddedManifold(Manifold):
    """A manifold inside complex space, with the metric ⟨U, V⟩ = Re tr(UᴴV).

    A subclass sets `ndim` and writes `_projx` and the orthogonal projection `_proju`. The retraction is then
    `projx(x + u)`. It may add `_expmap` and `_logmap`, or replace any method of `Manifold`, the metric included.
    """

    euclidean_metric = True

    @abc.abstractmethod
    def _projx(self, x: Tensor) -> Tensor: ...

    @abc.abstractmethod
    def _proju(self, x: Tensor, u: Tensor) -> Tensor: ...

    def projx(self, x: Tensor) -> Tensor:
        return self._projx(x).contiguous()

    def proju(self, x: Tensor, u: Tensor) -> Tensor:
        return self._proju(x, u)

    def inner(self, x: Tensor, u: Tensor, v: Tensor | None = None, *, keepdim: bool = False) -> Tensor:
        return real_inner(broadcast_over(x, u), u if v is None else v, self.ndim, keepdim)

    def norm(self, x: Tensor, u: Tensor, *, keepdim: bool = False) -> Tensor:
        return real_norm(broadcast_over(x, u), self.ndim, keepdim)

    @unguarded
    def egrad2rgrad(self, x: Tensor, u: Tensor) -> Tensor:
        return self.proju(x, u)

    def retr(self, x: Tensor, u: Tensor) -> Tensor:
        return self._projx(x + u) if type(self).projx is EmbeddedManifold.projx else self.projx(x + u)

    def retr_transp(self, x: Tensor, u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        y = self._projx(x + self._proju(x, u))
        return y, self._proju(y, self._proju(x, v))

    def step_gradient(self, x: Tensor, egrad: Tensor) -> Tensor:
        if self.flat or not (kernel := self._kernel_at(x, egrad)):
            return self.egrad2rgrad(x, egrad)
        return from_entries(kernel.project(entries(x), entries(egrad)), x)

    def step_(self, x: Tensor, direction: Tensor, scale: float, carried: Sequence[Tensor] = ()) -> None:
        if not (kernel := self._kernel_at(x, direction, *carried)):
            x.copy_(self._projx(torch.add(x, self._proju(x, direction), alpha=scale)))
            for vector in carried:
                vector.copy_(self._proju(x, vector))
            return
        kernel.step_(point := entries(x), entries(direction), float(scale))
        write_back(point, x)
        for vector in carried:
            vector.copy_(from_entries(kernel.project(point, entries(vector)), x))

    def _kernel_at(self, x: Tensor, *vectors: Tensor) -> Kernel | None:
        shape, dtype = x.shape, x.dtype
        for u in vectors:
            # A kernel checks no bounds. torch names what does not fit.
            if u.shape != shape or u.dtype != dtype:
                return None
        suited = x.is_cpu and dtype in self.dtypes and len(shape) >= self.ndim and is_untracked(x, vectors[0])
        return self.cpu_kernel(shape) if suited else None
