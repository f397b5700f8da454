"""A gradient against finite differences of its cost, along the manifold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from .._arrays import Data, require_finite
from .landscape import as_numbers
from .objective import Objective, UserFunction
from .posing import pose
from .rows import Numbers, Row, dot, finite, join
from .space import Points, Space

_TOLERANCE = 1e-5
_GENERIC_DIRECTIONS = 2
# A cost that changes by less than this share of itself shows no slope.
_VISIBLE = 1e-12
# Steps from a tenth of the point's size down to 1e-10 of it.
_STEPS = 0.1 * 4.0 ** -np.arange(16)
# What a wrong gradient may be, and what puts it right.
_MISTAKES: dict[str, Callable[[Tensor], Tensor]] = {
    "the conjugate of the right one, as in autograd and JAX; conjugate it": lambda g: g.conj(),
    "half of the right one, ∂f/∂z̄; double it": lambda g: 2 * g,
    "half the conjugate of the right one, ∂f/∂z; conjugate and double it": lambda g: 2 * g.conj(),
    "twice the right one; halve it": lambda g: g / 2,
    "the negative of the right one; negate it": lambda g: -g,
}


@dataclass(frozen=True)
class GradientReport:
    """The verdict of `check_gradient`. It is true if the gradient is right."""

    ok: bool
    #: The largest difference from the measured slopes, relative to the gradient, beyond their own uncertainty.
    error: float
    message: str

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return self.message


@torch.no_grad()
@np.errstate(all="ignore")
def check_gradient(
    cost: UserFunction,
    x: Data,
    manifold: Any,
    *,
    args: Sequence[Any] = (),
    grad: UserFunction | Literal[True] | None = None,
) -> GradientReport:
    """Check `grad`, or autograd's gradient, at `x`. The arguments are those of `minimize`.

    Only the tangent part counts, and every problem of a batch must pass. The check runs in double precision.
    Use a generic point: at a stationary one, all multiples of the gradient are right.
    """
    manifolds, points, objective, (value, egrads, _) = pose(cost, x, manifold, args, grad, double=True)
    require_finite(value, "The cost at x")
    if not all(egrad.isfinite().all() for egrad in egrads):
        return GradientReport(False, np.inf, "The gradient is not finite; look for abs, angle or a root at zero.")
    space = Space(manifolds, points, bool(value.dim()))
    claimed = space.gradient(points, egrads)
    suspects = {name: space.gradient(points, [fix(g) for g in egrads]) for name, fix in _MISTAKES.items()}
    generic = [space.generic_covector(points, number) for number in range(_GENERIC_DIRECTIONS)]
    vectors = [space.vector(points, covector) for covector in (claimed, *generic)]
    vectors.append(space.in_proportion(points, vectors[-1], np.zeros((1, 1, len(points)))))

    errors, blind = [], False
    # Each factor moves alone, so that a steep one cannot hide a wrong one.
    for weights in np.eye(len(points)):
        steps = [space.sized(points, vector, weights) for vector in vectors]
        measured, doubt, swing = map(
            join, zip(*(_measured_slope(space, objective, points, step) for step in steps), strict=True)
        )
        claims = weights * space.norms(claimed) > 1e-10 * space.norms(space.pack(egrads))
        blind |= bool((claims.any(-1) & (swing.max(-1) <= _VISIBLE * abs(as_numbers(value))[..., 0])).any())
        slopes = np.stack([join([dot(g, step) for step in steps]) for g in (claimed, *suspects.values())])
        scale = np.maximum(join([dot(abs(claimed), abs(step)) for step in steps]), abs(measured))
        errors.append(finite((abs(slopes - measured) - doubt).clip(0) / scale).max((1, 2, 3)))
    error, *others = np.max(errors, 0).tolist()

    if error <= _TOLERANCE and blind:
        return GradientReport(False, np.nan, "Rounding hides how the cost changes; drop its offset, or use a larger x.")
    if error <= _TOLERANCE:
        return GradientReport(True, error, f"The gradient matches finite differences, with relative error {error:.0e}.")
    match = next((name for name, other in zip(suspects, others, strict=True) if other <= _TOLERANCE), None)
    cause = (
        f"It is {match}." if match else "It should be ∂f/∂x + i ∂f/∂y, and the cost should be smooth and not detach."
    )
    return GradientReport(False, error, f"The gradient is wrong, with relative error {error:.0e}. {cause}")


def _measured_slope(space: Space, objective: Objective, points: Points, step: Row) -> tuple[Numbers, ...]:
    """The slope along `step` where central differences agree best, its uncertainty, and the range of the cost."""
    ahead, behind = (
        join([as_numbers(objective.value(space.retract(points, step * length))) for length in lengths.tolist()])
        for lengths in (_STEPS, -_STEPS)
    )
    slopes = (ahead - behind) / (2 * _STEPS)
    # Richardson's extrapolation removes the error of second order.
    refined = slopes[..., 1:] + np.diff(slopes) / 15
    rounding, changes = 8 * np.finfo(float).eps * (abs(ahead) + abs(behind)) / _STEPS, abs(np.diff(refined))
    doubts = finite(4 * np.maximum(changes[..., 1:], changes[..., :-1]) + rounding[..., 2:-1], np.inf)
    swing = np.ptp(join([ahead, behind]), axis=-1, keepdims=True)
    # Rounding can make two very short steps agree by chance, so a longer step is preferred.
    best = (doubts * 2.0 ** np.arange(doubts.shape[-1])).argmin(-1, keepdims=True)
    return np.take_along_axis(refined[..., 1:-1], best, -1), np.take_along_axis(doubts, best, -1), swing
