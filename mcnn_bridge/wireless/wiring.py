"""Which antennas each RF chain drives."""

from typing import NamedTuple

import torch
from torch import Tensor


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

    def entries(self, matrix: Tensor) -> Tensor:
        """The entries of `matrix` where `analog` has phases."""
        if not self.partial:
            return matrix
        return matrix.unflatten(1, (self.chains, -1)).diagonal(0, 1, 3).mT.reshape(len(matrix), self.antennas, 1)
