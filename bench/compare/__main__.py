import argparse
import json
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import torch

import tiletune
from compare import attention, cases, host_cost, page, report, sweep, tuning_costs
from compare.measure import Measurement
from compare.models import report as model_report
from compare.models import session
from compare.models.runners import Options
from compare.tutorials import cases as tutorial_cases
from compare.tutorials import run as tutorials

SUITE = [
    Path(__file__).parents[1] / name for name in ("workloads.json", "extra.json", "layers.json")
]
PEERS = ["eager", "compile", "floor", "triton"]
MODELS = Path(__file__).parents[1] / "models.json"


def machine() -> dict[str, object]:
    return {
        "": torch.cuda.get_device_name(),
        "CPU cores:": len(os.sched_getaffinity(0)),
        "tiletune": tiletune.__version__,
        "PyTorch": torch.__version__,
        "CUDA": torch.version.cuda,
    }


def measure(
    chosen: list[cases.Case], operators: list[str], peers: list[str], is_suite: bool
) -> report.Results:
    results: report.Results = {"machine": machine()}
    if operators:
        results["host_cost"] = host_cost.measure(operators)
    quick = [peer for peer in peers if peer != "compile"]
    measurements = [
        Measurement(case, quick if is_suite and case["name"] not in report.TARGETS else peers)
        for case in chosen
    ]
    for step in (Measurement.check_and_time_the_host, Measurement.time_the_device):
        for measurement in measurements:
            try:
                step(measurement)
            except Exception as error:  # One case's failure, of any kind, must not lose the others.
                status = "is refused" if isinstance(error, tiletune.Error) else "failed"
                measurement.result |= {"status": status, "error": " ".join(str(error).split())}
            if measurement.result["status"] != "missing":
                print(
                    f"{measurement.result['name']}: {measurement.result['status']}", file=sys.stderr
                )
        if step is Measurement.check_and_time_the_host and "triton" in peers:
            from compare import own_kernel

            results["own_kernel_host_us"] = own_kernel.measure()
    return results | {"cases": [measurement.result for measurement in measurements]}


def measure_tuning(chosen: list[cases.Case], output: Path) -> None:
    results: dict[str, object] = {"machine": torch.cuda.get_device_name()}
    with tempfile.TemporaryDirectory() as directory:
        for part, figures in tuning_costs.measure(chosen, Path(directory)):
            results[part] = figures
            (output / "tuning.json").write_text(json.dumps(results, indent=1) + "\n")
            print(part, {key: value for key, value in figures.items() if key != "each"}, flush=True)


def read_models(path: Path) -> list[cases.Case]:
    return cases.read_cases(path, ("name", "class", "task", "precision", "config"))


def measure_models(
    chosen: list[cases.Case], peers: list[str], options: Options, output: Path
) -> int:
    models: dict[str, dict[str, object]] = {spec["name"]: {} for spec in chosen}
    results = {"machine": machine(), **asdict(options), "models": models}
    for model, runner, figures in session.measure(chosen, peers, options):
        models[model][runner] = figures
        (output / "models.json").write_text(json.dumps(results, indent=1) + "\n")
    (output / "models.md").write_text(model_report.markdown(results))
    report.save(model_report.figure(results), output / "models.svg")
    print(model_report.terminal(results))
    return int(bool(model_report.failures(results)))


@contextmanager
def empty_caches() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as empty:
        os.environ |= {"TORCHINDUCTOR_CACHE_DIR": empty, "TRITON_CACHE_DIR": empty}
        tiletune.configure(
            cache=Path(empty, "cache.sqlite"), shipped_caches=[], mode="tune", device="cuda"
        )
        yield


def measure_tutorials(only: str, output: Path) -> int:
    figures: dict[str, tutorials.Figures] = {}
    with empty_caches():
        for name, one in tutorials.measure(
            [case for case in tutorial_cases.CASES if re.search(only, case.name)]
        ):
            figures[name] = one
            results = {"machine": machine(), "cases": figures}
            (output / "tutorial-times.json").write_text(json.dumps(results, indent=1) + "\n")
    (output / "tutorial-times.md").write_text(tutorials.markdown(figures))
    print(tutorials.markdown(figures))
    return int(any("error" in one for one in figures.values()))


