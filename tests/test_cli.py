import json
import subprocess
import sys

import pytest

import mcnn_bridge as mcnn
from mcnn_bridge.cli import main

pytestmark = pytest.mark.cpu_only
SMALL = ["crosscheck", "--problem", "phase-alignment", "--size", "3"]


def test_tables_json_and_plot(tmp_path, capsys):
    assert (
        main([*SMALL, "--seed", "1", "2", "--json", str(tmp_path / "r.json"), "--plot", str(tmp_path / "r.png")]) == 0
    )
    printed = capsys.readouterr()
    assert "agree on 2 of 2" in printed.out and "TrustRegions" in printed.out and "problem/s" in printed.err
    assert [report["seed"] for report in json.loads((tmp_path / "r.json").read_text())["reports"]] == [1, 2]
    assert (tmp_path / "r.png").read_bytes().startswith(b"\x89PNG")


def test_many_problems_come_back_in_order_from_several_processes(monkeypatch, capsys):
    monkeypatch.setattr("torch.get_num_threads", lambda: 2)
    monkeypatch.setattr("mcnn_bridge.cli._CASES_PER_WORKER", 1)
    assert main([*SMALL, "--seed", "5", "3", "4", "--json"]) == 0
    assert [report["seed"] for report in json.loads(capsys.readouterr().out)["reports"]] == [5, 3, 4]


def test_the_module_writes_only_json_to_standard_output():
    output = subprocess.check_output([sys.executable, "-m", "mcnn_bridge", *SMALL, "--json"], stderr=subprocess.DEVNULL)
    assert json.loads(output)["agree"] is True


def test_disagreement_fails_the_command(monkeypatch, capsys):
    monkeypatch.setattr(mcnn.ComplexCircle, "_proju", lambda self, x, u: u)
    assert main(SMALL) == 1
    assert "DISAGREE" in capsys.readouterr().out


@pytest.mark.parametrize(
    "bad",
    [
        ["--size", "0"],
        ["--size", "100000"],
        ["--seed", "-1"],
        ["--problem", "x"],
        ["--json", "no/dir/r"],
        ["--plot", "r.doc"],
    ],
)
def test_bad_arguments_are_refused_before_any_work(bad, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["crosscheck", *bad])
    printed = capsys.readouterr()
    assert f"argument {bad[0]}" in printed.err and not printed.out


def test_import_is_light_and_changes_nothing():
    program = """
import sys, warnings, geoopt, numpy, torch
from torch.optim.optimizer import _global_optimizer_pre_hooks as hooks
def state():
    return (torch.get_rng_state().tolist(), numpy.random.get_state()[1].tolist(), torch.get_default_dtype(),
            torch.get_num_threads(), torch.is_grad_enabled(), len(hooks), list(warnings.filters), numpy.geterr())
before = state()
import mcnn_bridge
assert state() == before
print(sorted({"pymanopt", "autograd", "matplotlib"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
