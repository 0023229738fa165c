"""torch.vmap and the transforms of torch.func, on every operator."""

import pytest
import torch
from test_training import CALLS, PYTORCH, leaves
from torch.func import grad, jacrev, vmap

import tiletune
from support import ON_GPU, randn

# An operator that works in place cannot write a batch into a tensor that has none.
NAMES = [name for name in CALLS if name not in ("copy_", "scatter_add_")]
# The elementwise operators share all their code here, and each costs the emulator a few kernels.
SHARED = {name for name in NAMES if name in tiletune._program.ELEMENTWISE} - {
    "mul",
    "tanh",
    "where",
}
CHOSEN = [name for name in NAMES if ON_GPU or name not in SHARED]


def one_by_one(name, firsts, seconds):
    return torch.stack([CALLS[name](PYTORCH, *pair) for pair in zip(firsts, seconds, strict=True)])


@pytest.mark.parametrize("name", CHOSEN)
@pytest.mark.sampled(0.5)
def test_vmap_gives_what_a_loop_does_and_has_a_gradient(name):
    batch = (randn(3, 4, 4, dtype=torch.float64).abs() + 0.5).requires_grad_()
    _, other = leaves()
    batched = vmap(lambda a, b: CALLS[name](tiletune, a, b), (1, None), randomness="different")
    got = batched(batch.movedim(0, 1), other)
    expected = one_by_one(name, batch, [other] * 3)
    torch.testing.assert_close(got, expected)
    torch.testing.assert_close(
        *(
            torch.autograd.grad(y.square().sum(), (batch, other), materialize_grads=True)
            for y in (got, expected)
        )
    )


@pytest.mark.parametrize("name", CHOSEN)
@pytest.mark.sampled(0.5)
def test_jacrev_follows_pytorch(name):
    a, b = (x.detach() for x in leaves())
    got = jacrev(lambda a, b: CALLS[name](tiletune, a, b), (0, 1))(a, b)
    expected = torch.autograd.functional.jacobian(lambda a, b: CALLS[name](PYTORCH, a, b), (a, b))
    torch.testing.assert_close(got, expected)


def layer(t, weight, scale, x):
    hidden = t.fuse(lambda x, weight: t.tanh(x @ weight + 1))(x, weight)
    hidden = hidden + t.relu(t.layer_norm(hidden, [4], scale))
    return t.sum(t.mul(t.softmax(hidden, -1), hidden))


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: vmap(grad(f, (0, 1)), (None, None, 0)),
        lambda f: grad(lambda w, s, x: vmap(f, (None, None, 0))(w, s, x).sum(), (0, 1)),
        lambda f: jacrev(grad(f)),
    ],
    ids=["per-sample gradients", "gradient of a batch", "hessian"],
)
def test_transforms_nest(transform):
    arguments = [randn(*shape, dtype=torch.float64) for shape in ((4, 4), (4,), (3, 4))]
    torch.testing.assert_close(
        *(transform(lambda *x, t=t: layer(t, *x))(*arguments) for t in (tiletune, PYTORCH))
    )


def test_a_transform_inside_torch_compile():
    def gradients(t):
        return vmap(grad(lambda x: t.sum(t.mul(t.softmax(x, 0), x))))

    x = randn(3, 4, dtype=torch.float64)
    ours = torch.compile(gradients(tiletune), fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(ours(x), gradients(torch)(x))


@pytest.mark.parametrize(
    "call",
    [
        lambda t, x: t.sum(x),
        lambda t, x: t.argmax(x),
        lambda t, x: t.softmax(x[0, 0], 0),
        lambda t, x: t.amax(x, (0, 1), keepdim=True),
        lambda t, x: t.mul(x[0, 0], x.float()),
        lambda t, x: t.matmul(x[0], x),
        lambda t, x: t.rms_norm(x[0], [4], x[1]),
    ],
)
def test_vmap_keeps_the_meaning_of_dimensions_and_types(call):
    batch = randn(3, 4, 4, dtype=torch.float64)
    expected = torch.stack([call(PYTORCH, x) for x in batch])
    torch.testing.assert_close(vmap(lambda x: call(tiletune, x))(batch), expected)


def test_a_batch_is_one_call(monkeypatch):
    monkeypatch.setattr(torch, "stack", None)  # A loop over the batch would need it.
    batch, weight = randn(3, 4, dtype=torch.float64), randn(4, 4, dtype=torch.float64)
    got = vmap(lambda x: layer(tiletune, weight, weight[0], x))(batch)
    torch.testing.assert_close(got, vmap(lambda x: layer(PYTORCH, weight, weight[0], x))(batch))
