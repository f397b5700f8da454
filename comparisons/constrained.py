"""Constraints, worst cases and gradients through a solve, beside cvxpy, SciPy's SLSQP and the known optima.

The peers get their data scaled to about 1, and SLSQP gets exact derivatives. They are timed on a sample of the
problems.
"""

import argparse
import functools
import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.optimize
import torch
from scipy.optimize import NonlinearConstraint
from threadpoolctl import threadpool_limits

import mcnn_bridge as mcnn

from . import constrained_problems as known
from .harness import publish, race

FLAT, CIRCLE, SPHERE = mcnn.ComplexEuclid(), mcnn.ComplexCircle(), mcnn.ComplexSphere()
FLOOR = 10


def draw(rng, *shape):
    return torch.as_tensor(known.normal(rng, *shape))


def energy(z):
    return known.power(torch, z)


def cone_program(users, antennas):
    """Least power as a function of a channel with noise 1. cvxpy compiles it at the first call."""
    import cvxpy as cp

    channel, precoder = cp.Parameter((users, 2 * antennas)), cp.Variable((2 * antennas, users))
    real, imag = channel @ precoder, channel @ cp.vstack([precoder[antennas:], -precoder[:antennas]])
    heard = cp.hstack([real, imag, np.ones((users, 1))])
    floors = cp.SOC(math.sqrt(1 + 1 / FLOOR) * cp.diag(real), heard, axis=1)
    problem = cp.Problem(cp.Minimize(cp.norm(precoder, "fro")), [floors])

    def solve(h, once=False):
        channel.value = np.hstack([h.real, -h.imag])
        return problem.solve(cp.CLARABEL, ignore_dpp=once) ** 2

    return solve


def textbook_cone_program(h):
    """The same as papers write it, in complex variables with a constraint for each user."""
    import cvxpy as cp

    precoder, gain = cp.Variable(h.T.shape, complex=True), math.sqrt(1 + 1 / FLOOR)
    floors = [
        cp.norm(cp.hstack([row @ precoder, 1])) <= gain * cp.real(row @ precoder[:, k]) for k, row in enumerate(h)
    ]
    return cp.Problem(cp.Minimize(cp.norm(precoder, "fro")), floors).solve(cp.CLARABEL) ** 2


def least_power(count):
    rng = np.random.default_rng(10)
    (channel, noise), start = known.cell(rng, count), draw(rng, count, 6, 4)
    floors, sample = NonlinearConstraint(lambda w, h: known.sinr(torch, w, h, noise), FLOOR, np.inf), min(count, 100)
    ours = functools.partial(mcnn.minimize, lambda w, h: energy(w), start, FLAT, args=(channel,), constraints=floors)
    scaled, compiled = channel[:sample] / noise**0.5, cone_program(4, 6)
    solvers = {
        "ours": lambda: ours().fun.numpy(),
        "ours, tol=1e-7": lambda: ours(tol=1e-7).fun.numpy(),
        "cvxpy, compiled once": lambda: np.array([compiled(h) for h in scaled]),
        "cvxpy, posed for each": lambda: np.array([cone_program(4, 6)(h, True) for h in scaled]),
        "cvxpy, as in a textbook": lambda: np.array([textbook_cone_program(h) for h in scaled]),
    }
    exact, seconds, rows = known.least_power_by_duality(channel, noise, FLOOR), race(solvers, 3), []
    for name, solve in solvers.items():
        error = abs((found := solve()) / exact[: len(found)] - 1).max()
        rows.append({"solver": name, "ms each": 1e3 * seconds[name] / len(found), "largest error": error})
    return rows


class Case(NamedTuple):
    name: str
    cost: Callable
    start: tuple
    manifolds: tuple
    args: tuple
    constraints: list


def surface(rng, count, users=3, antennas=4, elements=16):
    def sinr(w, phases, direct, reflected, incident):
        return known.sinr(torch, w, direct + reflected * phases @ incident, 1)

    shapes = [(users, antennas), (users, elements), (elements, antennas)]
    channels = tuple(draw(rng, count, *shape) / scale for shape, scale in zip(shapes, (1, 2, 2), strict=True))
    start = (draw(rng, count, antennas, users), draw(rng, count, 1, elements).sgn())
    floors = [NonlinearConstraint(sinr, FLOOR, np.inf)]
    return Case("surface under SINR floors", lambda w, *_: energy(w), start, (FLAT, CIRCLE), channels, floors)


