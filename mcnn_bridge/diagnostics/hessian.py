"""A Hessian against finite differences of the gradient, and of the metric."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch

from .._arrays import Data, require_finite
from .._linalg import full_precision
from ..solvers import read_inputs
from .differences import Probe, derivative, dot, excess
from .gradient import TOLERANCE, GradientReport


@dataclass(frozen=True)
class HessianReport(GradientReport):
    """The verdict of `check_hessian`. It is true if the Hessian is right."""


@torch.no_grad()
@full_precision()
@np.errstate(all="ignore")
def check_hessian(
    cost: Callable[..., Any],
    x: Data,
    manifold: Any,
    *,
    args: Sequence[Any] = (),
    hessp: Callable[..., Any] | None = None,
    grad: Callable[..., Any] | Literal[True] | None = None,
) -> HessianReport:
    """Check the Riemannian Hessian that trust regions would use at `x`. The arguments are those of `minimize`.

    It checks `hessp`, or autograd's product, and then what the manifold makes of it. The gradient is taken as right,
    so run `check_gradient` first. Every problem of a batch must pass, and the check runs in double precision.
    """
    inputs = read_inputs(cost, x, manifold, args, grad, hessp, double=True)
    require_finite(inputs.value, "The cost at x")
    probe, objective = Probe(inputs), inputs.objective
    _, egrads, euclidean, _ = objective.evaluate(inputs.points, second_order=True)
    if euclidean is None:
        raise TypeError("Autograd cannot differentiate grad, so there is no Hessian to check; pass hessp")
    convert = objective.product.hessian_map(inputs.points, egrads)
    steps = [step for factor in probe.directions() for step in factor if step.any()]
    # Against the sum of all, a wrong or missing term between two factors shows too.
    pairs = [(u, v) for u in steps for v in (u, np.sum(steps, 0))]

    def slope(u: np.ndarray, v: np.ndarray) -> Callable[[float], np.ndarray]:
        return lambda t: dot(probe.pack(objective.evaluate(probe.moved(t * u)).egrads), v)

    of_cost, of_manifold, halved = [0.0], [0.0], [0.0]
    for u, v in pairs:
        image = probe.pack(ehess := euclidean(probe.unpack(u)))
        if not np.isfinite(image).all():
            return HessianReport(False, np.inf, "The Hessian is not finite; look for a norm, abs or a root at zero.")
        measured, doubt, _ = derivative(slope(u, v))
        of_cost.append(excess(dot(image, v), measured, doubt, scale := dot(abs(image), abs(v))))
        halved.append(excess(2 * dot(image, v), measured, doubt, scale))
        riemannian = probe.lowered(probe.pack(convert(probe.unpack(u), ehess)))
        if v is u or not any(each.quotient for each in inputs.manifolds):
            added, doubt = _geometric_term(probe, probe.pack(egrads), probe.gradient(egrads), u, v)
            scale = scale + dot(abs(riemannian), abs(v)) + 1e-3 * dot(abs(probe.pack(egrads)), abs(v))
            of_manifold.append(
                excess(dot(riemannian - image, v), added, doubt, scale) if np.isfinite(riemannian).all() else np.inf
            )

    if (error := max(of_cost)) > TOLERANCE:
        culprit = "hessp" if hessp else "Autograd's Hessian"
        cause = (
            "It is half of the right one; double it."
            if max(halved) <= TOLERANCE
            else "It should be the derivative of the Euclidean gradient, ∂f/∂x + i ∂f/∂y, along the vector."
        )
        return HessianReport(False, error, f"{culprit} is wrong, with relative error {error:.0e}. {cause}")
    if (error := max(*of_manifold, error)) > TOLERANCE:
        cause = "Remove its hessian_map, and it is derived from proju and inner, which must then be differentiable."
        return HessianReport(False, error, f"The manifold's Hessian is wrong, with relative error {error:.0e}. {cause}")
    return HessianReport(True, error, f"The Hessian matches finite differences, with relative error {error:.0e}.")


def _geometric_term(
    probe: Probe, egrad: np.ndarray, gradient: np.ndarray, u: np.ndarray, v: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What the manifold adds to ⟨Hess u, v⟩, and its uncertainty: manifolds/connection.py by finite differences."""
    size = np.sqrt(dot(gradient, gradient))
    ratio = np.nan_to_num(np.sqrt(dot(u, u)) / size, posinf=0)
    g = gradient * ratio[:, None]

    def metric(a: np.ndarray, b: np.ndarray, along: np.ndarray) -> np.ndarray:
        def at(t: float) -> np.ndarray:
            y = probe.moved(t * along)
            return dot(probe.lowered(probe.tangent(a, y), y), probe.tangent(b, y))

        return np.stack(derivative(at)[:2]) * np.nan_to_num(0.5 / ratio, posinf=0)

    turning = derivative(lambda t: dot(egrad, probe.tangent(v, probe.moved(t * u))))
    first, second, third = metric(v, g, u), metric(u, g, v), metric(u, v, g)
    return turning.value - first[0] - second[0] + third[0], turning.doubt + first[1] + second[1] + third[1]
