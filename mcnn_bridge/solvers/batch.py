"""Running a batch: its starts, its waves, and dropping the problems that are done."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from ..manifolds import Stacks
from .inputs import Inputs

# On the CPU, a batch is solved in waves that touch about this many bytes a trial. Each wave costs some 15 ms of calls.
# On the families of comparisons/, with 32 MB of cache, both half and twice as much were slower.
_WAVE_BYTES = 24 << 20
# Elsewhere, waves only bound the memory.
_DEVICE_WAVE_BYTES = 1 << 32
# The rows that a trial goes through for each problem, L-BFGS's memory included.
_ROWS = 18


def with_starts(inputs: Inputs, starts: int, generator: torch.Generator | None) -> Stacks:
    """The given points, and then `starts − 1` random ones for each problem."""
    if starts == 1:
        return inputs.points
    product, batch = inputs.objective.product, inputs.objective.batch
    factors = product.unstack([x.unflatten(0, batch) if batch else x for x in inputs.points])
    drawn = [
        torch.cat([x[None], m.random(starts - 1, *x.shape, dtype=x.dtype, device=x.device, generator=generator)])
        for m, x in zip(inputs.manifolds, factors, strict=True)
    ]
    return [x.flatten(0, len(batch)) for x in product.stack(drawn)]


def waves(inputs: Inputs, starts: int, lanes: int) -> list[np.ndarray]:
    """The numbers of all the starts of all the problems, in consecutive parts that `lanes` can share."""
    objective, count = inputs.objective, inputs.size
    data = sum(arg.nbytes for arg in objective.args if objective.is_per_problem(arg))
    # Autograd makes about as much again as the cost does.
    size = data + _ROWS * sum(x.nbytes for x in inputs.points) + 2 * objective.profile.scratch * count
    parts = math.ceil(size * starts / (_WAVE_BYTES if inputs.points[0].is_cpu else _DEVICE_WAVE_BYTES))
    # Half a wave is too little to share: on two cores, two quarters took longer.
    if size * starts > _WAVE_BYTES / 2:
        parts += -parts % lanes
    return np.array_split(np.arange(count * starts), min(parts, count * starts))


def until_done(
    step: Callable[..., tuple[Sequence[Tensor], Tensor]],
    state: Sequence[Tensor],
    data: Sequence[Tensor],
    max_steps: int,
) -> tuple[list[Tensor], Tensor]:
    """Repeat `state, done = step(*state, *data)` on the problems that are not done, which lie along the first axes.

    Return the state that each problem ended with, and its number of steps.
    """
    final, running = [each.clone() for each in state], torch.arange(len(state[0]), device=state[0].device)
    steps, going = torch.zeros_like(running), torch.ones_like(running, dtype=torch.bool)
    for _ in range(max_steps if len(running) else 0):
        new, done = step(*state, *data)
        state = [torch.where(going.view(-1, *[1] * (a.dim() - 1)), a, b) for a, b in zip(new, state, strict=True)]
        steps[running] += going
        going = going & ~done
        # Finished problems stand still until dropping them is worth copying the data.
        if 4 * (left := int(going.sum())) <= 3 * len(going):
            for stored, each in zip(final, state, strict=True):
                stored[running] = each
            if not left:
                return final, steps
            state, data = [each[going] for each in state], [each[going] for each in data]
            running, going = running[going], going[going]
    for stored, each in zip(final, state, strict=True):
        stored[running] = each
    return final, steps
