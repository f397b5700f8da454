"""Everything that users call, on sizes that the other studies do not use, ranked by the gap to the fastest peer.

A ratio is the peer's time over ours. Where no peer exists, the reference is the bare products that the work needs,
and a ratio of 1 is out of reach.
"""

import argparse
import collections
import functools
import itertools
import statistics
import subprocess
import sys
import warnings

import cdopt
import geoopt
import mcnn.nn as peer_nn
import mcnn.optim as peer_optim
import numpy as np
import torch
from cdopt.manifold_torch import complex_stiefel_torch
from tqdm import tqdm

import mcnn_bridge as mcnn
from mcnn_bridge.solvers import METHODS

from . import beamforming, classical_beamforming, further_calls, separation
from .batch import Batch
from .harness import peak_megabytes, publish, race
from .step_speed import layer_loss, training_step

SHAPES = [(6, 3), (96, 40), (3000, 200)]
PYMANOPT = {"conjugate-gradient": "ConjugateGradient", "steepest-descent": "SteepestDescent"}


def operations(dtype):
    """The peers are mcnnlib, and geoopt's real manifolds on the parts, where those are the same geometry."""
    for name, shape in itertools.product(["Circle", "Sphere", "Stiefel", "Grassmann", "Euclid", "Unit"], SHAPES):
        manifold = mcnn.UnitDeterminant() if name == "Unit" else getattr(mcnn, f"Complex{name}")()
        shape = (shape[1], shape[1]) if name == "Unit" else shape
        for operation, arguments in further_calls.operands(manifold, shape, dtype).items():
            if name == "Unit" and operation in ("logmap", "dist") and shape[0] > 32:
                continue
            peers = {}
            if name in ("Circle", "Sphere", "Euclid"):
                real = geoopt.Euclidean(1) if name == "Euclid" else geoopt.Sphere()
                parts = [torch.view_as_real(each).flatten(0 if name == "Sphere" else -1) for each in arguments]
                peers["geoopt, real"] = functools.partial(getattr(real, operation), *parts)
            if name in ("Circle", "Sphere", "Stiefel") and operation in ("proju", "retr", "transp"):
                theirs = getattr(peer_nn, manifold.name)(*shape)
                peers["mcnnlib"] = functools.partial(getattr(theirs, operation.replace("proju", "proj")), *arguments)
            ours = functools.partial(getattr(manifold, operation), *arguments)
            yield f"{manifold.name}.{operation}", shape, ours, peers or further_calls.bare_products(arguments[0])


def optimizers(dtype):
    """Backward plus step."""
    entrants = {
        "geoopt's RiemannianSGD": (geoopt.optim.RiemannianSGD, peer_optim.ManifoldSGD, {}),
        "geoopt's RiemannianAdam": (geoopt.optim.RiemannianAdam, peer_optim.ManifoldAdam, {}),
        "ManifoldSGD, momentum": (mcnn.ManifoldSGD, peer_optim.ManifoldSGD, {"momentum": 0.9}),
        "ManifoldAdagrad": (mcnn.ManifoldAdagrad, peer_optim.ManifoldAdagrad, {}),
        "ManifoldAdam": (mcnn.ManifoldAdam, peer_optim.ManifoldAdam, {}),
    }
    for label, name, shape in itertools.product(entrants, ["Circle", "Sphere", "Stiefel"], SHAPES):
        (kind, peer_kind, options), loss = entrants[label], layer_loss(shape, dtype)
        start = getattr(mcnn, f"Complex{name}")().random(shape, dtype=dtype)
        mine = [mcnn.ManifoldParameter(start.clone(), manifold=start.manifold)]
        theirs = [peer_nn.Parameter(start.clone(), manifold=getattr(peer_nn, start.manifold.name)(*shape))]
        peer = training_step(theirs, peer_kind(theirs, lr=1e-3, **options), loss)
        yield f"{label} on {name}", shape, training_step(mine, kind(mine, lr=1e-3, **options), loss), {"mcnnlib": peer}


def training(dtype):
    """Forward, backward and an SGD step of a dense layer on Stiefel. cdopt's weight is only near the manifold."""
    for rows, columns in [*SHAPES, (400, 400)]:
        x, y = torch.randn(48, columns, dtype=dtype), torch.randn(48, rows, dtype=dtype)

        def step(forward, optimizer, penalty=lambda: 0, x=x, y=y):
            optimizer.zero_grad()
            (torch.linalg.vector_norm(forward(x) - y) + penalty()).backward()
            optimizer.step()

        ours = mcnn.ManifoldLinear(columns, rows, bias=False, dtype=dtype, manifold=mcnn.ComplexStiefel)
        weight = peer_nn.Parameter(ours.weight.detach().clone(), manifold=peer_nn.ComplexStiefel(rows, columns))
        builtin = torch.nn.utils.parametrizations.orthogonal(torch.nn.Linear(columns, rows, bias=False, dtype=dtype))
        dissolved = cdopt.nn.Linear_cdopt(
            columns, rows, bias=False, dtype=dtype, manifold_class=complex_stiefel_torch, penalty_param=0.1
        )
        peers = {
            "mcnnlib": (lambda x, weight=weight: x @ weight.T, peer_optim.ManifoldSGD([weight], lr=1e-3)),
            "torch's orthogonal": (builtin, torch.optim.SGD(builtin.parameters(), lr=1e-3)),
            "cdopt": (
                dissolved,
                torch.optim.SGD([dissolved.weight], lr=1e-3),
                lambda d=dissolved: d.quad_penalty().real,
            ),
        }
        if rows > 1000:
            # At this size it keeps the study from finishing.
            del peers["torch's orthogonal"]
        call = functools.partial(step, ours, mcnn.ManifoldSGD(ours.parameters(), lr=1e-3))
        yield "training step", (rows, columns), call, {k: functools.partial(step, *v) for k, v in peers.items()}


