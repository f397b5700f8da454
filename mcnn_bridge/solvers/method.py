"""What the driver asks of a method."""

import abc

import numpy as np
from torch import Tensor

from .landscape import Iterate, Landscape
from .rows import Numbers, Row


class PerProblem:
    """An object whose arrays all have one row for each problem."""

    def keep(self, problems: np.ndarray) -> None:
        """Forget every problem but these."""
        for name, value in vars(self).items():
            if isinstance(value, Tensor | np.ndarray):
                setattr(self, name, value[problems])
            elif isinstance(value, PerProblem):
                value.keep(problems)


class Method(PerProblem, abc.ABC):
    """Proposes one step for every problem, and then rules on each. A rejected problem waits for no other."""

    @abc.abstractmethod
    def propose(self, landscape: Landscape, here: Iterate, running: Numbers | None) -> Row:
        """The steps to try. They are zero for problems that are not `running`, where None means that all are."""

    @abc.abstractmethod
    def judge(self, landscape: Landscape, here: Iterate, trial: Iterate) -> Numbers | None:
        """Which problems move to `trial`, where None means all."""

    def moved(self, landscape: Landscape, before: Iterate, here: Iterate, accepted: Numbers | None) -> None:
        """Learn from the move. For a rejected problem, `here` equals `before`."""
