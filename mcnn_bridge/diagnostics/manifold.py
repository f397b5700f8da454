"""What every manifold must satisfy, checked at random points."""

import math
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._arrays import Generator, as_generator
from .._linalg import full_precision, real_inner, real_norm
from ..manifolds import Manifold, ManifoldLike, adapt, as_manifold
from .hessian import check_hessian

# Central differences with this step are good to about 1e-8.
_STEP, _TOLERANCE = 1e-4, 1e-5
# Each law is the words for its failure, and the two sides that should be equal.
Laws = Iterator[tuple[str, Tensor, Tensor]]


@dataclass(frozen=True)
class ManifoldReport:
    """The verdict of `check_manifold`. It is true if nothing is at fault."""

    ok: bool
    #: For each part that is wrong, what it fails to do.
    faults: dict[str, str]
    #: The parts that are right. One that is optional and missing, or that rests on a wrong one, is in neither.
    passed: list[str]
    message: str

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return self.message


class _Checks:
    """The laws of each part, at one point `x`, with the tangent vectors `u` and `v` and any vector `w`."""

    def __init__(self, manifold: Manifold, x: Tensor, noise: Tensor) -> None:
        self.m, self.x = manifold, x
        self.w, self.others = noise[0], noise[1:]

    def _tangents(self) -> list[Tensor]:
        return [self.m.proju(self.x, each) for each in self.others]

    def _velocity(self, curve: Callable[[float], Tensor]) -> Tensor:
        return (curve(_STEP) - curve(-_STEP)) / (2 * _STEP)

    def points(self) -> Laws:
        m, x = self.m, self.x
        yield "projx moves a point that is on the manifold", m.projx(x), x
        y = m.projx(x + self.w)
        yield "projx gives a point that it then moves again", m.projx(y), y

    def projection(self) -> Laws:
        m, x, w, (u, v) = self.m, self.x, self.w, self._tangents()
        yield "proju is not linear", w + m.proju(x, self.others[0] - 2 * self.others[1]), w + u - 2 * v
        yield "proju moves a vector that it has projected", w + m.proju(x, u), w + u
        yield "proju gives a vector that is not tangent", w + self._velocity(lambda t: m.projx(x + t * u)), w + u
        if not m.quotient:
            along = self._velocity(lambda t: m.projx(x + t * w))
            words = "proju removes a direction along the manifold; if that is meant, set quotient = True"
            yield words, w + m.proju(x, along), w + along
        yield "the rank of proju is not dim", x.new_tensor(Manifold.dim(m, x)), x.new_tensor(m.dim(x))

    def metric(self) -> Laws:
        m, x, w, (u, v) = self.m, self.x, self.w, self._tangents()
        square, product = m.inner(x, u, u), m.inner(x, u, v)
        if square.is_complex() or square.shape != x.shape[: x.dim() - m.ndim]:
            raise ValueError(f"inner must give a real number for each point, not {square.dtype} {tuple(square.shape)}")
        if m.inner(x, u, u, keepdim=True).shape != square.shape + (1,) * m.ndim:
            raise ValueError("with keepdim=True, inner must keep an axis of one for each of the last ndim")
        yield "inner is not positive", square, square.abs()
        yield "inner is not symmetric", square + product, square + m.inner(x, v, u)
        yield "inner is not linear", m.inner(x, u, 3 * u + v), 3 * square + product
        yield "norm is not the root of inner", m.norm(x, u) ** 2, square
        gradient = m.egrad2rgrad(x, w)
        yield "egrad2rgrad gives a vector that is not tangent", u + m.proju(x, gradient), u + gradient
        slopes = torch.stack([real_inner(w, each, m.ndim) for each in (u, v, gradient)])
        found = torch.stack([m.inner(x, gradient, each) for each in (u, v, gradient)])
        yield "inner and egrad2rgrad disagree: ⟨egrad2rgrad(g), u⟩ must be Re tr(gᴴu)", found, slopes

    def retraction(self) -> Laws:
        m, x, w, (u, _) = self.m, self.x, self.w, self._tangents()
        yield "retr moves with a zero step", m.retr(x, 0 * u), x
        yield "retr does not set out with the velocity u", w + self._velocity(lambda t: m.retr(x, t * u)), w + u
        yield "retr leaves the manifold", m.projx(y := m.retr(x, u)), y

    def transport(self) -> Laws:
        m, x, w, (u, v) = self.m, self.x, self.w, self._tangents()
        carried = m.transp(x, y := m.retr(x, u), v)
        yield "transp moves a vector without a step", w + m.transp(x, x, v), w + v
        yield "transp gives a vector that is not tangent at its end", w + m.proju(y, carried), w + carried
        yield "transp is not linear", w + m.transp(x, y, v - 2 * u), w + carried - 2 * m.transp(x, y, u)

    def hessian(self) -> Laws:
        target = self.x + 10 * self.w
        report = check_hessian(lambda y: real_inner(y - target, y - target, 0).sum(), self.x, self.m)
        if not report.ok:
            raise ValueError(report.message)
        yield from ()

    def exponential(self) -> Laws:
        m, x, w, (u, v) = self.m, self.x, self.w, self._tangents()
        yield "expmap does not set out with the velocity u", w + self._velocity(lambda t: m.expmap(x, t * u)), w + u
        yield "expmap leaves the manifold", m.projx(y := m.expmap(x, u)), y
        # Along a geodesic, the second derivative of a linear cost is its Hessian's form.
        onwards = self._velocity(lambda t: m.expmap(x, (1 + t) * u))
        acceleration = (m.expmap(x, 1.01 * u) - 2 * y + m.expmap(x, 0.99 * u)) / 1e-4
        egrad, scale = w + v, real_inner(u, u, m.ndim) + real_inner(w, w, m.ndim)
        form = m.inner(y, m.ehess2rhess(y, egrad, 0 * egrad, onwards), onwards)
        yield "expmap does not follow a geodesic", scale + real_inner(egrad, acceleration, m.ndim), scale + form

    def logarithm(self) -> Laws:
        m, x, w, (u, _) = self.m, self.x, self.w, self._tangents()
        yield "logmap does not undo expmap", w + m.logmap(x, y := m.expmap(x, u)), w + u
        yield "dist is not the length of the geodesic", m.dist(x, y), m.norm(x, u)
        yield "dist2 is not the square of dist", m.dist2(x, y), m.inner(x, u, u)

    def batches(self) -> Laws:
        m, x, w, (u, v) = self.m, self.x, self.w, self._tangents()
        cases = {"projx": (x + w,), "proju": (x, w), "inner": (x, u, u), "egrad2rgrad": (x, w), "retr": (x, u)}
        other = m.retr(x, v)
        for name, first in cases.items():
            second, operation = (other, *(m.proju(other, each) for each in first[1:])), getattr(m, name)
            together = operation(*map(torch.stack, zip(first, second, strict=True)))
            apart = torch.stack([operation(*first), operation(*second)])
            yield f"{name} mixes the points of a batch; work on the last ndim axes only", 1e-3 + together, 1e-3 + apart


