"""Whole models: a pretrained one under `enable`, and those of the benchmark."""

import json
import subprocess
import sys

import pytest
import torch
from backend_support import compiled, regions_run

from compare.models import report, runners
from compare.models.steps import Model
from support import DEVICE, ON_GPU, ROOT, enabled, environment, needs_gpu, taken_over

# Importing transformers takes seconds, so one of pytest's workers does it.
pytestmark = pytest.mark.xdist_group("transformers")

SPECS = {spec["name"]: spec for spec in json.loads((ROOT / "bench/models.json").read_text())}
NARROW = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 4, "vocab_size": 64}
SHRUNK = {
    "llama-1b.train": NARROW | {"num_key_value_heads": 2},
    "llama-1b.loss": NARROW | {"num_key_value_heads": 2},
    "llama-1b.generate": NARROW | {"num_key_value_heads": 2},
    "gpt2.train": {"n_embd": 32, "n_head": 4, "vocab_size": 64},
    "bert.infer": NARROW,
    "vit-b.train": NARROW | {"image_size": 32},
    "resnet50.train": {"hidden_sizes": [8, 8, 8, 8], "embedding_size": 8},
    "gat.train": {"hidden_channels": 8},
}


def shrunk(name):
    sizes = {
        "tokens": [2, 8],
        "lengths": [5, 8],
        "new_tokens": 2,
        "images": [2, 3, 32, 32],
        "graph": [20, 50],
    }
    spec = SPECS[name]
    return (
        spec
        | {key: sizes[key] for key in sizes if key in spec}
        | {"config": spec["config"] | SHRUNK[name]}
    )


@pytest.mark.skipif(
    ON_GPU, reason="it is for the emulator, on machines that can download the model"
)
def test_a_pretrained_model_gives_the_same_embeddings():
    from transformers import AutoModel, AutoTokenizer

    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = AutoModel.from_pretrained(name)
    sentences = ["A cat sleeps.", "The kitten is napping.", "Tax rose."]
    batch = AutoTokenizer.from_pretrained(name)(sentences, padding=True, return_tensors="pt")

    @torch.no_grad()
    def embeddings():
        summed = (model(**batch).last_hidden_state * batch["attention_mask"][..., None]).sum(1)
        return torch.nn.functional.normalize(summed)

    expected = embeddings()
    with enabled():
        got = embeddings()
    assert {"addmm", "native_layer_norm", "index_select", "sum.dim_IntList"} <= taken_over()
    torch.testing.assert_close(got, expected)
    assert got[0] @ got[1] > got[0] @ got[2] + 0.3


@pytest.mark.parametrize("name", SPECS)
def test_the_benchmarks_models_repeat_their_checksums(name):
    first, second = (Model(shrunk(name), 1, DEVICE) for _ in range(2))
    first.step()
    checksums = first.checksums()
    assert checksums == pytest.approx(second.checksums(), rel=1e-3)
    assert ("gradient_norm" in checksums) == (SPECS[name]["task"] == "train")


ATTENTION = "scaled_dot_product_attention"
REGIONS = {
    "llama-1b.loss": {ATTENTION, "norm", "add_norm", "linear_cross_entropy"},
    "gpt2.train": {ATTENTION, "add_layer_norm", "cross_entropy"},
    "bert.infer": {ATTENTION, "add_layer_norm"},
    "vit-b.train": {ATTENTION, "add_layer_norm", "cross_entropy"},
    "resnet50.train": {"var", "batch_norm_sums", "batch_norm_relu_sums", "max_pool2d"},
    "gat.train": {"sum_messages", "scatter_add", "scatter_reduce", "index_add"},
}


@pytest.mark.parametrize("name", REGIONS)
@pytest.mark.sampled(0.3)
def test_the_back_end_takes_a_models_regions_and_agrees_with_eager(name, fresh_compiler):
    spec = shrunk(name) | {"precision": "float32"}
    if "hidden_sizes" in spec["config"]:
        spec["config"] |= {"hidden_sizes": [32], "depths": [1]}
    eager, model = (Model(spec, 1, DEVICE) for _ in range(2))
    model.forward = compiled(model.forward)
    with regions_run() as found:
        assert model.checksums() == pytest.approx(eager.checksums(), rel=1e-3)
    assert found >= REGIONS[name]


def test_the_report_gives_ratios_and_names_what_went_wrong():
    eager = {"device_ms": 12.0, "step_ms": 30.0, "loss": 2.0, "gradient_norm": 1.0}
    ours = {
        "device_ms": 8.0,
        "step_ms": 18.0,
        "eager_step_ms": 20.0,
        "loss": 2.0,
        "gradient_norm": 1.1,
    }
    models = {"a": {"eager": eager, "tiletune": ours, "compile": {"error": "no room"}}}
    results = {"machine": {"": "GPU"}, "layers": 2, "waits_for_tuning": False, "models": models}
    page = report.markdown(results)
    assert "| a | 12.0 |  | 8.0 | 1.50 |" in page
    assert "| a | 20.0 |  | 18.0 | 1.111 |" in page
    on_device, by_clock = report.figure(results).axes
    assert [bar.get_width() for bar in on_device.patches] == [1.5]
    assert [bar.get_width() for bar in by_clock.patches] == pytest.approx([20 / 18])
    assert report.failures(results) == [
        "`a` failed with compile: no room",
        "`a` with tiletune: the gradient norm is 10.0% from eager's.",
    ]


def test_the_benchmark_waits_until_no_more_hooks_leave(monkeypatch):
    rows = [{"ours": True}] * 3
    monkeypatch.setattr(runners.tiletune, "replacements", lambda: rows)
    runner = runners.Enabled({}, runners.Options())
    runner.time_steps = lambda: rows[1:] and rows.pop()
    runner._let_hooks_rest()
    assert len(rows) == 1


@needs_gpu
def test_the_command(tmp_path):
    (file := tmp_path / "own.json").write_text(json.dumps([shrunk("gat.train")]))
    command = [sys.executable, "-m", "compare", file, "--models", "--layers=1", "--peers=eager"]
    subprocess.run([*command, "--output", tmp_path], env=environment(), check=True)
    runs = json.loads((tmp_path / "models.json").read_text())["models"]["gat.train"]
    assert all(runs[name]["device_ms"] > 0 for name in ("eager", "tiletune"))


def test_the_page_is_what_the_results_generate():
    results = json.loads((ROOT / "docs/models.json").read_text())
    assert report.markdown(results) == (ROOT / "docs/models.md").read_text()
