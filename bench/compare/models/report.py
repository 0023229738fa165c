"""The models' figures as a page."""

import statistics
from typing import Any

from compare.report import Table, aligned, machine_of, piped

Results = dict[str, Any]

# The most by which a checksum may differ from eager's, as a share of that.
TOLERANCE = {"loss": 0.01, "gradient_norm": 0.02}

GUIDE = """\
Each model is run in four ways. **Eager** is plain PyTorch, and **tiletune** is the same after
`tiletune.enable()`. **Compile** is `torch.compile` in its default mode, and **the back end** is
`torch.compile` with `backend="tiletune"`."""

METHOD = """\
- The models are those of `bench/models.json`, with random weights. A step is a forward and a
  backward pass (`train`), one padded batch for each of several lengths (`infer`), or one call of
  `generate`.
- Compile and the back end compile the model's `forward`, which returns its logits, or for
  `llama-1b.loss` a function that returns the loss alone. They are not run for `generate`.
- Each way to run a model has a process of its own, and starts with empty caches.
- **Device time** is the summed CUPTI duration of all that one step runs on the GPU.
- A **step** is the median wall time, over at least three steps and 0.6 s. A host's speed drifts,
  so tiletune's process takes turns with and without it, and eager's step is that process's. A
  turn with it begins once the [hooks that do not pay](enable.md#the-cost-on-the-host) have left.
- The **first step** follows a small product, convolution and attention, which load CUDA's
  libraries. The first steps of compile and of the back end run side by side.
- tiletune has **settled** once every problem that recurs has its verdict. {settling}
- **Peak memory** is the most that PyTorch allocates during a step.
- The **loss** and the **gradient's norm** are from a step without dropout. Where there is no
  loss, the mean square of the output stands for it. The table gives their relative distance from
  eager's.
- The back end is timed after `wait_for_tuning`."""


def distances(runs: Results, runner: str) -> dict[str, float]:
    own, eager = runs.get(runner, {}), runs.get("eager", {})
    return {key: abs(own[key] / eager[key] - 1) for key in TOLERANCE if key in own and key in eager}


def failures(results: Results) -> list[str]:
    found = []
    for model, runs in results["models"].items():
        found += [
            f"`{model}` failed with {name}: {run['error']}"
            for name, run in runs.items()
            if "error" in run
        ]
        found += [
            f"`{model}` with {name}: the {key.replace('_', ' ')} is {distance:.1%} from eager's."
            for name in ("tiletune", "backend")
            for key, distance in distances(runs, name).items()
            if not distance <= TOLERANCE[key]
        ]
    return found


def _ratio(above: float | None, below: float | None) -> float | None:
    return above / below if above and below else None


def _speedup(runs: Results, runner: str, over: str = "eager") -> float | None:
    return _ratio(*(runs.get(name, {}).get("device_ms") for name in (over, runner)))


def _row(model: str, *cells: tuple[float | None, str]) -> list[str]:
    return [model, *("" if value is None else format(value, style) for value, style in cells)]


def _backend_tables(results: Results) -> dict[str, Table]:
    keys = {"device_ms": ".1f", "step_ms": ".1f", "first_step_s": ".0f", "peak_mib": ".0f"}
    heads = ["Device ms", "Step ms", "First step, s", "Peak MiB"]
    figures = [["Model", *(f"{head}: compile, back end" for head in heads), "Speed-up"]]
    agreement = [["Model", "Loss", "Gradient's norm", "Tuned in, s", "Regions"]]
    for model, runs in results["models"].items():
        both = [runs.get(name, {}) for name in ("compile", "backend")]
        if not all("device_ms" in run for run in both):
            continue
        cells = [", ".join(format(run[key], style) for run in both) for key, style in keys.items()]
        figures.append([model, *cells, f"{_speedup(runs, 'backend', 'compile'):.2f}"])
        gaps = [(distances(runs, "backend").get(key), ".0e") for key in TOLERANCE]
        names = [name.partition("::")[2] for name in both[1]["regions"]]
        forward = ", ".join(f"`{name}`" for name in names if not name.endswith("_backward"))
        agreement.append([*_row(model, *gaps, (both[1]["settled_s"], ".0f")), forward])
    titles = ["The back end beside torch.compile", "The back end's agreement and regions"]
    return dict(zip(titles, [figures, agreement], strict=True)) if figures[1:] else {}


