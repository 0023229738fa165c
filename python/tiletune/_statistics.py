"""The operators of order, spread and counts whose arguments choose among several forms."""

import builtins
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from tiletune import _functions
from tiletune._expression import Symbol, trace
from tiletune._load import native
from tiletune._operation import with_numpy_names
from tiletune._operator import OPERATORS
from tiletune._program import Program
from tiletune._values import Tensor, is_array

Dims = int | Sequence[int] | None

_NO_BIN = 2**62
# One pass finds both the greatest value and any that is negative.
_GREATEST_BIN = Program(
    trace(
        "bincount",
        1,
        lambda x: [
            x.trace.emit(
                "amax",
                _functions.where(x < 0, _NO_BIN, x.trace.emit("cast", x, value="int64")),
                value=1,
            )
        ],
    )
)


class ValuesAndIndices(NamedTuple):
    values: Tensor
    indices: Tensor


def _extreme(name: str, input: Tensor, dim: Any, keepdim: bool, other: Any, out: Any) -> Any:
    if other is not None or is_array(dim) or isinstance(dim, Symbol):
        pairwise = _functions.maximum if name == "max" else _functions.minimum
        return pairwise(input, dim if other is None else other, out=out)
    if dim is None:
        return (_functions.amax if name == "max" else _functions.amin)(input, out=out)
    return ValuesAndIndices(*OPERATORS[name](input, dim, keepdim, out=out))


@with_numpy_names
def max(
    input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Any = None, out: Any = None
) -> Any:
    """As torch.max: of all elements, along a dimension with indices, or of two tensors."""
    return _extreme("max", input, dim, keepdim, other, out)


@with_numpy_names
def min(
    input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Any = None, out: Any = None
) -> Any:
    """As torch.min: of all elements, along a dimension with indices, or of two tensors."""
    return _extreme("min", input, dim, keepdim, other, out)


@with_numpy_names
def median(input: Tensor, dim: int | None = None, keepdim: bool = False, *, out: Any = None) -> Any:
    """As torch.median. Of an even count it is the lower of the middle two, and NaN wins."""
    if dim is None:
        return OPERATORS["median_of_all"](input, None, out=out)
    return ValuesAndIndices(*OPERATORS["median"](input, dim, keepdim, out=out))


@with_numpy_names
def quantile(
    input: Tensor,
    q: float | Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: Literal["linear", "lower", "higher", "midpoint", "nearest"] = "linear",
    out: Tensor | None = None,
) -> Tensor:
    """As torch.quantile, for lines of any length."""
    given = (q, 0.0) if is_array(q) else (None, q)
    return OPERATORS["quantile"](input, *given, dim, keepdim, interpolation, out=out)


def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """As torch.bincount. The result's size depends on the data, so it waits for the GPU."""
    bins = 0
    if is_array(input) and input.ndim == 1 and len(input) > 0 and "int" in str(input.dtype):
        bins = 1 + _GREATEST_BIN(input).item()
    if bins > _NO_BIN:
        raise native.Error("bincount: input holds a value that is negative, or far too large")
    size = builtins.max(bins, minlength) if minlength >= 0 else minlength
    return OPERATORS["bincount"](input, weights, size)


def _spread(
    name: str,
    input: Tensor,
    dim: Dims,
    unbiased: bool | None,
    keepdim: bool,
    correction: float | None,
    out: Tensor | None,
) -> Tensor:
    if isinstance(dim, bool):  # As in var(x, False).
        dim, unbiased = None, dim
    if unbiased is not None and correction is not None:
        raise native.Error(f"{name}: it is given both unbiased and correction")
    correction = correction if unbiased is None else int(unbiased)
    return OPERATORS[name](input, dim, correction, keepdim, out=out)


@with_numpy_names
def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """As torch.var."""
    if isinstance(input, Symbol):
        return input.var(dim, unbiased is not False, keepdim, correction=correction)
    return _spread("var", input, dim, unbiased, keepdim, correction, out)


@with_numpy_names
def std(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """As torch.std."""
    if isinstance(input, Symbol):
        return input.std(dim, unbiased is not False, keepdim, correction=correction)
    return _spread("std", input, dim, unbiased, keepdim, correction, out)
