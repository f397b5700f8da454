"""A few steps of L-BFGS at a time, for a caller that keeps the memory between them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..manifolds import Product, Stacks
from . import confirming, scaling
from .lbfgs import LBFGS
from .loop import Loop
from .objective import Evaluation
from .pairs import Pairs
from .problem import Problem
from .records import Exit
from .rows import on_host
from .space import Space

_RINGS = ("steps", "changes", "curvatures")


@dataclass(frozen=True)
class _Single:
    function: Callable[[Stacks], tuple[Tensor, Stacks]]
    preconditioned = False

    def evaluate(self, points: Stacks, second_order: bool = False, merit: None = None) -> Evaluation:
        value, egrads = self.function(points)
        return Evaluation(value.reshape(1), egrads)


def resume(
    function: Callable[[Stacks], tuple[Tensor, Stacks]],
    product: Product,
    points: Stacks,
    state: dict[str, Any],
    memory: int,
    max_iter: int,
    tol: float,
) -> tuple[Stacks, dict[str, Any]]:
    """The points after at most `max_iter` steps on `function`, which gives a cost and its Euclidean gradients.

    Also return the next `state`, of tensors and numbers. The first is empty.
    """
    method = LBFGS(memory)
    with np.errstate(all="ignore"):
        problem = Problem.at(_Single(function), Space(product, False, points[0]), points)  # type: ignore[arg-type]
        records = problem.records
        records["tol"], records["gtol"], records["max_iter"], records["bar"] = tol, -1, max_iter, np.inf
        # A minimum that the last call confirmed needs no second descent again.
        if state.get("confirmed") == problem.here.value.item():
            return points, state
        scaling.start_scale(problem)
        pairs = problem.memory = method.new_memory(problem)
        if "steps" in state and tuple(state["steps"].shape) == (1, *pairs.steps[1:].shape):
            pairs.rings[0, 2] = state["counts"][0]
            for name in _RINGS:
                _stored(pairs, name).copy_(state[name])
            # The scale is measured afresh, and gamma is relative to it.
            pairs.gammas[:] = state["gamma"] / float(np.exp(np.log(problem.scale.factors).mean()))
        confirming.solve(Loop(method), problem, confirming.Care.RESUMED)
    state = {name: _stored(pairs, name) for name in _RINGS}
    state["confirmed"] = float(records["cost"][0]) if records["exit"][0] != Exit.MAX_ITER else None
    state["counts"] = pairs.rings[:, 2].tolist()
    state["gamma"] = float(on_host(pairs.gammas)[0, 0] * np.exp(np.log(problem.scale.factors).mean()))
    return problem.space.unpack(problem.here.point), state


def _stored(pairs: Pairs, name: str) -> Tensor:
    """A view of the one ring, as a state_dict holds it."""
    return torch.as_tensor(
        getattr(pairs, name)[None, 1:], device="cpu" if type(pairs.steps) is np.ndarray else pairs.steps.device
    )
