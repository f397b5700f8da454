"""`minimize` beside pymanopt: the time to cut the gradient norm to 1e-6 of its first value, from the same starts.

Ratios are the time of the fastest pymanopt solver that solves as many problems as its best, over ours. pymanopt
solves one problem after another, so it is timed on a sample of them and scaled.
"""

import argparse
import ctypes
import functools
import itertools
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from tqdm import tqdm

from mcnn_bridge.solvers import METHODS

from .batch import Batch
from .harness import publish, race, summarise
from .problem_families import CASES, FAMILIES

SOLVERS = ["SteepestDescent", "ConjugateGradient", "TrustRegions"]
# Problems that are only solved one by one.
LARGE = [("singular vector", (200, 1), 2), ("singular vector", (600, 1), 2), ("signal subspace", (600, 4), 2)]


def fastest_solver(batch, backend, sample):
    """Among the solvers that solve the most problems of a few."""

    def trial(solver):
        start = time.perf_counter()
        points = stacked(batch.theirs(index, solver, backend) for index in range(min(sample, 6)))
        return -batch.solved(points), time.perf_counter() - start

    return min(SOLVERS, key=trial)


def stacked(answers):
    return [torch.stack(factor) for factor in zip(*answers, strict=True)]


def against_pymanopt(name, shape, count, sample):
    batch, answers = Batch(name, shape, count), {}
    batch.match_accuracy()
    by_hand, sample = batch.family.both is not None, min(sample, count)
    solvers = {each: fastest_solver(batch, each, sample) for each in ["pytorch", "autograd"] + ["numpy"] * by_hand}

    def one_by_one(key, solve):
        return lambda: answers.update({key: stacked(map(solve, range(sample)))})

    def together(key, **options):
        return lambda: answers.update({key: batch.ours(**options)})

    entrants = {
        key: one_by_one(key, functools.partial(batch.theirs, solver=s, backend=key)) for key, s in solvers.items()
    }
    entrants["single"] = one_by_one("single", batch.ours)
    if count > sample:
        entrants |= {"batch": together("batch"), "default": together("default", tol=None)}
        entrants |= {"by hand": together("by hand", by_hand=True)} if by_hand else {}
    seconds = race(entrants, rounds=3, warm_up=False)
    each = {key: value / len(answers[key][0]) for key, value in seconds.items()}

    def ratio(peers, ours):
        return min(each[peer] for peer in peers) / each[ours] if ours in each else None

    return {
        "problem": name,
        "shape": "×".join(map(str, shape)),
        "batch, s": seconds.get("batch"),
        "one, ms": 1e3 * each["single"],
        "batch": ratio(["pytorch", "autograd"], "batch"),
        "batch, default tol": ratio(["pytorch", "autograd"], "default"),
        "batch by hand": ratio(["numpy"], "by hand"),
        "one, torch": ratio(["pytorch"], "single"),
        "one, autograd": ratio(["autograd"], "single"),
        "we solve": min(batch.solved(answers[key]) for key in answers.keys() - solvers.keys()),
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
    """It reads Linux's record of the process's peak memory, so each case needs a process of its own."""

    def resident(field):
        return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3

    def peak(call):
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
        before, result = resident("VmRSS"), call()
        return resident("VmHWM") - before, result

    Batch(name, shape, 1000).ours()
    batch = Batch(name, shape, count)
    one_call, _ = peak(lambda: batch.cost(*(x.clone().requires_grad_() for x in batch.x0), *batch.data))
    start = time.perf_counter()
    memory, result = peak(batch.result)
    seconds = time.perf_counter() - start
    answers = (sum(x.nbytes for x in result.x) + result.history.nbytes) / 1e6
    return {
        "problem": name,
        "count": count,
        "µs each": 1e6 * seconds / count,
        "inputs, MB": sum(each.nbytes for each in (*batch.x0, *batch.data)) / 1e6,
        "x and history, MB": answers,
        "peak beyond the inputs, MB": memory,
        "one call of the cost, MB": one_call,
    }


def main():
    parts = ["pymanopt", "methods", "growth"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", nargs="+", choices=parts, default=parts)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--sample", type=int, default=20, help="how many problems are solved one by one")
    options = parser.parse_args()
    cases = [(name, shape, options.count) for name, shape in CASES]
    if "pymanopt" in options.part:
        rows = [against_pymanopt(*case, options.sample) for case in tqdm(cases + LARGE, disable=None)]
        publish("minimize_pymanopt", rows)
        for column in ("batch", "batch, default tol", "batch by hand", "one, torch", "one, autograd"):
            if ratios := [row[column] for row in rows if row[column]]:
                summarise(column, ratios)
    if "methods" in options.part:
        publish("minimize_methods", rows := [among_methods(*case) for case in tqdm(cases, disable=None)])
        for method in METHODS:
            summarise(f"time of {method} over lbfgs", (row[method] for row in rows))
    if "growth" in options.part:
        sizes = itertools.product(["surface gain", "orthonormal fit"], [1000, 10_000, 100_000])
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
            rows = [pool.submit(growth, name, FAMILIES[name].shapes[0], count).result() for name, count in sizes]
        publish("minimize_growth", rows)


if __name__ == "__main__":
    main()
