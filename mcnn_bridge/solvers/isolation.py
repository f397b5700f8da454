"""Keeping one problem's bad matrix from raising for the whole batch."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .._torch import tree_map_only


def isolated(function: Callable[..., Any], arguments: Callable[[], Any]) -> Any:
    """`function(*arguments())`, with NaN from each matrix that torch's linear algebra refuses."""
    try:
        return function(*arguments())
    except torch.linalg.LinAlgError:
        with _NanForFailures():
            return function(*arguments())


class _NanForFailures(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        try:
            return func(*args, **kwargs)
        except torch.linalg.LinAlgError:
            if not args:
                raise
        matrices, (rows, columns) = args[0], args[0].shape[-2:]
        failed = ~matrices.isfinite().all((-2, -1))
        if "cholesky" in func.__name__:
            failed |= torch.linalg.cholesky_ex(matrices.detach(), upper=kwargs.get("upper", False)).info != 0
        elif func.__name__.removeprefix("linalg_") in ("inv", "inverse", "solve", "matrix_power", "lu_factor"):
            failed |= torch.linalg.lu_factor_ex(matrices.detach()).info != 0
        # Its distinct singular values keep the derivative of every decomposition finite.
        stand_in = torch.eye(rows, columns, device=matrices.device) * torch.arange(
            1, columns + 1, device=matrices.device
        )
        result = func(torch.where(failed[..., None, None], stand_in, matrices), *args[1:], **kwargs)

        def spoiled(part: Tensor) -> Tensor:
            if not (part.is_floating_point() or part.is_complex()):
                return part
            return part * torch.where(failed, math.nan, 1).view(failed.shape + (1,) * (part.dim() - failed.dim()))

        return tree_map_only(Tensor, spoiled, result)
