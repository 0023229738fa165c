"""The documentation's examples run, and its links lead somewhere."""

import re

import pytest
import torch

import tiletune
from support import DEVICE, ON_GPU, ROOT, randn

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples_run(page, tuning):
    tiletune.configure(max_candidates=2)
    names = {"tiletune": tiletune, "x": randn(4, 8), "bias": randn(8), "gate": randn(4, 8)}
    try:
        for code in blocks(page, "python"):
            exec(code if ON_GPU else code.replace('"cuda"', '"cpu"').replace("4096", "16"), names)
        if "dense" in names:
            names["dense"](names["x"], randn(8, 8), names["bias"])
        if tiletune.settings()["strategy"]:
            tiletune.matmul(names["x"], randn(8, 8))
        assert tuning()["tuned"] > 0 or page.name in ("enable.md", "compile.md")
    finally:
        tiletune.disable()
        tiletune.configure(strategy=None, max_candidates=0)


@pytest.mark.parametrize(
    ("page", "example"), [("writing-a-kernel", "own_kernel"), ("matmul-tutorial", "own_matmul")]
)
def test_a_tutorial_quotes_its_example(page, example):
    program = re.sub(r"\s", "", (ROOT / f"examples/{example}.cpp").read_text())
    kernel, host = blocks(ROOT / f"docs/{page}.md", "cpp")[:2]
    for line in (kernel + host).splitlines():
        assert re.sub(r"\s", "", line) in program


@pytest.mark.skipif(ON_GPU and torch.cuda.get_device_capability() < (9, 0), reason="it needs sm_90")
def test_the_tile_librarys_examples_run():
    first, _, kernel = blocks(ROOT / "docs/tile-library.md", "cpp")
    x, y = randn(7, 900), torch.empty(7, 900, device=DEVICE)
    tiletune.Kernel(first, "centre_rows", space={"threads": [128]}, grid=lambda c, p: 2)(x, y)
    torch.testing.assert_close(y, x - x.mean(1, keepdim=True))

    running_maximum = tiletune.Kernel(
        "#include <tiletune/tile.cuh>\nusing namespace tiletune;\n" + kernel,
        "running_maximum",
        space={"threads": [256], "blocks": [2]},
        grid=lambda c, p: 2,
        cluster=lambda c, p: 2,
        out=1,
    )
    x, y = randn(5000), torch.empty(5000, device=DEVICE)
    running_maximum(x, y)
    assert torch.equal(y, x.cummax(0).values)


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w-]", "", h.replace(" ", "-")) for h in headings]
