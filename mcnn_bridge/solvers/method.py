"""What the driver asks of a method."""

import abc

from torch import Tensor

from .landscape import Iterate, Landscape


class PerProblem:
    """An object whose tensors all have one row for each problem."""

    def keep(self, rows: Tensor) -> None:
        """Forget every problem but these."""
        for name, value in vars(self).items():
            if isinstance(value, Tensor):
                setattr(self, name, value[rows])
            elif isinstance(value, PerProblem):
                value.keep(rows)


class Method(PerProblem, abc.ABC):
    """Proposes one step for every problem, and then rules on each. A rejected problem waits for no other."""

    second_order = False

    @abc.abstractmethod
    def propose(self, landscape: Landscape, here: Iterate, running: Tensor | None) -> Tensor:
        """The steps to try. They are zero for problems that are not `running`, where None means that all are."""

    @abc.abstractmethod
    def judge(self, landscape: Landscape, here: Iterate, trial: Iterate) -> Tensor | None:
        """Which problems move to `trial`, where None means all."""

    def moved(self, landscape: Landscape, before: Iterate, here: Iterate, accepted: Tensor | None) -> None:
        """Learn from the move. For a rejected problem, `here` equals `before`."""
