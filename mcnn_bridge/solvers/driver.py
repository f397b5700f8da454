"""The one loop that every method runs in.

It alternates two phases. A survey measures each open problem's units where it stands, and closes those that are
stationary there. A descent then runs the others until they meet the surveyed target. So success is always judged
at the answer itself, and a poor start cannot loosen it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from .landscape import Iterate, Landscape, Units, blend, survey, take
from .ledger import Ledger
from .method import Method
from .objective import Objective, Rigid
from .result import Status
from .space import Space

# The trials of the first descent, which doubles each time. A product's factors change their relative scale sooner.
_FIRST_TRIALS, _FIRST_TRIALS_ON_PRODUCT = 100, 40
# The units at the answer may differ from those that the descent aimed by.
_SLACK = 10
# How far from the target a problem may be when rounding allows no further progress.
_STALLED_SLACK = 100
# Finished problems stand still until dropping them is worth the copying.
_COMPACT_AT = 0.75


@dataclass
class Driver:
    space: Space
    objective: Objective | Rigid
    ledger: Ledger
    start_method: Callable[[Iterate], Method]
    second_order: bool
    tol: float
    max_iter: int
    #: Called after each trial, with the ledger up to date. True stops the run.
    callback: Callable[[], bool] | None
    #: Told how many problems have finished a descent or reopened.
    finished: Callable[[int], object]

    def run(self) -> None:
        ledger, objective, stopped = self.ledger, self.objective, False
        rows = torch.arange(len(ledger.nit), device=ledger.nit.device)
        trials = _FIRST_TRIALS_ON_PRODUCT if self.space.is_product else _FIRST_TRIALS
        least_size, earlier = ledger.fun.new_zeros(len(rows), 1, 1), None
        while True:
            points = ledger.points_of(rows)
            value, gradient, units = survey(self.space, objective, points, least_size, self.tol)
            landscape = Landscape(self.space, objective, units, self.second_order)
            here = landscape.iterate(points, value, gradient)
            open_rows = self._close(rows, here, units, earlier, stopped)
            if not len(open_rows):
                return
            if len(open_rows) < len(rows):
                rows, least_size, here = take([rows, least_size, here], open_rows)
                landscape = landscape.select(open_rows)
            objective, earlier = landscape.objective, landscape.units.slope
            # A point that tends to the origin would never be accurate relative to its own size.
            least_size = torch.maximum(least_size, math.sqrt(self.tol) * landscape.units.size)
            stopped = self._descend(rows, landscape, here, trials)
            trials *= 2

    def _close(self, rows: Tensor, here: Iterate, units: Units, earlier: Tensor | None, stopped: bool) -> Tensor:
        """Give a status to each problem that is done, and return the places in `rows` of the others."""
        ledger, value, noise = self.ledger, here.value.view(-1).to(units.slope.dtype), units.noise.view(-1)
        slope, target = units.slope.squeeze(1), units.target.squeeze(1)
        nit, grad_norm = ledger.nit[rows], slope.double().norm(dim=-1).to(slope.dtype)
        status = torch.where(nit >= self.max_iter, Status.MAX_ITER, Status.STOPPED if stopped else Status.RUNNING)
        converged = (slope <= (1 if earlier is None else _SLACK) * target).all(-1)
        if earlier is None:
            ledger.log.append((rows, nit, value))
        elif not converged.all():
            steeper = (2 * slope >= earlier.squeeze(1)) | (slope <= _SLACK * target)
            stalled = (status == Status.RUNNING) & (value >= ledger.surveyed[rows] - noise) & steeper.all(-1)
            status = torch.where(stalled, Status.STALLED, status)
            converged |= stalled & (slope <= _STALLED_SLACK * target).all(-1)
        status = torch.where(converged, Status.CONVERGED, status)
        ledger.status[rows] = status = torch.where((value + grad_norm).isfinite(), status, Status.NOT_FINITE)
        ledger.fun[rows], ledger.surveyed[rows], ledger.grad_norm[rows], ledger.noise[rows] = (
            value,
            value,
            grad_norm,
            noise,
        )
        open_rows = (status == Status.RUNNING).nonzero().view(-1)
        self.finished(len(ledger.nit) - len(open_rows))
        return open_rows

    def _descend(self, rows: Tensor, landscape: Landscape, here: Iterate, trials: int) -> bool:
        """Run the problems until each meets its goal, and say whether the callback stopped them."""
        ledger, method, running, stopped = self.ledger, self.start_method(here), None, False
        nit, left = ledger.nit[rows].view(-1, 1, 1), len(rows)
        free_trials, one = self.max_iter - int(nit.max()), torch.ones((), dtype=nit.dtype, device=nit.device)
        for count in range(1, trials + 1):
            trial = landscape.after(here, method.propose(landscape, here, running))
            accepted = method.judge(landscape, here, trial)
            before, here = here, trial if accepted is None else blend(accepted, trial, here)
            taken = running if accepted is None else accepted if running is None else accepted & running
            nit = nit + (one if taken is None else taken)
            ledger.log.append((rows, nit, here.value))
            if stopped := self.callback is not None and self._report(rows, here, nit):
                break

            unfinished = here.gain > landscape.goal
            if self.space.is_product:
                unfinished = unfinished.any(-1, True)
            if count >= free_trials:
                unfinished &= nit < self.max_iter
            if running is not None:
                unfinished &= running
            still = int(torch.count_nonzero(unfinished))
            if not still:
                break
            method.moved(landscape, before, here, accepted)
            if still < left:
                running, left = unfinished, still
                self.finished(len(ledger.nit) - left)
                # A batch of one is not formed, since a cost that squeezes would lose its batch axis.
                if 1 < left <= _COMPACT_AT * len(rows) or left == 1 < len(rows) - 1:
                    ledger.store(rows, here.points, nit)
                    kept = unfinished.view(-1).byte().topk(max(left, 2)).indices.sort().values
                    rows, nit, here, running = take([rows, nit, here, running if left == 1 else None], kept)
                    landscape = landscape.select(kept)
                    method.keep(kept)
        ledger.store(rows, here.points, nit)
        return stopped

    def _report(self, rows: Tensor, here: Iterate, nit: Tensor) -> bool:
        assert self.callback is not None
        ledger = self.ledger
        ledger.store(rows, here.points, nit)
        ledger.fun[rows] = here.value.view(-1).to(ledger.fun.dtype)
        ledger.grad_norm[rows] = self.space.factor_norms(here.points, here.gradient).norm(dim=-1).view(-1)
        return self.callback()
