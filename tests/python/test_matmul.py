"""matmul, alone and with an epilogue."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import tiletune
from support import ON_GPU, needs_gpu, randn

dense = tiletune.fuse(lambda x, w, bias, scale: tiletune.gelu(x @ w + bias) * scale)


def dense_in_torch(x, w, bias, scale):
    return functional.gelu(x @ w + bias) * scale


@pytest.mark.parametrize(
    ("left", "right", "is_turned"),
    [
        ((4, 6), (6, 8), True),
        ((2, 4, 6), (6, 8), False),
        ((2, 1, 4, 6), (3, 6, 8), True),
        ((6,), (2, 6, 8), False),
        ((4, 6), (6,), False),
        ((2, 4, 0), (0, 8), False),
    ],
)
def test_values_and_gradients_match_pytorch(left, right, is_turned):
    a, b = randn(*left, dtype=torch.float64), randn(*right, dtype=torch.float64, seed=1)
    inputs = a.requires_grad_(), (b.mT.contiguous().mT if is_turned else b).requires_grad_()
    got, expected = tiletune.matmul(*inputs), torch.matmul(*inputs)
    torch.testing.assert_close(got, expected)
    seed = randn(*expected.shape, dtype=torch.float64, seed=2)
    gradients = torch.autograd.grad(got, inputs, seed)
    torch.testing.assert_close(gradients, torch.autograd.grad(expected, inputs, seed))
    assert not is_turned or gradients[1].stride(-2) == 1


def test_second_derivatives():
    inputs = [randn(2, 2, dtype=torch.float64, seed=i, requires_grad=True) for i in range(2)]
    assert torch.autograd.gradgradcheck(tiletune.matmul, inputs)


def test_an_epilogue_is_part_of_the_products_kernel(tuning):
    x, w, bias = randn(2, 5, 8), randn(8, 12), randn(12)
    for scale in (0.5, 3.0):
        torch.testing.assert_close(dense(x, w, bias, scale), dense_in_torch(x, w, bias, scale))
    assert tuning()["tuned"] == 1
    assert "op::gelu" in dense.source(x, w, bias, 1.0)


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_an_epilogue_works_under_autograd_and_compile(needs_gradient):
    shapes = (4, 8), (8, 12), (12,)
    inputs = [randn(*shape, requires_grad=needs_gradient) for shape in shapes]
    expected = dense_in_torch(*inputs, 2.0)
    compiled = torch.compile(lambda *x: dense(*x, 2.0), backend="aot_eager", fullgraph=True)
    for got in (dense(*inputs, 2.0), compiled(*inputs)):
        torch.testing.assert_close(got, expected)
        if needs_gradient:
            torch.testing.assert_close(
                torch.autograd.grad(got, inputs, expected),
                torch.autograd.grad(expected, inputs, expected, retain_graph=True),
            )


def test_out_and_precision():
    a = torch.full_like(randn(4, 8), 1 + 2**-12)
    b = torch.ones_like(randn(8, 12))
    out = a.new_empty(0)
    assert tiletune.matmul(a, b, out=out) is out
    assert out.unique().tolist() == [8 + 2**-9]
    if not ON_GPU or torch.cuda.get_device_capability() >= (8, 0):
        assert tiletune.matmul(a, b, precision="tf32").unique().tolist() == [8]


@pytest.mark.skipif(ON_GPU, reason="NumPy's arrays are for the emulator")
def test_other_libraries_arrays():
    a, b = randn(4, 8).numpy(), randn(8, 12).numpy()
    np.testing.assert_allclose(tiletune.matmul(a, b), a @ b, atol=1e-5)


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_errors_name_the_cause(needs_gradient):
    x, w = randn(4, 8, requires_grad=needs_gradient), randn(8, 12)
    for words, call in {
        r"\[4, 8\] and \[4, 8\] cannot be multiplied": lambda: tiletune.matmul(x, x),
        "must have one type": lambda: tiletune.matmul(x, w.half()),
        "must be a tensor": lambda: tiletune.matmul(x, 2.0),
        "'full' or 'tf32'": lambda: tiletune.matmul(x, w, precision="fast"),
        "broadcast to the product's": lambda: dense(x, w, randn(2, 4, 12), 1.0),
        "only one matmul": lambda: tiletune.fuse(lambda a, b, c: a @ b @ c),
        "factors must be its inputs": lambda: tiletune.fuse(lambda a, b: (a * 2) @ b),
        "pass w.T as the argument": lambda: tiletune.fuse(lambda a, b: a @ b.T),
        "has one result": lambda: tiletune.fuse(lambda a, b: (a @ b, a)),
    }.items():
        with pytest.raises(RuntimeError, match=words):
            call()


@pytest.mark.skipif(ON_GPU and torch.cuda.get_device_capability() < (9, 0), reason="it needs sm_90")
def test_a_users_kernel_takes_a_tensor_map(tuning):
    source = """#include <tiletune/dot.cuh>
    using namespace tiletune;
    template <class Config, Mapped X>
    __global__ void corner(const __grid_constant__ X x, Output<1> auto y) {
      Ring<typename X::Tile, 1, 32> ring(aligned_shared<typename X::Tile[1]>());
      if (ring.is_consumer()) y(lane_id()) = ring.acquire()(Config::rows - 1, lane_id());
      if (ring.is_producer())
        ring.fill([&](auto& tile, Arrival at) { x.load(tile, at, 16 - Config::rows, 0); });
    }"""
    kernel = tiletune.Kernel(
        source,
        "corner",
        space={"rows": [8, 16], "threads": [64]},
        out=1,
        valid=lambda c, p: p.can_map(0),
        grid=lambda c, p: 1,
        shared_bytes=lambda c, p: 4096,
        tensor_maps=lambda c, p: {0: (c["rows"], 32)},
    )
    for seed in range(2):
        x, y = randn(16, 32, seed=seed), randn(32)
        kernel(x, y)
        assert torch.equal(y, x[15])
    assert tuning()["timed"] == 2


@needs_gpu
def test_autocast_lowers_the_factors():
    x, w, bias = randn(64, 32, requires_grad=True), randn(32, 48), randn(48)
    with torch.autocast("cuda", torch.bfloat16):
        torch.testing.assert_close(tiletune.matmul(x, w), x @ w)
        assert dense(x, w, bias, 1.0).dtype == dense_in_torch(x, w, bias, 1.0).dtype


@needs_gpu
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("sizes", [(5000, 3000, 2048), (16, 14336, 4096), (257, 1001, 9999)])
def test_winners_match_float64_on_large_ragged_sizes(sizes, dtype, tuning):
    m, n, k = sizes
    a, b = randn(m, k, dtype=dtype), randn(n, k, dtype=dtype, seed=1).mT
    step = torch.finfo(torch.promote_types(dtype, torch.float32)).eps
    torch.testing.assert_close(
        tiletune.matmul(a, b).double(),
        a.double() @ b.double(),
        rtol=torch.finfo(dtype).eps,
        atol=8 * step * k,
    )
