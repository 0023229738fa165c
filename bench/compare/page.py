"""The results of single operators, as a page with charts."""

import re
import statistics
from pathlib import Path
from typing import Any

from compare import attention, host_cost, report, sweep
from compare.cases import Case
from compare.report import Results, Table, piped, ratio_of

# A case belongs to the first family that matches its name up to the slash.
FAMILIES = {
    "Attention": r"attention",
    "Products": r"matmul.*|linear",
    "Convolution": r"conv\dd",
    "Pools": r".*pool\dd",
    "Norms and softmax": r".*(norm|softmax)",
    "Losses": r".*(cross_entropy|loss)",
    "Gathers and scatters": r"scatter_add|gather|embedding|index_select|bincount",
    "Sorting": r"topk|m?sort|median|quantile",
    "Reductions and scans": r"sum|cumsum|argmax|max|min|var|std",
    "Elementwise and the rest": r".*",
}
# Two runs of one kernel differ by about this much.
TIE = 1.02

GUIDE = """\
A **speed-up** is the time of the faster peer, PyTorch's eager mode or `torch.compile`, over
tiletune's. The **floor** is the time of a plain copy of as many bytes as the case must move. A
**target** is the most that we allow tiletune to take, as a multiple of the floor or of the faster
peer. A case that ends in `.train` runs the forward and the backward pass.

Each family's table has its best, middle and worst case, every case that loses by more than 2%, and
every missed target. Times are on the device, in µs. [performance.json](performance.json) has all
the cases, and [Whole models](models.md) has what they add up to."""

HOST_COST = """\
This is the host's time for a warm call, over PyTorch's. Each operator runs its default plan on
64 × 64 floats. A **plain** call needs no gradient, and in a **recorded** one the first float tensor
does. The **chain** is 20 recorded calls and their backward pass."""

METHOD = """\
- **Device time** is the summed CUPTI duration of all that one call runs on the GPU: the median of
  15 calls, interleaved with the peers', with L2 evicted before each by reading 256 MiB.
- **compile** is `torch.compile(dynamic=False)`, with `mode="max-autotune-no-cudagraphs"` unless
  the case trains. It is slow to start, so of the project's own cases it runs only some that have a
  target.
- The **floor** is the best of three plain kernels that read and write as many bytes as the case
  must. It is a measurement and not a bound.
- The **targets** are in `bench/targets.csv`.
- **Host time** is that of a warm call, output allocated: the median of interleaved bursts of 200
  calls, or of 50 ms if that is fewer, before any profiler has run.
- The data file also has each case's **first call**, on an empty cache. Cases share the worker, and
  share binaries where their layouts agree.
- All-equal float16 indices have a case of fewer rows, since eager takes a second for 65,536 rows.
- Each result is first checked against PyTorch in float64."""


def _speedup(case: Case) -> float:
    return 1 / (ratio_of(case, "peer") or 0)


def families(results: Results) -> dict[str, list[Case]]:
    """The cases that ran beside a peer, with the greatest gain first."""
    found: dict[str, list[Case]] = {family: [] for family in FAMILIES}
    compared = [case for case in report.timed(results) if ratio_of(case, "peer")]
    for case in sorted(compared, key=_speedup, reverse=True):
        operator = case["name"].partition("/")[0]
        found[next(f for f in FAMILIES if re.fullmatch(FAMILIES[f], operator))].append(case)
    return {family: cases for family, cases in found.items() if cases}


def short_table(cases: list[Case]) -> Table:
    names = ["tiletune", "eager", "compile", "floor"]
    return [["Case", *names, "Speed-up", "Target"]] + [
        [
            report.title_of(case),
            *(report.number(case["device_us"].get(name), 1) for name in names),
            f"{_speedup(case):.2f}",
            report.verdict_on(case),
        ]
        for place, case in enumerate(cases)
        if place in (0, len(cases) // 2, len(cases) - 1)
        or _speedup(case) < 1 / TIE
        or report.verdict_on(case).endswith("MISSED")
    ]


def _family_section(family: str, cases: list[Case]) -> str:
    mean = statistics.geometric_mean(map(_speedup, cases))
    sentence = f"Over {len(cases)} cases, the speed-up is {mean:.2f} in geometric mean."
    return f"## {family}\n\n{sentence}\n\n{piped(short_table(cases))}"


def _host_section(results: Results) -> str:
    table = [["Call", "Median", "Worst", "Target"]]
    for kind, target in host_cost.TARGETS.items():
        ratios = {
            name: kinds[kind]["tiletune"] / kinds[kind]["eager"]
            for name, kinds in results["host_cost"].items()
            if kind in kinds
        }
        if ratios:
            worst = max(ratios, key=ratios.__getitem__)
            median = statistics.median(ratios.values())
            table.append([kind, f"{median:.2f}", f"{ratios[worst]:.2f}, {worst}", str(target)])
    card = f" The card is an {results['host_cost_card']}." if "host_cost_card" in results else ""
    return f"## The cost of a call\n\n{HOST_COST}{card}\n\n{piped(table)}"


def _has_attention_sweep(results: Results) -> bool:
    return any(map(attention.is_swept, results["cases"]))


def markdown(results: Results) -> str:
    parts = [
        "# Performance",
        "![The speed-up of each case, by family](performance.svg)",
        *report.summary(results),
        GUIDE,
        *(_family_section(*each) for each in families(results).items()),
    ]
    if swept := sweep.summary(results["cases"]):
        parts += ["## Rows of any length", "![Device time by row length](sweep.svg)", *swept]
    if _has_attention_sweep(results):
        parts += ["## Attention by length", "![Causal attention by length](attention.svg)"]
    if results.get("host_cost"):
        parts.append(_host_section(results))
    parts += [
        *report.notes(results),
        "## Method",
        f"From `scripts/benchmark`, which writes this page: {report.machine_of(results)}. "
        "Each case ran with its peers in one process, on that card unless it names another.",
        "\n".join([METHOD, *(f"- {remark}" for remark in results.get("remarks", []))]),
    ]
    return "\n\n".join(parts) + "\n"


def overview(results: Results) -> Any:
    """A row for each family. The scale is logarithmic, since the ratios span four decades."""
    from matplotlib.figure import Figure

    rows = families(results)
    figure = Figure(figsize=(8, 1.2 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for row, cases in enumerate(rows.values()):
        axes.plot([*map(_speedup, cases)], [row] * len(cases), "o", color="#1b7f5c", alpha=0.45)
    axes.axvline(1, color="black", linewidth=0.6)
    axes.set_yticks(range(len(rows)), [*rows])
    axes.set(
        xlabel="Speed-up over the faster of eager and torch.compile, with a dot for each case",
        xscale="log",
        ylim=(max(len(rows), 1) - 0.4, -0.6),
    )
    axes.xaxis.set_major_formatter("{x:g}\N{MULTIPLICATION SIGN}")
    axes.grid(color="#e6e6e6", linewidth=0.5)
    return figure


def draw_charts(results: Results, directory: Path) -> None:
    report.save(overview(results), directory / "performance.svg")
    if sweep.curves(results["cases"]):
        report.save(sweep.figure(results["cases"]), directory / "sweep.svg")
    if _has_attention_sweep(results):
        report.save(attention.figure(results["cases"]), directory / "attention.svg")
