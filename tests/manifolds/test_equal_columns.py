"""LAPACK can fail on a matrix of equal columns, which is a natural start."""

import pytest
import torch

import mcnn_bridge as mcnn
from tests.support import close


@pytest.mark.parametrize("retraction", ["polar", "qr"])
def test_a_matrix_of_ones_projects_to_a_point(retraction, dtype):
    for shape in [(20, 8), (20, 12), (20, 20), (36, 12), (40, 33), (128, 12), (600, 12), (90, 60)]:
        x = mcnn.ComplexStiefel(retraction).projx(torch.ones(2, *shape, dtype=dtype))
        close(x.mH @ x - torch.eye(shape[1]), 0)


@pytest.mark.parametrize("fill", [0, 1])
@pytest.mark.parametrize(
    "manifold",
    [
        mcnn.ComplexStiefel(),
        mcnn.ComplexStiefel("qr"),
        mcnn.SpecialUnitary(),
        mcnn.SymmetricUnitary(),
        mcnn.HermitianPositiveDefinite(),
        mcnn.UnitDeterminant(),
    ],
    ids=repr,
)
def test_the_gradient_of_its_projection_is_moderate(manifold, fill, dtype):
    x = torch.full((3, 3), fill, dtype=dtype, requires_grad=True)
    y = manifold.projx(x)
    assert manifold.check_point_on_manifold(y)
    assert torch.autograd.grad(y, x, torch.randn_like(y))[0].abs().max() < 1000


@pytest.mark.parametrize("rows", [1000, 20_000])
def test_a_tall_one_passes_the_check_once_projected(rows):
    manifold = mcnn.ComplexStiefel()
    point = manifold.projx(torch.ones(rows, 3, dtype=torch.complex64))
    assert manifold.check_point_on_manifold(point) and not manifold.check_point_on_manifold(1.0002 * point)
