"""What `enable` must leave as it was. With `force`, so that our kernels surely run."""

import copy
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import tiletune
from support import DEVICE, ON_GPU, enabled, needs_gpu, randn, run_python, taken_over, tensor


class Transformer(torch.nn.Module):
    def __init__(self, words=13, width=16):
        super().__init__()
        torch.manual_seed(0)
        self.embed = torch.nn.Embedding(words, width)
        self.first_norm, self.last_norm = torch.nn.LayerNorm(width), torch.nn.RMSNorm(width)
        self.project = torch.nn.Linear(width, 3 * width)
        self.head = torch.nn.Linear(width, words, bias=False)
        self.to(DEVICE)

    def forward(self, tokens):
        x = self.embed(tokens)
        query, key, value = self.project(self.first_norm(x)).chunk(3, -1)
        x = x + F.dropout((query @ key.mT / 4).softmax(-1), 0.1) @ value
        logits = self.head(self.last_norm(F.gelu(x)))
        return F.cross_entropy(logits.flatten(0, 1), tokens.roll(-1, 1).flatten())


TOKENS = torch.randint(13, (2, 8), generator=torch.Generator().manual_seed(0)).to(DEVICE)


def losses_of_training(steps=4):
    model = Transformer()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2, momentum=0.5)
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        (loss := model(TOKENS)).backward()
        optimizer.step()
        losses.append(loss.item())
    return losses, [parameter.detach() for parameter in model.parameters()]


def test_a_transformer_trains_as_it_does_without():
    expected = losses_of_training()
    with enabled():
        got = losses_of_training()
    assert got[0][-1] < got[0][0]
    torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-5)
    assert taken_over() >= {
        *("native_layer_norm", "native_layer_norm_backward", "mm", "bmm", "addmm", "index_select"),
        *("_softmax", "_softmax_backward_data", "_log_softmax", "cross_entropy_backward"),
        *(("_fused_rms_norm", "_fused_rms_norm_backward") if ON_GPU else ()),
    }


@pytest.mark.parametrize("recomputes", [False, True])
@pytest.mark.parametrize("switch_on", [False, True])
def test_the_switch_may_fall_between_the_passes(switch_on, recomputes):
    def gradients(between):
        model = Transformer()
        loss = checkpoint(model, TOKENS, use_reentrant=False) if recomputes else model(TOKENS)
        between()
        return torch.autograd.grad(loss, [*model.parameters()])

    expected = gradients(lambda: None)
    with enabled():
        if switch_on:
            tiletune.disable()
        got = gradients((lambda: tiletune.enable(force=True)) if switch_on else tiletune.disable)
    assert ("native_layer_norm_backward" in taken_over()) == switch_on
    torch.testing.assert_close(got, expected)


def test_disable_restores_every_kernel_and_both_may_be_called_twice():
    def table():
        names = ("_softmax", "mul.Tensor", "copy_", "mm.out")
        return [torch._C._dispatch_dump(f"aten::{name}") for name in names]

    before, x = table(), randn(4, 5)
    with warnings.catch_warnings(action="error"), enabled():
        x.softmax(-1)
        tiletune.enable(force=True)
        x.softmax(-1)
        assert table() != before
        tiletune.disable()
    assert table() == before
    x.softmax(-1)
    assert [(row["calls"], row["ours"]) for row in tiletune.replacements()] == [(2, True)]


@pytest.mark.parametrize(
    "call",
    [
        lambda: tensor([1, 2, 3], torch.int32) * 2.5,
        lambda: tensor(3.0, torch.float16) * 2.5,
        lambda: 2 - tensor([1, 2], torch.uint8),
        lambda: tensor([1, 2], torch.uint8) + 300,
        lambda: tensor([True], torch.bool) + True,
        lambda: tensor([1000.0], torch.float16) / 1e5,
        lambda: tensor([1, 2], torch.int64) / 4,
        lambda: tensor([1.0]) * 2j,
        lambda: tensor([1.0, 2.0]).add(3, alpha=2),
        lambda: tensor([1.0, 2.0]) * torch.tensor(3.0, dtype=torch.float64),
        lambda: tensor([1 + 2j], torch.complex64).conj().clone(),
        lambda: tensor([1 + 2j], torch.complex64).conj().imag.clone(),
        lambda: randn(2, 3).to(torch.float8_e4m3fn).float(),
        lambda: randn(*[2] * 9).transpose(0, 8).sum(0),
        lambda: torch.add(randn(3), randn(3), out=randn(0)),
        lambda: torch.sum(randn(3, 2), 1, keepdim=True, out=randn(0)),
        lambda: (randn(2, 3).to_sparse() * 2).to_dense(),
        lambda: randn(2, 3).t().cpu(),
    ],
)
def test_numbers_and_unusual_tensors_get_pytorchs_answers(call):
    expected = call()
    with enabled():
        results = [call(), call()]
    for got in results:
        torch.testing.assert_close(got, expected, check_stride=True)


