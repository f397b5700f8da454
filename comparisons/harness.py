"""Timing and reporting, shared by the studies."""

import json
import statistics
import time
import tracemalloc
import weakref
from pathlib import Path

import torch
from matplotlib.figure import Figure
from tabulate import tabulate
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

RESULTS = Path(__file__).parent / "results"


def race(entrants, rounds=5, seconds=0.02, warm_up=True):
    """The median seconds per call of each entrant, timed by turns so that noise falls on all alike.

    An entrant may return a dict with the key "seconds", to leave its own set-up out of the time.
    """

    def timed(call):
        start = time.perf_counter()
        result = call()
        elapsed = time.perf_counter() - start
        return result["seconds"] if isinstance(result, dict) and "seconds" in result else elapsed

    repeats = 1
    if warm_up:
        for call in entrants.values():
            call()
        # All make the same number of calls, so optimizers are compared over the same steps.
        repeats = max(1, int(seconds / max(timed(call) for call in entrants.values())))
    samples = {name: [] for name in entrants}
    for _ in range(rounds):
        for name, call in entrants.items():
            samples[name].append(sum(timed(call) for _ in range(repeats)) / repeats)
    return {name: statistics.median(times) for name, times in samples.items()}


def peak_megabytes(call):
    """The most memory that tensors made by `call` hold at one time."""

    class Counter(TorchDispatchMode):
        held = peak = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            given = {each.untyped_storage().data_ptr() for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)}
            for storage in (each.untyped_storage() for each in tree_leaves(result) if torch.is_tensor(each)):
                if storage.data_ptr() not in given:
                    self.count(storage.nbytes())
                    weakref.finalize(storage, self.count, -storage.nbytes())
            return result

        def count(self, size):
            self.held += size
            self.peak = max(self.peak, self.held)

    with Counter() as counter:
        call()
    return counter.peak / 1e6


def peak_numpy_megabytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def result_path(name):
    RESULTS.mkdir(exist_ok=True)
    return RESULTS / name


def publish(name, rows, floatfmt=".3g"):
    """Print rows as a table, and save them as results/NAME.json."""
    print(tabulate(rows, headers="keys", tablefmt="github", floatfmt=floatfmt), end="\n\n", flush=True)
    result_path(f"{name}.json").write_text(json.dumps(rows, indent=1))


def figure(columns, rows=1):
    """A figure and its panels, row by row."""
    picture = Figure(figsize=(max(4.2 * columns, 6), 1 + 2.6 * rows), layout="constrained")
    return picture, picture.subplots(rows, columns, squeeze=False).ravel()


def save(picture, name):
    """Add the legends, and write results/NAME.png."""
    for axes in picture.axes:
        if axes.get_legend_handles_labels()[0]:
            axes.legend(fontsize="small")
    picture.savefig(result_path(f"{name}.png"), dpi=110)


def summarise(label, ratios):
    ratios = list(ratios)
    mean = statistics.geometric_mean(ratios)
    print(f"{label}: geometric mean {mean:.2f}, least {min(ratios):.2f}, {len(ratios)} cases", flush=True)
