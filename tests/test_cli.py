import json
import os
import resource
import signal
import subprocess
import sys

import pytest

import mcnn_bridge as mcnn
from mcnn_bridge.cli import main

pytestmark = pytest.mark.cpu_only
SMALL = ["crosscheck", "--problem", "phase-alignment", "--size", "3"]


def command(*arguments, **options):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-m", "mcnn_bridge", *map(str, arguments)], text=True, **streams | options)


def test_a_line_for_each_problem_and_every_kind_of_file(tmp_path, capsys):
    kinds = {"json": "json", "csv": "csv", "latex": "tex", "plot": "png", "profile": "svg"}
    files = [part for option, suffix in kinds.items() for part in (f"--{option}", str(tmp_path / f"r.{suffix}"))]
    assert main([*SMALL, "--seed", "1", str(2**63 - 1), *files]) == 0
    printed = capsys.readouterr()
    lines = printed.out.splitlines()
    assert len(lines) == 5 and max(map(len, lines)) <= 100 and "agree on 2 of 2" in lines[-1] and not printed.err
    assert [report["seed"] for report in json.loads((tmp_path / "r.json").read_text())["reports"]] == [1, 2**63 - 1]
    assert (tmp_path / "r.png").read_bytes().startswith(b"\x89PNG") and "<svg" in (tmp_path / "r.svg").read_text()
    assert all((tmp_path / name).read_text().count("TrustRegions") == 2 for name in ("r.csv", "r.tex"))


def test_verbose_prints_the_table(capsys):
    assert main([*SMALL, "--verbose"]) == 0
    assert "TrustRegions" in capsys.readouterr().out


def test_a_solver_from_the_working_folder(tmp_path, monkeypatch, capsys):
    (tmp_path / "idle.py").write_text("def solve(cost, x0):\n    print('hello')\n    return x0\nlost = print\n")
    (tmp_path / "busy.py").write_text(
        "from mcnn_bridge import minimize\nsolve = lambda f, x: minimize(f, x, f.manifold).x"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    assert main([*SMALL, "--solver", "idle:solve", "--solver", "busy:solve", "--json"]) == 1
    *_, idle, busy = json.loads(capsys.readouterr().out)["reports"][0]["runs"]
    assert (idle["solver"], idle["outcome"], busy["outcome"]) == ("idle:solve", "not converged", "agrees")
    assert main([*SMALL, "--solver", "idle:lost"]) == 2


def test_a_failed_write_leaves_the_old_report(tmp_path, capsys):
    (path := tmp_path / "r.json").write_text("old")
    main(SMALL)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        status = main([*SMALL, "--json", str(path)])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 2 and path.read_text() == "old" and list(tmp_path.iterdir()) == [path]
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_links_are_followed_and_clashes_refused(tmp_path, capsys):
    (link := tmp_path / "link.png").symlink_to(target := tmp_path / "target.png")
    (dangling := tmp_path / "dangling").symlink_to(tmp_path / "no" / "folder")
    for bad in (["--json", link, "--plot", target], ["--json", dangling], ["--json", "--csv"]):
        with pytest.raises(SystemExit, match="2"):
            main([*SMALL, *map(str, bad)])
        assert len(capsys.readouterr().err.splitlines()) == 1
    assert main([*SMALL, "--json", str(link)]) == 0
    assert link.is_symlink() and json.loads(target.read_text())["agree"]


def test_a_closed_pipe_loses_no_file(tmp_path):
    with command(*SMALL, "--json", tmp_path / "r.json") as process:
        process.stdout.close()
        assert len(process.stderr.read().splitlines()) == 1 and process.wait() == 2
    assert json.loads((tmp_path / "r.json").read_text())["agree"]


def test_several_processes_answer_in_order_and_ctrl_c_gives_one_line(tmp_path):
    (path := tmp_path / "r.json").write_text("old")

    def as_in_a_terminal():
        os.setsid()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    options = {"preexec_fn": as_in_a_terminal, "env": os.environ | {"OMP_NUM_THREADS": "2"}}
    with command(*SMALL, "--seed", *range(500, 0, -1), "--json", path, **options) as process:
        heading, *lines = (process.stdout.readline().split() for _ in range(3))
        assert heading[0] == "problem" and [line[2] for line in lines] == ["500", "499"]
        os.killpg(process.pid, signal.SIGINT)
        assert process.stderr.read() == "mcnn-bridge: interrupted\n" and process.wait() == 130
    assert path.read_text() == "old"


def test_only_json_goes_to_standard_output(capfd):
    assert main([*SMALL, "--seed", "5", "3", "4", "--json"]) == 0
    assert [report["seed"] for report in json.loads(capfd.readouterr().out)["reports"]] == [5, 3, 4]


def test_disagreement_fails_the_command(monkeypatch, capsys):
    monkeypatch.setattr(mcnn.ComplexCircle, "_proju", lambda self, x, u: u)
    assert main(SMALL) == 1
    printed = capsys.readouterr().out
    assert "DISAGREE" in printed and "TrustRegions" in printed


@pytest.mark.parametrize(
    "bad",
    [
        ["--size", "0"],
        ["--size", "100000"],
        ["--seed", "-1"],
        ["--problem", "x"],
        ["--json", "no/dir/r"],
        ["--plot", "r.doc"],
        ["--solver", "no_such:solve"],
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
