"""Each compiled kernel equals its definition in torch, and works wherever the package may be run."""

import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import geoopt
import numpy as np
import pytest
import torch

import mcnn_bridge as mcnn
from mcnn_bridge import _kernels
from mcnn_bridge.manifolds import Product, real_forms
from mcnn_bridge.solvers import Space, kernels
from mcnn_bridge.solvers.pairs import Pairs
from tests.support import C128, OPTIMIZERS, ROOT, array, close, energy, normal, orthonormality_error, plain, svd_polar

pytestmark = pytest.mark.cpu_only
CIRCLE, STIEFEL = mcnn.ComplexCircle(2), mcnn.ComplexStiefel()
GEOMETRIES = [CIRCLE, mcnn.ComplexSphere(1, 3), mcnn.ComplexSphere(), STIEFEL, mcnn.ComplexGrassmann()]
every_geometry = pytest.mark.parametrize("manifold", [*GEOMETRIES, mcnn.ComplexEuclid()], ids=repr)


@pytest.fixture(autouse=True)
def definitions(monkeypatch):
    """Without its shortcuts, a manifold's operation is the definition in torch."""
    for kind in (*map(type, GEOMETRIES), mcnn.ComplexEuclid):
        monkeypatch.setattr(kind, "_shortcuts", {})


def twins(*tensors):
    return [array(each).copy() for each in tensors]


@every_geometry
@pytest.mark.parametrize("shape", [(5, 3), (3, 5), (4, 4), (7, 1), (20, 9)], ids=str)
@pytest.mark.parametrize("length", [0, 1e-5, 1e-2, 0.3, 4])
def test_a_geometry_s_kernel(manifold, shape, length, dtype):
    x, w = plain(manifold.random(37, *shape, dtype=dtype)), normal(37, *shape, dtype=dtype)
    assert manifold.cpu_kernel(shape) is not None
    space, u = Space(Product([manifold], [x], 1), True, x), length * manifold.proju(x, w)
    point = space.pack([x])
    close(space.unpack(space.gradient(point, space.pack([w])))[0], manifold.proju(x, w))
    close(space.unpack(space.retract(point, space.pack([u])))[0], manifold.retr(x, u))
    if (expected := manifold.entry_curvature(x, w)) is not None:
        close(space.unpack(space.entry_curvature(point, space.pack([w])))[0], expected * (1 + 1j))


@pytest.mark.parametrize("manifold", [real_forms.RealStiefel(), real_forms.RealGrassmann()], ids=repr)
@pytest.mark.parametrize("shape", [(5, 3), (3, 5), (4, 4)], ids=str)
def test_a_real_geometry_s_kernel(manifold, shape, dtype):
    x, w = plain(manifold.random(7, *shape, dtype=dtype)), normal(7, *shape, dtype=dtype).real.contiguous()
    kernel = manifold.cpu_kernel(shape)
    close(kernel.project(array(x), array(w)), u := manifold.proju(x, w))
    close(kernel.retract(array(x), array(u)), manifold.retr(x, u))


def test_a_product_s_kernels(dtype):
    manifolds = [mcnn.manifolds.adapt(each) for each in (geoopt.Sphere(), CIRCLE, STIEFEL, STIEFEL)]
    points = [plain(m.random(6, 3, 3, dtype=dtype)) for m in manifolds]
    product = Product(manifolds, points, 1)
    x, space = product.stack(points), Space(product, True, points[0])
    u = product.proju(x, w := [torch.randn_like(each) for each in x])
    close(space.project(space.pack(x), space.pack(w)), space.pack(u))
    moved = [m.retr(*each) for m, *each in zip(product.manifolds, x, u, strict=True)]
    close(space.retract(space.pack(x), space.pack(u)), space.pack(moved))


