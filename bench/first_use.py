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
from typing import Any

ROOT = Path(__file__).parents[1]
FIRST_USE_BUDGET = "5"


def measure(
    program: Path, workload: Path, only: str, repeats: int, environment: Mapping[str, str]
) -> dict[str, list[float]]:
    """Each first use's winner over the best, both as the exhaustive search timed them."""
    with tempfile.TemporaryDirectory() as directory:

        def tune_offline(cache: str, *arguments: str | Path) -> Any:
            command = [program, *arguments, "--json", "--cache", Path(directory, cache)]
            return json.loads(subprocess.check_output(command, env=environment))

        def run(cache: str, *options: str) -> dict[str, Any]:
            rows = tune_offline(cache, "run", workload, "--only", only, *options)["cases"]
            return {row["id"]: row for row in rows}

        everything = ["--search", "exhaustive", "--max-candidates", "1000000", "--budget", "1e6"]
        problems = run("all", *everything)
        first_uses = [run(str(n), "--budget", FIRST_USE_BUDGET) for n in range(repeats)]
        cases = {}
        for number, problem in problems.items():
            trials = tune_offline("all", "explain", number)["candidates"]
            times = {t["candidate"]: t["microseconds"] for t in trials if t["status"] == "ok"}
            cases[f"{problem['name']} {problem['kernel']}"] = [
                times[rows[number]["winner"]] / min(times.values()) for rows in first_uses
            ]
        return cases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", type=Path, default=ROOT / "bench/workloads.json")
    parser.add_argument("--only", default="")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--program", type=Path, default=ROOT / "build/tune-offline")
    options = parser.parse_args()

    cases = measure(options.program, options.workload, options.only, options.repeats, os.environ)
    print(f"{'case':60} {'over the best':>14} {'worst/best':>11}")
    means = [statistics.geometric_mean(ratios) for ratios in cases.values()]
    ranges = [max(ratios) / min(ratios) for ratios in cases.values()]
    rows = list(zip(cases, means, ranges, strict=True))
    rows.append(("all: geometric mean, greatest", statistics.geometric_mean(means), max(ranges)))
    for name, mean, range_ in rows:
        print(f"{name:60} {mean:14.3f} {range_:11.3f}")


if __name__ == "__main__":
    main()
