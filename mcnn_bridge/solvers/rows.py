"""The two kinds of array in a solver.

A row holds a tangent vector of each problem as real numbers, with the shape (problems, 1, width). Large rows are
tensors on the points' device. Small ones are NumPy arrays, whose calls cost a third of torch's.

Numbers, one for each problem with the shape (problems, 1, 1), steer the solver and are always NumPy arrays.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

Row: TypeAlias = Any
Numbers: TypeAlias = np.ndarray


def on_host(values: Row) -> Numbers:
    return values if type(values) is np.ndarray else values.numpy(force=True)


def beside(row: Row, numbers: Numbers) -> Row:
    """`numbers` in the kind and precision of `row`."""
    if type(row) is np.ndarray:
        return numbers.astype(row.dtype, copy=False)
    return torch.as_tensor(numbers, dtype=row.dtype, device=row.device)


def times(row: Row, numbers: Numbers) -> Row:
    return row * beside(row, numbers)


def dot(a: Row, b: Row) -> Numbers:
    return a @ b.swapaxes(1, 2) if type(a) is np.ndarray else on_host((a * b).sum(-1, True))


def norm(row: Row) -> Numbers:
    """In double precision, where the squares of single-precision numbers are safe."""
    if type(row) is np.ndarray:
        row = row.astype(float, copy=False)
        return np.sqrt(dot(row, row))
    return on_host(torch.linalg.vector_norm(row, dim=-1, keepdim=True, dtype=torch.float64))


def choose(chosen: Numbers, a: Row, b: Row) -> Row:
    """`a` for the chosen problems and `b` for the others. Either may also be a batch of points."""
    if type(a) is np.ndarray:
        return np.where(chosen, a, b)
    return torch.where(torch.as_tensor(chosen, device=a.device).view(-1, *[1] * (a.dim() - 1)), a, b)


def join(blocks: Sequence[Row]) -> Row:
    if len(blocks) == 1:
        return blocks[0]
    return torch.cat(tuple(blocks), -1) if isinstance(blocks[0], Tensor) else np.concatenate(blocks, -1)


def zeros(like: Row, height: int = 1) -> Row:
    shape = (len(like), height, like.shape[-1])
    return like.new_zeros(shape) if isinstance(like, Tensor) else np.zeros(shape, like.dtype)


def subtract_product(base: Row, a: Row, b: Row) -> Row:
    """base − a @ b, in place."""
    return np.subtract(base, a @ b, out=base) if type(base) is np.ndarray else base.baddbmm_(a, b, alpha=-1)


def finite(numbers: Numbers, otherwise: float = 0.0) -> Numbers:
    return np.where(np.isfinite(numbers), numbers, otherwise)
