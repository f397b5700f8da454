"""The circle abs(z) = r in every entry: a sphere with no axes to sum over."""

import torch
from torch import Tensor

from .._linalg import constant
from .sphere import ComplexSphere


class ComplexCircle(ComplexSphere):
    """Complex tensors whose entries all have one modulus. Each entry is a point.

    Parameters
    ----------
    radius
        The modulus.
    """

    def __init__(self, radius: float = 1.0) -> None:
        super().__init__(ndim=0, radius=radius)

    def extra_repr(self) -> str:
        return f"radius={self.radius}"

    def _move_(self, x: Tensor, direction: Tensor, scale: float) -> None:
        # The projection is (U − X²Ū / r²) / 2, and torch is faster on complex entries than on their parts.
        twice = torch.addcmul(direction, direction.conj() * x, x, value=-1 / self.radius**2)
        # The offset is far below rounding. It gives a phase to an entry that was left off the circle, at zero.
        x.add_(twice, alpha=scale / 2).add_(constant(1e-34, x.dtype)).sgn_()
        if self.radius != 1:
            x.mul_(self.radius)

    def entry_curvature(self, x: Tensor, egrad: Tensor) -> Tensor:
        return self._along(x, egrad).neg_()

    def parallel_transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        return v * (y * x.conj() / self.radius**2)
