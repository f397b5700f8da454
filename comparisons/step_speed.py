"""Backward plus step, beside mcnnlib and pogo-torch. Ratios are the peer's time over ours.

mcnnlib projects the gradient in a backward hook, so the backward pass is timed on every side.
"""

import argparse
import itertools
import time

import mcnn.nn as peer_nn
import mcnn.optim as peer_optim
import pogo
import pogo.base
import torch
from tqdm import tqdm

import mcnn_bridge as mcnn

from .harness import publish, race, summarise

MANIFOLDS = ["Circle", "Sphere", "Stiefel"]
OPTIMIZERS = ["SGD", "RMSprop"]
SHAPES = [(16, 16), (64, 64), (256, 256), (1024, 64), (1024, 1024)]
DTYPES = [torch.complex64, torch.complex128]
RATES = [1e-3, 1e-2]
SAMPLES = 32
COUNT = 100


def layer_loss(shape, dtype):
    """‖x Wᵀ − y‖ for a batch of samples: a dense layer in training."""
    x = torch.randn(*shape[:-2], SAMPLES, shape[-1], dtype=dtype)
    y = torch.randn(*shape[:-2], SAMPLES, shape[-2], dtype=dtype)
    return lambda weight: torch.linalg.vector_norm(x @ weight.mT - y)


def linear_loss(shape, dtype):
    """Re⟨G, W⟩ with ‖G‖ = 1: the cheapest backward pass, so nearly all the time is the optimizer's."""
    direction = torch.randn(shape, dtype=dtype).conj_physical() / torch.Size(shape).numel() ** 0.5
    return lambda weight: (direction * weight).sum().real


LOSSES = {"layer": layer_loss, "linear": linear_loss}


def training_step(weights, optimizer, loss):
    def run():
        optimizer.zero_grad()
        value = loss(*weights)
        start = time.perf_counter()
        value.backward()
        optimizer.step()
        return {"seconds": time.perf_counter() - start}

    return run


def ours(starts, optimizer, rate, loss):
    weights = [mcnn.ManifoldParameter(start.clone(), manifold=start.manifold) for start in starts]
    return weights, training_step(weights, getattr(mcnn, f"Manifold{optimizer}")(weights, lr=rate), loss)


def mcnnlib(starts, optimizer, rate, loss):
    kind = getattr(peer_nn, starts[0].manifold.name)
    weights = [peer_nn.Parameter(start.clone(), manifold=kind(*start.shape)) for start in starts]
    return training_step(weights, getattr(peer_optim, f"Manifold{optimizer}")(weights, lr=rate), loss)


def against_mcnnlib(cases, make_loss, count=1):
    for manifold, optimizer, shape, dtype, rate in tqdm(list(cases), leave=False, disable=None):
        starts = [getattr(mcnn, f"Complex{manifold}")().random(shape, dtype=dtype) for _ in range(count)]
        loss = make_loss(shape, dtype)
        times = race({"ours": ours(starts, optimizer, rate, loss)[1], "peer": mcnnlib(starts, optimizer, rate, loss)})
        yield {"manifold": manifold, "optimizer": optimizer, **describe(shape, dtype, rate, times)}


def against_pogo(make_loss):
    for shape, dtype, rate in itertools.product([*SHAPES, (1000, 8, 4)], DTYPES, RATES):
        manifold, loss = mcnn.ComplexStiefel(), make_loss(shape, dtype)
        start = manifold.random(shape, dtype=dtype)
        (weight,), step = ours([start], "SGD", rate, loss)
        # pogo takes a batch of wide matrices.
        wide = torch.nn.Parameter(
            start.mT.reshape(-1, shape[-1], shape[-2]).clone(memory_format=torch.contiguous_format)
        )
        optimizer = pogo.POGO([wide], pogo.base.SGD(), rate)
        peer = training_step(
            [wide],
            optimizer,
            lambda w, loss=loss, shape=shape: loss((w if len(shape) > 2 else w.squeeze(0)).mT),
        )
        yield {
            **describe(shape, dtype, rate, race({"ours": step, "peer": peer})),
            "our error": manifold.constraint_error(weight).max().item(),
            "peer error": manifold.constraint_error(wide).max().item(),
        }


def joined(make_loss):
    """One loss on all the weights, stacked as the rows of one matrix."""

    def make(shape, dtype):
        loss = make_loss((COUNT * shape[0], shape[1]), dtype)
        return lambda *weights: loss(torch.cat(weights))

    return make


def separate(make_loss):
    """A loss for each weight, so that the backward pass has a product for each."""

    def make(shape, dtype):
        loss = make_loss(shape, dtype)
        return lambda *weights: torch.stack([loss(weight) for weight in weights]).sum()

    return make


def describe(shape, dtype, rate, times):
    return {
        "shape": "×".join(map(str, shape)),
        "dtype": str(dtype).removeprefix("torch."),
        "rate": rate,
        "ours, µs": round(times["ours"] * 1e6),
        "peer, µs": round(times["peer"] * 1e6),
        "ratio": times["peer"] / times["ours"],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", nargs="+", choices=["mcnnlib", "pogo", "many"], default=["mcnnlib", "pogo", "many"])
    parser.add_argument("--loss", nargs="+", choices=LOSSES, default=list(LOSSES))
    parser.add_argument("--manifold", nargs="+", choices=MANIFOLDS, default=MANIFOLDS)
    options = parser.parse_args()
    torch.manual_seed(0)
    studies = {}
    for loss in options.loss:
        cases = itertools.product(options.manifold, OPTIMIZERS, SHAPES, DTYPES, RATES)
        studies[f"mcnnlib_{loss}"] = against_mcnnlib(cases, LOSSES[loss])
        studies[f"pogo_{loss}"] = against_pogo(LOSSES[loss])
        for layout in (joined, separate):
            cases = itertools.product(options.manifold, OPTIMIZERS, [(8, 8), (16, 16)], DTYPES, [1e-3])
            studies[f"many_{layout.__name__}_{loss}"] = against_mcnnlib(cases, layout(LOSSES[loss]), COUNT)
    for name, study in studies.items():
        if name.split("_")[0] in options.part:
            rows = list(study)
            publish(f"step_{name}", rows)
            summarise(name, (row["ratio"] for row in rows))


if __name__ == "__main__":
    main()
