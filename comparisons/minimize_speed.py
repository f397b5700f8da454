"""`minimize` beside pymanopt: the time to cut the gradient norm to 1e-6 of its first value, from the same starts.

Ratios are the time of the fastest pymanopt solver that solves as many problems as its best, over ours. pymanopt
solves one problem after another, so it is timed on a sample of them and scaled.
"""

import argparse
import contextlib
import functools
import itertools
import time
import tracemalloc

import autograd.numpy
import numpy as np
import pymanopt
import torch
from tqdm import tqdm

import mcnn_bridge as mcnn
from mcnn_bridge.solvers import METHODS

from .harness import peak_megabytes, publish, race, summarise
from .problem_families import FAMILIES

ACCURACY = 1e-6
SOLVERS = ["SteepestDescent", "ConjugateGradient", "TrustRegions"]


class Batch:
    def __init__(self, name, shape, count, seed=0):
        self.family, self.shape = FAMILIES[name], shape
        self.arrays = self.family.draw(np.random.default_rng(seed), count, *shape)
        self.data = [torch.from_numpy(array) for array in self.arrays]
        generator = torch.Generator().manual_seed(seed)
        self.x0 = self.family.manifold.random(count, *shape, dtype=torch.complex128, generator=generator).data
        self.goal = ACCURACY * self.slope(self.x0)
        self.tol = None

    def match_accuracy(self):
        """Our tolerance is relative to the curvature. Find one that meets the goal on every problem."""
        self.tol = ACCURACY
        while self.solved(self.ours()) < 1 and self.tol > 1e-10:
            self.tol /= 2

    def slope(self, x):
        gradient = self.family.both(x, *(each[: len(x)] for each in self.data))[1]
        return torch.linalg.matrix_norm(self.family.manifold.proju(x, gradient))

    def solved(self, x):
        return (self.slope(x) <= self.goal[: len(x)]).double().mean().item()

    def ours(self, index=slice(None), by_hand=False, **options):
        family = self.family
        cost = family.both if by_hand else functools.partial(family.cost, torch)
        derivatives = {"grad": True, "hessp": family.hessp} if by_hand else {}
        args = [each[index] for each in self.data]
        return mcnn.minimize(
            cost, self.x0[index], family.manifold, args=args, **{"tol": self.tol, **derivatives, **options}
        ).x

    def theirs(self, index, solver, backend):
        family, manifold = self.family, mcnn.to_pymanopt(self.family.manifold, self.shape)
        data, derivatives = [each[index] for each in (self.data if backend == "pytorch" else self.arrays)], {}
        xp = {"pytorch": torch, "autograd": autograd.numpy, "numpy": np}[backend]
        declare = getattr(pymanopt.function, backend)(manifold)
        if backend == "numpy":
            derivatives["euclidean_gradient"] = declare(lambda x: family.both(x, *data)[1])
            derivatives["euclidean_hessian"] = declare(lambda x, u: family.hessp(x, u, *data))
        problem = pymanopt.Problem(manifold, declare(lambda x: family.cost(xp, x, *data)), **derivatives)
        optimizer = getattr(pymanopt.optimizers, solver)(min_gradient_norm=self.goal[index].item(), verbosity=0)
        start = self.x0[index].numpy()
        with np.errstate(all="ignore"), contextlib.suppress(ZeroDivisionError, np.linalg.LinAlgError):
            return torch.from_numpy(optimizer.run(problem, initial_point=start).point)
        return self.x0[index]


def fastest_solver(batch, backend, sample=6):
    """Among the solvers that solve the most problems of a few."""

    def trial(solver):
        start = time.perf_counter()
        x = torch.stack([batch.theirs(index, solver, backend) for index in range(sample)])
        return -batch.solved(x), time.perf_counter() - start

    return min(SOLVERS, key=trial)


def against_pymanopt(name, shape, count, sample):
    batch, answers = Batch(name, shape, count), {}
    batch.match_accuracy()
    solvers = {backend: fastest_solver(batch, backend) for backend in ("pytorch", "autograd", "numpy")}

    def one_by_one(key, solve):
        return lambda: answers.update({key: torch.stack([solve(index) for index in range(sample)])})

    contenders = {
        key: one_by_one(key, functools.partial(batch.theirs, solver=s, backend=key)) for key, s in solvers.items()
    }
    contenders["single"] = one_by_one("single", batch.ours)
    contenders["batch"] = lambda: answers.update(batch=batch.ours())
    contenders["by hand"] = lambda: answers.update({"by hand": batch.ours(by_hand=True)})
    contenders["default"] = lambda: answers.update(default=batch.ours(tol=None))
    seconds = race(contenders, rounds=3, warm_up=False)
    each = {key: value / len(answers[key]) for key, value in seconds.items()}
    return {
        "problem": name,
        "shape": "×".join(map(str, shape)),
        "batch, s": seconds["batch"],
        "one, ms": 1e3 * each["single"],
        "batch": min(each["pytorch"], each["autograd"]) / each["batch"],
        "batch, default tol": min(each["pytorch"], each["autograd"]) / each["default"],
        "batch by hand": each["numpy"] / each["by hand"],
        "one, torch": each["pytorch"] / each["single"],
        "one, autograd": each["autograd"] / each["single"],
        "we solve": min(batch.solved(answers[key]) for key in ("batch", "by hand", "single")),
        "they solve": max(batch.solved(answers[key]) for key in solvers),
    }


def among_methods(name, shape, count):
    batch = Batch(name, shape, count)
    batch.match_accuracy()
    seconds = race(
        {method: functools.partial(batch.ours, method=method) for method in METHODS}, rounds=3, warm_up=False
    )
    return {
        "problem": name,
        "shape": "×".join(map(str, shape)),
        **{m: s / seconds["lbfgs"] for m, s in seconds.items()},
    }


def growth(name, shape, count):
    batch = Batch(name, shape, count)
    seconds = race({"ours": batch.ours}, rounds=1 if count > 10_000 else 3, warm_up=False)["ours"]
    # The solver's rows are NumPy arrays, which only tracemalloc sees.
    tracemalloc.start()
    memory = peak_megabytes(batch.ours) + tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return {"problem": name, "count": count, "µs each": 1e6 * seconds / count, "kB each": 1e3 * memory / count}


def main():
    parts = ["pymanopt", "methods", "growth"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", nargs="+", choices=parts, default=parts)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--sample", type=int, default=20, help="how many problems are solved one by one")
    options = parser.parse_args()
    cases = [(name, shape, options.count) for name, family in FAMILIES.items() for shape in family.shapes]
    if "pymanopt" in options.part:
        rows = [against_pymanopt(*case, options.sample) for case in tqdm(cases, disable=None)]
        publish("minimize_pymanopt", rows)
        for column in ("batch", "batch, default tol", "batch by hand", "one, torch", "one, autograd"):
            summarise(column, (row[column] for row in rows))
    if "methods" in options.part:
        publish("minimize_methods", rows := [among_methods(*case) for case in tqdm(cases, disable=None)])
        for method in METHODS:
            summarise(f"time of {method} over lbfgs", (row[method] for row in rows))
    if "growth" in options.part:
        sizes = itertools.product(["surface gain", "orthonormal fit"], [1000, 10_000, 100_000])
        publish("minimize_growth", [growth(name, FAMILIES[name].shapes[0], count) for name, count in sizes])


if __name__ == "__main__":
    main()
