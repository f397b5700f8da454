"""Rows: the tangent vectors of many problems, as real numbers of the shape (problems, width).

On the CPU they are NumPy arrays, whose calls cost a third of torch's. Elsewhere they are tensors. A number for each
problem that multiplies a row is a column of the same kind.
"""

from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

Row: TypeAlias = Any


def on_host(values: Row) -> np.ndarray:
    return values if type(values) is np.ndarray else values.numpy(force=True)


def beside(row: Row, numbers: np.ndarray) -> Row:
    """`numbers` in the kind, precision and device of `row`."""
    if type(row) is np.ndarray:
        return numbers.astype(row.dtype, copy=False)
    return torch.as_tensor(numbers, dtype=row.dtype, device=row.device)


def library(row: Row) -> Any:
    """NumPy or torch, for the functions that both spell alike."""
    return np if type(row) is np.ndarray else torch


def dot(a: Row, b: Row) -> Row:
    return (a[:, None] @ b[..., None])[:, 0] if type(a) is np.ndarray else (a * b).sum(-1, True)


def where(chosen: Row, a: Row, b: Row | float) -> Row:
    return np.where(chosen, a, b) if type(a) is np.ndarray else torch.where(chosen, a, b)


def finite(numbers: Row, otherwise: Row | float = 0.0) -> Row:
    return where(abs(numbers) < np.inf, numbers, otherwise)


class Chosen:
    """The numbers of some problems. They cross to a device once, however many tensors they index."""

    def __init__(self, numbers: np.ndarray) -> None:
        self.numbers = numbers
        self._index: Tensor | None = None

    def beside(self, rows: Row) -> Any:
        if isinstance(rows, np.ndarray):
            return self.numbers
        if self._index is None:
            self._index = torch.as_tensor(self.numbers, device=rows.device)
        return self._index


def take(tree: Any, chosen: np.ndarray | Chosen) -> Any:
    """The chosen problems' part of each array in a nest of lists and named tuples. Anything else is shared."""
    chosen = chosen if isinstance(chosen, Chosen) else Chosen(chosen)
    if isinstance(tree, np.ndarray):
        return tree.take(chosen.numbers, 0)
    if isinstance(tree, Tensor):
        return tree[chosen.beside(tree)]
    return _rebuilt(tree, [take(part, chosen) for part in tree]) if isinstance(tree, list | tuple) else tree


def put(tree: Any, chosen: np.ndarray | Chosen, part: Any) -> Any:
    """A copy of `tree` with the chosen problems' part replaced: the inverse of `take`."""
    chosen = chosen if isinstance(chosen, Chosen) else Chosen(chosen)
    if isinstance(tree, Tensor | np.ndarray):
        tree = tree.clone() if isinstance(tree, Tensor) else tree.copy()
        tree[chosen.beside(tree)] = part
    elif isinstance(tree, list | tuple):
        tree = _rebuilt(tree, [put(old, chosen, new) for old, new in zip(tree, part, strict=True)])
    return tree


def _rebuilt(like: Any, parts: list[Any]) -> Any:
    return type(like)(*parts) if hasattr(like, "_fields") else type(like)(parts)
