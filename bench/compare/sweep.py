"""softmax and sum over row lengths from 8 to 1M at a constant total size, to show any cliff."""

from typing import Any

OPERATORS = ("softmax", "sum")
ELEMENTS = 2**24
# One past a power of two is the worst length for a tile, and is odd too.
LENGTHS = sorted([2**k for k in range(3, 21)] + [2**k + 1 for k in range(3, 21, 2)] + [50257])

Case = dict[str, Any]
Curve = list[tuple[int, dict[str, float]]]


def cases() -> list[Case]:
    return [
        {
            "name": f"sweep/{op}/{length}",
            "op": op,
            "inputs": [{"shape": [round(ELEMENTS / length), length], "dtype": "float32"}],
            "args": {"dim": -1},
        }
        for op in OPERATORS
        for length in LENGTHS
    ]


def has(case: Case) -> bool:
    return any(case["name"] == f"sweep/{op}/{n}" for op in OPERATORS for n in LENGTHS)


def curves(results: list[Case]) -> dict[str, Curve]:
    """For each operator: lengths, with each contender's time over the floor's."""
    found: dict[str, Curve] = {}
    for case in results:
        if has(case) and "floor" in (times := case.get("device_us", {})):
            _, op, length = case["name"].split("/")
            ratios = {name: time / times["floor"] for name, time in times.items()}
            found.setdefault(op, []).append((int(length), ratios))
    return found


def summary(results: list[Case]) -> list[str]:
    lines = []
    for op, curve in curves(results).items():
        ratios = sorted((ratios["tiletune"], length) for length, ratios in curve)
        lines.append(
            f"Over {len(ratios)} row lengths, {op} of 16M floats takes from {ratios[0][0]:.2f} "
            f"times the floor to {ratios[-1][0]:.2f}, at a length of {ratios[-1][1]:,}."
        )
    return lines


def figure(results: list[Case]) -> Any:
    from matplotlib.figure import Figure

    found = curves(results)
    drawing = Figure(figsize=(8, 2.6 * len(found)), layout="constrained")
    for axes, (op, curve) in zip(
        drawing.subplots(len(found), squeeze=False)[:, 0], found.items(), strict=True
    ):
        for name, colour in {"tiletune": "#1b7f5c", "eager": "#d9822b"}.items():
            points = [(length, ratios[name]) for length, ratios in curve if name in ratios]
            axes.plot(
                [x for x, _ in points], [y for _, y in points], ".-", label=name, color=colour
            )
        axes.set(
            title=op,
            xlabel="Row length",
            ylabel="Time over the floor's",
            xscale="log",
            ylim=(0, None),
        )
        axes.axhline(1, color="black", linewidth=0.6)
        axes.legend()
    return drawing
