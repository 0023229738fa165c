"""Reductions, softmax, the norms and cumsum, beyond what OpInfo's samples reach."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.autograd import gradcheck, gradgradcheck

import tiletune as tt
from support import DEVICE, ON_GPU, needs_gpu, randn, tensor

DIFFERENTIABLE = {
    "sum": lambda x, w, b: tt.sum(x, 0),
    "mean": lambda x, w, b: tt.mean(x, [-1], keepdim=True),
    "amax": lambda x, w, b: tt.amax(x),
    "cumsum": lambda x, w, b: tt.cumsum(x, 1),
    "softmax": lambda x, w, b: tt.softmax(x, 0),
    "log_softmax": lambda x, w, b: tt.log_softmax(x, -1),
    "layer_norm": lambda x, w, b: tt.layer_norm(x, [4], w, b),
    "layer_norm without a weight": lambda x, w, b: tt.layer_norm(x, 4, bias=b),
    "rms_norm": lambda x, w, b: tt.rms_norm(x, [4], w),
}


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_first_and_second_derivatives(name):
    leaves = [
        randn(*shape, dtype=torch.float64, seed=seed, requires_grad=True)
        for seed, shape in enumerate([(3, 4), (4,), (4,)])
    ]
    function = DIFFERENTIABLE[name]
    assert gradcheck(function, leaves)
    assert gradgradcheck(function, leaves, fast_mode=True)

    # With a graph, some take other steps to the same gradient.
    y = function(*leaves)
    plain, with_graph = (
        torch.autograd.grad(
            y, leaves, y.detach(), retain_graph=True, create_graph=graph, allow_unused=True
        )
        for graph in (False, True)
    )
    torch.testing.assert_close(plain, with_graph)


def test_only_the_wanted_gradients_of_a_norm_are_computed(tuning):
    x, weight = randn(3, 4), randn(4, requires_grad=True)
    got, expected = (
        torch.autograd.grad(f(x, [4], weight), weight, x) for f in (tt.layer_norm, F.layer_norm)
    )
    torch.testing.assert_close(got, expected)
    assert tuning()["tuned"] == 2


def test_ties_share_the_gradient_of_an_extreme_and_places_need_none():
    x = tensor([2, 1, 1]).requires_grad_()
    tt.amin(x).backward()
    assert x.grad.tolist() == [0, 0.5, 0.5]
    assert tt.argmin(x).item() == 1


def test_a_broadcast_gradient_is_our_sum(tuning):
    bias = randn(4, requires_grad=True)
    seed = randn(2, 3, 4)
    y = tt.add(seed, bias)
    before = tuning()["tuned"]
    y.backward(seed)
    torch.testing.assert_close(bias.grad, seed.sum((0, 1)))
    assert tuning()["tuned"] == before + 1


def test_dtype_and_out():
    x = tensor([[1, 2], [3, 250]], torch.uint8)
    out = torch.empty(2, dtype=torch.float64, device=DEVICE)
    assert tt.sum(x, 1, out=out) is out
    assert out.tolist() == [3, 253]
    assert tt.mean(x, dtype=torch.float32).item() == 64

    half = randn(2, 8, dtype=torch.float16, requires_grad=True)
    results = [lib.log_softmax(half, 1, dtype=torch.float32) for lib in (tt, torch)]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(
        *(torch.autograd.grad(y, half, results[1].detach()) for y in results)
    )


def test_they_compile_into_one_graph_with_their_backward_passes():
    def model(lib, functional, x, weight):
        hidden = functional.rms_norm(functional.layer_norm(x, [4], weight), [4])
        scores = lib.cumsum(lib.softmax(hidden, 0), 1)
        return lib.sum(lib.mean(scores, 0) * lib.argmax(x, 0)) + lib.amax(scores)

    leaves = randn(3, 4, requires_grad=True), randn(4, requires_grad=True)
    compiled = torch.compile(
        lambda *x: model(tt, tt, *x), fullgraph=True, backend="aot_eager", dynamic=True
    )
    got, expected = compiled(*leaves), model(torch, F, *leaves)
    torch.testing.assert_close(got, expected)
    torch.testing.assert_close(
        torch.autograd.grad(got, leaves), torch.autograd.grad(expected, leaves)
    )


@pytest.mark.skipif(ON_GPU, reason="NumPy's arrays are for the emulator")
def test_other_libraries_arrays():
    x = np.array([[1, 3], [4, 2]], np.float32)
    assert tt.sum(x, dtype=np.int32) == 10
    assert tt.layer_norm(x, [2], eps=0).tolist() == [[-1, 1], [1, -1]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: tt.sum([1]), "sum: an argument is a list"),
        (lambda x: tt.sum(x, (0, -2)), "names dimension 0 twice"),
        (lambda x: tt.sum(x, dtype=torch.cfloat), "complex64 is not supported"),
        (lambda x: tt.sum(x, dtype=torch.int32, out=x.new_empty(())), "must be torch.int32"),
        (lambda x: tt.mean(x.long()), "needs a floating-point dtype"),
        (lambda x: tt.amax(x, 2), "dim is 2, and must be from -2 to 1"),
        (lambda x: tt.argmax(x, (0, 1)), "one integer or None"),
        (lambda x: tt.argmax(x[:0]), "no element to choose"),
        (lambda x: tt.softmax(x.int(), 0), "floating-point"),
        (lambda x: tt.layer_norm(x, [2, 4, 4]), "normalized_shape is"),
        (lambda x: tt.rms_norm(x, [4], x), "weight has sizes"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(tt.Error, match=message):
        call(torch.zeros(4, 4, device=DEVICE))


@pytest.mark.parametrize("length", [7, 1000])
def test_layer_norm_of_a_constant_row_is_zero(length):
    assert tt.layer_norm(tensor([[1024.0] * length]), [length]).abs().max() < 1e-3


@needs_gpu
def test_autocast_gives_pytorchs_types():
    x = randn(4, 4, dtype=torch.float16)
    with torch.autocast("cuda"):
        for name in ("sum", "mean", "amax", "cumsum", "softmax", "log_softmax"):
            assert getattr(tt, name)(x, 0).dtype == getattr(torch, name)(x, 0).dtype
        for name in ("layer_norm", "rms_norm"):
            assert getattr(tt, name)(x, [4], x[0]).dtype == getattr(F, name)(x, [4], x[0]).dtype


@needs_gpu
def test_more_than_2_to_the_31_elements():
    rows, cols = 2**16 + 1, 2**15
    x = torch.ones(rows, cols, dtype=torch.bfloat16, device=DEVICE)
    x[-1, -2] = 3
    assert tt.sum(x, dtype=torch.int64).item() == rows * cols + 2
    assert tt.argmax(x).item() == rows * cols - 2
    assert tt.sum(x, 0, dtype=torch.float32)[-2:].tolist() == [rows + 2, rows]
    assert tt.cumsum(x.view(-1), 0, dtype=torch.int32)[-1].item() == rows * cols + 2 - 2**32
    torch.testing.assert_close(tt.softmax(x, 1)[-1], x[-1].softmax(0))
    torch.testing.assert_close(tt.softmax(x, 0)[:, -2], x[:, -2].softmax(0))
    torch.testing.assert_close(tt.rms_norm(x, [cols])[-1], F.rms_norm(x[-1], [cols]))


@needs_gpu
def test_two_streams_at_once():
    inputs = [torch.randint(9, [2**24], device=DEVICE).double() for _ in range(2)]
    streams = [torch.cuda.Stream() for _ in inputs]
    torch.cuda.synchronize()
    results = []
    for _ in range(10):
        for stream, x in zip(streams, inputs, strict=True):
            with torch.cuda.stream(stream):
                results.append((x, tt.sum(x), tt.cumsum(x, 0), tt.softmax(x, 0)))
    torch.cuda.synchronize()
    for x, total, totals, shares in results:
        assert total == x.sum()
        assert torch.equal(totals, x.cumsum(0))
        torch.testing.assert_close(shares, x.softmax(0), rtol=1e-12, atol=0)


def test_each_result_has_its_own_shape_and_type_however_many_came_before():
    for call in range(2400):
        dtype = (torch.float32, torch.int16)[call % 2]
        x = torch.empty(0, call // 4 % 300 + 1, 3, dtype=dtype, device=DEVICE)
        keepdim = call % 4 < 2
        got, expected = tt.amax(x, 2, keepdim), torch.amax(x, 2, keepdim)
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)


def test_a_number_is_no_tensor_as_a_weight_or_as_out():
    x = randn(2, 4)
    for call in (lambda: tt.rms_norm(x, 4, 2.0), lambda: tt.softmax(x, 1, out=2.0)):
        with pytest.raises(tt.Error, match="is a float, and must be a tensor"):
            call()