def main() -> int:
    parser = argparse.ArgumentParser(
        "scripts/benchmark", description="Times tiletune against PyTorch."
    )
    parser.add_argument(
        "files",
        nargs="*",
        type=Path,
        default=SUITE,
        help="workloads; by default, the project's own",
    )
    parser.add_argument(
        "--only",
        default="",
        metavar="REGEX",
        help="only the cases with a name that contains a match; the host's costs are host/OPERATOR",
    )
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS, help="by default, all")
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("build/benchmark"),
        metavar="DIRECTORY",
        help="for performance.json, .md and .svg",
    )
    parser.add_argument(
        "--results",
        nargs="+",
        type=Path,
        metavar="FILE",
        help="report the JSON of earlier runs, and measure nothing",
    )
    parser.add_argument(
        "--tuning",
        action="store_true",
        help="measure what tuning costs instead, on the first workload, and write tuning.json",
    )
    parser.add_argument(
        "--models",
        action="store_true",
        help="measure the models of bench/models.json instead, and write models.json, .md and .svg",
    )
    parser.add_argument(
        "--tutorials",
        action="store_true",
        help="time examples/tutorials beside Triton instead; writes tutorial-times.json and .md",
    )
    parser.add_argument("--layers", type=int, metavar="N", help="cut each model to so many layers")
    parser.add_argument(
        "--wait-for-tuning",
        action="store_true",
        help="have a model wait for tuning after its first step, which takes less GPU time",
    )
    options = parser.parse_args()
    if (options.layers is not None or options.wait_for_tuning) and not options.models:
        parser.error("--layers and --wait-for-tuning go with --models")
    if options.layers is not None and options.layers < 1:
        parser.error("--layers must be at least 1")
    if options.models and (options.results or options.tuning):
        parser.error("--models goes with neither --results nor --tuning")
    if options.tutorials and (
        options.models or options.results or options.tuning or options.files is not SUITE
    ):
        parser.error("--tutorials goes only with --only and --output")
    if options.models and options.files is SUITE:
        options.files = [MODELS]

    try:
        read = read_models if options.models else cases.read_cases
        listed = [case for file in options.files for case in read(file)]
        listed += sweep.cases() + attention.sweep() if options.files is SUITE else []
        if options.tutorials:
            listed = [{"name": case.name} for case in tutorial_cases.CASES]
        chosen = [case for case in listed if re.search(options.only, case["name"])]
        operators = (
            host_cost.operator_names() if options.files is SUITE and not options.tutorials else []
        )
        operators = [name for name in operators if re.search(options.only, f"host/{name}")]
        options.output.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError, re.error) as error:
        parser.error(f"cannot run {' '.join(map(str, options.files))}: {error}")
    if options.results:
        results = report.joined([json.loads(file.read_text()) for file in options.results], listed)
    elif not chosen and not operators:
        parser.error(f"no case's name matches {options.only}")
    elif not torch.cuda.is_available():
        parser.error("the benchmark needs a GPU, and a PyTorch that can use it")
    elif options.tutorials:
        return measure_tutorials(options.only, options.output)
    elif options.models:
        return measure_models(
            chosen, options.peers, Options(options.layers, options.wait_for_tuning), options.output
        )
    elif options.tuning:
        names = {case["name"] for case in cases.read_cases(options.files[0])}
        measure_tuning([case for case in chosen if case["name"] in names], options.output)
        return 0
    else:
        with empty_caches():
            results = measure(chosen, operators, options.peers, options.files is SUITE)

    (options.output / "performance.json").write_text(json.dumps(results, indent=1) + "\n")
    (options.output / "performance.md").write_text(page.markdown(results))
    page.draw_charts(results, options.output)
    print(report.terminal(results))
    return int(any(case["status"] == "failed" for case in results["cases"]))


if __name__ == "__main__":
    sys.exit(main())
