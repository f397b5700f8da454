"""The one loop that every method runs in.

It alternates two phases. A survey measures each open problem's units where it stands, and closes those that are
stationary there. A descent then runs the others until they meet the surveyed target. So success is always judged
at the answer itself, and a poor start cannot loosen it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .batching import Piecewise
from .landscape import NEAR, Iterate, Landscape, Units, as_numbers, blend, survey, take
from .ledger import Ledger
from .method import Method
from .objective import Evaluator, Slope
from .result import Status
from .rows import Numbers
from .space import Space

# The trials of the first descent, which doubles each time. A product's factors change their relative scale sooner.
_FIRST_TRIALS, _FIRST_TRIALS_ON_PRODUCT = 100, 40
# The units at the answer may differ from those that the descent aimed by.
_SLACK = 10
# Finished problems stand still until dropping them is worth the copying.
_COMPACT_AT = 0.75
# On the CPU, a larger batch is solved in waves of this many bytes of points. Its state then stays small.
_WAVE_BYTES = 1 << 22
# How far a stationary start is moved, relative to its size, to see whether it is a minimum.
_NUDGE = 1e-2


@dataclass
class Driver:
    space: Space
    objective: Evaluator
    ledger: Ledger
    start_method: Callable[[Iterate], Method]
    second_order: bool
    tol: float
    max_iter: int
    #: Called after each trial, with the ledger up to date. True stops the run.
    callback: Callable[[], bool] | None
    #: Told how many problems have finished a descent or reopened.
    finished: Callable[[int], object]
    _reached: int = 0

    def run(self, slope: Slope | None) -> None:
        """Solve every problem in the ledger. `slope` is the objective at its points, if that is known."""
        problems, points = np.arange(len(self.ledger.nit)), self.ledger.points
        waves = math.ceil(sum(point.nbytes for point in points) / _WAVE_BYTES)
        # A callback sees all the problems advance together.
        if waves < 2 or self.callback or not (points[0].is_cpu and isinstance(self.objective, Piecewise)):
            self._solve(problems, self.objective, slope)
        else:
            for wave in np.array_split(problems, min(waves, len(problems))):
                self._solve(wave, self.objective.select(wave), None)
        idle = (self.ledger.nit == 0) & (self.ledger.status == Status.CONVERGED)
        if self.max_iter and idle.any() and not (self.ledger.status == Status.STOPPED).any():
            self._dislodge(problems[idle])

    def _dislodge(self, problems: np.ndarray) -> None:
        """Solve again from near stationary starts, and keep what is lower. A symmetric start is often a saddle."""
        ledger, space = self.ledger, self.space
        points, fun, grad_norm = ledger.points_of(problems), ledger.fun[problems], ledger.grad_norm[problems]
        worthwhile = fun - ledger.noise[problems]
        step = space.sized(points, space.vector(points, space.generic_covector(points)), _NUDGE)
        ledger.store(problems, space.retract(points, step), np.ones_like(problems))
        self._solve(problems, self.objective.select(problems) if ledger.batched else self.objective, None)

        kept = np.flatnonzero(~(ledger.fun[problems] < worthwhile))
        if len(kept):
            problems = problems[kept]
            ledger.store(problems, take(list(points), kept) if ledger.batched else points, np.zeros_like(problems))
            ledger.fun[problems], ledger.grad_norm[problems] = fun[kept], grad_norm[kept]
            ledger.status[problems] = Status.CONVERGED

    def _solve(self, problems: np.ndarray, objective: Evaluator, slope: Slope | None) -> None:
        ledger, stopped = self.ledger, False
        trials = _FIRST_TRIALS_ON_PRODUCT if self.space.is_product else _FIRST_TRIALS
        least_size, earlier = np.zeros((len(problems), 1, 1)), None
        self._reached = max(self._reached, problems[-1].item() + 1)
        while True:
            points = ledger.points_of(problems)
            slope = slope or objective.slope(points)
            gradient, units = survey(self.space, objective, points, slope, least_size, self.tol)
            still_open = self._close(problems, as_numbers(slope.value), units, earlier, stopped)
            if not len(still_open):
                return
            landscape = Landscape(self.space, objective, units, self.second_order, gradient)
            here = landscape.iterate(points, slope, gradient)
            if len(still_open) < len(problems):
                problems, least_size, here = take([problems, least_size, here], still_open)
                landscape = landscape.select(still_open)
            objective, earlier = landscape.objective, (here.value, landscape.units.slope)
            # A point that tends to the origin would never be accurate relative to its own size.
            least_size = np.maximum(least_size, math.sqrt(self.tol) * landscape.units.size)
            here, stopped = self._descend(problems, landscape, here, trials)
            slope, trials = here.slope if len(here.value) == len(problems) else None, 2 * trials

    def _close(
        self, problems: np.ndarray, value: Numbers, units: Units, earlier: tuple[Numbers, Numbers] | None, stopped: bool
    ) -> np.ndarray:
        """Give a status to each problem that is done, and return the places of the others in `problems`."""
        ledger, nit, grad_norm = self.ledger, self.ledger.nit[problems], np.hypot.reduce(units.slope, -1).ravel()
        status = np.where(nit >= self.max_iter, Status.MAX_ITER, Status.STOPPED if stopped else Status.RUNNING)
        met = units.slope <= (1 if earlier is None else _SLACK) * units.target
        converged = met.all(-1).ravel()
        if earlier is None:
            ledger.log.append((problems, nit, value))
        elif not converged.all():
            no_lower, no_flatter = value >= earlier[0] - units.noise, met | (2 * units.slope >= earlier[1])
            stalled = (status == Status.RUNNING) & (no_lower & no_flatter).all(-1).ravel()
            status[stalled] = Status.STALLED
            converged |= stalled & (units.slope <= NEAR * units.target).all(-1).ravel()
        status[converged] = Status.CONVERGED
        status[~np.isfinite(value.ravel() + grad_norm)] = Status.NOT_FINITE
        ledger.status[problems], ledger.fun[problems] = status, value.ravel()
        ledger.grad_norm[problems], ledger.noise[problems] = grad_norm, units.noise.ravel()
        still_open = np.flatnonzero(status == Status.RUNNING)
        self.finished(self._reached - len(still_open))
        return still_open

    def _descend(self, problems: np.ndarray, landscape: Landscape, here: Iterate, trials: int) -> tuple[Iterate, bool]:
        """Run the problems until each meets its goal. Return the last iterate, and whether the callback stopped it."""
        ledger, method, running, stopped = self.ledger, self.start_method(here), None, False
        nit, left = ledger.nit[problems].reshape(-1, 1, 1), len(problems)
        free_trials = self.max_iter - nit.max().item()
        for count in range(1, trials + 1):
            trial = landscape.after(here, method.propose(landscape, here, running))
            accepted = method.judge(landscape, here, trial)
            before, here = here, trial if accepted is None else blend(accepted, trial, here)
            nit = nit + ((True if accepted is None else accepted) & (True if running is None else running))
            ledger.log.append((problems, nit, here.value))
            if stopped := self.callback is not None and self._report(problems, here, nit):
                break

            unfinished = here.gain > landscape.goal
            if self.space.is_product:
                unfinished = unfinished.any(-1, keepdims=True)
            if count >= free_trials:
                unfinished &= nit < self.max_iter
            if running is not None:
                unfinished &= running
            still = int(np.count_nonzero(unfinished))
            if not still:
                break
            method.moved(landscape, before, here, accepted)
            if still < left:
                running, left = unfinished, still
                self.finished(self._reached - left)
                if left <= _COMPACT_AT * len(problems):
                    ledger.store(problems, here.points, nit)
                    kept, running = np.flatnonzero(unfinished), None
                    problems, nit, here = take([problems, nit, here], kept)
                    landscape = landscape.select(kept)
                    method.keep(kept)
        ledger.store(problems, here.points, nit)
        return here, stopped

    def _report(self, problems: np.ndarray, here: Iterate, nit: Numbers) -> bool:
        assert self.callback is not None
        self.ledger.store(problems, here.points, nit)
        self.ledger.fun[problems] = here.value.ravel()
        self.ledger.grad_norm[problems] = np.hypot.reduce(self.space.lengths(here.points, here.gradient), -1).ravel()
        return self.callback()