def waveform(rng, count, length=32):
    chirp = torch.exp(1j * math.pi * torch.arange(length).double()[:, None] ** 2 / length) / length**0.5
    limits = [
        NonlinearConstraint(lambda x, _: length * known.squared(torch, x)[..., 0], -np.inf, 1.5),
        NonlinearConstraint(lambda x, _: energy(x - chirp), -np.inf, 0.3),
    ]
    clutter, start = draw(rng, count, length, length) / length**0.5, (chirp.expand(count, -1, -1),)
    return Case(
        "waveform of limited peak, near a chirp", lambda x, c: energy(c @ x), start, (SPHERE,), (clutter,), limits
    )


def ball(rng, count, budget, name):
    data, limit = (
        (draw(rng, count, 12, 8), draw(rng, count, 12, 3)),
        NonlinearConstraint(lambda x, *_: energy(x), -np.inf, budget),
    )
    return Case(name, lambda x, a, b: energy(a @ x - b), (draw(rng, count, 8, 3),), (FLAT,), data, [limit])


def by_slsqp(case, index, start):
    """The cost that SLSQP reaches, on angles for Circle and on a quotient by the norm for Sphere."""
    args = [each[index] for each in case.args]
    parts = [
        x[index].angle() if m is CIRCLE else torch.view_as_real(x[index])
        for x, m in zip(start, case.manifolds, strict=True)
    ]

    def point(z, part, manifold):
        x = torch.exp(1j * z.view(part.shape)) if manifold is CIRCLE else torch.complex(*z.view(part.shape).unbind(-1))
        return x / energy(x).sqrt() if manifold is SPHERE else x

    def terms(z):
        points = list(map(point, z.split([each.numel() for each in parts]), parts, case.manifolds))
        found = [(each.fun(*points, *args).ravel(), each.lb, each.ub) for each in case.constraints]
        return torch.cat(
            [case.cost(*points, *args)[None], *(c - lb if ub == np.inf else ub - c for c, lb, ub in found)]
        )

    def remembered(function):
        cached = functools.lru_cache(1)(lambda key: function(torch.tensor(np.frombuffer(key))).numpy())
        return lambda z: cached(z.tobytes())

    values = remembered(terms)
    slopes = remembered(lambda z: torch.autograd.functional.jacobian(terms, z, vectorize=True))
    room = {"type": "ineq", "fun": lambda z: values(z)[1:], "jac": lambda z: slopes(z)[1:]}
    z = torch.cat([each.ravel() for each in parts]).numpy()
    options = {"method": "SLSQP", "constraints": room, "tol": 1e-10, "options": {"maxiter": 1000}}
    found = scipy.optimize.minimize(lambda z: values(z)[0], z, jac=lambda z: slopes(z)[0].copy(), **options)
    return found.fun if values(found.x)[1:].min() > -1e-6 else math.inf


def beside_slsqp(count):
    rng, sample, rows = np.random.default_rng(11), range(min(count, 10)), []
    cases = [
        surface(rng, count),
        waveform(rng, count),
        ball(rng, count, 1, "‖X‖ ≤ P, active"),
        ball(rng, count, 1e3, "‖X‖ ≤ P, slack"),
    ]
    for case in cases:

        def ours(some=slice(None), case=case):
            start, args = (tuple(each[some] for each in given) for given in (case.start, case.args))
            return mcnn.minimize(case.cost, start, case.manifolds, args=args, constraints=case.constraints)

        def theirs(start=case.start, case=case):
            return np.array([by_slsqp(case, index, start) for index in sample])

        seconds = race({"batch": ours, "one": lambda ours=ours: [ours(index) for index in sample], "SLSQP": theirs}, 3)
        fun = (result := ours()).fun.numpy()[sample]
        rows.append(
            {
                "problem": case.name,
                "converged": result.success.sum().item(),
                "ms each": 1e3 * seconds["batch"] / count,
                "batch": seconds["SLSQP"] / len(sample) / (seconds["batch"] / count),
                "one problem": seconds["SLSQP"] / seconds["one"],
                "median cost over SLSQP's": np.median(fun / theirs()),
                "SLSQP's largest gain from our x": (1 - theirs(result.x) / fun).max(),
            }
        )
    return rows


