import json
import subprocess
import sys

import pytest
import torch

import tiletune
from compare import attention, cases, floor, host_cost, page, report, sweep
from compare.check import check
from support import DEVICE, ROOT, environment, needs_gpu


def test_inputs_have_the_layouts_and_fills_that_a_workload_names():
    def make(**spec):
        return cases.make_input({"shape": [4, 6], "dtype": "float32"} | spec, DEVICE)

    assert make(layout="transposed").stride() == (1, 4)
    assert make(layout="sliced").stride() == (12, 2)
    assert make(layout="offset").storage_offset() == 1
    assert make(layout="expanded").stride() == (1, 0)
    image = make(shape=[2, 3, 4, 5], layout="channels_last", fill="small")
    assert image.stride() == (60, 1, 15, 3)
    assert 0.01 < image.std() < 0.03
    assert make(dtype="torch.half", fill="uniform").max() < 1
    labels = make(dtype="int64", fill="labels", count=2)
    assert (labels[:, 2:] == -1).all()
    assert (labels[:, 0] != labels[:, 1]).all()


def test_the_floor_writes_every_byte_that_it_is_to():
    source = torch.ones(4096, dtype=torch.int32, device=DEVICE)
    target = torch.zeros(1000, dtype=torch.int32, device=DEVICE)
    floor.streaming_kernels(source, target)[-1]()
    assert target.all()


def test_the_performance_page_is_what_the_results_generate():
    results = json.loads((ROOT / "docs/performance.json").read_text())
    assert page.markdown(results) == (ROOT / "docs/performance.md").read_text()


def test_runs_are_joined_in_the_suites_order_and_name_another_card():
    def run(card, *names, version=1):
        return {"machine": {"": card, "CUDA": version}, "cases": [{"name": n} for n in names]}

    suite = [{"name": name} for name in "abc"]
    joined = report.joined([run("H200", "c", "a"), run("H100", "b", "a")], suite)
    assert joined["machine"][""] == "H200"
    assert [(case["name"], case.get("card")) for case in joined["cases"]] == [
        ("a", "H100"),
        ("b", "H100"),
        ("c", None),
    ]
    with pytest.raises(SystemExit, match="different versions"):
        report.joined([run("H100", "a"), run("H100", "b", version=2)], suite)


def test_a_sweep_is_plotted_and_not_tabled(tmp_path):
    results = json.loads((ROOT / "docs/performance.json").read_text())
    results["cases"] = [case for case in results["cases"] if not sweep.has(case)]
    for case in sweep.cases():
        times = {"tiletune": 30 if case["name"].endswith("/9") else 20, "eager": 40, "floor": 20}
        results["cases"].append({"name": case["name"], "status": "ok", "device_us": times})
    text = page.markdown(results)
    assert "sum of 16M floats takes from 1.00 times the floor to 1.50, at a length of 9." in text
    assert "sweep/" not in text
    page.draw_charts(results, tmp_path)
    assert "Row length" in (tmp_path / "sweep.svg").read_text()


@pytest.mark.parametrize(
    ("peers", "speedups"),
    [({}, []), ({"eager": 4}, [2]), ({"eager": 4000, "compile": 2000, "floor": 1}, [1000])],
)
def test_the_overview_shows_the_gain_over_the_faster_peer(peers, speedups, tmp_path):
    case = {"name": "a", "status": "ok", "device_us": {"tiletune": 2} | peers}
    results = {"machine": {"": "any"}, "cases": [case]}
    (axes,) = page.overview(results).axes
    assert axes.get_xscale() == "log"
    assert [dots.get_xdata()[0] for dots in axes.lines[:-1]] == pytest.approx(speedups)
    page.draw_charts(results, tmp_path)
    assert "Speed-up" in (tmp_path / "performance.svg").read_text()


def test_a_familys_table_hides_no_loss_and_no_missed_target():
    times = {f"sum/{n}": 10 + n for n in range(7)} | {"sum/64m.all": 17}
    times |= {"sum/tie": 101, "sum/loss": 103, "sum/worst": 200, "topk/1": 1}
    cases = [
        {"name": name, "status": "ok", "device_us": {"tiletune": us, "eager": 100, "floor": 1}}
        for name, us in times.items()
    ]
    families = page.families({"cases": cases})
    assert [*families] == ["Sorting", "Reductions and scans"]
    shown = [row[0] for row in page.short_table(families["Reductions and scans"])[1:]]
    assert shown == ["sum/0", "sum/5", "sum/64m.all", "sum/loss", "sum/worst"]


