"""What PyTorch's samples do not reach of the pools and of convolution."""

import math

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import tiletune
from support import ON_GPU, RUNS_EVERY_CASE, randn, tensor

F = torch.nn.functional
EXAMPLES = 100 if RUNS_EVERY_CASE else 4
seeded = settings(derandomize=True, deadline=None, max_examples=EXAMPLES, database=None)


def step(function, *tensors):
    leaves = [x.detach().requires_grad_() for x in tensors]
    y = function(*leaves)
    return y, *torch.autograd.grad(y, leaves, randn(*y.shape, dtype=y.dtype, seed=5))


def images(data, channels, dims=2):
    sizes = data.draw(st.lists(st.integers(1, 11), min_size=dims, max_size=dims))
    x = randn(data.draw(st.integers(1, 3)), channels, *sizes, dtype=torch.float64)
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if data.draw(st.booleans()) else x


def assert_follows_pytorch(call, *tensors):
    try:
        expected = step(lambda *x: call(F, *x), *tensors)
    except RuntimeError:
        with pytest.raises(tiletune.Error):
            call(tiletune, *tensors)
        assume(False)
    got = step(lambda *x: call(tiletune, *x), *tensors)
    torch.testing.assert_close(got, expected)
    if (
        got[0].ndim == 4
        and min(*got[0].shape[1:], *(size for x in tensors for size in x.shape[1:])) > 1
    ):
        # On a GPU, PyTorch's depthwise kernel for float64 loses the layout.
        assert got[0].stride() == call(F, *(x.cpu() for x in tensors)).stride()


def test_no_window_starts_in_the_right_padding():
    x = tensor([[0, 1, 2, 3, 4]])
    assert tiletune.max_pool1d(x, 2, 2, 1, ceil_mode=True).tolist() == [[0, 2, 4]]


def test_an_average_counts_padding_by_default():
    assert tiletune.avg_pool1d(tensor([[1, 1, 1]]), 2, 2, 1).tolist() == [[0.5, 1]]


def test_nan_wins_a_window_and_minus_infinity_beats_the_padding():
    values, indices = tiletune.max_pool1d(
        tensor([[-math.inf, 1, math.nan]]), 2, 2, 1, return_indices=True
    )
    torch.testing.assert_close(values, tensor([[-math.inf, math.nan]]), equal_nan=True)
    assert indices.tolist() == [[0, 2]]


@seeded
@given(st.data())
def test_any_pool_follows_pytorch(data):
    dims = data.draw(st.integers(1, 3))

    def sides(low, high):
        return data.draw(st.tuples(*[st.integers(low, high)] * dims))

    window, stride, ceil_mode = sides(1, 4), sides(1, 3), data.draw(st.booleans())
    padding = [data.draw(st.integers(0, size // 2)) for size in window]
    family = data.draw(st.sampled_from(["lp", "max", "avg", "adaptive_max", "adaptive_avg"]))
    arguments = {
        "lp": (
            data.draw(st.sampled_from([1, 2, 2.5])),
            window[0] if dims == 1 else window,
            stride,
            ceil_mode,
        ),
        "max": (window, stride, padding, sides(1, 2), ceil_mode),
        "avg": (window, stride, padding, ceil_mode, data.draw(st.booleans())),
    }.get(family, (sides(1, 7),))
    x = images(data, data.draw(st.sampled_from([1, 3, 8])), dims)
    # Past these, PyTorch's own pools refuse, or read windows that hold nothing but padding.
    assume(
        family.startswith("adaptive")
        or all(size > 2 * w - 2 for size, w in zip(x.shape[2:], window, strict=True))
    )
    assert_follows_pytorch(
        lambda t, x: getattr(t, f"{family}_pool{dims}d")(x, *arguments),
        x.abs() if family == "lp" else x,
    )


@seeded
@given(st.data())
def test_any_convolution_follows_pytorch(data):
    def sides(low, high):
        return data.draw(st.tuples(*[st.integers(low, high)] * 2))

    groups, inputs, outputs = (data.draw(st.sampled_from([1, 2, 5])) for _ in range(3))
    weight = randn(groups * outputs, inputs, *sides(1, 4), dtype=torch.float64)
    options = sides(1, 3), sides(0, 3), sides(1, 2), groups
    tensors = images(data, groups * inputs), weight, randn(len(weight), dtype=weight.dtype)
    assert_follows_pytorch(lambda t, *x: t.conv2d(*x, *options), *tensors)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: tiletune.max_pool2d(x, 2, padding=2), "at most half of kernel_size"),
        (lambda x: tiletune.avg_pool2d(x, 9), "too small for a window that spans 9"),
        (lambda x: tiletune.lp_pool2d(x, 0, 2), "norm_type is 0"),
        (lambda x: tiletune.adaptive_avg_pool2d(x, [1, 2, 3]), "must be one number or 2"),
        (lambda x: tiletune.conv2d(x, x[:, :3]), "input has 4 channels"),
        (
            lambda x: tiletune.conv2d(x, x, stride=2, padding="same"),
            "must be 1 with padding='same'",
        ),
        (lambda x: tiletune.conv1d(x, x), "needs 3 dimensions"),
    ],
)
def test_a_bad_argument_is_named(call, message):
    with pytest.raises(tiletune.Error, match=message):
        call(randn(2, 4, 5, 5))


def test_an_lp_pool_works_under_torch_func():
    def gradient(t):
        return torch.func.grad(lambda x: t.lp_pool2d(x, 2, 2).sum())(randn(2, 4, 5))

    torch.testing.assert_close(gradient(tiletune), gradient(F))


@pytest.mark.parametrize("dim", [0, 2, 3] if ON_GPU else [0])
def test_a_convolution_of_expanded_images_and_gradients(dim):
    def step(t, dtype):
        x, weight = (
            randn(*sizes).half().to(dtype).contiguous(memory_format=torch.channels_last)
            for sizes in ((2, 64, 4, 4), (64, 64, 3, 3))
        )
        leaves = x.narrow(dim, 0, 1).expand_as(x).requires_grad_(), (weight / 16).requires_grad_()
        y = t.conv2d(*leaves, padding=1)
        return [one.double() for one in (y, *torch.autograd.grad(y, leaves, leaves[0].detach()))]

    expected = step(F, torch.float64)
    torch.testing.assert_close(step(tiletune, torch.float16), expected, rtol=2e-3, atol=1e-2)