@pytest.mark.parametrize("length", [30, 1e3, 1e6, 1e30])
def test_a_step_of_rank_one_and_any_length_gives_the_polar_factor(length):
    x = plain(STIEFEL.random(2, 6, 3, dtype=C128))
    u = mcnn.ComplexGrassmann().proju(x, normal(2, 6, 1) @ normal(2, 1, 3)) * torch.tensor([length, 0.1])[:, None, None]
    STIEFEL.step_(moved := x.clone(), u, 1.0)
    assert orthonormality_error(moved) < 1e-14
    close(moved, svd_polar(x + u), max(1e-13, 1e-14 * length))


@pytest.mark.parametrize("retraction", ["polar", "qr"])
@pytest.mark.parametrize("shape", [(6, 3), (3, 6), (4, 4)], ids=str)
def test_off_the_cpu_a_solver_s_retraction_needs_no_decomposition(retraction, shape, dtype, monkeypatch):
    manifold = mcnn.ComplexStiefel(retraction)
    x = plain(manifold.random(9, *shape, dtype=dtype))
    u = manifold.proju(x, normal(9, *shape, dtype=dtype)) / 1000
    expected = manifold.retr(x, u)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    close(manifold.retract(x, u), expected)
    for length in (1e3, 1e5, 1e20):
        assert orthonormality_error(manifold.retract(x, u * length)) < 20 * torch.finfo(dtype).eps


@every_geometry
@pytest.mark.parametrize("kind", OPTIMIZERS)
@pytest.mark.parametrize("layout", [torch.clone, lambda x: x.mT.contiguous().mT], ids=["rows", "columns"])
def test_an_optimizer_s_kernels(kind, manifold, layout, dtype, monkeypatch):
    start, grads = plain(manifold.random(2, 5, 3, dtype=dtype)), normal(4, 2, 5, 3, dtype=dtype)

    def trained():
        x = mcnn.ManifoldParameter(layout(start), manifold=manifold)
        optimizer = kind([x], lr=0.05, **{"momentum": 0.5} if kind is mcnn.ManifoldSGD else {})
        for x.grad in map(layout, grads):
            optimizer.step()
        return [x, *optimizer.state[x].values()]

    found = trained()
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    for ours, expected in zip(found, trained(), strict=True):
        close(ours, expected)


@pytest.mark.parametrize("manifold", GEOMETRIES, ids=repr)
def test_autograd_knows_that_a_kernel_has_moved_a_weight(manifold):
    x = mcnn.ManifoldParameter(manifold.random(4, 2), manifold=manifold)
    loss, x.grad = (x * x).real.sum(), torch.ones_like(x)
    mcnn.ManifoldSGD([x]).step()
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()


@pytest.mark.parametrize("kind", [mcnn.ManifoldRMSprop, mcnn.ManifoldAdam, mcnn.ManifoldAdagrad])
def test_a_state_of_another_shape_never_reaches_a_kernel(kind):
    small, large = (mcnn.ManifoldParameter(CIRCLE.random(size), manifold=CIRCLE) for size in (3, 500))
    small.grad, large.grad = torch.ones_like(small), torch.ones_like(large)
    (first := kind([small])).step()
    (second := kind([large])).load_state_dict(first.state_dict())
    with pytest.raises(RuntimeError, match="size"):
        second.step()


def test_the_solver_s_passes(dtype):
    rows = [torch.rand(5, 14, dtype=dtype.to_real()) + 0.5 for _ in range(8)]
    value, model, column = rows[0][:, 0], rows[1][:, :3], rows[2][:, :1].clone()
    chosen, signed = column > column.median(), rows[3] - 1
    for function, arguments, numbers in [
        (kernels.measure, [value, *rows, model], []),
        (kernels.select, [chosen, *rows[:2]], []),
        (kernels.zero_unless, [chosen, rows[0]], []),
        (kernels.stiffened, [rows[0], signed], [0.5]),
        (kernels.shorten, [rows[0] * column, rows[1], rows[2]], [4.0]),
        (kernels.next_step, [chosen, *rows[:2], column], []),
    ]:
        close(function(*twins(*arguments), *numbers), function(*arguments, *numbers), 1e-6)


