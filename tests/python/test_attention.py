"""Attention as users call it. tests/ops/attention_test.cpp has every candidate."""

import math
import random
from functools import partial

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

import tiletune
from support import DEVICE, ON_GPU, enabled, needs_gpu, randn, taken_over, tensor

ours = tiletune.scaled_dot_product_attention
theirs = torch.nn.functional.scaled_dot_product_attention
HALF, BRAIN = torch.float16, torch.bfloat16


def inputs(batch, heads, key_heads, queries, keys, head, value_head=None, dtype=HALF):
    """The heads are transposed projections, as in a model."""
    sizes = [(queries, heads, head), (keys, key_heads, head), (keys, key_heads, value_head or head)]
    return [randn(batch, *s, dtype=dtype, seed=i).transpose(1, 2) for i, s in enumerate(sizes)]


def step(function, tensors, wide=False, **options):
    """The result, and the gradients of the float tensors."""
    tensors = [
        x.detach().double() if wide and x.is_floating_point() else x.detach() for x in tensors
    ]
    leaves = [x.requires_grad_() for x in tensors if x.is_floating_point()]
    result = function(*tensors, **options)
    incoming = randn(*result.shape, dtype=BRAIN).to(result.dtype)
    return [result.detach(), *torch.autograd.grad(result, leaves, incoming)]


def exactly(tensors, **options):
    with sdpa_kernel(SDPBackend.MATH):
        return step(theirs, tensors, wide=True, **options)


def assert_near_float64(tensors, function=ours, **options):
    step_size = torch.finfo(tensors[0].dtype).eps * (2 if tensors[0].itemsize == 2 else 20)
    for got, exact in zip(
        step(function, tensors, **options), exactly(tensors, **options), strict=True
    ):
        bound = step_size * max(exact.abs().max().item(), 0.5)
        torch.testing.assert_close(got.double(), exact, rtol=0, atol=bound)


@pytest.mark.parametrize("seed", range(40 if ON_GPU else 2))
def test_random_problems_agree_with_float64(seed):
    chance = random.Random(seed)
    longest = 700 if ON_GPU else 40
    key_heads, group = chance.choice([1, 2]), chance.choice([1, 1, 3])
    queries, keys = (chance.choice([1, *chance.choices(range(2, longest), k=4)]) for _ in "qk")
    head, value_head = (8 * chance.randint(2, 32 if ON_GPU else 5) for _ in "qv")
    dtype = [HALF, torch.float32, BRAIN, HALF, BRAIN][seed % 5]
    sizes = [2, key_heads * group, key_heads, queries, keys, head]
    tensors = inputs(*sizes, chance.choice([head, value_head]), dtype)
    kind = ["causal", "bool", "float", "plain"][seed % 4]
    if kind in ("bool", "float"):
        mask = randn(*(chance.choice([1, n]) for n in (2, sizes[1], queries)), keys, dtype=dtype)
        tensors.append(mask > 0 if kind == "bool" else mask.masked_fill(mask < -1, -math.inf))
    assert_near_float64(tensors, is_causal=kind == "causal", enable_gqa=True)


@pytest.mark.parametrize("spread", [1, 8, 300])
@pytest.mark.parametrize("dtype", [HALF, BRAIN] if ON_GPU else [HALF])
def test_the_error_is_at_most_twice_that_of_pytorchs_fused_kernel(dtype, spread):
    q, k, v = inputs(1, *((4, 4, 1500, 1500, 64) if ON_GPU else (1, 1, 90, 90, 32)), dtype=dtype)
    tensors = [q * spread, k, v]
    results = [step(function, tensors, is_causal=True) for function in (ours, theirs)]
    for got, fused, exact in zip(*results, exactly(tensors, is_causal=True), strict=True):
        assert (got - exact).norm() <= 2 * (fused - exact).norm()


def test_huge_scores_choose_one_value_and_give_finite_gradients():
    q, k, v = inputs(1, 1, 1, 90, 90, 32)
    tensors = [q * 9000, k * 9000, v]
    result, *gradients = step(ours, tensors, is_causal=True)
    assert torch.equal(result, exactly(tensors, is_causal=True)[0].half())
    assert all(gradient.isfinite().all() for gradient in gradients)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_row_that_sees_one_key_gives_no_gradient_to_the_scores(dtype):
    mask = randn(20, 30, dtype=dtype).where(torch.eye(20, 30, device=DEVICE) > 0, -math.inf)
    _, of_query, of_key, _, of_mask = step(ours, [*inputs(1, 2, 2, 20, 30, 24, dtype=dtype), mask])
    assert [x.count_nonzero() for x in (of_query, of_key, of_mask)] == [0, 0, 0]


def test_is_causal_is_aligned_to_the_top_left():
    zeros = tensor([[0], [0], [0]])
    result = ours(zeros[:2], zeros, tensor([[1], [2], [6]]), is_causal=True)
    assert result.flatten().tolist() == [1, 1.5]


