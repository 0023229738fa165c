"""The backward passes of the layers, in steps that autograd can follow, for higher derivatives."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tiletune import _functions as ops
from tiletune._torch.gradients import Shape, in_steps, left_gradient, right_gradient, sum_to_size


def by_pytorch(
    function: Callable[..., Tensor], grad_output: Tensor, *inputs: Any
) -> tuple[Any, ...]:
    """The gradients of the float tensors among `inputs`, and None for the others."""
    floats = [i for i, x in enumerate(inputs) if x is not None and x.is_floating_point()]

    def of_floats(*tensors: Tensor) -> Tensor:
        given = dict(zip(floats, tensors, strict=True))
        return function(*(given.get(i, x) for i, x in enumerate(inputs))).to(grad_output.dtype)

    pull_back = torch.func.vjp(of_floats, *(inputs[i] for i in floats))[1]
    gradients = dict(zip(floats, pull_back(grad_output), strict=True))
    return tuple(gradients.get(i) for i in range(len(inputs)))


def _wide(x: Any) -> Any:
    return x.float() if x is not None and x.is_floating_point() and x.dtype.itemsize < 4 else x


@in_steps("cross_entropy_backward")
def _(
    grad_output: Tensor,
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    label_smoothing: float,
) -> tuple[Any, ...]:
    def loss(x: Tensor, t: Tensor) -> Tensor:
        options = (_wide(weight), None, ignore_index, None, reduction, label_smoothing)
        return functional.cross_entropy(_wide(x), _wide(t), *options)

    return by_pytorch(loss, grad_output, input, target)


@in_steps("nll_loss_backward")
def _(
    grad_output: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    input_shape: Shape,
) -> Any:
    def loss(x: Tensor) -> Tensor:
        return functional.nll_loss(
            _wide(x), target, _wide(weight), None, ignore_index, None, reduction
        )

    return by_pytorch(loss, grad_output, grad_output.new_zeros(input_shape))[0]


@in_steps("linear_cross_entropy_backward")
def _(
    grad_output: Tensor,
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    linear_bias: Tensor | None,
    weight: Tensor | None,
    reduction: str,
    ignore_index: int | None,
    label_smoothing: float,
) -> tuple[Any, ...]:
    def loss(x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
        ignored = -100 if ignore_index is None else ignore_index
        options = (_wide(weight), None, ignored, None, reduction, label_smoothing)
        return functional.cross_entropy(
            _wide(functional.linear(x, w, bias)), _wide(target), *options
        )

    return by_pytorch(loss, grad_output, input, linear_weight, linear_bias)


@in_steps("index_select_backward")
def _(grad_output: Tensor, dim: int, index: Tensor, input_shape: Shape) -> Any:
    return ops.index_add(grad_output.new_zeros(input_shape), dim, index, grad_output)


@in_steps("index_add_backward")
def _(grad_output: Tensor, dim: int, index: Tensor, source_shape: Shape, alpha: float) -> Any:
    return (ops.index_select(grad_output, dim, index) * alpha).reshape(source_shape)


@in_steps("embedding_backward")
def _(
    grad_output: Tensor,
    input: Tensor,
    padding_idx: int | None,
    scale_grad_by_freq: bool,
    weight_shape: Shape,
) -> Any:
    def rows(weight: Tensor) -> Tensor:
        return functional.embedding(
            input, weight, padding_idx, scale_grad_by_freq=scale_grad_by_freq
        )

    return by_pytorch(rows, grad_output, grad_output.new_zeros(weight_shape))[0]


@in_steps("scatter_reduce_backward")
def _(
    grad_output: Tensor,
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor,
    reduce: str,
    include_self: bool,
) -> tuple[Any, ...]:
    def reduced(table: Tensor, values: Tensor) -> Tensor:
        return table.scatter_reduce(dim, index, values, reduce, include_self=include_self)

    return by_pytorch(reduced, grad_output, input, src)


def _turned(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    head, rest = x[..., : cos.shape[-1]], x[..., cos.shape[-1] :]
    if interleaved:
        crossed = torch.stack([-head[..., 1::2], head[..., ::2]], -1).flatten(-2)
    else:
        first, second = head.chunk(2, -1)
        crossed = torch.cat([-second, first], -1)
    return torch.cat([head * cos + crossed * sin, rest], -1)


@in_steps("rotary_backward")
def _(grad_output: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Any:
    return by_pytorch(lambda x: _turned(x, cos, sin, interleaved), grad_output, grad_output)[0]


@in_steps("rotary_angles_backward")
def _(grad_output: Tensor, x: Tensor, interleaved: bool, cos_shape: Shape) -> tuple[Any, ...]:
    zeros = x.new_zeros(cos_shape)
    return by_pytorch(lambda c, s: _turned(x, c, s, interleaved), grad_output, zeros, zeros)


@in_steps("linear_input_backward")
def _(grad_output: Tensor, weight: Tensor, input_shape: Shape) -> Tensor:
    return left_gradient(grad_output, weight.t(), input_shape, "full")


@in_steps("linear_weight_backward")
def _(grad_output: Tensor, input: Tensor, weight_shape: Shape) -> Tensor:
    return right_gradient(grad_output, input, weight_shape[::-1], "full").t()


@in_steps("linear_bias_backward")
def _(grad_output: Tensor, bias_shape: Shape) -> Tensor:
    return sum_to_size(grad_output, bias_shape)


@in_steps("addmm_input_backward")
def _(grad_output: Tensor, input_shape: Shape, beta: float) -> Tensor:
    return sum_to_size(grad_output, input_shape) * beta


@in_steps("addmm_mat1_backward")
def _(grad_output: Tensor, mat2: Tensor, mat1_shape: Shape, alpha: float) -> Tensor:
    return left_gradient(grad_output, mat2, mat1_shape, "full") * alpha


@in_steps("addmm_mat2_backward")
def _(grad_output: Tensor, mat1: Tensor, mat2_shape: Shape, alpha: float) -> Tensor:
    return right_gradient(grad_output, mat1, mat2_shape, "full") * alpha
