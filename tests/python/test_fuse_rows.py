"""Fused functions that work along rows, against the same functions run by PyTorch in float64."""

import pickle
import random

import pytest
import torch

import tiletune
from support import DEVICE, ON_GPU, needs_gpu, randn

F = torch.nn.functional


def results_and_gradients(function, inputs):
    leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
    results = function(*leaves)
    results = results if isinstance(results, tuple) else (results,)
    incoming = [randn(*y.shape, dtype=torch.bfloat16, seed=7).to(y.dtype) for y in results]
    wanted = [x for x in leaves if x.requires_grad]
    return *results, *torch.autograd.grad(results, wanted, incoming, materialize_grads=True)


def widened(inputs):
    return [x.double() if x.is_floating_point() else x for x in inputs]


def assert_near(got, expected, note=""):
    for ours, theirs in zip(got, expected, strict=True):
        step = max(torch.finfo(ours.dtype).eps, 64 * torch.finfo(torch.float32).eps)
        scale = max(theirs.abs().max().item(), 1)
        if ours.dtype == torch.float64:
            # The reference rounds too, by a share of the largest terms even where they cancel.
            step, scale = 1e-12, max(1, *(y.abs().max().item() for y in expected))
        torch.testing.assert_close(
            ours.double(), theirs, rtol=0, atol=step * scale, msg=lambda text: f"{note}: {text}"
        )


def check(function, *inputs):
    got = results_and_gradients(tiletune.fuse(function), inputs)
    assert_near(got, results_and_gradients(function, widened(inputs)))
    return got


def add_rms_norm(x, residual, weight):
    return F.rms_norm(x + residual, x.shape[-1:], weight, 1e-6), x + residual


def test_a_residual_and_a_norm_are_one_kernel_each_way(tuning):
    tiletune.configure(mode="default")
    inputs = [randn(*shape, dtype=torch.bfloat16, seed=len(shape)) for shape in ([2, 9, 96], [96])]
    got = check(add_rms_norm, inputs[0], inputs[0].flip(0), inputs[1])
    assert {x.dtype for x in got} == {torch.bfloat16}
    assert tuning()["compiled"] == 2


def test_a_norm_as_models_spell_it():
    def norm(x, weight):
        dtype = x.dtype
        x = x.to(torch.float32)
        x = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)
        return F.silu(weight * x.to(dtype)).float().type_as(weight)

    x, weight = randn(7, 130, dtype=torch.float16), randn(130, dtype=torch.float16)
    got, expected = (results_and_gradients(f, [x, weight]) for f in (tiletune.fuse(norm), norm))
    torch.testing.assert_close(got, expected, rtol=0.01, atol=0.01)


def test_results_of_either_shape_and_inputs_of_every_kind():
    def function(x, of_row, of_batch, lone, dropped):
        y = F.layer_norm(x * of_row + of_batch, (5, 6)) * lone
        return y, y.amax((-2, -1), keepdim=True), x.var((-1, -2)) * dropped

    shapes = [(2, 3, 5, 6), (2, 3, 1, 1), (2, 1, 5, 6), (), (3,)]
    got = check(function, *(randn(*shape, seed=i) for i, shape in enumerate(shapes)))
    assert [y.shape for y in got[:3]] == [(2, 3, 5, 6), (2, 3, 1, 1), (2, 3)]


def random_function(seed):
    def function(x, weight, of_row):
        chance = random.Random(seed)
        inputs = x, weight, of_row
        values = list(inputs)

        def either():
            return chance.choice(values[-3:] + values)

        def full():
            return values[0] * 0.5 + values[-1]

        steps = [
            lambda: values[-1] * either(),
            lambda: values[-1] - torch.tanh(either()),
            lambda: torch.where(full() > 0, either(), 0.5),
            lambda: full().sum(-1, keepdim=True) / 8,
            lambda: full().mean(-1, keepdim=True) + either(),
            lambda: full().amax(-1, keepdim=True),
            lambda: torch.sigmoid(full()).var(-1, keepdim=True, correction=0),
            lambda: full().softmax(-1),
            lambda: F.log_softmax(full(), dim=-1),
            lambda: F.layer_norm(full(), inputs[0].shape[-1:], inputs[1], eps=0.1),
            lambda: F.rms_norm(full(), [inputs[0].size(-1)], eps=0.1),
        ]
        for _ in range(4):
            values.append(chance.choice(steps)())
        return full(), (values[-2] * values[0]).sum(-1)

    return function


