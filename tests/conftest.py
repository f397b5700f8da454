import gc

import numpy as np
import pytest
import threadpoolctl
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
# The tensors are small, and the workers share the cores.
torch.set_num_threads(1)


def pytest_collection_finish():
    threadpoolctl.threadpool_limits(1, "blas")
    # Each full collection of garbage would walk through all the modules and test items again.
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def seed():
    # torch.manual_seed also takes a stack trace for each kind of device, which would add up to five seconds.
    torch.default_generator.manual_seed(0)
    if torch.cuda.is_available():
        torch.cuda.manual_seed_all(0)
    # pymanopt and geoopt's RHMC draw from NumPy's global state.
    np.random.seed(0)


@pytest.fixture(autouse=True, params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    """Every test runs on each device that exists: tensors are created there unless a test says otherwise."""
    if request.param == "cpu":
        yield torch.device("cpu")
    elif request.node.get_closest_marker("cpu_only"):
        pytest.skip("the test is about the CPU, or starts its own processes")
    else:
        with torch.device(request.param) as chosen:
            yield chosen


@pytest.fixture(params=["own branches", "device branches"])
def branches(request, monkeypatch, device):
    """The suite's core runs once more with what the code does off the CPU, so that no GPU is needed to reach it."""
    if request.param == "device branches":
        if device.type != "cpu":
            pytest.skip("these are the device's own")
        monkeypatch.setattr(torch.Tensor, "is_cpu", False)


@pytest.fixture(params=[torch.complex64, torch.complex128], ids=["complex64", "complex128"])
def dtype(request):
    return request.param
