"""Batch, instance and group norms: running statistics, layouts, and their place in `fuse`."""

import pickle
import random

import pytest
import torch

import tiletune
from support import ON_GPU, enabled, randn, taken_over, tensor

F = torch.nn.functional


def parameters(channels, dtype=torch.float64):
    """A weight, a bias, a running mean and a running variance."""
    weight, bias, mean, root = (randn(channels, dtype=dtype, seed=i) for i in range(4))
    return weight, bias, mean, root**2 + 0.5


def two_steps(function, *tensors, constants=2):
    """The results, the gradients, and the last tensors, which are the running statistics."""
    copies = [x.clone().requires_grad_(i < len(tensors) - constants) for i, x in enumerate(tensors)]
    for step in range(2):
        y = function(*copies)
        y.backward(randn(*y.shape, dtype=torch.bfloat16, seed=step).to(y.dtype))
    return y, [x.grad if x.requires_grad else x for x in copies]


def test_batch_norm_normalises_with_the_biased_variance_and_stores_the_unbiased():
    mean, variance = tensor([0]), tensor([1])
    y = tiletune.batch_norm(tensor([[1], [3]]), mean, variance, training=True)
    assert [*y.flatten().tolist(), mean.item(), variance.item()] == pytest.approx(
        [-1, 1, 0.2, 1.1], abs=1e-5
    )


BLOCKS = {
    "batch": lambda t, x, y, w, b, m, v: t.relu(t.batch_norm(x, m, v, w, b, True) + y),
    "batch in inference": lambda t, x, y, w, b, m, v: t.relu(t.batch_norm(x, m, v, w, b) + y),
    "instance": lambda t, x, y, w, b, m, v: t.leaky_relu(t.instance_norm(x, m, v, w, momentum=0.3))
    * y
    + x,
    "group": lambda t, x, y, w, b, m, v: t.silu(t.group_norm(x + y, 3, w, b)),
}


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("name", BLOCKS)
def test_a_fused_block_trains_as_pytorchs_does(name, channels_last):
    def block(x, y, w, b, m, v):
        return BLOCKS[name](tiletune if channels_last else F, x, y, w, b, m, v)

    x = randn(3, 6, 5, 4, dtype=torch.float64) + 3
    x = x.to(memory_format=torch.channels_last) if channels_last else x
    tensors = x, randn(*x.shape[not channels_last :], dtype=x.dtype, seed=1), *parameters(6)
    got = two_steps(pickle.loads(pickle.dumps(tiletune.fuse(block))), *tensors)
    torch.testing.assert_close(got, two_steps(lambda *x: BLOCKS[name](F, *x), *tensors))
    assert got[0].stride() == x.stride()


def test_a_fused_block_keeps_no_tensor_of_its_own_and_takes_mixed_precision():
    def block(x, w, b):
        return F.silu(F.batch_norm(x, None, None, w, b, True))

    x, (w, b, *_), saved = randn(4, 8, 6, 6, dtype=torch.bfloat16), parameters(8, torch.float32), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        y, gradients = two_steps(tiletune.fuse(block), x, w, b, constants=0)
    assert len({t.data_ptr() for t in saved if t.numel() > 8}) == 1
    assert [t.dtype for t in (y, *gradients)] == [x.dtype, x.dtype, w.dtype, b.dtype]
    wide, expected = two_steps(block, x.double(), w.double(), b.double(), constants=0)
    for ours, theirs in zip((y, *gradients), (wide, *expected), strict=True):
        assert (ours - theirs).abs().max() < 2**-6 * theirs.abs().max()