def test_a_row_with_every_key_masked_gives_zeros_and_finite_gradients():
    mask = randn(20, 30, dtype=HALF)
    mask[4], mask[7] = -math.inf, torch.finfo(HALF).min
    result, *gradients = step(ours, [*inputs(1, 2, 2, 20, 30, 16), mask])
    assert not result[:, :, 4].any()
    assert result[:, :, 7].all()
    assert all(gradient.isfinite().all() for gradient in gradients)


def test_the_least_float_as_a_mask_hides_keys_without_overflowing():
    q, k, v = inputs(1, 2, 2, 20, 30, 16)
    mask = torch.full([20, 30], torch.finfo(torch.float32).min, device=DEVICE).triu()
    result = ours(q, k, v, mask)
    torch.testing.assert_close(result[:, :, 0], v.mean(2), rtol=0, atol=1e-3)
    torch.testing.assert_close(result[:, :, 1], v[:, :, 0])


def test_wholly_masked_tiles_are_not_read():
    q, k, v = inputs(1, 1, 1, 1, 2048, 16)
    v[:, :, 512:] = math.nan
    result = ours(q, k, v, torch.arange(2048, device=DEVICE) < 100)
    torch.testing.assert_close(result, theirs(q, k[:, :, :100], v[:, :, :100]), rtol=0, atol=1e-3)


def test_batches_broadcast_and_keys_and_values_may_have_their_own_heads():
    q, k, v = randn(2, 1, 4, 5, 8), randn(3, 2, 7, 8), randn(2, 1, 1, 7, 3)
    assert_near_float64([q, k, v, randn(3, 1, 1, 7)], enable_gqa=True)


def test_several_queries_of_grouped_heads_decode_together():
    q, k, v = inputs(1, 4, 2, 3, 520, 16)
    result = ours(q, k, v, enable_gqa=True)
    assert result.transpose(1, 2).is_contiguous()
    torch.testing.assert_close(result, theirs(q, k, v, enable_gqa=True), rtol=0, atol=1e-3)


@pytest.mark.parametrize(("queries", "keys", "batch"), [(0, 3, 1), (3, 0, 1), (3, 3, 0)])
def test_empty_tensors(queries, keys, batch):
    tensors = inputs(batch, 2, 2, queries, keys, 8, dtype=torch.float32)
    torch.testing.assert_close([x.double() for x in step(ours, tensors)], exactly(tensors))


def test_dropout_follows_the_generator_and_checkpointing_repeats_it():
    tensors = inputs(1, 2, 2, 20, 30, 16)

    def run(function, seed):
        torch.manual_seed(seed)
        return step(function, tensors, dropout_p=0.5)

    torch.testing.assert_close(run(partial(checkpoint, ours, use_reentrant=False), 1), run(ours, 1))
    assert not torch.equal(run(ours, 1)[0], run(ours, 2)[0])
    assert not ours(*tensors, dropout_p=1.0).any()


@needs_gpu
def test_each_replay_of_a_graph_drops_other_weights():
    tensors = inputs(1, 2, 2, 200, 300, 64)
    ours(*tensors, dropout_p=0.5)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = ours(*tensors, dropout_p=0.5)
    first, second = (graph.replay() or result.clone() for _ in range(2))
    assert not torch.equal(first, second)


@needs_gpu
@pytest.mark.parametrize(("head", "value_head", "mask"), [(1, 8, HALF), (8, 256, torch.float64)])
def test_what_hoppers_plans_cannot_take_goes_to_the_portable_ones(head, value_head, mask):
    assert_near_float64([*inputs(1, 1, 1, 70, 70, head, value_head), randn(70, 70, dtype=mask)])


@needs_gpu
def test_deterministic_gradients_repeat_their_bits():
    tensors = inputs(2, 8, 2, 2048, 2048, 64, dtype=BRAIN)
    first, *others = (step(ours, tensors, enable_gqa=True) for _ in range(4))
    torch.testing.assert_close(others, [first] * 3, rtol=0, atol=0)


@needs_gpu
@pytest.mark.parametrize("head", [64, 128])
def test_long_tuned_problems_are_right_in_linear_memory(head, tuning, capfd):
    tensors = inputs(2, 4, 2, 4100, 4100, head, dtype=BRAIN)
    assert_near_float64(tensors, is_causal=True, enable_gqa=True)
    assert "disagree" not in capfd.readouterr().err
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step(ours, tensors, is_causal=True, enable_gqa=True)
    assert torch.cuda.max_memory_allocated() - before < 10 * tensors[0].nbytes


@pytest.mark.parametrize("has_mask", [False, True])
def test_a_growing_cache_neither_compiles_nor_tunes_within_a_size_class(has_mask, tuning):
    def decode(keys):
        q, k, v = (x.contiguous() for x in inputs(3, 4, 2, 1, keys, 16))
        mask = randn(3, 1, 1, keys) > -1 if has_mask else None
        expected = theirs(q.double(), k.double(), v.double(), mask, enable_gqa=True)
        result = ours(q, k, v, mask, enable_gqa=True)
        torch.testing.assert_close(result.double(), expected, rtol=0, atol=1e-3)

    decode(257)
    first = tuning()
    assert first["tuned"] == 1
    for keys in (258, 260, 264, 272, 384, 511, 512):
        decode(keys)
    assert [tuning()[count] for count in ("compiled", "timed")] == [
        first["compiled"],
        first["timed"],
    ]


