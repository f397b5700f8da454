"""A product of manifolds, with the tangent vectors of each problem laid out as one real row.

Rows have the shape (problems, 1, width) and numbers the shape (problems, 1, 1), so that they broadcast and
multiply with no reshaping. A gradient is held as a covector: its plain dot product with a step is the slope.
So only `vector` and `covector` know the metric.
"""

from collections.abc import Callable, Sequence

import geoopt
import torch
from torch import Tensor

from .._linalg import real_norm
from ..manifolds import EmbeddedManifold

Points = Sequence[Tensor]


def dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(-1, True)


class Space:
    """Where the points of a batch of problems lie. Without `batched` there is one problem, and no batch axis."""

    def __init__(self, manifolds: Sequence[geoopt.Manifold], points: Points, batched: bool) -> None:
        self.manifolds, self.batched = manifolds, batched
        shapes = [point.shape[batched:] for point in points]
        self._complex = [point.is_complex() for point in points]
        self.widths = [shape.numel() * (1 + parts) for shape, parts in zip(shapes, self._complex, strict=True)]
        self._views = [
            (-1,) * batched + shape + (2,) * parts for shape, parts in zip(shapes, self._complex, strict=True)
        ]
        self._own = [isinstance(manifold, EmbeddedManifold) for manifold in manifolds]
        self._flat = [own and manifold.euclidean_metric for own, manifold in zip(self._own, manifolds, strict=True)]
        self.euclidean, self.is_product = all(self._flat), len(manifolds) > 1

    def pack(self, tensors: Points) -> Tensor:
        rows = [
            (torch.view_as_real(tensor.resolve_conj()) if parts else tensor).reshape(-1, 1, width)
            for tensor, parts, width in zip(tensors, self._complex, self.widths, strict=True)
        ]
        return torch.cat(rows, -1) if self.is_product else rows[0]

    def unpack(self, row: Tensor) -> Points:
        blocks = [row.contiguous()]
        if self.is_product:
            # A copy, since a complex view cannot start at an odd offset.
            blocks = [block.clone() for block in row.split(self.widths, -1)]
        return [
            torch.view_as_complex(block.view(view)) if parts else block.view(view)
            for block, parts, view in zip(blocks, self._complex, self._views, strict=True)
        ]

    def retract(self, points: Points, step: Tensor) -> Points:
        """The points after the tangent part of `step`."""
        moved = []
        for manifold, own, x, u in zip(self.manifolds, self._own, points, self.unpack(step), strict=True):
            if own:
                manifold.step_(y := x.clone(), u, 1.0)
            else:
                # geoopt's `proju` is not always a projection, and its retractions let rounding errors add up.
                y = manifold.projx(manifold.retr(x, manifold.egrad2rgrad(x, _lowered(manifold, x, u))))
            moved.append(y)
        return moved

    def gradient(self, points: Points, egrads: Points) -> Tensor:
        """The Riemannian gradient, as a covector."""
        return self.pack(
            [
                manifold._proju(x, egrad) if flat else _lowered(manifold, x, manifold.egrad2rgrad(x, egrad))
                for manifold, flat, x, egrad in zip(self.manifolds, self._flat, points, egrads, strict=True)
            ]
        )

    def vector(self, points: Points, covector: Tensor) -> Tensor:
        """The step whose inner products are the dot products of `covector`."""
        return self._convert(lambda manifold, x, u: manifold.egrad2rgrad(x, u), points, covector)

    def covector(self, points: Points, vector: Tensor) -> Tensor:
        """The inverse of `vector`."""
        return self._convert(_lowered, points, vector)

    def _convert(self, convert: Callable[..., Tensor], points: Points, row: Tensor) -> Tensor:
        if self.euclidean:
            return row
        parts = zip(self.manifolds, self._flat, points, self.unpack(row), strict=True)
        return self.pack([u if flat else convert(manifold, x, u) for manifold, flat, x, u in parts])

    def factor_dots(self, a: Tensor, b: Tensor) -> Tensor:
        """The dot product within each factor, along the last axis."""
        if not self.is_product:
            return dot(a, b)
        return torch.cat([block.sum(-1, True) for block in (a * b).split(self.widths, -1)], -1)

    def factor_norms(self, points: Points, covector: Tensor | None, vector: Tensor | None = None) -> Tensor:
        """The length within each factor, at any scale. With `vector` alone, it is that of the coordinates."""
        if covector is None or self.euclidean:
            row = vector if covector is None else covector
            assert row is not None
            return torch.cat([_norm(block) for block in row.split(self.widths, -1)], -1)
        scale = self.factor_norms(points, None, covector)
        unit = (covector / self.spread(scale)).nan_to_num(0)
        return self.factor_dots(unit, self.vector(points, unit)).clamp(min=0).sqrt() * scale

    def spread(self, numbers: Tensor) -> Tensor:
        """One number for each factor, made to multiply a row."""
        if not self.is_product:
            return numbers
        return torch.cat(
            [part.expand(-1, -1, w) for part, w in zip(numbers.split(1, -1), self.widths, strict=True)], -1
        )


def _norm(row: Tensor) -> Tensor:
    # Squares of single-precision numbers are safe in double precision, which is the quicker way.
    if row.is_cpu:
        return torch.linalg.vector_norm(row, dim=-1, keepdim=True, dtype=torch.float64).to(row.dtype)
    return real_norm(row, 1, keepdim=True)


def _lowered(manifold: geoopt.Manifold, x: Tensor, u: Tensor) -> Tensor:
    """The covector of `u`: the derivative of its inner product with another vector."""
    with torch.enable_grad():
        other = torch.zeros_like(u, requires_grad=True)
        return torch.autograd.grad(manifold.inner(x, u, other).sum(), other)[0]
