"""Measuring a problem's own units and its rounding, from gradients near the point."""

import numpy as np
import torch

from .problem import Iterate, Problem, Scale
from .rows import Row, beside, dot, finite, library, on_host

# So many factors are probed apart. More take turns in as many probes, each at its own size.
_PROBES = 4
# The least relative length of a probe, which a cost that rounds to single precision inside still feels.
_LEAST_REACH = 1e-6
# From the origin, a probe is cut to a hundredth up to so many times, which reaches femtoseconds in either precision.
_CUTS = 7
# The gradients at the rounded minima of the cross-check's problems are within this many roundings of zero.
_ROUNDINGS = 4
# Three probes make an entry look this much softer than it is less than once in a thousand times.
_SPREAD = 30
_SWEEPS, _SWEEP_PROBES = 6, 3
# Factors that change their size by so much end a stage. At 2.5, 20 of 40 sparse completions were solved, against 26. At
# 10, a fit in a far unit takes a sixth more evaluations.
_RESIZED = 4


def lengths(problem: Problem, vector: Row, covector: Row | None = None) -> np.ndarray:
    """The length of a step within each factor, with each entry in its own unit."""
    covector = problem.space.covector(problem.here.point, vector) if covector is None else covector
    return problem.space.norms(covector / problem.scale.entries, vector / problem.scale.entries)


def is_zero(problem: Problem) -> np.ndarray:
    """Which factors are exactly at the origin."""
    return lengths(problem, problem.here.point) == 0


def steepness(problem: Problem, covector: Row, vector: Row) -> np.ndarray:
    """The same for a gradient."""
    return problem.space.norms(covector * problem.scale.entries, vector * problem.scale.entries)


def residual_between(problem: Problem, a: Iterate, b: Iterate) -> np.ndarray:
    """The difference of two gradients, as `TRIAL` measures a residual."""
    weight = problem.scale.weight
    norms = problem.space.norms((a.gradient - b.gradient) * weight, (a.vector - b.vector) * weight)
    return np.hypot.reduce(norms, -1)


def change_by_slopes(a: Iterate, b: Iterate) -> np.ndarray:
    """The change of cost from one point to another nearby, by the trapezoidal rule."""
    return on_host(dot(a.gradient + b.gradient, b.point - a.point))[:, 0] / 2


def surplus(a: Iterate, b: Iterate) -> np.ndarray:
    """What that rule leaves unexplained."""
    return on_host(b.value) - on_host(a.value).astype(float) - change_by_slopes(a, b)


def random_step(problem: Problem, number: int, length: np.ndarray) -> Row:
    """A tangent vector with no special alignment, of the given length in each factor. Each `number` gives another."""
    space, point = problem.space, problem.here.point
    noise = space.noise(problem.here.gradient, number) * problem.scale.entries

    def sized(step: Row, length: np.ndarray | float) -> Row:
        return step * space.spread(step, finite(length / lengths(problem, step)))

    step = space.project(point, noise)
    if not space.euclidean:
        # In a stretched metric, noise is long on the short axes, and its gradient on the long ones.
        step = sized(step, 1.0) + sized(space.vector(point, noise * problem.scale.entries), 0.7)
    return sized(step, length)


def probe_nearby(problem: Problem, number: int, length: np.ndarray) -> Iterate:
    """An evaluation at the end of a `random_step`."""
    return problem.probe(problem.space.retract(problem.here.point, random_step(problem, number, length)))


def start_scale(problem: Problem, largest: np.ndarray | float = 0) -> None:
    """Give new problems their scale."""
    ones = library(problem.here.gradient).ones_like(problem.here.gradient)
    zeros = np.zeros((len(ones), len(problem.space.widths)))
    problem.scale = Scale(zeros, zeros, zeros + largest, ones, ones, ones, ones, ones)
    calibrate(problem)
    moduli = abs(problem.here.point)[:, problem.space.flat]
    if moduli.shape[1]:
        moduli = on_host(moduli)
        # Entries so far apart are often in different units.
        problem.on_some(((moduli > 0) & (moduli < 1e-4 * moduli.max(-1, keepdims=True))).any(-1), equilibrate)


