"""Which antennas each RF chain drives."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._linalg import chirp

_RIDGE = {torch.complex64: 1e-5, torch.complex128: 1e-13}


class Wiring(NamedTuple):
    """Phases have the shape (B, antennas, chains) if every chain drives every antenna, else (B, antennas, 1)."""

    antennas: int
    chains: int
    partial: bool

    def analog(self, phases: Tensor) -> Tensor:
        """The analog matrix. If partial, each chain has its own run of antennas and zeros elsewhere."""
        if not self.partial:
            return phases
        runs = phases.view(len(phases), self.chains, self.antennas // self.chains)
        return torch.diag_embed(runs.mT, dim1=1, dim2=3).flatten(1, 2)

    def has_pairs_for(self, columns: int) -> bool:
        """Whether each of so many columns can have two chains, which make it exactly."""
        return 2 * columns <= self.chains and not self.partial

    def entries(self, matrix: Tensor) -> Tensor:
        """The entries of `matrix` where `analog` has phases."""
        if not self.partial:
            return matrix
        return matrix.unflatten(1, (self.chains, -1)).diagonal(0, 1, 3).mT.reshape(len(matrix), self.antennas, 1)


def orthonormaliser(analog: Tensor) -> Tensor:
    """The R⁻¹ of analog = QR. A ridge keeps dependent columns from breaking the factorisation."""
    gram = analog.mH @ analog
    gram.diagonal(0, 1, 2).mul_(1 + _RIDGE[gram.dtype])
    return torch.linalg.inv_ex(torch.linalg.cholesky_ex(gram, upper=True).L).inverse


def with_full_rank(analog: Tensor) -> Tensor:
    """`analog`, with single signs flipped until its columns are independent. The phases stay on any grid."""
    antennas, chains = analog.shape[1:]
    for attempt in range(antennas * chains):
        upper = torch.linalg.qr(analog, "r").R
        dependent = upper.diagonal(0, 1, 2).abs() < 1e-4
        if not dependent.any():
            break
        # Only the first is sure to lie in the span of the others, so that the span loses nothing.
        first, analog = dependent & (dependent.cumsum(1) == 1), analog.clone()
        analog[:, attempt % antennas] *= 1 - 2 * first
    return analog


def jittered(phases: Tensor) -> Tensor:
    """Each turned by up to 3°. A descent would keep a symmetry, as of real data, and end at a saddle."""
    return phases * (0.05j * chirp(phases[0].numel(), phases.dtype.to_real(), phases.device)).exp().view(
        phases.shape[1:]
    )
