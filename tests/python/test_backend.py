"""torch.compile's back end: the regions that it takes, and that they compute what PyTorch does."""

import copy

import pytest
import torch
import torch.nn.functional as F
from backend_support import FORCE, assert_agrees, compiled, compiled_calls, regions_run
from torch import nn
from torch.utils.checkpoint import checkpoint

from support import DEVICE, ON_GPU, randn

pytestmark = [
    pytest.mark.usefixtures("fresh_compiler"),
    pytest.mark.filterwarnings("error:tiletune leaves"),
]


def leaves(*shapes, dtype=torch.float32):
    return [randn(*s, dtype=dtype, seed=n, requires_grad=True) for n, s in enumerate(shapes)]


def rms(x, weight):
    wide = x.to(torch.float32)
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def test_a_norm_that_is_spelled_out_takes_its_residual_and_the_gradients_of_its_products():
    def block(x, residual, weight, a, b):
        total = residual + x
        normal = rms(total, weight)
        return F.linear(normal, a) * F.linear(normal, b) + total

    inputs = leaves((2, 5, 16), (2, 5, 16), (16,), (16, 16), (16, 16))
    assert assert_agrees(block, *inputs) == {"add_norm", "add_norm_backward"}
    backward = [row for row in compiled_calls() if "backward" in row["operator"]]
    # The gradients from two products and from the residual stream, and the total. No term is kept.
    assert backward[0]["problem"].count("[2, 5, 16]") == 4


def test_a_layer_norm_from_mean_and_variance_is_found_after_work_in_place():
    def block(x, residual, weight):
        y = x * 2
        y += residual
        mean, variance = y.mean(2, keepdim=True), y.var(2, keepdim=True, unbiased=False)
        return F.silu((y - mean) / (variance + 1e-5).sqrt() * (1 + weight), inplace=True)

    found = assert_agrees(block, *leaves((2, 3, 8), (2, 3, 8), (8,)))
    assert found == {"add_norm", "add_norm_backward"}


def test_no_work_moves_across_a_change_of_a_tensor_that_is_seen_elsewhere():
    def block(x, residual):
        y = x * 2
        view = y[0]
        total = y + residual
        view.zero_()
        normal = F.layer_norm(total, [8])
        result = normal * y
        normal_again = F.layer_norm(y, [8]).clone()
        return result + normal_again

    assert "add_layer_norm" not in assert_agrees(block, *leaves((3, 8), (3, 8)))


def test_what_a_region_keeps_may_be_changed_afterwards():
    def block(x, residual, weight):
        total = x + residual
        normal = rms(total, weight)
        total += normal
        return total, normal

    inputs = leaves((3, 8), (3, 8), (8,), dtype=torch.float16)
    assert "add_norm" in assert_agrees(block, *inputs, tolerance=1e-2)


@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_dropout_has_one_mask_in_both_passes_and_another_in_the_next_step(is_checkpointed):
    def block(x, residual):
        total = residual + F.dropout(x, 0.25)
        return F.layer_norm(total, [64]).sin(), total

    def checkpointed(x, residual):
        return checkpoint(block, x, residual, use_reentrant=False)

    x, residual, grad = leaves((8, 64), (8, 64), (8, 64))
    step, masks = compiled(checkpointed if is_checkpointed else block), []
    with regions_run() as found:
        for _ in range(2):
            y, total = step(x, residual)
            masks.append(total != residual)
            expected = F.layer_norm(residual + x * masks[-1] / 0.75, [64]).sin()
            torch.testing.assert_close(y, expected)
            torch.testing.assert_close(
                *(torch.autograd.grad(one, (x, residual), grad) for one in (y, expected))
            )
    assert found == {"dropout_add_layer_norm", "dropout_add_layer_norm_backward"}
    assert 0.65 < masks[0].float().mean() < 0.85
    assert not torch.equal(*masks)


def test_with_fallback_random_dropout_has_pytorchs_mask():
    def block(x):
        return F.layer_norm(F.dropout(x, 0.5), [16])

    results = []
    for function in (compiled(block, fallback_random=True), block):
        torch.manual_seed(0)
        results.append(function(randn(4, 16)))
    torch.testing.assert_close(*results)


def test_attention_reads_grouped_keys_where_they_are():
    def block(q, k, v, mask):
        k, v = (x[:, :, None, :, :].expand(2, 2, 2, 9, 16).reshape(2, 4, 9, 16) for x in (k, v))
        y = F.scaled_dot_product_attention(q.transpose(1, 2), k, v, attn_mask=mask, scale=0.3)
        return y.transpose(1, 2).contiguous().view(2, 9, 64)

    inputs = leaves((2, 9, 4, 16), (2, 2, 9, 16), (2, 2, 9, 16))
    mask = torch.ones(9, 9, dtype=torch.bool, device=DEVICE).tril()
    name = "scaled_dot_product_attention"
    assert assert_agrees(block, *inputs, mask) == {name, f"{name}_backward"}
    assert all("[2, 2, 9, 16]" in row["problem"] for row in compiled_calls())


