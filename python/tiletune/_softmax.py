from typing import Any

from tiletune._dispatch import Tensor
from tiletune._elementwise import to
from tiletune._operator import Operator, autocast_to_float32, like

_SOFTMAX = Operator("softmax", like(0))


def softmax(input: Tensor, dim: int, dtype: Any = None, *, out: Tensor | None = None) -> Tensor:
    """As torch.softmax, over the last dimension of a contiguous tensor. It has no backward pass."""
    if dtype is not None and dtype != input.dtype:
        input = to(input, dtype)
    if dtype is None and out is None:
        input = autocast_to_float32(input)
    return _SOFTMAX((input,), dim, out=out)
