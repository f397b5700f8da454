"""Two problems with known answers on a measured amplifier: its 20-tap filter, and its input's principal subspace."""

import argparse

import torch
from tqdm import trange

import mcnn_bridge as mcnn
from mcnn_bridge.bridge import compare
from mcnn_bridge.bridge.catalogue import negative_quadratic
from mcnn_bridge.bridge.recipe import Recipe, from_recipe

from .amplifier_data import add_data_argument, delayed, load, nmse
from .harness import publish

TAPS = 20
# The signal fills a quarter of the band, so a quarter of the eigenvalues stand apart.
RANK = 5


def fit_filter(folder, steps=1500):
    """The test NMSE of the trained layer, and of least squares."""
    (x, y), (x_test, y_test) = load(folder, "train"), load(folder, "test")
    features, target = delayed(x, TAPS).reshape(-1, TAPS), y.reshape(-1, 1)
    # An oversampled signal's taps are nearly dependent. Whitening them leaves the set of filters as it is.
    whiten = torch.linalg.inv(torch.linalg.qr(features / len(features) ** 0.5).R)
    layer = mcnn.ManifoldLinear(TAPS, 1, bias=False, dtype=torch.complex128)
    optimizer, white = mcnn.ManifoldAdam(layer.parameters(), lr=0.02), features @ whiten
    for _ in trange(steps, leave=False, disable=None):
        optimizer.zero_grad()
        (layer(white) - target).abs().square().mean().backward()
        optimizer.step()
    exact, test = torch.linalg.lstsq(features, target).solution, delayed(x_test, TAPS)
    return {
        "ManifoldLinear": nmse(layer(test @ whiten).squeeze(-1), y_test),
        "least squares": nmse((test @ exact).squeeze(-1), y_test),
    }


def principal_subspace(folder):
    """The cross-check of the largest tr(XᴴCX), with `eigh` as the closed form."""
    features = delayed(load(folder, "train")[0], TAPS).reshape(-1, TAPS)
    covariance = features.mH @ features / len(features)
    optimum = -torch.linalg.eigvalsh(covariance)[-RANK:].sum().item()
    recipe = Recipe(negative_quadratic, (covariance.numpy(),), [(mcnn.ComplexStiefel(), (TAPS, RANK))], optimum)
    return compare(from_recipe("principal subspace", recipe, seed=0))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    folder = parser.parse_args().data
    torch.manual_seed(0)
    rows = [{"20-tap filter": name, "test NMSE, dB": value} for name, value in fit_filter(folder).items()]
    publish("amplifier_filter", rows, floatfmt=".2f")
    print(report := principal_subspace(folder))
    return int(not report.agree)


if __name__ == "__main__":
    raise SystemExit(main())
