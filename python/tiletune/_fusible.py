"""What the functions and methods of PyTorch, and our operators along rows, do inside `fuse`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from tiletune import _elementwise, _functions
from tiletune._channel_norms import Norm
from tiletune._expression import CHANNEL_NORM, FUSIBLE, Symbol, TypeOf
from tiletune._matmul import matmul
from tiletune._operation import with_numpy_names
from tiletune._program import ELEMENTWISE
from tiletune._values import dtype_name


def _like(value: Any, other: Symbol) -> Symbol:
    return other.trace.emit("cast_like", value, other)


def _to(input: Symbol, dtype: Any = None, **others: Any) -> Symbol:
    if others:
        input.trace.refuse(f"inside fuse, to takes only a dtype, and not {', '.join(others)}")
    if isinstance(dtype, Symbol | TypeOf):
        return _like(input, dtype if isinstance(dtype, Symbol) else dtype.owner)
    return input if dtype is None else input.trace.emit("cast", input, value=dtype_name(dtype))


def _row_dims(op: str, input: Symbol, dim: Any) -> int:
    dims = list(dim) if isinstance(dim, Sequence) else [dim]
    if not dims or set(dims) != set(range(-len(dims), 0)):
        input.trace.refuse(
            f"{op} has dim={dim}, and can be fused only along the last dimensions, counted from "
            "the end, as in dim=-1 or dim=(-2, -1)"
        )
    return len(dims)


def _reduced(op: str, input: Symbol, dim: Any, keepdim: bool, *more: Any) -> Symbol:
    dims = _row_dims(op, input, dim)
    kept = input.trace.emit(op, input, *more, value=dims)
    return kept if keepdim else input.trace.emit("drop_dims", kept, value=dims)


def _reduce(
    op: str, input: Symbol, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Symbol:
    return _reduced(op, _to(input, dtype), dim, keepdim)


def _var(
    input: Symbol,
    dim: Any = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Symbol:
    return _reduced("var", input, dim, keepdim, int(unbiased) if correction is None else correction)


def _std(*args: Any, **kwargs: Any) -> Any:
    """A constant row gets a gradient of 0, as in PyTorch, though the root's slope is infinite."""
    variance, where = _var(*args, **kwargs), _functions.where
    return where(variance == 0, 0, _functions.sqrt(where(variance == 0, 1, variance)))


def _softmax(
    op: str, input: Symbol, dim: Any = None, dtype: Any = None, _stacklevel: int = 0
) -> Symbol:
    return input.trace.emit(op, _to(input, dtype), value=_row_dims(op, input, dim))


def _with_sizes(input: Symbol, normalized_shape: Any) -> tuple[Symbol, int]:
    """The input, which is then checked to end in those sizes, and how many they are."""
    sizes = list(
        [normalized_shape] if isinstance(normalized_shape, int | Symbol) else normalized_shape
    )
    for size in reversed(sizes):
        if not isinstance(size, Symbol):
            input = input.trace.emit("expect_size", input, value=int(size))
    return input, len(sizes)


def _layer_norm(
    input: Symbol,
    normalized_shape: Any,
    weight: Symbol | None = None,
    bias: Symbol | None = None,
    eps: Any = 1e-5,
    cudnn_enable: bool = True,
) -> Symbol:
    x, dims = _with_sizes(input, normalized_shape)
    affine = 1 if weight is None else weight, -0.0 if bias is None else bias
    return x.trace.emit("layer_norm", x, *affine, eps, value=dims)


def _rms_norm(
    input: Symbol, normalized_shape: Any, weight: Symbol | None = None, eps: Any = None
) -> Symbol:
    x, dims = _with_sizes(input, normalized_shape)
    eps = x.trace.emit("default_epsilon", x) if eps is None else eps
    return x.trace.emit("rms_norm", x, 1 if weight is None else weight, eps, value=dims)


def _channel_norm(norm: Norm, input: Symbol, *parameters: Any) -> Symbol:
    tracing = input.trace
    if any(isinstance(option, Symbol) for option in norm):
        tracing.refuse(f"the options of {norm.name} must be constants")
    places = [place for place, one in enumerate(parameters) if one is not None]
    return tracing.emit(CHANNEL_NORM, input, *(parameters[i] for i in places), value=[norm, places])


def _batch_norm(
    input: Symbol,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Symbol:
    return _channel_norm(
        Norm("batch_norm", None, training, momentum, eps),
        input,
        weight,
        bias,
        running_mean,
        running_var,
    )


def _instance_norm(
    input: Symbol,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Symbol:
    return _channel_norm(
        Norm("instance_norm", None, use_input_stats, momentum, eps),
        input,
        weight,
        bias,
        running_mean,
        running_var,
    )


def _group_norm(
    input: Symbol, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Symbol:
    return _channel_norm(
        Norm("group_norm", num_groups, True, 0.0, eps), input, weight, bias, None, None
    )


def _dropout(
    op: str,
    by_default: bool,
    input: Symbol,
    p: Any = 0.5,
    training: Any = None,
    inplace: bool = False,
) -> Symbol:
    if inplace:
        input.trace.refuse(f"{op} cannot work in place inside fuse")
    if isinstance(training, Symbol):
        return input.trace.draw(op, input, training * p)
    is_on = by_default if training is None else bool(training)
    return input.trace.draw(op, input, p) if is_on and (isinstance(p, Symbol) or p != 0) else input


def fill_in() -> None:
    where = _functions.where
    FUSIBLE.update(
        {name: getattr(_functions, name) for name in _functions.__all__ if name in ELEMENTWISE}
        | {
            name: getattr(_elementwise, name)
            for name in ("add", "sub", "div", "gelu", "round", "clamp")
        }
        | {op: partial(with_numpy_names(_reduce), op) for op in ("sum", "mean", "amax", "amin")}
        | {op: partial(_softmax, op) for op in ("softmax", "log_softmax")}
        | {
            "var": with_numpy_names(_var),
            "std": with_numpy_names(_std),
            "layer_norm": _layer_norm,
            "rms_norm": _rms_norm,
            "batch_norm": _batch_norm,
            "instance_norm": _instance_norm,
            "group_norm": _group_norm,
            "dropout": partial(_dropout, "dropout", True),
            "alpha_dropout": partial(_dropout, "alpha_dropout", False),
            "matmul": matmul,
            "clamp_min": ELEMENTWISE["clamp_min"],
            "clamp_max": ELEMENTWISE["clamp_max"],
            "_threshold": _functions.threshold,
            "clip": _elementwise.clamp,
            "square": lambda input: input * input,
            "masked_fill": lambda input, mask, value: where(mask, _like(value, input), input),
            "to": _to,
            "type_as": _to,
            "float": partial(_to, dtype="float32"),
            "double": partial(_to, dtype="float64"),
            "half": partial(_to, dtype="float16"),
            "bfloat16": partial(_to, dtype="bfloat16"),
            "detach": lambda input: input.trace.emit("detach", input),
            "Tensor.size": lambda input, dim=None: input.shape if dim is None else input.shape[dim],
            "Tensor.where": lambda input, condition, other: where(condition, input, other),
        }
    )
