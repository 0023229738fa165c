"""Every operator, trained as people train: several backward passes, and then clipping.

The gradients, the inputs and the incoming gradient must then be what they are with PyTorch.
"""

import gc
import inspect
import itertools
import weakref
from types import SimpleNamespace

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import tiletune
from compare.cases import WITHOUT_A_NAMESAKE
from support import DEVICE, PUBLIC_NAMES, randn, tensor
from tiletune._load import native

F = torch.nn.functional
PYTORCH = SimpleNamespace(
    **{name: getattr(F, name, getattr(torch, name, None)) for name in PUBLIC_NAMES}
    | {
        "fuse": lambda function: function,
        "masked_add": lambda x, y, mask: torch.where(mask, x + y, x),
        "to": lambda x, dtype: x.to(dtype, copy=True),
        "copy_": torch.Tensor.copy_,
        "scatter_add_": torch.Tensor.scatter_add_,
        "rotary": WITHOUT_A_NAMESAKE["rotary"],
        "linear_cross_entropy": WITHOUT_A_NAMESAKE["linear_cross_entropy"],
    }
)
INDEX = tensor([[0, 2, 1, 1]] * 4, torch.int64)
SAMPLES = torch.full((1, 1, 3), 0.3, dtype=torch.float64, device=DEVICE)


def unary(name, *args, **kwargs):
    return lambda t, a, b: getattr(t, name)(a, *args, **kwargs)


def binary(name, **kwargs):
    return lambda t, a, b: getattr(t, name)(a, b, **kwargs)


def usual_call(name):
    """From an operator's record, for one that takes one or two matrices and perhaps a `dim`."""
    if "_pool" in name:
        return pool(name)
    parameters = inspect.signature(getattr(tiletune, name)).parameters
    if "dim" in parameters:
        return unary(name, 1)
    return binary(name) if {"other", "exponent"} & parameters.keys() else unary(name)


WITHOUT_GRADIENT = {"argmax", "argmin", "argsort", "eq", "ge", "gt", "isnan", "le", "lt", "ne"}
WITHOUT_GRADIENT |= {"isinf", "signbit", "bincount"}
WITHOUT_GRADIENT |= {name for name in PUBLIC_NAMES if name.startswith("bitwise")}


def pool(name):
    """On a volume with as many sides as the pool has."""
    arguments = [3] if name.startswith("adaptive") else [3, 2]
    more = (None,) * (int(name[-2]) - 1)
    return lambda t, a, b: getattr(t, name)((a[:, None] * b)[more], *arguments)


OPERATORS = {name for name in PUBLIC_NAMES if getattr(PYTORCH, name)} - {"__version__", "fuse"}

