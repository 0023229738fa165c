"""Every operator that `enable` hooks, called through PyTorch on the samples of its OpInfo."""

import os
import random
import re
from collections import defaultdict

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

from support import DEVICE, ON_GPU, enabled, randn, sample_inputs, taken_over
from tiletune._takeover.services import services

DTYPES = [torch.float32, torch.float16, torch.bfloat16, torch.float64]
DTYPES += [torch.int64, torch.int32, torch.uint8, torch.bool]
RUN_ALL = os.environ.get("TILETUNE_ALL_SAMPLES", str(int(ON_GPU))) == "1"
SHARE = 1
ATTENTION = "scaled_dot_product_attention"


def family_of(service):
    """The public name of the operator, such as layer_norm for native_layer_norm_backward."""
    name = service.op.overloadpacket.__name__
    if name.startswith("_scaled_dot_product"):
        return ATTENTION
    if name.startswith("convolution"):
        return "conv2d"
    ends = "_forward|_dense_backward|_backward|_backward_data|_"
    return re.sub(rf"^(_fused_|native_|cudnn_|_)|_with_indices|({ends})$", "", name)


HOOKED = defaultdict(set)
for one in services(DEVICE.upper()):
    HOOKED[family_of(one)].add(one.op.name().partition("::")[2])


def infos_of(family):
    found = [op for op in op_db if op.name.removeprefix("nn.functional.") == family]
    return [op for op in found if op.variant_test_name not in ("decomposed", "binary")]


def fresh(sample, change=lambda x: x):
    """The same strides and values, in other memory."""

    def copy(x):
        if not isinstance(x, torch.Tensor):
            return x
        x = change(x.detach())
        whole = x.new_empty(0).set_(x.untyped_storage().clone())
        return whole.as_strided(x.shape, x.stride(), x.storage_offset())

    return sample.transform(copy)


def plainly(op, call):
    return op(call.input, *call.args, **call.kwargs)


def with_out(op, call):
    out = tree_map_only(torch.Tensor, torch.empty_like, plainly(op, fresh(call)))
    op(call.input, *call.args, **call.kwargs, out=tuple(out) if isinstance(out, tuple) else out)
    return out


def in_place(op, call):
    returned = op.inplace_variant(call.input, *call.args, **call.kwargs)
    assert returned is call.input
    return returned


def with_gradients(op, call):
    tensors = [x for x in (call.input, *call.args) if isinstance(x, torch.Tensor)]
    leaves = [x.requires_grad_() for x in tensors if x.is_floating_point()]
    result = tree_leaves(plainly(op, call))[0]
    incoming = randn(*result.shape, dtype=torch.bfloat16).to(result.dtype)
    return torch.autograd.grad(result, leaves, incoming, materialize_grads=True)


def ways_to_call(op, dtype, needs_gradients):
    yield plainly
    yield with_out
    if op.inplace_variant:
        yield in_place
    if needs_gradients and dtype.is_floating_point:
        yield with_gradients


def outcome(way, op, call):
    try:
        return tree_leaves(way(op, call))
    except (RuntimeError, IndexError, TypeError, NotImplementedError) as error:
        return error


def compare(way, op, sample):
    """The results agree to within PyTorch's own distance from float64."""
    expected = outcome(way, op, fresh(sample))
    with enabled():
        got = outcome(way, op, call := fresh(sample))
    context = f"{way.__name__} {sample.summary()}"
    if isinstance(expected, Exception):
        assert repr(got) == repr(expected), context
        return
    assert not isinstance(got, Exception), context
    assert [x.stride() for x in got] == [x.stride() for x in expected], context
    if op.name in ("sort", "topk") and not sample.kwargs.get("stable"):
        # PyTorch leaves the order of ties open.
        dim = sample.kwargs.get("dim", (*sample.args[op.name == "topk" :], -1)[0])
        assert torch.equal(call.input.gather(dim, got[1]), got[0]), context
        got, expected = got[:1], expected[:1]

    wide = fresh(sample, lambda x: x.double() if x.is_floating_point() else x)
    if (dtype := sample.kwargs.get("dtype")) and dtype.is_floating_point:
        # The input is rounded to that type, and the reference must not accumulate in it.
        wide.input, wide.kwargs = (
            wide.input.to(dtype).double(),
            wide.kwargs | {"dtype": torch.float64},
        )
    exact = outcome(way, op, wide)
    for i, (ours, theirs) in enumerate(zip(got, expected, strict=True)):
        slack = {}
        if theirs.is_floating_point() and theirs.numel() and not isinstance(exact, Exception):
            error = (theirs - exact[i]).to_dense().nan_to_num(0, 0, 0).abs().max().item()
            step = torch.finfo(theirs.dtype).eps
            slack = {"rtol": 4 * step, "atol": 4 * error + min(1e-5, 1e3 * step)}
        torch.testing.assert_close(
            ours, theirs, equal_nan=True, msg=lambda text: f"{context}: {text}", **slack
        )


