"""A gradient against finite differences of its cost, along the manifold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from .._arrays import Data, require_finite
from .._linalg import chirp
from .objective import Objective, UserFunction
from .posing import pose
from .space import Space, dot

_TOLERANCE = 1e-5
_GENERIC_DIRECTIONS = 2
# Steps from a tenth of the point's size down to 1e-10 of it.
_STEPS = [0.1 * 4.0**-k for k in range(16)]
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
    manifolds, points, objective, value = pose(cost, x, manifold, args, grad, double=True)
    require_finite(value, "The cost at x")
    space, egrads = Space(manifolds, points, bool(value.dim())), objective.slope(points).egrads
    claimed = space.gradient(points, egrads)
    if not claimed.isfinite().all():
        return GradientReport(False, torch.inf, "The gradient is not finite; look for abs, angle or a root at zero.")
    suspects = {name: space.gradient(points, [fix(g) for g in egrads]) for name, fix in _MISTAKES.items()}

    generic = chirp(_GENERIC_DIRECTIONS * claimed.shape[-1], claimed.dtype, claimed.device).view(-1, claimed.shape[-1])
    covectors = [claimed, *(space.gradient(points, space.unpack(row.expand_as(claimed))) for row in generic)]
    size = space.factor_norms(points, None, space.pack(points))
    # Each factor moves alone, so that a steep one cannot hide a wrong one.
    errors = []
    for weights in torch.eye(len(points), dtype=claimed.dtype, device=claimed.device):
        steps = []
        for covector in covectors:
            vector = space.vector(points, covector)
            lengths = weights * torch.where(size > 0, size, 1) / space.factor_norms(points, None, vector)
            steps.append(vector * space.spread(lengths.nan_to_num(0, 0)))
        measures = [_measured_slope(space, objective, points, step) for step in steps]
        measured, doubt = (torch.cat(parts, -1) for parts in zip(*measures, strict=True))
        slopes = torch.stack([torch.cat([dot(g, step) for step in steps], -1) for g in (claimed, *suspects.values())])
        scale = torch.maximum(slopes[0].abs(), measured.abs()).amax(-1, True)
        errors.append((((slopes - measured).abs() - doubt).clamp(min=0) / scale).nan_to_num(0).flatten(1).amax(1))
    error, *others = torch.stack(errors).amax(0).tolist()

    if error <= _TOLERANCE:
        return GradientReport(True, error, f"The gradient matches finite differences, with relative error {error:.0e}.")
    match = next((name for name, other in zip(suspects, others, strict=True) if other <= _TOLERANCE), None)
    cause = (
        f"It is {match}." if match else "It should be ∂f/∂x + i ∂f/∂y, and the cost should be smooth and not detach."
    )
    return GradientReport(False, error, f"The gradient is wrong, with relative error {error:.0e}. {cause}")


def _measured_slope(
    space: Space, objective: Objective, points: Sequence[Tensor], step: Tensor
) -> tuple[Tensor, Tensor]:
    """The slope along `step` by central differences, at the length where they agree best, and its uncertainty."""
    lengths = step.new_tensor(_STEPS)
    ahead, behind = (
        torch.cat([objective.value(space.retract(points, sign * t * step)).reshape(-1, 1, 1) for t in _STEPS], -1)
        for sign in (1, -1)
    )
    slopes = (ahead - behind) / (2 * lengths)
    # Richardson's extrapolation removes the error of second order.
    refined = slopes[..., 1:] + slopes.diff() / 15
    rounding = 8 * torch.finfo(step.dtype).eps * (ahead.abs() + behind.abs()) / lengths
    changes = refined.diff().abs()
    doubts = (4 * torch.maximum(changes[..., 1:], changes[..., :-1]) + rounding[..., 2:-1]).nan_to_num(torch.inf)
    # Rounding can make two very short steps agree by chance, so a longer step is preferred.
    best = (doubts * 2 ** torch.arange(doubts.shape[-1], device=step.device)).argmin(-1, keepdim=True)
    return refined[..., 1:-1].gather(-1, best), doubts.gather(-1, best)
