"""What the loop asks of a method. A method is its settings; whatever changes is in a state that the loop holds."""

import abc
from typing import Any, ClassVar, NamedTuple

import numpy as np

from .problem import Iterate, Problem
from .rows import Row


class Ruling(NamedTuple):
    """What `Method.judge` decided, as columns beside the rows."""

    accepted: Row
    factor: Row
    running: Row


class Method(abc.ABC):
    """Proposes one step for every problem, and then rules on each. A rejected problem waits for no other."""

    #: Whether it multiplies by the Hessian.
    second_order: ClassVar[bool] = False

    def new_memory(self, problem: Problem) -> Any:
        """What it keeps from one descent to the next, as `problem.memory`."""
        return None

    def at_checkpoint(self, problem: Problem, trials: int) -> None:  # noqa: B027
        """Hear that these problems are not done after so many trials."""

    @abc.abstractmethod
    def init(self, problem: Problem, afresh: np.ndarray) -> Any:
        """The state at the start of a descent: a named tuple of rows and columns, with the first trial's `step`.

        It forgets its memory of the problems that start `afresh`.
        """

    @abc.abstractmethod
    def judge(self, problem: Problem, trials: np.ndarray) -> None:
        """Set `accepted`, `failed` and `factor` in each record."""

    @abc.abstractmethod
    def update(self, problem: Problem, state: Any, before: Iterate, moved: Row, ruling: Ruling) -> Any:
        """The next trial's state. `moved` is the last step at its end. A rejected problem is still at `before`."""
