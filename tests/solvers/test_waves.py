"""A large batch goes in waves, on two threads where that is safe, and in bounded memory."""

import contextlib
import io
import sqlite3
import threading
import tracemalloc

import numpy as np
import pytest
import threadpoolctl
import torch
from torch.utils.checkpoint import checkpoint

import mcnn_bridge as mcnn
from mcnn_bridge.solvers import batch, objective
from tests.support import close, normal

pytestmark = pytest.mark.cpu_only
CIRCLE, THREADS = mcnn.ComplexCircle(), set()


@pytest.fixture(autouse=True)
def two_threads_and_small_waves(monkeypatch):
    monkeypatch.setattr(batch, "_WAVE_BYTES", 100_000)
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)


def gain(x, paths):
    return -(3 + (paths * x).sum(-1)).abs().square()


@pytest.fixture(autouse=True)
def backward_threads(monkeypatch):
    gradients = objective.gradients
    monkeypatch.setattr(objective, "gradients", lambda *args: THREADS.add(threading.get_ident()) or gradients(*args))
    THREADS.clear()


def lanes(cost, **options):
    """Check the closed form, and return how many other threads ran backward passes."""
    paths = normal(100, 8)
    result = mcnn.minimize(cost, normal(100, 8), CIRCLE, args=(paths,), **options)
    assert result.success.all() and (result.history[-1] == result.fun).all()
    close(result.x, paths.conj().sgn(), 1e-6)
    return len(THREADS - {threading.get_ident()})


@pytest.mark.parametrize("options", [{}, {"starts": 3}, {"method": "trust-regions"}], ids=str)
def test_two_lanes_call_the_cost_on_the_caller_s_thread(options):
    with contextlib.closing(sqlite3.connect(":memory:")) as only_here:
        assert lanes(lambda x, paths: only_here.execute("select 1") and gain(x, paths), **options) == 2


class Buffered(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, change):
        return change


BUFFER = torch.empty(100, 8, dtype=torch.complex128, device="cpu")
ARRAY = np.empty((100, 8), complex)
SHARING = {
    "copy_": lambda x, paths: gain(x, BUFFER[: len(x)].copy_(paths)),
    "out": lambda x, paths: gain(x, torch.mul(paths, 1, out=BUFFER[: len(x)])),
    "NumPy": lambda x, paths: np.copyto(BUFFER.numpy()[: len(x)], paths) or gain(x, BUFFER[: len(x)]),
    "list": lambda x, paths: np.copyto(ARRAY[: len(x)], paths.tolist()) or gain(x, torch.from_numpy(ARRAY[: len(x)])),
    "hook": lambda x, paths: x.register_hook(lambda change: change) and gain(x, paths),
    "own backward": lambda x, paths: gain(Buffered.apply(x), paths),
    "checkpoint": lambda x, paths: checkpoint(gain, x, paths, use_reentrant=False),
}


@pytest.mark.parametrize("kind", SHARING)
def test_a_cost_whose_backward_pass_may_share_memory_gets_one_lane(kind):
    assert lanes(SHARING[kind]) == 0


def test_a_cost_that_writes_only_into_its_own_tensors_gets_two():
    assert lanes(lambda x, paths: gain(x, paths.clone().mul_(1))) == 2


def test_one_thread_means_one_lane():
    torch.set_num_threads(1)
    assert lanes(gain) == 0


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_error_in_a_lane_is_raised_and_leaves_the_settings_as_they_were(error):
    def settings():
        found = []
        (other := threading.Thread(target=lambda: found.append(torch.get_num_threads()))).start()
        other.join()
        return found, torch.get_num_threads(), threading.active_count(), threadpoolctl.threadpool_info()

    def cost(x, a):
        calls.append(1)
        if len(calls) == 22:
            raise error
        return -(a @ x).abs().square().sum((1, 2))

    calls, before = [], settings()
    with pytest.raises(error):
        mcnn.minimize(cost, normal(24, 48, 1), CIRCLE, args=(normal(24, 48, 48),))
    assert settings() == before and len(calls) == 22


def test_the_bar_counts_each_problem_once(monkeypatch):
    monkeypatch.setattr("sys.stderr", shown := io.StringIO())
    lanes(gain, progress=True)
    assert " 100/100 " in shown.getvalue().split("\r")[-1]


def test_the_solver_s_memory_is_a_wave_s_and_the_history(monkeypatch):
    monkeypatch.setattr(batch, "_WAVE_BYTES", 8 << 20)
    torch.set_num_threads(1)

    def peak(count):
        paths, x0 = normal(count, 64), normal(count, 64)
        tracemalloc.start()
        mcnn.minimize(gain, x0, CIRCLE, args=(paths,), max_iter=5)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(10)
    # A problem's rows take 30 kB.
    assert peak(9000) - peak(1800) < 7200 * 300
