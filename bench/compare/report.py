"""The results of single operators, as tables for the terminal."""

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


def number(value: float | None, digits: int = 2) -> str:
    return "" if value is None else f"{value:.{digits}f}"


def ratio_of(case: dict[str, Any], against: str) -> float | None:
    times = case["device_us"]
    others = [
        times[name]
        for name in (("eager", "compile") if against == "peer" else (against,))
        if name in times
    ]
    return times["tiletune"] / min(others) if others else None


def verdict_on(case: dict[str, Any]) -> str:
    if case["name"] not in TARGETS and not case.get("backward"):
        return ""
    against, at_most = TARGETS.get(case["name"], ("eager", 1))
    ratio = ratio_of(case, against)
    return (
        ""
        if ratio is None
        else f"{at_most:.2f} of {against}: {'holds' if ratio <= at_most else 'MISSED'}"
    )


def title_of(case: dict[str, Any]) -> str:
    return f"{case['name']} ({case['card']})" if "card" in case else str(case["name"])


def timed(results: Results) -> list[dict[str, Any]]:
    return [
        case
        for case in results["cases"]
        if case["status"] == "ok" and not sweep.has(case) and not attention.is_swept(case)
    ]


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
            title_of(case),
            *(number(case["device_us"].get(name)) for name in names),
            number(
                (case["bytes_read"] + case["bytes_written"]) / case["device_us"]["tiletune"] / 1e3,
                0,
            ),
            *(number(ratio_of(case, against), 3) for against in ("eager", "peer", "floor")),
            verdict_on(case),
        ]
        for case in timed(results)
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
            title_of(case),
            *(number(case["host_us"].get(name)) for name in ("tiletune", "eager", "compile")),
            *(number(case["first_call_s"].get(name)) for name in ("tiletune", "compile")),
        ]
        for case in timed(results)
        if "host_us" in case
    ]


def summary(results: Results) -> list[str]:
    targeted = [case for case in timed(results) if case["name"] in TARGETS]
    if not targeted or not all("eager" in case["device_us"] for case in targeted):
        return []
    eager, peer = (
        1 / statistics.geometric_mean(ratio_of(case, against) or 0 for case in targeted)
        for against in ("eager", "peer")
    )
    held = sum(verdict_on(case).endswith("holds") for case in targeted)
    return [
        f"Of {len(targeted)} cases with a target, {held} hold. In geometric mean, tiletune is "
        f"{eager:.2f} times as fast as eager, and {peer:.2f} times as fast as the faster peer."
    ]


def machine_of(results: Results) -> str:
    return ", ".join(f"{name} {value}".strip() for name, value in results["machine"].items())


def notes(results: Results) -> list[str]:
    lines = []
    if own := results.get("own_kernel_host_us"):
        lines.append(
            f"A warm call of a user's own kernel takes the host {own['tiletune']:.2f} µs "
            f"with `tiletune.Kernel`, and {own['triton']:.2f} µs with `triton.autotune`."
        )
    lines += [
        f"`{case['name']}` {case['status']}: {case['error']}"
        for case in results["cases"]
        if "error" in case
    ]
    if missing := [case["name"] for case in results["cases"] if case["status"] == "missing"]:
        lines.append(f"Not measured: {', '.join(missing)}.")
    return lines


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
            *summary(results),
            *sweep.summary(results["cases"]),
            *notes(results),
        ]
    )


def save(figure: Any, path: Path) -> None:
    """The same figure gives the same bytes."""
    import matplotlib

    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tiletune"}):
        figure.savefig(path, metadata={"Date": None})