@pytest.mark.parametrize(
    "options",
    [{}, {"reduction": "none", "label_smoothing": 0.2, "ignore_index": 3, "weight": True}],
)
def test_cross_entropy_takes_the_cast_and_leaves_returned_logits_alone(options):
    if "weight" in options:
        options = options | {"weight": randn(11).abs()}

    def head(x, weight, target):
        logits = F.linear(x, weight)
        shifted = logits[:, :-1].contiguous().double()
        return F.cross_entropy(shifted.view(-1, 11), target.view(-1), **wide), logits

    wide = {key: x.double() if key == "weight" else x for key, x in options.items()}
    target = torch.tensor([[1, 3, 10], [0, 3, 7]], device=DEVICE)
    found = assert_agrees(head, *leaves((2, 4, 8), (11, 8)), target)
    assert found == {"cross_entropy"}
    assert compiled_calls()[0]["problem"].startswith("float32[2, 11, 3]")


def test_cross_entropy_takes_the_product_where_nothing_else_uses_the_logits():
    def head(x, weight, bias, target):
        return F.cross_entropy(F.linear(x, weight, bias).float().view(-1, 11), target.view(-1))

    target = torch.tensor([[1, -100, 10], [0, 3, 7]], device=DEVICE)
    found = assert_agrees(head, *leaves((2, 3, 8), (11, 8), (11,)), target)
    assert found == {"linear_cross_entropy", "linear_cross_entropy_backward"}


def test_a_convolutional_block_trains_as_in_pytorch():
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(3, 8, 1, bias=False),
        nn.BatchNorm2d(8),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(8, 8, 3, padding=1, groups=8),
        nn.GroupNorm(2, 8),
        nn.SiLU(),
        nn.InstanceNorm2d(8, track_running_stats=True),
    ).to(DEVICE, torch.float64, memory_format=torch.channels_last)
    twin = copy.deepcopy(model)
    step = compiled(model)
    with regions_run() as found:
        for seed in range(2):
            x = randn(3, 3, 6, 6, dtype=torch.float64, seed=seed)
            x = x.contiguous(memory_format=torch.channels_last)
            for one in (step, twin):
                one(x).sin().sum().backward()
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
    torch.testing.assert_close(*([p.grad for p in one.parameters()] for one in (model, twin)))
    assert found == {
        *("var", "batch_norm_relu_sums", "group_norm_silu_sums", "instance_norm_sums"),
        *("max_pool2d", "max_pool2d_backward", "conv2d", "convolution_backward"),
    }


def test_sorts_scans_and_scatters():
    def block(x, table, index):
        values = x.cumsum(0).sort(-1).values + torch.topk(x, 1)[0]
        largest = torch.zeros_like(table).scatter_reduce(
            0, index.abs()[:, None].expand(6, 8), x.detach(), "amax", include_self=False
        )
        return values * table[index], largest

    index = torch.tensor([0, 2, -1, 2, 1, 0], device=DEVICE)
    assert assert_agrees(block, *leaves((6, 8), (3, 8)), index) == {
        *("cumsum", "cumsum_backward", "sort", "topk", "sort_backward"),
        *("scatter_reduce", "index_add"),
    }


@pytest.mark.parametrize("dynamic", [None, True] if ON_GPU else [True])
def test_the_messages_of_a_graph_are_summed_without_being_stored(dynamic):
    def block(x, weights, sources, destinations):
        messages = weights[..., None] * x[sources]
        index = destinations.view(-1, 1, 1).expand_as(messages)
        heads = x.new_zeros(x.shape).scatter_add(0, index, messages)
        return x.index_add(0, destinations, heads[sources])

    # Most edges end at node 0, which overfills its list.
    generator = torch.Generator().manual_seed(0)
    sources = torch.randint(-11, 11, (90,), generator=generator).to(DEVICE)
    destinations = (11 * torch.rand(90, generator=generator) ** 6).long().to(DEVICE)
    inputs = *leaves((11, 3, 4), (90, 3)), sources, destinations
    torch._dynamo.mark_static(inputs[0], [1, 2])
    found = assert_agrees(block, *inputs, tolerance=1e-3, options={"dynamic": dynamic})
    assert found == {"sum_messages"} and sum(row["calls"] for row in compiled_calls()) == 4


def test_the_products_of_a_gradient_with_ragged_rows_share_one_aligned_copy():
    if DEVICE == "cuda" and torch.cuda.get_device_capability()[0] != 9:
        pytest.skip("products are taken only on Hopper")
    inputs = leaves((24, 16), (13, 16), dtype=torch.float16)
    assert assert_agrees(F.linear, *inputs, tolerance=2e-2) == {"matmul"}
    assert sum(row["calls"] for row in compiled_calls()) == 2


def test_a_region_that_we_cannot_run_stays_with_inductor():
    def block(q, x):
        wide_heads = F.scaled_dot_product_attention(q, q, q)
        return wide_heads, x.cumsum(0), F.layer_norm(x.view(1, 1, 1, 1, 1, 1, 1, 2, 3).real, [3])

    assert (
        assert_agrees(block, randn(1, 1, 2, 264), randn(6, dtype=torch.float32).cfloat()) == set()
    )


def test_small_tensors_stay_with_inductor_unless_forced():
    def block(x, target):
        return F.cross_entropy(F.layer_norm(x, [8]).cumsum(0).sort().values, target)

    target = torch.tensor([1, 2], device=DEVICE)
    assert assert_agrees(block, *leaves((2, 8)), target, options={FORCE: False}) == set()
    with pytest.raises(Exception, match="must be True or False"):
        torch.compile(lambda x: x + 1, backend="tiletune", options={FORCE: "no"})(target)
