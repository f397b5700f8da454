"""Steps on ill-conditioned problems of the matrix manifolds, far Stiefel geodesics, and a product of many factors."""

import statistics

import torch

import mcnn_bridge as mcnn

from .harness import publish, race

C128, STIEFEL, SEEDS = torch.complex128, mcnn.ComplexStiefel(), 10


def energy(z):
    return torch.view_as_real(z).square().sum()


def karcher_mean(common):
    """Twenty 16×16 matrices of condition 1e8, from their arithmetic mean."""
    definite = mcnn.HermitianPositiveDefinite()
    roots = STIEFEL.random(20, 16, 16, dtype=C128) * torch.logspace(0, -4, 16, dtype=torch.float64)
    data = roots[0] @ definite.random(20, 16, 16, dtype=C128) @ roots[0].mH if common else roots @ roots.mH
    result = mcnn.minimize(lambda x: definite.dist2(x, data).sum(), data.mean(0), definite)
    return result.nit, result.success


def completion(share):
    """200×200 of rank 5 and condition 100, from `share` of its entries and a random start."""
    manifold, (left, right) = mcnn.ComplexFixedRank(200), STIEFEL.random(2, 200, 5, dtype=C128)
    truth, seen = 200 * left * torch.logspace(0, -2, 5) @ right.mH, torch.rand(200, 200) < share

    def misfit(x):
        return energy((x[:200] @ x[200:].mH - truth) * seen)

    result = mcnn.minimize(misfit, manifold.random(400, 5, dtype=C128), manifold, max_iter=300)
    return result.nit, result.success and bool(energy(result.x[:200] @ result.x[200:].mH - truth) < 1e-10)


def steps():
    cases = {
        f"Karcher mean, {name}": (karcher_mean, name == "one congruence") for name in ("one congruence", "own bases")
    }
    cases |= {f"completion from {share:.0%}": (completion, share) for share in (0.5, 0.4, 0.3, 0.2)}
    for name, (solve, setting) in cases.items():
        runs = [solve(setting) for _ in range(SEEDS)]
        counts = [nit for nit, solved in runs if solved] or [float("nan")]
        yield {
            "problem": name,
            "solved": f"{sum(solved for _, solved in runs)} of {SEEDS}",
            "median steps": statistics.median(counts),
            "most": max(counts),
        }


def times():
    x, y = STIEFEL.random(2, 100, 10, 5, dtype=C128).data
    targets, start = torch.randn(2, 100, 4, 2, dtype=C128)
    seconds = race(
        {
            "one": lambda: STIEFEL.logmap(x[0], y[0]),
            "batch": lambda: STIEFEL.logmap(x, y),
            "stack": lambda: mcnn.minimize(lambda x: energy(x - targets), start, STIEFEL),
            "tuple": lambda: mcnn.minimize(lambda *x: energy(torch.stack(x) - targets), tuple(start), [STIEFEL] * 100),
        }
    )
    yield {
        "far 10×5 logmap, ms": 1e3 * seconds["one"],
        "in a batch of 100, ms each": 10 * seconds["batch"],
        "largest miss": (STIEFEL.expmap(x, STIEFEL.logmap(x, y)) - y).abs().max().item(),
        "100 factors over their stack": seconds["tuple"] / seconds["stack"],
    }


if __name__ == "__main__":
    torch.manual_seed(0)
    publish("geometry_steps", list(steps()))
    publish("geometry_times", list(times()))
