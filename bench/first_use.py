"""Judges the winners that a first call finds against those of an exhaustive search.

python bench/first_use.py [--only REGEX] [--repeats N]
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).parents[1]
FIRST_USE_BUDGET = "5"


class Case(NamedTuple):
    over_best: list[float]
    """Each cold tuning's winner over the best, both as the exhaustive search timed them."""
    seconds: list[float]


def measure(
    program: Path, workload: Path, only: str, repeats: int, environment: Mapping[str, str]
) -> dict[str, Case]:
    with tempfile.TemporaryDirectory() as directory:

        def tune_offline(cache: str, *arguments: str | Path) -> Any:
            command = [program, *arguments, "--json", "--cache", Path(directory, cache)]
            return json.loads(subprocess.check_output(command, env=environment))

        everything = ["--search", "exhaustive", "--max-candidates", "1000000", "--budget", "1e6"]
        problems = tune_offline("all", "run", workload, "--only", only, *everything)["cases"]
        cases = {}
        for problem in problems:
            trials = tune_offline("all", "explain", problem["id"])["candidates"]
            times = {t["candidate"]: t["microseconds"] for t in trials if t["status"] == "ok"}
            exactly = "^" + "".join(c if c.isalnum() else "\\" + c for c in problem["name"]) + "$"
            case = cases[f"{problem['name']} {problem['kernel']}"] = Case([], [])
            for repeat in range(repeats):
                options = ["--only", exactly, "--budget", FIRST_USE_BUDGET]
                cold = tune_offline(f"{problem['id']}-{repeat}", "run", workload, *options)
                own = next(row for row in cold["cases"] if row["id"] == problem["id"])
                case.over_best.append(times[own["winner"]] / min(times.values()))
                case.seconds.append(own["seconds"])
        return cases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", type=Path, default=ROOT / "bench/workloads.json")
    parser.add_argument("--only", default="")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--program", type=Path, default=ROOT / "build/tune-offline")
    options = parser.parse_args()

    cases = measure(options.program, options.workload, options.only, options.repeats, os.environ)
    print(f"{'case':60} {'over the best':>14} {'worst/best':>11} {'seconds':>8}")
    for name, (ratios, seconds) in cases.items():
        mean, range_ = statistics.geometric_mean(ratios), max(ratios) / min(ratios)
        print(f"{name:60} {mean:14.3f} {range_:11.3f} {statistics.median(seconds):8.2f}")
    mean = statistics.geometric_mean(x for case in cases.values() for x in case.over_best)
    range_ = max(max(case.over_best) / min(case.over_best) for case in cases.values())
    median = statistics.median(x for case in cases.values() for x in case.seconds)
    print(f"{'all: geometric mean, greatest, median':60} {mean:14.3f} {range_:11.3f} {median:8.2f}")


if __name__ == "__main__":
    main()
