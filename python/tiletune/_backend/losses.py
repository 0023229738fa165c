"""Cross-entropy, with the cast before it, and with the product if nothing else uses the logits."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from tiletune._backend import nodes
from tiletune._backend.nodes import name_of, source_of, value_of
from tiletune._backend.policy import is_large, suits_tensor_cores
from tiletune._backend.rewriter import Rewriter, Rule, region_function
from tiletune._operation import needs_gradient
from tiletune._operator import OPERATORS, Operator

_WITH_STATISTICS = Operator(OPERATORS["cross_entropy"].record, [True] * 3)

# Smaller logits cost so little memory that the product is better left to cuBLAS.
_LEAST_CHUNKED = 1 << 27


class _CrossEntropy(torch.autograd.Function):
    """Only the forward pass is our kernel. The backward pass is elementwise, so Inductor fuses it
    with what follows, such as the gradient of logits that the model also returns."""

    @staticmethod
    def forward(
        context: Any, logits: Tensor, target: Tensor, weight: Tensor | None, options: Any
    ) -> Any:
        loss, of_lines, total_weight = _WITH_STATISTICS.call(
            (logits.movedim(-1, 1), target, weight, *options)
        )
        # The program may go on to change its logits, which PyTorch's backward pass does not read.
        context.save_for_backward(logits.clone(), target, weight, of_lines, total_weight)
        context.options = options
        return loss

    @staticmethod
    def backward(context: Any, grad_loss: Tensor) -> Any:
        logits, target, weight, of_lines, total_weight = context.saved_tensors
        ignored, reduction, smoothing, _ = context.options
        maxima, log_sums, masses = of_lines[..., None]
        classes = torch.arange(logits.size(-1), device=logits.device)
        shares = (classes == target[..., None]).to(masses.dtype)
        if smoothing:
            shares = shares * (1 - smoothing) + smoothing / logits.size(-1)
        if weight is not None:
            shares = shares * weight
        slopes = masses * (logits - maxima - log_sums).exp() - shares
        scale = grad_loss / total_weight if reduction == "mean" else grad_loss
        gradient = torch.where((target != ignored)[..., None], slopes * scale[..., None], 0)
        return gradient.to(logits.dtype), None, None, None


@region_function
def cross_entropy(logits: Tensor, target: Tensor, weight: Tensor | None, *options: Any) -> Any:
    """The logits may have any rank, with their classes last, so that they need no copy."""
    loss = _CrossEntropy.apply(logits, target.reshape(logits.shape[:-1]), weight, options)  # type: ignore[no-untyped-call]
    return loss.flatten() if loss.ndim else loss


@region_function
def linear_cross_entropy(
    factor_type: torch.dtype, x: Tensor, head: Tensor, bias: Tensor | None, *others: Any
) -> Any:
    target, weight, ignored, reduction, smoothing, dtype = others
    x, head = x.flatten(0, -2).to(factor_type), head.to(factor_type)
    bias = None if bias is None else bias.to(factor_type)
    return OPERATORS["linear_cross_entropy"](
        *(x, head, target, bias, weight, reduction, ignored, smoothing),
        *(needs_gradient([x]), needs_gradient([head]), dtype),
    )


def _only_relabels(node: Node) -> bool:
    """Whether it gives the same logits in the same order, in another shape or a wider type."""
    if name_of(node) not in nodes.CASTS | nodes.RESHAPES or not nodes.is_tensor(source_of(node)):
        return False
    x, y = value_of(source_of(node)), value_of(node)
    is_exact = x.dtype == y.dtype or (name_of(node) in nodes.CASTS and x.itemsize < y.itemsize)
    has_classes = x.ndim > 1 and nodes.are_same(x.shape[-1:], y.shape[-1:])
    return is_exact and has_classes and x.is_floating_point() and x.device == y.device


def _take(rewriter: Rewriter, node: Node) -> None:
    given = nodes.bind(
        node,
        input=None,
        target=None,
        weight=None,
        size_average=None,
        ignore_index=-100,
        reduce=None,
        reduction="mean",
        label_smoothing=0.0,
    )
    logits, target, weight = given["input"], given["target"], given["weight"]
    x = value_of(logits)
    if (
        x.ndim != 2
        or value_of(target).dtype != torch.int64
        or not nodes.are_fixed(x.shape[1:])
        or (given["size_average"], given["reduce"]) != (None, None)
    ):
        return

    # A step that something else uses stays in the graph, and so do those before it.
    steps, is_private = [], True
    while _only_relabels(logits) and rewriter.may_move(logits, node):
        is_private &= len(logits.users) == 1
        steps += [logits] if is_private else []
        logits = source_of(logits)
    ignored, smoothing = nodes.constant([given["ignore_index"], given["label_smoothing"]])
    others = target, weight, ignored, given["reduction"], smoothing, value_of(node).dtype
    force = rewriter.policy.force

    if is_private and name_of(logits) == "linear" and len(logits.users) == 1:
        factors = nodes.bind(logits, input=None, weight=None, bias=None)
        product = value_of(logits)
        wins = suits_tensor_cores(product) and is_large(product, _LEAST_CHUNKED)
        if (
            (force or (wins and given["reduction"] != "none"))
            and rewriter.may_move(logits, node)
            and all(nodes.is_tensor(one) for one in logits.all_input_nodes)
            and rewriter.replace(
                node,
                linear_cross_entropy,
                *(product.dtype, *factors.values(), *others),
                also=[*steps, logits],
            )
        ):
            return
    if force or (is_large(x) and nodes.is_in_memory_anyway(logits)):
        rewriter.replace(node, cross_entropy, logits, *others, also=steps)


RULES: dict[str, Rule] = {"cross_entropy": _take}
