"""The back end's first pass with no Inductor after it, which is quick enough for many programs."""

import random

import pytest
import torch
import torch.nn.functional as F
from backend_support import compiled, step
from torch._dynamo.utils import counters

from support import DEVICE, randn
from tiletune._backend import inductor
from tiletune._backend.rewriter import region

pytestmark = [
    pytest.mark.usefixtures("fresh_compiler"),
    pytest.mark.filterwarnings("error:tiletune leaves"),
]


@pytest.fixture(autouse=True)
def regions(monkeypatch):
    """The names of the regions that have been taken."""
    taken = []

    def run_eagerly(_, module, example_inputs, *rest):
        taken.extend(node.args[0] for node in module.graph.nodes if node.target is region)
        return torch._dynamo.lookup_backend("aot_eager")(module, example_inputs)

    monkeypatch.setattr(inductor.Settings, "compile", run_eagerly)
    return taken


def leaves(*shapes):
    return [
        randn(*shape, dtype=torch.float64, seed=n, requires_grad=True)
        for n, shape in enumerate(shapes)
    ]


def norm(x):
    return F.layer_norm(x, [8])


def noise_with_no_gradient(x, w):
    y = x * 2
    with torch.no_grad():
        y += w[:3]
    return y * x * w[0]


def copy_that_is_changed(x, w):
    y = norm(w[:, :3].t())
    z = y.contiguous()
    z.mul_(2)
    return y @ w, z * x


def copy_that_is_viewed(x, w):
    return norm(x.t().contiguous().t()).reshape(12, 2).view(-1) * w[0, 0]


def closed_over_by_vmap(x, w):
    return torch.vmap(lambda row: norm(x) @ row)(w)


def only_compared(x, w):
    return (x > x.mean(-1, keepdim=True)) * w[0] + x


def only_the_total_trains(x, w):
    total = x * 0 + w[:3, :1].expand(3, 8)
    return (total / total.std(-1, keepdim=True)).detach().isnan(), total


def a_frozen_total(x, w):
    total = x.detach() + x.detach().sin()
    return F.layer_norm(total, [8], w[0]) * x, total


def one_repeated_tensor(x, w):
    heads = (x @ w).view(1, 1, 3, 8).repeat_interleave(2, 1)
    return F.scaled_dot_product_attention(heads, heads, heads)


def a_teacher_in_inference_mode(x, w):
    image, weight = x.view(1, 8, 3) * 2, w[0]
    with torch.inference_mode():
        target = F.group_norm(image, 2, weight)
    return image + target + w.sum()


def nothing_to_normalise(x, w):
    return F.group_norm(x[:0, :, None], 2, w[0]).sum() + x


@pytest.mark.parametrize(
    "function",
    [
        noise_with_no_gradient,
        copy_that_is_changed,
        copy_that_is_viewed,
        closed_over_by_vmap,
        only_compared,
        only_the_total_trains,
        a_frozen_total,
        one_repeated_tensor,
        a_teacher_in_inference_mode,
        nothing_to_normalise,
    ],
)
def test_a_program_means_what_it_did(function):
    inputs = leaves((3, 8), (8, 8))
    got, expected = step(compiled(function), inputs), step(function, inputs)
    torch.testing.assert_close(got, expected)
    assert [y.requires_grad for y in got[0]] == [y.requires_grad for y in expected[0]]


@pytest.mark.parametrize("autocasts", [True, False])
def test_autocast_alone_lowers_a_float_mask(autocasts, regions):
    def attend(x, mask):
        with torch.autocast(DEVICE, torch.float16, enabled=autocasts):
            return F.scaled_dot_product_attention(x, x, x, mask)

    x, mask = randn(1, 2, 4, 8, dtype=torch.float16), 0 * randn(4, 4)
    mask[0] = -1e9  # As float16, it hides every key.
    y = compiled(attend)(x, mask)
    expected = 0 * x[:, :, 0] if autocasts else x.mean(2)
    torch.testing.assert_close(y[:, :, 0], expected, rtol=0, atol=2e-3)
    assert regions == ["attention"]


def test_a_wrapper_in_cpp_gets_no_region(monkeypatch, regions):
    monkeypatch.setattr(inductor.Settings, "compile_alone", lambda _, module, inputs: module)
    x = randn(3, 8)
    assert torch.equal(compiled(norm, cpp_wrapper=True)(x), norm(x))
    assert regions == []


def test_a_float_that_changes_is_not_compiled_in(regions):
    function, before = (
        compiled(lambda x, scale: norm(x) * scale),
        counters["stats"]["unique_graphs"],
    )
    (x,) = leaves((3, 8))
    for scale in (0.5, 1.5, 2.5, 3.5):
        torch.testing.assert_close(function(x, scale), norm(x) * scale)
    assert counters["stats"]["unique_graphs"] - before == 2
    assert set(regions) == {"row_norm"}


def test_channels_stay_last_in_a_batch_of_any_size(regions):
    def pool(x):
        return F.max_pool2d(x, 3, 2, 1)

    function, counts = compiled(pool), []
    for batch in (2, 3, 4):
        (x,) = leaves((batch, 4, 6, 6))
        x = x.detach().contiguous(memory_format=torch.channels_last).requires_grad_()
        torch.testing.assert_close(step(function, [x]), step(pool, [x]), check_stride=True)
        counts.append(len(regions))
    assert counts == [1, 2, 2]


@pytest.mark.parametrize("uses", [1, 2])
def test_running_statistics_change_once_for_each_use(uses, regions):
    def forward(norm, x):
        for _ in range(uses):
            x = F.relu(norm(x)) + 1
        return x

    norms = [torch.nn.BatchNorm1d(4, momentum=0.3).to(DEVICE, torch.float64) for _ in range(2)]
    function = compiled(forward, dynamic=True)
    for length in (3, 5):
        (x,) = leaves((2, 4, length))
        torch.testing.assert_close(function(norms[0], x), forward(norms[1], x))
    torch.testing.assert_close(*(norm.state_dict() for norm in norms))
    assert set(regions) == ({"channel_norm", "update_running"} if uses == 1 else set())


STEPS = [
    lambda a, b, w: a + b,
    lambda a, b, w: a * b.sigmoid(),
    lambda a, b, w: F.silu(a) * w,
    lambda a, b, w: F.layer_norm(a, [8], w),
    lambda a, b, w: a * torch.rsqrt(a.pow(2).mean(-1, keepdim=True) + 0.1),
    lambda a, b, w: a - b.mean(1, keepdim=True),
    lambda a, b, w: a @ torch.outer(w, w),
    lambda a, b, w: (a * 2).add_(b),
    lambda a, b, w: F.relu(a + b, inplace=True),
    lambda a, b, w: a.detach() + b,
]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.sampled(0.3)
def test_random_graphs_agree_with_eager(seed, regions):
    draw = random.Random(seed)
    program = [(draw.choice(STEPS), n + 1, draw.randrange(n + 2)) for n in range(7)]
    program[3] = STEPS[3 + seed % 2], 4, 0
    also = draw.randrange(2, 8)

    def function(x, y, w):
        values = [x, y]
        for apply, first, second in program:
            values.append(apply(values[first], values[second], w))
        return values[-1] + x * y * w, values[also]

    inputs = leaves((3, 8), (3, 8), (8,))
    torch.testing.assert_close(step(compiled(function), inputs), step(function, inputs))
    assert "row_norm" in regions
