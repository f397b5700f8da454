"""A product of manifolds, with its points and tangent vectors as rows."""

import copy
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from .._linalg import as_shaped, entries
from ..manifolds import Manifold, Product, Stacks
from .rows import Row, beside, library, on_host


class Space:
    """Where a batch of problems lies. Without `batched` there is one problem, and its points have no batch axis.

    A covector is a row whose plain dot product with a vector is their inner product. Under the Euclidean metric it
    is the vector itself.
    """

    def __init__(self, product: Product, batched: bool, like: Tensor) -> None:
        self.product, self.batched, self.euclidean = product, batched, product.euclidean_metric
        self.on_cpu, self.device, self.real = like.is_cpu, like.device, like.dtype.to_real()
        self.eps = torch.finfo(self.real).eps
        shapes, counts = product.stack_shapes(), list(map(len, product.members))
        self._shapes = [(-1,) * batched + shape for shape in shapes]
        self._widths = [math.prod(s) * (1 + dtype.is_complex) for s, dtype in zip(shapes, product.dtypes, strict=True)]
        self._blocks = [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(self._widths, initial=0))]
        self.width = sum(self._widths)
        #: The width of each factor, in the order of a row.
        self.widths = np.repeat(np.floor_divide(self._widths, counts), counts)
        points = [math.prod(s[: len(s) - m.ndim]) for m, s in zip(product.manifolds, product.shapes, strict=True)]
        #: The longest step within each factor.
        self.reach = np.repeat([m.reach * n**0.5 for m, n in zip(product.manifolds, points, strict=True)], counts)
        self.quotients = np.repeat([manifold.quotient for manifold in product.manifolds], counts)
        #: Whether it has a quotient whose metric changes with the size of the point, as those of fixed rank do.
        self.has_factors = any(m.quotient and not m.euclidean_metric for m in product.manifolds)
        self._starts = self.widths.cumsum() - self.widths
        #: Which entries of a row are free, and so may each have a unit of their own.
        self.flat = np.repeat([manifold.flat for manifold in product.manifolds], self._widths)
        edged = [type(m).inwards is not Manifold.inwards for m in product.manifolds]
        self.has_edges = any(edged)
        #: Which entries may shrink towards zero. `projx` undoes that on a compact quotient.
        self.scalable = self.flat | self.quotients.repeat(self.widths) | np.repeat(edged, self._widths)
        kernels = [m.cpu_kernel(s) for m, s in zip(product.manifolds, shapes, strict=True)] if self.on_cpu else [None]
        self._kernels: list[Any] = [] if None in kernels else kernels
        self._curves_entries = any(type(m).entry_curvature is not Manifold.entry_curvature for m in product.manifolds)
        self._free = bool(self.flat.all())
        self.has_flat = bool(self.flat.any())
        self.has_matrices = any(len(shape) > 1 for shape in product.shapes)

    def select(self, count: int, chosen: np.ndarray) -> Self:
        selected = copy.copy(self)
        selected.product = self.product.select(count, chosen)
        return selected

    def pack(self, tensors: Stacks) -> Row:
        """Tensors as a row, which may share their memory."""
        if self.on_cpu:
            blocks = [entries(each, -1, width) for each, width in zip(tensors, self._widths, strict=True)]
            return np.concatenate(blocks, -1) if blocks[1:] else blocks[0]
        parts = [torch.view_as_real(each.resolve_conj()) if each.is_complex() else each for each in tensors]
        rows = [part.reshape(-1, width) for part, width in zip(parts, self._widths, strict=True)]
        return torch.cat(rows, -1) if rows[1:] else rows[0]

    def unpack(self, row: Row) -> Stacks:
        """The inverse of `pack`. Axes before the problems' stay in front."""
        # A stack may start at an odd offset, where complex numbers are misaligned. The product copies it.
        blocks = [row[..., block] * 1 for block in self._blocks] if self._blocks[1:] else [row]
        shapes = self._shapes if row.ndim == 2 else [(*row.shape[:-2], *shape) for shape in self._shapes]
        return list(map(as_shaped if self.on_cpu else _shaped, blocks, self.product.dtypes, shapes))

    def _at(self, operation: Callable[..., Stacks], row: Row, *points: Row) -> Row:
        vectors, stacks = self.unpack(row), map(self.unpack, points)
        if row.ndim == 2:
            return self.pack(operation(*stacks, vectors))
        repeated = [[x.expand_as(u) for x, u in zip(each, vectors, strict=True)] for each in stacks]
        return self.pack(operation(*repeated, vectors)).reshape(row.shape)

    def _by_kernels(self, name: str, point: np.ndarray, row: np.ndarray) -> np.ndarray:
        if not self._kernels[1:]:
            return getattr(self._kernels[0], name)(point, np.ascontiguousarray(row))
        result = np.zeros_like(point)
        for kernel, block in zip(self._kernels, self._blocks, strict=True):
            if operation := getattr(kernel, name, None):
                result[:, block] = operation(point[:, block].copy(), row[:, block].copy())
        return result

    def retract(self, point: Row, step: Row) -> Row:
        """The point after the tangent part of `step`."""
        if self._kernels:
            return self._by_kernels("retract", point, step)
        return self._at(self.product.retract, step, point)

    def nearest(self, row: Row) -> Row:
        return self.pack(self.product.projx(self.unpack(row)))

    def scaled(self, point: Row, ratios: np.ndarray) -> Row:
        """Each problem's point times its ratio, in the factors that have no size of their own."""
        return self.nearest(point * beside(point, np.where(self.scalable, ratios[:, None], 1)))

    def project(self, point: Row, row: Row) -> Row:
        if self._free:
            return row
        return self._by_kernels("project", point, row) if self._kernels else self._at(self.product.proju, row, point)

    def gradient(self, point: Row, egrad: Row) -> Row:
        """The Riemannian gradient, as a vector."""
        if self._kernels or self._free:
            return self.project(point, egrad)
        return self._at(self.product.egrad2rgrad, egrad, point)

    def transport(self, start: Row, end: Row, vector: Row) -> Row:
        return self.project(end, vector) if self._kernels else self._at(self.product.transp, vector, start, end)

    def covector(self, point: Row, vector: Row) -> Row:
        return vector if self.euclidean else self._at(self.product.lower, vector, point)

    def vector(self, point: Row, covector: Row) -> Row:
        return covector if self.euclidean else self._at(self.product.egrad2rgrad, covector, point)

    def entry_curvature(self, point: Row, egrad: Row) -> Row | None:
        """The curvature that the constraints add at each entry, if any manifold knows it."""
        if not self._curves_entries:
            return None
        if self._kernels:
            return self._by_kernels("entry_curvature", point, egrad)
        triples = zip(self.product.manifolds, self.unpack(point), self.unpack(egrad), strict=True)
        found = [(manifold.entry_curvature(x, egrad), x) for manifold, x, egrad in triples]
        return self.pack([torch.zeros_like(x) if each is None else torch.complex(each, each) for each, x in found])

    def inwards(self, point: Row, egrad: Row) -> list[Row]:
        """The points of `Manifold.inwards`, with one stack moved at a time."""
        if not self.has_edges:
            return []
        points, rows = self.unpack(point), []
        for index, (manifold, *given) in enumerate(
            zip(self.product.manifolds, points, self.unpack(egrad), strict=True)
        ):
            if (found := manifold.inwards(*given)) is not None:
                rows += [self.pack([*points[:index], x, *points[index + 1 :]]) * 1 for x in found]
        return rows

    def aligned(self, row: Row, target: Row, axis: int | None) -> Row:
        """`row`, turned as near to `target` as phases allow: one for all, or one for each line along `axis`."""
        points, least = self.unpack(row), 0 if axis is None else 2
        turning = [
            index for index, x in enumerate(points) if x.is_complex() and len(self.product.shapes[index]) >= least
        ]
        targets, points = self.unpack(target), list(points)
        overlaps = [points[index].conj() * targets[index] for index in turning]
        if axis is None and overlaps:
            total = torch.cat([each.reshape(len(row), -1) for each in overlaps], 1).sum(1)
            overlaps = [total.view([-1, *[1] * (each.dim() - 1)] if self.batched else []) for each in overlaps]
        for index, each in zip(turning, overlaps, strict=True):
            phase = (each if axis is None else each.sum(axis, keepdim=True)).sgn()
            points[index] = points[index] * torch.where(phase == 0, 1, phase)
        return self.pack(points)

    def norms(self, covector: Row, vector: Row) -> np.ndarray:
        """The length within each factor, from both forms of a row. Double precision keeps the squares safe."""
        if self.on_cpu:
            return np.sqrt(abs(np.add.reduceat(np.multiply(covector, vector, dtype=float), self._starts, -1)))
        squares = (covector.double() * vector).split(self.widths.tolist(), -1)
        return np.sqrt(abs(on_host(torch.stack([each.sum(-1) for each in squares], -1))))

    def spread(self, like: Row, numbers: np.ndarray) -> Row:
        """One number for each factor, made to multiply the row `like`."""
        numbers = beside(like, numbers)
        return numbers[:, np.arange(len(self.widths)).repeat(self.widths)] if len(self.widths) > 1 else numbers

    def noise(self, like: Row, number: int) -> Row:
        """A random row, the same for every problem and on every call. Each `number` gives another."""
        return library(like).ones_like(like) * beside(like, _noise(self.width, number))


def _shaped(block: Tensor, dtype: torch.dtype, shape: tuple[int, ...]) -> Tensor:
    return torch.view_as_complex(block.reshape(*shape, 2)) if dtype.is_complex else block.reshape(shape)


@functools.lru_cache(maxsize=8)
def _noise(width: int, number: int) -> np.ndarray:
    # No entry is near zero, so that no axis is missed.
    uniform = np.random.default_rng(number).uniform(-1, 1, (1, width))
    return uniform + np.copysign(0.5, uniform)
