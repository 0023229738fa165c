from typing import Any

from tiletune import _foreign
from tiletune._dispatch import Tensor, is_torch, run
from tiletune._elementwise import to
from tiletune._load import HAS_TORCH, is_compiling, native
from tiletune._program import single

if HAS_TORCH:
    from tiletune import _torch

_COPY = single("widen", 1)


def softmax(input: Tensor, dim: int, dtype: Any = None, *, out: Tensor | None = None) -> Tensor:
    """As torch.softmax, over the last dimension of a contiguous tensor. It has no backward pass."""
    if dtype is not None and dtype != input.dtype:
        input = to(input, dtype)
    result = None if is_compiling() else native.run_softmax(input, dim)
    if result is None and is_torch([input]):
        if dtype is None and out is None and _torch.softmax_autocasts(input):
            input = to(input, "float32")
        result = _torch.run_softmax(input, dim)
    elif result is None:
        result = _foreign.run_softmax(input, dim)
    return result if out is None else run(_COPY, out, (result,))
