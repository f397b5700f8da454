"""`minimize` beside a solver compiled by JAX, on one core, and on two cores beside one. Compiling is not timed.

Both cut the gradient norm to 1e-6 of its first value, from the same starts. Ratios are JAX's time over ours. "Plain" is
the faster of `lax.map` and `vmap`. "Tuned" is the fastest of those, of products written as sums, and of an XLA flag
that compiles the whole loop as one function. "Cost" is the share of our time that torch alone needs for the evaluations
that we make. Each side has a process of its own, since XLA reads its flags once. It needs Linux, to pin them to cores.
"""

import argparse
import functools
import itertools
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import torch
from tqdm import tqdm

from .batch import Batch
from .harness import publish, race, summarise
from .problem_families import CASES, HELD_OUT

ONE_FUNCTION = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=100000000"


def configure(cores, flags=""):
    os.environ["XLA_FLAGS"] = flags
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), sorted(os.sched_getaffinity(os.getppid()))[:cores])
    torch.set_num_threads(cores)


@functools.lru_cache(maxsize=1)
def drawn(case):
    return Batch(*case)


def timed(batch, solve):
    start = time.perf_counter()
    points = solve()
    return {"seconds": time.perf_counter() - start, "solved": batch.solved(points)}


def ours(case):
    if (batch := drawn(case)).tol is None:
        batch.match_accuracy()
    return timed(batch, batch.ours)


def cost_alone(case):
    """The time of our evaluations, by plain torch in whichever size of batch suits it best."""
    batch = drawn(case)

    def evaluate(size):
        leaves = [x[:size].clone().requires_grad_() for x in batch.x0]
        torch.autograd.grad(batch.cost(*leaves, *(each[:size] for each in batch.data)).sum(), leaves)

    seconds = race({size: functools.partial(evaluate, size) for size in (case[2] // 16, case[2] // 4, case[2])})
    return batch.result().nfev.sum().item() * min(each / size for size, each in seconds.items())


@functools.lru_cache(maxsize=4)
def compiled(case, loop, broadcast):
    import jax

    from .jax_peer import solver

    batch = drawn(case)
    arguments = jax.device_put((tuple(x.numpy() for x in batch.x0), batch.goal.numpy(), *batch.arrays))
    kinds = [type(manifold).__name__ for manifold in batch.family.manifolds]
    solve = solver(batch.family.cost, kinds, loop, broadcast).lower(*arguments).compile()
    return lambda: [torch.tensor(np.asarray(x)) for x in solve(*arguments)]


def theirs(case, loop, broadcast):
    return timed(drawn(case), compiled(case, loop, broadcast))


def compare(case, pools):
    def call(pool, *arguments):
        return lambda: pools[pool].submit(*arguments).result()

    forms = itertools.product(["plain", "flag"], ["map", "vmap"], [False, True])
    peers = {form: call(form[0], theirs, case, *form[1:]) for form in forms if form[1:] != ("vmap", True)}
    first = {form: solve() for form, solve in peers.items()}
    ranked = sorted(first, key=lambda form: (-first[form]["solved"], first[form]["seconds"]))
    plain = next(form for form in ranked if form[0] == "plain" and not form[2])
    entrants = {key: call(key, ours, case) for key in ("one", "two")}
    solved = min(solve()["solved"] for solve in entrants.values())
    seconds = race(entrants | {form: peers[form] for form in (plain, ranked[0])}, warm_up=False)
    return {
        "problem": case[0],
        "shape": "×".join(map(str, case[1])),
        "ours, ms": 1e3 * seconds["one"],
        "plain": seconds[plain] / seconds["one"],
        "tuned": seconds[ranked[0]] / seconds["one"],
        "two cores": seconds["one"] / seconds["two"],
        "cost": call("one", cost_alone, case)() / seconds["one"],
        "we solve": solved,
        "they solve": first[ranked[0]]["solved"],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000)
    count, context = parser.parse_args().count, multiprocessing.get_context("spawn")
    settings = {"one": (1,), "two": (2,), "plain": (1,), "flag": (1, ONE_FUNCTION)}
    pools = {key: ProcessPoolExecutor(1, context, configure, setting) for key, setting in settings.items()}
    publish("jax_speed", rows := [compare((*case, count), pools) for case in tqdm(CASES, disable=None)])
    for column in ("plain", "tuned", "two cores"):
        summarise(column, (row[column] for row in rows))
        summarise(f"{column}, held out", (row[column] for row in rows if row["problem"] in HELD_OUT))


if __name__ == "__main__":
    main()
