"""The `mcnn-bridge` command."""

import argparse
import importlib.metadata
import importlib.util
import itertools
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import torch
from tqdm import tqdm

from .bridge import CATALOGUE, Report, compare, save_reports
from .bridge.catalogue import MAX_SIZE, MIN_SIZE, build_problem
from .bridge.report import to_json

_MAX_PANELS = 120
# A process takes as long to start as three problems to solve, and holds half a gigabyte.
_CASES_PER_WORKER, _MAX_WORKERS = 6, 8
# A problem's name, size and seed.
Case = tuple[str, int, int]


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command. The exit status is 0 on agreement, 1 on disagreement and 2 on bad arguments."""
    parser = _parser()
    options = parser.parse_args(arguments)
    cases = list(itertools.product(options.problem, options.size, options.seed))
    if options.plot and len(cases) > _MAX_PANELS:
        parser.error(f"--plot draws at most {_MAX_PANELS} problems, not {len(cases)}; select fewer")
    # With JSON on standard output, the tables make way for it.
    tables = sys.stderr if options.json == Path("-") else sys.stdout

    reports = []
    for report in tqdm(_solved(cases), total=len(cases), unit="problem", leave=False):
        reports.append(report)
        tqdm.write(f"{report}\n", file=tables)
    agreeing = sum(report.agree for report in reports)
    print(f"The solvers agree on {agreeing} of {len(reports)} problems.", file=tables)

    if options.json == Path("-"):
        sys.stdout.write(to_json(reports))
    elif options.json:
        save_reports(reports, options.json)
    if options.plot:
        from .bridge.plot import plot_reports

        plot_reports(reports, options.plot)
    return 0 if agreeing == len(reports) else 1


def _solved(cases: Sequence[Case]) -> Iterator[Report]:
    """The reports in order, from a process for each core if there are enough to repay starting them."""
    workers = min(torch.get_num_threads(), len(cases) // _CASES_PER_WORKER, _MAX_WORKERS)
    if workers < 2:
        yield from map(_solve, cases)
        return
    with multiprocessing.get_context("spawn").Pool(workers, torch.set_num_threads, (1,)) as pool:
        yield from pool.imap(_solve, cases)


def _solve(case: Case) -> Report:
    return compare(build_problem(*case))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="mcnn-bridge", description="Optimization on complex manifolds.")
    parser.add_argument("--version", action="version", version=importlib.metadata.version("mcnn-bridge"))
    summary = "Solve a catalogue of problems with mcnn_bridge, geoopt, pymanopt and SciPy, and compare the answers."
    check = parser.add_subparsers(dest="command", required=True).add_parser(
        "crosscheck", help=summary, description=summary
    )
    check.add_argument(
        "--problem", nargs="+", choices=CATALOGUE, default=list(CATALOGUE), metavar="NAME", help="any of %(choices)s"
    )
    check.add_argument(
        "--size",
        nargs="+",
        type=_between(MIN_SIZE, MAX_SIZE),
        default=[12],
        help=f"rows of the unknown, from {MIN_SIZE} to {MAX_SIZE} (default: 12)",
    )
    check.add_argument(
        "--seed", nargs="+", type=_between(0, 2**63 - 1), default=[0], help="of data and start (default: 0)"
    )
    check.add_argument(
        "--json",
        nargs="?",
        const=Path("-"),
        type=_writable,
        metavar="PATH",
        help="write JSON (default: standard output)",
    )
    check.add_argument(
        "--plot",
        nargs="?",
        const="crosscheck.png",
        type=_picture,
        metavar="PATH",
        help="draw curves (default: %(const)s)",
    )
    return parser


def _between(low: int, high: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if not low <= int(text) <= high:
            raise argparse.ArgumentTypeError(f"must be from {low} to {high}, got {text}")
        return int(text)

    return integer


def _writable(text: str) -> Path:
    path = Path(text).expanduser()
    if text != "-" and (path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK)):
        raise argparse.ArgumentTypeError(f"cannot write {text}; name a file in an existing, writable folder")
    return path


def _picture(text: str) -> Path:
    if importlib.util.find_spec("matplotlib") is None:
        raise argparse.ArgumentTypeError("needs matplotlib; run: pip install 'mcnn-bridge[plot]'")
    if Path(text).suffix.lower() not in (".png", ".pdf", ".svg"):
        raise argparse.ArgumentTypeError(f"{text} must end in .png, .pdf or .svg")
    return _writable(text)
