import os
import subprocess
import sys
import venv
from importlib.util import find_spec
from pathlib import Path

import pytest

from support import ROOT, run_python


@pytest.mark.skipif(
    not find_spec("tvm_ffi"), reason="it needs the build tools of scripts/setup-python"
)
def test_a_wheel_works_outside_the_checkout(tmp_path):
    pip = [sys.executable, "-m", "pip", "-q"]
    quickly = ["-Ccmake.define.CMAKE_CXX_FLAGS_RELEASE=-O0", "--no-build-isolation"]
    subprocess.run([*pip, "wheel", "--no-deps", *quickly, "-w", tmp_path, ROOT], check=True)
    venv.create(tmp_path / "env")
    python = tmp_path / "env/bin/python"
    subprocess.run(
        [*pip, "--python", python, "install", "--no-deps", *tmp_path.glob("*.whl")], check=True
    )

    borrowed = tmp_path / "borrowed"
    borrowed.mkdir()
    for folder in Path(find_spec("numpy").origin).parents[1].glob("numpy*"):
        (borrowed / folder.name).symlink_to(folder.resolve())
    env = os.environ | {
        "PYTHONPATH": str(borrowed),
        "TILETUNE_DEVICE": "emulator",
        "TILETUNE_CACHE": str(tmp_path / "cache.sqlite"),
    }
    code = """
        import numpy, pathlib, tiletune
        files = {path.name for path in pathlib.Path(tiletune.__file__).parent.iterdir()}
        wanted = {"py.typed", "_native.pyi", "tiletune-worker"}
        print(tiletune.add(numpy.ones(2), 1), wanted <= files)
    """
    assert run_python(code, python, env=env, cwd=tmp_path) == "[2. 2.] True\n"
    listing = subprocess.run(
        [tmp_path / "env/bin/tune-offline", "list"], env=env, capture_output=True, text=True
    )
    assert "1 winner in" in listing.stdout


def test_a_program_written_for_the_first_release_still_runs(tuning):
    program = ROOT / "tests/promises/programs/release_0_1.py"
    assert run_python(program.read_text()) == "kept\n"
