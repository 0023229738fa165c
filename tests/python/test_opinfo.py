"""Each operator against PyTorch, on the samples of PyTorch's own database of operators."""

import os
import random
from collections import Counter

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db

import tiletune
from support import DEVICE, ON_GPU, PUBLIC_NAMES, randn, sample_inputs

DTYPES = [
    torch.float32,
    torch.float16,
    torch.bfloat16,
    torch.float64,
    torch.int64,
    torch.int32,
    torch.int16,
    torch.int8,
    torch.uint8,
    torch.bool,
]
# Every layout and type is a compilation, so the emulator runs a seeded few of each operator's
# samples. Set TILETUNE_ALL_SAMPLES=1 to run them all there too, or to 0 for the few on a GPU.
RUN_ALL = os.environ.get("TILETUNE_ALL_SAMPLES", str(int(ON_GPU))) == "1"
SHARE = 2 if ON_GPU else 1
GRADIENT_SHARE = 1

ROUNDS_ON_THE_WAY = {"scatter_add", "cumsum", "log_softmax", "nn.functional.multilabel_margin_loss"}
ROUNDS_ON_THE_WAY |= {
    "index_add",
    "scatter_reduce",
    "nn.functional.cross_entropy",
    "nn.functional.nll_loss",
    "nn.functional.batch_norm",
    "nn.functional.instance_norm",
    "nn.functional.group_norm",
    "nn.functional.adaptive_avg_pool1d",
    "nn.functional.adaptive_avg_pool2d",
    "nn.functional.adaptive_avg_pool3d",
}
PRODUCTS = {"matmul", "mm", "bmm", "addmm", "addmv", "linear", "conv1d", "conv2d"}

OURS = {name: getattr(tiletune, name) for name in PUBLIC_NAMES} | {
    "embedding": lambda weight, index, **options: tiletune.embedding(index, weight, **options),
    "where": lambda input, condition, other: tiletune.where(condition, input, other),
}
OPERATORS = {
    op.full_name: op
    for op in op_db
    if op.name.removeprefix("nn.functional.") in OURS
    and op.name != "to"  # to() is mostly about devices.
}


def exclusion(op, sample):
    draws = sample.kwargs.get("_random_samples")
    if draws is not None and not ((draws >= 0) & (draws < 1)).all():
        return "we clamp a pool's samples to [0, 1], and PyTorch does not"
    name = op.name.removeprefix("nn.functional.")
    if (name in PRODUCTS or name.startswith("avg_pool")) and not sample.input.is_floating_point():
        return "products and averages are for floats, as PyTorch's are on CUDA"
    if name == "batch_norm" and sample.input.ndim < 2:
        return "batch_norm needs channels, even of an empty tensor"
    draws = name.endswith("dropout") and sample.kwargs.get("training", name == "dropout")
    if sample.kwargs.get("dropout_p") or (draws and 0 < sample.kwargs.get("p", 0.5) < 1):
        return "our dropout draws other bits than PyTorch's"
    if name == "embedding" and (sample.kwargs.get("max_norm") or sample.kwargs.get("sparse")):
        return "embedding neither changes its weight nor gives a sparse gradient"
    if name == "linear_cross_entropy" and (
        sample.args[0].ndim != 2 or sample.kwargs.get("options")
    ):
        return "linear_cross_entropy takes a matrix, and chooses its own chunks"
    if op.name == "where" and sample.args[0].dtype != torch.bool:
        return "PyTorch has deprecated conditions that are not bool"
    return None


def widened(value):
    narrow = isinstance(value, torch.Tensor) and value.dtype in (torch.float16, torch.bfloat16)
    return value.float() if narrow else value


def compare_product(op, sample):
    """With float64, since two orders of one sum differ by a share of its terms' size."""
    a = sample.input
    got = OURS[op.name.removeprefix("nn.functional.")](a, *sample.args, **sample.kwargs)
    wide = [x.double() for x in (a, *sample.args) if x is not None]
    expected = op(*wide, **sample.kwargs)
    scales = {name: abs(sample.kwargs[name]) for name in sample.kwargs.keys() & {"alpha", "beta"}}
    terms = op(*map(abs, wide), **sample.kwargs | scales)
    assert (got.dtype, got.shape) == (a.dtype, expected.shape)
    step = torch.finfo(torch.promote_types(a.dtype, torch.float32)).eps
    # Below the least normal number, a type's steps stop shrinking.
    bound = torch.finfo(a.dtype).eps * expected.abs().clamp(torch.finfo(a.dtype).tiny)
    bound += 4 * step * terms
    assert ((got - expected).abs() <= bound).all()


def compare_attention(op, sample):
    """With float64, since a fused kernel rounds the weights."""
    got = tiletune.scaled_dot_product_attention(sample.input, *sample.args, **sample.kwargs)
    wide = sample.transform(lambda x: x.double() if isinstance(x, torch.Tensor) else x)
    expected = op(wide.input, *wide.args, **wide.kwargs)
    assert got.dtype == sample.input.dtype
    # A score's own rounding is a share of its size, and the weights' errors follow it.
    score = (wide.input.abs() @ wide.args[0].abs().mT).max()
    step = torch.finfo(got.dtype).eps + score * torch.finfo(widened(got).dtype).eps
    torch.testing.assert_close(got.double(), expected, rtol=0, atol=step * expected.abs().max())