def tables(results: Results) -> dict[str, Table]:
    three = ["eager", "compile", "tiletune"]
    device = [["Model", *(f"{name} ms" for name in three), "eager over tiletune"]]
    step = [["Model", *(f"{name} ms" for name in three), "eager over tiletune"]]
    start = [["Model", *(f"{name}'s first step, s" for name in three), "tiletune settled, s"]]
    memory = [["Model", *(f"{name} MiB" for name in three)]]
    agreement = [
        ["Model", *(f"{name}'s {key}" for name in three[1:] for key in ("loss", "gradient"))]
    ]
    for model, runs in results["models"].items():
        if "tiletune" not in runs:
            continue
        eager, compiled, ours = each = [runs.get(name, {}) for name in three]
        steps = [
            ours.get("eager_step_ms", eager.get("step_ms")),
            compiled.get("step_ms"),
            ours.get("step_ms"),
        ]
        gaps = [distances(runs, name).get(key) for name in three[1:] for key in TOLERANCE]
        device.append(
            _row(
                model,
                *((run.get("device_ms"), ".1f") for run in each),
                (_speedup(runs, "tiletune"), ".2f"),
            )
        )
        step.append(
            _row(model, *((ms, ".1f") for ms in steps), (_ratio(steps[0], steps[2]), ".3f"))
        )
        start.append(
            _row(
                model,
                *((run.get("first_step_s"), ".2f") for run in each),
                (ours.get("settled_s"), ".0f"),
            )
        )
        memory.append(_row(model, *((run.get("peak_mib"), ".0f") for run in each)))
        agreement.append(_row(model, *((gap, ".0e") for gap in gaps)))
    return {
        "Device time": device,
        "A step": step,
        "Starting": start,
        "Peak memory": memory,
        "Agreement with eager": agreement,
    } | _backend_tables(results)


def summary(results: Results) -> list[str]:
    sentences = []
    whole = [runs for model, runs in results["models"].items() if not model.endswith(".loss")]
    for runner, over in (("tiletune", "eager"), ("compile", "eager"), ("backend", "compile")):
        if speedups := [ratio for runs in whole if (ratio := _speedup(runs, runner, over))]:
            sentences.append(
                f"Over {len(speedups)} models, {'the back end' if runner == 'backend' else runner} "
                f"is {statistics.geometric_mean(speedups):.2f} "
                f"times as fast as {over} on the device, in geometric mean."
            )
    return sentences + failures(results)


def markdown(results: Results) -> str:
    cut = f" The models are cut to {layers} layers." if (layers := results["layers"]) else ""
    settling = (
        "The program called `wait_for_tuning`, and takes longer to settle if it runs on."
        if results["waits_for_tuning"]
        else "The program ran steps all the while."
    )
    parts = [
        "# Whole models",
        f"From `scripts/benchmark --models`, which writes this page: {machine_of(results)}.{cut}",
        "![Each model's speed-up over eager](models.svg)",
        GUIDE,
        " ".join(summary(results)),
        *results.get("remarks", []),
        *(f"## {title}\n\n{piped(table)}" for title, table in tables(results).items()),
        "## Method",
        METHOD.format(settling=settling),
    ]
    return "\n\n".join(parts) + "\n"


def terminal(results: Results) -> str:
    titled = [f"{title}\n{aligned(table)}" for title, table in tables(results).items()]
    return "\n\n".join([machine_of(results), *titled, *summary(results)])


BARS = {
    "tiletune": ("tiletune.enable()", "#7cc4a8"),
    "compile": ("torch.compile", "#9a9a9a"),
    "backend": ('torch.compile(backend="tiletune")', "#1b7f5c"),
}


def figure(results: Results) -> Any:
    """Each model's speed-ups over eager, by the device's time and by the clock."""
    from matplotlib.figure import Figure

    models = {name: runs for name, runs in results["models"].items() if "eager" in runs}
    drawing = Figure(figsize=(8, 1.3 + 0.5 * len(models)), layout="constrained")
    titles = {"device_ms": "On the device", "step_ms": "A whole step"}
    panels = drawing.subplots(1, 2, sharex=True, sharey=True)
    for axes, (key, title) in zip(panels, titles.items(), strict=True):
        for place, (runner, (label, colour)) in enumerate(BARS.items(), -1):
            bars = {}
            for row, runs in enumerate(models.values()):
                own = runs.get(runner, {})
                if ratio := _ratio(own.get(f"eager_{key}", runs["eager"].get(key)), own.get(key)):
                    bars[row + 0.27 * place] = ratio
            drawn = axes.barh([*bars], [*bars.values()], 0.27, color=colour, label=label)
            axes.bar_label(drawn, fmt="%.2f", fontsize=7, padding=2)
        axes.axvline(1, color="black", linewidth=0.6)
        axes.set(title=title, xlabel="Speed-up over eager")
        axes.margins(x=0.12)
    panels[0].set_yticks(range(len(models)), [name.replace("$", r"\$") for name in models])
    panels[0].invert_yaxis()
    drawing.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return drawing
