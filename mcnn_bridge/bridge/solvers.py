"""The solvers of the cross-check, each behind one call."""

import abc
import contextlib
import copy
import dataclasses
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import geoopt
import numpy as np
import pymanopt
import torch
from torch import Tensor

from ..manifolds import adapt, solver_geometry
from ..optim import ManifoldAdagrad, ManifoldAdam, ManifoldRMSprop, ManifoldSGD
from ..solvers import METHODS, minimize
from .problem import Points, Problem, reference_problem

#: The relative cost to which converged solvers agree.
TOLERANCE = 1e-8
_STEPS = 600
_CHECK_EVERY = 10


class Scales(NamedTuple):
    """The problem's units, from which rates and stopping rules are set."""

    #: The gradient norm at which to stop.
    gtol: float
    #: The largest curvature.
    curvature: float
    #: The size of one entry of a point.
    entry: float


class Trace(NamedTuple):
    points: Points
    #: The cost at the start and after each iteration.
    costs: list[float]
    #: Whether the solver says that it has met the constraints.
    claims_success: bool = False
    #: For a solver that shows only its first and last cost.
    iterations: int | None = None
    remark: str = ""
    #: Whether the answer came in single precision.
    single: bool = False

    @property
    def steps(self) -> int:
        return len(self.costs) - 1 if self.iterations is None else self.iterations

    def loosened(self, tolerance: float) -> float:
        """`tolerance`, or a hundred roundings of the answer."""
        return max(tolerance, 1e-5 * self.single)


@dataclass(frozen=True)
class Solver(abc.ABC):
    family: str
    name: str
    tolerance: float = field(default=TOLERANCE, kw_only=True)

    @abc.abstractmethod
    def solve(self, problem: Problem, scales: Scales) -> Trace: ...

    def warm_up(self, problem: Problem, scales: Scales) -> None:
        """Load what a process's first solve would, which is no solver's time."""
        return


@dataclass(frozen=True)
class Classical(Solver):
    """One of pymanopt's solvers."""

    def solve(self, problem: Problem, scales: Scales) -> Trace:
        return solve_classically(self.name, problem, problem.start, scales.gtol)


def solve_classically(name: str, problem: Problem, start: Points, gtol: float) -> Trace:
    reference, count = problem.reference, len(start)
    latest: tuple[Any, Any] = [None] * count, None

    def gradient(*points: Any) -> Any:
        """pymanopt asks for it again with each Hessian product."""
        nonlocal latest
        if any(point is not last for point, last in zip(points, latest[0], strict=True)):
            latest = points, reference.euclidean_gradient(points)
        return latest[1]

    remembering = reference_problem(
        reference.manifold,
        lambda *points: reference.cost(points),
        gradient,
        lambda *arrays: reference.euclidean_hessian(arrays[:count], arrays[count:]),
    )
    visited = visits(name, remembering, list(start), gtol)
    return Trace(visited[-1][0], [value for _, value in visited])


def visits(name: str, problem: pymanopt.Problem, start: Any, gtol: float) -> list[tuple[Any, float]]:
    """The start and each point that one of pymanopt's solvers accepts, with its cost."""
    visited: list[tuple[Any, float]] = []

    # Only some of the solvers keep a log, but each takes gradients at the points that it accepts, and no others.
    def gradient(point: Any) -> Any:
        if not visited or point is not visited[-1][0]:
            visited.append((point, np.asarray(problem.cost(point)).real.item()))
        return problem.riemannian_gradient(point)

    watched = copy.copy(problem)
    watched._riemannian_gradient = gradient
    solver = getattr(pymanopt.optimizers, name)(max_iterations=_STEPS, min_gradient_norm=gtol, verbosity=0)
    if problem.manifold.norm(start, gradient(start)) > gtol:
        # Past convergence, conjugate gradient divides zero by zero. The last point that it accepted stands.
        with np.errstate(all="ignore"), contextlib.suppress(ZeroDivisionError, np.linalg.LinAlgError):
            solver.run(watched, initial_point=start)
    return [visit for visit in visited if np.isfinite(visit[1])]


@dataclass(frozen=True)
class Minimizer(Solver):
    """One method of `minimize`, with its default settings."""

    method: str

    def solve(self, problem: Problem, scales: Scales) -> Trace:
        result = minimize(**problem.arguments(problem.start), method=self.method)
        return Trace([torch.as_tensor(x).numpy(force=True) for x in result.x], result.history.tolist())

    def warm_up(self, problem: Problem, scales: Scales) -> None:
        minimize(**problem.arguments(problem.start), method=self.method, max_iter=2)


