"""Attention."""

from tiletune import _foreign
from tiletune._load import HAS_TORCH
from tiletune._operation import is_torch
from tiletune._operator import OPERATORS
from tiletune._values import Tensor

if HAS_TORCH:
    import torch

_ATTENTION = OPERATORS["scaled_dot_product_attention"]


def _draw_seed(query: Tensor) -> Tensor:
    """It is a tensor, so that checkpointing draws it again and a CUDA graph draws another."""
    if is_torch([query]):
        return torch.randint(2**62, [1], device=query.device)
    return _foreign.random_seed(_ATTENTION.name, query)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """As torch.nn.functional.scaled_dot_product_attention, for head sizes up to 256."""
    seed = _draw_seed(query) if dropout_p else None
    return _ATTENTION(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa, seed)
