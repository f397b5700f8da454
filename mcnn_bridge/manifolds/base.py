"""A manifold is its metric, projections, gradient, retraction and transport. All else is derived here, once."""

import abc
import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self

import geoopt
import numpy as np
import torch
from geoopt.utils import size2shape
from torch import Tensor

from .._arrays import Generator, as_generator
from .._linalg import as_real, full_precision, real_norm, rescaled, squared_modulus, trailing_axes
from . import connection
from .interface import Interface, Verdict
from .subclassing import guarded, prepare_subclass

# Maps a tangent vector u and the Euclidean Hessian applied to u, to the Riemannian Hessian applied to u.
HessianMap = Callable[[Tensor, Tensor], Tensor]


class Kernel(Protocol):
    """A geometry under the Euclidean metric, on the real numbers of contiguous points. Transport is projection."""

    def project(self, x: np.ndarray, u: np.ndarray) -> np.ndarray: ...

    def retract(self, x: np.ndarray, u: np.ndarray) -> np.ndarray: ...

    def step_(self, x: np.ndarray, u: np.ndarray, scale: float) -> None: ...


class Manifold(Interface):
    """A Riemannian manifold with any metric, whose points and tangent vectors are tensors.

    The last `ndim` axes of a tensor are one point, and the axes before them are a batch. A subclass sets `ndim` and
    writes `projx`, `proju`, `inner`, `egrad2rgrad` and `retr`. It may add `transp`, `dim`, `expmap`, `logmap` and
    `hessian_map`. Pass its settings to this class by name, so that equal manifolds compare equal.
    """

    #: Whether the metric is Re tr(UᴴV), which makes the gradient a projection.
    euclidean_metric = False
    #: Whether every tensor is a point, under that metric.
    flat = False
    #: Whether many tensors hold one point, so that `proju` also drops the moves among them.
    quotient = False
    #: The longest step that a solver should take, if less than the length of the point in the metric.
    reach = math.inf
    #: The parallel transport of v from x to y along the shortest path, where it has a closed form.
    parallel_transport: Callable[..., Tensor] | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        prepare_subclass(cls, Manifold)

    # The definition.

    @abc.abstractmethod
    def projx(self, x: Tensor) -> Tensor:
        """The point of the manifold that stands for `x`."""

    @abc.abstractmethod
    def proju(self, x: Tensor, u: Tensor) -> Tensor:
        """The projection of `u` on the tangent space at `x`."""

    @abc.abstractmethod
    def inner(self, x: Tensor, u: Tensor, v: Tensor | None = None, *, keepdim: bool = False) -> Tensor:
        """The metric at each point, as a real tensor. `v` is `u` by default."""

    @abc.abstractmethod
    def retr(self, x: Tensor, u: Tensor) -> Tensor:
        """The retraction: the end of a curve from `x` with the tangent velocity `u`."""

    def egrad2rgrad(self, x: Tensor, u: Tensor) -> Tensor:
        """The Riemannian gradient at `x`, from torch's `.grad`."""
        raise NotImplementedError(f"{self.name} has a metric of its own, so it must define egrad2rgrad too")

    def transp(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        """Carry `v` from `x` to `y`. By default it is projected."""
        return self.proju(y, broadcast_over(x, v))

    def dim(self, x: Tensor) -> int:
        """The real dimension, for points like `x`. By default it is the trace of `proju`."""
        unit = x.new_zeros(x.shape[x.dim() - self.ndim :])
        parts, trace = as_real(unit).view(-1), 0.0
        for index in range(len(parts)):
            parts.zero_()[index] = 1
            trace += as_real(self.proju(x, unit.expand_as(x))).flatten()[index].item()
        return round(trace)

    # What may have a closed form.

    @guarded
    def expmap(self, x: Tensor, u: Tensor) -> Tensor:
        """The end of the geodesic from `x` with velocity `u`."""
        return self._expmap(x, self.proju(x, u))

    @guarded
    def logmap(self, x: Tensor, y: Tensor) -> Tensor:
        """The velocity of a geodesic from `x` to `y`."""
        return self._logmap(x, y) if x.shape == y.shape else self._logmap(*torch.broadcast_tensors(x, y))

    def _expmap(self, x: Tensor, u: Tensor) -> Tensor:
        raise NotImplementedError(f"{self!r} has no expmap for its metric; use retr")

    def _logmap(self, x: Tensor, y: Tensor) -> Tensor:
        raise NotImplementedError(f"{self!r} has no logmap for its metric, and so no dist")

    def hessian_map(self, x: Tensor, egrad: Tensor) -> HessianMap:
        """The conversion of Hessian products at `x`, for a cost whose Euclidean gradient there is `egrad`.

        By default autograd derives it from `proju` and `inner`.
        """
        return lambda u, ehess: self.egrad2rgrad(
            x, ehess + connection.geometric_term(self, x, egrad, u, self.euclidean_metric)
        )

    @guarded
    def lower(self, x: Tensor, u: Tensor) -> Tensor:
        """The inverse of `egrad2rgrad`: a C with Re tr(CᴴV) = ⟨U, V⟩ for every tangent V."""
        return u if self.euclidean_metric else connection.lowered(self, x, broadcast_over(x, u))

    def entry_curvature(self, x: Tensor, egrad: Tensor) -> Tensor | None:
        """The curvature that the constraint adds to the cost at each entry, if it differs from entry to entry."""
        return None

    def inwards(self, x: Tensor, egrad: Tensor) -> Tensor | None:
        """Near an edge that the metric puts infinitely far away: points away from it, downhill, along a first axis.

        The gradient in the metric vanishes there, whatever the cost.
        """
        return None

    def select(self, shape: Sequence[int], batch_ndim: int, chosen: np.ndarray) -> Self:
        """The manifold of `x.flatten(0, batch_ndim - 1)[chosen]`, for `x` of `shape`.

        It is another only if a setting differs along those axes.
        """
        return self

    # What follows.

    def norm(self, x: Tensor, u: Tensor, *, keepdim: bool = False) -> Tensor:
        """The length of `u`, at any scale, and with gradient 0 at 0."""
        self._check(x, u)
        u, scale = rescaled(u, self.ndim)
        square = self.inner(x, u, u, keepdim=True)
        zero = square <= 0
        length = torch.where(zero, 0, torch.where(zero, 1, square).sqrt() * scale)
        return length if keepdim else length.squeeze(trailing_axes(self.ndim))

    def dist(self, x: Tensor, y: Tensor, *, keepdim: bool = False) -> Tensor:
        """The length of the geodesic that `logmap` gives."""
        return self.norm(x, self.logmap(x, y), keepdim=keepdim)

    def dist2(self, x: Tensor, y: Tensor, *, keepdim: bool = False) -> Tensor:
        """The squared distance, which is smooth where the points meet."""
        u = self.logmap(x, y)
        return self.inner(x, u, u, keepdim=keepdim)

    @guarded
    def ehess2rhess(self, x: Tensor, egrad: Tensor, ehess: Tensor, u: Tensor) -> Tensor:
        """The Riemannian Hessian applied to `u`, from the Euclidean gradient and Hessian applied to `u`."""
        x, egrad, ehess, u = torch.broadcast_tensors(x, egrad, ehess, u)
        return self.hessian_map(x, egrad)(u, ehess)

    def retr_transp(self, x: Tensor, u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """Retract along `u`, and carry `v` there. Only their tangent parts count."""
        # geoopt starts its momentum at the Euclidean gradient, whose normal part would distort the step.
        y = self.retr(x, self.proju(x, u))
        return y, self.transp(x, y, self.proju(x, v))

    def expmap_transp(self, x: Tensor, u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """Follow the geodesic along `u`, and carry `v` there. Only their tangent parts count."""
        y = self.expmap(x, u)
        return y, self.transp(x, y, self.proju(x, v))

    def transp_follow_retr(self, x: Tensor, u: Tensor, v: Tensor) -> Tensor:
        """The vector from `retr_transp`."""
        return self.retr_transp(x, u, v)[1]

    def transp_follow_expmap(self, x: Tensor, u: Tensor, v: Tensor) -> Tensor:
        """The vector from `expmap_transp`."""
        return self.expmap_transp(x, u, v)[1]

    # What optimizers and solvers call, under no_grad and at full precision.

    def step_gradient(self, x: Tensor, egrad: Tensor) -> Tensor:
        """`egrad2rgrad`, by the quickest way."""
        return self.egrad2rgrad(x, egrad)

    def step_(self, x: Tensor, direction: Tensor, scale: float, carried: Sequence[Tensor] = ()) -> None:
        """Set `x` to `retr(x, scale · proju(x, direction))`, and carry tangent vectors along, in place."""
        y = self.retr(x, scale * self.proju(x, direction))
        for vector in carried:
            vector.copy_(self.transp(x, y, vector))
        x.copy_(y)

    @guarded
    def retract(self, x: Tensor, u: Tensor) -> Tensor:
        """A solver's move along `u`, which is tangent or nearly so: `retr`, by the quickest way."""
        self.step_(y := x.clone(), u, 1.0)
        return y

    def cpu_kernel(self, shape: Sequence[int]) -> Kernel | None:
        """Compiled forms of the above and of `proju`, for tensors of `shape` on the CPU."""
        return None

    def second_moment(self, x: Tensor, u: Tensor) -> Tensor:
        """What the adaptive optimizers average: abs(u)² for each entry, or its mean over a point."""
        if self.euclidean_metric:
            return squared_modulus(u)
        # Another metric couples the entries, so scaling them apart could turn a step uphill.
        return self.inner(x, u, u, keepdim=True) / math.prod(u.shape[u.dim() - self.ndim :])

    def component_inner(self, x: Tensor, u: Tensor, v: Tensor | None = None) -> Tensor:
        """What geoopt's adaptive optimizers average."""
        return self.inner(x, u, u if v is None else v, keepdim=True)

    # Points.

    def random(
        self,
        *size: Any,
        dtype: torch.dtype | None = None,
        device: torch.device | str | None = None,
        generator: Generator = None,
    ) -> geoopt.ManifoldTensor:
        """Random points: uniform on a compact manifold of ours. A real `dtype` names the precision."""
        return self._made(self._random, size, dtype, device=device, generator=as_generator(generator, device))

    def origin(
        self,
        *size: Any,
        dtype: torch.dtype | None = None,
        device: torch.device | str | None = None,
        seed: int | None = None,
    ) -> geoopt.ManifoldTensor:
        """A fixed point. `seed` belongs to geoopt's signature and has no effect."""
        return self._made(self._origin, size, dtype, device=device)

    def _made(self, make: Callable[..., Tensor], size: Any, dtype: torch.dtype | None, **options: Any) -> Any:
        shape = tuple(size2shape(*size))
        if reason := self._shape_fault(shape, "size"):
            raise ValueError(reason)
        with full_precision():
            return geoopt.ManifoldTensor(make(shape, self._own_dtype(dtype), **options).contiguous(), manifold=self)

    def _random(self, shape: tuple[int, ...], dtype: torch.dtype, **options: Any) -> Tensor:
        return self.projx(torch.randn(shape, dtype=dtype, **options))

    def _origin(self, shape: tuple[int, ...], dtype: torch.dtype, device: Any) -> Tensor:
        return self.projx(torch.zeros(shape, dtype=dtype, device=device))

    @guarded
    def constraint_error(self, x: Tensor) -> Tensor:
        """How far each point is from meeting the constraint. NaN or infinite for a non-finite point."""
        return self._constraint_error(x.detach())

    def _constraint_error(self, x: Tensor) -> Tensor:
        return real_norm(x - self.projx(x), self.ndim)

    def _rounding(self, x: Tensor) -> float:
        """The constraint error that a projection and its check may leave, where that can exceed the usual tolerance."""
        return 0.0

    def _check_point_on_manifold(self, x: Tensor, *, atol: float = 1e-5, rtol: float = 1e-5) -> Verdict:
        if fault := self._dtype_fault(x):
            return False, fault
        error = self.constraint_error(x)
        if (error <= atol + rtol + self._rounding(x)).all():
            return True, None
        return False, f"the constraint error is {error.max().item():.2g}"

    def _check_vector_on_tangent(self, x: Tensor, u: Tensor, *, atol: float = 1e-5, rtol: float = 1e-5) -> Verdict:
        if fault := self._dtype_fault(u):
            return False, fault
        # The metric need not be positive off the tangent space.
        normal = real_norm(u - self.proju(x, u), self.ndim)
        if (normal <= atol + rtol * real_norm(u, self.ndim)).all():
            return True, None
        return False, f"the normal part has length {normal.max().item():.2g}"


def hessian_of(manifold: Manifold, x: Tensor, egrad: Tensor) -> HessianMap:
    """`hessian_map`, unless a subclass has given its Hessian as `ehess2rhess`."""
    if type(manifold).ehess2rhess is Manifold.ehess2rhess:
        return manifold.hessian_map(x, egrad)
    return lambda u, ehess: manifold.ehess2rhess(x, egrad, ehess, u)


def broadcast_over(x: Tensor, u: Tensor) -> Tensor:
    """`u`, repeated over any batch axes that only `x` has."""
    return u if u.shape == x.shape else torch.broadcast_tensors(x, u)[1]


def identities(manifold: Manifold, shape: tuple[int, ...], dtype: torch.dtype, device: Any) -> Tensor:
    """The `_origin` of a manifold of matrices."""
    return torch.eye(shape[-2], shape[-1], dtype=dtype, device=device).expand(shape)
