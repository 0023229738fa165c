import os
import random
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

import tiletune

ON_GPU = torch.cuda.is_available() and os.environ.get("TILETUNE_DEVICE") != "emulator"
RUNS_EVERY_CASE = ON_GPU or os.environ.get("TILETUNE_ALL_SAMPLES") == "1"
DEVICE = "cuda" if ON_GPU else "cpu"
ROOT = Path(__file__).parents[2]

needs_gpu = pytest.mark.skipif(not ON_GPU, reason="it needs a GPU")


def randn(*shape, dtype=torch.float32, seed=0, requires_grad=False):
    generator = torch.Generator().manual_seed(seed + sum(shape))
    values = torch.randn(shape, generator=generator, dtype=torch.float64)
    return values.to(DEVICE, dtype).requires_grad_(requires_grad)


def sample_inputs(op, dtype, requires_grad=False):
    """An OpInfo's own method of this name searches the stack at each call, which is slow.

    The max pools have a thousand samples, and most are a compilation. So each type gets a seeded
    few of those, unless TILETUNE_ALL_SAMPLES is 1."""
    samples = list(op.sample_inputs_func(op, DEVICE, dtype, requires_grad))
    is_cut = len(samples) > 500 and os.environ.get("TILETUNE_ALL_SAMPLES") != "1"
    return random.Random(str(dtype)).sample(samples, 20) if is_cut else samples


def tensor(values, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype, device=DEVICE)


def assert_identical(got, expected):
    """In type and in value, the sign of zero included."""
    torch.testing.assert_close(got, expected, rtol=0, atol=0, equal_nan=True)
    assert torch.equal(got.signbit() & (got == 0), expected.signbit() & (expected == 0))


def environment():
    """For a new process that is to use the same package, device and cache."""
    settings = tiletune.settings()
    paths = [
        str(Path(tiletune.__file__).parents[1]),
        str(ROOT / "bench"),
        str(Path(__file__).parent),
    ]
    return os.environ | {
        "PYTHONPATH": os.pathsep.join([*paths, os.environ.get("PYTHONPATH", "")]),
        "TILETUNE_DEVICE": settings["device"],
        "TILETUNE_CACHE": str(settings["cache"]),
    }


def run_python(code, python=sys.executable, **options):
    options.setdefault("env", environment())
    result = subprocess.run(
        [python, "-c", textwrap.dedent(code)],
        capture_output=True,
        text=True,
        timeout=300,
        **options,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@contextmanager
def enabled(force=True):
    tiletune.enable(force=force)
    try:
        yield
    finally:
        tiletune.disable()


def taken_over():
    """The operators of PyTorch that have run our kernels, without their namespace."""
    return {r["operator"].partition("::")[2] for r in tiletune.replacements() if r["ours"]}


PUBLIC_NAMES = [*tiletune.__all__, "max", "min", "round"]