@pytest.mark.parametrize("seed", range(40 if ON_GPU else 4))
def test_random_expressions(seed):
    chance = random.Random(seed)
    rows, length = chance.choice([1, 3, 70]), chance.choice([1, 7, 64, 100, 1001])
    x = randn(rows, length, dtype=torch.float64)
    x = x.T.contiguous().T if chance.random() < 0.3 else x
    others = [randn(*shape, dtype=x.dtype, seed=1) for shape in ([length], [rows, 1])]
    check(random_function(seed), x, *others)


def test_a_constant_row_has_a_std_with_a_gradient_of_zero():
    check(lambda x: x.std(-1), randn(2, 8) * torch.arange(2, device=DEVICE)[:, None])


def test_a_softmax_survives_a_scaled_row_that_is_all_masked():
    """A multiply-add would subtract the rounded maximum from an unrounded product."""
    x = torch.full((2, 70001 if ON_GPU else 9), -1e30, device=DEVICE)
    got = tiletune.fuse(lambda x, scale: (x * scale).softmax(-1))(x, 0.3)
    torch.testing.assert_close(got, x.softmax(-1))


def test_second_derivatives():
    def curvature(function):
        x, weight = (randn(*s, dtype=torch.float64, requires_grad=True) for s in ([3, 5], [5]))
        slopes = torch.autograd.grad(
            function(x, weight).sin().sum(), [x, weight], create_graph=True
        )
        return torch.autograd.grad(sum(slope.square().sum() for slope in slopes), [x, weight])

    def function(x, weight):
        return F.rms_norm(x, [5], weight)

    torch.testing.assert_close(curvature(tiletune.fuse(function)), curvature(function))


def test_under_compile_vmap_and_pickle():
    fused = pickle.loads(pickle.dumps(tiletune.fuse(add_rms_norm)))
    compiled = torch.compile(fused, fullgraph=True, dynamic=True, backend="aot_eager")
    inputs = [randn(4, 8), randn(4, 8, seed=1), randn(8)]
    expected = results_and_gradients(add_rms_norm, widened(inputs))
    assert_near(results_and_gradients(compiled, inputs), expected)

    def each_gradient(function):
        slope = torch.func.grad(lambda w, x: function(x, x, w)[0].square().sum())
        return torch.vmap(slope, (None, 0))(inputs[2], torch.stack(inputs[:2]))

    torch.testing.assert_close(each_gradient(fused), each_gradient(add_rms_norm))


@needs_gpu
def test_autocast_gives_pytorchs_types():
    def function(x):
        return F.rms_norm(x, [4]), F.layer_norm(x, [4]), x.softmax(-1), x.mean(-1)

    x = randn(4, 4, dtype=torch.float16)
    with torch.autocast("cuda"):
        assert [y.dtype for y in tiletune.fuse(function)(x)] == [y.dtype for y in function(x)]


def test_no_rows_give_a_weight_a_gradient_of_zeros():
    x = randn(0, 8)
    got = results_and_gradients(tiletune.fuse(add_rms_norm), [x, x, randn(8)])
    assert got[0].shape == (0, 8)
    assert got[-1].tolist() == [0] * 8


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x.cumsum(-1), r"\.cumsum cannot be fused"),
        (lambda x: torch.cat([x, x]), "PyTorch's cat cannot be fused"),
        (lambda x: tiletune.sort(x), "sort cannot be fused"),
        (lambda x: x[0], "cannot index"),
        (lambda x: x.to(device="cpu"), "only a dtype, and not device"),
        (lambda x: F.relu(2 * x, inplace=True), "relu cannot work in place"),
        (lambda x: x.sum(), "only along the last dimensions"),
        (lambda x: x.softmax(0), "only along the last dimensions"),
        (lambda x: x / x.shape[0], r"only \[-1\]"),
        (lambda x: x if x.dtype == torch.float16 else -x, "branch on a dtype"),
        (lambda x: x.sum(-1, True) * x.sum((-2, -1), True), "must choose one"),
        (lambda x: x - x.mean(-1), "keepdim=True"),
        (lambda x: F.rms_norm(x, [5]), "normalized_shape has 5"),
        (lambda x: F.dropout(x, 1.5), "from 0 to 1"),
        (lambda x: (x @ x).softmax(-1), "must be elementwise"),
        (lambda x: torch.ones(4) * x, "not one of its arguments"),
    ],
)
def test_what_cannot_be_fused_is_named(function, cause):
    with pytest.raises(tiletune.Error, match=cause):
        tiletune.fuse(function)(randn(4, 4))
