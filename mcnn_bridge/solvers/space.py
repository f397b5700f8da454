"""A product of manifolds, with the tangent vectors of each problem laid out as one row.

A gradient is held as a covector: its plain dot product with a step is the slope. So only this file knows the metric.
"""

import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from .._linalg import chirp
from ..manifolds import Manifold
from .rows import Numbers, Row, beside, dot, finite, join, norm, times, zeros

Points = Sequence[Tensor]
# Up to this many entries in all, rows are NumPy arrays.
_SMALL_ENTRIES = 1 << 15


class Factor:
    """One manifold of the product."""

    def __init__(self, manifold: Manifold, like: Tensor, batched: bool, small: bool) -> None:
        self.manifold, self.small, self.complex = manifold, small, like.is_complex()
        self.euclidean = manifold.euclidean_metric
        #: Whether each entry may have a unit of its own.
        self.flat = manifold.flat
        self.shape = (-1,) * batched + tuple(like.shape[batched:])
        self.width = like.shape[batched:].numel() * (1 + self.complex)
        self.real, self.dtype = (np.dtype(str(d).removeprefix("torch.")) for d in (like.dtype.to_real(), like.dtype))

    def pack(self, tensor: Tensor) -> Row:
        if self.small:
            return (
                (tensor.resolve_conj() if self.complex else tensor.resolve_neg())
                .numpy()
                .ravel()
                .view(self.real)
                .reshape(-1, 1, self.width)
            )
        return (torch.view_as_real(tensor.resolve_conj()) if self.complex else tensor).reshape(-1, 1, self.width)

    def unpack(self, block: Row) -> Tensor:
        if self.small:
            return torch.from_numpy(block.ravel().view(self.dtype).reshape(self.shape))
        if self.complex:
            return torch.view_as_complex(block.contiguous().view(*self.shape, 2))
        return block.reshape(self.shape)

    def retract(self, x: Tensor, u: Tensor) -> Tensor:
        return self.manifold.retract(x, u)

    def gradient(self, x: Tensor, egrad: Tensor) -> Tensor:
        return self.manifold.proju(x, egrad) if self.euclidean else self.covector(x, self.vector(x, egrad))

    def stiffness(self, x: Tensor, egrad: Tensor) -> Row | None:
        curvature = self.manifold.entry_curvature(x, egrad)
        if curvature is None:
            return None
        if self.small:
            return np.maximum(curvature.numpy(), 0).repeat(2).reshape(-1, 1, self.width)
        return self.pack(torch.complex(positive := curvature.relu(), positive))

    def vector(self, x: Tensor, covector: Tensor) -> Tensor:
        return covector if self.euclidean else self.manifold.egrad2rgrad(x, covector)

    def covector(self, x: Tensor, u: Tensor) -> Tensor:
        """The derivative of the inner product of `u` with another vector."""
        return self.manifold.lower(x, u)