# Each part, with its laws and the parts that they rest on.
_PARTS: dict[str, tuple[Callable[[_Checks], Laws], tuple[str, ...]]] = {
    "points": (_Checks.points, ()),
    "projection": (_Checks.projection, ("points",)),
    "metric": (_Checks.metric, ("projection",)),
    "retraction": (_Checks.retraction, ("projection",)),
    "transport": (_Checks.transport, ("retraction",)),
    "batches": (_Checks.batches, ("metric", "retraction")),
    "Hessian": (_Checks.hessian, ("metric", "retraction")),
    "exponential": (_Checks.exponential, ("Hessian",)),
    "logarithm": (_Checks.logarithm, ("exponential",)),
}


@torch.no_grad()
@full_precision()
def check_manifold(
    manifold: ManifoldLike,
    shape: Sequence[int],
    *,
    dtype: torch.dtype | None = None,
    device: torch.device | str | None = None,
    generator: Generator = None,
) -> ManifoldReport:
    """Check that a manifold's parts agree with each other, on points of `shape`, in double precision.

    The parts are its points, projection, metric, retraction, transport, batches, Hessian, exponential and logarithm.
    `dtype` says whether the points are complex, for a manifold that takes both kinds. By default the random points
    are the same on every call.
    """
    ours = isinstance(manifold := as_manifold(manifold), Manifold)
    manifold, shape = adapt(manifold), (shape,) if isinstance(shape, int) else tuple(shape)
    if 0 in shape:
        raise ValueError(f"shape must not be empty, got {shape}")
    # Of both kinds, ours are complex by default, and geoopt's real.
    kinds = (
        [torch.complex128, torch.float64]
        if (dtype.is_complex if dtype else ours)
        else [torch.float64, torch.complex128]
    )
    dtype = next(kind for kind in kinds if kind in manifold.dtypes)
    generator = as_generator(generator, device) or torch.Generator(device or torch.get_default_device()).manual_seed(0)
    options: dict[str, Any] = {"dtype": dtype, "device": generator.device, "generator": generator}
    x = manifold.random(shape, **options).data
    # Where projx clamps to a region, random points lie on its rim, and differences across that are not derivatives.
    x = x / 2 if _equal(manifold.projx(x / 2), x / 2) else x
    # Steps of about a fifth of each point's size.
    size = real_norm(x, manifold.ndim, keepdim=True) / math.sqrt(math.prod(shape[len(shape) - manifold.ndim :]))
    checks = _Checks(adapt(manifold), x, torch.randn(3, *shape, **options) * (torch.where(size > 0, size, 1) / 5))

    faults: dict[str, str] = {}
    passed: list[str] = []
    for part, (laws, rests_on) in _PARTS.items():
        # Isolated points have no tangent vectors to check the rest on.
        if set(rests_on) <= set(passed) and not ("projection" in passed and manifold.dim(x) == 0):
            try:
                fault = next((words for words, a, b in laws(checks) if not _equal(a, b)), None)
            except NotImplementedError as error:
                if part in ("exponential", "logarithm"):
                    continue
                fault = str(error)
            except (RuntimeError, TypeError, ValueError, IndexError) as error:
                fault = textwrap.shorten(str(error), 300)
            if fault:
                faults[part] = fault
            else:
                passed.append(part)
    lines = [f"Wrong {part}: {fault.rstrip('.')}." for part, fault in faults.items()]
    return ManifoldReport(not faults, faults, passed, "\n".join(lines) or f"{manifold!r} passes: {', '.join(passed)}.")


def _equal(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and bool((a - b).abs().max() <= _TOLERANCE * b.abs().max())
