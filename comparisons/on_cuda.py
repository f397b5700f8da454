"""The main timings on a GPU: our retraction beside one by SVD, and `minimize` beside itself on two CPU cores.

Ratios are the other's time over ours on the device.
"""

import argparse
import itertools

import torch
from tqdm import tqdm

import mcnn_bridge as mcnn

from .batch import Batch
from .harness import publish, race, summarise
from .problem_families import FAMILIES

SHAPES = [(64, 64), (1024, 64), (1024, 1024), (10_000, 8, 4), (1000, 64, 16)]


def awaited(call, device):
    def run():
        call()
        torch.get_device_module(device).synchronize()

    return run


def retraction(shape, dtype, device):
    manifold = mcnn.ComplexStiefel()
    x = manifold.random(shape, dtype=dtype, device=device).data
    u = manifold.proju(x, torch.randn_like(x))
    u *= 0.01 * x.norm() / u.norm()

    def by_svd():
        left, _, right = torch.linalg.svd(x + u, full_matrices=False)
        return left @ right

    calls = {"svd": by_svd, "retr": lambda: manifold.retr(x, u), "solver's": lambda: manifold.retract(x, u)}
    seconds = race({name: awaited(call, device) for name, call in calls.items()})
    return {
        "shape": "×".join(map(str, shape)),
        "dtype": str(dtype).removeprefix("torch."),
        "SVD, ms": 1e3 * seconds["svd"],
        **{name: seconds["svd"] / seconds[name] for name in ("retr", "solver's")},
    }


def solving(name, count, device):
    there, here = (Batch(name, FAMILIES[name].shapes[0], count) for _ in range(2))
    there.x0, there.goal = tuple(x.to(device) for x in here.x0), here.goal.to(device)
    there.data = [each.to(device) for each in here.data]
    there.match_accuracy()
    here.tol = there.tol
    seconds = race({"device": awaited(there.ours, device), "cpu": here.ours}, rounds=1, warm_up=False)
    ratio = seconds["cpu"] / seconds["device"]
    return {"problem": name, "seconds": seconds["device"], "ratio": ratio, "solved": there.solved(there.ours())}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--count", type=int, default=100_000)
    options = parser.parse_args()
    torch.set_num_threads(2)
    cases = list(itertools.product(SHAPES, [torch.complex64, torch.complex128]))
    publish("cuda_retraction", rows := [retraction(*case, options.device) for case in tqdm(cases, disable=None)])
    summarise("retr", (row["retr"] for row in rows))
    publish(
        "cuda_minimize", rows := [solving(name, options.count, options.device) for name in tqdm(FAMILIES, disable=None)]
    )
    summarise("minimize", (row["ratio"] for row in rows))


if __name__ == "__main__":
    main()
