"""What PyTorch's samples do not reach of the layers of language and graph models."""

import math

import pytest
import torch

import tiletune
from support import DEVICE, needs_gpu, randn, tensor

F = torch.nn.functional


def step(function, *tensors, **options):
    leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in tensors]
    result = function(*leaves, **options)
    incoming = randn(*result.shape, dtype=torch.bfloat16, seed=5).to(result.dtype)
    return result, *torch.autograd.grad(result, [x for x in leaves if x.requires_grad], incoming)


def labels(count, classes):
    return torch.randint(classes, [count], generator=torch.Generator().manual_seed(0)).to(DEVICE)


def test_the_mean_of_cross_entropy_divides_by_the_weights_of_what_is_not_ignored():
    x = tensor([[0, 0], [0, 1]])
    loss = tiletune.cross_entropy(x, tensor([0, 1], torch.int64), tensor([1, 3]))
    assert loss.item() == pytest.approx(0.4082, abs=1e-4)
    loss, gradient = step(tiletune.cross_entropy, x, tensor([-100, -100], torch.int64))
    assert loss.isnan()
    assert not gradient.any()


@pytest.mark.parametrize("loss", ["nll_loss", "cross_entropy"])
def test_classes_may_be_bytes(loss):
    x, target = randn(5, 10), labels(5, 10)
    got = step(getattr(tiletune, loss), x, target.byte())
    tiletune.synchronize()  # It would report a class out of range.
    torch.testing.assert_close(got, step(getattr(F, loss), x, target))


def test_cross_entropy_of_infinite_and_of_huge_logits():
    x, target = tensor([[0, -math.inf], [1e6, 1e6]]), tensor([0, 1], torch.int64)
    losses, gradient = step(lambda *x: tiletune.cross_entropy(*x, reduction="none"), x, target)
    assert losses.tolist() == pytest.approx([0, math.log(2)])
    assert gradient.isfinite().all()
    assert tiletune.cross_entropy(x, target, label_smoothing=0.1).item() == math.inf


