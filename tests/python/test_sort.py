"""topk, sort and argsort."""

import pytest
import torch

import tiletune
from support import assert_identical, needs_gpu, randn, tensor

NAN, INF = float("nan"), float("inf")


def test_nan_is_largest_zeros_are_equal_and_ties_keep_their_order():
    x = tensor([0.0, NAN, -0.0, INF, -1.0, NAN, 0.0])
    assert tiletune.argsort(x).tolist() == [4, 0, 2, 6, 3, 1, 5]
    values, indices = tiletune.sort(x, descending=True, stable=True)
    assert indices.tolist() == [1, 5, 3, 0, 2, 6, 4]
    assert_identical(values, x[indices])
    assert tiletune.topk(x, 4, sorted=False).indices.tolist() == [1, 5, 3, 0]
    assert tiletune.topk(x, 4, largest=False).indices.tolist() == [4, 0, 2, 6]


def test_edges_and_out():
    x = randn(3, 7)
    assert tiletune.topk(x, 0).values.shape == (3, 0)
    assert tiletune.sort(x[:0]).indices.shape == (0, 7)
    for k in (-1, 8):
        with pytest.raises(RuntimeError, match=f"topk: k is {k}, and must be from 0 to 7"):
            tiletune.topk(x, k)

    expected = torch.sort(x)
    out = x, x.new_empty(0, dtype=torch.int64)
    assert tiletune.sort(x, out=out).values is x
    torch.testing.assert_close(out, tuple(expected))
    with pytest.raises(RuntimeError, match="must be torch.int64"):
        tiletune.sort(x, out=(x, x))


def test_gradients_go_through_the_values_also_when_compiled():
    def loss(library, x):
        return (library.topk(x, 3).values * library.sort(x).values[:, :3]).sum()

    x = randn(3, 7, requires_grad=True)
    expected = torch.autograd.grad(loss(torch, x), x)
    compiled = torch.compile(loss, backend="aot_eager", fullgraph=True)
    for function in (loss, compiled):
        torch.testing.assert_close(torch.autograd.grad(function(tiletune, x), x), expected)
    assert not tiletune.argsort(x).requires_grad


@needs_gpu
@pytest.mark.parametrize("shape", [(1, 1 << 24), (64, 131072), (8192, 1024), (4097, 333)])
def test_winners_are_right_on_other_data_than_they_were_tuned_on(shape, tuning):
    x = randn(*shape)
    ascending = x.sort().values
    for data in (x, ascending, ascending.flip(-1), torch.ones_like(x), x.round()):
        expected = torch.sort(data, descending=True, stable=True)
        assert torch.equal(tiletune.sort(data, descending=True).indices, expected.indices)
        for k in (1, 50, 300):
            assert torch.equal(tiletune.topk(data, k).indices, expected.indices[:, :k])