def test_the_default_dtype_is_followed():
    x = tensor([1, 2], torch.int64)
    with enabled():
        x / 3
        torch.set_default_dtype(torch.float64)
        try:
            assert (x / 3).tolist() == pytest.approx([1 / 3, 2 / 3], rel=1e-15)
        finally:
            torch.set_default_dtype(torch.float32)


def test_dimensions_that_python_hashes_alike_are_told_apart():
    x = randn(3, 4)
    with enabled():
        assert [x.sum(dim).shape for dim in (-1, -2, -1, -2)] == [(3,), (4,)] * 2


@pytest.mark.parametrize(
    "call",
    [
        lambda: randn(2, 3).softmax(2),
        lambda: randn(2, 3) @ randn(2, 3),
        lambda: randn(2, 3).topk(4),
        lambda: tensor([1], torch.int32).mul_(0.5),
        lambda: randn(1).expand(3).add_(1),
        lambda: (x := randn(5))[1:].add_(x[:4]),
        lambda: F.layer_norm(randn(2, 3), [3], randn(4)),
    ],
)
def test_a_bad_call_gets_pytorchs_error(call):
    def error():
        with pytest.raises((RuntimeError, IndexError)) as raised:
            call()
        return repr(raised.value)

    expected = error()
    with enabled():
        randn(5)[1:].add_(randn(5)[:4])  # The same layout as one of them, but with no overlap.
        assert [error(), error()] == [expected] * 2


def test_a_bad_index_is_an_error_also_once_its_problem_is_ours():
    x = randn(4)
    with enabled():
        x.gather(0, tensor([3], torch.int64))
        with pytest.raises(RuntimeError, match="index"):
            x.gather(0, tensor([4], torch.int64)).tolist()
            x.softmax(0)  # On a GPU, a later call reports it.
    assert "gather" in taken_over()


def test_writes_are_seen_by_autograd_once():
    x = randn(4)
    with enabled():
        x.mul_(x).mul_(x)
    assert (x._version, taken_over()) == (2, {"mul_.Tensor"})


def test_autocast_gives_the_same_types():
    x, weight = randn(4, 8), randn(8, 8)

    def results():
        with torch.autocast(DEVICE, torch.float16):
            y = x @ weight
            return y, y.softmax(-1), y.sum(-1), F.layer_norm(y, [8], weight[0])

    expected = results()
    with enabled():
        got = results()
    assert {"mm", "_softmax", "copy_"} <= taken_over()
    torch.testing.assert_close(got, expected, rtol=4e-3, atol=4e-3)


def counting_flops(function):
    def counted(x):
        with FlopCounterMode(display=False):
            return function(x)

    return counted


def on_a_default_device(function):
    def run(x):
        with torch.device("meta"):
            return function(x)

    return run


@pytest.mark.parametrize(
    "transform",
    [
        torch.vmap,
        lambda f: torch.func.grad(lambda x: f(x).square().sum()),
        lambda f: lambda x: torch.func.jvp(f, (x,), (x,)),
        lambda f: torch.inference_mode()(f),
        lambda f: torch.compile(f, backend="aot_eager", fullgraph=True),
        counting_flops,
        on_a_default_device,
    ],
)
def test_transforms_and_modes(transform):
    function, x = transform(lambda x: (x * 2.0).softmax(-1)), randn(3, 5)
    expected = function(x)
    with enabled():
        got = [function(x), function(x)]
    assert {"_softmax", "mul.Tensor"} <= taken_over()
    torch.testing.assert_close(got, [expected] * 2)


def test_torch_compile_does_not_trace_a_hook():
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    def runs_eagerly(x):
        for _ in range(1):
            torch._dynamo.graph_break()  # Inside a loop, this gives up the whole frame.
        return (x * 2.0).softmax(-1)

    x = randn(3, 5)
    with enabled():
        got = torch.compile(runs_eagerly, backend=backend)(x)
    assert (graphs, taken_over()) == ([], {"_softmax", "mul.Tensor"})
    torch.testing.assert_close(got, (x * 2).softmax(-1))


