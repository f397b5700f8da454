"""The fastest way found to solve a batch without mcnn_bridge: Barzilai and Borwein's method, compiled by JAX.

It stops at a gradient norm, and confirms nothing. A point is a tuple with one array for each manifold.
"""

import jax
import jax.numpy as jnp

jax.config.update("jax_enable_x64", True)

MAX_TRIALS = 5000


def dot(a, b):
    return sum(jnp.sum((u.conj() * v).real) for u, v in zip(jax.tree.leaves(a), jax.tree.leaves(b), strict=True))


def gram_schmidt(y):
    columns = []
    for column in y.T:
        for earlier in columns:
            column = column - jnp.sum(earlier.conj() * column) * earlier
        columns.append(column / jnp.sqrt(dot(column, column)))
    return jnp.stack(columns, 1)


# The projection on the tangent space, and the retraction of x + u.
GEOMETRY = {
    "ComplexEuclid": (lambda x, u: u, lambda y: y),
    "ComplexCircle": (lambda x, u: u - (x.conj() * u).real * x, lambda y: y / jnp.sqrt((y.conj() * y).real)),
    "ComplexSphere": (lambda x, u: u - dot(x, u) * x, lambda y: y / jnp.sqrt(dot(y, y))),
    "ComplexStiefel": (lambda x, u: u - x @ (x.conj().T @ u + u.conj().T @ x) / 2, gram_schmidt),
    "ComplexGrassmann": (lambda x, u: u - x @ (x.conj().T @ u), gram_schmidt),
}


class Broadcast:
    """A matrix whose product is a multiplication and a sum, which XLA can fuse with what surrounds it."""

    def __init__(self, matrix):
        self.matrix = matrix

    def __matmul__(self, x):
        return (self.matrix[:, None] * x.T).sum(-1)


def solver(cost, kinds, loop, broadcast):
    """A function of (x0, goal, *data), each with the problems along the first axis. `loop` is "map" or "vmap"."""
    projections, retractions = zip(*(GEOMETRY[kind] for kind in kinds), strict=True)

    def solve(x0, goal, *data):
        data = [Broadcast(each) if broadcast and is_factor(each, x0) else each for each in data]

        def evaluate(x):
            value, egrads = jax.value_and_grad(lambda x: cost(jnp, *x, *data))(x)
            return value, jax.tree.map(lambda project, x, egrad: project(x, egrad.conj()), projections, x, egrads)

        def step(state):
            x, gradient, length, ceiling, count = state
            y = jax.tree.map(lambda retract, x, g: retract(x - length * g), retractions, x, gradient)
            value, new_gradient = evaluate(y)
            s, change = jax.tree.map(jnp.subtract, (y, new_gradient), (x, gradient))
            sy = abs(dot(s, change))
            new_length = jnp.where(count % 2 == 0, dot(s, s) / sy, sy / dot(change, change))
            accepted = y, new_gradient, new_length, 0.85 * ceiling + 0.15 * value
            rejected = x, gradient, length / 4, ceiling
            low = value <= ceiling + 1e-13 * abs(ceiling)
            return *jax.tree.map(lambda a, b: jnp.where(low, a, b), accepted, rejected), count + 1

        value, gradient = evaluate(x0)
        start = x0, gradient, 0.1 * jnp.sqrt(dot(x0, x0) / dot(gradient, gradient)), value, 0
        return jax.lax.while_loop(lambda s: (dot(s[1], s[1]) > goal**2) & (s[4] < MAX_TRIALS), step, start)[0]

    return jax.jit(jax.vmap(solve) if loop == "vmap" else lambda *batch: jax.lax.map(lambda one: solve(*one), batch))


def is_factor(data, points):
    """Whether the families multiply a point by `data`."""
    return data.ndim == 2 and data.dtype.kind == "c" and any(data.shape[1] == len(x) > x.shape[1] for x in points)
