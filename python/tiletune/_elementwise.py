"""The elementwise functions whose arguments choose among several operators, and the conversions."""

from typing import Any, Literal

from tiletune._expression import Expression, Symbol
from tiletune._load import is_compiling, native
from tiletune._operation import entry, is_torch
from tiletune._program import ELEMENTWISE, Program
from tiletune._values import Tensor, dtype_name

Operand = Tensor | float

_DIVISIONS = {
    (None, "high"): ELEMENTWISE["div"],
    (None, "fast"): ELEMENTWISE["div_fast"],
    ("trunc", "high"): ELEMENTWISE["div_trunc"],
    ("floor", "high"): ELEMENTWISE["div_floor"],
}
_CASTS = {
    name: Program(Expression.single("cast", 1, name), ["input"])
    for name in (
        *("bool", "bfloat16", "float16", "float32", "float64", "float8_e4m3fn", "float8_e5m2"),
        *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    )
}


@entry(ELEMENTWISE["add"])
def add(input: Operand, other: Operand, *, alpha: float = 1, out: Tensor | None = None) -> Tensor:
    """As torch.add."""
    if type(alpha) is int and alpha == 1:
        return ELEMENTWISE["add"](input, other, out=out)
    return ELEMENTWISE["add_scaled"](input, other, alpha, out=out)


@entry(ELEMENTWISE["sub"])
def sub(input: Operand, other: Operand, *, alpha: float = 1, out: Tensor | None = None) -> Tensor:
    """As torch.sub."""
    if type(alpha) is int and alpha == 1:
        return ELEMENTWISE["sub"](input, other, out=out)
    return ELEMENTWISE["sub_scaled"](input, other, alpha, out=out)


@entry(ELEMENTWISE["div"])
def div(
    input: Operand,
    other: Operand,
    *,
    rounding_mode: Literal["trunc", "floor"] | None = None,
    precision: Literal["high", "fast"] = "high",
    out: Tensor | None = None,
) -> Tensor:
    """As torch.div, but correctly rounded also where `other` is a number.

    With precision="fast", float32 is within 2.5 units in the last place while |other| is between
    2^-126 and 2^126. The rounding modes are always exact.
    """
    program = _DIVISIONS.get(
        (rounding_mode, "high" if rounding_mode and precision == "fast" else precision)
    )
    if program is None:
        raise native.Error(
            f"div: rounding_mode is {rounding_mode!r} and precision {precision!r}; "
            "they must be None, 'trunc' or 'floor', and 'high' or 'fast'"
        )
    return program(input, other, out=out)


@entry(ELEMENTWISE["gelu"])
def gelu(
    input: Tensor, approximate: Literal["none", "tanh"] = "none", *, out: Tensor | None = None
) -> Tensor:
    """As torch.nn.functional.gelu."""
    if approximate not in ("none", "tanh"):
        raise native.Error(f"gelu: approximate is {approximate!r}, and must be 'none' or 'tanh'")
    return ELEMENTWISE["gelu" if approximate == "none" else "gelu_tanh"](input, out=out)


@entry(ELEMENTWISE["round"])
def round(input: Tensor, *, decimals: int = 0, out: Tensor | None = None) -> Tensor:
    """As torch.round. Halves go to the even side."""
    if decimals == 0:
        return ELEMENTWISE["round"](input, out=out)
    if not isinstance(input, Symbol) and "float" not in str(getattr(input, "dtype", "")):
        raise native.Error("round: decimals is not 0, so input must be a tensor of floats")
    power = 10.0 ** min(abs(decimals), 308)
    return ELEMENTWISE["round_to"](input, power if decimals > 0 else -power, out=out)


@entry(ELEMENTWISE["clamp"])
def clamp(
    input: Tensor,
    min: Operand | None = None,
    max: Operand | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """As torch.clamp."""
    if min is None and max is None:
        raise native.Error("clamp: it needs min or max")
    if max is None:
        return ELEMENTWISE["clamp_min"](input, min, out=out)
    if min is None:
        return ELEMENTWISE["clamp_max"](input, max, out=out)
    return ELEMENTWISE["clamp"](input, min, max, out=out)


@entry(ELEMENTWISE["masked_add"])
def masked_add(x: Operand, y: Operand, mask: Tensor, *, out: Tensor | None = None) -> Tensor:
    """where(mask, x + y, x): where the mask is false, y may be anything, even NaN."""
    return ELEMENTWISE["masked_add"](x, y, mask, out=out)


def _cast_to(dtype: Any) -> Program:
    if (program := _CASTS.get(dtype_name(dtype))) is None:
        raise native.Error(f"to: the type {dtype} is not supported")
    return program


def to(input: Tensor, dtype: Any) -> Tensor:
    """As input.to(dtype, copy=True)."""
    if isinstance(input, Symbol):
        return input.to(dtype)
    return _cast_to(dtype).call((input,))


def copy_(target: Tensor, source: Tensor) -> Tensor:
    """As target.copy_(source), on one device: it converts and broadcasts."""
    if is_torch([target]) and is_torch([source]):
        if target.device != source.device and not (source.ndim == 0 and source.is_cpu):
            raise native.Error(
                f"copy_: the tensors are on different devices, {target.device} and {source.device}"
            )
        if is_compiling() or target.requires_grad or source.requires_grad:
            return target.copy_(to(source, target.dtype))
        source = source.expand_as(target)
    return _cast_to(target.dtype).call((source,), target)