def sizes(problem: Problem) -> np.ndarray:
    """The length of each factor's point. One that tends to the origin would never be accurate relative to that."""
    return np.fmax(lengths(problem, problem.here.point), least_sizes(problem)).clip(max=problem.space.reach)


def least_sizes(problem: Problem) -> np.ndarray:
    return _least_share(problem) * problem.scale.largest


def is_resized(problem: Problem) -> np.ndarray:
    growth = sizes(problem) / problem.scale.sizes
    return (problem.space.quotients & ((growth > _RESIZED) | (growth < 1 / _RESIZED))).any(-1)


def _least_share(problem: Problem) -> np.ndarray:
    """For each factor. The origin is no point of a quotient, whose size is a product that may be any number."""
    return np.where(problem.space.quotients, problem.space.eps**4, max(problem.space.eps, 1e-9) ** 0.5)


def _negligible(problem: Problem) -> np.ndarray:
    """The cost of five roundings of the point; at least that of an error of 1e-4 at a condition number of 1e14."""
    eps = np.maximum(problem.space.eps, floor_at_origin(problem) * problem.records["least_at_origin"])
    return np.maximum((5 * eps) ** 2, 1e-22) * problem.records["unit"]


def _at_origin(problem: Problem) -> np.ndarray:
    return problem.scale.sizes <= 1.01 * least_sizes(problem)


def sizes_beyond_origin(problem: Problem) -> np.ndarray:
    """A factor that has gone to the origin gets the size that it came from."""
    return np.where(_at_origin(problem), problem.scale.largest, problem.scale.sizes)


def floor_at_origin(problem: Problem) -> np.ndarray:
    """At the origin, the data round more coarsely than the point does."""
    return _at_origin(problem).any(-1) * problem.records["eps"] / _least_share(problem).max()


def calibrate(problem: Problem) -> None:
    """Measure each factor's curvature along a random direction, and set the scale from it."""
    space, here, records = problem.space, problem.here, problem.records
    size, grad_norm = sizes(problem), steepness(problem, here.gradient, here.vector)
    records["eps"] = max(space.eps, np.finfo(on_host(here.value[:0]).dtype).eps)
    if not space.euclidean:
        # In a stretched metric, rounding the entries can be a long step.
        rounding = space.project(here.point, rounding_step(problem, 0))
        records["eps"] = np.fmax(records["eps"], finite(lengths(problem, rounding) / size).max(-1))
    reach = np.where(size > 0, size, 1) * np.maximum(records["eps"] ** 0.5, _LEAST_REACH)[:, None]

    curvature, turns = np.zeros_like(size), np.arange(len(space.widths)) % _PROBES
    for turn in range(turns.max() + 1):
        curvature += _curvature(problem, reach * (turns == turn), (size == 0) & (grad_norm > 0) & (turns == turn))

    # At the origin of a flat space, Newton's step is the only length there is.
    size = np.where(size > 0, size, finite(grad_norm / curvature))
    size = np.where(size > 0, size, 1)
    stiffness = finite(np.fmax(curvature, grad_norm / size))
    # A factor that the cost ignores here borrows the others' change of cost, or its unit would be the user's.
    borrowed = (stiffness * size * size).max(-1, keepdims=True) / size / size
    factors = finite(1 / np.where(stiffness > 0, stiffness, borrowed), 1.0)
    records["min_curvature"], records["max_curvature"] = (curvature * factors).min(-1), 1
    records["measured"] = False
    set_scale(problem, factors, size)


