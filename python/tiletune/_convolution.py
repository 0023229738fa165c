"""Convolution, whose padding may also be a word."""

from collections.abc import Sequence
from typing import Literal

from tiletune._load import native
from tiletune._operator import OPERATORS
from tiletune._values import Tensor

Sizes = int | Sequence[int]
Padding = Sizes | Literal["valid", "same"]
Precision = Literal["full", "tf32"]


def _split(name: str, padding: Padding) -> tuple[Sizes, bool]:
    """The padding in numbers, and whether it is to keep the input's sides."""
    if not isinstance(padding, str):
        return padding, False
    if padding not in ("valid", "same"):
        raise native.Error(
            f"{name}: padding is {padding!r}, and must be numbers, 'valid' or 'same'"
        )
    return 0, padding == "same"


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    precision: Precision = "full",
) -> Tensor:
    """As torch.nn.functional.conv1d. `precision` is as for `matmul`."""
    sizes, is_same = _split("conv1d", padding)
    return OPERATORS["conv1d"](
        input, weight, bias, stride, sizes, dilation, groups, is_same, precision
    )


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    precision: Precision = "full",
) -> Tensor:
    """As torch.nn.functional.conv2d. `precision` is as for `matmul`."""
    sizes, is_same = _split("conv2d", padding)
    return OPERATORS["conv2d"](
        input, weight, bias, stride, sizes, dilation, groups, is_same, precision
    )
