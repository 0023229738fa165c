"""What to allocate for an expression's results, where the native code does not do it."""

from collections.abc import Sequence
from typing import Any

from tiletune._program import dtype_name


def is_array(value: object) -> bool:
    return hasattr(value, "__dlpack__")


def describe(operands: Sequence[Any]) -> list[Any]:
    """As the native code takes them for typing: a number, or a tensor's type and rank."""
    return [(dtype_name(x.dtype), x.ndim) if is_array(x) else x for x in operands]


def dimension_order(
    shape: Sequence[int], layouts: Sequence[tuple[Sequence[int], Sequence[int]]]
) -> list[int]:
    """Outermost first: that of the first (shape, strides) that is not broadcast."""
    order = list(range(len(shape)))
    for own_shape, strides in layouts:
        if tuple(own_shape) == tuple(shape) and all(stride != 0 for stride in strides):
            # Not sorted(): its keys may be torch.compile's symbolic integers.
            for i in range(len(order)):
                while i > 0 and abs(strides[order[i - 1]]) < abs(strides[order[i]]):
                    order[i - 1], order[i] = order[i], order[i - 1]
                    i -= 1
            break
    return order
