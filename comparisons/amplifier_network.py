"""A complex network for the measured amplifier, with and without constraints, beside the memory polynomial.

The amplifier commutes with a turn of its input's phase. So do convolutions with no bias, and modReLU.
"""

import argparse
import copy
import statistics
import time

import torch
from tqdm import trange

import mcnn_bridge as mcnn

from .amplifier_data import add_data_argument, delayed, load, nmse
from .harness import figure, publish, save

MANIFOLDS = {"unconstrained": mcnn.ComplexEuclid(), "Stiefel": mcnn.ComplexStiefel()}
WIDTH, BLOCKS, TAPS = 16, 3, 20
WINDOW, BATCH, CHECKS = 320, 8, 50


def causal(inputs, outputs, taps, manifold=mcnn.ComplexEuclid):
    convolution = mcnn.ManifoldConv1d(inputs, outputs, taps, bias=False, manifold=manifold)
    return torch.nn.Sequential(torch.nn.ConstantPad1d((taps - 1, 0), 0), convolution)


class Network(torch.nn.Module):
    """A linear filter, plus a residual network for the distortion. It sees no later sample than the one it predicts."""

    def __init__(self, manifold):
        super().__init__()
        self.linear, self.lift = causal(1, 1, TAPS), causal(1, WIDTH, 4, manifold)
        self.blocks = torch.nn.ModuleList(
            torch.nn.Sequential(causal(WIDTH, WIDTH, 2, manifold), mcnn.nn.ModReLU(WIDTH)) for _ in range(BLOCKS)
        )
        self.read = causal(WIDTH, 1, TAPS)
        with torch.no_grad():
            self.read[1].weight.zero_()
            for block in self.blocks:
                block[1].bias.uniform_(-0.5, 0)

    def forward(self, x):
        hidden = self.lift(x := x[:, None])
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return (self.linear(x) + self.read(hidden))[:, 0]


def memory_polynomial(data):
    def features(x):
        return torch.cat([delayed(x * x.abs() ** power, TAPS) for power in range(5)], -1)

    (x, y), (x_test, y_test) = data["train"], data["test"]
    weights = torch.linalg.lstsq(features(x).flatten(0, 1), y.reshape(-1, 1), driver="gelsd").solution
    return nmse((features(x_test) @ weights)[..., 0], y_test)


def fit(data, manifold, seed, steps):
    """The network at its best on the validation split, its scores, and that split's curve."""
    torch.manual_seed(seed)
    start, model, loss = time.perf_counter(), Network(manifold), mcnn.nn.ComplexMSELoss()
    units = [signal.abs().square().mean().sqrt() for signal in data["train"]]
    x, y = ((signal / unit).to(torch.complex64).ravel() for signal, unit in zip(data["train"], units, strict=True))
    optimizer = mcnn.ManifoldAdam(model.parameters(), betas=(0.9, 0.99))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, steps, pct_start=0.05, cycle_momentum=False)

    @torch.no_grad()
    def score(model, split):
        return nmse(model(data[split][0] / units[0]) * units[1], data[split][1])

    curve, best, settle = [], model, TAPS + BLOCKS + 2
    for step in trange(1, steps + 1, leave=False, disable=None):
        places = torch.randint(len(x) - WINDOW, (BATCH, 1)) + torch.arange(WINDOW)
        optimizer.zero_grad()
        loss(model(x[places])[:, settle:], y[places][:, settle:]).backward()
        optimizer.step()
        schedule.step()
        if step % max(steps // CHECKS, 1) == 0:
            curve.append(score(model, "val"))
            best = copy.deepcopy(model) if curve[-1] == min(curve) else best
    return {
        "validation, dB": min(curve),
        "test, dB": score(best, "test"),
        "seconds": time.perf_counter() - start,
    }, curve


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--steps", type=int, default=6000)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    data = {split: load(options.data, split) for split in ("train", "val", "test")}
    picture, (axes,) = figure(1)
    rows = []
    for colour, (name, manifold) in enumerate(MANIFOLDS.items()):
        for seed in range(options.seeds):
            scores, curve = fit(data, manifold, seed, options.steps)
            rows.append({"weights": name, "seed": seed, **scores})
            steps = torch.linspace(0, options.steps, len(curve) + 1)[1:]
            axes.plot(steps, curve, f"C{colour}", label=None if seed else name)
    publish("amplifier_network", rows, floatfmt=".2f")
    for name in MANIFOLDS:
        print(f"{name}: mean test NMSE {statistics.mean(r['test, dB'] for r in rows if r['weights'] == name):.2f} dB")
    print(f"memory polynomial: test NMSE {memory_polynomial(data):.2f} dB")
    axes.set(xlabel="step", ylabel="validation NMSE, dB")
    save(picture, "amplifier_network")


if __name__ == "__main__":
    main()
