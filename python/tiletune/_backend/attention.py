"""Attention, whole."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from tiletune._attention import scaled_dot_product_attention
from tiletune._backend import nodes
from tiletune._backend.nodes import hint, name_of, source_of, value_of
from tiletune._backend.policy import our_device_type, suits_tensor_cores
from tiletune._backend.rewriter import Rewriter, Rule, region_under_autocast

# With no mask and no gradient, cuDNN is a little faster from this length on.
_LONG = 4096


@region_under_autocast
def attention(dtype: torch.dtype, query: Tensor, key: Tensor, value: Tensor, *others: Any) -> Any:
    """Autocast lowers a float mask too, which may turn its lowest values into -inf."""
    mask, *options = others
    is_float = mask is not None and mask.is_floating_point()
    if is_float and torch.is_autocast_enabled(our_device_type()):
        mask = mask.to(dtype)
    query, key, value = (x.to(dtype) for x in (query, key, value))
    return scaled_dot_product_attention(query, key, value, mask, *options)


def _before_repeats(rewriter: Rewriter, heads: Node, at: Node) -> tuple[Node, list[Node]]:
    """Models give each group of queries its keys and values by copying those. Returns the tensor
    that was copied, and the nodes that copied it."""
    if name_of(heads) == "repeat_interleave":
        given = nodes.bind(heads, input=None, repeats=None, dim=None)
        chain = [heads] if isinstance(given["repeats"], int) and given["dim"] in (1, -3) else []
    elif name_of(heads) in ("reshape", "flatten") and name_of(source_of(heads)) == "expand":
        expand = source_of(heads)
        widen = source_of(expand)
        is_widened = name_of(widen) in ("getitem", "unsqueeze") and _adds_dim_2(widen)
        chain = [heads, expand, widen] if is_widened else []
    else:
        chain = []
    if not chain or not all(len(x.users) == 1 and rewriter.may_move(x, at) for x in chain):
        return heads, []
    few, many = value_of(source_of(chain[-1])), value_of(heads)
    is_by_heads = few.ndim == many.ndim == 4 and nodes.are_same(
        [few.size(0), *few.shape[2:]], [many.size(0), *many.shape[2:]]
    )
    return (source_of(chain[-1]), chain) if is_by_heads else (heads, [])


def _adds_dim_2(node: Node) -> bool:
    whole = slice(None)
    spellings = (2, -3, (whole, whole, None), (whole, whole, None, whole, whole))
    wanted = spellings[2:] if name_of(node) == "getitem" else spellings[:2]
    return len(node.args) == 2 and node.args[1] in wanted


def _take(rewriter: Rewriter, node: Node) -> None:
    given = nodes.bind(
        node,
        query=None,
        key=None,
        value=None,
        attn_mask=None,
        dropout_p=0.0,
        is_causal=False,
        scale=None,
        enable_gqa=False,
    )
    query, key, value, mask, *options = given.values()
    result, tensors = value_of(node), [value_of(x) for x in (query, key, value)]
    if not all(x.ndim == 4 and nodes.are_fixed([x.size(1), x.size(3)]) for x in tensors):
        return
    chance, is_causal, scale, is_grouped = map(nodes.constant, options)
    is_plain = mask is None and not (is_causal or chance or result.requires_grad)
    is_long = min(hint(x.size(2)) for x in tensors) >= _LONG
    wins = suits_tensor_cores(result) and not (is_plain and is_long)
    if not (rewriter.policy.force or wins) or (chance and not rewriter.policy.may_draw):
        return

    (few_keys, of_keys), (few_values, of_values) = (
        _before_repeats(rewriter, x, node) for x in (key, value)
    )
    copying: list[Node] = []
    are_repeated = of_keys and of_values and query not in (key, value)
    if are_repeated and value_of(few_keys).size(1) == value_of(few_values).size(1):
        key, value, copying, is_grouped = few_keys, few_values, [*{*of_keys, *of_values}], True
    arguments = query, key, value, mask, chance, is_causal, scale, is_grouped
    rewriter.replace(node, attention, result.dtype, *arguments, also=copying)


RULES: dict[str, Rule] = {"scaled_dot_product_attention": _take}
