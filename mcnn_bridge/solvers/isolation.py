"""Keeping one problem's bad matrix from raising for the whole batch."""

import math
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .._torch import tree_map_only, without_validation
from .rows import Row, on_host


def isolated(function: Callable[..., Any], arguments: Callable[[], Any], at_start: bool) -> Any:
    """`function(*arguments())`, with NaN from each matrix or parameter that torch refuses.

    A distribution's complaint `at_start` is about the user's own input, and so it stands.
    """
    try:
        return function(*arguments())
    except (RuntimeError, ValueError) as error:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        invalid = frame.f_globals.get("__name__", "").startswith("torch.distributions") and not at_start
        if not (invalid or _is_refusal(error)):
            raise
    with _NanForFailures(), without_validation():
        return function(*arguments())


def or_nan(values: Callable[[], Row], shape: Sequence[int]) -> np.ndarray:
    """The user's `values` at a point that no step has led to, such as the origin. They may object to it in any way."""
    try:
        return on_host(values())
    except Exception:
        return np.full(shape, math.nan)


def _is_refusal(error: Exception) -> bool:
    # lstsq reports NaN as a failed assertion.
    return isinstance(error, torch.linalg.LinAlgError) or "torch.linalg.lstsq" in str(error)


class _NanForFailures(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        try:
            return func(*args, **kwargs)
        except RuntimeError as error:
            if not (args and _is_refusal(error)):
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
        others = list(args[1:])
        if "lstsq" in func.__name__:
            failed |= ~others[0].isfinite().reshape(*failed.shape, -1).all(-1)
            others[0] = torch.where(others[0].isfinite(), others[0], 0)
        result = func(torch.where(failed[..., None, None], stand_in, matrices), *others, **kwargs)

        def spoiled(part: Tensor) -> Tensor:
            if not (part.is_floating_point() or part.is_complex()) or not part.numel():
                return part
            return part * torch.where(failed, math.nan, 1).view(failed.shape + (1,) * (part.dim() - failed.dim()))

        return tree_map_only(Tensor, spoiled, result)
