"""The trust-region subproblem, by the truncated conjugate gradients of Steihaug and Toint.

It is algorithm 11 of Absil, Mahony and Sepulchre (2008), in the norm of the preconditioner. Each problem's numbers stay
beside the rows, and an inner step reads only which problems go on.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .rows import Row, dot, finite, library, on_host, where


class ModelStep(NamedTuple):
    step: Row
    #: The change of cost that the model predicts, and the length of the step.
    predicted: Row
    length: Row
    #: Whether the Hessian gave a product that is not finite; None if it never did.
    broken: Row | None


def truncated_cg(
    gradient: Row,
    hessian: Callable[[Row], Row],
    precondition: Callable[[Row], Row],
    radius: Row,
    share: Row,
    max_steps: int,
) -> ModelStep:
    """Minimise ⟨g, s⟩ + ⟨s, Hs⟩ / 2 within `radius`, until `share` of the residual is left."""
    residual, direction = gradient, -precondition(gradient)
    square = -dot(residual, direction)
    busy, enough = (square > 0) & (radius > 0), square * share * share
    step, broken = library(gradient).zeros_like(gradient), busy & False
    # The squared lengths of the step and the direction, and their product, follow by recurrence.
    step_square = overlap = library(square).zeros_like(square)
    direction_square = square

    for _ in range(max_steps):
        curvature = dot(direction, image := hessian(direction))
        broken = broken | (busy & ~(abs(curvature) < np.inf))
        busy = busy & ~broken
        along = overlap / direction_square
        to_edge = (along * along + (radius * radius - step_square) / direction_square) ** 0.5 - along
        inside = square < to_edge * curvature
        length = where(busy, finite(where(inside, square / curvature, to_edge)), 0)
        step, residual = where(busy, step + direction * length, step), where(busy, residual + image * length, residual)
        step_square = where(busy, step_square + length * (2 * overlap + length * direction_square), step_square)

        preconditioned = precondition(residual)
        before, square = square, dot(residual, preconditioned)
        busy = busy & inside & (square > enough)
        going, failed = map(np.any, on_host(library(busy).stack([busy, broken])))
        if not going:
            break
        beta = where(busy, square / before, 0)
        overlap = beta * (overlap + length * direction_square)
        direction, direction_square = direction * beta - preconditioned, square + beta * beta * direction_square

    return ModelStep(step, dot(step, gradient + residual) / 2, step_square**0.5, broken if failed else None)
