"""The tensors and numbers of any library."""

from numbers import Integral, Real
from typing import Any

Tensor = Any
"""A PyTorch tensor or a CuPy array; inside `fuse`, what stands for one."""


def is_array(value: object) -> bool:
    """NumPy's numbers have the method too, and so do their types, which serve as dtypes."""
    return hasattr(value, "__dlpack__") and not isinstance(value, type | Real)


def as_number(value: object) -> object:
    """Python's own number for one of NumPy's. Anything else is returned as it is."""
    if isinstance(value, bool | int | float):
        return value
    if isinstance(value, Integral):
        return int(value)
    return float(value) if isinstance(value, Real) else value


def dtype_name(dtype: Any) -> str:
    """The name of a PyTorch or NumPy type."""
    return dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")


def describe(value: Any) -> Any:
    """An argument as `results` takes it in native code, where a tensor is its type and layout."""
    if not is_array(value):
        return value
    if hasattr(value, "strides"):
        return value.dtype, value.shape, [stride // value.itemsize for stride in value.strides]
    return value.dtype, value.shape, value.stride()
