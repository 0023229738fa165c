import pytest
import torch
from torch.utils.checkpoint import checkpoint

import tiletune
from support import DEVICE, needs_gpu, randn

F = torch.nn.functional


def seeded(function, *args, **kwargs):
    torch.manual_seed(3)
    return function(*args, **kwargs)


def test_drops_its_share_and_the_gradient_has_the_same_mask_which_is_not_kept():
    x = randn(100, 1000, requires_grad=True)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        y = tiletune.dropout(x, 0.3)
    assert [t.numel() for t in saved] == [1]
    kept = y != 0
    torch.testing.assert_close(y, x * kept / 0.7)
    torch.testing.assert_close(torch.autograd.grad(y, x, x)[0], y)
    # Each bound is five standard deviations.
    assert abs(kept.float().mean() - 0.7) < 0.0073
    for shift in range(1, 9):
        assert abs((kept & kept.roll(shift, 1)).float().mean() - 0.49) < 0.011
    assert not torch.equal(tiletune.dropout(x, 0.3), y)


def test_the_mask_follows_from_the_seed_and_the_position_alone():
    ones = torch.ones(6, 5, 24, device=DEVICE)
    expected = seeded(tiletune.dropout, ones)
    layouts = [
        ones.permute(2, 0, 1).contiguous().permute(1, 2, 0),
        ones.transpose(0, 1).contiguous().transpose(0, 1).half(),
        torch.ones(6, 5, 27, device=DEVICE)[..., 1:25],
    ]
    for x in layouts:
        assert torch.equal(seeded(tiletune.dropout, x).float(), expected)
    along_rows = tiletune.fuse(lambda x: F.dropout(x) * x.amax(-1, keepdim=True))
    assert torch.equal(seeded(along_rows, ones), expected)


def test_each_dropout_in_a_fused_function_has_its_own_mask_also_in_checkpointing():
    inner = tiletune.fuse(lambda x: F.dropout(x, 0.5))
    block = tiletune.fuse(lambda x, w: (inner(x), F.rms_norm(inner(x), [64], w)))
    x, w = randn(9, 64, requires_grad=True), randn(64, requires_grad=True)
    first, second = seeded(checkpoint, block, x, w, use_reentrant=False)
    assert not torch.equal(first == 0, second == 0)
    expected = F.rms_norm(x * (second != 0) * 2, [64], w)
    torch.testing.assert_close(second, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y, [x, w], x) for y in (second, expected)))


@pytest.mark.parametrize("shape", [(3, 1), (8,), ()])
def test_a_broadcast_value_is_refused_since_it_would_get_several_masks(shape):
    with pytest.raises(tiletune.Error, match="which is broadcast to"):
        tiletune.fuse(lambda x, small: x * F.dropout(small))(randn(3, 8), randn(*shape))


def test_alpha_dropout_gives_the_two_values_that_pytorch_does():
    x = torch.full([1000], 0.25, device=DEVICE)
    ours, theirs = (t.alpha_dropout(x, 0.2, True) for t in (tiletune, F))
    torch.testing.assert_close(ours.unique(), theirs.unique())
    assert 130 < (ours < 0).sum() < 270


def test_the_ends_of_p_and_in_place():
    x = randn(40)
    assert tiletune.dropout(x, 0) is x
    assert tiletune.dropout(x, 0.5, training=False) is x
    assert not tiletune.dropout(x, 1).any()
    assert not tiletune.alpha_dropout(x, 1, True).any()
    expected = seeded(tiletune.dropout, x)
    assert seeded(tiletune.dropout, x, inplace=True) is x
    assert torch.equal(x, expected)
    with pytest.raises(tiletune.Error, match=r"p is 1\.5"):
        tiletune.dropout(x, 1.5)


def test_under_compile():
    x = randn(40, requires_grad=True)
    y = torch.compile(tiletune.dropout, fullgraph=True, backend="aot_eager")(x, 0.5)
    assert 0 < (y == 0).sum() < 40
    torch.testing.assert_close(torch.autograd.grad(y, x, x)[0], y)


@needs_gpu
def test_each_replay_of_a_graph_has_a_new_mask():
    x, graph = randn(1000), torch.cuda.CUDAGraph()
    tiletune.dropout(x)
    with torch.cuda.graph(graph):
        y = tiletune.dropout(x)
    graph.replay()
    first = y.clone()
    graph.replay()
    assert not torch.equal(y, first)
