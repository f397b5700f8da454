"""The public operations of our commonest manifolds, by a shorter way where their tensors are plain and alike.

A shortcut takes the manifold and the operation's arguments, unchecked. It returns None unless they suit it.
A small call takes about 5 µs, so this file spends no call that it can spare.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import geoopt
import numpy as np
import torch
from torch import Tensor

from .. import _kernels
from .._linalg import entries, from_entries
from .._torch import address, is_intercepted

Shortcut = Callable[[Any, tuple[Tensor, ...]], Tensor | None]
_PLAIN = {Tensor, torch.nn.Parameter, geoopt.ManifoldTensor, geoopt.ManifoldParameter}
# For each dtype, an array that tells a kernel its precision.
_LIKE: dict[torch.dtype, np.ndarray] = {
    torch.complex64: np.empty(0, np.float32),
    torch.complex128: np.empty(0, np.float64),
}
# Kernels for matrices save torch's fixed work, which stops counting at so many matrices, or multiplications in their
# products. One 16×16 matrix is 2 to 6 times as fast by them, and a hundred are slower.
_MOST_MATRICES, _MATRIX_WORK = 16, 1 << 14


def _common_shape(manifold: Any, tensors: tuple[Tensor, ...], count: int) -> torch.Size | None:
    if len(tensors) != count or type(x := tensors[0]) not in _PLAIN or (dtype := x.dtype) not in _LIKE:
        return None
    shape = x.shape
    for other in tensors:
        if other is not x and (type(other) not in _PLAIN or other.dtype is not dtype or other.shape != shape):
            return None
    return shape if len(shape) >= manifold.ndim and 0 not in shape else None


def _on_rows(name: str, count: int, first: int = 0, reduces: bool = False) -> Shortcut:
    """A kernel of _kernels/arcs.py, on the tensor at `first` and the last one."""

    def shortcut(manifold: Any, tensors: tuple[Tensor, ...]) -> Tensor | None:
        if is_intercepted() or (shape := _common_shape(manifold, tensors, count)) is None:
            return None
        x, radius = tensors[first], manifold.__dict__.get("radius", 1.0)
        if type(radius) is not float or not (a := address(x)):
            return None
        if not (b := a if tensors[-1] is x else address(tensors[-1])):
            return None
        like, batch, size = _LIKE[x.dtype], tuple(shape)[: len(shape) - manifold.ndim], x.numel()
        out = torch.from_numpy(np.empty(batch, like.dtype)) if reduces else torch.empty_like(x)
        kernel, rows = getattr(_kernels.arcs, name), math.prod(batch)
        return (
            None if _kernels.shared(kernel, rows, size, like, a, b, out.data_ptr(), 2 * size // rows, radius) else out
        )

    return shortcut


def _on_matrices(
    module: str, fits: Callable[[int, int], bool], name: str, count: int, reduces: bool = False
) -> Shortcut:
    """A kernel that _kernels/matrices.py has made, for matrices whose numbers of rows and columns it `fits`."""

    def shortcut(manifold: Any, tensors: tuple[Tensor, ...]) -> Tensor | None:
        if is_intercepted() or (shape := _common_shape(manifold, tensors, count)) is None:
            return None
        *batch, rows, columns = shape
        if (size := math.prod(batch)) > _MOST_MATRICES or size * rows * columns * columns > _MATRIX_WORK:
            return None
        if not fits(rows, columns):
            return None
        if not ((a := address(x := tensors[0])) and (b := address(tensors[1])) and (c := address(tensors[-1]))):
            return None
        like, kernel = _LIKE[x.dtype], getattr(getattr(_kernels, module), name)
        out = torch.from_numpy(np.empty(batch, like.dtype)) if reduces else torch.empty_like(x)
        try:
            failures = kernel(size, like.itemsize == 4, a, b, c, out.data_ptr(), rows, columns)
        except np.linalg.LinAlgError:
            return None
        return None if failures else out

    return shortcut


def _by_own_kernel(name: str, count: int) -> Shortcut:
    """A method of the manifold's `cpu_kernel`, on the last two tensors."""

    def shortcut(manifold: Any, tensors: tuple[Tensor, ...]) -> Tensor | None:
        if is_intercepted() or (shape := _common_shape(manifold, tensors, count)) is None:
            return None
        x, u = tensors[-2:]
        if (kernel := manifold.cpu_kernel(shape)) is None or not (address(x) and address(u)):
            return None
        return from_entries(getattr(kernel, name)(entries(x), entries(u)), x)

    return shortcut


def _by_formula(formula: Callable[..., Tensor], count: int) -> Shortcut:
    return lambda manifold, tensors: None if _common_shape(manifold, tensors, count) is None else formula(*tensors)


_on_subspaces = functools.partial(_on_matrices, "subspaces", operator.ge)
_on_definite = functools.partial(_on_matrices, "definite", operator.eq)

METRIC = {"inner": _on_rows("inner", 3, 1, True), "norm": _on_rows("norm", 2, 1, True)}

EUCLID = METRIC | {"dist": _on_rows("chord", 2, 0, True), "logmap": _by_formula(lambda x, y: y - x, 2)}
EUCLID |= dict.fromkeys(("retr", "expmap"), _by_formula(Tensor.add, 2)) | {"projx": _by_formula(Tensor.contiguous, 1)}
SPHERE = METRIC | {name: _on_rows(name, 2) for name in ("proju", "retr", "expmap", "logmap")}
SPHERE |= {"projx": _on_rows("projx", 1), "transp": _on_rows("proju", 3, 1), "dist": _on_rows("dist", 2, 0, True)}
_BASES = METRIC | {"retr": _by_own_kernel("retract", 2)}
FRAMES = _BASES | {"proju": _by_own_kernel("project", 2), "transp": _by_own_kernel("project", 3)}
SUBSPACES = _BASES | {name: _on_subspaces(name, 2) for name in ("proju", "expmap", "logmap")}
SUBSPACES |= {"dist": _on_subspaces("dist", 2, True)}
DEFINITE = {name: _on_definite(name, 2) for name in ("proju", "lower", "egrad2rgrad", "retr", "expmap", "logmap")}
DEFINITE |= {name: _on_definite(name, 2, True) for name in ("norm", "dist")}
DEFINITE |= {"inner": _on_definite("inner", 3, True), "transp": _on_definite("transp", 3)}
DEFINITE |= {"retract": DEFINITE["expmap"]}
