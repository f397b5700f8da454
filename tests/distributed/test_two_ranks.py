import os
import socket
import subprocess
import sys

import pytest
import torch

from tests.distributed import ranks
from tests.support import C128, ROOT, close, examples, orthonormality_error

pytestmark = pytest.mark.cpu_only


def run_two_ranks(script, *arguments, cwd=None):
    """With the environment that torchrun gives them, which itself would take as long to start as they do."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    shared = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path]), "OMP_NUM_THREADS": "1"}
    shared |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2"}
    command = [sys.executable, script, *arguments]
    processes = [subprocess.Popen(command, cwd=cwd, env=shared | {"RANK": n, "LOCAL_RANK": n}) for n in "01"]
    try:
        assert [each.wait(timeout=180) for each in processes] == [0, 0]
    finally:
        for each in processes:
            each.kill()


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    run_two_ranks(ranks.__file__, folder)
    return [torch.load(folder / f"{rank}.pt", weights_only=True) for rank in range(2)]


def test_ranks_hold_the_weights_of_one_process_on_the_joined_batch(findings):
    first, second = (each["weights"] for each in findings)
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, ranks.fit(ranks.build(0), ranks.samples()).state_dict(), rtol=1e-9, atol=1e-9)
    assert orthonormality_error(first["0.weight"].flatten(1)) < 1e-13


def test_batch_norm_averages_the_gradients_of_each_rank_s_own_statistics(findings):
    first, second = (each["normalised"] for each in findings)
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    model = ranks.normalised(0)

    def by_halves(x):
        return torch.cat([model(half) for half in x.chunk(2)])

    by_halves.parameters = model.parameters
    ranks.fit(by_halves, ranks.samples())
    for name in ("0.weight", "1.weight", "1.bias", "2.bias"):
        torch.testing.assert_close(first[name], model.state_dict()[name], rtol=1e-7, atol=1e-7)
    assert first["1.num_batches_tracked"] == 6


@pytest.mark.parametrize("case", range(3), ids=["3 and 5", "1 and 7", "0 and 8"])
def test_synchronised_batch_norm_is_one_process_on_the_joined_batch(findings, case):
    whole, parts = ranks.normalised_together(slice(None)), [each["together"][case] for each in findings]
    close(torch.cat([each["by x"] for each in parts]), whole["by x"], 1e-9)
    for first, second, expected in zip(*(each["gradients"] for each in (*parts, whole)), strict=True):
        close(first + second, expected, 1e-8)
    for each in parts:
        torch.testing.assert_close(each["state"], whole["state"])


@pytest.mark.parametrize("kind", ["fully_shard", "FSDP"])
def test_sharding_is_refused(findings, kind):
    assert "DistributedDataParallel" in findings[0][kind]


def test_the_manual_s_sweep(tmp_path):
    (tmp_path / "sweep.py").write_text(examples(ROOT / "docs/minimize.md")[-1], encoding="utf-8")
    run_two_ranks("sweep.py", cwd=tmp_path)
    paths = [torch.randn(64, dtype=C128, generator=torch.Generator().manual_seed(n)) for n in range(1001)]
    close(torch.load(tmp_path / "gains.pt"), torch.stack(paths).abs().sum(1) ** 2)
