"""geoopt's interface, derived once from a few geometric primitives."""

import abc
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self

import geoopt
import torch
from geoopt.utils import size2shape
from torch import Tensor

from .._linalg import complex_dtype, real_inner, real_norm, squared_modulus
from .compile_guard import guard_compiled_steps

Verdict = tuple[bool, str | None]
# Maps a tangent vector u and the Euclidean Hessian applied to u, to the Riemannian Hessian applied to u.
HessianMap = Callable[[Tensor, Tensor], Tensor]


class EmbeddedManifold(geoopt.Manifold):
    """A manifold inside complex space, with the metric ⟨U, V⟩ = Re tr(UᴴV).

    The last `ndim` axes of a tensor are one point, and the axes before them are a batch.
    A subclass sets `ndim` and supplies `_projx`, `_proju`, `_expmap` and `_logmap`. The other methods
    with a leading underscore have defaults, which a subclass may replace with faster ones.
    """

    ndim: int
    # geoopt's samplers run at half the temperature on complex tensors. This makes them refuse.
    reversible = False
    #: Whether the metric is Re tr(UᴴV), which makes the gradient a projection.
    euclidean_metric = True
    #: The parallel transport of v from x to y along the shortest path, where it has a closed form.
    parallel_transport: Callable[..., Tensor] | None = None

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # Here, unpickling passes too, and importing the package changes nothing.
        if not torch.compiler.is_compiling():
            guard_compiled_steps(EmbeddedManifold)
        return super().__new__(cls)

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self._settings = settings
        #: Equal for manifolds that are interchangeable. A subclass that declares no settings may hold
        #: anything, so it equals only itself.
        self.identity: Hashable = (type(self), *settings.values()) if settings else object()

    @property
    def name(self) -> str:
        return type(self).__name__

    def extra_repr(self) -> str:
        return ", ".join(f"{key}={value!r}" for key, value in self._settings.items())

    def __repr__(self) -> str:
        return f"{self.name}({self.extra_repr()})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, EmbeddedManifold) and self.identity == other.identity

    def __hash__(self) -> int:
        return hash(self.identity)

    # The primitives.

    @abc.abstractmethod
    def _projx(self, x: Tensor) -> Tensor: ...

    @abc.abstractmethod
    def _proju(self, x: Tensor, u: Tensor) -> Tensor: ...

    @abc.abstractmethod
    def _expmap(self, x: Tensor, u: Tensor) -> Tensor: ...

    @abc.abstractmethod
    def _logmap(self, x: Tensor, y: Tensor) -> Tensor: ...

    def _constraint_error(self, x: Tensor) -> Tensor:
        return real_norm(x - self._projx(x), self.ndim)

    def _random(self, shape: tuple[int, ...], dtype: torch.dtype | None, **options: Any) -> Tensor:
        return self._projx(torch.randn(shape, dtype=complex_dtype(dtype), **options))

    def hessian_map(self, x: Tensor, egrad: Tensor) -> HessianMap:
        """The conversion of Hessian products at `x`, for a cost whose Euclidean gradient there is `egrad`."""

        def convert(u: Tensor, ehess: Tensor) -> Tensor:
            # The Weingarten term is the derivative of the projector along u.
            _, bending = torch.autograd.functional.jvp(lambda point: self._proju(point, egrad), x, u)
            return self._proju(x, ehess + bending)

        return convert

    def entry_curvature(self, x: Tensor, egrad: Tensor) -> Tensor | None:
        """The curvature that the constraint adds to the cost at each entry, if it differs from entry to entry."""
        return None

    # Points and tangent vectors.

    def projx(self, x: Tensor) -> Tensor:
        """The point of the manifold that stands for `x`."""
        self._check(x)
        return self._projx(x).contiguous()

    def proju(self, x: Tensor, u: Tensor) -> Tensor:
        """The orthogonal projection of `u` on the tangent space at `x`."""
        self._check(x, u)
        return self._proju(x, u)

    def egrad2rgrad(self, x: Tensor, u: Tensor) -> Tensor:
        """The Riemannian gradient at `x`, from torch's `.grad`."""
        return self.proju(x, u)

    def ehess2rhess(self, x: Tensor, egrad: Tensor, ehess: Tensor, u: Tensor) -> Tensor:
        """The Riemannian Hessian applied to `u`, from the Euclidean gradient and Hessian applied to `u`."""
        self._check(x, egrad, ehess, u)
        return self.hessian_map(x, egrad)(u, ehess)

    def random(
        self,
        *size: Any,
        dtype: torch.dtype | None = None,
        device: torch.device | str | None = None,
        generator: torch.Generator | None = None,
    ) -> geoopt.ManifoldTensor:
        """Random points: uniform on a compact manifold. A real `dtype` names the precision."""
        shape = tuple(size2shape(*size))
        self._assert_check_shape(shape, "size")
        points = self._random(shape, dtype, device=device, generator=generator)
        return geoopt.ManifoldTensor(points.contiguous(), manifold=self)

    def origin(
        self,
        *size: Any,
        dtype: torch.dtype | None = None,
        device: torch.device | str | None = None,
        seed: int | None = None,
    ) -> geoopt.ManifoldTensor:
        """A fixed point. `seed` belongs to geoopt's signature and has no effect."""
        shape = tuple(size2shape(*size))
        self._assert_check_shape(shape, "size")
        return geoopt.ManifoldTensor(self._origin(shape, dtype, device).contiguous(), manifold=self)

    def _origin(self, shape: tuple[int, ...], dtype: torch.dtype | None, device: Any) -> Tensor:
        return self._projx(torch.zeros(shape, dtype=complex_dtype(dtype), device=device))

    # The metric.

    def inner(self, x: Tensor, u: Tensor, v: Tensor | None = None, *, keepdim: bool = False) -> Tensor:
        """Re tr(UᴴV) for each point, as a real tensor."""
        v = u if v is None else v
        self._check(x, u, v)
        return real_inner(broadcast_over(x, u), v, self.ndim, keepdim)

    def norm(self, x: Tensor, u: Tensor, *, keepdim: bool = False) -> Tensor:
        """The length of `u`."""
        self._check(x, u)
        return real_norm(broadcast_over(x, u), self.ndim, keepdim)

    def dist(self, x: Tensor, y: Tensor, *, keepdim: bool = False) -> Tensor:
        """The length of the geodesic from `x` to `y`."""
        return self.norm(x, self.logmap(x, y), keepdim=keepdim)

    def dist2(self, x: Tensor, y: Tensor, *, keepdim: bool = False) -> Tensor:
        """The squared distance, which is smooth where the points meet."""
        return self.inner(x, self.logmap(x, y), keepdim=keepdim)

    # Movement.

    def retr(self, x: Tensor, u: Tensor) -> Tensor:
        """The retraction, `projx(x + u)`."""
        self._check(x, u)
        return self._projx(x + u)

    def expmap(self, x: Tensor, u: Tensor) -> Tensor:
        """The end of the geodesic from `x` with velocity `u`."""
        return self._expmap(x, self.proju(x, u))

    def logmap(self, x: Tensor, y: Tensor) -> Tensor:
        """The velocity of the geodesic from `x` to `y`."""
        self._check(x, y)
        return self._logmap(*torch.broadcast_tensors(x, y))

    def transp(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        """Carry `v` from `x` to `y`, by projection."""
        self._check(x, y, v)
        return self._proju(y, broadcast_over(x, v))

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

    # What optimizers call, under no_grad.

    def step_(self, x: Tensor, direction: Tensor, scale: float, carried: Sequence[Tensor] = ()) -> None:
        """Set `x` to `retr(x, scale · proju(x, direction))`, and carry tangent vectors along, in place."""
        self._move_(x, direction, scale)
        for vector in carried:
            vector.copy_(self._proju(x, vector))

    def _move_(self, x: Tensor, direction: Tensor, scale: float) -> None:
        x.copy_(self._projx(torch.add(x, self._proju(x, direction), alpha=scale)))

    def second_moment(self, x: Tensor, u: Tensor) -> Tensor:
        """abs(u)² for each complex entry: what the adaptive optimizers average."""
        return squared_modulus(u)

    # Checks.

    def constraint_error(self, x: Tensor) -> Tensor:
        """How far each point is from meeting the constraint. NaN or infinite for a non-finite point."""
        self._check(x)
        return self._constraint_error(x.detach())

    def check_point(self, x: Tensor, *, explain: bool = False) -> Verdict | bool:
        """Whether `x` has a dtype and a shape that this manifold takes."""
        reason = self._dtype_fault(x) or self._check_shape(x.shape, "x")[1]
        return (reason is None, reason) if explain else reason is None

    def check_vector(self, u: Tensor, *, explain: bool = False) -> Verdict | bool:
        """Whether `u` has a dtype and a shape that this manifold takes."""
        return self.check_point(u, explain=explain)

    def assert_check_point(self, x: Tensor) -> None:
        """Raise unless `check_point` holds."""
        self._check(x)

    def assert_check_vector(self, u: Tensor) -> None:
        """Raise unless `check_vector` holds."""
        self._check(u)

    def _check(self, x: Tensor, *others: Tensor) -> None:
        if fault := self._dtype_fault(x):
            raise TypeError(fault)
        self._assert_check_shape(x.shape, "x")
        for other in others:
            if getattr(other, "dtype", None) is not x.dtype:
                raise TypeError(
                    self._dtype_fault(other)
                    or f"{self!r} got both {x.dtype} and {other.dtype}; convert one with .to({x.dtype})"
                )
            if other.shape != x.shape and self.ndim and other.shape[-self.ndim :] != x.shape[-self.ndim :]:
                raise ValueError(
                    f"{self!r} got shapes {tuple(x.shape)} and {tuple(other.shape)}; "
                    f"pass tensors whose last ndim={self.ndim} axes agree"
                )

    def _dtype_fault(self, x: Tensor) -> str | None:
        if not isinstance(x, Tensor):
            return f"{self!r} takes torch tensors, got {type(x).__name__}; pass torch.as_tensor(x)"
        if x.dtype in (torch.complex64, torch.complex128):
            return None
        return (
            f"{self!r} takes complex64 or complex128 tensors, got {x.dtype}; pass x.to(torch.complex64), "
            "or use RealView for a real tensor with a last axis (Re, Im)"
        )

    def _check_shape(self, shape: Sequence[int], name: str) -> Verdict:
        if len(shape) >= self.ndim:
            return True, None
        return False, (
            f"{self!r} reads the last ndim={self.ndim} axes as one point, but {name} has shape {tuple(shape)}; "
            "add an axis with unsqueeze(-1), or use ComplexSphere(ndim=1) for unit vectors"
        )

    def _check_point_on_manifold(self, x: Tensor, *, atol: float = 1e-5, rtol: float = 1e-5) -> Verdict:
        if fault := self._dtype_fault(x):
            return False, fault
        error = self.constraint_error(x)
        if (error <= atol + rtol).all():
            return True, None
        return False, f"the constraint error is {error.max().item():.2g}"

    def _check_vector_on_tangent(self, x: Tensor, u: Tensor, *, atol: float = 1e-5, rtol: float = 1e-5) -> Verdict:
        if fault := self._dtype_fault(u):
            return False, fault
        normal = self.norm(x, u - self.proju(x, u))
        if (normal <= atol + rtol * self.norm(x, u)).all():
            return True, None
        return False, f"the normal part has length {normal.max().item():.2g}"


def broadcast_over(x: Tensor, u: Tensor) -> Tensor:
    """`u`, repeated over any batch axes that only `x` has."""
    return u if u.shape == x.shape else torch.broadcast_tensors(x, u)[1]


def checked_ndim(ndim: int, least: int) -> int:
    if not isinstance(ndim, int) or ndim < least:
        raise ValueError(f"ndim counts the axes of one point: pass an integer of at least {least}, not {ndim!r}")
    return ndim
