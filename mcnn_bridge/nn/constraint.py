"""Putting a module's parameter on a manifold, and keeping it there.

torch replaces parameters in many places, and each time the new one is plain. So the module, not the
parameter, remembers the manifold, and hands it to whatever takes the parameter's place.
"""

import functools
from typing import Any, Self, TypeVar

import geoopt
import torch
from torch import Tensor

from ..manifolds import ComplexEuclid, KernelView, ManifoldLike, adapt, as_manifold, require_suited
from .casting import Conversion, KeepsComplex
from .drift import warn_if_off

AnyModule = TypeVar("AnyModule", bound=torch.nn.Module)


def constrain(module: AnyModule, name: str, manifold: ManifoldLike) -> AnyModule:
    """Put a parameter of `module` on a manifold, in place.

    The parameter is projected, and stays the same object, so tied weights and existing optimizers follow.
    The other complex parameters of its module become ComplexEuclid ones, which geoopt's optimizers need.

    Parameters
    ----------
    module
        Any module.
    name
        The parameter's name, which may be dotted. A convolution's "weight" is constrained as one
        (out, in · k₁ · k₂ …) matrix per group.
    manifold
        An instance, or a class to be called with no arguments. A real parameter takes one of geoopt's.

    Returns
    -------
    `module`.
    """
    parameters = dict(module.named_parameters(remove_duplicate=False))
    if name not in parameters:
        raise ValueError(f"{type(module).__name__} has no parameter {name!r}; it has {', '.join(parameters) or 'none'}")
    path, _, leaf = name.rpartition(".")
    owner, parameter = module.get_submodule(path), parameters[name]
    if torch.nn.parameter.is_lazy(parameter):
        raise ValueError(f"{name} has no shape yet; run one forward pass before you constrain it")
    manifold = _fitted(as_manifold(manifold), owner, leaf)
    _require_constrainable(name, parameter, manifold)
    projected = _projection(name, parameter, manifold)

    if not isinstance(owner, Constrained):
        original: type = type(owner)
        owner.__class__ = _constrained_class(original)
    assert isinstance(owner, Constrained)
    owner._remember({leaf: manifold})
    with torch.no_grad():
        parameter.copy_(projected)
    return module


@torch.no_grad()
def project_(module: AnyModule) -> AnyModule:
    """Put every constrained parameter of `module` back on its manifold, in place, and return `module`."""
    projections = [
        (parameter, _projection(name, parameter, parameter.manifold))
        for name, parameter in module.named_parameters()
        if isinstance(parameter, geoopt.ManifoldParameter)
    ]
    for parameter, projected in projections:
        parameter.copy_(projected)
    return module


def _fitted(manifold: geoopt.Manifold, module: torch.nn.Module, name: str) -> geoopt.Manifold:
    """`manifold`, acting on the matrix view if the parameter is a convolution's kernel."""
    on_matrices = manifold.ndim in (1, 2) and not adapt(manifold).flat
    if on_matrices and name == "weight" and isinstance(module, torch.nn.modules.conv._ConvNd):
        return KernelView(manifold, module.weight.shape, module.groups, module.transposed)
    # geoopt's Stiefel manifold takes no wide matrix, and its adapter does.
    parameter = module.get_parameter(name)
    return manifold if manifold.check_point(parameter) else adapt(manifold)


def _projection(name: str, parameter: Tensor, manifold: geoopt.Manifold) -> Tensor:
    if parameter.is_meta:
        return parameter
    if not parameter.isfinite().all():
        raise ValueError(f"{name} has non-finite entries, so no point is nearest to it; initialise or reload it")
    return adapt(manifold).projx(parameter.detach())


def _require_constrainable(name: str, value: Tensor, manifold: geoopt.Manifold) -> None:
    if type(value) not in (torch.nn.Parameter, geoopt.ManifoldParameter):
        raise TypeError(
            f"{name} must be an ordinary, whole Parameter to be kept on its manifold, not a "
            f"{type(value).__name__}; in place of FSDP, use DistributedDataParallel"
        )
    try:
        require_suited(manifold, value)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name} cannot be constrained: {error}") from None


