"""Several manifolds as one. Equal factors are held as a stack, so that a hundred of them cost the calls of one."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Self, TypeAlias

import numpy as np
import torch
from torch import Tensor

from .adapter import solver_geometry
from .base import Manifold, hessian_of

#: One tensor for each stack. A stack of several factors has their axis just before those of one factor.
Stacks: TypeAlias = Sequence[Tensor]


class Product:
    """The product of `manifolds`, each on tensors with the dtype of its point and that point's shape past the batch."""

    def __init__(self, manifolds: Sequence[Manifold], points: Sequence[Tensor], batch_ndim: int) -> None:
        groups: dict[tuple[Manifold, torch.Size, torch.dtype], list[int]] = {}
        for index, (manifold, x) in enumerate(zip(manifolds, points, strict=True)):
            groups.setdefault((solver_geometry(manifold), x.shape[batch_ndim:], x.dtype), []).append(index)
        self.manifolds, self.shapes, self.dtypes = map(list, zip(*groups, strict=True))
        #: For each stack, the places of its factors among those that were given.
        self.members = list(groups.values())
        self.euclidean_metric = all(manifold.euclidean_metric for manifold in self.manifolds)
        self._order = np.argsort(np.concatenate(self.members)).tolist()
        self._unstacked = len(self.members) == len(points)

    def stack(self, factors: Sequence[Tensor]) -> Stacks:
        if self._unstacked:
            return factors
        return [
            torch.stack([factors[index] for index in members], -1 - len(shape)) if members[1:] else factors[members[0]]
            for members, shape in zip(self.members, self.shapes, strict=True)
        ]

    def unstack(self, stacks: Stacks) -> Sequence[Tensor]:
        if self._unstacked:
            return stacks
        triples = zip(stacks, self.members, self.shapes, strict=True)
        factors = [
            each for x, members, shape in triples for each in (x.unbind(-1 - len(shape)) if members[1:] else [x])
        ]
        return [factors[index] for index in self._order]

    def stack_shapes(self) -> list[tuple[int, ...]]:
        """The shape of each stack, past the batch."""
        pairs = zip(self.members, self.shapes, strict=True)
        return [(len(members), *shape) if members[1:] else tuple(shape) for members, shape in pairs]

    def select(self, count: int, chosen: np.ndarray) -> Self:
        """The product for the chosen ones of `count` problems."""
        selected = copy.copy(self)
        pairs = zip(self.manifolds, self.stack_shapes(), strict=True)
        selected.manifolds = [manifold.select((count, *shape), 1, chosen) for manifold, shape in pairs]
        return selected

    def dim(self, x: Stacks) -> int:
        triples = zip(self.manifolds, x, self.stack_shapes(), strict=True)
        return sum(m.dim(each) * math.prod(shape[: len(shape) - m.ndim]) for m, each, shape in triples)

    def projx(self, x: Stacks) -> Stacks:
        return [m.projx(each) for m, each in zip(self.manifolds, x, strict=True)]

    def proju(self, x: Stacks, u: Stacks) -> Stacks:
        return [m.proju(*each) for m, *each in zip(self.manifolds, x, u, strict=True)]

    def egrad2rgrad(self, x: Stacks, egrad: Stacks) -> Stacks:
        return [m.egrad2rgrad(*each) for m, *each in zip(self.manifolds, x, egrad, strict=True)]

    def lower(self, x: Stacks, u: Stacks) -> Stacks:
        return [m.lower(*each) for m, *each in zip(self.manifolds, x, u, strict=True)]

    def retract(self, x: Stacks, u: Stacks) -> Stacks:
        return [m.retract(*each) for m, *each in zip(self.manifolds, x, u, strict=True)]

    def transp(self, x: Stacks, y: Stacks, v: Stacks) -> Stacks:
        return [m.transp(*each) for m, *each in zip(self.manifolds, x, y, v, strict=True)]

    def hessian_map(self, x: Stacks, egrad: Stacks) -> Callable[[Stacks, Stacks], Stacks]:
        maps = [hessian_of(*each) for each in zip(self.manifolds, x, egrad, strict=True)]
        return lambda u, ehess: [convert(*each) for convert, *each in zip(maps, u, ehess, strict=True)]
