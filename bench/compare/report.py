"""The results as a terminal table, a page and a chart."""

import csv
import statistics
from pathlib import Path
from typing import Any

from compare import attention, host_cost, sweep

Results = dict[str, Any]
Table = list[list[str]]

with (Path(__file__).parents[1] / "targets.csv").open() as _file:
    TARGETS = {
        row["name"]: (row["against"], float(row["at_most"])) for row in csv.DictReader(_file)
    }

MARKS = {"eager": ("o", "#d9822b"), "compile": ("x", "#4a4f95"), "floor": ("|", "#555555")}

HOST_COST = """\
Each operator runs its default plan on 64 × 64 floats. A **plain** call needs no gradient, and in a
**recorded** one the first float tensor does. The **chain** is 20 recorded calls and their backward
pass, divided by 20. Each call takes the last one's result, or if that has another shape, a tensor
of its own. A heading gives the most that its ratio should be."""

METHOD = """\
- **Device time** is the summed CUPTI duration of all that one call runs on the GPU: the median of
  15 calls, interleaved with the peers', with L2 evicted before each by reading 256 MiB.
- **compile** is `torch.compile(mode="max-autotune-no-cudagraphs", dynamic=False)`. It is slow
  to start, so of the project's own cases it runs those that have a target.
- The **floor** is the best of three plain kernels that read and write as many bytes as the case
  must. It is a measurement and not a bound.
- A **ratio** is tiletune's time over the other's, so below 1 is a win. The **peer** is the faster
  of eager and compile. A **target** is the most that a ratio may be, from `bench/targets.csv`.
- **Host time** is that of a warm call, output allocated: the median of interleaved bursts of 200
  calls, or of 50 ms if that is fewer, before any profiler has run.
- The **first call** is on an empty cache. Cases share the worker, and share binaries where their
  layouts agree.
- All-equal float16 indices have a case of fewer rows, since eager takes a second for 65,536 rows.
- Each result is first checked against PyTorch in float64."""


def joined(runs: list[Results], suite: list[dict[str, Any]]) -> Results:
    """Parts of a suite, in its order. A later case replaces an earlier one, and names its card."""
    machine = runs[0]["machine"]
    cases: dict[str, dict[str, Any]] = {}
    for run in runs:
        if run["machine"] | {"": machine[""]} != machine:
            raise SystemExit("the results are from different versions or hosts")
        card = {} if run["machine"] == machine else {"card": run["machine"][""]}
        cases |= {case["name"]: case | card for case in run["cases"]}
        if "host_cost" in run:
            run["host_cost_card"] = run["machine"][""]
    order = {case["name"]: place for place, case in enumerate(suite)}
    return {key: value for run in runs for key, value in run.items()} | {
        "machine": machine,
        "cases": sorted(cases.values(), key=lambda case: order.get(case["name"], len(order))),
    }


def _number(value: float | None, digits: int = 2) -> str:
    return "" if value is None else f"{value:.{digits}f}"


def _ratio(case: dict[str, Any], against: str) -> float | None:
    times = case["device_us"]
    others = [
        times[name]
        for name in (("eager", "compile") if against == "peer" else (against,))
        if name in times
    ]
    return times["tiletune"] / min(others) if others else None


def _verdict(case: dict[str, Any]) -> str:
    if case["name"] not in TARGETS and not case.get("backward"):
        return ""
    against, at_most = TARGETS.get(case["name"], ("eager", 1))
    ratio = _ratio(case, against)
    return (
        ""
        if ratio is None
        else f"{at_most:.2f} of {against}: {'holds' if ratio <= at_most else 'MISSED'}"
    )


def _title(case: dict[str, Any]) -> str:
    return f"{case['name']} ({case['card']})" if "card" in case else str(case["name"])


def _timed(results: Results) -> list[dict[str, Any]]:
    return [
        case
        for case in results["cases"]
        if case["status"] == "ok" and not sweep.has(case) and not attention.is_swept(case)
    ]


def _has_attention_sweep(results: Results) -> bool:
    return any(map(attention.is_swept, results["cases"]))


def device_table(results: Results) -> Table:
    names = ["tiletune", "eager", "compile", "floor"]
    return [
        [
            "Case",
            *(f"{name} µs" for name in names),
            "GB/s",
            "/ eager",
            "/ peer",
            "/ floor",
            "Target",
        ]
    ] + [
        [
            _title(case),
            *(_number(case["device_us"].get(name)) for name in names),
            _number(
                (case["bytes_read"] + case["bytes_written"]) / case["device_us"]["tiletune"] / 1e3,
                0,
            ),
            *(_number(_ratio(case, against), 3) for against in ("eager", "peer", "floor")),
            _verdict(case),
        ]
        for case in _timed(results)
    ]


def host_table(results: Results) -> Table:
    return [
        [
            "Case",
            "tiletune µs",
            "eager µs",
            "compile µs",
            "tiletune's first call, s",
            "compile's, s",
        ]
    ] + [
        [
            _title(case),
            *(_number(case["host_us"].get(name)) for name in ("tiletune", "eager", "compile")),
            *(_number(case["first_call_s"].get(name)) for name in ("tiletune", "compile")),
        ]
        for case in _timed(results)
        if "host_us" in case
    ]


