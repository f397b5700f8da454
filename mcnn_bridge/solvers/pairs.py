"""L-BFGS's memory, and its product with a gradient: defined in torch, with loops for the CPU."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from .._jit import kernel, kernel_part
from .kernels import Diagonal
from .line_search import secant
from .rows import Row, library, where


class Slots(NamedTuple):
    """Whose pairs some rows have."""

    numbers: Row
    #: The size of the largest of their rings.
    memory: int


@dataclass
class Pairs:
    """For each slot, a ring of steps s and changes of gradient y. Only a slow problem pays for a large one."""

    #: The rings, one after another. The first row belongs to none, and stays zero.
    steps: Row
    changes: Row
    #: Each pair's ⟨s, y⟩, or 0 where there is none.
    curvatures: Row
    #: For each slot: the first row of its ring, the ring's size, and how many pairs it was given.
    rings: Row
    #: The γ of each slot's last pair.
    gammas: Row
    #: The rings' sizes again, on the host.
    sizes: np.ndarray

    @classmethod
    def empty(cls, like: Row, memory: int) -> "Pairs":
        (count, width), sizes = like.shape, np.full(len(like), memory)
        steps, changes = (_zeros(like, 1 + count * memory, width) for _ in range(2))
        rings = integers(like, np.stack([1 + memory * np.arange(count), sizes, 0 * sizes], -1))
        return cls(steps, changes, _zeros(like, len(steps)), rings, _zeros(like, count, 1) + 1, sizes)

    def slots(self, numbers: np.ndarray) -> Slots:
        return Slots(integers(self.steps, numbers), int(self.sizes[numbers].max()))

    def places(self, slots: Slots) -> Row:
        """The rows of each slot's pairs, from the oldest to the newest, after zeros for those that it lacks."""
        first, size, count = self.rings[slots.numbers].T[..., None]
        on_host = type(first) is np.ndarray
        age = np.arange(slots.memory, 0, -1) if on_host else torch.arange(slots.memory, 0, -1, device=first.device)
        return (first + (count - age) % size) * ((age <= count) & (age <= size))

    def forget(self, numbers: np.ndarray) -> None:
        chosen = integers(self.steps, numbers)
        self.rings[chosen, 2], self.gammas[chosen] = 0, 1

    def grow(self, numbers: np.ndarray, memory: int) -> None:
        """Give these slots rings of at least this size."""
        if not len(numbers := numbers[self.sizes[numbers] < memory]):
            return
        slots, xp, end = self.slots(numbers), library(self.steps), len(self.steps)
        places, first = self.places(slots), integers(self.steps, end + memory * np.arange(len(numbers)))
        held, (slot, age) = (places > 0).sum(-1), xp.where(places > 0)
        for name in ("steps", "changes", "curvatures"):
            old = getattr(self, name)
            new = xp.concatenate([old, _zeros(old, len(numbers) * memory, *old.shape[1:])])
            new[first[slot] + age - (slots.memory - held[slot])] = old[places[slot, age]]
            setattr(self, name, new)
        self.rings[slots.numbers], self.sizes[numbers] = xp.stack([first, 0 * held + memory, held], -1), memory

    def turn(
        self, slots: Slots, moved: Row, s: Row, before: Row, gradient: Row, precondition: Callable[[Row], Row]
    ) -> Row:
        """Where the column `moved` is true, add the pair of `s` and `gradient − before`, and give the `direction`."""
        numbers = slots.numbers
        if type(s) is np.ndarray and type(precondition) is Diagonal:
            kept = self.steps, self.changes, self.curvatures, self.rings, self.gammas
            direction, weights = np.empty_like(s), np.empty((len(s), slots.memory), s.dtype)
            _turn(*kept, numbers, moved, s, before, gradient, precondition.entries, direction, weights)
            return direction
        y, (first, size, count) = gradient - before, self.rings[numbers].T
        curvature, gamma = secant(self.gammas[numbers], s, y, precondition(y))
        fit = moved & (curvature > 0)
        place = (first + count % size) * fit[:, 0]
        self.steps[place], self.changes[place] = where(fit, s, 0), where(fit, y, 0)
        self.curvatures[place] = where(fit, curvature, 0)[:, 0]
        self.gammas[numbers], self.rings[numbers, 2] = where(fit, gamma, self.gammas[numbers]), count + fit[:, 0]
        return self.direction(slots, gradient, precondition)

    def direction(self, slots: Slots, gradient: Row, precondition: Callable[[Row], Row]) -> Row:
        """−H gradient, where H is γ times the preconditioner, updated by the pairs."""
        gamma = self.gammas[slots.numbers]
        if type(gradient) is np.ndarray:
            kept = self.steps, self.changes, self.curvatures, self.rings, slots.numbers
            _loops(*kept, rest := -gradient, weights := np.empty((len(gamma), slots.memory), gradient.dtype), True)
            _loops(*kept, rest := precondition(rest) * gamma, weights, False)
            return rest
        # Each loop is a triangular solve (Byrd, Nocedal and Schnabel, 1994).
        places = self.places(slots)
        s, y, diagonal = self.steps[places], self.changes[places], self.curvatures[places].unsqueeze(-1)
        triangle = (s @ y.mT).triu_(1) + torch.where(diagonal > 0, diagonal, 1)[..., 0].diag_embed()
        weights = torch.linalg.solve_triangular(triangle, s @ gradient.unsqueeze(-1), upper=True)
        rest = precondition(gradient - (weights.mT @ y)[:, 0]) * gamma
        weights = torch.linalg.solve_triangular(triangle.mT, diagonal * weights - y @ rest.unsqueeze(-1), upper=False)
        return -rest - (weights.mT @ s)[:, 0]


