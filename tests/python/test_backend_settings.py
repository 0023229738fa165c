"""torch.compile's back end beside PyTorch's other features, and how it tunes."""

import copy

import pytest
import torch
import torch.nn.functional as F
from backend_support import FORCE, assert_agrees, compiled, compiled_calls, regions_run, step
from torch import nn
from torch._dynamo.utils import counters

import tiletune
from support import DEVICE, ON_GPU, environment, needs_gpu, randn, run_python

pytestmark = [
    pytest.mark.usefixtures("fresh_compiler"),
    pytest.mark.filterwarnings("error:tiletune leaves"),
]

ATTENTION = "scaled_dot_product_attention"
BOTH_PASSES = {f"{name}{end}" for name in (ATTENTION, "add_norm") for end in ("", "_backward")}


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second = nn.Linear(32, 32), nn.Linear(32, 32)
        self.weight, self.eps, self.scale = nn.Parameter(torch.randn(32)), 1e-5, 0.2
        self.to(DEVICE)

    def forward(self, x):
        heads = self.first(x).unflatten(-1, (2, 16)).transpose(1, 2)
        mixed = F.scaled_dot_product_attention(heads, heads, heads, scale=self.scale)
        total = x + mixed.transpose(1, 2).flatten(2)
        normal = total * torch.rsqrt(total.pow(2).mean(-1, keepdim=True) + self.eps)
        return self.second(normal * self.weight) + total


def graphs_compiled():
    return counters["stats"]["unique_graphs"]


@pytest.mark.parametrize("dynamic", [None, True])
@pytest.mark.sampled(0.5)
def test_new_sizes_compile_no_more_graphs_than_without_us(dynamic):
    model, counts = Block(), []
    for make in (lambda: torch.compile(model, backend="aot_eager", dynamic=dynamic), None):
        torch.compiler.reset()
        function, before = make() if make else compiled(model, dynamic), graphs_compiled()
        with regions_run() as found:
            for batch, length in [(3, 5), (4, 7), (2, 2), (5, 16), (3, 33)]:
                x = randn(batch, length, 32, requires_grad=True)
                torch.testing.assert_close(step(function, [x]), step(model, [x]))
        counts.append(graphs_compiled() - before)
    assert found == BOTH_PASSES
    assert counts[1] <= counts[0]


def test_under_autocast_a_norm_writes_the_type_of_its_product():
    model = Block()

    def forward(x):
        with torch.autocast(DEVICE, torch.bfloat16):
            y = model(x)
        torch._dynamo.graph_break()
        return y.cumsum(0)

    x = randn(2, 5, 32, requires_grad=True)
    assert assert_agrees(forward, x, tolerance=0.05) >= BOTH_PASSES | {"cumsum"}
    (row,) = [row for row in compiled_calls() if row["operator"].endswith("norm_backward")]
    assert row["problem"].startswith("bfloat16[2, 5, 32], float32[2, 5, 32]")


def test_distributed_data_parallel_cuts_the_graph(tmp_path):
    wide = nn.Sequential(nn.Linear(32, 9000), nn.Linear(9000, 32)).to(DEVICE)
    model = nn.Sequential(Block(), wide, Block())
    twin, x = copy.deepcopy(model), randn(2, 5, 32)
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group(
        "nccl" if ON_GPU else "gloo", store=store, rank=0, world_size=1
    )
    try:
        function = compiled(nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1))
        with regions_run() as found:
            for one in (function, twin) * 2:
                one(x).square().mean().backward()
    finally:
        torch.distributed.destroy_process_group()
    assert {ATTENTION, f"{ATTENTION}_backward"} < found
    torch.testing.assert_close(*([p.grad for p in one.parameters()] for one in (model, twin)))


def test_inductors_options_and_a_users_own_pass_apply():
    seen = []
    function = compiled(lambda x: x.cumsum(0), joint_custom_pre_pass=seen.append)
    with regions_run() as found, torch.inference_mode():
        torch.testing.assert_close(function(randn(5)), randn(5).cumsum(0))
    assert (len(seen), found) == (1, {"cumsum"})
    with pytest.raises(Exception, match="no_such_option"):
        compiled(lambda x: x + 1, no_such_option=True)(randn(5))


