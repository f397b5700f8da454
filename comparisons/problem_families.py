"""Random problems for timing solvers. Each cost works on NumPy, autograd, JAX and torch arrays, batched or not."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import mcnn_bridge as mcnn
from mcnn_bridge.bridge.problem import normal


class Family(NamedTuple):
    #: One for each unknown.
    manifolds: tuple
    #: The shapes of the unknown, small and large. Several unknowns are columns, and these are their lengths.
    shapes: list
    #: (rng, count, rows, columns) to the data.
    draw: Callable
    #: (xp, *points, *data) to the cost.
    cost: Callable
    #: (x, a, b) to the cost and its gradient.
    both: Callable | None = None
    #: (x, u, a, b) to the Hessian's product with u.
    hessp: Callable | None = None

    def point_shapes(self, shape):
        return [shape] if len(self.manifolds) == 1 else [(length, 1) for length in shape]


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
        (manifold,),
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


def downlink(rng, count, antennas, users):
    return normal(rng, count, users, antennas), np.tile(np.eye(users), (count, 1, 1))


def sum_rate(xp, w, h, own):
    received = power(xp, h @ w)
    signal = (received * own).sum(axis=-1)
    return -xp.log(1 + signal / (received.sum(axis=-1) - signal + 1)).sum(axis=-1)


def spectral_mask(rng, count, n, p):
    return rng.uniform(0.1, 1, (count, 2 * n)), normal(rng, count, 2 * n) * (2 * n) ** 0.5


def spectral_misfit(xp, x, weights, target):
    return (weights * power(xp, xp.fft.fft(x[..., 0], target.shape[-1]) - target)).sum(axis=-1)


def cascade(rng, count, elements, antennas):
    return normal(rng, count, 4, elements), normal(rng, count, elements, antennas), normal(rng, count, 4, antennas)


def cascade_gain(xp, phases, beam, outgoing, incoming, direct):
    return -total(power(xp, outgoing @ (phases * (incoming @ beam)) + direct @ beam))


CIRCLE, SPHERE, STIEFEL = mcnn.ComplexCircle(), mcnn.ComplexSphere(), mcnn.ComplexStiefel()
FAMILIES = {
    "surface gain": quadratic(CIRCLE, [(64, 1), (256, 1)], surface, -1),
    "constant modulus": quadratic(CIRCLE, [(16, 1), (48, 1)], noisy_fit(CIRCLE), 1),
    "singular vector": quadratic(SPHERE, [(16, 1), (64, 1)], snapshots, -1),
    "orthonormal fit": quadratic(STIEFEL, [(8, 4), (32, 8)], noisy_fit(STIEFEL), 1),
    "signal subspace": quadratic(mcnn.ComplexGrassmann(), [(12, 3), (32, 6)], snapshots, -1),
    "phase retrieval": Family(
        (mcnn.ComplexEuclid(),),
        [(8, 1), (24, 1)],
        magnitudes,
        lambda xp, x, a, b: total((power(xp, a @ x) - b) ** 2),
        retrieval_both,
        retrieval_hessp,
    ),
}
#: Nothing in the solver was chosen by timing these.
HELD_OUT = {
    "sum rate": Family((SPHERE,), [(8, 4), (32, 8)], downlink, sum_rate),
    "spectral mask": Family((CIRCLE,), [(32, 1), (256, 1)], spectral_mask, spectral_misfit),
    "surface and beam": Family((CIRCLE, SPHERE), [(32, 4), (128, 8)], cascade, cascade_gain),
}
CASES = [(name, shape) for name, family in (FAMILIES | HELD_OUT).items() for shape in family.shapes]