# Each takes the library and two 4 x 4 matrices of positive numbers.
CALLS = {name: usual_call(name) for name in sorted(OPERATORS - WITHOUT_GRADIENT)}
CALLS |= {
    "acosh": lambda t, a, b: t.acosh(a + 1),
    "batch_norm": lambda t, a, b: t.batch_norm(a, None, None, b[0], b[1], True),
    "instance_norm": lambda t, a, b: t.instance_norm(a[None], None, None, b[0], b[1]),
    "group_norm": lambda t, a, b: t.group_norm(a[None], 2, b[0], b[1]),
    "fuse batch_norm": lambda t, a, b: t.fuse(
        lambda x, w, y: t.tanh(t.batch_norm(x, None, None, w, None, True) + y)
    )(a, b[0], b),
    "conv1d": lambda t, a, b: t.conv1d(a[None], b.view(2, 4, 2), b[0, :2], padding=1),
    "conv2d": lambda t, a, b: t.conv2d(a[None], b.view(4, 1, 2, 2), b[0], stride=2),
    "max": lambda t, a, b: t.max(a, 1).values,
    "min": lambda t, a, b: t.min(a, 0, True).values,
    "median": lambda t, a, b: t.median(a, 1).values,
    "quantile": unary("quantile", 0.4, 1),
    "roll": unary("roll", 1, 1),
    # Alone, PyTorch's gives a gradient that cannot be clipped.
    "sgn": lambda t, a, b: t.sgn(a) + a * b,
    "select_copy": unary("select_copy", 1, 2),
    "threshold": unary("threshold", 1, 5),
    "add scaled": binary("add", alpha=2),
    "add broadcast": lambda t, a, b: t.add(a[None], b),
    "addmm": lambda t, a, b: t.addmm(b, a, b, alpha=2),
    "addmv": lambda t, a, b: t.addmv(b[0], a, b[1], beta=3),
    "alpha_dropout": unary("alpha_dropout", 0.5, False),
    "bmm": lambda t, a, b: t.bmm(a[None], b[None]),
    "cat": lambda t, a, b: t.cat([a, b], 1),
    "cross_entropy": unary("cross_entropy", INDEX[0], label_smoothing=0.1),
    "dropout": lambda t, a, b: t.dropout(a, 1.0) + b,
    "embedding": lambda t, a, b: t.embedding(INDEX, a, 2),
    "index_add": lambda t, a, b: t.index_add(b, 1, INDEX[0], a, alpha=2),
    "index_select": unary("index_select", 0, INDEX[0]),
    "linear": lambda t, a, b: t.linear(a, b, b[0]),
    "linear_cross_entropy": lambda t, a, b: t.linear_cross_entropy(a, b, INDEX[0]),
    "mm": binary("mm"),
    "nll_loss": unary("nll_loss", INDEX[0]),
    "rotary": lambda t, a, b: t.rotary(a, b, b[0].expand(4, 4)),
    "scatter_reduce": lambda t, a, b: t.scatter_reduce(b, 1, INDEX, a, "prod"),
    "stack": lambda t, a, b: t.stack([a, b], 1),
    "fuse norm": lambda t, a, b: t.fuse(lambda x, y: t.rms_norm(x + y, [4]))(a, b),
    "clamp": lambda t, a, b: t.clamp(a, b, b + 0.25),
    "copy_": lambda t, a, b: t.copy_(torch.empty_like(b), a),
    "fractional_max_pool2d": lambda t, a, b: t.fractional_max_pool2d(
        a[None], 2, 2, _random_samples=SAMPLES[..., :2]
    ),
    "fractional_max_pool3d": lambda t, a, b: t.fractional_max_pool3d(
        (a[:, None] * b)[None], 2, 2, _random_samples=SAMPLES
    ),
    "fuse sum": lambda t, a, b: t.fuse(lambda x, y: x + y)(a, b),
    "fuse shared": lambda t, a, b: t.fuse(lambda x, y: t.tanh(x + y))(a, b),
    "fuse equal": lambda t, a, b: t.fuse(lambda x, y: x * 2 + y * 2)(a, b),
    "fuse epilogue": lambda t, a, b: t.fuse(lambda x, w, y: x @ w + y)(a, a.detach(), b),
    "gather": unary("gather", 1, INDEX),
    "layer_norm": lambda t, a, b: t.layer_norm(a, [4, 4], None, b),
    "masked_add": lambda t, a, b: t.masked_add(a, b, INDEX > 0),
    "multilabel_margin_loss": unary("multilabel_margin_loss", INDEX - 1, reduction="none"),
    "rms_norm": lambda t, a, b: t.rms_norm(a, [4, 4], b),
    # PyTorch's fused kernels keep their inputs as ours do, but in float64 it keeps scaled copies.
    "scaled_dot_product_attention": lambda t, a, b: t.scaled_dot_product_attention(
        a / 2, b, b / 2, a / 3
    ),
    "scatter_add": lambda t, a, b: t.scatter_add(a, 1, INDEX, b),
    "scatter_add_": lambda t, a, b: t.scatter_add_(a.clone(), 1, INDEX, b),
    "sort": lambda t, a, b: t.sort(a, 1).values,
    "to": unary("to", torch.float64),
    "topk": lambda t, a, b: t.topk(a, 2).values,
    "where": lambda t, a, b: t.where(INDEX > 0, a, b),
}


def leaves():
    return [(randn(4, 4, dtype=torch.float64, seed=i).abs() + 0.5).requires_grad_() for i in (1, 2)]


def shares_memory(tensors):
    addresses = [x if x is None else x.untyped_storage().data_ptr() for x in tensors]
    return [a is not None and a == b for a, b in itertools.combinations(addresses, 2)]


def train(library, call):
    inputs = leaves()
    output = call(library, *inputs)
    incoming = randn(*output.shape, dtype=output.dtype)
    direct = torch.autograd.grad(output, inputs, incoming, allow_unused=True)
    for _ in range(3):
        call(library, *inputs).backward(incoming)
    torch.nn.utils.clip_grad_norm_(inputs, 0.5)
    return [*inputs, *(x.grad for x in inputs), incoming], shares_memory([incoming, *direct])


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.sampled(0.5)
def test_accumulating_and_clipping_follow_pytorch(name):
    (ours, we_share), (theirs, they_share) = (train(t, CALLS[name]) for t in (tiletune, PYTORCH))
    torch.testing.assert_close(ours, theirs)
    assert all(allowed for shared, allowed in zip(we_share, they_share, strict=True) if shared)


# PyTorch keeps a tensor that it has computed on the way, and these compute that again.
KEEP_THEIR_INPUTS = {"cross_entropy", "linear_cross_entropy", "fuse norm"}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.sampled(0.5)
def test_an_input_may_change_afterwards_where_it_may_in_pytorch(name):
    def gradient(library):
        a, b = leaves()
        hidden = a * 1
        output = CALLS[name](library, hidden, b.detach())
        hidden *= -3
        return torch.autograd.grad((output * output).sum(), a)

    try:
        expected = gradient(PYTORCH)
    except RuntimeError as error:
        assert "modified by an inplace operation" in str(error)
        return
    if name in KEEP_THEIR_INPUTS:
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            gradient(tiletune)
        return
    torch.testing.assert_close(gradient(tiletune), expected)


