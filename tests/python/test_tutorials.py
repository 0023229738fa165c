"""examples/tutorials: each runs, is right under other candidates, and is as short as in Triton."""

import re
import runpy

import pytest
import torch

import tiletune
from compare.tutorials import lengths, run
from compare.tutorials.cases import CASES
from support import DEVICE, ON_GPU, ROOT, needs_gpu, randn

BY_TUTORIAL = {case.tutorial: case for case in CASES}
each_tutorial = pytest.mark.parametrize("name", BY_TUTORIAL)


def small_inputs(case):
    torch.manual_seed(0)
    with torch.device(DEVICE):
        return case.make_inputs(*case.small_sizes)


def test_the_benchmark_has_every_tutorial():
    assert {path.stem for path in lengths.OURS.glob("*.py")} == BY_TUTORIAL.keys()


@each_tutorial
def test_it_runs_as_a_script(name, capsys):
    torch.manual_seed(0)
    runpy.run_path(str(lengths.OURS / f"{name}.py"), run_name="__main__")
    assert capsys.readouterr().out.endswith(".\n")


@each_tutorial
@pytest.mark.sampled(0.25)
def test_it_is_right_when_tuned(name, tuning, capfd):
    if not ON_GPU:  # On a busy machine, the emulator compiles only one within the usual budget.
        tiletune.configure(max_candidates=3, budget_seconds=600)
    case = BY_TUTORIAL[name]
    try:
        run.check(case, run.tutorial(name)[case.function], small_inputs(case))
    finally:
        tiletune.configure(max_candidates=0, budget_seconds=5)
    assert tuning()["timed"] > 1
    assert "disagree" not in capfd.readouterr().err


@needs_gpu
def test_no_candidate_of_attention_loses_for_rounding_a_long_sequence(tuning, capfd):
    tiletune.configure(budget_seconds=600)  # A busy host would not get through enough of them.
    try:
        run.tutorial("attention")["attention"](*randn(3, 1, 8, 4096, 64, dtype=torch.bfloat16))
    finally:
        tiletune.configure(budget_seconds=5)
    assert tuning()["timed"] > 10
    assert "disagree" not in capfd.readouterr().err


@needs_gpu
@each_tutorial
def test_every_candidate_is_right(name):
    case = BY_TUTORIAL[name]
    inputs, function = small_inputs(case), run.tutorial(name)[case.function]
    seen = []
    with torch.autograd.set_multithreading_enabled(False):
        tiletune.for_each_candidate(lambda: run.check(case, function, inputs), seen.append)
    assert len(seen) > 1


@needs_gpu
@each_tutorial
def test_the_triton_version_is_right(name):
    case = BY_TUTORIAL[name]
    version = pytest.importorskip(f"triton_tutorials.{name}")
    run.check(case, getattr(version, case.function), small_inputs(case))


@each_tutorial
def test_it_is_no_longer_than_the_triton_version(name):
    assert 4 < lengths.of_ours(name) <= lengths.of_triton(name) < 70


@each_tutorial
def test_the_page_quotes_the_whole_kernel_and_nothing_that_the_file_lacks(name):
    sections = (ROOT / "docs/tutorials.md").read_text().split("\n## ")
    (section,) = [text for text in sections if f"[`{name}.py`]" in text]
    kernel, *others = re.findall(r"```\w+\n(.*?)```", section, re.S)
    assert run.tutorial(name)["SOURCE"].endswith("tiletune;\n\n" + kernel)
    assert all(code in (lengths.OURS / f"{name}.py").read_text() for code in others)


@pytest.mark.parametrize(
    "pins", [{"threads": 64, "rows": 32, "keys": 32}, {"threads": 128, "rows": 64, "keys": 64}]
)
def test_attention_is_right_without_warpgroups_and_without_the_copy_engine(pins):
    kernel = run.tutorial("attention")["kernel"].pin(stages=2, **pins)
    q, k, v = randn(3, 1, 1, 150, 41, dtype=torch.float16)[..., 1:]
    out = torch.empty_like(q)
    kernel(q, k, v, out, 0.25)
    wide = (x.double() for x in (q, k, v))
    scale = 0.25 * torch.tensor(2.0).log().item()
    expected = torch.nn.functional.scaled_dot_product_attention(*wide, is_causal=True, scale=scale)
    torch.testing.assert_close(out.double(), expected, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90", "sm_120"])
def test_attention_fits_in_registers_on_other_gpus(architecture):
    kernel = run.tutorial("attention")["kernel"].pin(rows=128, keys=64, stages=2, threads=256)
    x = torch.empty(4, 32, 4096, 128, dtype=torch.bfloat16, device="meta")
    (compiled,) = kernel.compile(x, x, x, x, 1.0, architecture=architecture)
    assert compiled["spilled_bytes"] == 0


def test_a_line_kernel_with_a_backward_pass_works_inside_torch_compile():
    case = BY_TUTORIAL["cross_entropy"]
    function = run.tutorial("cross_entropy")[case.function]
    run.check(
        case, torch.compile(function, backend="aot_eager", fullgraph=True), small_inputs(case)
    )