def _zeros(like: Row, *shape: int) -> Row:
    return np.zeros(shape, like.dtype) if type(like) is np.ndarray else like.new_zeros(shape)


def integers(like: Row, values: np.ndarray) -> Any:
    values = values.astype(np.int64)
    return values if type(like) is np.ndarray else torch.as_tensor(values, device=like.device)


@kernel
def _turn(
    steps: Any,
    changes: Any,
    curvatures: Any,
    rings: Any,
    gammas: Any,
    slots: Any,
    moved: Any,
    s: Any,
    before: Any,
    gradient: Any,
    diagonal: Any,
    direction: Any,
    weights: Any,
) -> None:
    width, real = s.shape[1], s.dtype.type
    for b in range(len(slots)):
        slot, curvature, square = slots[b], real(0), real(0)
        for i in range(width):
            y = gradient[b, i] - before[b, i]
            curvature += s[b, i] * y
            square += y * (y * diagonal[b, i])
            direction[b, i] = -gradient[b, i]
        if not moved[b, 0]:
            continue
        if curvature > 0 and 0 < curvature / square < np.inf:
            place = rings[slot, 0] + rings[slot, 2] % rings[slot, 1]
            for i in range(width):
                steps[place, i], changes[place, i] = s[b, i], gradient[b, i] - before[b, i]
            curvatures[place], gammas[slot, 0] = curvature, curvature / square
            rings[slot, 2] += 1
        _loop(steps, changes, curvatures, rings, slot, direction, weights, b, np.True_)
        gamma = gammas[slot, 0]
        for i in range(width):
            direction[b, i] = direction[b, i] * diagonal[b, i] * gamma
        _loop(changes, steps, curvatures, rings, slot, direction, weights, b, np.False_)


@kernel
def _loops(
    steps: Any, changes: Any, curvatures: Any, rings: Any, slots: Any, rest: Any, weights: Any, first: bool
) -> None:
    read, added = (steps, changes) if first else (changes, steps)
    for b in range(len(slots)):
        _loop(read, added, curvatures, rings, slots[b], rest, weights, b, first)


@kernel_part
def _loop(
    read: Any, added: Any, curvatures: Any, rings: Any, slot: int, rest: Any, weights: Any, b: int, first: Any
) -> None:
    """The first of the two loops goes from the newest pair to the oldest, and the second returns."""
    start, size, count = rings[slot, 0], rings[slot, 1], rings[slot, 2]
    held, newest = min(count, size), (count - 1) % size
    for turn in range(held):
        age = turn if first else held - 1 - turn
        place, total = start + newest - age + (size if age > newest else 0), rest.dtype.type(0)
        for i in range(rest.shape[1]):
            total += read[place, i] * rest[b, i]
        if first:
            weights[b, age] = total / curvatures[place]
        factor = -weights[b, age] if first else weights[b, age] - total / curvatures[place]
        for i in range(rest.shape[1]):
            rest[b, i] += factor * added[place, i]
