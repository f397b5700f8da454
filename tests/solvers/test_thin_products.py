"""What stands in for torch's product equals it, to every order, and only where it is the faster."""

import operator

import numpy as np
import pytest
import threadpoolctl
import torch
from torch.utils.checkpoint import checkpoint

import mcnn_bridge as mcnn
from mcnn_bridge.solvers import thin_products
from mcnn_bridge.solvers.thin_products import ThinProducts
from tests.support import C64, C128, close, energy, normal

pytestmark = pytest.mark.cpu_only
VIEWS = {
    "plain": lambda x: x,
    "conjugate": torch.conj,
    "by columns": lambda x: x.mH.contiguous().mH if x.dim() > 1 else x,
    "sliced": lambda x: torch.cat([x, x], -1)[..., : x.shape[-1]],
    "strided": lambda x: torch.stack([x, x], -1)[..., 0],
}
SHAPES = [((3, 4), (4,)), ((4,), (4, 3)), ((3, 4), (4, 2)), ((2, 1, 4), (2, 4, 3)), ((2, 2, 5, 3), (2, 2, 3, 1))]


@pytest.fixture
def any_size(monkeypatch):
    monkeypatch.setattr(thin_products, "_LEAST_WORK", 1)


def is_substituted(result):
    node = result.grad_fn
    while node.name().startswith(("Clone", "Select")):
        node = node.next_functions[0][0]
    return node.name() == "ThinProductBackward"


def substituted(a, b, multiply=operator.matmul):
    with ThinProducts():
        return multiply(a, b)


@pytest.mark.parametrize("shapes", SHAPES, ids=str)
@pytest.mark.parametrize("left", VIEWS)
@pytest.mark.parametrize("right", ["plain", "conjugate", "by columns"])
def test_three_orders_of_derivatives_are_torch_s(shapes, left, right, dtype, any_size):
    leaves = [(normal(*shape, dtype=dtype) / 3).requires_grad_() for shape in shapes]

    def orders(multiply):
        found = [result := multiply(VIEWS[left](leaves[0]), VIEWS[right](leaves[1]))]
        value = (result * result.conj() * result).real.sum()
        for last in (False, False, True):
            found += (gradients := torch.autograd.grad(value, leaves, create_graph=not last))
            value = sum((each * each.conj() + each).real.sum() for each in gradients) / 10
        return found

    ours = orders(substituted)
    assert is_substituted(ours[0]) == (left != "strided")
    for found, expected in zip(ours, orders(torch.matmul), strict=True):
        close(found / expected.abs().max(), expected / expected.abs().max())


@pytest.mark.parametrize(
    ("equation", "left", "right", "expected"),
    [
        ("bij,bj->bi", (2, 3, 4), (2, 4), True),
        ("...ij, ...jk -> ...ki", (2, 5, 3, 3), (2, 5, 3, 3), True),
        ("bj,bji->ib", (3, 3), (3, 3, 3), True),
        ("ibj,kbj->bki", (3, 3, 3), (3, 3, 3), True),
        ("...ij,...j->...i", (2, 3, 4), (4,), False),
        ("bij,bj->bi", (2, 3, 4), (2, 1), False),
        ("bij,bj->b", (2, 3, 4), (2, 4), False),
        ("bii,bi->bi", (2, 3, 3), (2, 3), False),
        ("ij,jk", (3, 4), (4, 2), False),
    ],
)
def test_einsum(equation, left, right, expected, any_size, monkeypatch):
    leaves, calls, multiply = [normal(*shape).requires_grad_() for shape in (left, right)], [], np.matmul
    monkeypatch.setattr(np, "matmul", lambda *factors, out: calls.append(1) or multiply(*factors, out=out))
    with ThinProducts():
        found = torch.einsum(equation, *leaves)
    close(found, wanted := torch.einsum(equation, *leaves))
    assert bool(calls) == expected
    for pair in zip(*(torch.autograd.grad(energy(each), leaves) for each in (found, wanted)), strict=True):
        close(*pair)