def trials_of(family):
    needs_gradients = any("backward" in name for name in HOOKED[family])
    for op in infos_of(family):
        for dtype in (dtype for dtype in DTYPES if dtype in op.supported_dtypes(DEVICE)):
            for sample in sample_inputs(op, dtype):
                # On a GPU, PyTorch's own renormalising of a row that is picked twice has a race.
                if ON_GPU and "max_norm" in sample.kwargs:
                    continue
                variants = [sample, sample.noncontiguous()]
                if scales := sample.kwargs.keys() & {"alpha", "beta"}:
                    # Elementwise calls with these are left to PyTorch.
                    variants.append(sample.transform(lambda x: x))
                    variants[-1].kwargs = {
                        k: v for k, v in sample.kwargs.items() if k not in scales
                    }
                for way in ways_to_call(op, dtype, needs_gradients):
                    yield from ((way, op, variant) for variant in variants)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("family", sorted(HOOKED.keys() - {"copy", ATTENTION}))
@pytest.mark.sampled(0.5)
def test_agrees_with_pytorch(family, record_property):
    torch.manual_seed(0)
    trials = list(trials_of(family))
    random.Random(family).shuffle(trials)
    # PyTorch's public functions have no way to ask for these.
    hidden = r"(backward|forward|max_pool|batch_norm).*\.|^cudnn"
    wanted = {name for name in HOOKED[family] if not re.search(hidden, name)}
    reached, counts, tries = set(), defaultdict(int), defaultdict(int)
    for way, op, sample in trials:
        if not RUN_ALL and counts[way] >= (SHARE if wanted <= reached else SHARE + 8):
            continue
        # Some ways never reach the family's own hooks, as with embedding's forward pass.
        if not RUN_ALL and wanted <= reached and tries[way] >= 4 * SHARE:
            continue
        compare(way, op, sample)
        tries[way] += 1
        counts[way] += bool(ran := taken_over() & HOOKED[family])
        reached |= ran
    assert wanted <= reached
    record_property("OpInfo samples ran our kernels through enable", sum(counts.values()))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_attention_agrees_with_pytorch(record_property):
    """PyTorch picks one of its kernels, and test_attention.py reaches each of them."""
    torch.manual_seed(0)
    trials = [one for one in trials_of(ATTENTION) if one[0] is not with_out]
    random.Random(0).shuffle(trials)
    count = 0
    for way, op, sample in trials:
        if not sample.kwargs["dropout_p"] and (RUN_ALL or count < 2 * SHARE):
            compare(way, op, sample)
            count += bool(taken_over() & HOOKED[ATTENTION])
    assert count >= 2 * SHARE
    record_property("OpInfo samples ran our kernels through enable", count)


@pytest.mark.parametrize(
    ("name", "keyword"),
    [("_softmax_backward_data", "grad_input"), ("_log_softmax_backward_data", "out")],
)
def test_a_backward_pass_with_out(name, keyword):
    op = getattr(torch.ops.aten, name)
    arguments = randn(3, 7), randn(3, 7, seed=1), -1, torch.float32
    expected = op(*arguments)
    with enabled():
        op.out(*arguments, **{keyword: (got := torch.empty_like(expected))})
    assert taken_over() == {f"{name}.out"}
    torch.testing.assert_close(got, expected)


@settings(derandomize=True, deadline=None, max_examples=300 if RUN_ALL else 12, database=None)
@given(st.data())
def test_copies_convert_and_broadcast(data):
    sizes = data.draw(st.lists(st.integers(1, 9), max_size=4))
    own = [data.draw(st.sampled_from([size, 1])) for size in sizes]
    own = own[data.draw(st.integers(0, len(own))) :]
    source = (randn(*own).abs() * 20).to(data.draw(st.sampled_from(DTYPES)))
    order = data.draw(st.permutations(range(len(sizes))))
    dtype = data.draw(st.sampled_from(DTYPES))
    got, expected = (torch.empty_permuted(sizes, order, dtype=dtype, device=DEVICE) for _ in "ab")
    expected.copy_(source)
    with enabled():
        assert got.copy_(source) is got
    assert taken_over() == {"copy_"}
    assert torch.equal(got, expected)
