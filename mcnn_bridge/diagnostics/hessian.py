"""A Hessian against finite differences of the gradient, and of the metric."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch

from .._arrays import Data, require_finite
from .._linalg import full_precision
from ..manifolds import Stacks
from ..solvers import read_inputs
from .differences import Derivative, Probe, derivative, dot, excess
from .gradient import TOLERANCE, GradientReport

# Near a matrix of lower rank the geometry turns within a small share of the point, which long steps pass over.
_SHORTER = (1, 1e-3)
# So many jitters of the projection cover its error there. Past this tolerance, at a condition of about 2e5, a Hessian
# without its Christoffel symbols could pass.
_JITTERS, _LARGEST_TOLERANCE = 100, 5e-4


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
    gradient, total = probe.gradient(egrads), sum(steps, 0 * probe.x)
    tolerance = max(TOLERANCE, _JITTERS * _jitter(probe, total))
    if tolerance > _LARGEST_TOLERANCE:
        raise ValueError("x is so near to a singular matrix that rounding hides its Hessian; check at another point")
    of_cost, of_manifold, halved = [0.0], [0.0], [0.0]
    for u in steps:
        image = probe.pack(ehess := euclidean(probe.unpack(u)))
        if not np.isfinite(image).all():
            return HessianReport(False, np.inf, "The Hessian is not finite; look for a norm, abs or a root at zero.")
        # Against the sum of all, a wrong or missing term between two factors shows too.
        v = np.stack([u, total])
        measured, doubt, _ = _along(probe, u, lambda y, v=v: dot(probe.pack(objective.evaluate(y).egrads), v))
        of_cost.append(excess(dot(image, v), measured, doubt, scale := dot(abs(image), abs(v))))
        halved.append(excess(2 * dot(image, v), measured, doubt, scale))

        riemannian = probe.lowered(vector := probe.pack(convert(probe.unpack(u), ehess)))
        # A normal part would show against no tangent vector.
        size = probe.norms(vector) + probe.norms(image)
        of_manifold.append(excess(probe.norms(vector - probe.tangent(vector)), 0 * size, 0 * size, size))
        v = v[:1] if any(each.quotient for each in inputs.manifolds) else v
        scale = dot(abs(image) + abs(riemannian) + 1e-3 * abs(probe.pack(egrads)), abs(v))
        error = np.inf
        for share in _SHORTER:
            if error > tolerance and np.isfinite(riemannian).all():
                added, doubt = _geometric_term(probe, probe.pack(egrads), gradient, share * v)
                error = excess(dot(riemannian - image, v), added / share**2, doubt / share**2, scale)
        of_manifold.append(error)
    if (error := max(of_cost)) > tolerance:
        culprit = "hessp" if hessp else "Autograd's Hessian"
        cause = (
            "It is half of the right one; double it."
            if max(halved) <= tolerance
            else "It should be the derivative of the Euclidean gradient, ∂f/∂x + i ∂f/∂y, along the vector."
        )
        return HessianReport(False, error, f"{culprit} is wrong, with relative error {error:.0e}. {cause}")
    if (error := max(*of_manifold, error)) > tolerance:
        cause = "Remove its hessian_map, and it is derived from proju and inner, which must then be differentiable."
        return HessianReport(False, error, f"The manifold's Hessian is wrong, with relative error {error:.0e}. {cause}")
    return HessianReport(True, error, f"The Hessian matches finite differences, with relative error {error:.0e}.")


def _jitter(probe: Probe, step: np.ndarray) -> float:
    """By what share the projection of `step` changes with the last places of the point."""
    near = probe.x * (1 + 2 * np.finfo(float).eps * probe.space.noise(probe.x, 0))
    change = probe.tangent(step, probe.unpack(near)) - probe.tangent(step)
    return float(np.nan_to_num(probe.norms(change) / probe.norms(step), posinf=0).max())


def _along(probe: Probe, step: np.ndarray, function: Callable[..., np.ndarray]) -> Derivative:
    return derivative(lambda t: function(probe.moved(t * step)))


def _geometric_term(probe: Probe, egrad: np.ndarray, gradient: np.ndarray, vectors: np.ndarray) -> tuple[Any, Any]:
    """What the manifold adds to ⟨Hess u, v⟩ for each v of `vectors`, of which u is the first; and its uncertainty.

    It is manifolds/connection.py by finite differences.
    """
    u = vectors[0]
    ratio = np.nan_to_num(np.sqrt(dot(u, u) / dot(gradient, gradient)), posinf=0)
    g, half = gradient * ratio[:, None], np.nan_to_num(0.5 / ratio, posinf=0)

    def pairings(y: Stacks, *covectors: np.ndarray) -> np.ndarray:
        return dot(np.stack(covectors)[:, None], np.stack([probe.tangent(v, y) for v in vectors]))

    def lowered(a: np.ndarray, y: Stacks) -> np.ndarray:
        return probe.lowered(probe.tangent(a, y), y)

    # Each has the value and then the doubt along its first axis.
    turning, first = np.stack(_along(probe, u, lambda y: pairings(y, egrad, lowered(g, y)))[:2], 1)
    others = [_along(probe, v, lambda y: dot(lowered(u, y), probe.tangent(g, y)))[:2] for v in vectors[1:]]
    second = np.stack([first[:, 0], *others], 1)
    third = np.stack(_along(probe, g, lambda y: pairings(y, lowered(u, y))[0])[:2])
    return turning[0] - half * (first + second - third)[0], turning[1] + half * (first + second + third)[1]
