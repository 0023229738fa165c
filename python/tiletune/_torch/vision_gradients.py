"""The backward passes of vision layers and of copies, in steps, for higher derivatives."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tiletune import _functions as ops
from tiletune._torch.gradients import Shape, in_steps
from tiletune._torch.layer_gradients import by_pytorch


def _of_linear(
    function: Callable[[Tensor], Tensor], grad_output: Tensor, input_shape: Shape
) -> Any:
    """A linear function's gradient does not depend on its input."""
    return by_pytorch(function, grad_output, grad_output.new_zeros(input_shape))[0]


def _register_pools(dims: int) -> None:
    def theirs(family: str) -> Any:
        return getattr(functional, f"{family}_pool{dims}d")

    @in_steps(*(f"{kind}max_pool{dims}d_backward" for kind in ("", "adaptive_", "fractional_")))
    def _(grad_output: Tensor, indices: Tensor, input_shape: Shape) -> Any:
        planes = grad_output.new_zeros([*input_shape[:-dims], math.prod(input_shape[-dims:])])
        places = indices.flatten(-dims).long()
        return ops.scatter_add(planes, -1, places, grad_output.flatten(-dims)).reshape(input_shape)

    @in_steps(f"avg_pool{dims}d_backward")
    def _(
        grad_output: Tensor,
        kernel_size: Any,
        stride: Any,
        padding: Any,
        ceil_mode: bool,
        count_include_pad: bool,
        divisor_override: int | None,
        input_shape: Shape,
    ) -> Any:
        options = [kernel_size, stride or kernel_size, padding, ceil_mode, count_include_pad]
        options += [] if divisor_override is None else [divisor_override]
        return _of_linear(lambda x: theirs("avg")(x, *options), grad_output, input_shape)

    @in_steps(f"adaptive_avg_pool{dims}d_backward")
    def _(grad_output: Tensor, input_shape: Shape) -> Any:
        sides = grad_output.shape[-dims:]
        return _of_linear(lambda x: theirs("adaptive_avg")(x, sides), grad_output, input_shape)

    @in_steps(f"lp_pool{dims}d_backward")
    def _(
        grad_output: Tensor,
        input: Tensor,
        norm_type: float,
        kernel_size: Any,
        stride: Any,
        ceil_mode: bool,
    ) -> Any:
        if isinstance(kernel_size, list | tuple) and len(kernel_size) == 1:
            (kernel_size,) = kernel_size  # PyTorch's does not repeat a list of one.
        options = norm_type, kernel_size, stride or None, ceil_mode
        return by_pytorch(lambda x: theirs("lp")(x, *options), grad_output, input)[0]


for _dims in (1, 2, 3):
    _register_pools(_dims)


def _norm_gradients(
    normalise: Callable[[Tensor], Tensor], grad_output: Tensor, input: Tensor, weight: Tensor | None
) -> Any:
    """`normalise` is the norm without its weight and bias."""
    sides = [1] * (input.ndim - 2)

    def whole(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
        return normalise(x.to(ones.dtype)) * w.view(-1, *sides) + bias.view(-1, *sides)

    ones = input.new_ones(input.shape[1], dtype=torch.promote_types(input.dtype, torch.float32))
    return by_pytorch(whole, grad_output, input, ones if weight is None else weight, ones)


def _register_norm(name: str) -> None:
    @in_steps(f"{name}_backward")
    def _(
        grad_output: Tensor,
        input: Tensor,
        weight: Tensor | None,
        mean: Tensor,
        rstd: Tensor,
        training: bool,
        eps: float,
    ) -> Any:
        def normalise(x: Tensor) -> Any:
            if training:
                return getattr(functional, name)(x, None, None, None, None, True, 0.0, eps)
            sides = (..., *[None] * (x.ndim - 2))
            return (x - mean.detach()[sides]) * rstd.detach()[sides]

        return _norm_gradients(normalise, grad_output, input, weight)


_register_norm("batch_norm")
_register_norm("instance_norm")


@in_steps("group_norm_backward")
def _(
    grad_output: Tensor, input: Tensor, num_groups: int, weight: Tensor | None, eps: float
) -> Any:
    return _norm_gradients(
        partial(functional.group_norm, num_groups=num_groups, eps=eps), grad_output, input, weight
    )


@in_steps("convolution_backward")
def _(
    grad_output: Tensor,
    input: Tensor,
    weight: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    same_padding: bool,
) -> Any:
    convolve = functional.conv1d if weight.ndim == 3 else functional.conv2d
    options = stride, "same" if same_padding else padding, dilation, groups
    return by_pytorch(
        lambda x, w, bias: convolve(x, w, bias, *options),
        grad_output,
        input,
        weight,
        weight.new_zeros(len(weight)),
    )


@in_steps("diag_backward")
def _(grad_output: Tensor, diagonal: int, input_shape: Shape) -> Any:
    return _of_linear(lambda x: x.diag(diagonal), grad_output, input_shape)


@in_steps("rot90_backward")
def _(grad_output: Tensor, k: int, dims: Any) -> Any:
    return ops.rot90(grad_output, -k, dims)


@in_steps("roll_backward")
def _(grad_output: Tensor, shifts: Any, dims: Any) -> Any:
    return ops.roll(
        grad_output, [-one for one in shifts] if isinstance(shifts, list | tuple) else -shifts, dims
    )


@in_steps("select_copy_backward")
def _(grad_output: Tensor, dim: int, index: int, input_shape: Shape) -> Any:
    return _of_linear(lambda x: x.select(dim, index), grad_output, input_shape)
