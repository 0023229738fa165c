"""Includes point one way, between the top-level folders and between the folders of tuner/."""

import ast
import re
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def includes_of(folder):
    """Yields each source file under a folder with each file of ours that it includes."""
    for path in folder.rglob("*"):
        if path.suffix not in {".h", ".cpp", ".cuh", ".cu"}:
            continue
        for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', path.read_text(), re.MULTILINE):
            for base in (path.parent, ROOT, ROOT / "include"):
                if (base / name).is_file():
                    yield path, (base / name).resolve()
                    break


def assert_no_cycle(folders):
    # For each folder, the others that it includes, each with one include that shows it.
    uses = {folder: {} for folder in folders}
    for folder in folders:
        for source, header in includes_of(folder):
            for other in folders:
                if other != folder and header.is_relative_to(other):
                    uses[folder][other] = (
                        f"{source.relative_to(ROOT)} includes {header.relative_to(ROOT)}"
                    )
    assert any(uses.values())
    try:
        TopologicalSorter(uses).prepare()
    except CycleError as error:
        cycle = error.args[1]
        pytest.fail("\n".join(uses[user][used] for used, user in pairwise(cycle)))


def test_top_level_folders_have_no_cycle():
    names = "bench cache cli examples include kernel_templates ops python tests tuner"
    assert_no_cycle([ROOT / name for name in names.split()])


def test_folders_of_the_tuner_have_no_cycle():
    assert_no_cycle([path for path in (ROOT / "tuner").iterdir() if path.is_dir()])


def test_the_tuner_has_no_loose_files():
    assert [path.name for path in (ROOT / "tuner").iterdir() if path.is_file()] == []


def test_python_modules_import_each_other_in_no_cycle():
    package = ROOT / "python/tiletune"
    names = {
        ".".join(("tiletune", *path.relative_to(package).with_suffix("").parts)): path
        for path in package.rglob("*.py")
    }

    def imported(path):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                yield from (node.module, *(f"{node.module}.{one.name}" for one in node.names))

    uses = {name: names.keys() & {*imported(path)} for name, path in names.items()}
    assert len(list(TopologicalSorter(uses).static_order())) == len(names) > 10


def test_device_code_asserts_in_characters_that_nvrtc_prints():
    """It puts a question mark for any that C++20's basic character set lacks."""
    texts = [path.read_text() for path in (ROOT / "kernel_templates").rglob("*.cuh")]
    assertions = re.findall(r"static_assert\(.*?\);\n", "".join(texts), re.S)
    assert len(assertions) > 20
    assert [text for text in assertions if re.search(r"[`$@]|[^\0-~]", text)] == []
