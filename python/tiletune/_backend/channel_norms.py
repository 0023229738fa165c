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
from tiletune._backend.rewriter import Rewriter, Rule, Use, region_function
from tiletune._channel_norms import MOMENTS, Norm
from tiletune._expression import Symbol, trace
from tiletune._program import Program
from tiletune._torch_private import add_to_each, scale_each

_ACTIVATIONS = ("relu", "leaky_relu", "elu", "gelu", "silu", "hardswish", "sigmoid", "tanh")
Activation = tuple[str, tuple[Any, ...], tuple[tuple[str, Any], ...]]
"""A function of torch.nn.functional, with its further arguments and keywords."""


def _activate(activation: Activation | None, y: Any) -> Any:
    if activation is None:
        return y
    name, args, kwargs = activation
    return getattr(functional, name)(y, *args, **dict(kwargs))


@cache
def _summing(norm: Norm, activation: Activation | None, dims: int, is_wide: bool) -> Program:
    """For each line, the gradients of the bias and of the weight."""

    def sums(grad: Symbol, x: Symbol, *of_lines: Symbol) -> list[Symbol]:
        emit = x.trace.emit
        centre, variance, weight, bias = of_lines
        grad = emit("widen", grad)
        normal = (emit("widen", x) - centre) * emit("rsqrt", variance + norm.eps)
        if activation is not None:
            forward = Program(trace(norm.name, 1, lambda y: [_activate(activation, y)]))
            (grad,) = forward.pulled_back([normal * weight + bias], {0: grad}, [0], is_wide)
        totals = [emit("sum", terms, value=dims) for terms in (grad, grad * normal)]
        return [emit("drop_dims", total, value=dims) for total in totals]

    name = "_".join([norm.name, *(activation or ())[:1], "sums"])
    return Program(trace(name, 6, sums))


def _spread(of_lines: Tensor, x: Tensor) -> Tensor:
    return of_lines[(..., *[None] * (x.ndim - 2))]


def _group_means(of_lines: Tensor, groups: int | None) -> Any:
    """For each channel, the mean over its group."""
    if groups is None:
        return of_lines
    rows = of_lines.unflatten(-1, (groups, -1))
    return rows.mean(-1, keepdim=True).expand_as(rows).flatten(-2)


class _Normalise(torch.autograd.Function):
    """A kernel for the lines' own arithmetic would cost the host as much as one for the tensor. So
    our kernel reads only what is stored anyway, and Inductor does the rest inside its passes."""

    @staticmethod
    def forward(context: Any, options: Any, x: Tensor, *of_lines: Tensor) -> Any:
        norm, activation, dtype = context.options = options
        context.save_for_backward(x, *of_lines)
        centre, variance, weight, bias = (_spread(one, x) for one in of_lines)
        normal = (x - centre) * (variance + norm.eps).rsqrt()
        return _activate(activation, normal * weight + bias).to(dtype)

    @staticmethod
    def backward(context: Any, grad: Tensor) -> Any:
        x, *of_lines = context.saved_tensors
        norm, activation, _ = context.options
        centres, _, weights, _ = of_lines

        # This comes first, so that Inductor has stored the gradient, and reads it below.
        operands = [grad, x, *(_spread(one, x) for one in of_lines)]
        centre, variance, weight, bias = operands[2:]
        if spans_batch := centres.ndim == 1:
            operands = [one[(None,) * (x.ndim - one.ndim)].transpose(0, 1) for one in operands]
        summing = _summing(norm, activation, x.ndim - centres.ndim, x.itemsize == 8)
        drifts, stretches = summing.results_of(tuple(operands))

        rstd = (variance + norm.eps).rsqrt()
        normal, grad = (x - centre) * rstd, grad.to(centre.dtype)
        if activation is not None:
            with torch.enable_grad():
                inner = (normal * weight + bias).detach().requires_grad_()
                (grad,) = torch.autograd.grad(_activate(activation, inner), inner, grad)
        share = centres.numel() / x.numel()
        shift, slope = (
            _spread(_group_means(sums * weights, norm.groups) * share, x)
            for sums in (drifts, stretches)
        )
        grad_x = ((grad * weight - normal * slope - shift) * rstd).to(x.dtype)
        if not spans_batch:
            stretches, drifts = stretches.sum(0), drifts.sum(0)
        return None, grad_x, None, None, stretches, drifts


@region_function
def channel_norm(options: Any, activation: Any, dtype: torch.dtype, x: Tensor, *affine: Any) -> Any:
    """It also returns this step's shares of the running mean and variance."""
    norm, (weight, bias) = Norm(*options), affine
    wide = torch.promote_types(x.dtype, torch.float32)
    dims = [0] * (norm.name == "batch_norm") + [*range(2, x.ndim)]
    variances, means = MOMENTS.call((x.detach(), dims, 0, False, wide))
    centres = _group_means(means, norm.groups)
    if norm.groups is not None:
        variances = _group_means(variances + (means - centres) ** 2, norm.groups)
    weight = means.new_ones(x.size(1)) if weight is None else weight.to(wide)
    bias = means.new_zeros(x.size(1)) if bias is None else bias.to(wide)
    y = _Normalise.apply((norm, activation, dtype), x, centres, variances, weight, bias)  # type: ignore[no-untyped-call]
    length = x.numel() // means.numel()
    if means.ndim == 2:
        means, variances = means.mean(0), variances.mean(0)
    return y, means * norm.momentum, variances * norm.momentum * length / (length - 1)


@region_function
def update_running(momentum: float, running: list[Tensor], shares: list[Tensor]) -> Any:
    """Those of all a graph's norms go in one kernel. One for each would cost the host as much as
    the norms themselves."""
    with torch.no_grad():
        scale_each(running, 1 - momentum)
        add_to_each(running, shares)
    return ()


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
    # The region views its weight, which PyTorch cannot trace inside `inference_mode`.
    if not value_of(node).requires_grad:
        return
    wins = is_large(x) and rewriter.keeps_layout(x)
    if not (rewriter.policy.force or (wins and nodes.is_in_memory_anyway(given["input"]))):
        return

    # The running statistics change at the graph's end, so nothing else may see them.
    running = [given[key] for key in ("running_mean", "running_var") if given.get(key) is not None]
    if not all(one.op in ("placeholder", "get_attr") and len(one.users) == 1 for one in running):
        return

    (user, *more), members, activation = node.users, [node], None
    is_alone = not more and user.args and user.all_input_nodes == [node]
    if is_alone and name_of(user) in _ACTIVATIONS and rewriter.may_move(user, node):
        members.append(user)
        activation = name_of(user), user.args[1:], tuple(user.kwargs.items())
    last, momentum = members[-1], nodes.constant(momentum)
    norm = nodes.constant([name, given.get("num_groups"), True, momentum, given["eps"]])
    arguments = (
        norm,
        activation,
        value_of(last).dtype,
        given["input"],
        given["weight"],
        given["bias"],
    )
    uses = [Use(last, [*last.users]), None, None]
    if call := rewriter.replace_all(uses, members, channel_norm, *arguments):
        for number, statistic in enumerate(running, 1):
            share = rewriter.result_of(call, number, like=statistic)
            rewriter.defer(update_running, momentum, statistic, share)


RULES: dict[str, Rule] = dict.fromkeys(("batch_norm", "instance_norm", "group_norm"), _take)