@needs_gpu
def test_the_command(tmp_path):
    command = [
        sys.executable,
        "-m",
        "compare",
        "--only",
        "add/1k|sort/16m$",
        "--peers",
        "eager",
        "floor",
        "--output",
        tmp_path,
    ]
    printed = subprocess.run(
        command, env=environment(), capture_output=True, text=True, check=True
    ).stdout
    add, sort = json.loads((tmp_path / "performance.json").read_text())["cases"]
    assert set(add["device_us"]) == {"tiletune", "eager", "floor"}
    assert sort["status"] == "ok"
    assert "add/1k" in printed
    assert tiletune.__version__ in (tmp_path / "performance.md").read_text()
    assert (tmp_path / "performance.svg").exists()


@pytest.mark.parametrize("op", ["matmul", "matmul_bias_gelu"])
def test_a_product_is_bound_and_checked(op):
    shapes = [[4, 8], [8, 12], [12]][: 2 if op == "matmul" else 3]
    case = {"op": op, "inputs": [{"shape": shape, "dtype": "float32"} for shape in shapes]}
    inputs = [cases.make_input(one, DEVICE) for one in case["inputs"]]
    check(case, cases.ours(case), inputs)
    with pytest.raises(AssertionError):
        check(case, lambda *x: 1.01 * cases.ours(case)(*x), inputs)


@pytest.mark.parametrize(
    "op", ["scatter_add", "multilabel_margin_loss", "fractional_max_pool2d", "layer_norm"]
)
def test_a_case_is_bound_and_checked_forwards_and_backwards(op):
    def spec(*shape, dtype="float32", **rest):
        return {"shape": shape, "dtype": dtype, **rest}

    specs, args = {
        "scatter_add": (
            [spec(4), spec(8, dtype="int64", fill="sorted", high=4), spec(8)],
            {"dim": 0},
        ),
        "multilabel_margin_loss": (
            [spec(4, 8), spec(4, 8, dtype="int64", fill="labels", count=2)],
            {},
        ),
        "fractional_max_pool2d": (
            [spec(1, 1, 5, 5), spec(1, 1, 2, fill="uniform")],
            {"kernel_size": 2, "output_size": 3},
        ),
        "layer_norm": ([spec(3, 4), spec(4), spec(4)], {}),
    }[op]
    inputs = [cases.make_input(one, DEVICE) for one in specs]
    for backward, train in ((False, False), (True, False), (False, True)):
        case = {"op": op, "inputs": specs, "args": args | {"backward": backward}, "train": train}
        ours = cases.ours(case)
        check(case, ours, inputs)
        with pytest.raises(AssertionError):
            check(case, lambda *x, f=ours: tuple(2 * y for y in cases.as_tuple(f(*x))), inputs)


def test_attention_is_checked_against_pytorchs_own_error():
    shapes = [[2, 4, 20, 16], [2, 2, 30, 16], [2, 2, 30, 16]]
    specs = [{"shape": shape, "dtype": "float16"} for shape in shapes]
    case = {"op": attention.OP, "inputs": specs, "args": {"enable_gqa": True}, "train": True}
    inputs = [cases.make_input(one, DEVICE) for one in specs]
    check(case, cases.ours(case), inputs)
    with pytest.raises(AssertionError, match="times PyTorch's"):
        check(case, lambda *x: 1.003 * cases.ours(case)(*x), inputs)


def test_attention_is_plotted_in_tflops():
    case = {"name": "attention/sweep/d64.forward/4096", "device_us": {"tiletune": 1000}}
    (rate,) = attention.figure([case]).axes[0].lines[0].get_ydata()
    assert rate == pytest.approx(4 * 4 * 32 * 4096**2 * 64 / 2 / 1e9)


def test_a_training_step_leaves_out_the_gradient_of_a_constant():
    spec = {"shape": [4, 6], "dtype": "float32"}
    case = {"op": "swiglu", "inputs": [spec, spec | {"constant": True}], "train": True}
    inputs = [cases.make_input(one, DEVICE) for one in case["inputs"]]
    check(case, cases.ours(case), inputs)
    assert len(cases.call_of(case, cases.ours(case), inputs)()) == 2


@pytest.mark.parametrize("name", host_cost.operator_names())
@pytest.mark.sampled(0.25)
def test_both_libraries_take_the_calls_whose_host_cost_is_measured(name):
    def shapes(function, device):
        calls = host_cost.calls_of(function, host_cost.sample_arguments(name, device))
        return {kind: cases.as_tuple(call())[0].shape for kind, call in calls.items()}

    device = DEVICE if name == "bincount" else "meta"  # Its result's size depends on the data.
    assert shapes(host_cost.ours(name), device) == shapes(host_cost.pytorchs(name), "cpu")
