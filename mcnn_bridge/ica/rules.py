"""The three published rules, each with a fixed step size."""

from collections.abc import Callable

import torch
from torch import Tensor

from .._linalg import squared_modulus
from ..manifolds import UnitDeterminant
from ..solvers import until_done

Score = Callable[[Tensor], Tensor]
# From W, the relative gradient I − E φ(y) yᴴ and the step size, the next W.
Rule = Callable[[Tensor, Tensor, float], Tensor]

_MANIFOLD = UnitDeterminant()
_DIVERGED = 1e6


def _ordinary(w: Tensor, relative: Tensor, lr: float) -> Tensor:
    return w + lr * relative @ torch.linalg.inv_ex(w).inverse.mH


def _natural(w: Tensor, relative: Tensor, lr: float) -> Tensor:
    return w + lr * relative @ w


def _normalised(w: Tensor, relative: Tensor, lr: float) -> Tensor:
    return _MANIFOLD.projx(_natural(w, relative, lr))


RULES: dict[str, Rule] = {"ordinary-gradient": _ordinary, "natural-gradient": _natural, "normalised": _normalised}


def switching_score(y: Tensor) -> Tensor:
    """y ± y / √(1 + abs(y)²), with the sign under which each output is a stable solution."""
    square = squared_modulus(y)
    soft = (square + 1).rsqrt()
    curvature = soft - square * soft**3 / (1 + y.is_complex())
    stability = curvature.mean(-1, True) * square.mean(-1, True) - (square * soft).mean(-1, True)
    return y * (1 + stability.sign() * soft)


def follow(rule: Rule, z: Tensor, score: Score, lr: float, tol: float, max_iter: int) -> tuple[Tensor, ...]:
    """The unmixing matrices, whether each converged, and its steps. One that diverges goes back to its best."""
    identity = torch.eye(z.shape[1], dtype=z.dtype, device=z.device)

    def step(w: Tensor, answer: Tensor, best: Tensor, least: Tensor, z: Tensor) -> tuple[tuple[Tensor, ...], Tensor]:
        y = w @ z
        relative = identity - score(y) @ y.mH / y.shape[2]
        # With the determinant fixed, the rule cannot answer a pull on the common scale.
        moving = _MANIFOLD.proju(identity, relative) if rule is _normalised else relative
        size = moving.abs().amax((1, 2))
        sound, best = size < _DIVERGED, torch.where((size < least)[:, None, None], w, best)
        answer = torch.where(sound[:, None, None], w, best)
        return (rule(w, relative, lr), answer, best, torch.fmin(size, least)), ~(sound & (size > tol))

    w = identity.repeat(len(z), 1, 1)
    (_, answer, _, least), steps = until_done(
        step, (w, w, w, z.real.new_full((len(z),), torch.inf)), (z,), max_iter + 1
    )
    return answer, least <= tol, steps - 1
