"""The pools that may return indices, or whose output's sides may be None."""

from collections.abc import Sequence
from typing import Any

from tiletune._operator import OPERATORS, Operator
from tiletune._values import Tensor, is_array

Sizes = int | Sequence[int]
Sides = int | Sequence[int | None]

_WITH_INDICES = {
    name: Operator(operator.record, [True, True])
    for name, operator in OPERATORS.items()
    if name.removeprefix("adaptive_")[:-2] == "max_pool"
}


def _maxima(name: str, *arguments: Any) -> Any:
    """The last argument says whether to return the indices too."""
    return (_WITH_INDICES if arguments[-1] else OPERATORS)[name].call(arguments)


def _sides(input: Tensor, output_size: Sides) -> Any:
    """None keeps a side as it is."""
    if (
        not isinstance(output_size, Sequence)
        or not is_array(input)
        or len(output_size) > input.ndim
    ):
        return output_size
    return [
        input.shape[dim] if side is None else side
        for dim, side in enumerate(output_size, -len(output_size))
    ]


def max_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """As torch.nn.functional.max_pool1d."""
    return _maxima(
        "max_pool1d", input, kernel_size, stride, padding, dilation, ceil_mode, return_indices
    )


def adaptive_max_pool1d(input: Tensor, output_size: Sides, return_indices: bool = False) -> Any:
    """As torch.nn.functional.adaptive_max_pool1d."""
    return _maxima("adaptive_max_pool1d", input, _sides(input, output_size), return_indices)


def adaptive_avg_pool1d(input: Tensor, output_size: Sides) -> Tensor:
    """As torch.nn.functional.adaptive_avg_pool1d."""
    return OPERATORS["adaptive_avg_pool1d"](input, _sides(input, output_size))


def max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """As torch.nn.functional.max_pool2d."""
    return _maxima(
        "max_pool2d", input, kernel_size, stride, padding, dilation, ceil_mode, return_indices
    )


def adaptive_max_pool2d(input: Tensor, output_size: Sides, return_indices: bool = False) -> Any:
    """As torch.nn.functional.adaptive_max_pool2d."""
    return _maxima("adaptive_max_pool2d", input, _sides(input, output_size), return_indices)


def adaptive_avg_pool2d(input: Tensor, output_size: Sides) -> Tensor:
    """As torch.nn.functional.adaptive_avg_pool2d."""
    return OPERATORS["adaptive_avg_pool2d"](input, _sides(input, output_size))


def max_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """As torch.nn.functional.max_pool3d."""
    return _maxima(
        "max_pool3d", input, kernel_size, stride, padding, dilation, ceil_mode, return_indices
    )


def adaptive_max_pool3d(input: Tensor, output_size: Sides, return_indices: bool = False) -> Any:
    """As torch.nn.functional.adaptive_max_pool3d."""
    return _maxima("adaptive_max_pool3d", input, _sides(input, output_size), return_indices)


def adaptive_avg_pool3d(input: Tensor, output_size: Sides) -> Tensor:
    """As torch.nn.functional.adaptive_avg_pool3d."""
    return OPERATORS["adaptive_avg_pool3d"](input, _sides(input, output_size))
