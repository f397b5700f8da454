"""`minimize`'s L-BFGS as a torch optimizer."""

import functools
from collections.abc import Callable
from typing import Any

import geoopt
import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from .._arrays import in_precision, real_precision, require_count
from .._linalg import full_precision
from ..manifolds import Manifold, Product, Stacks, adapt, manifold_of, require_suited
from ..solvers import TOLERANCES, require_tolerance, resume

_FREE = geoopt.Euclidean()


class _Group(dict[str, Any]):
    def __missing__(self, key: str) -> Any:
        raise KeyError(f"ManifoldLBFGS has no {key}: its line search sets each step, so leave out the scheduler")


class ManifoldLBFGS(torch.optim.Optimizer):
    """L-BFGS on constrained and plain parameters together, with no learning rate.

    Call `step(closure)`, where the closure computes the loss, calls its `backward` and returns it. The loss must be the
    same function during a step. The memory is kept from step to step.

    Parameters
    ----------
    params
        Parameters on one device. All groups share the options.
    max_iter
        The most iterations in one step.
    history_size
        How many iterations it remembers.
    tol
        A step ends early this near to a stationary point, as in `minimize`.
    """

    keeps_constraints = True

    def __init__(self, params: ParamsT, max_iter: int = 20, history_size: int = 10, tol: float | None = None) -> None:
        require_tolerance(tol)
        options = {"max_iter": max_iter, "history_size": history_size}
        super().__init__(params, {**{name: require_count(each, name) for name, each in options.items()}, "tol": tol})

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(_Group(param_group) if isinstance(param_group, dict) else param_group)
        try:
            group, first = self.param_groups[-1], self.param_groups[0]
            if any(group[name] != first[name] for name in self.defaults) or "lr" in group:
                raise ValueError("ManifoldLBFGS moves all groups together and has no lr; give its options to it alone")
            for parameter in group["params"]:
                require_suited(manifold_of(parameter) or _FREE, parameter)
        except (TypeError, ValueError):
            self.param_groups.pop()
            raise

    @functools.cached_property
    def _adapter(self) -> Callable[[geoopt.Manifold], Manifold]:
        return functools.cache(adapt)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Take up to `max_iter` iterations, and return the loss before them."""
        if closure is None:
            raise TypeError("ManifoldLBFGS evaluates the loss several times; call step(closure)")
        step = torch.compiler.disable(self._step) if torch.compiler.is_compiling() else self._step
        return step(closure)

    def _called(self, closure: Callable[[], Any]) -> Any:
        self.zero_grad()
        with torch.enable_grad():
            return closure()

    @torch.no_grad()
    @full_precision()
    def _step(self, closure: Callable[[], Any]) -> Any:
        first = self._called(closure)
        everything = [parameter for group in self.param_groups for parameter in group["params"]]
        # As in torch's optimizers, a parameter without a gradient stays as it is.
        parameters = [parameter for parameter in everything if parameter.grad is not None and parameter.numel()]
        if first is None or not parameters:
            raise TypeError("The closure must compute the loss, call loss.backward(), and return the loss")
        precision, options = real_precision(*parameters), self.param_groups[0]
        given = [in_precision(parameter.detach(), precision).clone() for parameter in parameters]
        product = Product([self._adapter(manifold_of(each) or _FREE) for each in parameters], given, 0)

        def assign(values: Stacks) -> None:
            for parameter, value in zip(parameters, values, strict=True):
                parameter.copy_(value)

        def evaluate(points: Stacks) -> tuple[Tensor, Stacks]:
            assign(product.unstack(points))
            loss = self._called(closure)
            pairs = zip(parameters, given, strict=True)
            egrads = [
                torch.zeros_like(x) if p.grad is None else p.grad.to_dense().to(x.dtype, copy=True) for p, x in pairs
            ]
            dtype = loss.dtype if isinstance(loss, Tensor) else precision
            return torch.as_tensor(loss, dtype=dtype, device=given[0].device).detach().clone(), product.stack(egrads)

        # Under a key that is no parameter, torch stores and loads the state without casting it.
        state, tol = self.state["memory"], TOLERANCES[precision] if options["tol"] is None else options["tol"]  # type: ignore[index]
        try:
            start = product.projx(product.stack(given))
            end, state = resume(evaluate, product, start, state, options["history_size"], options["max_iter"], tol)
        except BaseException:
            assign(given)
            raise
        assign(product.unstack(end))
        self.state["memory"] = state  # type: ignore[index]
        return first
