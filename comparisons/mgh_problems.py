"""The 35 problems of Moré, Garbow and Hillstrom, "Testing unconstrained optimization software", 1981.

Each cost is the sum of the squared residuals. The starts, the data and the minima, global and local, are the paper's.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import cat, cos, exp, sin, stack
from torch.nn.functional import pad


class Problem(NamedTuple):
    residuals: Callable
    start: list
    minima: tuple

    def cost(self, x):
        return self.residuals(x).square().sum()


PROBLEMS = {}


def problem(start, *minima):
    return lambda residuals: PROBLEMS.setdefault(residuals.__name__, Problem(residuals, start, minima)).residuals


def upto(m):
    return torch.arange(1, m + 1, dtype=torch.float64)


def data(text, unit=1.0):
    return unit * torch.tensor([float(each) for each in text.split()], dtype=torch.float64)


@problem([-1.2, 1], 0)
def rosenbrock(x):
    return cat([10 * (x[1::2] - x[::2] ** 2), 1 - x[::2]])


@problem([0.5, -2], 0, 48.9842)
def freudenstein_roth(x):
    return stack([x[0] - 13 + ((5 - x[1]) * x[1] - 2) * x[1], x[0] - 29 + ((x[1] + 1) * x[1] - 14) * x[1]])


@problem([0, 1], 0)
def powell_badly_scaled(x):
    return stack([1e4 * x[0] * x[1] - 1, exp(-x).sum() - 1.0001])


@problem([1, 1], 0)
def brown_badly_scaled(x):
    return stack([x[0] - 1e6, x[1] - 2e-6, x[0] * x[1] - 2])


@problem([1, 1], 0)
def beale(x):
    return data("1.5 2.25 2.625") - x[0] * (1 - stack([x[1], x[1] ** 2, x[1] ** 3]))


@problem([0.3, 0.4], 124.362)
def jennrich_sampson(x):
    return 2 + 2 * upto(10) - exp(upto(10)[:, None] * x).sum(1)


@problem([-1, 0, 0], 0)
def helical_valley(x):
    turn = torch.atan(x[1] / x[0]) / (2 * math.pi) + (x[0] < 0) / 2
    return stack([10 * (x[2] - 10 * turn), 10 * (x[:2].square().sum().sqrt() - 1), x[2]])


@problem([1, 1, 1], 8.21487e-3)
def bard(x):
    u, y = upto(15), data("14 18 22 25 29 32 35 39 37 58 73 96 134 210 439", 0.01)
    return y - x[0] - u / ((16 - u) * x[1] + torch.minimum(u, 16 - u) * x[2])


@problem([0.4, 1, 0], 1.12793e-8)
def gaussian(x):
    y = data("9 44 175 540 1295 2420 3521 3989 3521 2420 1295 540 175 44 9", 1e-4)
    return x[0] * exp(-x[1] * ((8 - upto(15)) / 2 - x[2]) ** 2 / 2) - y


@problem([0.02, 4000, 250], 87.9458)
def meyer(x):
    y = data("34780 28610 23650 19630 16370 13720 11540 9744 8261 7030 6005 5147 4427 3820 3307 2872")
    return x[0] * exp(x[1] / (45 + 5 * upto(16) + x[2])) - y


@problem([5, 2.5, 0.15], 0)
def gulf(x):
    t = upto(99) / 100
    return exp(-((25 + (-50 * t.log()) ** (2 / 3) - x[1]).abs() ** x[2]) / x[0]) - t


@problem([0, 10, 20], 0)
def box(x):
    t = upto(10) / 10
    return exp(-t * x[0]) - exp(-t * x[1]) - x[2] * (exp(-t) - exp(-10 * t))


@problem([3, -1, 0, 1], 0)
def powell_singular(x):
    a, b, c, d = x.view(-1, 4).T
    return cat([a + 10 * b, 5**0.5 * (c - d), (b - 2 * c) ** 2, 10**0.5 * (a - d) ** 2])


@problem([-3, -1, -3, -1], 0)
def wood(x):
    a, b, c, d = x
    return stack([10 * (b - a * a), 1 - a, 90**0.5 * (d - c * c), 1 - c, 10**0.5 * (b + d - 2), (b - d) / 10**0.5])


@problem([0.25, 0.39, 0.415, 0.39], 3.07505e-4)
def kowalik_osborne(x):
    y = data("1957 1947 1735 1600 844 627 456 342 323 235 246", 1e-4)
    u = data("4 2 1 .5 .25 .167 .125 .1 .0833 .0714 .0625")
    return y - x[0] * (u * u + u * x[1]) / (u * u + u * x[2] + x[3])


@problem([25, 5, -5, -1], 85822.2)
def brown_dennis(x):
    t = upto(20) / 5
    return (x[0] + t * x[1] - exp(t)) ** 2 + (x[2] + x[3] * sin(t) - cos(t)) ** 2


@problem([0.5, 1.5, -1, 0.01, 0.02], 5.46489e-5)
def osborne_1(x):
    y = data(
        "844 908 932 936 925 908 881 850 818 784 751 718 685 658 628 603 580 558 538 522 506 490 478 467 457 448 438 "
        "431 424 420 414 411 406",
        1e-3,
    )
    t = 10 * (upto(33) - 1)
    return y - x[0] - x[1] * exp(-t * x[3]) - x[2] * exp(-t * x[4])


@problem([1, 2, 1, 1, 1, 1], 0, 5.65565e-3)
def biggs(x):
    t = upto(13) / 10
    y = exp(-t) - 5 * exp(-10 * t) + 3 * exp(-4 * t)
    return x[2] * exp(-t * x[0]) - x[3] * exp(-t * x[1]) + x[5] * exp(-t * x[4]) - y


@problem([1.3, 0.65, 0.65, 0.7, 0.6, 3, 5, 7, 2, 4.5, 5.5], 4.01377e-2)
def osborne_2(x):
    y = data(
        "1366 1191 1112 1013 991 885 831 847 786 725 746 679 608 655 616 606 602 626 651 724 649 649 694 644 624 661 "
        "612 558 533 495 500 423 395 375 372 391 396 405 428 429 523 562 607 653 672 708 633 668 645 632 591 559 597 "
        "625 739 710 729 720 636 581 428 292 162 98 54",
        1e-3,
    )
    t = (upto(65) - 1) / 10
    return y - x[0] * exp(-t * x[4]) - (x[1:4] * exp(-((t[:, None] - x[8:]) ** 2) * x[5:8])).sum(1)


@problem([0] * 9, 1.39976e-6)
def watson(x):
    powers = (upto(29)[:, None] / 29) ** (upto(9) - 1)
    return cat([powers[:, :-1] @ (upto(8) * x[1:]) - (powers @ x) ** 2 - 1, stack([x[0], x[1] - x[0] ** 2 - 1])])


PROBLEMS["extended_rosenbrock"] = Problem(rosenbrock, [-1.2, 1] * 5, (0,))
PROBLEMS["extended_powell"] = Problem(powell_singular, [3, -1, 0, 1] * 3, (0,))


@problem(upto(10).tolist(), 7.08765e-5)
def penalty_1(x):
    return cat([1e-5**0.5 * (x - 1), x.square().sum(0, True) - 0.25])


@problem([0.5] * 10, 2.93660e-4)
def penalty_2(x):
    e, y = exp(x / 10), exp(upto(10) / 10)
    small = cat([e[1:] + e[:-1] - y[1:] - y[:-1], e[1:] - math.exp(-0.1)])
    return cat([x[:1] - 0.2, 1e-5**0.5 * small, (upto(10).flip(0) * x * x).sum(0, True) - 1])


@problem((1 - upto(10) / 10).tolist(), 0)
def variably_dimensioned(x):
    total = (upto(10) * (x - 1)).sum(0, True)
    return cat([x - 1, total, total**2])


# The paper gives only the global minimum. SciPy's BFGS ends at the second too.
@problem([0.1] * 10, 0, 2.79506e-5)
def trigonometric(x):
    return 10 - cos(x).sum() + upto(10) * (1 - cos(x)) - sin(x)


@problem([0.5] * 10, 0, 1)
def brown_almost_linear(x):
    return cat([x[:-1] + x.sum() - 11, x.prod(0, True) - 1])


GRID = upto(10) / 11


@problem((GRID * (GRID - 1)).tolist(), 0)
def boundary_value(x):
    return -pad(x, (1, 1)).diff(n=2) + (x + GRID + 1) ** 3 / 242


@problem((GRID * (GRID - 1)).tolist(), 0)
def integral_equation(x):
    green = torch.minimum(GRID, GRID[:, None]) * (1 - torch.maximum(GRID, GRID[:, None]))
    return x + green @ (x + GRID + 1) ** 3 / 22


@problem([-1] * 10, 0)
def broyden_tridiagonal(x):
    return (3 - 2 * x) * x - pad(x, (1, -1)) - 2 * pad(x, (-1, 1)) + 1


@problem([-1] * 10, 0)
def broyden_banded(x):
    band = torch.ones(10, 10).tril(1).triu(-5).double() - torch.eye(10)
    return x * (2 + 5 * x * x) + 1 - band @ (x * (1 + x))


@problem([1] * 10, 10)
def linear_full_rank(x):
    return pad(x, (0, 10)) - x.sum() / 10 - 1


@problem([1] * 10, 20 * 19 / (2 * 41))
def linear_rank_1(x):
    return upto(20) * (upto(10) @ x) - 1


@problem([1] * 10, (400 + 60 - 6) / (2 * 37))
def linear_rank_1_with_zeros(x):
    return pad(upto(18), (1, 1)) * (upto(9)[1:] @ x[1:-1]) - 1


@problem((upto(8) / 9).tolist(), 3.51687e-3)
def chebyquad(x):
    terms = [torch.ones_like(x), 2 * x - 1]
    while len(terms) <= 8:
        terms.append(2 * terms[1] * terms[-1] - terms[-2])
    return stack(terms[1:]).mean(1) + torch.where(upto(8) % 2 == 0, 1 / (upto(8) ** 2 - 1), 0)


def is_minimum(name, value):
    """Whether `value` is one of the published minima, to their six figures."""
    return any(abs(value - least) <= 1e-5 * least + 1e-12 for least in PROBLEMS[name].minima)