class Constrained(KeepsComplex):
    """What `constrain` adds to a module's class."""

    _manifolds: dict[str, geoopt.Manifold]

    def _adopt(self, name: str, manifold: geoopt.Manifold) -> None:
        """Constrain a parameter whose value is yet to be drawn."""
        manifold = _fitted(manifold, self, name)
        _require_constrainable(name, self.get_parameter(name), manifold)
        self._remember({name: manifold})

    def _remember(self, manifolds: dict[str, geoopt.Manifold]) -> None:
        """Give these parameters their manifolds, and the other complex ones ComplexEuclid."""
        free = {
            key: getattr(parameter, "manifold", ComplexEuclid())
            for key, parameter in self._parameters.items()
            if parameter is not None and parameter.is_complex()
        }
        self.__dict__["_manifolds"] = {**free, **self.__dict__.get("_manifolds", {}), **manifolds}
        for name in manifolds:
            self._attach(name)
        self._reattach()

    def _attach(self, name: str) -> None:
        parameter: Any = self._parameters[name]
        if parameter.is_conj():
            # safetensors would save it unconjugated.
            parameter.data = parameter.detach().resolve_conj()
        parameter.__class__, parameter.manifold = geoopt.ManifoldParameter, self._manifolds[name]

    def _reattach(self) -> None:
        for name in self._manifolds:
            if type(self._parameters.get(name)) is torch.nn.Parameter:
                self._attach(name)

    def _constrained(self) -> dict[str, geoopt.ManifoldParameter]:
        return {name: p for name, p in self._parameters.items() if isinstance(p, geoopt.ManifoldParameter)}

    def _restricts(self, name: str) -> bool:
        manifold = self.__dict__.get("_manifolds", {}).get(name)
        return manifold is not None and not adapt(manifold).flat

    def _refuse_replacing(self, name: str) -> None:
        if self._restricts(name):
            raise TypeError(
                f"{name} is constrained, so it cannot be replaced, as pruning, parametrizations and FSDP do. "
                f"To set its value, use `with torch.no_grad(): module.{name}.copy_(value)`; to release it, "
                f"constrain(module, {name!r}, ComplexEuclid); and for many machines, DistributedDataParallel"
            )

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Tensor) and not isinstance(value, torch.nn.Parameter):
            self._refuse_replacing(name)
        elif name == "_is_fsdp_managed_module":
            # FSDP sets this mark before it flattens the parameters.
            for each in self._manifolds:
                self._refuse_replacing(each)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        self._refuse_replacing(name)
        super().__delattr__(name)

    def register_parameter(self, name: str, param: torch.nn.Parameter | None) -> None:
        if name.endswith("_orig"):
            # Pruning starts so, and goes round the other checks.
            self._refuse_replacing(name.removesuffix("_orig"))
        manifold = self.__dict__.get("_manifolds", {}).get(name)
        if manifold is None or not isinstance(param, torch.nn.Parameter):
            return super().register_parameter(name, param)
        _require_constrainable(name, param, manifold)
        if adapt(getattr(param, "manifold", manifold)) != adapt(manifold):
            raise ValueError(
                f"{name} is on {manifold!r}, but the new parameter is on another manifold; use constrain to change it"
            )
        super().register_parameter(name, param)
        self._attach(name)

    def _apply(self, fn: Conversion, recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        self._reattach()
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
        self._reattach()
        for name, parameter in self._constrained().items():
            if prefix + name in state_dict:
                warn_if_off(parameter, prefix + name)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name, parameter in self._constrained().items():
            warn_if_off(parameter, prefix + name)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if not mode:
            for name, parameter in self._constrained().items():
                warn_if_off(parameter, name, within=self)
        return self

    @torch.no_grad()
    def _draw_constrained(self) -> None:
        for name, parameter in self._constrained().items():
            if self._restricts(name) and not parameter.is_meta:
                parameter.copy_(
                    adapt(parameter.manifold).random(parameter.shape, dtype=parameter.dtype, device=parameter.device)
                )


@functools.cache
def _constrained_class(original: type) -> type[Constrained]:
    def reduce(self: Constrained, protocol: int) -> tuple[Any, ...]:
        # pickle finds classes by name, and this one has none to import.
        return _rebuild, (original,), self.__getstate__()

    def then_draw(method: str) -> Any:
        def reset(self: Constrained, *args: Any, **kwargs: Any) -> None:
            getattr(original, method)(self, *args, **kwargs)
            self._draw_constrained()

        return reset

    resets = {name: then_draw(name) for name in ("reset_parameters", "_reset_parameters") if hasattr(original, name)}
    return type(f"Constrained{original.__name__}", (Constrained, original), {"__reduce_ex__": reduce, **resets})


def _rebuild(original: type) -> Constrained:
    return object.__new__(_constrained_class(original))
