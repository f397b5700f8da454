"""Over conditioning, scale, offset, symmetry and precision, a success is never noticeably above the closed form."""

from typing import NamedTuple

import geoopt
import pytest
import torch

import mcnn_bridge as mcnn
from tests.support import C64, C128, array

COUNT = 420


class Family(NamedTuple):
    cost: object
    x0: torch.Tensor
    manifold: object
    args: tuple
    #: In double precision, from the data as they were rounded.
    least: torch.Tensor
    #: How the cost varies along the softest direction, and its rounding in units of eps.
    soft: torch.Tensor
    rounding: torch.Tensor
    condition: torch.Tensor


def power(z):
    return (z.conj() * z).real.flatten(1).sum(1)


def uniform(low, high):
    return low + (high - low) * torch.rand(COUNT, dtype=torch.float64)


def spectra(n):
    """From 1 to the condition number: evenly on a log scale, with one soft value, or with one stiff one."""
    condition = 10 ** uniform(0, 12)
    shapes = torch.stack([torch.linspace(0, 1, n), (torch.arange(n) > 0) * 1.0, (torch.arange(n) == n - 1) * 1.0])
    return condition[:, None] ** shapes[torch.arange(COUNT) % 3], condition


def unitary(n):
    return mcnn.ComplexStiefel().random(COUNT, n, n, dtype=C128).data


def wide(*tensors):
    return [each.to(C128 if each.is_complex() else torch.float64) for each in tensors]


def least_squares(dtype, n):
    """An exact fit, with the unknown in any unit."""
    (values, condition), unit = spectra(n), 10 ** uniform(-4, 4)[:, None, None]
    a = (values.sqrt()[..., None] * unitary(n) / unit).to(dtype)
    truth = (torch.randn(COUNT, n, 1, dtype=C128) * unit).to(dtype)
    rounding = torch.finfo(dtype).eps * n * condition
    cost, ones = lambda x, a, truth: power(a @ (x - truth)), torch.ones_like(condition)
    return Family(cost, 0 * truth, mcnn.ComplexEuclid(), (a, truth), 0 * ones, ones, rounding, condition)


def penalty(dtype, n):
    """The largest gain with a null towards g, which leaves a global phase free."""
    condition = (10 ** uniform(0, 12)).to(dtype.to_real())
    g, h = mcnn.ComplexSphere(ndim=1).random(2, COUNT, n, dtype=dtype).data
    weight, g2, h2 = wide(condition, g, h)
    # The least eigenvalue within the span of g and h, without cancellation.
    trace, product = (
        weight * power(g2) - power(h2),
        weight * (power(g2) * power(h2) - (g2.conj() * h2).sum(1).abs() ** 2),
    )
    least = -2 * product / (trace + (trace**2 + 4 * product).sqrt())

    def cost(x, weight, g, h):
        return weight * power((g * x).sum(1, True)) - power((h * x).sum(1, True))

    rounding = 1 + torch.finfo(dtype).eps * weight
    return Family(
        cost, torch.ones_like(g), mcnn.ComplexSphere(ndim=1), (condition, g, h), least, -least, rounding, weight
    )


def subspace(dtype, n):
    """The two least eigenvectors, in any basis, of a matrix whose gap is small against its largest eigenvalue."""
    values, condition = spectra(n - 2)
    root = (torch.nn.functional.pad(values, (2, 0)).sqrt()[..., None] * unitary(n)).to(dtype)
    least = torch.linalg.svdvals(root.to(C128))[:, -2:].square().sum(1)
    x0, rounding = torch.eye(n, 2, dtype=dtype).expand(COUNT, n, 2), torch.finfo(dtype).eps * n * condition
    return Family(
        lambda x, a: power(a @ x), x0, mcnn.ComplexStiefel(), (root,), least, values[:, 0], rounding, condition
    )


def procrustes(dtype, n):
    """Real data and the identity as start: half of these end on a saddle unless the symmetry is broken."""
    target = torch.randn(COUNT, n, n).to(dtype)
    values = torch.linalg.svdvals(target.to(C128))
    x0, least = torch.eye(n, dtype=dtype).expand(COUNT, n, n), (values - 1).square().sum(1)
    cost = lambda x, target: power(x - target)  # noqa: E731
    return Family(
        cost, x0, mcnn.ComplexStiefel(), (target,), least, values[:, -1], least + n, values[:, 0] / values[:, -1]
    )


def expanded(dtype, n):
    """xᵀAx − 2bᵀx on real numbers, whose value rounds as its largest terms do."""
    (values, condition), basis = spectra(n), torch.linalg.qr(torch.randn(COUNT, n, n, dtype=torch.float64)).Q
    # Single precision cannot hold a matrix that is more ill-conditioned.
    values = values.clamp(max=0.01 / torch.finfo(dtype).eps)
    a = (basis * values[:, None] @ basis.mT).to(dtype.to_real())
    b = (a := (a + a.mT) / 2) @ torch.randn(COUNT, n, 1).to(a.dtype)
    least = -(b.double() * torch.linalg.solve(*wide(a, b))).sum((1, 2))
    cost = lambda x, a, b: (x * (a @ x - 2 * b)).sum((1, 2))  # noqa: E731
    return Family(cost, 0 * b, geoopt.Euclidean(), (a, b), least, values[:, 0], n * values[:, -1], condition)


FAMILIES = [(least_squares, 2), (least_squares, 8), (penalty, 12), (subspace, 6), (procrustes, 4), (expanded, 6)]


def outcome(build, n, dtype, method):
    """For each problem: whether it succeeded, whether it is noticeably above the minimum, and its condition."""
    family = build(dtype, n)
    scale = (10 ** uniform(-8, 8)).to(dtype.to_real())
    offset = (family.soft * 10 ** uniform(-2, 3) * (torch.arange(COUNT) % 2)).to(scale.dtype)

    def cost(x, scale, offset, *args):
        return scale * (family.cost(x, *args) + offset)

    # In single precision, many are beyond reach, and would only use up their steps.
    steps = 2000 if dtype == C128 else 300
    result = mcnn.minimize(
        cost, family.x0, family.manifold, args=(scale, offset, *family.args), method=method, max_iter=steps
    )
    point = family.manifold.projx(*wide(result.x))
    gap = family.cost(point, *wide(*family.args)) - family.least
    share = 1e-2 if dtype == C64 else 1e-4
    noticeable = torch.maximum(share * family.soft, 1e4 * torch.finfo(dtype).eps * (family.rounding + offset))
    return map(array, (result.success, gap > noticeable, family.condition))


@pytest.mark.parametrize("method", ["lbfgs", "trust-regions"])
@pytest.mark.parametrize(("build", "n"), FAMILIES, ids=lambda each: getattr(each, "__name__", each))
@pytest.mark.sweep
def test_ten_thousand_problems(build, n, dtype, method):
    success, above, condition = outcome(build, n, dtype, method)
    assert not (success & above).any(), condition[success & above]
    assert success[condition <= (1e6 if dtype == C128 else 1e3)].mean() >= 0.99