def _curvature(problem: Problem, reach: np.ndarray, guessed: np.ndarray, cuts: int = _CUTS) -> np.ndarray:
    """A reach that was `guessed` may span many lobes, as of a delay in seconds. The cost then ignores its slopes."""
    here, near = problem.here, probe_nearby(problem, 0, reach)
    found = finite(steepness(problem, near.gradient - here.gradient, near.vector - here.vector) / reach)
    if cuts and guessed.any():
        slopes = sum(abs(on_host(dot(each.gradient, near.point - here.point))[:, 0]) for each in (here, near))
        rounding = _ROUNDINGS * problem.records["eps"] * abs(on_host(here.value))
        if (cut := guessed & (abs(surplus(here, near)) > slopes / 30 + rounding)[:, None]).any():
            return np.fmax(found, cut * _curvature(problem, np.where(cut, reach / 100, reach), cut, cuts - 1))
    return found


def set_scale(problem: Problem, factors: np.ndarray, size: np.ndarray) -> None:
    space, records, entries = problem.space, problem.records, problem.scale.entries
    # The rows hold these, so they must fit their precision.
    limit = np.finfo(on_host(entries[:0]).dtype).max ** 0.95
    factors = factors.clip(1 / limit, limit)
    uniform, weight = space.spread(entries, factors), factors / size / len(space.widths) ** 0.5
    weight = space.spread(entries, weight) * entries
    diagonal = uniform * entries * entries
    largest = np.fmax(problem.scale.largest, size)
    problem.scale = Scale(factors, size, largest, entries, diagonal, uniform, weight, weight / diagonal)
    records["unit"] = (size * size / factors).sum(-1)
    record_point(problem)
    estimate_rounding(problem)


def estimate_rounding(problem: Problem) -> None:
    """Estimate the rounding of the cost and of the gradient at the current points, unless it has been measured."""
    space, here, records, (factors, size, *_) = problem.space, problem.here, problem.records, problem.scale
    # Projecting the Euclidean gradient leaves its rounding behind.
    normal = here.egrad - here.gradient if space.euclidean else here.gradient * 0
    pull = steepness(problem, normal, normal)
    floor = _ROUNDINGS * records["eps"] * np.sqrt(((1 + pull * factors / size) ** 2).mean(-1))
    noise = records["eps"] * (pull * size).sum(-1) + _negligible(problem)
    records["floor"] = np.where(records["measured"], records["floor"], floor + floor_at_origin(problem))
    records["noise"] = np.where(records["measured"], records["noise"], noise)


def record_point(problem: Problem) -> None:
    """Enter the current points' cost and gradient in the records."""
    still = problem.here.vector * 0
    trial = problem.measure(still, still, problem.here)
    for name in ("cost", "grad_norm", "decrement", "residual"):
        problem.records[name] = trial[name]


def move_to(problem: Problem, chosen: np.ndarray, to: Iterate) -> None:
    if chosen.any():
        problem.move_some(chosen, to)
        record_point(problem)


