"""Each start's point and counts, running or finished, and the `Result` that they make."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from .._arrays import Data, in_precision
from .._jit import rule
from ..manifolds import Stacks
from .duals import DUAL, excess, largest_cost, new_duals, violation
from .inputs import Inputs
from .problem import Problem
from .records import rounding
from .result import STATUSES, Result, Status, describe
from .rows import on_host

_LINE = np.dtype(
    [
        ("cost", float),
        ("grad_norm", float),
        ("violation", float),
        ("feasible", bool),
        ("noise", float),
        ("unit", float),
        ("nit", int),
        ("nfev", int),
        ("exit", int),
    ]
)
_STEP = np.dtype([("problem", np.int32), ("nit", np.int32), ("cost", float)])


class Answers:
    """One line for each start of each problem. Its answer overwrites its entry of `points`."""

    def __init__(self, inputs: Inputs, points: Stacks, starts: int, like: Any) -> None:
        self.inputs, self.starts, self.like = inputs, starts, like
        self.points, self.batched = (
            [x.contiguous() for x in points],
            bool(inputs.objective.batch) or starts > 1,
        )
        self.lines = np.zeros(inputs.size * starts, _LINE)
        self.lines["feasible"] = True
        self.costs = inputs.terms.costs if inputs.terms else 1
        self.duals = new_duals(inputs.terms, starts) if inputs.terms else np.zeros((len(self.lines), 0), DUAL)
        #: The greatest length that each factor has had, which gives an answer at the origin its scale.
        self.largest = np.zeros((len(self.lines), sum(map(len, inputs.objective.product.members))))
        #: Whether a tensor in the cost's closure requires a gradient.
        self.closure_is_tracked = False
        #: Entries of `_STEP`. A straggler costs no memory for the others.
        self.log: list[np.ndarray] = []

    def note(self, problem: Problem, start: bool = False) -> None:
        """Add the costs of new steps to the history. A second descent has none until it is the lower."""
        steps = np.empty(len(problem.records), _STEP)
        count = _new_steps(problem.records, self._costs(problem), start, steps)
        self.log.append(steps if count == len(steps) else steps[:count].copy())

    def _costs(self, problem: Problem) -> np.ndarray:
        return problem.records["cost"].copy() if problem.here.terms is None else largest_cost(problem, self.costs)

    def store(self, problem: Problem, final: bool) -> None:
        records = problem.records
        shown = np.flatnonzero(records["bar"] == np.inf)
        places = records["problem"][shown]
        for name in ("cost", "grad_norm", "unit", "nit", "nfev", *["exit"] * final):
            self.lines[name][places] = records[name][shown]
        self.lines["noise"][places], self.largest[places] = rounding(records)[shown], problem.scale.largest[shown]
        if problem.here.terms is not None:
            self._store_terms(on_host(problem.here.terms)[shown], records[shown])
        for stored, x in zip(self.points, problem.space.unpack(problem.here.point), strict=True):
            if self.batched:
                stored[places] = x[shown]
            elif len(shown):
                stored.copy_(x)

    def _store_terms(self, values: np.ndarray, records: np.ndarray) -> None:
        places, lines = records["problem"], self.lines
        self.duals["value"][places], duals = values, self.duals[places]
        lines["cost"][places] = values[:, : self.costs].max(1)
        lines["violation"][places] = violation(duals, values, self.costs).max(1, initial=0)
        lines["feasible"][places] = excess(duals, values, self.costs, "yardstick") <= records["accuracy"]
        lines["noise"][places] += records["accuracy"] * (duals["span"] * abs(duals["multiplier"])).sum(1)

    def best(self) -> np.ndarray:
        """The line of each problem's best start. Among costs that only rounding tells apart, a converged one wins.

        If no start is feasible, it is the one with the least violation.
        """
        lines = self.lines
        rank = np.where(STATUSES[lines["exit"]] == Status.CONVERGED, lines["cost"] - lines["noise"], lines["cost"])
        started = (lines["nfev"] > 0) & ~np.isnan(rank)
        rank, beyond = (
            np.where(known, values, np.inf).reshape(self.starts, -1)
            for known, values in (
                (started & lines["feasible"], rank),
                (started, np.nan_to_num(lines["violation"], nan=np.inf)),
            )
        )
        return np.arange(rank.shape[1]) + rank.shape[1] * np.where(rank.min(0) < np.inf, rank, beyond).argmin(0)

    def points_of(self, best: np.ndarray) -> Stacks:
        if self.starts == 1:
            return self.points
        return [x[best if self.inputs.objective.batch else best[0]] for x in self.points]

    def result(self, final: bool = True) -> Result:
        """Each problem's best start. Unless it is `final`, the points are copies."""
        best, inputs = self.best(), self.inputs
        as_tuple, batch, device = isinstance(self.like, tuple), inputs.objective.batch, self.points[0].device
        as_tensor = isinstance(self.like[0] if as_tuple else self.like, torch.Tensor)
        real = np.float32 if inputs.precision == torch.float32 else np.float64

        def answer(values: np.ndarray, shape: tuple[int, ...] = batch) -> Data:
            values = values.astype(real if values.dtype.kind == "f" else values.dtype).reshape(shape)
            return torch.as_tensor(values, device=device) if as_tensor else values[()]

        def count(values: np.ndarray) -> Data:
            return answer(values) if batch else values.item()

        stacks = [x.unflatten(0, batch) if batch[1:] else x for x in self.points_of(best)]
        factors = [in_precision(x, inputs.precision) for x in inputs.objective.product.unstack(stacks)]
        if not final or len(factors) > len(stacks):
            factors = [x.clone(memory_format=torch.contiguous_format) for x in factors]
        x = tuple(each if as_tensor else each.numpy(force=True) for each in factors)
        lines, log = self.lines[best], self.log[:]
        status = STATUSES[lines["exit"]]
        weights, multipliers = inputs.terms.split(self.duals["multiplier"][best], batch) if inputs.terms else (None, ())
        return Result(
            x if as_tuple else x[0],
            answer(lines["cost"]),
            answer(lines["grad_norm"]),
            count(lines["nit"]),
            count(self.lines["nfev"].reshape(self.starts, -1).sum(0)),
            count(status == Status.CONVERGED),
            answer(status) if batch else Status(status.item()),
            describe(lines["exit"]),
            answer(lines["violation"]),
            tuple(answer(each, each.shape) for each in multipliers),
            answer(weights, weights.shape) if weights is not None else None,
            lambda: answer(_history(log, best, lines["nit"], lines["cost"]), (-1, *batch)),
        )


@rule
def _new_steps(records: Any, costs: Any, start: bool, steps: Any) -> int:
    count = 0
    for index, p in enumerate(records):
        if p.bar == np.inf and (p.accepted or start):
            steps[count].problem, steps[count].nit, steps[count].cost = p.problem, p.nit, costs[index]
            count += 1
    return count


def _history(log: Sequence[np.ndarray], best: np.ndarray, nit: np.ndarray, last: np.ndarray) -> np.ndarray:
    entries = np.concatenate(log)
    problems, steps, values = entries["problem"], entries["nit"], entries["cost"]
    # Lines that are a multiple of the batch's size apart are starts of one problem.
    columns = problems % len(best)
    chosen = np.flatnonzero((best[columns] == problems) & (steps < nit[columns]))
    # The first entry of step 0 is the start itself. Of any other step, the last entry stands.
    chosen = np.concatenate([chosen, chosen[steps[chosen] == 0][::-1]])
    table = np.tile(last, (nit.max() + 1, 1))
    table[steps[chosen], columns[chosen]] = values[chosen]
    return table
