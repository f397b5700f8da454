"""`crosscheck`: its arguments, for each kind of problem."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import pymanopt
from tqdm.auto import tqdm

from .._arrays import Data
from .compare import compare
from .compare_constrained import METHODS
from .problem import Problem
from .report import Report
from .solvers import SOLVERS
from .user_cost import from_cost
from .user_problem import from_problem
from .user_solver import UserSolvers, user_solvers


def crosscheck(
    cost: Any,
    x0: Data = None,
    manifold: Any = None,
    *,
    args: Sequence[Any] = (),
    grad: Callable[..., Any] | Literal[True] | None = None,
    hessp: Callable[..., Any] | None = None,
    constraints: Any = (),
    minimax: bool = False,
    solvers: UserSolvers | None = None,
    progress: bool = False,
) -> Report:
    """Solve one problem with our solvers, geoopt's and pymanopt's, in double precision, and compare them.

    The report's `agree` asks that one of our solvers, one of pymanopt's and all of `solvers` converge, and that nothing
    is at fault. Derivatives and manifolds that both sides share are checked against finite differences.

    Parameters
    ----------
    cost
        A function, with the other arguments as in `minimize`. Or a `pymanopt.Problem`, with an optional `x0`. Or a
        problem from `bridge.build_problem`.
    constraints, minimax
        With either, as in the function `minimax`, SciPy's SLSQP takes pymanopt's place, for up to 600 real unknowns.
    solvers
        More rows for the table, as `{name: solve}`. `solve(cost, x0)` returns its answer. The `cost` that it gets has
        the attributes `manifold` and `constraints`.
    """
    options = {"grad": grad, "hessp": hessp, "constraints": constraints, "minimax": minimax}
    if isinstance(cost, pymanopt.Problem | Problem):
        given = {"manifold": manifold, "args": args, **options, "x0": isinstance(cost, Problem) and x0 is not None}
        if extra := [name for name, value in given.items() if value not in (None, False, (), [])]:
            raise TypeError(f"A problem has its own {extra[0]}; leave that argument out")
    elif x0 is None or manifold is None:
        raise TypeError("crosscheck needs x0 and manifold with a cost function; pass both, or a pymanopt.Problem")
    if isinstance(cost, pymanopt.Problem):
        problem, rows = from_problem(cost, x0, solvers)
    else:
        rows = [*user_solvers(solvers), *SOLVERS]
        problem = cost if isinstance(cost, Problem) else from_cost(cost, x0, manifold, args, **options)
    strict = isinstance(cost, Problem)
    if not progress:
        # Even a disabled bar makes a lock, which a worker process would leak.
        return compare(problem, rows, strict=strict)
    total = len(METHODS) + 1 + len(solvers or ()) if problem.terms else len(rows)
    with tqdm(total=total, unit="solver", leave=False) as bar:
        return compare(problem, rows, strict=strict, finished=bar.update)