@dataclass(frozen=True)
class Stepper(Solver):
    """A torch optimizer, from our package or from geoopt."""

    build: Callable[[list[Tensor], Scales], torch.optim.Optimizer]
    #: The factor by which the learning rate falls over the whole run.
    decay: float = 1.0
    steps: int = _STEPS

    def solve(self, problem: Problem, scales: Scales) -> Trace:
        points = [
            geoopt.ManifoldParameter(point, manifold=manifold if manifold.check_point(point) else adapt(manifold))
            for point, manifold in zip(problem.tensors(problem.start), problem.manifolds, strict=True)
        ]
        optimizer, costs = self.build(list(points), scales), []
        # The gap goes as the square of the gradient.
        enough = scales.gtol * math.sqrt(self.tolerance / TOLERANCE)

        def closure() -> float:
            optimizer.zero_grad()
            value = problem.cost(*points)
            value.backward()
            return value.item()

        for step in range(self.steps + 1):
            costs.append(closure())
            if step == self.steps or (step % _CHECK_EVERY == 0 and not _grad_norm(points) > enough):
                break
            if not self._advance(optimizer, closure):
                break
        return Trace([point.numpy(force=True) for point in points], costs)

    def warm_up(self, problem: Problem, scales: Scales) -> None:
        dataclasses.replace(self, steps=1).solve(problem, scales)

    def _advance(self, optimizer: Any, closure: Callable[[], float]) -> bool:
        optimizer.step()
        for group in optimizer.param_groups:
            group["lr"] *= self.decay ** (1 / self.steps)
        return True


class LineSearcher(Stepper):
    """geoopt's RiemannianLineSearch, which has no rate and ends when no step is found."""

    def _advance(self, optimizer: Any, closure: Callable[[], float]) -> bool:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            optimizer.step(closure)
        return optimizer.last_step_size is not None


@torch.no_grad()
def _grad_norm(points: list[Any]) -> float:
    return sum(float(p.manifold.inner(p, p.manifold.egrad2rgrad(p, p.grad)).sum()) for p in points) ** 0.5


def _with_momentum(kind: Any) -> Any:
    def build(points: list[Any], scales: Scales) -> Any:
        optimizer = kind(points, lr=0.7 / scales.curvature, momentum=0.6)
        for p in points:
            if not solver_geometry(p.manifold).euclidean_metric:
                # geoopt would start it at the Euclidean gradient, which may be of any length in another metric.
                optimizer.state[p]["momentum_buffer"] = torch.zeros_like(p)
        return optimizer

    return build


@torch.no_grad()
def _entry(p: Any, scales: Scales) -> float:
    """The size of one entry of `p`, in its manifold's metric."""
    if solver_geometry(p.manifold).euclidean_metric:
        return scales.entry
    return math.sqrt(adapt(p.manifold).inner(p, p).abs().sum() / p.numel())


def _adaptive(kind: Any, rate: float, relative_rate: float, **options: Any) -> Any:
    def build(points: list[Any], scales: Scales) -> Any:
        # Where steps are relative to the point, a long one can land on a singular matrix.
        rates = [
            _entry(p, scales) * (rate if solver_geometry(p.manifold).euclidean_metric else relative_rate)
            for p in points
        ]
        groups = [{"params": [p], "lr": lr} for p, lr in zip(points, rates, strict=True)]
        return kind(groups, eps=scales.gtol * 1e-3, **options)

    return build


def _geoopt_adam(points: list[Any], scales: Scales) -> Any:
    def rate(p: Any) -> float:
        # It keeps one second moment for a whole point, so its rate is a length and not the change of one entry.
        return 0.2 * _entry(p, scales) * math.sqrt(math.prod(p.shape[p.dim() - p.manifold.ndim :]))

    groups = [{"params": [p], "lr": rate(p)} for p in points]
    return geoopt.optim.RiemannianAdam(groups, betas=(0.7, 0.999), eps=scales.gtol * 1e-3)


def _line_search(points: list[Tensor], scales: Scales) -> Any:
    # With no least step, the search divides by zero once it has converged.
    limits = {"amin": 1e-6 / scales.curvature}
    return geoopt.optim.RiemannianLineSearch(points, line_search_params=limits, cg_method="pr")


SOLVERS: list[Solver] = [
    *(Minimizer("mcnn_bridge", f"minimize {method}", method) for method in METHODS),
    Stepper("mcnn_bridge", "ManifoldSGD", _with_momentum(ManifoldSGD)),
    Stepper("mcnn_bridge", "ManifoldAdagrad", _adaptive(ManifoldAdagrad, 1.0, 0.3), tolerance=1e-6),
    Stepper(
        "mcnn_bridge", "ManifoldRMSprop", _adaptive(ManifoldRMSprop, 0.2, 0.13), decay=1e-5, steps=300, tolerance=1e-6
    ),
    Stepper(
        "mcnn_bridge", "ManifoldAdam", _adaptive(ManifoldAdam, 0.2, 0.15, betas=(0.7, 0.999)), decay=0.1, tolerance=1e-6
    ),
    Stepper("geoopt", "RiemannianSGD", _with_momentum(geoopt.optim.RiemannianSGD)),
    Stepper("geoopt", "RiemannianAdam", _geoopt_adam, decay=0.1, tolerance=1e-6),
    LineSearcher("geoopt", "RiemannianLineSearch", _line_search),
    Classical("pymanopt", "SteepestDescent"),
    Classical("pymanopt", "ConjugateGradient"),
    Classical("pymanopt", "TrustRegions"),
]
