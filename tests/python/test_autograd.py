import pytest
import torch
from torch.autograd import forward_ad, gradcheck, gradgradcheck

import tiletune as tt
from support import DEVICE, ON_GPU, randn, tensor

UNARY = [
    "neg",
    "abs",
    "frac",
    "floor",
    "ceil",
    "trunc",
    "exp",
    "sin",
    "cos",
    "tanh",
    "erf",
    "sigmoid",
    "relu",
    "silu",
    "gelu",
]
FUNCTIONS = {
    **{name: lambda a, b, c, name=name: getattr(tt, name)(a - b) for name in UNARY},
    **{
        name: lambda a, b, c, name=name: getattr(tt, name)(tt.exp(a))
        for name in ("log", "sqrt", "rsqrt")
    },
    **{
        name: lambda a, b, c, name=name: getattr(tt, name)(a, b)
        for name in ("add", "sub", "mul", "div", "maximum", "minimum")
    },
    "add_scaled": lambda a, b, c: tt.add(a, b, alpha=3),
    "sub_scaled": lambda a, b, c: tt.sub(a, b, alpha=-2.5),
    "div_fast": lambda a, b, c: tt.div(a, b, precision="fast"),
    "div_floor": lambda a, b, c: tt.div(a, b, rounding_mode="floor"),
    "pow": lambda a, b, c: tt.add(tt.pow(tt.abs(a), b), tt.add(tt.pow(a, 3), tt.pow(2, c))),
    "gelu_tanh": lambda a, b, c: tt.gelu(a, "tanh"),
    "clamp": lambda a, b, c: tt.clamp(a, b, c),
    "clamp_min": lambda a, b, c: tt.clamp(a, min=b),
    "clamp_max": lambda a, b, c: tt.clamp(a, max=b),
    "where": lambda a, b, c: tt.where(tt.gt(c, 0), a, b),
    "masked_add": lambda a, b, c: tt.masked_add(a, b, tt.lt(c, 0)),
}


def operands(shapes=((6,), (6,), (6,))):
    return [
        randn(*shape, dtype=torch.float64, seed=i, requires_grad=True)
        for i, shape in enumerate(shapes)
    ]


@pytest.mark.skipif(not ON_GPU, reason="the next test covers these in fewer kernels")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_operators_gradient(name):
    assert gradcheck(FUNCTIONS[name], operands())


@pytest.mark.parametrize("first", range(0, len(FUNCTIONS), 6))
def test_gradients_of_fused_operators(first):
    functions = list(FUNCTIONS.values())[first : first + 6]
    assert gradcheck(tt.fuse(lambda a, b, c: sum(f(a, b, c) for f in functions)), operands())


def test_broadcast_operands_several_results_and_second_derivatives():
    both = tt.fuse(lambda x, bias, scale: (tt.tanh(x + bias) * scale, x * x, x > 0))
    inputs = operands([(3, 4), (4,)])
    assert gradcheck(lambda x, bias: both(x, bias, 2.0)[:2], inputs)
    assert gradgradcheck(lambda x, bias: both(x, bias, 2.0)[0], inputs)


def test_add_saves_nothing_and_its_gradients_have_the_inputs_types():
    x, bias = randn(3, 4, requires_grad=True), randn(4, dtype=torch.bfloat16, requires_grad=True)
    hidden = x * 1
    total = tt.add(hidden, bias).sum()
    hidden.zero_()
    total.backward()
    assert torch.equal(x.grad, torch.ones_like(x))
    assert torch.equal(bias.grad, torch.full_like(bias, 3))


def test_ties_and_edges_follow_pytorch():
    def gradients(library):
        x = tensor([0.0, 1.0, -1.0]).requires_grad_()
        y = library.maximum(x, x.detach()) + library.abs(x) + library.pow(x, 0)
        return torch.autograd.grad(y.sum(), x)[0]

    assert torch.equal(gradients(tt), gradients(torch))


def test_clamp_passes_the_gradient_at_its_bounds():
    x = tensor([0.0, 1.0, -1.0]).requires_grad_()
    tt.clamp(x, 0, 1).sum().backward()
    assert x.grad.tolist() == [1, 1, 0]


def test_a_narrowing_cast_does_not_narrow_the_gradient():
    bias = tensor([0.0]).requires_grad_()
    tt.fuse(lambda x, bias: (x + bias).to(torch.bfloat16))(randn(1001), bias).sum().backward()
    assert bias.grad.item() == 1001


def test_an_unused_result_adds_nothing():
    x = tensor([0.0, 1.0]).requires_grad_()
    tt.fuse(lambda x: (x * 2, tt.log(x)))(x)[0].sum().backward()
    assert x.grad.tolist() == [2, 2]


def test_the_second_derivative_of_a_constant_power_is_zero_at_zero():
    x = tensor([0.0, 1.0]).requires_grad_()
    (slope,) = torch.autograd.grad(tt.pow(x, 0).sum(), x, create_graph=True)
    assert torch.autograd.grad(slope.sum(), x)[0].tolist() == [0, 0]


def test_in_place_and_casts_keep_the_gradient():
    x = tensor([-1.0, 2.0]).requires_grad_()
    hidden = x * 3
    tt.relu(hidden, inplace=True)
    tt.copy_(torch.zeros(2, dtype=torch.float64, device=DEVICE), hidden).sum().backward()
    assert x.grad.tolist() == [0, 3]


def test_a_gradient_is_never_dropped_silently():
    x = randn(2, 8, requires_grad=True)
    loss = tt.multilabel_margin_loss(x, torch.zeros_like(x, dtype=torch.int64))
    with pytest.raises(tt.Error, match="loss_backward: it has no backward pass"):
        torch.autograd.grad(loss, x, create_graph=True)
    with pytest.raises(tt.Error, match="out= does not support autograd"):
        tt.add(x, 1, out=torch.empty_like(x))
    with forward_ad.dual_level(), pytest.raises(tt.Error, match="forward-mode"):
        tt.exp(forward_ad.make_dual(x.detach(), x.detach()))


def test_overwriting_a_saved_tensor_is_noticed():
    x, weight = randn(4, requires_grad=True), randn(4)
    product = (x * weight).sum()
    tt.add(weight, 1, out=weight)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()
