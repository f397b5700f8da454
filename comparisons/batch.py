"""A batch of one family's problems, with the accuracy that every solver is held to."""

import contextlib
import functools

import autograd.numpy
import numpy as np
import pymanopt
import torch

import mcnn_bridge as mcnn

from .problem_families import FAMILIES, HELD_OUT

#: The share of its first gradient norm at which a problem is solved.
ACCURACY = 1e-6


class Batch:
    """Points are tuples with one tensor for each manifold."""

    def __init__(self, name, shape, count, seed=0):
        self.family = family = (FAMILIES | HELD_OUT)[name]
        self.shapes, self.cost = family.point_shapes(shape), functools.partial(family.cost, torch)
        self.arrays = family.draw(np.random.default_rng(seed), count, *shape)
        self.data = [torch.from_numpy(array) for array in self.arrays]
        options = {"dtype": torch.complex128, "generator": torch.Generator().manual_seed(seed)}
        pairs = zip(family.manifolds, self.shapes, strict=True)
        self.x0 = tuple(manifold.random(count, *each, **options).data for manifold, each in pairs)
        self.goal = ACCURACY * self.grad_norm(self.x0)
        self.tol = None

    def match_accuracy(self):
        """Our tolerance is relative to the curvature. Find one that meets the goal on every problem."""
        self.tol = ACCURACY
        while self.solved(self.ours()) < 1 and self.tol > 1e-10:
            self.tol /= 2

    def grad_norm(self, points):
        leaves = [x.clone().requires_grad_() for x in points]
        egrads = torch.autograd.grad(self.cost(*leaves, *(each[: len(points[0])] for each in self.data)).sum(), leaves)
        triples = zip(self.family.manifolds, points, egrads, strict=True)
        return sum(torch.linalg.matrix_norm(manifold.proju(x, egrad)) ** 2 for manifold, x, egrad in triples).sqrt()

    def solved(self, points):
        return (self.grad_norm(points) <= self.goal[: len(points[0])]).double().mean().item()

    def result(self, index=slice(None), by_hand=False, **options):
        family = self.family
        options = {"tol": self.tol} | ({"grad": True, "hessp": family.hessp} if by_hand else {}) | options
        x0, args = tuple(x[index] for x in self.x0), [each[index] for each in self.data]
        return mcnn.minimize(family.both if by_hand else self.cost, x0, family.manifolds, args=args, **options)

    def ours(self, index=slice(None), **options):
        return self.result(index, **options).x

    def theirs(self, index, solver, backend):
        """pymanopt's answer to one problem."""
        family, start = self.family, [x[index].numpy() for x in self.x0]
        factors = list(map(mcnn.to_pymanopt, family.manifolds, self.shapes))
        manifold = pymanopt.manifolds.Product(factors) if factors[1:] else factors[0]
        data, derivatives = [each[index] for each in (self.data if backend == "pytorch" else self.arrays)], {}
        xp = {"pytorch": torch, "autograd": autograd.numpy, "numpy": np}[backend]
        declare = getattr(pymanopt.function, backend)(manifold)
        if backend == "numpy":
            derivatives["euclidean_gradient"] = declare(lambda x: family.both(x, *data)[1])
            derivatives["euclidean_hessian"] = declare(lambda x, u: family.hessp(x, u, *data))
        problem = pymanopt.Problem(manifold, declare(lambda *points: family.cost(xp, *points, *data)), **derivatives)
        optimizer = getattr(pymanopt.optimizers, solver)(min_gradient_norm=self.goal[index].item(), verbosity=0)
        end = start
        with np.errstate(all="ignore"), contextlib.suppress(ZeroDivisionError, np.linalg.LinAlgError):
            found = optimizer.run(problem, initial_point=start if factors[1:] else start[0]).point
            end = found if factors[1:] else [found]
        return tuple(map(torch.from_numpy, end))
