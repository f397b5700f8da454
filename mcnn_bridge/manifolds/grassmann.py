"""The Grassmann manifold of subspaces, each held as an orthonormal basis, with the metric Re tr(UᴴV)."""

import itertools
import math

import torch
from torch import Tensor

from .._linalg import (
    STEEPEST_SINE,
    add_times_small,
    identity_like,
    is_finite,
    is_safe,
    is_untracked,
    polar_factor,
    real_norm,
    small_product,
)
from . import shortcuts
from .stiefel import ComplexStiefel

# θ / sin θ as a series in (1 − cos θ) / 2, which is at most ½ for a principal angle.
_ANGLE_OVER_SINE = list(itertools.accumulate(range(1, 52), lambda term, k: term * 2 * k / (2 * k + 1), initial=1.0))


def _by_principal_angles(x: Tensor, y: Tensor) -> Tensor:
    """The logarithm, but for a part in the span of X."""
    finite = is_finite(overlap := y.mH @ x)
    left, cosines, right = torch.linalg.svd(overlap.where(finite, 0))
    ratios = (cosines.clamp(max=1).acos() / math.pi).sinc().reciprocal().unsqueeze(-2)
    return ((y @ left - x @ right.mH) * ratios) @ right


class ComplexGrassmann(ComplexStiefel):
    """The subspaces spanned by the columns of a tall matrix, or by the rows of a wide one.

    A cost must depend on the subspace alone. A step never turns the basis within it.
    """

    quotient = True
    _shortcuts = shortcuts.SUBSPACES
    # A geodesic of the Stiefel manifold that starts without turning the basis never turns it.
    _expmap, hessian_map = ComplexStiefel._expmap, ComplexStiefel.hessian_map
    cpu_kernel = ComplexStiefel.cpu_kernel
    retract = ComplexStiefel.retract.__wrapped__  # type: ignore[attr-defined]

    def __init__(self) -> None:
        super().__init__()

    def extra_repr(self) -> str:
        return ""

    def dim(self, x: Tensor) -> int:
        short, long = sorted(x.shape[-2:])
        return 2 * short * (long - short)

    def _proju(self, x: Tensor, u: Tensor) -> Tensor:
        return add_times_small(u, x, small_product(x, u), -1)

    def dist(self, x: Tensor, y: Tensor, *, keepdim: bool = False) -> Tensor:
        """The length of the vector of principal angles."""
        if x.is_cpu and is_untracked(x, y) and y.numel():
            sines = self._proju(x, y)
            gram = small_product(sines, sines)
            squares = torch.linalg.eigvalsh(gram.where(is_finite(gram), 0))
            # Sines tell no angle near a right one, and their squares none that underflows.
            if is_safe(largest := squares[..., -1]) and (largest < STEEPEST_SINE).all():
                return real_norm(squares.relu().sqrt().asin().unsqueeze(-1), 2, keepdim)
        return super().dist(x, y, keepdim=keepdim)

    def _logmap(self, x: Tensor, y: Tensor) -> Tensor:
        if x.shape[-2] < x.shape[-1]:
            return self._logmap(x.mT, y.mT).mT
        if is_untracked(x, y):
            return self._proju(x, _by_principal_angles(x, y))
        # An SVD has no derivative at equal angles, so autograd gets a series.
        # In the basis of Y that is nearest to X, XᴴY is the cosine of the angles and Y − XXᴴY holds their sine.
        y = y @ polar_factor(y.mH @ x)
        identity = identity_like(x)
        versine, series = (identity - x.mH @ y) / 2, identity * 0
        for coefficient in reversed(_ANGLE_OVER_SINE):
            series = torch.add(versine @ series, identity, alpha=coefficient)
        return self._proju(x, y - x) @ series
