"""Under `enable`, cross-entropy takes a detour above autograd, which must change nothing."""

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

from support import DEVICE, ON_GPU, enabled, randn, taken_over, tensor
from tiletune._takeover import cross_entropy, takeover

TARGET = tensor([3, -100, 0, 8, 3], torch.int64)


def same_with_and_without(compute, **tolerances):
    expected = compute()
    with enabled():
        torch.testing.assert_close(compute(), expected, equal_nan=True, **tolerances)
    return taken_over()


def loss_of(x, **options):
    return F.cross_entropy(x, TARGET, **options)


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_the_backward_pass_is_one_kernel(reduction):
    def compute():
        x = randn(5, 9, requires_grad=True)
        for _ in range(2):
            loss = loss_of(x, weight=randn(9).abs(), reduction=reduction)
            loss /= 4
            loss.backward(randn(*loss.shape))
        return loss, x.grad

    ours = same_with_and_without(compute)
    assert "cross_entropy_backward" in ours
    assert not ours & {"nll_loss_backward", "_log_softmax_backward_data"}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_without_a_gradient_the_logits_are_read_once(mode):
    with mode():
        ours = same_with_and_without(lambda: loss_of(randn(5, 9), label_smoothing=0.1))
    assert "cross_entropy" in ours


def test_the_logits_may_be_changed_before_the_backward_pass():
    def compute():
        x = randn(5, 9, requires_grad=True)
        loss = loss_of(logits := x.clone())
        logits.zero_()
        return torch.autograd.grad(loss, x)

    assert "cross_entropy_backward" in same_with_and_without(compute)


def test_with_every_target_ignored_the_gradient_is_zero():
    def compute():
        x = randn(5, 9, requires_grad=True)
        loss = F.cross_entropy(x, torch.full_like(TARGET, -100))
        return loss, *torch.autograd.grad(loss, x)

    assert "cross_entropy_backward" in same_with_and_without(compute)


def test_second_derivatives():
    def compute():
        x = randn(5, 9, requires_grad=True)
        loss = loss_of(x) ** 2
        (gradient,) = torch.autograd.grad(loss, x, create_graph=True)
        return torch.autograd.grad(loss + gradient.sin().sum(), x)

    assert "cross_entropy_forward" in same_with_and_without(compute)


def test_autocast_widens_the_loss_and_not_the_logits(monkeypatch):
    x = randn(5, 9, dtype=torch.bfloat16, requires_grad=True)
    expected = F.nll_loss(x.log_softmax(1).float(), TARGET)
    expected = expected, *torch.autograd.grad(expected, x)
    if not ON_GPU:  # The CPU's autocast widens the logits first.
        monkeypatch.setattr(cross_entropy, "autocasts", lambda _: True)
    with enabled(), torch.autocast("cuda", torch.bfloat16, enabled=ON_GPU):
        got = loss_of(x)
        got = got, *torch.autograd.grad(got, x)
    # A logarithm below -4 is rounded to a multiple of 2^-5, and so its probability by up to 3%.
    torch.testing.assert_close(got, expected, rtol=0.05, atol=0)
    assert taken_over() >= {"cross_entropy_forward", "cross_entropy_backward"}


def by_forward_mode(x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(loss_of(forward_ad.make_dual(x, x))).tangent


def by_batched_gradients(x):
    losses = loss_of(x.requires_grad_(), reduction="none")
    return torch.autograd.grad(losses, x, torch.eye(5, device=DEVICE), is_grads_batched=True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "way",
    [
        torch.func.grad(loss_of),
        lambda x: torch.vmap(loss_of)(torch.stack([x, -x])),
        by_forward_mode,
        by_batched_gradients,
        lambda x: torch.autograd.grad(
            torch.compile(loss_of, backend="aot_eager", fullgraph=True)(x.requires_grad_()), x
        ),
    ],
)
def test_transforms_and_tracing(way):
    same_with_and_without(lambda: way(randn(5, 9)))


def test_a_trace_has_only_pytorchs_operators():
    with enabled():
        code = make_fx(lambda x: loss_of(x))(randn(5, 9)).code
    assert "nll_loss_forward" in code
    assert "tiletune" not in code


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize(
    "call",
    [
        lambda x: F.cross_entropy(x, TARGET[:4]),
        lambda x: F.cross_entropy(x, TARGET.int()),
        lambda x: loss_of(x, weight=randn(8)),
        lambda x: loss_of(x, weight=randn(9, dtype=torch.float64)),
        lambda x: loss_of(x, label_smoothing=2.0),
    ],
)
def test_errors_are_pytorchs(call, requires_grad):
    x = randn(5, 9, requires_grad=requires_grad)
    with pytest.raises((RuntimeError, ValueError)) as expected:
        call(x)
    with enabled(), pytest.raises(expected.type) as got:
        call(x)
    assert str(got.value) == str(expected.value)


def test_the_detour_goes_with_its_hooks():
    def table():
        return torch._C._dispatch_dump("aten::cross_entropy_loss")

    before = table()
    with enabled():
        assert table() != before
    assert table() == before

    owner = takeover.Takeover(DEVICE.upper(), force=False)
    owner.start()
    try:
        for _ in range(2000):  # Each is too small to gain, and costs the hooks something.
            owner._detour._handle(randn(5, 9), TARGET)
        owner._exposure.share = 1
        owner._review()
        assert table() == before
    finally:
        owner.stop()