@pytest.mark.parametrize("form", [kernels.Diagonal, lambda diagonal: lambda row: row * diagonal])
def test_the_two_loops(form, dtype):
    before, diagonal, curvatures = torch.rand(3, 5, 14, dtype=dtype.to_real()) + 0.5
    defined, compiled = Pairs.empty(before.repeat(2, 1), 3), Pairs.empty(array(before.repeat(2, 1)), 3)
    slots = np.array([6, 0, 2, 3, 5])
    for number in range(12):
        s, moved = torch.randn_like(before), torch.rand(5, 1) > 0.2
        rows = [moved, s, before, before + s * curvatures * torch.where(torch.rand(5, 1) > 0.2, 1, -1)]
        found = compiled.turn(compiled.slots(slots), *twins(*rows), form(array(diagonal)))
        close(found[array(moved[:, 0])], defined.turn(defined.slots(slots), *rows, form(diagonal))[moved[:, 0]])
        for pairs in (defined, compiled) if number in (2, 6) else ():
            kept = array(pairs.steps[pairs.places(pairs.slots(slots))])
            pairs.grow(slots[: number - 1], number + 2)
            close(pairs.steps[pairs.places(pairs.slots(slots))][:, -kept.shape[1] :], kept)
    close(compiled.rings, defined.rings)
    assert compiled.sizes.tolist() == [8, 3, 8, 8, 3, 8, 8, 3, 3, 3]


def nearest_frame(seed):
    target = torch.randn(5, 2, dtype=C128, generator=torch.Generator().manual_seed(int(seed)))
    result = mcnn.minimize(lambda x: energy(x - target), torch.eye(5, 2, dtype=C128), STIEFEL)
    return np.abs(array(result.x) - svd_polar(target)).max()


def test_kernels_run_in_threads():
    with ThreadPoolExecutor(4) as pool:
        assert max(pool.map(nearest_frame, range(12))) < 1e-7


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_kernels_run_in_forked_workers():
    nearest_frame(0)
    options = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 100}
    assert max(torch.utils.data.DataLoader(range(4), batch_size=None, collate_fn=nearest_frame, **options)) < 1e-7


@pytest.mark.parametrize("has_home", [True, False])
def test_an_installation_that_cannot_be_written_to(tmp_path, has_home):
    # A file in the place of each folder stops even root.
    package = shutil.copytree(ROOT / "mcnn_bridge", tmp_path / "mcnn_bridge", ignore=shutil.ignore_patterns("__pyc*"))
    for path in [package, *(each for each in package.rglob("*") if each.is_dir())]:
        (path / "__pycache__").touch()
    (tmp_path / "home").mkdir() if has_home else (tmp_path / "home").touch()
    program = (
        "import sys, torch, mcnn_bridge as m\n"
        f"assert 'numba' not in sys.modules and m.__file__.startswith({str(tmp_path)!r})\n"
        "x = m.ManifoldParameter(m.ComplexCircle().origin(1))\n"
        "x.grad = -1j * x.detach(); m.ManifoldSGD([x], lr=1).step(); assert abs(x.angle() - torch.pi / 4) < 1e-6"
    )
    environment = {key: value for key, value in os.environ.items() if key not in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")}
    subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment | {"HOME": str(tmp_path / "home")}, check=True
    )
    assert bool(list(tmp_path.rglob("*.nbc"))) == has_home


@pytest.mark.parametrize("name", ["arcs", "definite", "subspaces"])
def test_another_process_would_find_each_made_kernel_in_the_cache(name):
    """numba's key holds a pickle of the closure, which differs in each process unless it only refers to names."""
    functions = [each.py_func for each in vars(getattr(_kernels, name)).values() if hasattr(each, "py_func")]
    closures = [[cell.cell_contents for cell in each.__closure__] for each in functions if each.__closure__]
    assert closures and pickle.loads(pickle.dumps(closures)) == closures
