"""`minimize` beside SciPy on the problems of Moré, Garbow and Hillstrom, both with autograd's derivatives.

A solver solves a problem if it ends at a published minimum. A false success is one that it claims elsewhere.
"""

import functools
import statistics
import warnings

import geoopt
import numpy as np
import scipy.optimize
import torch

import mcnn_bridge as mcnn
from mcnn_bridge.solvers import METHODS

from .harness import publish
from .mgh_problems import PROBLEMS, is_minimum

# SciPy's own defaults, and the settings under which it solves the most.
TIGHT = {"BFGS": {"gtol": 1e-10}, "L-BFGS-B": {"gtol": 1e-10, "ftol": 0}, "trust-ncg": {"gtol": 1e-10}}


def ours(problem, method):
    return mcnn.minimize(problem.cost, np.array(problem.start, float), geoopt.Euclidean(), method=method)


def scipy_s(problem, method, options):
    def both(x):
        gradient, value = torch.func.grad_and_value(problem.cost)(torch.tensor(x))
        return value.item(), gradient.numpy()

    def hessp(x, u):
        return torch.autograd.functional.vhp(problem.cost, torch.tensor(x), torch.tensor(u))[1].numpy()

    second = {"hessp": hessp} if method == "trust-ncg" else {}
    with warnings.catch_warnings(action="ignore"):
        options = {"maxiter": 2000, **options}
        return scipy.optimize.minimize(both, problem.start, jac=True, method=method, options=options, **second)


def main():
    solvers = {method: functools.partial(ours, method=method) for method in METHODS}
    for method, tight in TIGHT.items():
        solvers[f"SciPy {method}"] = functools.partial(scipy_s, method=method, options={})
        solvers[f"SciPy {method}, tight"] = functools.partial(scipy_s, method=method, options=tight)
    rows = []
    for label, solve in solvers.items():
        results = {name: solve(problem) for name, problem in PROBLEMS.items()}
        solved = {name for name, result in results.items() if is_minimum(name, result.fun)}
        claimed = {name for name, result in results.items() if result.success}
        rows.append(
            {
                "solver": label,
                "solved": len(solved),
                "and says so": len(solved & claimed),
                "false successes": len(claimed - solved),
                "median evaluations": statistics.median(result.nfev for result in results.values()),
                "not solved and claimed": ", ".join(sorted(set(PROBLEMS) - (solved & claimed)))[:90],
            }
        )
    publish("mgh", rows)


if __name__ == "__main__":
    main()