# An elementwise operator's derivative is an expression already, and these three have no second one.
WITH_OWN_BACKWARD = {record.name for record in native.records()} | {"fuse batch_norm"}
WITH_OWN_BACKWARD -= {"multilabel_margin_loss", "quantile", "scaled_dot_product_attention"}


@pytest.mark.parametrize("name", sorted(WITH_OWN_BACKWARD & CALLS.keys()))
@pytest.mark.sampled(0.5)
def test_second_derivatives_follow_pytorch(name):
    def curvature(library):
        a, b = leaves()
        (slope,) = torch.autograd.grad(CALLS[name](library, a, b).sin().sum(), a, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), a)

    torch.testing.assert_close(curvature(tiletune), curvature(PYTORCH))


def test_a_model_trained_with_gradient_accumulation_follows_pytorchs_losses():
    def losses(t):
        block = t.fuse(lambda x, w, bias: t.gelu(x @ w + bias))
        shapes = [(8, 8), (8,), (8,), (16, 8)]
        weights = [randn(*shape, seed=i, requires_grad=True) for i, shape in enumerate(shapes)]
        w, bias, scale, positions = weights
        optimizer, history = torch.optim.SGD(weights, lr=0.2), []
        for step in range(24):
            x = randn(16, 8, seed=step % 3)
            hidden = t.add(x, positions)
            hidden += t.tanh(hidden)
            hidden = t.add(hidden, block(t.rms_norm(hidden, [8], scale), w, bias))
            loss = -t.log_softmax(hidden, -1).gather(1, x.argmax(1, keepdim=True)).mean()
            loss.backward()
            history.append(loss.item())
            if step % 3 == 2:
                torch.nn.utils.clip_grad_norm_(weights, 1)
                optimizer.step()
                optimizer.zero_grad()
        return history

    ours = losses(tiletune)
    assert ours == pytest.approx(losses(PYTORCH), rel=1e-4)
    assert ours[-1] < 0.9 * ours[2]


def changing_the_input(f, x):
    hidden = x * 1
    hidden += f(hidden)
    return hidden


def changing_the_result(f, x):
    result = f(x)
    result += x
    return result


@pytest.mark.parametrize("change", [changing_the_input, changing_the_result])
@pytest.mark.parametrize("name", ["relu", "tanh"])
def test_either_the_input_or_the_result_may_change_in_place(name, change):
    def block(x):
        return change(getattr(tiletune, name), x)

    def derivatives(block):
        x = randn(4, 4, dtype=torch.float64, requires_grad=True)
        (first,) = torch.autograd.grad(block(x).square().sum(), x)
        (slope,) = torch.autograd.grad(block(x).square().sum(), x, create_graph=True)
        return first, slope, *torch.autograd.grad(slope.sum(), x)

    expected = derivatives(lambda x: x + getattr(torch, name)(x))
    torch.testing.assert_close(derivatives(block), expected)
    torch.testing.assert_close(
        derivatives(lambda x: checkpoint(block, x, use_reentrant=False)), expected
    )
    x = randn(4, 4, dtype=torch.float64, requires_grad=True)
    torch.compile(block, fullgraph=True, backend="aot_eager")(x).square().sum().backward()
    torch.testing.assert_close(x.grad, expected[0])


def test_changing_both_is_noticed():
    hidden = randn(4, 4, dtype=torch.float64, requires_grad=True) * 1
    result = tiletune.tanh(hidden)
    hidden += 1
    result += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_a_graph_that_is_never_run_backwards_is_freed():
    hidden = changing_the_input(tiletune.tanh, randn(4, 4, dtype=torch.float64, requires_grad=True))
    memory = weakref.ref(hidden.untyped_storage())
    del hidden
    gc.collect()
    assert memory() is None


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_slopes_of_activations_are_finite_however_far_out(dtype):
    far = [1e3, 1e14, 1e30, torch.finfo(dtype).max]
    x = tensor([-size for size in far] + far, dtype).repeat(4, 1).requires_grad_()
    all_four = tiletune.fuse(
        lambda a, b, c, d: (
            tiletune.gelu(a),
            tiletune.gelu(b, "tanh"),
            tiletune.silu(c),
            tiletune.tanh(d) + tiletune.erf(d) + tiletune.sigmoid(d),
        )
    )
    torch.autograd.backward(all_four(*x), [torch.ones_like(x[0])] * 4)
    assert x.grad.tolist() == [[0] * 4 + [1] * 4] * 3 + [[0] * 8]


def test_an_operator_with_no_derivative_is_an_error():
    product = tiletune.fuse(lambda a, b: a @ b)._program.compiled
    with pytest.raises(tiletune.Error, match="matmul has no derivative"):
        product.backward([0], [0], False, False)
