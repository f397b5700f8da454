"""When a descent ends.

The gradient is judged against the least curvature that the recent steps met. Their ratio estimates the distance to the
stationary point, and depends on no unit or offset of the cost. A softer direction may still be hidden; confirming.py
looks for it.
"""

import math
from typing import Any

import torch

from .._jit import rule, rule_part
from .records import Exit

TOLERANCES = {torch.float32: 2e-6, torch.float64: 1e-9}
# A measured curvature counts for less by these factors with each step, so that a far region is forgotten.
_FORGET_SOFT, _FORGET_STIFF = 2.0, 0.9
# A curvature beyond so many times the typical one is that of a narrow dip, and says nothing about the cost's rounding.
_STIFFEST = 1e3
# The trials without progress that end a descent: these, and a quarter of the steps so far.
_PATIENCE = 20
# After so many tiny steps that do not lower the gradient, its rounding is worth three evaluations to measure.
_JITTER = 4
# So far above the rounding floor, a step that the method accepts is progress, even if the cost cannot show it.
_ABOVE_FLOOR = 100
# A second descent only has to show the cost at which it ends, once it is this near to a stationary point.
_SECOND_TOL, _LOOSEST_SECOND_TOL = 1e-6, 1e-4
# A tolerance within so many roundings, as the default of single precision is.
_AT_ROUNDING = 20
# A gain of so many roundings of the cost is plain to see.
_VISIBLE = 100


def require_tolerance(tol: float | None) -> None:
    if tol is not None and not 0 <= tol < 1:
        raise ValueError(f"tol is relative, so it must be at least 0 and below 1; got {tol}")


@rule_part
def _is_hidden(p: Any, trial: Any) -> bool:
    # The terms of a cost may be far larger than it is.
    terms = 0.0 if p.measured else min(p.max_curvature, _STIFFEST) * p.unit
    noise = 16 * p.eps * (abs(p.cost) + terms) + 4 * p.noise
    return abs(trial.cost - p.cost) <= noise


@rule_part
def cost_change(p: Any, trial: Any) -> float:
    """The change of cost over a step. Where rounding hides it, the slopes at both ends still give it."""
    return (trial.slope + trial.end_slope) / 2 if _is_hidden(p, trial) else trial.cost - p.cost


@rule_part
def is_contradicted(p: Any, trial: Any) -> bool:
    """Whether the cost refused every step that it could feel, though the slope promises as much as at the start."""
    return p.attempts >= 3 and abs(trial.end_slope - trial.slope) < -0.01 * trial.slope and _is_hidden(p, trial)


@rule_part
def _exit(p: Any) -> int:
    second = p.bar < math.inf
    tol = min(p.tol, _LOOSEST_SECOND_TOL) if second else p.tol
    if not math.isfinite(p.cost + p.residual):
        return Exit.NOT_FINITE.value
    if tol < _AT_ROUNDING * p.eps and p.decrement > _VISIBLE * p.eps * abs(p.cost) * p.min_curvature:
        # The cost is small enough to show the last digit of the point, so that digit is worth a step.
        tol = 0.0
    if (
        p.residual <= tol * min(p.min_curvature, 1.0)
        or p.residual * p.unit <= p.goal
        or (p.grad_norm <= p.gtol and not second)
    ):
        return Exit.TOLERANCE.value
    if second and p.residual <= _SECOND_TOL * p.min_curvature and p.decrement <= p.min_curvature * p.eps * abs(p.cost):
        return Exit.TOLERANCE.value
    if p.residual <= p.floor and not p.strict:
        return Exit.ROUNDING.value
    if p.spare_steps <= 0 if second else p.nit >= p.max_iter:
        return Exit.MAX_ITER.value
    if p.failed or (p.idle > _PATIENCE + p.nit // 4 and p.attempts == 0):
        return Exit.NO_PROGRESS.value
    if p.resized:
        return Exit.RESIZED.value
    return Exit.JITTER.value if p.jitter > _JITTER and not p.measured else Exit.RUNNING.value


@rule
def begin(records: Any) -> None:
    """Start a descent. A problem that needs none gets its exit at once."""
    for p in records:
        p.best_cost, p.best_residual, p.idle, p.jitter = p.cost, p.residual, 0, 0
        p.attempts, p.failed, p.resized = 0, False, False
        p.exit = _exit(p)


@rule
def advance(records: Any, trials: Any, orders: Any) -> int:
    """Enter a trial that the method has ruled on, and return how many problems go on.

    `orders` gets what the rows need: whether the step was accepted, the method's factor, and whether to go on.
    """
    running = 0
    for index in range(len(records)):
        p, trial = records[index], trials[index]
        if p.exit == Exit.RUNNING.value:
            p.nfev, p.trials, p.idle = p.nfev + 1, p.trials + 1, p.idle + 1
            if p.accepted:
                _move(p, trial)
            p.exit = _exit(p)
        else:
            p.accepted, p.factor = False, 0
        going = p.exit == Exit.RUNNING.value
        orders[0, index, 0], orders[1, index, 0], orders[2, index, 0] = p.accepted, p.factor, going
        running += going
    return running


@rule_part
def _move(p: Any, trial: Any) -> None:
    curvature = abs(trial.end_slope - trial.slope) / trial.length
    if math.isfinite(curvature):
        p.min_curvature = min(curvature, max(_FORGET_SOFT * p.min_curvature, p.eps * curvature))
        p.max_curvature = max(curvature, _FORGET_STIFF * p.max_curvature)
    p.cost, p.grad_norm, p.decrement, p.residual = trial.cost, trial.grad_norm, trial.decrement, trial.residual
    if p.cost < p.bar and p.nit < p.max_iter:
        p.nit, p.bar = p.nit + 1, math.inf
    else:
        p.spare_steps -= 1
    if p.cost < p.best_cost - 4 * (p.noise + p.eps * abs(p.cost)):
        p.best_cost, p.idle = p.cost, 0
    if p.residual < 0.9 * p.best_residual:
        p.best_residual, p.idle, p.jitter = p.residual, 0, 0
    elif trial.length <= 10 * p.eps * p.unit:
        p.jitter += 1
    stood_still = trial.end_slope == trial.slope and trial.length <= p.eps**2 * p.unit
    if p.best_residual > _ABOVE_FLOOR * p.floor and not stood_still:
        p.idle = 0
