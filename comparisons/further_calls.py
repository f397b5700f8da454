"""The areas of everything.py that mcnnlib has no part in. Each yields a name, a shape, our call and the peers'."""

import functools
import itertools

import complextorch.nn as peer_nn
import geoopt
import numpy as np
import pymanopt.manifolds
import scipy.signal
import torch

import mcnn_bridge as mcnn
from mcnn_bridge import nn, wireless

from . import beamforming, separation_rooms
from . import classical_beamforming as classical
from . import classical_surfaces as surfaces

PYMANOPT = {"proju": "projection", "retr": "retraction", "expmap": "exp", "inner": "inner_product", "logmap": "log"}
PYMANOPT |= {"norm": "norm", "dist": "dist"}


def operands(manifold, shape, dtype):
    """The arguments of each operation, with a step of 2%."""
    x = manifold.random(shape, dtype=dtype).data
    u = manifold.proju(x, torch.randn_like(x)) * (0.02 / x.numel() ** 0.5) * x.norm()
    y = manifold.retr(x, u)
    cases = {"projx": (y + u,), "proju": (x, u), "retr": (x, u), "expmap": (x, u), "transp": (x, y, u)}
    return cases | {"inner": (x, u, u), "norm": (x, u), "logmap": (x, y), "dist": (x, y)}


def bare_products(x):
    return {"bare products": lambda: x @ (x.mH @ x)}


def as_real_matrix(z):
    return torch.cat([torch.cat([z.real, -z.imag], -1), torch.cat([z.imag, z.real], -1)], -2)


def matrix_manifolds(dtype):
    """The peers are pymanopt's, in our precision, and geoopt's positive definite matrices of twice the side."""
    for count, side in [(1, 5), (300, 6), (1, 150)]:
        rank = side // 4 + 1
        for manifold, point, theirs in [
            (
                mcnn.HermitianPositiveDefinite(),
                (side, side),
                pymanopt.manifolds.HermitianPositiveDefinite(side, k=count),
            ),
            (mcnn.ComplexGrassmann(), (side, rank), pymanopt.manifolds.ComplexGrassmann(side, rank, k=count)),
            (mcnn.SpecialUnitary(), (side, side), None),
            (mcnn.SymmetricUnitary(), (side, side), None),
            (mcnn.ComplexFixedRank(side), (2 * side, rank), None),
            (mcnn.ComplexFixedRankPSD(), (side, rank), None),
        ]:
            shape = (count, *point) if count > 1 else point
            for operation, given in operands(manifold, shape, dtype).items():
                if "Rank" in manifold.name and operation in ("expmap", "logmap", "dist"):
                    continue
                peers = {}
                if theirs and operation in PYMANOPT:
                    arrays = [each.numpy() for each in given]
                    peers["pymanopt"] = functools.partial(getattr(theirs, PYMANOPT[operation]), *arrays)
                if "Definite" in manifold.name:
                    real = getattr(geoopt.SymmetricPositiveDefinite(), operation)
                    peers["geoopt, real"] = functools.partial(real, *map(as_real_matrix, given))
                ours = functools.partial(getattr(manifold, operation), *given)
                yield f"{manifold.name}.{operation}", shape, ours, peers or bare_products(given[0])


def both_passes(layer, x):
    def call():
        y = layer(x)
        y = y[0] if isinstance(y, tuple) else y
        y.backward(torch.ones_like(y))

    return call


def other_layers(dtype):
    """Forward plus backward, of the layers that layer_speed.py leaves out."""
    for shape in [(4, 3, 10, 10), (24, 20, 50, 50)]:
        x = torch.randn(shape, dtype=dtype, requires_grad=True)
        for ours, peer, theirs in [
            (nn.ComplexAvgPool2d(2), "complextorch", peer_nn.AvgPool2d(2)),
            (nn.ComplexAdaptiveAvgPool2d(3), "complextorch", peer_nn.AdaptiveAvgPool2d(3)),
            (nn.ComplexMaxPool2d(2), "complextorch", peer_nn.MagMaxPool2d(2)),
            (nn.ComplexDropout(0.3), "complextorch", peer_nn.Dropout(0.3)),
            (nn.Project(mcnn.ComplexCircle), "torch", torch.sgn),
        ]:
            yield type(ours).__name__, shape, both_passes(ours, x), {peer: both_passes(theirs, x)}
    for steps, batch, width in [(20, 4, 12), (150, 48, 96)]:
        ours, x = mcnn.ManifoldRNN(width, width, dtype=dtype), torch.randn(steps, batch, width, dtype=dtype)
        real, parts = torch.nn.RNN(2 * width, 2 * width, dtype=dtype.to_real()), torch.view_as_real(x).flatten(-2)
        yield "ManifoldRNN", x.shape, both_passes(ours, x), {"torch's real RNN": both_passes(real, parts)}


