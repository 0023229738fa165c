import math
import time

import pytest
import torch

import tiletune
from support import randn, tensor

F = torch.nn.functional


def test_is_traced_once_and_runs_one_kernel_for_any_number(tuning):
    traces = []

    @tiletune.fuse
    def gated(x, bias, gate, scale=1.0):
        traces.append(None)
        return tiletune.gelu(x + bias) * gate * scale

    x, bias, gate = randn(8, 64), randn(64), randn(8, 64, seed=1)
    torch.testing.assert_close(gated(x, bias, gate=gate), F.gelu(x + bias) * gate)
    first = tuning()
    for scale in (0.5, -3.0):
        torch.testing.assert_close(gated(x, bias, gate, scale), F.gelu(x + bias) * gate * scale)
    assert first["tuned"] == 1
    assert tuning() == first
    assert len(traces) == 1


def test_several_results_share_a_subexpression():
    both = tiletune.fuse(
        lambda x, y: (tiletune.exp(x + y) * 2, (tiletune.exp(x + y) > 1) & ~(y > 0))
    )
    x, y = randn(5, 3), randn(3)
    twice, mask = both(x, y)
    torch.testing.assert_close(twice, (x + y).exp() * 2)
    assert torch.equal(mask, ((x + y).exp() > 1) & ~(y > 0))
    assert both.source(x, y).count("op::exp(") == 1


def test_16_bit_floats_are_rounded_only_at_the_end():
    x = tensor([60000, 1], torch.float16)
    assert tiletune.fuse(lambda x: (x + x) / 4)(x).tolist() == [30000, 0.5]


def test_fused_functions_compose():
    square = tiletune.fuse(lambda x: x**2)
    (result,) = tiletune.fuse(lambda x: (1 - square(x.to(torch.float64)) // 2,))(
        tensor([3], torch.int32)
    )
    assert result.dtype == torch.float64
    assert result.item() == -3


@pytest.mark.parametrize("fused_in", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_no_gradient_flows_through_what_no_grad_computed(fused_in):
    def function(x):
        with torch.no_grad():
            size = x.abs() + 1
            coarse = (x / size).to(torch.float8_e4m3fn)
        return x / size + coarse.float() * (x.abs() + 1)

    with fused_in():
        fused = tiletune.fuse(function)
    x = randn(16, requires_grad=True)
    torch.testing.assert_close(*(torch.autograd.grad(f(x).sum(), x) for f in (fused, function)))


def test_arithmetic_on_numbers_alone_is_pythons():
    def function(x, k, flag):
        return x * 2**-k, x * k**-1, x * 2**k, x * (flag + flag - -flag)

    arguments = tensor([1, -3], torch.int64), 3, True
    torch.testing.assert_close(tiletune.fuse(function)(*arguments), function(*arguments))


def test_masked_fill_keeps_its_inputs_type():
    def function(flags, counts, mask, value):
        return ~flags.masked_fill(mask, 0), counts.masked_fill(mask, value)

    flags, counts = tensor([1, 1], torch.bool), tensor([1, 2**24 + 1], torch.int64)
    arguments = flags, counts, tensor([1, 0], torch.bool), 2.0
    torch.testing.assert_close(tiletune.fuse(function)(*arguments), function(*arguments))


def test_what_cannot_be_traced_is_refused():
    outside = randn(3)
    with pytest.raises(tiletune.Error, match="not one of its arguments"):
        tiletune.fuse(lambda x: x + outside)
    with pytest.raises(tiletune.Error, match="cannot branch"):
        tiletune.fuse(lambda x: x if x > 0 else -x)

    def endless(x):
        while True:
            x = x + x

    start = time.monotonic()
    with pytest.raises(tiletune.Error, match="at most 128 operations"):
        tiletune.fuse(endless)
    assert time.monotonic() - start < 1


def test_training_is_an_argument_and_never_a_modules_frozen_flag():
    block = tiletune.fuse(lambda x, training: F.dropout(x, 0.5, training))
    x = randn(200)
    assert torch.equal(block(x, False), x)
    assert set((block(x, True) / x).tolist()) == {0, 2}
    with pytest.raises(tiletune.Error, match="would not turn off a fused Dropout"):
        tiletune.fuse(torch.nn.Sequential(torch.nn.GELU(), torch.nn.Dropout()))
    torch.testing.assert_close(tiletune.fuse(torch.nn.ReLU())(x), x.relu())


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: None, "returns nothing"),
        (lambda x: x % 2, "% cannot be fused"),
        (lambda x: x / math.sqrt(x.shape[-1]), "not math"),
    ],
)
def test_a_mistake_in_a_function_is_named(function, message):
    with pytest.raises(tiletune.Error, match=message):
        tiletune.fuse(function)
