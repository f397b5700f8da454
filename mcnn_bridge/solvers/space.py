"""A product of manifolds, with points as tensors and tangent vectors as rows."""

import copy
import functools
import itertools
import math
from collections.abc import Callable
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ..manifolds import ComplexCircle, Product, Stacks
from .rows import Row, beside, library, on_host
from .sphere_kernels import Spheres, circle_curvature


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
        self._dtypes = [np.dtype(str(dtype).removeprefix("torch.")) for dtype in product.dtypes]
        self._real = np.dtype(str(self.real).removeprefix("torch."))
        self._widths = [math.prod(s) * (1 + dtype.is_complex) for s, dtype in zip(shapes, product.dtypes, strict=True)]
        self._blocks = [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(self._widths, initial=0))]
        self.width = sum(self._widths)
        #: The width of each factor, in the order of a row.
        self.widths = np.repeat(np.floor_divide(self._widths, counts), counts)
        self._starts = self.widths.cumsum() - self.widths
        #: Which entries of a row are free, and so may each have a unit of their own.
        self.flat = np.repeat([manifold.flat for manifold in product.manifolds], self._widths)
        self._spheres = Spheres.of(product) if self.on_cpu else None
        self._free = bool(self.flat.all())
        self.has_flat = bool(self.flat.any())

    def select(self, count: int, chosen: np.ndarray) -> Self:
        selected = copy.copy(self)
        selected.product = self.product.select(count, chosen)
        return selected

    def pack(self, tensors: Stacks) -> Row:
        """Tensors as a row, which may share their memory."""
        if self.on_cpu:
            blocks = list(map(self._block, tensors, self._widths))
            return np.concatenate(blocks, -1) if blocks[1:] else blocks[0]
        parts = [torch.view_as_real(each.resolve_conj()) if each.is_complex() else each for each in tensors]
        rows = [part.reshape(-1, width) for part, width in zip(parts, self._widths, strict=True)]
        return torch.cat(rows, -1) if rows[1:] else rows[0]

    def _block(self, tensor: Tensor, width: int) -> np.ndarray:
        # Forcing takes three times as long, and is seldom needed.
        lazy = tensor.is_conj() or tensor.is_neg() or tensor.requires_grad
        return tensor.numpy(force=lazy).ravel().view(self._real).reshape(-1, width)

    def unpack(self, row: Row) -> Stacks:
        """The inverse of `pack`. Axes before the problems' stay in front."""
        # A stack may start at an odd offset, where complex numbers are misaligned. The product copies it.
        blocks = [row[..., block] * 1 for block in self._blocks] if self._blocks[1:] else [row]
        front = tuple(row.shape[:-2])
        if self.on_cpu:
            return [
                torch.from_numpy(block.ravel().view(dtype).reshape(front + shape))
                for block, dtype, shape in zip(blocks, self._dtypes, self._shapes, strict=True)
            ]
        return [
            torch.view_as_complex(block.reshape(*front, *shape, 2))
            if dtype.kind == "c"
            else block.reshape(front + shape)
            for block, dtype, shape in zip(blocks, self._dtypes, self._shapes, strict=True)
        ]

    def _at(self, operation: Callable[..., Stacks], row: Row, *points: Stacks) -> Row:
        vectors = self.unpack(row)
        if row.ndim == 2:
            return self.pack(operation(*points, vectors))
        repeated = [[x.expand_as(u) for x, u in zip(each, vectors, strict=True)] for each in points]
        return self.pack(operation(*repeated, vectors)).reshape(row.shape)

    def retract(self, points: Stacks, step: Row) -> Stacks:
        """The points after the tangent part of `step`."""
        if self._spheres:
            return self.unpack(self._spheres.retract(self.pack(points), step))
        return self.product.retract(points, self.unpack(step))

    def project(self, points: Stacks, row: Row) -> Row:
        if self._spheres:
            return self._spheres.project(self.pack(points), row)
        return row if self._free else self._at(self.product.proju, row, points)

    def gradient(self, points: Stacks, egrads: Stacks) -> Row:
        """The Riemannian gradient, as a vector."""
        if self._spheres or self._free:
            return self.project(points, self.pack(egrads))
        return self.pack(self.product.egrad2rgrad(points, egrads))

    def transport(self, start: Stacks, end: Stacks, vector: Row) -> Row:
        if self._spheres:
            return self.project(end, vector)
        return self._at(self.product.transp, vector, start, end)

    def covector(self, points: Stacks, vector: Row) -> Row:
        return vector if self.euclidean else self._at(self.product.lower, vector, points)

    def vector(self, points: Stacks, covector: Row) -> Row:
        return covector if self.euclidean else self._at(self.product.egrad2rgrad, covector, points)

    def entry_curvature(self, points: Stacks, egrads: Stacks) -> Row | None:
        """The curvature that the constraints add at each entry, if any manifold knows it."""
        if self._spheres and type(self.product.manifolds[0]) is ComplexCircle:
            return circle_curvature(self.pack(points), self.pack(egrads), self._spheres.radius)
        found = [m.entry_curvature(*each) for m, *each in zip(self.product.manifolds, points, egrads, strict=True)]
        if all(each is None for each in found):
            return None
        pairs = zip(found, points, strict=True)
        return self.pack([torch.zeros_like(x) if each is None else torch.complex(each, each) for each, x in pairs])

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


@functools.lru_cache(maxsize=8)
def _noise(width: int, number: int) -> np.ndarray:
    # No entry is near zero, so that no axis is missed.
    uniform = np.random.default_rng(number).uniform(-1, 1, (1, width))
    return uniform + np.copysign(0.5, uniform)
