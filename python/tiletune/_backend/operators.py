"""The regions that are one operator, with the backward pass that its record names."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg

import tiletune
from tiletune._backend import nodes
from tiletune._backend.nodes import hint, value_of
from tiletune._backend.policy import is_large
from tiletune._backend.rewriter import Rewriter, Rule, region_function
from tiletune._load import native
from tiletune._torch_private import tree_map

# Inductor sorts lines up to this long itself, fused with their neighbours.
_LONGEST_FUSED_SORT = 512
# PyTorch's sorts are several launches, so ours gains on far smaller tensors than other kernels do.
_LEAST_SORTED = 1 << 16


@region_function
def whole_operator(
    name: str, dtype: torch.dtype | None, options: dict[str, Any], *arguments: Any
) -> Any:
    """`dtype` is that to which autocast would lower the tensors."""
    arguments, options = tree_map(
        lambda x: x.to(dtype) if dtype and isinstance(x, Tensor) else x, (arguments, options)
    )
    try:
        return getattr(tiletune, name)(*arguments, **options)
    except (TypeError, RuntimeError) as error:  # PyTorch has spellings that we lack.
        raise native.Error(f"{name}: {error}") from error


def _take(rewriter: Rewriter, node: Node, dtype: torch.dtype | None = None) -> None:
    def fixed(argument: Node) -> Any:
        return argument if isinstance(value_of(argument), Tensor) else nodes.constant(argument)

    name = nodes.name_of(node)
    options, arguments = map_arg((node.kwargs, node.args), fixed)
    rewriter.replace(node, whole_operator, name, dtype, dict(options), *arguments)


def _has_fixed_options(node: Node) -> bool:
    return nodes.are_fixed(
        [value_of(x) for x in node.all_input_nodes if not isinstance(value_of(x), Tensor)]
    )


def _rule(wins: Callable[[Node, Tensor], bool], has_windows: bool = False) -> Rule:
    """An operator that has windows computes its result's sizes, which must not be symbolic."""

    def rule(rewriter: Rewriter, node: Node) -> None:
        x = value_of(nodes.source_of(node))
        can_run = _has_fixed_options(node) and (not has_windows or nodes.are_fixed(x.shape[1:]))
        if can_run and x.ndim > 0 and (rewriter.policy.force or wins(node, x)):
            _take(rewriter, node)

    return rule


def _pool_wins(node: Node, x: Tensor) -> bool:
    """Inductor is as good as we are, but for the backward pass of windows that overlap."""
    given = nodes.bind(node, input=None, kernel_size=None, stride=None)
    sizes, steps = (
        [*one] if isinstance(one, list | tuple) else [one]
        for one in nodes.constant([given["kernel_size"], given["stride"] or given["kernel_size"]])
    )
    overlap = any(size > step for size, step in zip(sizes * 3, steps * 3, strict=False))
    return overlap and x.requires_grad and is_large(x) and hint(x.stride(1)) == 1


def _sort_wins(node: Node, x: Tensor) -> bool:
    dim = nodes.bind(node, input=None, dim=-1)["dim"]
    is_long = isinstance(dim, int) and hint(x.size(dim)) > _LONGEST_FUSED_SORT
    return is_long and is_large(x, _LEAST_SORTED)


def _selection_wins(node: Node, x: Tensor) -> bool:
    return is_large(x, _LEAST_SORTED)


def _scan_wins(node: Node, x: Tensor) -> bool:
    users = [*node.users]
    is_alone = nodes.is_in_memory_anyway(nodes.source_of(node)) and nodes.is_needed_in_memory(users)
    return is_large(x) and is_alone


def _depthwise(rewriter: Rewriter, node: Node) -> None:
    given = nodes.bind(
        node, input=None, weight=None, bias=None, stride=1, padding=0, dilation=1, groups=1
    )
    x, weight = value_of(given["input"]), value_of(given["weight"])
    is_depthwise = x.ndim == 4 and weight.shape[:2] == (given["groups"], 1) and len(weight) > 1
    if not (is_depthwise and _has_fixed_options(node) and nodes.are_fixed(x.shape[1:])):
        return
    if rewriter.policy.force or (is_large(x) and hint(x.stride(1)) == 1):
        _take(rewriter, node, value_of(node).dtype)


RULES: dict[str, Rule] = {
    **{
        f"{kind}_pool{dims}d": _rule(_pool_wins, has_windows=True)
        for kind in ("max", "avg")
        for dims in (1, 2, 3)
    },
    **dict.fromkeys(("sort", "argsort"), _rule(_sort_wins)),
    **dict.fromkeys(("topk", "median"), _rule(_selection_wins)),
    "cumsum": _rule(_scan_wins),
    "conv2d": _depthwise,
}
