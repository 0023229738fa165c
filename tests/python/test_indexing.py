"""scatter_add, the margin loss and the pools, beyond what OpInfo's samples reach."""

import random
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.autograd import gradcheck, gradgradcheck

import tiletune as tt
from support import (
    DEVICE,
    ON_GPU,
    ROOT,
    assert_identical,
    environment,
    needs_gpu,
    randn,
    run_python,
    tensor,
)
from tiletune._operator import OPERATORS


def leaf(*shape, seed=0):
    return randn(*shape, dtype=torch.float64, seed=seed, requires_grad=True)


def test_gradients_of_scatter_add_and_gather():
    index = tensor([[0, 2, 2], [1, 1, 0]], torch.int64)
    inputs = leaf(2, 3), leaf(3, 4)
    assert gradcheck(lambda x, src: tt.scatter_add(x, 1, index, src), inputs, fast_mode=True)
    assert gradgradcheck(lambda x: tt.gather(x, 1, index), inputs[:1], fast_mode=True)


def test_scatter_add_in_place_tells_autograd():
    tt.configure(mode="cached")
    index = tensor([0, 0, 2], torch.int32)
    x, src = torch.zeros(3, device=DEVICE), randn(3, requires_grad=True)
    version = x._version
    assert tt.scatter_add_(x, 0, index, tensor([1, 2, 4])) is x
    assert x.tolist() == [3, 0, 4]
    assert x._version > version
    tt.scatter_add_(x, 0, index, src).backward(tensor([5, 6, 7]))
    assert src.grad.tolist() == [5, 5, 7]
    with pytest.raises(RuntimeError, match="leaf"):
        tt.scatter_add_(src, 0, index, x.detach())


def test_scatter_add_follows_use_deterministic_algorithms(tuning):
    index = torch.zeros(4000, dtype=torch.int64, device=DEVICE)
    src, zero = randn(4000) * 1e4, tensor([0])
    torch.use_deterministic_algorithms(True)
    try:
        totals = [tt.scatter_add(zero, 0, index, values) for values in (src, src.flip(0))]
    finally:
        torch.use_deterministic_algorithms(False)
    assert totals[0].item() == totals[1].item() == src.double().sum().float().item()
    assert tuning()["timed"] == 0


def test_a_bad_index_is_reported_once_and_the_device_lives(tuning):
    x, index = tensor([1, 2]), tensor([1, 7], torch.int64)
    tt.gather(x, 0, index)
    with pytest.raises(tt.Error, match="gather: index holds 7, and must hold values from 0 to 1"):
        tt.synchronize()
    assert tt.gather(x, 0, index % 2).tolist() == [2, 2]
    tt.synchronize()
    assert tuning()["timed"] > 1


def test_an_error_that_nobody_collects_is_printed_at_exit():
    printed = run_python(f"""
        import os, torch, tiletune
        os.dup2(1, 2)
        tiletune.configure(mode="default")
        index = torch.tensor([1, -4], device="{DEVICE}")
        tiletune.gather(index, 0, index)
    """)
    assert "never collected: gather: index holds -4" in printed


@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_gradient_of_the_margin_loss(reduction):
    target = tensor([[3, 0, -1, 1], [2, 2, 1, -1], [-1, 0, 0, 0]], torch.int64)
    assert gradcheck(
        lambda x: tt.multilabel_margin_loss(x, target, reduction=reduction), [leaf(3, 4)]
    )


def test_gradients_of_the_pools():
    samples = torch.full((1, 2, 3), 0.4, dtype=torch.float64, device=DEVICE)

    def pool2d(x):
        return tt.fractional_max_pool2d(x, 3, (3, 4), _random_samples=samples[..., :2])

    def pool3d(x):
        return tt.fractional_max_pool3d(x, 2, output_ratio=0.5, _random_samples=samples)

    assert gradcheck(pool2d, [leaf(1, 2, 5, 6)], fast_mode=True)
    assert gradgradcheck(pool2d, [leaf(1, 2, 5, 6)], fast_mode=True)
    assert gradcheck(pool3d, [leaf(2, 4, 4, 5)], fast_mode=True)


@pytest.mark.parametrize("dims", [2, 3])
def test_pools_equal_pytorchs_exactly_and_draw_its_samples(dims):
    chance = random.Random(dims)
    name = f"fractional_max_pool{dims}d"
    for seed in range(200 if ON_GPU else 30):
        # The emulator keeps to one binary: one window, and sizes of one class.
        window = [chance.randint(1, 4) if ON_GPU else 2 for _ in range(dims)]
        sides = [chance.randrange(13, 40 if dims == 2 else 16, 2) for _ in range(dims)]
        least = 1 if ON_GPU else 9
        sizes = [
            chance.randrange(least, side - k + 1, 2) for side, k in zip(sides, window, strict=True)
        ]
        dtype = (
            chance.choice([torch.float32, torch.float16, torch.float64])
            if ON_GPU
            else torch.float32
        )
        x = randn(1, 3, *sides, dtype=dtype, seed=seed).round()
        results = []
        for module in (tt, F):
            torch.manual_seed(seed)
            results.append(getattr(module, name)(x, window, sizes, return_indices=True))
        for got, expected in zip(*results, strict=True):
            assert_identical(got, expected)


