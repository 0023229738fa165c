import json
import os
import shutil
import subprocess
import sys
import venv
from importlib.util import find_spec
from pathlib import Path

import pytest

from support import ROOT, run_python


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The `bin` of a new environment that has the wheel, and NVIDIA's wheels beside it."""
    if not find_spec("tvm_ffi"):
        pytest.skip("it needs the build tools of scripts/setup-python")
    home = tmp_path_factory.mktemp("installed")
    pip = [sys.executable, "-m", "pip", "-q"]
    built = ["-Ccmake.source-dir=tests/programs/existing_build", "--no-build-isolation"]
    subprocess.run([*pip, "wheel", "--no-deps", *built, "-w", home, ROOT], check=True)
    venv.create(home / "env")
    python = home / "env/bin/python"
    subprocess.run(
        [*pip, "--python", python, "install", "--no-deps", *home.glob("*.whl")], check=True
    )
    (packages,) = home.glob("env/lib/*/site-packages")
    (packages / "nvidia").symlink_to(find_spec("nvidia").submodule_search_locations[0])
    return python.parent


@pytest.mark.xdist_group("wheel")
def test_a_wheel_compiles_with_no_toolkit(installed):
    if subprocess.run(["unshare", "-rm", "true"]).returncode != 0:
        pytest.skip("hiding the toolkit needs a mount namespace")
    toolkit = Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc").resolve().parents[1]
    script = 'mount -t tmpfs hidden "$0" && exec "$@"'

    def doctor(*options):
        command = [installed / "tune-offline", "doctor", "--json", *options]
        outcome = subprocess.run(
            ["unshare", "-rm", "sh", "-c", script, toolkit, *command],
            env={"PATH": os.defpath, "TILETUNE_CACHE": str(installed / "unused.sqlite")},
            capture_output=True,
            text=True,
        )
        return {row["check"]: row["detail"] for row in json.loads(outcome.stdout)}

    assert doctor()["NVRTC"] == "NVRTC 13.0 compiled a kernel for sm_90a"
    assert doctor("--device", "emulator")["trial"] == "a kernel was compiled, checked and timed"


@pytest.mark.xdist_group("wheel")
def test_a_wheel_works_outside_the_checkout(installed, tmp_path):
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
        from importlib.metadata import entry_points
        print(entry_points(group="torch_dynamo_backends")["tiletune"].value)
    """
    output = run_python(code, installed / "python", env=env, cwd=tmp_path)
    assert output == "[2. 2.] True\ntiletune._backend:compile_graph\n"
    listing = subprocess.run(
        [installed / "tune-offline", "list"], env=env, capture_output=True, text=True
    )
    assert "1 winner in" in listing.stdout


@pytest.mark.parametrize(
    "program", sorted(ROOT.glob("tests/promises/programs/*.py")), ids=lambda path: path.stem
)
def test_a_program_written_for_a_release_still_runs(tuning, program):
    assert run_python(program.read_text()) == "kept\n"