def test_it_works_inside_torch_compile_with_changing_lengths():
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True, dynamic=True)
    for queries in (20, 23):
        assert_near_float64(inputs(1, 2, 2, queries, 30, 16), compiled, is_causal=True)


def test_vmap_gives_each_members_result():
    q, k, v = inputs(3, 2, 2, 20, 30, 16)
    result = torch.vmap(ours, (0, 0, None))(q, k, v[0])
    torch.testing.assert_close(result, theirs(q, k, v[0]), rtol=0, atol=2e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ours(x, x, x.half()), "float32, float32 and float16, and must have one type"),
        (lambda x: ours(*[x.long()] * 3), "query is int64"),
        (lambda x: ours(x[0, 0], x, x), "two dimensions or more"),
        (lambda x: ours(x, x[..., :4], x), "key has the head size 4"),
        (lambda x: ours(x, x, x[:, :2]), "value has the length 2"),
        (lambda x: ours(x, x, randn(4, 5, 264)), "value has the head size 264"),
        (lambda x: ours(x, x[:2], x[:2]), "set enable_gqa"),
        (lambda x: ours(x, x[:3], x[:3], enable_gqa=True), "key has 3 heads"),
        (lambda x: ours(x, x, x, x), r"attn_mask has sizes \[4, 5, 8\]"),
        (lambda x: ours(x, x, x, x[..., :5].int()), "attn_mask is int32"),
        (lambda x: ours(x, x, x, dropout_p=1.5), "dropout_p is 1.5"),
        (lambda x: ours([1.0], x, x, dropout_p=0.5), "tensor"),
    ],
)
def test_a_bad_argument_is_named(call, message):
    with pytest.raises(tiletune.Error, match=message):
        call(randn(4, 5, 8))


BACKENDS = [SDPBackend.FLASH_ATTENTION]
BACKENDS += [SDPBackend.CUDNN_ATTENTION, SDPBackend.EFFICIENT_ATTENTION] if ON_GPU else []


@pytest.mark.parametrize("backend", BACKENDS, ids=str)
@pytest.mark.parametrize(("forward", "backward"), [(True, True), (True, False), (False, True)])
def test_under_enable_either_side_can_do_either_pass(backend, forward, backward):
    tensors = inputs(2, 2, 2, 70, 70, 32)
    leaves = [x.requires_grad_() for x in tensors]
    on = {True: enabled, False: torch.enable_grad}
    takes_mask = not ON_GPU or backend != SDPBackend.FLASH_ATTENTION
    mask = randn(2, 1, 70, 70) > 0
    mask[:, :, 3] = backend == SDPBackend.CUDNN_ATTENTION  # It has no rule for an empty row.
    for options in [{"attn_mask": mask}] * takes_mask + [{"is_causal": True}] * ON_GPU:
        with on[forward](), sdpa_kernel(backend):
            result = theirs(*leaves, **options)
        ran = taken_over()
        with on[backward]():
            incoming = randn(*result.shape, dtype=BRAIN).half()
            got = [result, *torch.autograd.grad(result, leaves, incoming)]
        assert not forward or any("attention" in name for name in ran)
        assert not backward or any("attention" in n and "backward" in n for n in taken_over())
        got = [x.double() for x in got]
        torch.testing.assert_close(got, exactly(tensors, **options), rtol=0, atol=8e-3)


def test_under_enable_a_result_may_get_no_gradient():
    class Blocking(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.clone())
        backward = staticmethod(lambda context, grad: None)

    q, k, v = (x.requires_grad_() for x in inputs(2, 2, 2, 70, 70, 32))
    # PyTorch's own cuDNN kernel does not check for a missing gradient, with or without us.
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        result = Blocking.apply(theirs(q, k, v))
    with enabled():
        result.backward(torch.ones_like(result))
    assert q.grad is None or not q.grad.any()


@needs_gpu
@pytest.mark.parametrize("backend", BACKENDS, ids=str)
def test_under_enable_dropout_stays_with_pytorch(backend):
    tensors = inputs(2, 2, 2, 70, 70, 32)

    def run():
        torch.manual_seed(0)
        with sdpa_kernel(backend):
            return [theirs(*tensors, dropout_p=chance) for chance in (0.5, 0.0, 0.5)]

    expected = run()
    with enabled():
        got = run()
    assert any("attention" in name for name in taken_over())
    torch.testing.assert_close(got[::2], expected[::2], rtol=0, atol=0)


@needs_gpu
def test_under_enable_a_causal_mask_at_the_last_key_stays_with_pytorch():
    from torch.nn.attention.bias import causal_lower_right

    tensors = [*inputs(2, 2, 2, 30, 70, 32), causal_lower_right(30, 70)]
    expected = theirs(*tensors)
    with enabled():
        assert torch.equal(theirs(*tensors), expected)
