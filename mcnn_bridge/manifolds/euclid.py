"""Complex space, with no constraint."""

from collections.abc import Sequence

from torch import Tensor

from .. import _kernels
from .._arrays import require_count
from .._linalg import real_entries, real_inner, real_norm
from . import shortcuts
from .base import HessianMap, Kernel, broadcast_over
from .embedded import EmbeddedManifold


class ComplexEuclid(EmbeddedManifold):
    """Unconstrained complex tensors.

    Parameters
    ----------
    ndim
        How many trailing axes `inner`, `norm` and `dist` sum over.
    """

    flat = True
    _shortcuts = shortcuts.EUCLID

    def __init__(self, ndim: int = 0) -> None:
        super().__init__(ndim=require_count(ndim, "ndim, the number of axes of one point,", 0))
        self.ndim = int(ndim)

    def _projx(self, x: Tensor) -> Tensor:
        return x

    def _proju(self, x: Tensor, u: Tensor) -> Tensor:
        return broadcast_over(x, u)

    def _expmap(self, x: Tensor, u: Tensor) -> Tensor:
        return x + u

    def _logmap(self, x: Tensor, y: Tensor) -> Tensor:
        return y - x

    def dist(self, x: Tensor, y: Tensor, *, keepdim: bool = False) -> Tensor:
        return real_norm(y - x, self.ndim, keepdim)

    def step_(self, x: Tensor, direction: Tensor, scale: float, carried: Sequence[Tensor] = ()) -> None:
        x.add_(direction, alpha=scale) if self.flat else super().step_(x, direction, scale, carried)

    def cpu_kernel(self, shape: Sequence[int]) -> Kernel | None:
        return _kernels.Flat()

    def dim(self, x: Tensor) -> int:
        return real_entries(x, self.ndim)

    def _constraint_error(self, x: Tensor) -> Tensor:
        return real_norm(x - x, self.ndim)

    def hessian_map(self, x: Tensor, egrad: Tensor) -> HessianMap:
        return lambda u, ehess: ehess

    def parallel_transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        return self.transp(x, y, v)

    def component_inner(self, x: Tensor, u: Tensor, v: Tensor | None = None) -> Tensor:
        """Re(ū v), entry by entry."""
        v = u if v is None else v
        self._check(x, u, v)
        return real_inner(broadcast_over(x, u), v, 0)
