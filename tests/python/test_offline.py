"""Tuning ahead of time for Python programs, and search strategies."""

import json
import subprocess

import pytest
import torch

import tiletune
from compare import cases
from compare.check import check
from first_use import measure
from support import DEVICE, ROOT, environment, randn

TUNE_OFFLINE = ROOT / "build/tune-offline"


def tune_offline(*arguments):
    command = [TUNE_OFFLINE, *arguments, "--json"]
    result = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def scale_kernel():
    return tiletune.Kernel(
        (ROOT / "examples/scale.cu").read_text(),
        "scale",
        space={"threads": [128, 64, 256], "vec": [4, 1, 2]},
        valid=lambda c, p: c["threads"] * c["vec"] <= 512,
        grid=lambda c, p: tiletune.ceil_div(p.numel(0), c["threads"] * c["vec"]),
        out=1,
    )


def program():
    """Makes calls that examples/workload.json describes."""
    x = randn(16, 64, dtype=torch.float16)
    torch.testing.assert_close(tiletune.softmax(x, -1), x.softmax(-1))
    x, bias = randn(8, 96), randn(96)
    gated = tiletune.fuse(lambda x, bias: tiletune.silu(x + bias) * x)(x, bias)
    torch.testing.assert_close(gated, torch.nn.functional.silu(x + bias) * x)
    x, y = randn(1000), randn(1000, seed=1)
    scale_kernel()(x, y, 3.0)
    torch.testing.assert_close(y, x * 3)


@pytest.fixture
def restore_settings():
    before = tiletune.settings()
    yield
    tiletune.configure(**before)


@pytest.mark.parametrize("source", ["misses", "workload"])
def test_a_shipped_cache_serves_a_strict_program(source, restore_settings, tuning, tmp_path):
    jobs = ROOT / "examples/workload.json"
    if source == "misses":
        jobs = tmp_path / "misses.sqlite"
        tiletune.configure(mode="cached", misses=jobs)
        program()
    shipped = tmp_path / "shipped.sqlite"
    options = ["--cache", shipped, "--only", r"\b(64|96|1000)\b", "--max-candidates", "2"]
    assert tune_offline("run", jobs, *options)["tuned"] == 3
    shipped.chmod(0o444)

    before = tuning()
    tiletune.configure(mode="strict", cache=tmp_path / "own.sqlite", shipped_caches=[shipped])
    program()
    assert tuning() == before | {"reused": before["reused"] + 3}


def test_an_expression_in_a_workload_has_the_key_of_pythons(tuning, tmp_path):
    texts = ["-2 * x ** 2 + (1 - 0.5) * n", "where(0 < x, exp(x) / exp(x), x // 3)"]
    inputs = [{"name": "x", "shape": [5], "dtype": "float"}, {"name": "n", "value": 2}]
    case = {"name": "f", "op": "fuse", "args": {"expression": texts, "name": "f"}, "inputs": inputs}
    (tmp_path / "w.json").write_text(json.dumps([case]))
    tune_offline("run", tmp_path / "w.json", "--max-candidates", "1")

    def f(x, n):
        return [eval(text, vars(tiletune) | {"x": x, "n": n}) for text in texts]

    tiletune.configure(mode="strict")
    x = randn(5)
    torch.testing.assert_close(tiletune.fuse(f)(x, 6)[0], -2 * x**2 + 3)
    assert tuning()["reused"] == 1


def test_a_formula_along_rows_has_the_key_of_pythons(tuning, tmp_path):
    inputs = [{"name": "x", "shape": [3, 5], "dtype": "float"}]
    case = {"name": "f", "op": "fuse", "args": {"expression": "x - mean(x)"}, "inputs": inputs}
    (tmp_path / "w.json").write_text(json.dumps([case]))
    tune_offline("run", tmp_path / "w.json", "--max-candidates", "1")
    tiletune.configure(mode="strict")
    tiletune.fuse(lambda x: x - x.mean(-1, keepdim=True))(randn(3, 5))
    assert tuning()["reused"] == 1


def spec(*shape, **rest):
    return {"shape": shape, "dtype": "float32"} | rest


