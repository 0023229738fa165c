"""Attention."""

from tiletune._dropout import draw_seed
from tiletune._operator import OPERATORS
from tiletune._values import Tensor

_ATTENTION = OPERATORS["scaled_dot_product_attention"]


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
    seed = draw_seed(_ATTENTION.name, [query]) if dropout_p else None
    return _ATTENTION(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa, seed)