def _summary(results: Results) -> list[str]:
    targeted = [case for case in _timed(results) if case["name"] in TARGETS]
    if not targeted or not all("eager" in case["device_us"] for case in targeted):
        return []
    eager, peer = (
        1 / statistics.geometric_mean(_ratio(case, against) or 0 for case in targeted)
        for against in ("eager", "peer")
    )
    first_call = statistics.median(
        case["first_call_s"]["tiletune"] for case in targeted if "first_call_s" in case
    )
    held = sum(_verdict(case).endswith("holds") for case in targeted)
    return [
        f"Of {len(targeted)} cases with a target, {held} hold. In geometric mean, tiletune is "
        f"{eager:.2f} times as fast as eager, and {peer:.2f} times as fast as the faster peer. "
        f"Their median first call takes {first_call:.2f} s."
    ]


def machine_of(results: Results) -> str:
    return ", ".join(f"{name} {value}".strip() for name, value in results["machine"].items())


def _notes(results: Results) -> list[str]:
    notes = list(results.get("remarks", []))
    if own := results.get("own_kernel_host_us"):
        notes.append(
            f"A warm call of a user's own kernel takes the host {own['tiletune']:.2f} µs "
            f"with `tiletune.Kernel`, and {own['triton']:.2f} µs with `triton.autotune`."
        )
    notes += [
        f"`{case['name']}` {case['status']}: {case['error']}"
        for case in results["cases"]
        if "error" in case
    ]
    if missing := [case["name"] for case in results["cases"] if case["status"] == "missing"]:
        notes.append(f"Not measured: {', '.join(missing)}.")
    return notes


def aligned(table: Table) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in table
    )


def piped(table: Table) -> str:
    rows = [table[0], ["---"] + ["--:"] * (len(table[0]) - 1), *table[1:]]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in rows
    )


def terminal(results: Results) -> str:
    return "\n\n".join(
        [
            machine_of(results),
            aligned(device_table(results)),
            aligned(host_table(results)),
            *([aligned(host_cost.table(results["host_cost"]))] if "host_cost" in results else []),
            *_summary(results),
            *sweep.summary(results["cases"]),
            *_notes(results),
        ]
    )


def markdown(results: Results) -> str:
    swept = sweep.summary(results["cases"])
    costs = results.get("host_cost")
    card = f" The card is an {results['host_cost_card']}." if "host_cost_card" in results else ""
    parts = [
        "# Performance",
        f"From `scripts/benchmark`, which writes this page: {machine_of(results)}. "
        "Each case ran with its peers in one process, on that card unless it names another.",
        *_summary(results),
        "![Device time over tiletune's](performance.svg)",
        "## On the device",
        piped(device_table(results)),
        *(["![Device time by row length](sweep.svg)", *swept] if swept else []),
        *(["![Causal attention by length](attention.svg)"] * _has_attention_sweep(results)),
        "## On the host",
        piped(host_table(results)),
        *_notes(results),
        *(
            ["## The cost of a call", HOST_COST + card, piped(host_cost.table(costs))]
            if costs
            else []
        ),
        "## Method",
        METHOD,
    ]
    return "\n\n".join(parts) + "\n"


def draw_charts(results: Results, directory: Path) -> None:
    import matplotlib

    figures = {"performance.svg": overview(results)}
    if sweep.curves(results["cases"]):
        figures["sweep.svg"] = sweep.figure(results["cases"])
    if _has_attention_sweep(results):
        figures["attention.svg"] = attention.figure(results["cases"])
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tiletune"}):
        for name, figure in figures.items():
            figure.savefig(directory / name, metadata={"Date": None})


def overview(results: Results) -> Any:
    """A row for each case. The scale is logarithmic, since the ratios span four decades."""
    from matplotlib.figure import Figure

    forward = [case for case in _timed(results) if not case.get("backward")]
    timed = [case for case in forward if "compile" in case["device_us"]] or forward
    figure = Figure(figsize=(8, 1.4 + 0.165 * len(timed)), layout="constrained")
    axes = figure.subplots()
    axes.axvline(1, color="#1b7f5c", label="tiletune")
    for name, (marker, colour) in MARKS.items():
        points = {row: 1 / ratio for row, case in enumerate(timed) if (ratio := _ratio(case, name))}
        if points:
            axes.plot([*points.values()], [*points], marker, color=colour, label=name, markersize=5)
    axes.set_yticks(
        range(len(timed)), [_title(case).replace("$", r"\$") for case in timed], fontsize=8
    )
    axes.set(
        xlabel="Device time over tiletune's (right of the line is slower)",
        xscale="log",
        title=results["machine"][""],
        ylim=(max(len(timed), 1) - 0.4, -0.6),
    )
    axes.xaxis.set_major_formatter("{x:g}\N{MULTIPLICATION SIGN}")
    axes.grid(color="#e6e6e6", linewidth=0.5)
    axes.legend(loc="upper right")
    return figure