def equilibrate(problem: Problem) -> None:
    """Give each entry of the flat factors its own unit, such that the Hessian's rows are alike (Ruiz, 2001)."""
    space, here = problem.space, problem.here
    problem.records["equilibrated"] = True
    if not space.has_flat:
        return
    starts, x = space.widths.cumsum() - space.widths, on_host(here.point).astype(float)

    def relative(units: np.ndarray) -> np.ndarray:
        """Over the geometric mean of each factor. An entry that is not positive and finite gets 1."""
        known = space.flat & (units > 0) & (units < np.inf)
        logs = np.log(np.where(known, units, 1))
        means = np.add.reduceat(logs, starts, -1) / np.add.reduceat(known, starts, -1).clip(1)
        return np.where(known, np.exp(logs - means.repeat(space.widths, -1)), 1)

    def is_uneven(units: np.ndarray) -> np.ndarray:
        return np.abs(np.log(units)).max(-1, keepdims=True) > np.log(_SPREAD)

    def stiffness(units: np.ndarray) -> np.ndarray:
        # As short as rounding allows, since the units may be far off.
        size = np.sqrt(np.add.reduceat((x / units) ** 2, starts, -1) / space.widths)
        reach = max(space.eps ** (2 / 3), 1e-8) * np.where(size > 0, size, 1).repeat(space.widths, -1)
        step, square = beside(here.gradient, units * reach * space.flat), np.zeros_like(x)
        for number in range(_SWEEP_PROBES):
            near = problem.probe(space.retract(here.point, step * space.noise(step, number)))
            square += (on_host(near.gradient - here.gradient) * units) ** 2
        return np.sqrt(square)

    # Even so short a move may overflow, as a rate does beside a large amplitude.
    rows = stiffness(np.ones_like(x))
    uneven = is_uneven(relative(rows)) | ~np.isfinite(rows).all(-1, keepdims=True)
    if not uneven.any():
        return
    units = np.maximum(relative(abs(x)), 1)
    for _ in range(_SWEEPS):
        rows = relative(stiffness(units))
        units = relative(units / np.sqrt(rows)).clip(1e-12, 1e12)
        if not is_uneven(rows**2).any():
            break
    entries = beside(here.gradient, np.where(uneven, units, on_host(problem.scale.entries)))
    problem.scale = problem.scale._replace(entries=entries, largest=np.where(uneven, 0, problem.scale.largest))
    calibrate(problem)


def equilibrate_afresh(problem: Problem) -> None:
    """Forget the units that the entries got elsewhere, and the size that the point had in them."""
    ones = library(problem.here.gradient).ones_like(problem.here.gradient)
    problem.scale = problem.scale._replace(entries=ones, largest=0 * problem.scale.largest)
    calibrate(problem)
    equilibrate(problem)


def rounding_step(problem: Problem, number: int) -> Row:
    """A move of each entry by about a unit in its last place."""
    x = problem.here.point
    return x * problem.space.noise(x, number) * problem.space.eps


def measure_rounding(problem: Problem) -> None:
    """Replace the estimates of rounding by what the cost and its gradient do when the last places of x change."""
    here, records = problem.here, problem.records
    x, noise, floor = here.point, 0.0, 0.0
    for number in range(3):
        near = problem.probe(x + 2 * rounding_step(problem, number))
        noise = np.fmax(noise, abs(on_host(near.value) - records["cost"]))
        floor = np.fmax(floor, residual_between(problem, near, here))
        # A small difference of large terms, as an interference is, keeps its rounding error over so short a move.
        near = probe_nearby(problem, number, problem.space.eps**0.75 * problem.scale.sizes)
        noise = np.fmax(noise, abs(surplus(here, near)))
    records["noise"], records["floor"] = finite(noise) + _negligible(problem), finite(floor) + floor_at_origin(problem)
    records["measured"] = True


def has_kink(problem: Problem, within: np.ndarray | float = 1e-5) -> np.ndarray:
    """Whether the gradient jumps near the point. A smooth one changes in proportion to the move."""
    space, here = problem.space, problem.here
    if problem.merit is not None:
        # A stiff penalty bends as sharply as a kink, so only the terms themselves are asked.
        weights = problem.merit.weights(torch.as_tensor(here.terms, device=space.device))
        problem = problem.weighted(weights)
    reach = np.maximum(within, 300 * problem.records["eps"])[:, None] * problem.scale.sizes

    def jump(step: Row) -> np.ndarray:
        return residual_between(problem, *(problem.probe(space.retract(here.point, s)) for s in (step, -step)))

    short = jump(step := random_step(problem, 0, reach))
    residual = problem.records["residual"]
    jumps = (short > jump(30 * step) / 3) & (short > residual / 10)
    # So does one at the bottom of a narrow dip. A stationary point is on a kink only if a far shorter move shows it.
    if (doubtful := jumps & (residual < short / 30)).any():
        jumps &= ~doubtful | (jump(step / 30) > short / 3)
    return jumps
