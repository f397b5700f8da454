"""MINRES (Paige and Saunders, 1975) on rows, for symmetric systems that may be indefinite or singular."""

from collections.abc import Callable

from .rows import Row, dot, finite, library, on_host, where


def minres(
    multiply: Callable[[Row], Row], precondition: Callable[[Row], Row], right: Row, goal: Row, flat: Row, max_steps: int
) -> tuple[Row, Row]:
    """The solution, and the share of `right` that it leaves, or NaN.

    It stops at the share `goal`, or when all that is left lies along eigenvalues below `flat`, which count as zero.
    """
    xp = library(right)
    solution = direction = older_direction = older = xp.zeros_like(right)
    latest, preconditioned = right, precondition(right)
    first = left = beta = abs(dot(latest, preconditioned)) ** 0.5
    busy = first > 0
    # The last Givens rotation, and what the last two made of the tridiagonal matrix's next column.
    sin = above = far_above = ratio = xp.zeros_like(first)
    cos = sin - 1

    for _ in range(max_steps):
        if not on_host(busy).any():
            break
        vector = where(busy, preconditioned / beta, 0)
        image = multiply(vector) - older * ratio
        alpha = dot(vector, image)
        older, latest = latest, image - latest * (alpha / beta)
        preconditioned = precondition(latest)
        beta, ratio = (after := abs(dot(latest, preconditioned)) ** 0.5), finite(after / beta)

        diagonal = sin * above - cos * alpha
        column = vector - older_direction * far_above - direction * (cos * above + sin * alpha)
        above, far_above = -cos * beta, sin * beta
        # This is the length of the residual's image over its own.
        busy = busy & ~(xp.hypot(diagonal, above) <= flat)
        pivot = xp.hypot(diagonal, beta)
        cos, sin, older_direction, direction = diagonal / pivot, beta / pivot, direction, column / pivot
        solution, left = where(busy, solution + direction * (cos * left), solution), where(busy, sin * left, left)
        busy = busy & (left > goal * first)

    return solution, where(first != 0, left / first, 0)
