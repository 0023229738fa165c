"""The four ways to run a model. Each has its own process, so that its first step is a first."""

import statistics
import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch

import tiletune
from compare import timing
from compare.models.steps import Model, Spec, class_of

Figures = dict[str, Any]

# Steps are timed until there are this many, and they have taken this long.
LEAST_STEPS = 3
LEAST_SECONDS = 0.6
ROUNDS = 6
MOST_SETTLING_SECONDS = 600


@dataclass(frozen=True)
class Options:
    layers: int | None = None
    waits_for_tuning: bool = False


def _load_libraries() -> None:
    """The first process to use cuBLAS or cuDNN reads it from disk, which is no model's cost."""
    x = torch.ones(1, 8, 64, 64, device="cuda", dtype=torch.bfloat16)
    torch.conv2d(x @ x, x)
    torch.nn.functional.scaled_dot_product_attention(x, x, x)


class Eager:
    """`prepare` runs beside the other processes, and `measure` has the GPU to itself."""

    def __init__(self, spec: Spec, options: Options) -> None:
        self.spec, self.options = spec, options
        self.figures: Figures = {}

    def prepare(self) -> None:
        class_of(self.spec)

    def build(self) -> None:
        _load_libraries()
        self.model = Model(self.spec, self.options.layers, "cuda")

    def measure(self) -> Figures:
        self.build()
        self.figures["first_step_s"] = timing.seconds_of(self.model.step)
        return self.finish(self.time_steps())

    def time_steps(self) -> list[float]:
        seconds: list[float] = []
        while len(seconds) < LEAST_STEPS or sum(seconds) < LEAST_SECONDS:
            seconds.append(timing.seconds_of(self.model.step))
        return seconds

    def finish(self, step_seconds: list[float]) -> Figures:
        """The profiler comes last, since it slows every later launch."""
        self.figures["step_ms"] = statistics.median(step_seconds) * 1e3
        torch.cuda.reset_peak_memory_stats()
        self.model.step()
        self.figures["peak_mib"] = torch.cuda.max_memory_allocated() / 2**20
        self.figures |= self.model.checksums()

        torch.cuda.synchronize()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            timing.seconds_of(self.model.step)
        nanoseconds: Counter[str] = Counter()
        for event in profile.profiler.kineto_results.events():
            if event.device_type().name == "CUDA":
                nanoseconds[event.name()[:160]] += event.duration_ns()
        self.figures["device_ms"] = nanoseconds.total() / 1e6
        self.figures["largest_ms"] = {name: ns / 1e6 for name, ns in nanoseconds.most_common(20)}
        return self.figures


class Compiled(Eager):
    backend = "inductor"

    def prepare(self) -> None:
        self.build()
        self.model.forward = torch.compile(self.model.forward, backend=self.backend)
        self.figures["first_step_s"] = timing.seconds_of(self.model.step)
        self.model.checksums()  # Without dropout it is compiled again.
        self.model.module.zero_grad()
        torch.cuda.empty_cache()

    def measure(self) -> Figures:
        self.model.step()
        return self.finish(self.time_steps())


class CompiledWithTiletune(Compiled):
    backend = "tiletune"

    def prepare(self) -> None:
        super().prepare()
        # The other processes would disturb its searches, so those start again when it is alone.
        tiletune.configure()

    def measure(self) -> Figures:
        start = time.perf_counter()
        self.model.step()
        tiletune.wait_for_tuning()
        self.figures["settled_s"] = time.perf_counter() - start
        self.figures["regions"] = sorted({row["operator"] for row in tiletune.replacements()})
        return super().measure()


class Enabled(Eager):
    def measure(self) -> Figures:
        self.build()
        start = time.perf_counter()
        tiletune.enable()
        timing.seconds_of(self.model.step)
        self.figures["first_step_s"] = time.perf_counter() - start
        self._settle()
        self.figures["settled_s"] = time.perf_counter() - start

        # A host's speed drifts by more than the target allows, so eager is timed here too.
        ours, theirs = [], []
        for _ in range(ROUNDS):
            self._let_hooks_rest()
            ours += self.time_steps()
            tiletune.disable()
            theirs += self.time_steps()
            tiletune.enable()
            self._settle()
        self._let_hooks_rest()
        self.figures["eager_step_ms"] = statistics.median(theirs) * 1e3
        self.figures["replacements"] = [row for row in tiletune.replacements() if row["pytorch_us"]]
        return self.finish(ours)

    def _let_hooks_rest(self) -> None:
        """`enable` brings back every hook, and those that do not pay leave one after another."""
        ours = -1
        while ours != (ours := sum(row["ours"] for row in tiletune.replacements())):
            self.time_steps()

    def _settle(self) -> None:
        """Runs steps until no problem of a step is open."""

        def open_calls() -> int:
            rows = tiletune.replacements()
            return sum(row["calls"] for row in rows if row["status"].startswith("being"))

        deadline = time.perf_counter() + MOST_SETTLING_SECONDS
        calls = -1
        while calls != (calls := open_calls()) and time.perf_counter() < deadline:
            if self.options.waits_for_tuning:
                tiletune.wait_for_tuning()
            timing.seconds_of(self.model.step)
        tiletune.wait_for_tuning()


RUNNERS = {
    "compile": Compiled,
    "backend": CompiledWithTiletune,
    "tiletune": Enabled,
    "eager": Eager,
}


def applies(runner: str, spec: Spec, peers: list[str]) -> bool:
    if runner in ("compile", "backend"):
        return "compile" in peers and spec["task"] != "generate"
    return not spec.get("only_loss") and runner in ("tiletune", *peers)
