"""The second moment M of the adaptive optimizers, and division by its root."""

from torch import Tensor

from .. import _kernels
from .._linalg import constant, entries, from_entries, write_back
from ..manifolds import Manifold
from .step import State, remembered


class Moment:
    """`state[key]`, which each step sets to keep · M + weight · abs(G)²."""

    def __init__(self, state: State, key: str, keep: float, weight: float, initial: float = 0.0) -> None:
        self.state, self.key, self.keep, self.weight, self.initial = state, key, keep, weight, initial

    def update(self, geometry: Manifold, x: Tensor, gradient: Tensor) -> Tensor:
        square = geometry.second_moment(x, gradient)
        return remembered(self.state, self.key, square, self.initial).mul_(self.keep).add_(square, alpha=self.weight)

    def update_and_divide(
        self, geometry: Manifold, x: Tensor, gradient: Tensor, vector: Tensor, eps: float, debias: float = 1.0
    ) -> Tensor:
        """`update`, and then `divided(vector, M, eps, debias)`."""
        moment = self.state.get(self.key)
        entrywise = type(geometry).second_moment is Manifold.second_moment and geometry.euclidean_metric
        if moment is None or not (entrywise and x.is_cpu and x.is_complex() and _fits(moment, vector, gradient)):
            return divided(vector, self.update(geometry, x, gradient), eps, debias)

        top = entries(vector)
        numbers = float(self.keep), float(self.weight), debias, float(eps)
        result = _kernels.divide_by_root(
            top, top if gradient is vector else entries(gradient), kept := entries(moment), *numbers
        )
        write_back(kept, moment)
        return from_entries(result, vector)


def _fits(moment: Tensor, vector: Tensor, gradient: Tensor) -> bool:
    """A kernel checks no bounds, and a loaded state may be of any shape and kind."""
    return moment.shape == vector.shape == gradient.shape and moment.dtype == vector.dtype.to_real() and moment.is_cpu


def divided(vector: Tensor, moment: Tensor, eps: float, debias: float = 1.0) -> Tensor:
    """vector / (debias · √moment + eps). Multiplying is far cheaper than complex division."""
    root = moment.sqrt() if debias == 1 else moment.sqrt().mul_(debias)
    return vector * root.add_(constant(float(eps), root.dtype)).reciprocal_()