def solvers(dtype):
    """Beside pymanopt's same method, or its conjugate gradient for L-BFGS, on autograd in double precision."""
    cases = [("constant modulus", (5, 1), 10), ("orthonormal fit", (14, 5), 10), ("singular vector", (600, 1), 1)]
    for (name, shape, count), method in itertools.product(cases if dtype == torch.complex128 else [], METHODS):
        (batch := Batch(name, shape, count, seed=1)).match_accuracy()
        solver = "TrustRegions" if method == "trust-regions" else PYMANOPT.get(method, "ConjugateGradient")

        def theirs(batch=batch, solver=solver, count=count):
            return [batch.theirs(index, solver, "autograd") for index in range(count)]

        yield (
            f"minimize {method}, {name}",
            (count, *shape),
            functools.partial(batch.ours, slice(None) if count > 1 else 0, method=method),
            {"pymanopt": theirs},
        )


def applications(dtype):
    kind = np.complex64 if dtype == torch.complex64 else np.complex128
    for count, n_tx, n_rx in [(4, 25, 9), (4, 1024, 64)]:
        h = beamforming.millimetre_wave(count, n_tx, n_rx).astype(kind)
        peer = {"MO-AltMin": lambda h=h: [classical_beamforming.mo_altmin(e, 2, 2) for e in h]}
        yield "hybrid_beamforming", h.shape, functools.partial(mcnn.wireless.hybrid_beamforming, h, 2, 2, 0), peer
    for count, elements in [(4, 12), (2, 1000)]:
        channels = [each.astype(kind) for each in beamforming.rician(count, 0, elements)]

        def alternation(channels=channels):
            return [classical_beamforming.alternation(*e, np.ones_like(e[1][0])) for e in zip(*channels, strict=True)]

        ours = functools.partial(mcnn.wireless.optimize_ris, *channels)
        yield "optimize_ris", (count, elements), ours, {"alternation": alternation}
    for channels, samples in [(2, 300), (5, 8000), (24, 60_000)]:
        x = separation.mixed(functools.partial(separation.assorted_sources, channels=channels, samples=samples), 1)[0]
        x = x[0].astype(kind().real.dtype)
        peers = {name: functools.partial(separation.PEERS[name], x) for name in ("FastICA", "Picard-O")}
        yield "ica.separate", x.shape, functools.partial(mcnn.ica.separate, x), peers


def imports(dtype):
    def importing(name):
        return functools.partial(subprocess.run, [sys.executable, "-W", "ignore", "-c", f"import {name}"], check=True)

    if dtype == torch.complex128:
        yield "import", (), importing("mcnn_bridge"), {"geoopt alone": importing("geoopt")}


AREAS = {
    area.__name__: area
    for area in (operations, optimizers, training, solvers, applications, imports, *further_calls.AREAS)
}


def measure(area, threads, dtype):
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    for name, shape, ours, peers in AREAS[area](dtype):
        # The first call may compile a kernel.
        ours()
        times = race(calls := {"ours": ours, **peers}, rounds=1, warm_up=False)
        # A long call has no need of a warm-up, and noise matters less to it.
        if max(times.values()) < 1:
            times = race(calls, rounds=3, seconds=0.005)
        peer = min(peers, key=times.get)
        yield {
            "area": area + (", no peer" if peer == "bare products" else ""),
            "case": name,
            "shape": "×".join(map(str, shape)),
            "bits": 8 * dtype.itemsize,
            "threads": threads,
            "ours, ms": 1e3 * times["ours"],
            "peak, MB": peak_megabytes(ours),
            "peer": peer,
            "ratio": times[peer] / times["ours"],
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", nargs="+", choices=AREAS, default=list(AREAS))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    runs = list(itertools.product(options.part, options.threads, [torch.complex64, torch.complex128]))
    rows = sorted((row for run in tqdm(runs, disable=None) for row in measure(*run)), key=lambda row: row["ratio"])
    publish("everything", rows)
    areas = collections.defaultdict(list)
    for row in rows:
        areas[row["area"]].append(row["ratio"])
    summary = [
        {"area": area, "rows": len(ratios), "geometric mean": statistics.geometric_mean(ratios), "least": min(ratios)}
        | {"rows at 2× or more": sum(ratio >= 2 for ratio in ratios)}
        for area, ratios in areas.items()
    ]
    publish("everything_summary", summary)


if __name__ == "__main__":
    main()