def lbfgs(dtype):
    """The same 30 iterations of a free least-squares fit."""
    for rows, columns in [(30, 8), (1500, 600)]:
        a, b = torch.randn(rows, columns, dtype=dtype) * torch.logspace(-1, 0, columns), torch.randn(rows, dtype=dtype)

        def solve(kind, a=a, b=b, **options):
            x = torch.zeros(a.shape[1], dtype=dtype, requires_grad=True)
            optimizer = kind([x], max_iter=30, history_size=10, **options)

            def closure():
                optimizer.zero_grad()
                (loss := torch.view_as_real(a @ x - b).square().sum()).backward()
                return loss

            optimizer.step(closure)

        options = {"line_search_fn": "strong_wolfe", "tolerance_grad": 0, "tolerance_change": 0}
        peers = {"torch's LBFGS": functools.partial(solve, torch.optim.LBFGS, **options)}
        yield "ManifoldLBFGS", a.shape, functools.partial(solve, mcnn.ManifoldLBFGS), peers


def checks(dtype):
    """torch's checks move each entry, and know no manifold."""
    for shape in [(6, 3), (30, 12)] if dtype == torch.complex128 else []:
        a, x = torch.randn(shape[0], shape[0], dtype=dtype), mcnn.ComplexStiefel().random(shape, dtype=dtype).data

        def cost(x, a=a):
            return (a @ x).abs().pow(4).sum()

        for ours, theirs in [(mcnn.check_gradient, "gradcheck"), (mcnn.check_hessian, "gradgradcheck")]:
            peer = functools.partial(getattr(torch.autograd, theirs), cost, x.clone().requires_grad_())
            yield ours.__name__, shape, functools.partial(ours, cost, x, mcnn.ComplexStiefel), {theirs: peer}


def further_applications(dtype):
    """On one or two problems. Each peer stops by its own rule, at a lower rate or a worse separation."""
    kind = np.complex64 if dtype == torch.complex64 else np.complex128
    for n_tx, subcarriers in [(25, 6), (400, 100)]:
        h = beamforming.millimetre_wave(1, n_tx, 16, subcarriers=subcarriers)[0].astype(kind)
        ours = functools.partial(wireless.hybrid_beamforming, h, 2, 2, 0, wideband=True)
        yield "wideband", h.shape, ours, {"MO-AltMin": functools.partial(classical.mo_altmin, h, 2, 2)}
    peers = {"capacity": surfaces.projected_gradient, "max-min": surfaces.cone_alternation}
    for (objective, peer), elements in itertools.product(peers.items(), [10, 150]):
        channels = [each[0] for each in beamforming.rician(1, 0, elements)]
        ours = functools.partial(wireless.optimize_ris, *(each.astype(kind) for each in channels), objective=objective)
        theirs = functools.partial(peer, *channels, np.ones(elements, complex))
        yield objective, (elements,), ours, {peer.__name__.replace("_", " "): theirs}
    rng = np.random.default_rng(0)
    for talkers, blocks in [(2, 40), (3, 200)]:
        speech = rng.normal(size=(talkers, 2000 * blocks)) * (0.05 + rng.random((talkers, blocks)) ** 3).repeat(2000, 1)
        echoes = rng.normal(size=(talkers, talkers, 50)) * 0.9 ** np.arange(50)
        x = scipy.signal.fftconvolve(echoes, speech[None], axes=2).sum(1).astype(kind().real.dtype)
        ours, theirs = (functools.partial(separation_rooms.METHODS[name], x) for name in ("ours", "AuxIVA"))
        yield "separate_convolutive", x.shape, ours, {"AuxIVA": theirs}


AREAS = (matrix_manifolds, other_layers, lbfgs, checks, further_applications)