def test_they_compile_into_one_graph_with_their_backward_passes():
    index = tensor([[0, 2], [1, 1]], torch.int64)
    samples = torch.full((1, 1, 2), 0.5, device=DEVICE)

    def model(lib, functional, x):
        pooled = functional.fractional_max_pool2d(x[None], 2, 3, _random_samples=samples)[0]
        scores = lib.scatter_add(pooled, 1, index, lib.gather(x, 0, index))
        return functional.multilabel_margin_loss(
            scores, torch.arange(9, device=DEVICE).view(3, 3) % 4 - 1
        )

    x = randn(5, 5, requires_grad=True)
    compiled = torch.compile(lambda x: model(tt, tt, x), fullgraph=True, backend="aot_eager")
    got, expected = compiled(x), model(torch, F, x)
    torch.testing.assert_close(got, expected)
    torch.testing.assert_close(torch.autograd.grad(got, x), torch.autograd.grad(expected, x))


@pytest.mark.skipif(ON_GPU, reason="NumPy's arrays are for the emulator")
def test_other_libraries_arrays():
    x = np.arange(16, dtype=np.float32).reshape(1, 4, 4)
    values, indices = tt.fractional_max_pool2d(x, 2, 1, return_indices=True)
    assert values.tolist() == indices.tolist() == [[[15]]]
    table = np.zeros(2, np.int32)
    tt.scatter_add_(table, 0, np.array([1, 1]), np.array([2, 3], np.int32))
    assert table.tolist() == [0, 5]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: tt.gather(x, 0, [0]), "gather: an argument is a list"),
        (lambda x: tt.gather(x, 2**40, x.long()), "gather: dim is"),
        (lambda x: tt.scatter_add(x, 0, x.long(), x + 1, out=x.double()), "float64"),
        (lambda x: tt.multilabel_margin_loss(x, x, reduction="max"), "reduction is 'max'"),
        (lambda x: tt.fractional_max_pool2d(x[None], 2), "an output_size or an output_ratio"),
        (lambda x: tt.fractional_max_pool2d(x[None], 2, output_ratio=2.0), "output size is"),
        (lambda x: tt.fractional_max_pool2d(x[None], (1, 1, 1), 2), "kernel_size is"),
        (lambda x: tt.fractional_max_pool3d(x, 2, 2), "needs 4 or 5 dimensions"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(tt.Error, match=message):
        call(torch.zeros(4, 4, device=DEVICE))


def test_the_training_example_follows_pytorch():
    command = [sys.executable, ROOT / "examples/train.py", "--steps", "30" if ON_GPU else "4"]
    settings = environment() | ({} if ON_GPU else {"TILETUNE_MODE": "cached"})
    printed = subprocess.run(
        command, env=settings, capture_output=True, text=True, check=True
    ).stdout
    rows = [line.split() for line in printed.splitlines() if line.split()[0].isdigit()]
    losses = torch.tensor([[float(value) for value in row[1:]] for row in rows])
    torch.testing.assert_close(losses[:, 0], losses[:, 1], rtol=1e-3, atol=1e-3)
    torch.testing.assert_close(losses[:, 2], losses[:, 3], rtol=0.05, atol=0.02)
    assert (losses[-1] < losses[0]).all()


@needs_gpu
def test_autocast_gives_pytorchs_types():
    x, index = (
        randn(1, 4, 4, dtype=torch.float16),
        torch.zeros(1, 4, 4, dtype=torch.int64, device=DEVICE),
    )
    with torch.autocast("cuda"):
        for call in (
            lambda lib, nn: lib.scatter_add(x, 1, index, x.float()),
            lambda lib, nn: lib.scatter_add(x, 1, index, x),
            lambda lib, nn: nn.multilabel_margin_loss(x[0], index[0]),
            lambda lib, nn: nn.fractional_max_pool2d(x, 2, 2),
        ):
            assert call(tt, tt).dtype == call(torch, F).dtype


@needs_gpu
def test_a_replayed_graph_reports_a_bad_index():
    x, index = tensor([1, 2]), tensor([0, 1], torch.int64)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        tt.gather(x, 0, index)
    index[0] = 9
    graph.replay()
    with pytest.raises(tt.Error, match="index holds 9"):
        tt.synchronize()


@needs_gpu
def test_scatter_add_of_more_than_2_to_the_31_elements():
    count = 2**31 + 5
    index = tensor([1], torch.int64).expand(count)
    src = torch.ones(count, dtype=torch.uint8, device=DEVICE)
    assert tt.scatter_add(src[:2], 0, index, src).tolist() == [1, (1 + count) % 256]


@pytest.mark.parametrize("seed", range(12 if ON_GPU else 1))
def test_every_candidate_sums_the_messages_of_a_random_graph(seed):
    pick = random.Random(seed).choice
    dtype = pick([torch.float32, torch.bfloat16, torch.float64])
    nodes, count, edges = pick([1, 7, 300]), pick([3, 40]), pick([1, 700, 2500])
    heads, width = pick([1, 3]), pick([1, 6, 64, 100])
    generator = torch.Generator().manual_seed(seed)
    sources, destinations = (
        (size * torch.rand(edges, generator=generator) ** 4).long().to(DEVICE)
        for size in (nodes, count)
    )
    # Small integers, whose sums are exact in any order.
    table, weights = (
        (2 * randn(*sizes)).round().to(dtype)
        for sizes in ((nodes, heads, width), (edges, heads, 1))
    )
    sums = table.new_zeros(count, heads, width, dtype=torch.float64)
    sums.index_add_(0, destinations, table[sources].double() * weights)
    got = []
    tt.for_each_candidate(
        lambda: got.append(OPERATORS["sum_messages"](table, sources, destinations, weights, count)),
        lambda name: torch.testing.assert_close(got[-1], sums.to(dtype), rtol=0, atol=0, msg=name),
    )
    assert got
