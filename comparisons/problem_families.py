"""Random problems for timing solvers. Each function works on NumPy, autograd and torch arrays, batched or not."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import mcnn_bridge as mcnn
from mcnn_bridge.bridge.problem import normal


class Family(NamedTuple):
    manifold: object
    #: The shapes of the unknown, small and large.
    shapes: list
    #: (rng, count, rows, columns) to the matrices A and B.
    draw: Callable
    #: (xp, x, a, b) to the cost.
    cost: Callable
    #: (x, a, b) to the cost and its gradient.
    both: Callable
    #: (x, u, a, b) to the Hessian's product with u.
    hessp: Callable


def power(xp, z):
    return xp.real(xp.conj(z) * z)


def total(z):
    return z.sum(axis=(-2, -1))


def adjoint_times(a, r):
    return (r.conj().mT @ a).conj().mT


def quadratic(manifold, shapes, draw, sign):
    """±‖AX − B‖²."""

    def both(x, a, b):
        r = a @ x - b
        return sign * total((r.conj() * r).real), adjoint_times(a, 2 * sign * r)

    return Family(
        manifold,
        shapes,
        draw,
        lambda xp, x, a, b: sign * total(power(xp, a @ x - b)),
        both,
        lambda x, u, a, b: adjoint_times(a, 2 * sign * (a @ u)),
    )


def surface(rng, count, n, p):
    return normal(rng, count, 4, n), normal(rng, count, 4, p) * n**0.5


def noisy_fit(manifold):
    def draw(rng, count, n, p):
        a, truth = (
            normal(rng, count, 2 * n, n),
            mcnn.to_pymanopt(manifold, (count, n, p)).nearest(normal(rng, count, n, p)),
        )
        clean = a @ truth
        return a, clean + 0.3 * clean.std() * normal(rng, *clean.shape)

    return draw


def snapshots(rng, count, n, p):
    return normal(rng, count, n, n), np.zeros((count, n, p), complex)


def magnitudes(rng, count, n, p):
    a = normal(rng, count, 8 * n, n) / n**0.5
    return a, power(np, a @ normal(rng, count, n, p))


def retrieval_both(x, a, b):
    z = a @ x
    r = (z.conj() * z).real - b
    return total(r * r), adjoint_times(a, 4 * r * z)


def retrieval_hessp(x, u, a, b):
    z, w = a @ x, a @ u
    return adjoint_times(a, 4 * ((z.conj() * z).real - b) * w + 8 * (z.conj() * w).real * z)


CIRCLE, STIEFEL = mcnn.ComplexCircle(), mcnn.ComplexStiefel()
FAMILIES = {
    "surface gain": quadratic(CIRCLE, [(64, 1), (256, 1)], surface, -1),
    "constant modulus": quadratic(CIRCLE, [(16, 1), (48, 1)], noisy_fit(CIRCLE), 1),
    "singular vector": quadratic(mcnn.ComplexSphere(), [(16, 1), (64, 1)], snapshots, -1),
    "orthonormal fit": quadratic(STIEFEL, [(8, 4), (32, 8)], noisy_fit(STIEFEL), 1),
    "signal subspace": quadratic(mcnn.ComplexGrassmann(), [(12, 3), (32, 6)], snapshots, -1),
    "phase retrieval": Family(
        mcnn.ComplexEuclid(),
        [(8, 1), (24, 1)],
        magnitudes,
        lambda xp, x, a, b: total((power(xp, a @ x) - b) ** 2),
        retrieval_both,
        retrieval_hessp,
    ),
}