@needs_gpu
def test_inductors_calls_of_libraries_are_served():
    a, b = randn(8, 9), randn(9, 7)
    with enabled():
        got = torch.compile(lambda a, b: (a @ b).relu())(a, b)
    assert "mm.out" in taken_over()
    torch.testing.assert_close(got, (a @ b).relu())


@needs_gpu
def test_a_cuda_graph_captures_known_and_new_problems():
    x, graph = randn(64, 300), torch.cuda.CUDAGraph()
    with enabled():
        x.softmax(-1)
        with torch.cuda.graph(graph):
            y = x.softmax(-1).cumsum(0)
    assert [(row["operator"], row["calls"]) for row in tiletune.replacements()] == [
        ("aten::_softmax", 2)
    ]
    x.mul_(2)
    graph.replay()
    torch.testing.assert_close(y, x.softmax(-1).cumsum(0))


def test_threads():
    inputs = [randn(4, 6, seed=seed) for seed in range(16)]

    def work(x):
        return [(x * 2.0).softmax(-1).mul_(x) for _ in range(5)]

    expected = [*map(work, inputs)]
    with enabled(), ThreadPoolExecutor(4) as pool:
        got = [*pool.map(work, inputs)]
    torch.testing.assert_close(got, expected)


@needs_gpu
def test_other_threads_run_while_a_copy_waits_for_the_gpu():
    x, ticks, done = randn(4), [], threading.Event()

    def tick():
        while not done.wait(0.001):
            ticks.append(0)

    with enabled(force=False):
        x.cpu()
        torch.cuda._sleep(400_000_000)
        threading.Thread(target=tick).start()
        x.cpu()
        done.set()
    assert len(ticks) > 20


def test_distributed_data_parallel(tmp_path):
    model = torch.nn.Sequential(torch.nn.LayerNorm(6), torch.nn.Softmax(-1)).to(DEVICE)
    x = randn(4, 6)
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group(
        "nccl" if ON_GPU else "gloo", store=store, rank=0, world_size=1
    )
    try:
        with enabled():
            parallel = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(model))
            for _ in range(3):
                parallel(x).square().sum().backward()
    finally:
        torch.distributed.destroy_process_group()
    for _ in range(3):
        model(x).square().sum().backward()
    assert "native_layer_norm_backward" in taken_over()
    torch.testing.assert_close(*([p.grad for p in m.parameters()] for m in (parallel, model)))


def test_random_numbers_are_pytorchs():
    def draws():
        torch.manual_seed(0)
        return F.dropout(torch.ones(64, device=DEVICE), 0.5), torch.rand(4, device=DEVICE)

    expected = draws()
    with enabled():
        torch.testing.assert_close(draws(), expected, rtol=0, atol=0)


def test_a_program_may_exit_while_it_is_enabled():
    code = f"""
        import torch, tiletune
        tiletune.enable(force=True)
        print(torch.zeros(2, device="{DEVICE}").softmax(0).tolist())
    """
    assert run_python(code) == "[0.5, 0.5]\n"


def test_another_librarys_kernels_are_left_alone_and_keep_working():
    code = f"""
        import torch, tiletune
        x, key = torch.ones(2, 2, device="{DEVICE}"), "{DEVICE.upper()}"

        def wrap(name):
            library = torch.library.Library("aten", "IMPL")
            kernel = torch.library.get_kernel(name, key)
            negated = lambda *args: kernel.call_boxed(*args).neg()
            library.impl(name, negated, key, with_keyset=True, allow_override=True)
            return library

        earlier = wrap("aten::mm")
        tiletune.enable(force=True)
        later = wrap("aten::cumsum")
        results = [x @ x, x.cumsum(0)]
        del earlier
        tiletune.disable()
        results += [x @ x, x.cumsum(0)]
        rows = [(row["operator"], row["calls"]) for row in tiletune.replacements()]
        print([y.tolist()[1][1] for y in results], rows)
    """
    assert run_python(code) == "[-2.0, -2.0, 2.0, -2.0] [('aten::cumsum', 1)]\n"


def test_force_must_be_a_flag():
    with pytest.raises(tiletune.Error, match="enable: force is 'no'"):
        tiletune.enable("no")