def test_cross_entropy_keeps_no_probabilities():
    x, saved = randn(4, 50, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        tiletune.cross_entropy(x, labels(4, 50))
    assert [t.data_ptr() for t in saved if t.numel() > 12] == [x.data_ptr()]


@pytest.mark.parametrize("loss", [tiletune.cross_entropy, tiletune.nll_loss])
def test_a_class_out_of_range_is_reported(loss):
    with pytest.raises(tiletune.Error, match="target holds 7, and must hold classes from 0 to 1"):
        loss(tensor([[0, 0], [0, 1]]), tensor([0, 7], torch.int64))
        tiletune.synchronize()


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_linear_cross_entropy_over_several_chunks(reduction):
    tensors = [randn(*shape, dtype=torch.float64) for shape in ([300, 8], [11, 8], [11])]
    target = labels(300, 11)
    options = {"weight": tensors[2].abs(), "reduction": reduction, "ignore_index": 3}

    def ours(x, w, bias):
        return tiletune.linear_cross_entropy(x, w, target, linear_bias=bias, **options)

    def theirs(x, w, bias):
        return F.cross_entropy(F.linear(x, w, bias), target, **options)

    torch.testing.assert_close(step(ours, *tensors), step(theirs, *tensors))


def test_linear_cross_entropy_forms_no_gradient_for_a_frozen_weight():
    x, w, saved = randn(6, 8, requires_grad=True), randn(50, 8), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        tiletune.linear_cross_entropy(x, w, labels(6, 50))
    assert [t.data_ptr() for t in saved if t.shape == w.shape] == [w.data_ptr()]


@needs_gpu
def test_linear_cross_entropy_takes_a_quarter_of_eagers_memory():
    x, w = randn(8192, 256, dtype=torch.bfloat16), randn(32000, 256, dtype=torch.bfloat16) / 16
    target = labels(8192, 32000)

    def peak(function):
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step(function, x, w, target)
        return torch.cuda.max_memory_allocated() - before

    eager = peak(lambda x, w, t: F.cross_entropy(F.linear(x, w).float(), t))
    assert 4 * peak(tiletune.linear_cross_entropy) <= eager


@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_turns_part_of_a_head_as_complex_numbers_do(interleaved):
    x, angles = randn(2, 5, 3, 12).transpose(1, 2), randn(5, 4, seed=1)

    def ours(x, angles):
        each = angles.repeat_interleave(2, -1) if interleaved else angles.repeat(1, 2)
        return tiletune.rotary(x, each.cos(), each.sin(), interleaved)

    def theirs(x, angles):
        pairs = x[..., :8].unflatten(-1, (4, 2) if interleaved else (2, 4))
        dim = -1 if interleaved else -2
        turned = torch.complex(*pairs.unbind(dim)) * torch.polar(torch.ones_like(angles), angles)
        return torch.cat([torch.stack([turned.real, turned.imag], dim).flatten(-2), x[..., 8:]], -1)

    torch.testing.assert_close(step(ours, x, angles), step(theirs, x, angles))
    assert ours(x, angles).stride() == x.stride()


@pytest.mark.parametrize(("interleaved", "width"), [(False, 64), (True, 6)])
def test_every_candidate_of_rotary_turns_whole_and_ragged_tiles(interleaved, width):
    x, grad = randn(2, 32, width), randn(2, 32, width, seed=1)
    cos, sin = randn(32, width, seed=2), randn(32, width, seed=3)
    sizes, dim = ((-1, 2), -1) if interleaved else ((2, -1), -2)

    def theirs(x):
        first, second = x.unflatten(-1, sizes).unbind(dim)
        return x * cos + torch.stack([-second, first], dim).flatten(-2) * sin

    def both_passes(function):
        y = function(x.requires_grad_())
        return y, *torch.autograd.grad(y, x, grad)

    got, expected = [], both_passes(theirs)
    tiletune.for_each_candidate(
        lambda: got.append(both_passes(lambda x: tiletune.rotary(x, cos, sin, interleaved))),
        lambda name: torch.testing.assert_close(got.pop(), expected, msg=name),
    )


def test_more_than_sixteen_tensors_are_joined():
    parts = list(randn(19, 2, 3))
    for name in ("cat", "stack"):
        got, expected = (
            step(lambda *x, f=f: f(x, 1), *parts)
            for f in (getattr(t, name) for t in (tiletune, torch))
        )
        torch.testing.assert_close(got, expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, i: tiletune.cross_entropy(x, i[:3]), r"target has sizes \[3\]"),
        (lambda x, i: tiletune.cross_entropy(x, i.int()), "target is int32"),
        (lambda x, i: tiletune.cross_entropy(x, i, x[0, :2]), "weight has sizes"),
        (lambda x, i: tiletune.cross_entropy(x, i, label_smoothing=2), "label_smoothing is 2"),
        (lambda x, i: tiletune.linear_cross_entropy(x, x.T, i), r"\[classes, features\]"),
        (lambda x, i: tiletune.embedding(i, x, max_norm=1), "max_norm"),
        (lambda x, i: tiletune.embedding(i, x, 4), "padding_idx is 4"),
        (lambda x, i: tiletune.index_select(x, 0, i[None]), "must be a vector"),
        (lambda x, i: tiletune.index_add(x, 0, i[:2], x), r"source is float32\[4, 6\]"),
        (lambda x, i: tiletune.rotary(x, x[:, :3], x[:, :3]), "even last size"),
        (lambda x, i: tiletune.cat([x, x.T]), "cannot be joined"),
        (lambda x, i: tiletune.stack([]), "one or more"),
        (lambda x, i: tiletune.mm(x[None], x.T), "must be matrices"),
        (lambda x, i: tiletune.linear(x, x, x[0]), "do not broadcast"),
    ],
)
def test_a_bad_argument_is_named(call, message):
    with pytest.raises(tiletune.Error, match=message):
        call(randn(4, 6), labels(4, 4))
