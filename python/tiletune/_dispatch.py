"""Sends a call the quickest way that is right for its arguments."""

from collections.abc import Sequence
from typing import Any

from tiletune import _foreign
from tiletune._load import HAS_TORCH, is_compiling, native
from tiletune._program import Program, Symbol, as_number

if HAS_TORCH:
    from tiletune import _torch

Tensor = Any
"""A PyTorch tensor or a CuPy array; inside `fuse`, what stands for one."""


def is_torch(operands: Sequence[Any]) -> bool:
    return HAS_TORCH and _torch.has_tensor(operands)


def with_python_numbers(operands: Sequence[Any]) -> Sequence[Any]:
    return operands if is_compiling() else [as_number(operand) for operand in operands]


def run(program: Program, out: Any, operands: tuple[Any, ...]) -> Any:
    """The program's result, or a tuple of them if it has several."""
    if not is_compiling() and (result := program.run(out, operands)) is not None:
        return result

    if any(isinstance(operand, Symbol) for operand in operands):
        if out is not None:
            raise native.Error(f"{program.name}: out= cannot be used inside fuse")
        results = program.inline(operands)
    elif is_torch([*operands, out]):
        results = _torch.run_program(program, with_python_numbers(operands), out)
    else:
        results = _foreign.run_program(program, with_python_numbers(operands), out)
    return results[0] if len(results) == 1 else tuple(results)