def test_a_checkpoint_recomputes_what_it_saved(any_size):
    a, b = normal(2, 3, 3).requires_grad_(), normal(2, 3, 3).requires_grad_()
    with ThinProducts():
        value = energy(checkpoint(torch.matmul, a, b, use_reentrant=False))
    close(torch.autograd.grad(value, a)[0], 2 * a @ b @ b.mH)


def test_a_result_can_be_used_as_torch_s_can(any_size):
    a, x, batch = normal(3, 3), normal(3).requires_grad_(), normal(2, 3, 3)
    with ThinProducts():
        with torch.no_grad():
            product = a @ x
        found = [product.mul_(x), (x @ a).detach_(), torch.einsum("bij,bjk->bki", batch, batch).view(2, -1)]
    for pair in zip(found, [a @ x * x, x @ a, (batch @ batch).mT.reshape(2, -1)], strict=True):
        close(*pair)


def test_batched_and_forward_derivatives_and_torch_func(any_size):
    a, b = normal(2, 3, 4).requires_grad_(), normal(2, 4, 1).requires_grad_()
    options = {"check_batched_grad": True, "check_forward_ad": True}
    assert torch.autograd.gradcheck(substituted, (a, b), **options)
    close(torch.func.grad(lambda b: energy(substituted(a, b)))(b), 2 * a.mH @ a @ b)
    close(torch.func.vmap(substituted)(a, b), a @ b)


@pytest.mark.parametrize(
    ("left", "right", "dtype", "expected"),
    [
        ((600, 600), (600,), C64, True),
        ((100, 32, 16), (100, 16, 8), C128, True),
        ((100, 32, 16), (100, 16, 8), C64, False),
        ((16, 16), (16,), C128, False),
        ((100, 100), (100, 100), C128, False),
        ((600, 600), (600,), torch.float64, False),
        ((40, 40), (100, 40, 1), C128, False),
    ],
)
def test_it_steps_aside_where_torch_is_as_fast(left, right, dtype, expected):
    product = substituted(normal(*left, dtype=dtype), normal(*right, dtype=dtype).requires_grad_())
    assert is_substituted(product) == expected


@pytest.mark.parametrize(
    ("multiply", "a", "b"),
    [
        (torch.matmul, (3, 4), (5, 1)),
        (torch.mm, (2, 3, 4), (2, 4, 1)),
        (torch.bmm, (3, 4), (4, 1)),
        (torch.mv, (3, 4), (4, 1)),
    ],
)
def test_torch_s_errors_stand(multiply, a, b, any_size):
    with pytest.raises(RuntimeError, match=r"must be|cannot be|expected|Expected"):
        substituted(normal(*a), normal(*b), multiply)


@pytest.mark.parametrize("method", ["lbfgs", "trust-regions"])
@pytest.mark.parametrize("batch", [(), (30,)])
def test_minimize_uses_it(method, batch, monkeypatch):
    a, calls, multiply = normal(*batch, *[60 if batch else 370] * 2), [], np.matmul
    blas = threadpoolctl.ThreadpoolController().select(internal_api="openblas")
    monkeypatch.setattr(np, "matmul", lambda *factors, out: calls.append(blas.info()) or multiply(*factors, out=out))
    result = mcnn.minimize(
        lambda x, a: -(a @ x).abs().square().sum((-2, -1)), a[..., :1], mcnn.ComplexSphere(), args=(a,), method=method
    )
    close(-result.fun, torch.linalg.svdvals(a)[..., 0] ** 2)
    # Not even the first call uses more threads than torch was given.
    assert len(calls) > 40 and all(library["num_threads"] == 1 for each in calls for library in each)


@pytest.mark.parametrize(("threads", "expected"), [(2, 1), (16, 2)])
def test_one_large_problem_holds_blas_to_one_thread_unless_torch_has_many(threads, expected, monkeypatch):
    blas, matrix, seen = threadpoolctl.ThreadpoolController().select(internal_api="openblas"), normal(400, 400), []
    if not blas.info():
        pytest.skip("NumPy has another BLAS")
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)

    def cost(x):
        seen.append(blas.info()[0]["num_threads"])
        return (matrix @ x).abs().square().sum()

    with blas.limit(limits=2):
        mcnn.minimize(cost, normal(400), mcnn.ComplexSphere(ndim=1), max_iter=2)
    assert seen[-1] == expected