def test_a_dynamic_batch_keeps_its_channels_last():
    function = compiled(lambda x: F.avg_pool2d(x, 3, 1, 1))
    x = randn(3, 4, 5, 5).contiguous(memory_format=torch.channels_last)
    torch._dynamo.mark_dynamic(x, 0)
    with regions_run() as found:
        torch.testing.assert_close(function(x), F.avg_pool2d(x, 3, 1, 1), check_stride=True)
    assert found == {"avg_pool2d"}


def test_transforms_stay_with_inductor():
    def per_sample(x):
        return torch.vmap(torch.func.grad(lambda row: F.layer_norm(row, [4]).sin().sum()))(x)

    assert assert_agrees(per_sample, randn(3, 4)) == set()


def test_a_step_does_not_wait_for_a_search(tuning):
    tiletune.configure(max_candidates=2)
    function, x = compiled(lambda x: x.cumsum(0)), randn(300)
    torch.testing.assert_close(function(x), x.cumsum(0))
    assert tuning()["tuned"] == 0
    assert tiletune.wait_for_tuning()
    torch.testing.assert_close(function(x), x.cumsum(0))
    assert tuning()["tuned"] == 1
    assert tiletune.settings()["mode"] == "tune"


def test_pytorch_runs_attention_of_a_new_length_until_ours_is_tuned(tuning):
    if ON_GPU and torch.cuda.get_device_capability()[0] != 9:
        pytest.skip("attention is taken only on Hopper")
    tiletune.configure(max_candidates=1)

    def attend(q):
        return F.scaled_dot_product_attention(q, q, q, is_causal=True)

    function, q = compiled(attend, **{FORCE: False}), randn(2, 2, 9, 16, dtype=torch.float16)
    torch._dynamo.mark_dynamic(q, 2)
    for expected in (set(), {ATTENTION}):
        with regions_run() as found:
            torch.testing.assert_close(function(q), attend(q), atol=2e-3, rtol=2e-3)
        assert found == expected
        assert tiletune.wait_for_tuning()


def test_another_process_runs_the_cached_graph(tmp_path):
    code = f"""
        import torch, tiletune
        from torch._dynamo.utils import counters
        def block(x, y):
            return torch.nn.functional.layer_norm(x + y, [8])
        x = torch.randn(3, 8, device="{DEVICE}", requires_grad=True)
        function = torch.compile(block, backend="tiletune", options={{"{FORCE}": True}})
        results = [one(x, x * x) for one in (function, block)]
        torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), x) for y in results))
        print(counters["aot_autograd"]["autograd_cache_hit"], len(tiletune.replacements()))
    """
    own = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path), "TILETUNE_MODE": "default"}
    outputs = [run_python(code, env=environment() | own).split() for _ in range(2)]
    assert outputs == [["0", "2"], ["1", "2"]]


@needs_gpu
def test_a_cuda_graph_replays_our_kernels_with_new_masks():
    def block(x, residual):
        total = residual + F.dropout(x, 0.5)
        return F.layer_norm(total, [1024]), total

    function = torch.compile(block, backend="tiletune", mode="reduce-overhead")
    x, residual = (randn(4096, 1024, seed=n, requires_grad=True) for n in range(2))
    masks, skips = [], counters["inductor"]["cudagraph_skips"]
    with regions_run() as found:
        for _ in range(5):
            y, total = function(x, residual)
            masks.append((total != residual).clone())
            (got,) = torch.autograd.grad(y.sin().sum(), x)
            expected = F.layer_norm(residual + x * masks[-1] * 2, [1024]).sin().sum()
            torch.testing.assert_close(got, *torch.autograd.grad(expected, x), atol=1e-3, rtol=1e-3)
    assert "dropout_add_layer_norm" in found
    assert counters["inductor"]["cudagraph_skips"] == skips
    assert max(row["calls"] for row in compiled_calls()) < 5
    assert not torch.equal(masks[-1], masks[-2])
