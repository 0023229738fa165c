"""Batch, instance and group norm in training, with the activation that follows.

The two reductions are our kernels. The elementwise passes are written here in PyTorch, so that
Inductor fuses them with their neighbours, such as a residual addition. The backward pass computes
the activation's slope again from the norm's input, and does not read its result.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.nn import functional

from tiletune._backend import nodes
from tiletune._backend.nodes import name_of, value_of
from tiletune._backend.policy import is_large
from tiletune._backend.rewriter import Rewriter, Rule, region_function
from tiletune._channel_norms import MOMENTS, Norm
from tiletune._expression import Symbol, trace
from tiletune._program import Program

_ACTIVATIONS = ("relu", "leaky_relu", "elu", "gelu", "silu", "hardswish", "sigmoid", "tanh")
Activation = tuple[str, tuple[Any, ...], tuple[tuple[str, Any], ...]]
"""A function of torch.nn.functional, with its further arguments and keywords."""


def _activate(activation: Activation | None, y: Any) -> Any:
    if activation is None:
        return y
    name, args, kwargs = activation
    return getattr(functional, name)(y, *args, **dict(kwargs))


@cache
def _summing(name: str, activation: Activation | None, dims: int, is_wide: bool) -> Program:
    """For each line, the sums of the normalised tensor's gradient, and of that times x - centre."""

    def sums(grad: Symbol, x: Symbol, centre: Symbol, gain: Symbol, bias: Symbol) -> list[Symbol]:
        emit = x.trace.emit
        grad, centred = emit("widen", grad), emit("widen", x) - centre
        if activation is not None:
            forward = Program(trace(name, 1, lambda y: [_activate(activation, y)]))
            (grad,) = forward.pulled_back([centred * gain + bias], {0: grad}, [0], is_wide)
        totals = [emit("sum", terms, value=dims) for terms in (grad, grad * centred)]
        return [emit("drop_dims", total, value=dims) for total in totals]

    return Program(trace(f"{name}_{activation[0]}_sums" if activation else f"{name}_sums", 5, sums))


def _spread(of_lines: Tensor, x: Tensor) -> Tensor:
    return of_lines[(..., *[None] * (x.ndim - 2))]


def _group_means(of_lines: Tensor, groups: int | None) -> Any:
    """For each channel, the mean over its group."""
    if groups is None:
        return of_lines
    rows = of_lines.unflatten(-1, (groups, -1))
    return rows.mean(-1, keepdim=True).expand_as(rows).flatten(-2)


class _Normalise(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, options: Any, *tensors: Tensor) -> Any:
        x, centres, rstds, weight, bias = tensors
        _, activation, dtype = context.options = options
        gains = rstds * weight
        context.save_for_backward(*tensors, gains)
        normal = (x - _spread(centres, x)) * _spread(gains, x) + _spread(bias, x)
        return _activate(activation, normal).to(dtype)

    @staticmethod
    def backward(context: Any, grad: Tensor) -> Any:
        x, centres, rstds, weight, bias, gains = context.saved_tensors
        norm, activation, _ = context.options
        centre, gain, shift = (_spread(one, x) for one in (centres, gains, bias))

        # This comes first, so that Inductor has stored the gradient, and reads it below.
        operands = [grad, x, centre, gain, shift]
        if spans_batch := centres.ndim == 1:
            operands = [one[(None,) * (x.ndim - one.ndim)].transpose(0, 1) for one in operands]
        summing = _summing(norm.name, activation, x.ndim - centres.ndim, x.itemsize == 8)
        drifts, stretches = summing.results_of(tuple(operands))
        stretches = stretches * rstds

        centred, grad = x - centre, grad.to(centres.dtype)
        if activation is not None:
            with torch.enable_grad():
                normal = (centred * gain + shift).detach().requires_grad_()
                (grad,) = torch.autograd.grad(_activate(activation, normal), normal, grad)
        share = centres.numel() / x.numel()
        shifts, slopes = (
            _group_means(sums * weight, norm.groups) * rstds * share for sums in (drifts, stretches)
        )
        grad_x = grad * gain - centred * _spread(slopes * rstds, x)
        grad_x = (grad_x - _spread(shifts, x)).to(x.dtype)
        if not spans_batch:
            stretches, drifts = stretches.sum(0), drifts.sum(0)
        return None, grad_x, None, None, stretches, drifts


@region_function
def channel_norm(options: Any, activation: Any, dtype: torch.dtype, x: Tensor, *others: Any) -> Any:
    norm = Norm(*options)
    weight, bias, *running = others
    wide = torch.promote_types(x.dtype, torch.float32)
    dims = [0] * (norm.name == "batch_norm") + [*range(2, x.ndim)]
    variances, means = MOMENTS.call((x.detach(), dims, 0, False, wide))
    centres = _group_means(means, norm.groups)
    if norm.groups is not None:
        variances = _group_means(variances + (means - centres) ** 2, norm.groups)
    if running[0] is not None:
        length = x.numel() // means.numel()
        for kept, own in zip(running, (means, variances * length / (length - 1)), strict=True):
            own = own if own.ndim == 1 else own.mean(0)
            kept.copy_(kept * (1 - norm.momentum) + own * norm.momentum)
    weight = means.new_ones(x.size(1)) if weight is None else weight.to(wide)
    bias = means.new_zeros(x.size(1)) if bias is None else bias.to(wide)
    rstds = (variances + norm.eps).rsqrt()
    return _Normalise.apply((norm, activation, dtype), x, centres, rstds, weight, bias)  # type: ignore[no-untyped-call]


def _take(rewriter: Rewriter, node: Node) -> None:
    name = name_of(node)
    if node.target is not getattr(functional, name):
        return  # torch's own functions of these names have other signatures.
    if name == "group_norm":
        given = nodes.bind(node, input=None, num_groups=None, weight=None, bias=None, eps=1e-5)
    else:
        flag = {"training": False} if name == "batch_norm" else {"use_input_stats": True}
        tensors = dict.fromkeys(("input", "running_mean", "running_var", "weight", "bias"))
        given = nodes.bind(node, **tensors, **flag, momentum=0.1, eps=1e-5)
    x, momentum = value_of(given["input"]), given.get("momentum", 0.0)
    uses_own_statistics = given.get("training", given.get("use_input_stats", True)) is True
    # A momentum that is computed changes at each step.
    is_computed = isinstance(momentum, Node) and name_of(momentum) != "item"
    if not uses_own_statistics or is_computed or x.ndim < 3 or not nodes.are_fixed([x.size(1)]):
        return
    wins = value_of(node).requires_grad and is_large(x) and rewriter.keeps_layout(x)
    if not (rewriter.policy.force or (wins and nodes.is_in_memory_anyway(given["input"]))):
        return

    (user, *more), last, activation = node.users, node, None
    # The running statistics change at the activation, which is harmless if that comes next.
    is_next = not more and user is node.next and rewriter.may_move(user, node)
    if is_next and name_of(user) in _ACTIVATIONS and user.args and user.all_input_nodes == [node]:
        last, activation = user, (name_of(user), user.args[1:], tuple(user.kwargs.items()))
    norm = nodes.constant([name, given.get("num_groups"), True, momentum, given["eps"]])
    operands = [
        given.get(key) for key in ("input", "weight", "bias", "running_mean", "running_var")
    ]
    also = [node] if activation else []
    rewriter.replace(
        last, channel_norm, norm, activation, value_of(last).dtype, *operands, also=also
    )


RULES: dict[str, Rule] = dict.fromkeys(("batch_norm", "instance_norm", "group_norm"), _take)