def worst_cases(count):
    def row(name, solve, measure):
        began, result = time.perf_counter(), solve()
        seconds = time.perf_counter() - began
        return {
            "problem": name,
            "seconds": seconds,
            "converged": int(torch.as_tensor(result.success).sum()),
            "error or peak": float(measure(result.fun)),
        }

    rng, lines = np.random.default_rng(12), mcnn.ComplexSphere(ndim=1)
    (channel, noise), start = known.cell(rng, count), draw(rng, count, 6, 4)
    fair = functools.partial(mcnn.minimax, lambda w, h: -known.sinr(torch, w, h, noise), start, SPHERE, args=(channel,))
    exact = known.max_min_sinr_by_duality(channel, noise, 1)
    # The first solve loads the kernels.
    fair(max_iter=5)
    rows = [row("max-min SINR", fair, lambda fun: abs(fun.numpy() / exact + 1).max())]
    for steps in (800, 2000):
        code = functools.partial(mcnn.minimax, known.sidelobes, known.frank_code(400), CIRCLE, max_iter=steps)
        rows.append(row(f"peak sidelobe of 400 entries, {steps} steps", code, torch.sqrt))
    optima = {(n, 2): math.cos(math.radians(angle) / 2) for n, angle in known.TAMMES.items()}
    optima |= {
        shape: known.welch_bound(*shape)
        for shape in [(4, 2), (6, 3), (7, 3), (9, 3), (8, 4), (13, 4), (16, 4), (11, 5), (25, 5)]
    }
    for shape, optimum in optima.items():
        generator = functools.partial(np.random.default_rng, 13)
        pack = functools.partial(
            mcnn.minimax, known.overlaps, draw(rng, 1, *shape), lines, starts=60 if shape == (13, 2) else 8
        )
        rows.append(
            row(
                "{} lines in C^{}".format(*shape),
                lambda pack=pack, g=generator: pack(generator=g()),
                lambda fun, least=optimum: fun.sqrt() - least,
            )
        )
    return rows


def backward(count):
    """The time of the backward pass of a loss of x, over that of the solve."""
    rng = np.random.default_rng(14)
    floors = [NonlinearConstraint(lambda w, h: known.sinr(torch, w, h, 1), FLOOR, np.inf)]
    cases = [
        Case(
            f"subspace, {many} of {n}×4",
            lambda x, a: -energy(a @ x),
            (draw(rng, many, n, 4),),
            (mcnn.ComplexStiefel(),),
            (draw(rng, many, n, n),),
            [],
        )
        for many, n in [(1, 8), (count, 16), (1, 400)]
    ]
    cases += [
        Case(
            "least power", lambda w, h: energy(w), (draw(rng, count, 6, 4),), (FLAT,), (draw(rng, count, 4, 6),), floors
        ),
        waveform(rng, count),
    ]
    rows = []
    for case in cases:
        data, ratios = case.args[0].requires_grad_(), []
        for _ in range(3):
            began = time.perf_counter()
            result = mcnn.minimize(case.cost, case.start, case.manifolds, args=case.args, constraints=case.constraints)
            solved = time.perf_counter()
            torch.autograd.grad(energy(result.x[0][result.success, :2]).sum(), data)
            ratios.append((time.perf_counter() - solved) / (solved - began))
        rows.append({"problem": case.name, "backward over solve": np.median(ratios)})
    return rows


def main():
    parts = {part.__name__: part for part in (least_power, beside_slsqp, worst_cases, backward)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--count", type=int, default=1000)
    options = parser.parse_args()
    torch.set_num_threads(1)
    threadpool_limits(1)
    for name in options.part:
        publish(f"constrained_{name}", parts[name](options.count), ".5g")


if __name__ == "__main__":
    main()