INDEX = spec(4, 8, dtype="int64", fill="randint", high=8)
TRAINED = {
    "swiglu": ([spec(4, 8), spec(8)], {}),
    "tanh": ([spec(2, 3, 2, 2, layout="channels_last", fill="small")], {}),
    "matmul_bias_gelu": ([spec(4, 8), spec(8, 8, layout="transposed"), spec(8)], {}),
    "matmul": ([spec(2, 4, 8, constant=True), spec(8, 8)], {}),
    "layer_norm": ([spec(4, 8), spec(8, constant=True), spec(8)], {}),
    "add_rms_norm": ([spec(4, 8), spec(4, 8), spec(8)], {}),
    "dropout": ([spec(4, 8)], {"p": 0.25}),
    "cross_entropy": ([spec(4, 8), INDEX | {"shape": [4]}], {}),
    "embedding": ([INDEX, spec(8, 4)], {}),
    "rotary": ([spec(2, 4, 8), spec(4, 8, constant=True), spec(4, 8, constant=True)], {}),
    "mean": ([spec(4, 8)], {"dim": 1}),
    "amax": ([spec(4, 8)], {"dim": 1}),
    "scatter_add": ([spec(4, 8), INDEX, spec(4, 8)], {"dim": 1}),
}


@pytest.mark.parametrize("op", TRAINED)
@pytest.mark.sampled(0.5)
def test_a_case_that_trains_leaves_a_training_step_no_miss(op, restore_settings, tuning, tmp_path):
    case = {"name": op, "op": op, "inputs": TRAINED[op][0], "args": TRAINED[op][1], "train": True}
    (tmp_path / "w.json").write_text(json.dumps([case]))
    tune_offline("run", tmp_path / "w.json", "--max-candidates", "1")
    tiletune.configure(mode="strict")
    check(case, cases.ours(case), [cases.make_input(one, DEVICE) for one in case["inputs"]])
    assert tuning()["reused"] >= (1 if op == "dropout" else 2)


def test_a_strategy_in_python_chooses_what_is_tried(restore_settings, tuning):
    seen = []

    def only_narrow(trials):
        narrow = [i for i, (_, config) in enumerate(trials.candidates) if config["threads"] == 64]
        seen.extend([trials, trials.candidates[trials.starts[0]], trials.time(narrow)])

    tiletune.configure(strategy=only_narrow, search="random")
    assert tiletune.settings()["strategy"] is only_narrow
    scale_kernel()(randn(9), randn(9), 2.0)
    trials, default, times = seen
    assert default == ("", {"threads": 128, "vec": 4})
    assert len(times) == 3 and min(times) > 0
    assert tuning()["timed"] == 4
    with pytest.raises(RuntimeError, match="the search is over"):
        trials.time([0])

    tiletune.configure(strategy=lambda trials: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        scale_kernel()(randn(99), randn(99), 2.0)


def test_the_first_use_benchmark_compares_winners(tuning):
    figures = measure(
        TUNE_OFFLINE, ROOT / "examples/workload.json", "scale.*1000", 2, environment()
    )
    [(name, ratios)] = figures.items()
    assert name.startswith("scale")
    assert len(ratios) == 2
    assert min(ratios) >= 1


def test_compile_shows_each_candidate_with_no_gpu(tmp_path):
    def compile_(workload, *options):
        command = [TUNE_OFFLINE, "compile", workload, *options]
        hidden = environment() | {"CUDA_VISIBLE_DEVICES": "", "TILETUNE_DEVICE": "cuda"}
        return subprocess.run(command, env=hidden, capture_output=True, text=True)

    (tmp_path / "put.cu").write_text("""template <class Config> __global__ void put(float* y) {
      static_assert(Config::threads == 32); *y = 1; }""")
    kernel = {
        "file": "put.cu",
        "entry": "put",
        "space": {"threads": [32, 64]},
        "grid": "1",
    }
    cases = [
        {
            "name": "own",
            "kernel": kernel,
            "inputs": [{"shape": [1], "dtype": "float32", "role": "out"}],
        },
        {"name": "huge", "op": "neg", "inputs": [{"shape": [1 << 34], "dtype": "float64"}]},
    ]
    (workload := tmp_path / "cases.json").write_text(json.dumps(cases))

    own = compile_(workload, "--only", "own", "--architecture", "sm_75")
    assert own.returncode == 1, own.stderr
    assert "for sm_75" in own.stdout and "threads=64: source.cu, line 2: static" in own.stdout
    (huge,) = json.loads(compile_(workload, "--only", "huge", "--json").stdout)
    assert len(huge["candidates"]) > 3 and all(one["registers"] > 0 for one in huge["candidates"])
    assert compile_(workload, "--architecture", "ampere").returncode == 2


@pytest.mark.parametrize("name", ["layers", "extra"])
def test_every_case_of_the_benchmark_is_understood(name, tmp_path):
    """All the cases are checked in order before any runs, so only the last may be refused."""
    listed = json.loads((ROOT / f"bench/{name}.json").read_text())
    (file := tmp_path / "all.json").write_text(
        json.dumps([*listed, {"name": "last", "op": "?", "inputs": []}])
    )
    command = [TUNE_OFFLINE, "run", file]
    result = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert result.returncode == 2
    assert 'case "last": op is "?"' in result.stderr
