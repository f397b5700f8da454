"""A gradient against finite differences of its cost, along the manifold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from .._arrays import Data, require_finite
from .._linalg import full_precision
from ..solvers import read_inputs
from .differences import Probe, derivative, dot, excess

TOLERANCE = 1e-5
# A cost that changes by less than this share of itself shows no slope.
_VISIBLE = 1e-12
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
@full_precision()
@np.errstate(all="ignore")
def check_gradient(
    cost: Callable[..., Any],
    x: Data,
    manifold: Any,
    *,
    args: Sequence[Any] = (),
    grad: Callable[..., Any] | Literal[True] | None = None,
) -> GradientReport:
    """Check `grad`, or autograd's gradient, at `x`. The arguments are those of `minimize`.

    Only the tangent part counts, and every problem of a batch must pass. The check runs in double precision.
    Use a generic point: at a stationary one, all multiples of the gradient are right.
    """
    inputs = read_inputs(cost, x, manifold, args, grad, double=True)
    require_finite(inputs.value, "The cost at x")
    value, egrads, *_ = inputs.objective.evaluate(inputs.points)
    if not all(egrad.isfinite().all() for egrad in egrads):
        return GradientReport(False, np.inf, "The gradient is not finite; look for abs, angle or a root at zero.")
    probe = Probe(inputs)
    vector = probe.gradient(egrads)
    claimed = probe.lowered(vector)
    suspects = {name: probe.lowered(probe.gradient([fix(g) for g in egrads])) for name, fix in _MISTAKES.items()}
    claims = probe.norms(claimed) > 1e-10 * probe.norms(probe.pack(egrads))

    def cost_along(step: np.ndarray) -> Callable[[float], np.ndarray]:
        return lambda t: inputs.objective.value(probe.moved(t * step)).numpy(force=True).ravel()

    errors, blind = [], False
    for factor, steps in enumerate(probe.directions(vector)):
        measured, doubt, swing = np.stack([derivative(cost_along(step)) for step in steps], 1)
        blind |= bool((claims[:, factor] & (swing.max(0) <= _VISIBLE * abs(value.numpy(force=True)))).any())
        scale = dot(abs(claimed), abs(np.stack(steps)))
        errors.append([excess(dot(g, np.stack(steps)), measured, doubt, scale) for g in (claimed, *suspects.values())])
    error, *others = np.max(errors, 0).tolist()

    if error <= TOLERANCE and blind:
        return GradientReport(False, np.nan, "Rounding hides how the cost changes; drop its offset, or use a larger x.")
    if error <= TOLERANCE:
        return GradientReport(True, error, f"The gradient matches finite differences, with relative error {error:.0e}.")
    match = next((name for name, other in zip(suspects, others, strict=True) if other <= TOLERANCE), None)
    cause = (
        f"It is {match}." if match else "It should be ∂f/∂x + i ∂f/∂y, and the cost should be smooth and not detach."
    )
    return GradientReport(False, error, f"The gradient is wrong, with relative error {error:.0e}. {cause}")
