import math
import os
import random
from itertools import groupby

import pytest
import torch

import tiletune
from support import ON_GPU, RUNS_EVERY_CASE
from tiletune._replacements import COMPILED


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    """One for the run. Each of pytest-xdist's workers has a directory inside the run's."""
    own = tmp_path_factory.getbasetemp()
    return (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "cache.sqlite"


@pytest.fixture(autouse=True)
def default_plans(shared_cache):
    """Most tests are of results and not of tuning, so they run default plans and share binaries."""
    tiletune.configure(
        cache=shared_cache,
        device="cuda" if ON_GPU else "emulator",
        mode="default",
        max_candidates=0,
    )


@pytest.fixture
def tuning(default_plans, tmp_path):
    """Tunes, on an empty cache. Gives a function that returns what the counters have gained."""
    tiletune.configure(cache=tmp_path / "cache.sqlite", mode="tune")
    before = tiletune.stats()
    return lambda: {name: count - before[name] for name, count in tiletune.stats().items()}


@pytest.fixture
def fresh_compiler():
    """torch.compile forgets its graphs, and afterwards `replacements` forgets their calls."""
    torch.compiler.reset()
    tiletune.disable()
    yield
    for row in COMPILED.values():
        row["calls"] = 0


def pytest_collection_modifyitems(items):
    """Most cases cost a compilation, so the emulator runs a seeded share of a `sampled` test."""
    if RUNS_EVERY_CASE:
        return
    for _, group in groupby(items, lambda item: item.originalname):
        cases = list(group)
        if mark := cases[0].get_closest_marker("sampled"):
            # With one seed, tests that have the same cases run the same ones, and share binaries.
            for case in random.Random(0).sample(cases, math.floor(len(cases) * (1 - mark.args[0]))):
                case.add_marker(pytest.mark.skip("it needs a GPU, or TILETUNE_ALL_SAMPLES=1"))


def pytest_terminal_summary(terminalreporter):
    totals = {}
    for report in terminalreporter.stats.get("passed", []):
        for what, count in report.user_properties:
            totals[what] = totals.get(what, 0) + count
    for what, count in sorted(totals.items()):
        terminalreporter.write_line(f"{count:7} {what}")