class Space:
    """Where the points of a batch of problems lie. Without `batched` there is one problem, and no batch axis."""

    def __init__(self, manifolds: Sequence[Manifold], points: Points, batched: bool) -> None:
        small = points[0].is_cpu and sum(point.numel() for point in points) <= _SMALL_ENTRIES
        self.factors = [Factor(manifold, x, batched, small) for manifold, x in zip(manifolds, points, strict=True)]
        self.widths = [factor.width for factor in self.factors]
        self._blocks = [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(self.widths, initial=0))]
        self.euclidean, self.is_product = all(factor.euclidean for factor in self.factors), len(manifolds) > 1

    def pack(self, tensors: Points) -> Row:
        return join(list(map(Factor.pack, self.factors, tensors)))

    def unpack(self, row: Row) -> Points:
        # A factor may start at an odd offset, where complex numbers are misaligned. The product copies it.
        blocks = [block * 1 for block in self._split(row)] if self.is_product else [row]
        return list(map(Factor.unpack, self.factors, blocks))

    def _split(self, row: Row) -> list[Row]:
        return [row[..., block] for block in self._blocks] if self.is_product else [row]

    def retract(self, points: Points, step: Row) -> Points:
        """The points after the tangent part of `step`."""
        return list(map(Factor.retract, self.factors, points, self.unpack(step)))

    def gradient(self, points: Points, egrads: Points) -> Row:
        """The Riemannian gradient, as a covector."""
        return self.pack(list(map(Factor.gradient, self.factors, points, egrads)))

    def stiffness(self, points: Points, egrads: Points, like: Row) -> Row | None:
        """The upward curvature that the constraints add at each entry, if any manifold knows it."""
        blocks = list(map(Factor.stiffness, self.factors, points, egrads))
        if all(block is None for block in blocks):
            return None
        pairs = zip(blocks, self._split(like), strict=True)
        return join([zeros(part) if block is None else block for block, part in pairs])

    def generic_covector(self, points: Points, number: int = 0) -> Row:
        """A tangent covector with no special alignment. Each `number` gives another."""
        noise = [
            _noise(factor.width, number, x.dtype, x.device).view([abs(n) for n in factor.shape]).expand_as(x)
            for factor, x in zip(self.factors, points, strict=True)
        ]
        return self.gradient(points, noise)

    def in_proportion(self, points: Points, row: Row, least: Numbers) -> Row:
        """`row`, but in a flat factor only its signs, times the size of each entry or the factor's `least`."""
        if not any(factor.flat for factor in self.factors):
            return row
        blocks = self._split(row)
        for index, (factor, x) in enumerate(zip(self.factors, points, strict=True)):
            if factor.flat:
                sizes = factor.pack(x.abs() * (1 + 1j if factor.complex else 1))
                sizes = sizes + beside(sizes, least[..., index, None])
                blocks[index] = sizes * (blocks[index] >= 0) - sizes * (blocks[index] < 0)
        return join(blocks)

    def vector(self, points: Points, covector: Row) -> Row:
        """The step whose inner products are the dot products of `covector`."""
        return covector if self.euclidean else self._convert(Factor.vector, points, covector)

    def covector(self, points: Points, vector: Row) -> Row:
        """The inverse of `vector`."""
        return vector if self.euclidean else self._convert(Factor.covector, points, vector)

    def _convert(self, convert: Callable[[Factor, Tensor, Tensor], Tensor], points: Points, row: Row) -> Row:
        return self.pack(list(map(convert, self.factors, points, self.unpack(row))))

    def sized(self, points: Points, vector: Row, shares: Numbers | float) -> Row:
        """`vector`, at a share of the point's length in each factor. A point at the origin counts as of length 1."""
        size = self.norms(self.pack(points))
        return times(vector, self.spread(finite(shares * np.where(size > 0, size, 1) / self.norms(vector))))

    def dots(self, a: Row, b: Row) -> Numbers:
        """The dot product within each factor, along the last axis."""
        return join(list(map(dot, self._split(a), self._split(b)))) if self.is_product else dot(a, b)

    def norms(self, row: Row) -> Numbers:
        """The length of the coordinates within each factor."""
        return join(list(map(norm, self._split(row)))) if self.is_product else norm(row)

    def lengths(self, points: Points, covector: Row) -> Numbers:
        """The Riemannian length within each factor."""
        scale = self.norms(covector)
        if self.euclidean:
            return scale
        unit = times(covector, self.spread(finite(1 / scale)))
        return np.sqrt(abs(self.dots(unit, self.vector(points, unit)))) * scale

    def spread(self, numbers: Numbers) -> Numbers:
        """One number for each factor, made to multiply a row."""
        return numbers.repeat(self.widths, -1) if self.is_product else numbers


@functools.lru_cache(maxsize=8)
def _noise(width: int, number: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return chirp((number + 1) * width, dtype.to_real(), device)[-width:].clone().view(dtype)