def compare(op, sample):
    if op.name.endswith("attention"):
        compare_attention(op, sample)
        return
    if op.name.removeprefix("nn.functional.") in PRODUCTS:
        compare_product(op, sample)
        return
    expected = op(sample.input, *sample.args, **sample.kwargs)
    if sample.kwargs.keys() & {"rounding_mode", "alpha"} or op.name in ROUNDS_ON_THE_WAY:
        # Here PyTorch rounds 16-bit steps along the way. We compute in float32 and round once.
        options = {name: widened(value) for name, value in sample.kwargs.items()}
        input = sample.input
        if options.get("dtype") in (torch.float16, torch.bfloat16):
            input = input.to(options.pop("dtype"))
        wide = op(widened(input), *map(widened, sample.args), **options)
        expected = wide.to(expected.dtype)
    if op.name in ("sort", "argsort"):
        # PyTorch may leave ties in any order, unless asked not to.
        names = dict(zip(("dim", "descending"), sample.args, strict=False))
        expected = op(sample.input, **names | sample.kwargs | {"stable": True})
    if op.name == "topk":
        k, dim, largest = (*sample.args, *(0, -1, True)[len(sample.args) :])[:3]
        order = torch.argsort(sample.input, dim=dim, descending=largest, stable=True)
        expected = expected.values, order.narrow(dim, 0, k) if order.ndim else order
    torch.manual_seed(42)  # As OpInfo does for the operators that draw samples.
    got = OURS[op.name.removeprefix("nn.functional.")](sample.input, *sample.args, **sample.kwargs)
    torch.testing.assert_close(
        got, expected, equal_nan=True, msg=lambda text: f"{sample.summary()}: {text}"
    )


def compare_gradients(op, sample, reference_device):
    """In float64, where the two libraries' ways of rounding make no difference that shows."""

    def gradients(function, device):
        leaves = []

        def leaf(x):
            if not isinstance(x, torch.Tensor):
                return x
            if not x.requires_grad:
                return x.to(device)
            leaves.append(x.detach().to(device).requires_grad_())
            return leaves[-1]

        call = sample.transform(leaf)
        torch.manual_seed(42)
        result = function(call.input, *call.args, **call.kwargs)
        result = result[0] if isinstance(result, tuple) else result
        if not result.requires_grad:
            return None
        incoming = randn(*result.shape, dtype=result.dtype).to(device)
        return torch.autograd.grad(result, leaves, incoming, materialize_grads=True)

    def stable_sort(x, *args, **options):
        names = dict(zip(("dim", "descending"), args, strict=False))
        return op(x, **names | options | {"stable": True})

    got = gradients(OURS[op.name.removeprefix("nn.functional.")], DEVICE)
    expected = gradients(stable_sort if op.name == "sort" else op, reference_device)
    torch.testing.assert_close(
        got,
        expected,
        check_device=False,
        equal_nan=True,
        msg=lambda text: f"{sample.summary()}: {text}",
    )


def samples_of(op, dtype, requires_grad=False):
    for sample in sample_inputs(op, dtype, requires_grad):
        yield sample
        yield sample.noncontiguous()


@pytest.mark.parametrize("name", sorted(OPERATORS))
def test_matches_pytorch(name, record_property):
    op = OPERATORS[name]
    chance = random.Random(name)
    torch.manual_seed(0)
    dtypes = [dtype for dtype in DTYPES if dtype in op.supported_dtypes(DEVICE)]
    counts = Counter()
    runnable = []
    for dtype in dtypes:
        for sample in samples_of(op, dtype):
            if reason := exclusion(op, sample):
                counts[f"OpInfo samples excluded: {reason}"] += 1
            else:
                runnable.append(sample)

    chosen = runnable if RUN_ALL else chance.sample(runnable, min(SHARE, len(runnable)))
    for sample in chosen:
        compare(op, sample)
    if ON_GPU and runnable:
        tiletune.configure(mode="tune")
        compare(op, chance.choice(runnable))
        counts["OpInfo samples also tuned"] += 1
    counts["OpInfo samples ran"] += len(chosen)
    counts["OpInfo samples left for the GPU"] += len(runnable) - len(chosen)
    for item in (+counts).items():
        record_property(*item)


@pytest.mark.parametrize("name", sorted(n for n, op in OPERATORS.items() if op.supports_autograd))
@pytest.mark.sampled(0.5)
def test_gradients_match_pytorch(name, record_property):
    op = OPERATORS[name]
    torch.manual_seed(0)
    # On a GPU, PyTorch's own gradient of the loss has a race.
    is_racy = ON_GPU and op.name == "nn.functional.multilabel_margin_loss"
    samples = [s for s in samples_of(op, torch.float64, True) if not exclusion(op, s)]
    count = len(samples) if RUN_ALL else min(GRADIENT_SHARE, len(samples))
    for sample in random.Random(name).sample(samples, count):
        compare_gradients(op, sample, "cpu" if is_racy else DEVICE)
    record_property("OpInfo gradients ran", count)


def test_every_operator_has_samples():
    covered = {op.name.removeprefix("nn.functional.") for op in OPERATORS.values()}
    theirs = {
        name
        for name in PUBLIC_NAMES
        if callable(getattr(torch.nn.functional, name, getattr(torch, name, None)))
    }
    # PyTorch has no samples of these, and test_pools.py and test_statistics.py have their own.
    assert theirs - covered == {"lp_pool1d", "lp_pool2d", "lp_pool3d", "select_copy"}
