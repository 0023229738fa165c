"""The gradients that are not left to a backward record in C++.

As in such a record, a function's parameters name what it needs of the forward call.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from tiletune import _functions as ops
from tiletune._joining import MOST_JOINED
from tiletune._matmul import matmul
from tiletune._torch.shapes import is_surely

Function = TypeVar("Function", bound=Callable[..., Any])
Shape = Sequence[int]
Dims = int | Sequence[int] | None


class Formula(NamedTuple):
    function: Callable[..., Any]
    parameters: list[str]


VIEWS: dict[tuple[str, str], Formula] = {}
"""By operator and argument, the gradients that need no kernel."""
IN_STEPS: dict[str, Formula] = {}
"""By backward record, its results in steps that autograd can follow, for a higher derivative."""


def _registering(table: dict[Any, Formula], *keys: Any) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        formula = Formula(function, list(inspect.signature(function).parameters))
        table.update(dict.fromkeys(keys, formula))
        return function

    return register


def view_gradient(operator: str, argument: str) -> Callable[[Function], Function]:
    return _registering(VIEWS, (operator, argument))


def in_steps(*records: str) -> Callable[[Function], Function]:
    return _registering(IN_STEPS, *records)


def sum_to_size(gradient: Tensor, shape: Shape) -> Tensor:
    """The gradient of a broadcast."""
    if type(gradient) is Tensor and gradient.shape == shape:
        return gradient  # Not a view of it, which autograd would adopt as a leaf's gradient.
    extra = gradient.ndim - len(shape)
    sizes = enumerate(zip(shape, gradient.shape[extra:], strict=True), extra)
    dims = [dim for dim, (size, full) in sizes if is_surely(size == 1) and not is_surely(full == 1)]
    if not extra and not dims:
        return gradient
    summed: Tensor = ops.sum(gradient, [*range(extra), *dims], True, dtype=gradient.dtype)
    return summed.reshape(shape)


def _reduced(dim: Dims, rank: int) -> list[int]:
    """The reduced dimensions, in order."""
    dims = [] if dim is None else dim if isinstance(dim, Sequence) else [dim]
    return sorted(int(one) % rank for one in dims) if dims and rank else list(range(rank))


def _with_kept_dims(result: Tensor, dim: Dims, rank: int) -> Tensor:
    for one in _reduced(dim, rank) if 0 < result.ndim < rank else ():
        result = result.unsqueeze(one)
    return result


@view_gradient("sum", "input")
def _spread(grad_output: Tensor, dim: Dims, input_shape: Shape, input_dtype: torch.dtype) -> Tensor:
    if grad_output.dtype != input_dtype:
        grad_output = grad_output.to(input_dtype)
    return _with_kept_dims(grad_output, dim, len(input_shape)).expand(input_shape)


def _part_of_cat(number: int, grad_output: Tensor, dim: int, *shapes: Shape) -> Tensor:
    """`shapes` are those of the inputs up to this one. An empty vector goes with any tensors."""
    if len(shapes[number]) != grad_output.ndim or grad_output.shape == (0,):
        return grad_output.new_zeros(shapes[number])
    start = sum(shape[dim] for shape in shapes[:number] if len(shape) == grad_output.ndim)
    return grad_output.narrow(dim, start, shapes[number][dim])


def _part_of_stack(number: int, grad_output: Tensor, dim: int) -> Tensor:
    return grad_output.select(dim, number)


for _number in range(MOST_JOINED):
    _shapes = [f"x{earlier}_shape" for earlier in range(_number + 1)]
    VIEWS["cat", f"x{_number}"] = Formula(
        partial(_part_of_cat, _number), ["grad_output", "dim", *_shapes]
    )
    VIEWS["stack", f"x{_number}"] = Formula(
        partial(_part_of_stack, _number), ["grad_output", "dim"]
    )


@view_gradient("index_add", "input")
@view_gradient("scatter_add", "input")
def _(grad_output: Tensor) -> Tensor:
    return grad_output


@in_steps("mean_backward")
def _(grad_output: Tensor, dim: Dims, input_shape: Shape, input_dtype: torch.dtype) -> Tensor:
    count = math.prod(input_shape[one] for one in _reduced(dim, len(input_shape)))
    return _spread(grad_output / count, dim, input_shape, input_dtype)


@in_steps("extreme_backward")
def _(grad_output: Tensor, input: Tensor, output: Tensor, dim: Dims) -> Tensor:
    wins = input == _with_kept_dims(output, dim, input.ndim)
    ties = wins.sum(_reduced(dim, input.ndim), keepdim=True)
    return _with_kept_dims(grad_output, dim, input.ndim) / ties * wins


@in_steps("logsumexp_backward")
def _(grad_output: Tensor, input: Tensor, output: Tensor, dim: Dims) -> Tensor:
    slope = (input - _with_kept_dims(output, dim, input.ndim)).exp()
    return _with_kept_dims(grad_output, dim, input.ndim) * slope


@in_steps("cumsum_backward")
def _(grad_output: Tensor, dim: int) -> Any:
    return ops.cumsum(grad_output.flip(dim), dim).flip(dim)


def _softmax_dim(dim: int | None, output: Tensor) -> int:
    return (0 if output.ndim in (0, 1, 3) else 1) if dim is None else dim


@in_steps("softmax_backward")
def _(grad_output: Tensor, output: Tensor, dim: int | None) -> Tensor:
    total = (grad_output * output).sum(_softmax_dim(dim, output), keepdim=True)
    return output * (grad_output - total)


@in_steps("log_softmax_backward")
def _(grad_output: Tensor, output: Tensor, dim: int | None) -> Tensor:
    return grad_output - output.exp() * grad_output.sum(_softmax_dim(dim, output), keepdim=True)


def _norm_gradients(
    grad: Tensor, x: Tensor, shape: int | Shape, weight: Tensor | None, eps: float, centres: bool
) -> tuple[Tensor, Tensor, Tensor]:
    sizes = list(shape) if isinstance(shape, Sequence) else [shape]

    def mean(values: Tensor) -> Tensor:
        return values.mean(list(range(-len(sizes), 0)), keepdim=True)

    def centred(values: Tensor) -> Tensor:
        return values - mean(values) if centres else values

    if x.dtype.itemsize < 4:
        grad, x = grad.float(), x.float()
    rstd = (mean(centred(x) ** 2) + eps).rsqrt()
    normal = centred(x) * rstd
    scaled = grad if weight is None else grad * weight
    slope = rstd * (centred(scaled) - normal * mean(scaled * normal))
    return slope, (grad * normal).sum_to_size(sizes), grad[None].sum_to_size(sizes)


@in_steps("layer_norm_backward")
def _(
    grad_output: Tensor, input: Tensor, normalized_shape: Shape, weight: Tensor | None, eps: float
) -> tuple[Tensor, ...]:
    return _norm_gradients(grad_output, input, normalized_shape, weight, eps, centres=True)


@in_steps("rms_norm_backward")
def _(
    grad_output: Tensor,
    input: Tensor,
    normalized_shape: Shape,
    weight: Tensor | None,
    eps: float | None,
) -> tuple[Tensor, ...]:
    if eps is None:
        eps = torch.finfo(torch.promote_types(input.dtype, torch.float32)).eps
    return _norm_gradients(grad_output, input, normalized_shape, weight, eps, centres=False)[:2]


@in_steps("gather_backward")
def _scatter(grad_output: Tensor, dim: int, index: Tensor, input_shape: Shape) -> Any:
    return ops.scatter_add(grad_output.new_zeros(input_shape), dim, index, grad_output)


@in_steps("sort_backward")
def _(grad_values: Tensor, dim: int | None, indices: Tensor, input_shape: Shape) -> Any:
    return _scatter(grad_values, -1 if dim is None else dim, indices, input_shape)


@in_steps("scatter_add_backward")
def _(grad_output: Tensor, dim: int, index: Tensor, src_shape: Shape) -> Tensor:
    if index.numel() == 0:
        return grad_output.new_zeros(src_shape)
    picked = torch.atleast_1d(ops.gather(grad_output, dim, index))
    room = [whole - size for whole, size in zip(src_shape or [1], picked.shape, strict=True)]
    padding = [width for after in reversed(room) for width in (0, after)]
    return torch.nn.functional.pad(picked, padding).reshape(src_shape)


@in_steps("msort_backward")
def _(grad_values: Tensor, indices: Tensor, input_shape: Shape) -> Any:
    return _scatter(grad_values, 0, indices, input_shape)


@in_steps("choice_backward")
def _(grad_values: Tensor, dim: int, indices: Tensor, input_shape: Shape) -> Any:
    grad, index = (_with_kept_dims(x, dim, len(input_shape)) for x in (grad_values, indices))
    if grad.ndim < len(input_shape):
        grad, index = grad[None], index[None]
    return _scatter(grad, dim, index, input_shape)


@in_steps("var_backward")
def _spread_gradient(
    grad_output: Tensor, input: Tensor, dim: Dims, correction: float | None
) -> Tensor:
    dims = _reduced(dim, input.ndim)
    freedom = math.prod(input.shape[one] for one in dims) - (
        1 if correction is None else correction
    )
    centred = input - input.mean(dims, keepdim=True)
    return _with_kept_dims(grad_output, dim, input.ndim) * centred * 2 / max(freedom, 0)


@in_steps("std_backward")
def _(
    grad_output: Tensor, input: Tensor, output: Tensor, dim: Dims, correction: float | None
) -> Tensor:
    return _spread_gradient(
        (grad_output / (2 * output)).masked_fill(output == 0, 0), input, dim, correction
    )


def _as_matrices(grad_output: Tensor, input_rank: int, other_rank: int) -> Tensor:
    grad = grad_output.unsqueeze(-1) if other_rank == 1 else grad_output
    return grad.unsqueeze(-2) if input_rank == 1 else grad


@in_steps("matmul_input_backward")
def left_gradient(grad_output: Tensor, other: Tensor, input_shape: Shape, precision: str) -> Tensor:
    grad = _as_matrices(grad_output, len(input_shape), other.ndim)
    right = other[None] if other.ndim == 1 else other.mT
    return sum_to_size(matmul(grad, right, precision=precision), input_shape)


@in_steps("matmul_other_backward")
def right_gradient(
    grad_output: Tensor, input: Tensor, other_shape: Shape, precision: str
) -> Tensor:
    grad = _as_matrices(grad_output, input.ndim, len(other_shape))
    each = matmul(input[:, None] if input.ndim == 1 else input.mT, grad, precision=precision)
    return sum_to_size(each.squeeze(-1) if len(other_shape) == 1 else each, other_shape)
