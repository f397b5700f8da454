"""The direction of each algorithm. G is the Riemannian gradient throughout."""

from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from ..manifolds import Manifold, adapt, manifold_of
from .moments import Moment, divided
from .step import Group, ManifoldOptimizer, State, count_step, remembered


class ManifoldSGD(ManifoldOptimizer, torch.optim.SGD):
    """X ← retr(X − lr · G), with the arguments of `torch.optim.SGD`. Momentum is carried with the point."""

    _carried = ("momentum_buffer",)

    def _direction(
        self, group: Group, geometry: Manifold, x: Tensor, egrad: Tensor, state: State
    ) -> tuple[Tensor, float]:
        momentum, rate = group["momentum"], float(group["lr"])
        if not momentum and geometry.euclidean_metric:
            # The step projects anyway.
            return egrad, rate
        gradient = geometry.step_gradient(x, egrad)
        if not momentum:
            return gradient, rate
        weight = 1 - group["dampening"] if "momentum_buffer" in state else 1
        buffer = remembered(state, "momentum_buffer", x).mul_(momentum).add_(gradient, alpha=weight)
        return (gradient.add(buffer, alpha=momentum) if group["nesterov"] else buffer), rate


class ManifoldAdagrad(ManifoldOptimizer, torch.optim.Adagrad):
    """Steps along G / (√M + eps), where M sums abs(G)². It has the arguments of `torch.optim.Adagrad`."""

    def __init__(self, params: ParamsT, *args: Any, **kwargs: Any) -> None:
        super().__init__(params, *args, **kwargs)
        for group in self.param_groups:
            self._start_sums(group)

    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group(param_group)
        self._start_sums(self.param_groups[-1])

    @torch.no_grad()
    def _start_sums(self, group: Group) -> None:
        """torch's sum would be complex. torch.distributed.checkpoint loads only the entries that exist already."""
        for x in group["params"]:
            if (manifold := manifold_of(x)) is not None:
                like = adapt(manifold).second_moment(x, torch.zeros_like(x))
                self.state[x] = {"sum": torch.full_like(like, group["initial_accumulator_value"]), "step": 0}

    def share_memory(self) -> None:
        """Refused: a step replaces the state of a parameter on a manifold."""
        raise NotImplementedError("ManifoldAdagrad does not support share_memory; use DistributedDataParallel")

    def _direction(
        self, group: Group, geometry: Manifold, x: Tensor, egrad: Tensor, state: State
    ) -> tuple[Tensor, float]:
        gradient = geometry.step_gradient(x, egrad)
        total = Moment(state, "sum", 1, 1, group["initial_accumulator_value"])
        rate = float(group["lr"]) / (1 + (count_step(state) - 1) * group["lr_decay"])
        return total.update_and_divide(geometry, x, gradient, gradient, group["eps"]), rate


class ManifoldRMSprop(ManifoldOptimizer, torch.optim.RMSprop):
    """Steps along G / (√M + eps), where M averages abs(G)².

    It has the arguments of `torch.optim.RMSprop`, but `alpha` is 0.9 by default, as in the method.
    """

    _carried = ("momentum_buffer", "grad_avg")

    def __init__(
        self, params: ParamsT, lr: float | Tensor = 1e-2, alpha: float = 0.9, *args: Any, **kwargs: Any
    ) -> None:
        super().__init__(params, lr, alpha, *args, **kwargs)

    def _direction(
        self, group: Group, geometry: Manifold, x: Tensor, egrad: Tensor, state: State
    ) -> tuple[Tensor, float]:
        count_step(state)
        gradient, weight = geometry.step_gradient(x, egrad), 1 - group["alpha"]
        average = Moment(state, "square_avg", group["alpha"], weight)
        if group["centered"]:
            mean = remembered(state, "grad_avg", x).lerp_(gradient, weight)
            # Transport can lift an entry of the mean above the root mean square. The entry's distance from
            # the mean, times the weight, is a lower bound of its variance that holds regardless.
            floor = geometry.second_moment(x, gradient - mean) * weight
            variance = average.update(geometry, x, gradient) - geometry.second_moment(x, mean)
            direction = divided(gradient, torch.maximum(variance, floor), group["eps"])
        else:
            direction = average.update_and_divide(geometry, x, gradient, gradient, group["eps"])
        if group["momentum"]:
            buffer = remembered(state, "momentum_buffer", x)
            direction = buffer.mul_(group["momentum"]).add_(geometry.proju(x, direction))
        return direction, float(group["lr"])


class ManifoldAdam(ManifoldOptimizer, torch.optim.Adam):
    """Adam on abs(G)², with the first moment carried with the point. It has the arguments of `torch.optim.Adam`."""

    _carried = ("exp_avg",)

    def _direction(
        self, group: Group, geometry: Manifold, x: Tensor, egrad: Tensor, state: State
    ) -> tuple[Tensor, float]:
        step, (beta1, beta2) = count_step(state), map(float, group["betas"])
        gradient = geometry.step_gradient(x, egrad)
        mean = remembered(state, "exp_avg", x).lerp_(gradient, 1 - beta1)
        average, debias = Moment(state, "exp_avg_sq", beta2, 1 - beta2), (1 - beta2**step) ** -0.5
        if group["amsgrad"]:
            latest = average.update(geometry, x, gradient)
            largest = remembered(state, "max_exp_avg_sq", latest).clamp_(min=latest)
            direction = divided(mean, largest, group["eps"], debias)
        else:
            direction = average.update_and_divide(geometry, x, gradient, mean, group["eps"], debias)
        return direction, float(group["lr"]) / (1 - beta1**step)
