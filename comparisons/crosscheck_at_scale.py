"""The cross-check at larger sizes, over many seeds: each solver's outcomes and its worst gap."""

import argparse
import collections
import itertools

from tqdm import tqdm

from mcnn_bridge.bridge import CATALOGUE, Outcome, build_problem, compare, save_reports

from .harness import publish, result_path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problem", nargs="+", choices=CATALOGUE, default=list(CATALOGUE))
    parser.add_argument("--size", nargs="+", type=int, default=[32, 96])
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    cases = list(itertools.product(options.problem, options.size, range(options.seeds)))
    reports = [compare(build_problem(*case)) for case in tqdm(cases, disable=None)]
    save_reports(reports, result_path("crosscheck_reports.json"))

    by_solver = collections.defaultdict(list)
    for run in (run for report in reports for run in report.runs):
        by_solver[run.solver].append(run)
    rows = [
        {
            "solver": solver,
            **{outcome.value: sum(run.outcome == outcome for run in runs) for outcome in Outcome},
            "worst gap that agrees": max((abs(run.gap) for run in runs if run.outcome == Outcome.AGREES), default=None),
            "worst constraint error": max(run.constraint_error for run in runs),
        }
        for solver, runs in by_solver.items()
    ]
    publish("crosscheck_at_scale", rows)
    for report in reports:
        if not report.agree:
            print(report.problem, report.manifold, f"seed {report.seed}:", "; ".join(report.faults))
    return int(not all(report.agree for report in reports))


if __name__ == "__main__":
    raise SystemExit(main())