def test_running_statistics_follow_under_torch_compile():
    fused = tiletune.fuse(lambda x, y, w, b, m, v: BLOCKS["batch"](F, x, y, w, b, m, v))
    tensors = *(randn(3, 6, 5, dtype=torch.float64, seed=i) for i in range(2)), *parameters(6)
    compiled = torch.compile(lambda *x: fused(*x), fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(
        two_steps(compiled, *tensors), two_steps(lambda *x: BLOCKS["batch"](F, *x), *tensors)
    )


def test_a_module_under_enable_updates_its_statistics_once():
    def train():
        torch.manual_seed(0)
        module = torch.nn.BatchNorm2d(6).to(x)
        return two_steps(module, x, constants=0), module.state_dict()

    x = randn(3, 6, 5, 4, dtype=torch.float64)
    with enabled():
        got = train()
    assert any("batch_norm" in name for name in taken_over())
    torch.testing.assert_close(got, train())


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, w: F.group_norm(F.group_norm(x, 2), 2), "cannot be fused with a second norm"),
        (lambda x, w: F.group_norm(x, 2).sum(-1), "group_norm cannot be fused with sum"),
        (lambda x, w: F.group_norm(x, 2, w + 1), "must be plain arguments"),
        (
            lambda x, w: tiletune.fuse(lambda y, v: F.group_norm(y, 2, v))(x, w + 1),
            "must be plain arguments",
        ),
        (lambda x, w: F.batch_norm(x, w, w, training=True) - w, "nothing else may use them"),
        (lambda x, w: F.group_norm(x, 2, eps=w), "options of group_norm must be constants"),
        (lambda x, w: F.group_norm(x, 3), "needs channels that num_groups, 3, divides"),
        (lambda x, w: F.group_norm(x, 2, w), r"weight has sizes \[5\]"),
        (lambda x, w: F.batch_norm(x, None, None), "needs both running_mean and running_var"),
    ],
)
def test_what_is_wrong_is_named(function, message):
    with pytest.raises(tiletune.Error, match=message):
        tiletune.fuse(function)(randn(2, 4, 5), randn(5))


@pytest.mark.parametrize("seed", range(24 if ON_GPU else 4))
def test_group_norm_of_channels_last_images_trains_as_pytorchs_does(seed):
    rng = random.Random(seed)
    dtype = [torch.bfloat16, torch.float64, torch.float16, torch.float32][seed % 4]
    groups, width = rng.choice([(8, 1), (8, 3), (32, 4), (16, 10), (1, 24), (8, 30), (2, 64)])
    x = randn(
        rng.randint(1, 3), rng.randint(6, 40), rng.randint(6, 40), groups * width, dtype=dtype
    )
    weight, bias = parameters(groups * width, rng.choice([dtype, torch.float32]))[:2]
    grad = randn(*x.shape, dtype=dtype, seed=5).movedim(-1, 1)

    def train(t, tensors):
        leaves = [one.detach().requires_grad_() for one in tensors]
        y = t.group_norm(leaves[0], groups, *leaves[1:])
        return y, *torch.autograd.grad(y, leaves, grad.to(y.dtype))

    tensors = [(x + 3).movedim(-1, 1), weight, bias]
    expected = train(F, [one.double() for one in tensors])
    for got, exact in zip(train(tiletune, tensors), expected, strict=True):
        step = {torch.float32: 1e-5, torch.float64: 1e-13}.get(
            got.dtype, torch.finfo(got.dtype).eps
        )
        torch.testing.assert_close(
            got.double(), exact, rtol=step, atol=step * exact.abs().max().item()
        )


def test_enable_takes_a_group_norm_whose_statistics_pytorch_keeps_in_16_bits():
    def train(dtype):
        tensors = randn(2, 4, 9, dtype=torch.bfloat16), *parameters(4, torch.bfloat16)[:2]
        return two_steps(
            lambda x, w, b: F.group_norm(x, 2, w, b), *(x.to(dtype) for x in tensors), constants=0
        )

    with enabled():
        got = train(torch.bfloat16)
    assert {"native_group_norm", "native_group_norm_backward"} <= taken_over()
    torch.testing.assert_close(got, train(torch.float64), check_dtype=False, rtol=2**-6, atol=2**-4)


@pytest.mark.parametrize("wrap", [lambda function: function, tiletune.fuse])
def test_parameters_in_the_place_of_running_statistics_are_refused_unharmed(wrap):
    weight, bias = (one.requires_grad_() for one in parameters(3)[:2])
    swapped = wrap(lambda x, weight, bias: tiletune.batch_norm(x, weight, bias, training=True))
    with pytest.raises(tiletune.Error, match="running_mean needs a gradient"):
        swapped(randn(2, 3, 4, dtype=torch.float64), weight, bias)
    assert torch.equal(weight, parameters(3)[0])
