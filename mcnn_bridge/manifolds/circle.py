"""The circle abs(z) = r in every entry: a sphere with no axes to sum over."""

from collections.abc import Sequence

from torch import Tensor

from .. import _kernels
from .._arrays import Data
from . import shortcuts
from .base import Kernel
from .sphere import ComplexSphere


class ComplexCircle(ComplexSphere):
    """Complex tensors whose entries have fixed moduli. Each entry is a point.

    Parameters
    ----------
    radius
        The modulus. An array broadcasts against the entries.
    """

    _shortcuts = shortcuts.SPHERE

    def __init__(self, radius: Data = 1.0) -> None:
        super().__init__(ndim=0, radius=radius)

    def extra_repr(self) -> str:
        return super().extra_repr().removeprefix("ndim=0, ")

    def entry_curvature(self, x: Tensor, egrad: Tensor) -> Tensor:
        return self._along(x, egrad).neg_()

    def cpu_kernel(self, shape: Sequence[int]) -> Kernel | None:
        return _kernels.Circles(self.radius) if isinstance(self.radius, float) else None

    def parallel_transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        return v * (y * x.conj() / self._radius(x) ** 2)
