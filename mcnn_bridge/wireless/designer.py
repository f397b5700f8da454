"""From the fully digital beamformers to a hybrid design, by any method, under one rule of power."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._linalg import chirp, householder_factor, polar_factor
from . import direct, fitting
from .batch import best_of
from .channels import link_rate
from .direct import Phases
from .grid import rounded
from .wiring import Wiring, with_full_rank

# The rate has a local maximum for each good basis of the streams' span. So the default method fits so many fixed bases,
# by so many rounds of PE-AltMin, and starts from the best.
_BASES, _BASIS_ROUNDS = 6, 12


@dataclass(frozen=True)
class Designer:
    """Channels and targets have the shape (B, subcarriers, …)."""

    method: str
    ends: tuple[Wiring, Wiring]
    streams: int
    filling: bool
    levels: int | None
    starts: int
    generator: torch.Generator | None

    def best(self, h: Tensor, targets: Sequence[Tensor], atoms: Sequence[Tensor], exactly: bool) -> tuple[Tensor, ...]:
        """Both ends' analog and digital parts, whether the method converged, and the rate."""
        wide = [each.transpose(1, 2).flatten(2) for each in targets]
        leading = [fitting.principal(target, end.chains) for target, end in zip(wide, self.ends, strict=True)]
        extracted, done = tuple(map(fitting.extract_phases, leading, self.ends)), h.new_ones(len(h), dtype=torch.bool)
        paired = all(end.has_pairs_for(target.shape[2]) for target, end in zip(wide, self.ends, strict=True))
        candidates = [(extracted, done)]
        if self.method == "rate" and len(h) and (self.levels or not paired):
            informed = tuple(map(self._best_basis, leading, self.ends, extracted))
            candidates = [(each, ~done) for each in (extracted, *self._for_one_stream(wide))]
            for start in (informed, *(self._random(wide) for _ in range(self.starts - 1))):
                found, converged = direct.maximise_rate(
                    h, self.ends, self.streams, self.filling, start, self.levels, exactly
                )
                candidates += [(each, converged) for each in found]
        elif self.method == "omp" and len(h):
            atoms = atoms or [fitting.grid_of_responses(end.antennas, h.device) for end in self.ends]
            candidates = [(tuple(map(fitting.pursue, wide, self.ends, atoms)), done)]
        elif self.method not in ("rate", "phase-extraction") and len(h):
            candidates = [self._fitted(wide) for _ in range(self.starts)]
        designs = [self._completed(h, wide, *each) for each in candidates]
        *parts, converged, rate = best_of(designs)
        # A start that was the maximum already beats the search that went back to it, by that search's tolerance.
        for *_, ended, reached in designs:
            converged = converged | (ended & (reached > (1 - 1e-5) * rate))
        return *parts, converged, rate

    def _random(self, wide: Sequence[Tensor]) -> Phases:
        return tuple(fitting.random_phases(t, end, self.generator) for t, end in zip(wide, self.ends, strict=True))

    def _fitted(self, wide: Sequence[Tensor]) -> tuple[Phases, Tensor]:
        fit: Any = {
            "mo-altmin": fitting.alternate,
            "network": fitting.train_network,
            "pe-altmin": functools.partial(fitting.extract_by_turns, streams=self.streams),
        }[self.method]
        (sending, first), (receiving, second) = map(fit, wide, self.ends, self._random(wide))
        return (sending, receiving), first & second

    def _for_one_stream(self, wide: Sequence[Tensor]) -> list[Phases]:
        """At a low SNR, water-filling leaves one stream, which two chains make exactly."""
        if not self.filling or self.streams == 1:
            return []
        leading = (fitting.principal(t[..., :: self.streams], e.chains) for t, e in zip(wide, self.ends, strict=True))
        return [tuple(map(fitting.extract_phases, leading, self.ends))]

    def _best_basis(self, target: Tensor, end: Wiring, extracted: Tensor) -> Tensor:
        target, width = target.to(torch.complex64), target.shape[2]
        if end.has_pairs_for(width):
            return extracted
        noise = torch.view_as_complex(chirp(2 * _BASES * width**2, torch.float32, target.device).view(-1, 2))
        mixed = (target.unsqueeze(1) @ householder_factor(noise.view(_BASES, width, width))).flatten(0, 1)
        phases = fitting.extract_by_turns(mixed, end, fitting.extract_phases(mixed, end), width, _BASIS_ROUNDS)[0]
        misfit = torch.linalg.matrix_norm(mixed - (analog := end.analog(phases)) @ fitting.least_squares(analog, mixed))
        best = misfit.view(-1, _BASES).argmin(1)
        return phases.unflatten(0, (-1, _BASES))[torch.arange(len(best), device=best.device), best]

    def _completed(self, h: Tensor, wide: Sequence[Tensor], phases: Phases, converged: Tensor) -> tuple[Tensor, ...]:
        phases = tuple(rounded(x, self.levels) for x in phases) if self.levels else phases
        f, w = (with_full_rank(end.analog(x)) for end, x in zip(self.ends, phases, strict=True))
        if self.method == "rate" or self.filling:
            by_f, by_w = direct.best_digital(h, f, w, self.streams, self.filling)
        else:
            by_f, by_w = map(self._digital, (f, w), wide)
        return f, by_f, w, by_w, converged, link_rate(h, f.unsqueeze(1) @ by_f, w.unsqueeze(1) @ by_w).mean(1)

    def _digital(self, analog: Tensor, target: Tensor) -> Tensor:
        """The method's own digital part, turned into the nearest that gives orthogonal streams of equal power."""
        basis, upper = torch.linalg.qr(analog)
        own = self.method == "pe-altmin"
        within = upper @ fitting.nearest_unitary(analog, target, self.streams) if own else basis.mH @ target
        within = within.unflatten(2, (-1, self.streams)).transpose(1, 2)
        return torch.linalg.solve_triangular(upper.unsqueeze(1), polar_factor(within), upper=True)
