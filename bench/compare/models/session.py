"""Starts the models' processes side by side, and gives each the GPU in turn."""

import os
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, wait
from multiprocessing import get_context
from pathlib import Path

import tiletune
from compare.models.runners import RUNNERS, Eager, Figures, Options, applies
from compare.models.steps import Spec

_runner: Eager


def _prepare(name: str, spec: Spec, options: Options, directory: Path) -> None:
    global _runner
    # cuDNN and PyTorch compile kernels too, and keep them for the next process.
    compilers = (
        "TORCHINDUCTOR_CACHE_DIR",
        "TRITON_CACHE_DIR",
        "CUDA_CACHE_PATH",
        "PYTORCH_KERNEL_CACHE_PATH",
    )
    os.environ |= dict.fromkeys(compilers, str(directory))
    tiletune.configure(
        cache=directory / "cache.sqlite", shipped_caches=[], mode="tune", device="cuda"
    )
    _runner = RUNNERS[name](spec, options)
    _runner.prepare()


def _measure() -> Figures:
    return _runner.measure()


def measure(
    specs: list[Spec], peers: list[str], options: Options
) -> Iterator[tuple[str, str, Figures]]:
    """Yields a model's name, a runner's, and its figures. Each runner starts with empty caches."""
    runs = [(name, spec) for name in RUNNERS for spec in specs if applies(name, spec, peers)]
    with tempfile.TemporaryDirectory() as root:
        processes = [ProcessPoolExecutor(1, get_context("spawn")) for _ in runs]
        prepared = [
            process.submit(_prepare, name, spec, options, Path(tempfile.mkdtemp(dir=root)))
            for process, (name, spec) in zip(processes, runs, strict=True)
        ]
        wait(prepared)
        for process, preparation, (name, spec) in zip(processes, prepared, runs, strict=True):
            with process:
                try:
                    preparation.result()
                    figures = process.submit(_measure).result()
                except Exception as error:  # One failure, of any kind, must not lose the others.
                    figures = {"error": " ".join(repr(error).split())}
            print(f"{spec['name']}, {name}: {figures.get('error', 'done')}", file=sys.stderr)
            yield spec["name"], name, figures
