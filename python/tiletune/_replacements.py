"""What `replacements` returns."""

from collections.abc import Iterable
from typing import Any

Row = dict[str, Any]

COMPILED: dict[tuple[str, str], Row] = {}
"""By operator and problem, the number of `calls` from graphs that the back end has compiled."""


def compiled_rows() -> list[Row]:
    return [
        {"operator": operator, "problem": problem, "calls": row["calls"], "ours": True}
        | {"pytorch_us": None, "tiletune_us": None, "status": "compiled"}
        for (operator, problem), row in list(COMPILED.items())
        if row["calls"]
    ]


def _gain_us(row: Row) -> float:
    """What all of a problem's calls would have saved, had they been ours from the start."""
    is_timed = row["ours"] and row["pytorch_us"] is not None
    return row["calls"] * (row["pytorch_us"] - row["tiletune_us"]) if is_timed else 0.0


def _cells(row: Row) -> list[str]:
    theirs, ours = row["pytorch_us"], row["tiletune_us"]
    times = [f"{theirs:.1f}", f"{ours:.1f}", f"{theirs / ours:.2f}x"] if ours else ["", "", ""]
    operator = row["operator"].partition("::")[2]
    side = "tiletune" if row["ours"] else "PyTorch"
    status, _, refusal = row["status"].partition(": ")
    problem = f"{row['problem']} ({refusal})" if refusal else row["problem"]
    return [operator, str(row["calls"]), *times, f"{side} ({status})", problem]


class Replacements(list[Row]):
    def __init__(self, rows: Iterable[Row] = ()) -> None:
        super().__init__(sorted(rows, key=lambda row: (-_gain_us(row), not row["ours"])))

    def __repr__(self) -> str:
        """A table. The many problems that were never worth timing are only counted."""
        if not self:
            return (
                "No hooked operator has been called on a GPU since tiletune.enable(), "
                "and no compiled graph has called tiletune."
            )
        shown = [row for row in self if row["status"] != "no gain to expect"]
        heads = ["Operator", "Calls", "PyTorch µs", "tiletune µs", "Gain", "Runs on", "Problem"]
        table = [heads, *map(_cells, shown)] if shown else []
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = [
            "  ".join(map("{:{}{}}".format, cells, "<>>>><<", widths)).rstrip() for cells in table
        ]
        summary = f"{sum(row['ours'] for row in self)} of {len(self)} problems run on tiletune."
        if hidden := len(self) - len(shown):
            summary += f" Not listed: {hidden} with no gain to expect."
        return "\n".join([*lines, summary])
