"""Results for torch.compile's symbolic sizes, from the one rule in C++ that knows only numbers.

The rule is asked twice, with other large numbers standing in for the symbols each time. A size of a
result that follows a stand-in is that symbol, and one that stays the same is a constant. If the
rule needs two symbols to be equal, or computes with one, guards first make them equal or constant.
"""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any

import torch
from torch import SymInt, Tensor

from tiletune._load import native
from tiletune._tensors import CarriedFloat
from tiletune._values import describe

Layout = tuple[str, list[Any], list[int]]
"""A type's name, sizes and strides."""

_STAND_INS: dict[type, Any] = {torch.SymBool: True, torch.SymFloat: 1.0, CarriedFloat: 1.0}


def is_surely(condition: Any) -> bool:
    """False also for a condition on sizes that depend on data, which torch.compile cannot know."""
    if isinstance(condition, bool):
        return condition
    from torch.fx.experimental.symbolic_shapes import guard_or_false  # Importing it takes a second.

    return guard_or_false(condition)


def empty_results(
    operation: native.Operation, arguments: Sequence[Any], device: torch.device
) -> list[Tensor]:
    arguments = [_STAND_INS.get(type(argument), argument) for argument in arguments]
    sizes = [size for argument in arguments for size in _integers_of(argument)]
    strides = [stride for x in arguments if isinstance(x, Tensor) for stride in x.stride()]
    if not any(isinstance(value, SymInt) for value in sizes + strides):
        return [
            torch.empty_strided(shape, strides, dtype=getattr(torch, dtype), device=device)
            for dtype, shape, strides in operation.results(tuple(map(describe, arguments)))
        ]
    for add_guards in (lambda sizes: None, _equate):
        add_guards(sizes)
        try:
            return [_empty(*layout, device) for layout in _layouts(operation, arguments, sizes)]
        except (native.Error, KeyError):
            continue
    described = tuple(_with_numbers(argument, int) for argument in arguments)
    return [_empty(*layout, device) for layout in operation.results(described)]


def _integers_of(argument: Any) -> Sequence[Any]:
    if isinstance(argument, Tensor):
        return argument.shape
    values = argument if isinstance(argument, (list, tuple)) else [argument]
    return [value for value in values if isinstance(value, (int, SymInt))]


def _formula(size: Any) -> Any:
    """An integer, or a SymPy expression. Guards that were added meanwhile have simplified it."""
    expression = size.node.expr if isinstance(size, SymInt) else size
    return int(expression) if getattr(expression, "is_Integer", False) else expression


def _equate(sizes: Sequence[Any]) -> None:
    """Guards that the sizes that are equal in this call always will be."""
    for a, b in combinations(sizes, 2):
        hints = [size.node.hint if isinstance(size, SymInt) else size for size in (a, b)]
        if hints[0] is not None and hints[0] == hints[1]:
            bool(a == b)


def _layouts(
    operation: native.Operation, arguments: Sequence[Any], sizes: Sequence[Any]
) -> list[Layout]:
    """Raises KeyError if a size of a result is neither a constant nor one of the symbols."""
    symbols = {_formula(size): size for size in sizes if not isinstance(_formula(size), int)}
    rank = max(x.ndim for x in arguments if isinstance(x, Tensor))
    largest = 2 ** (48 // max(rank, 2))  # The elements of a tensor must still be countable.
    # They descend, so that a count such as topk's stays below the size that comes before it.
    first = {formula: largest - i for i, formula in enumerate(symbols)}
    second = {formula: largest * 3 // 4 - i for i, formula in enumerate(symbols)}
    found = {(first[formula], second[formula]): size for formula, size in symbols.items()}

    def ask(stand_ins: dict[Any, int]) -> list[Layout]:
        def number(size: Any) -> Any:
            return stand_ins.get(_formula(size), _formula(size))

        return operation.results(tuple(_with_numbers(x, number) for x in arguments))

    return [
        (dtype, [a if a == b else found[a, b] for a, b in zip(shape, other, strict=True)], strides)
        for (dtype, shape, strides), (_, other, _) in zip(ask(first), ask(second), strict=True)
    ]


def _with_numbers(argument: Any, number: Callable[[Any], int]) -> Any:
    if isinstance(argument, Tensor):
        sizes = [*map(number, argument.shape)]
        return argument.dtype, sizes, _dense_strides(sizes, _ranks_of(argument.stride()))
    if isinstance(argument, (list, tuple)):
        return [*map(number, argument)]
    return number(argument) if isinstance(argument, SymInt) else argument


def _dense_strides(sizes: Sequence[int], ranks: Sequence[int]) -> list[int]:
    """Strides in that order, as a rule that looks for channels-last needs them."""
    strides, reach = [0] * len(sizes), 1
    for rank in sorted({*ranks} - {0}):
        dims = [dim for dim, own in enumerate(ranks) if own == rank]
        for dim in dims:
            strides[dim] = reach
        reach *= max(2, *(sizes[dim] for dim in dims))
    return strides


def _ranks_of(strides: Sequence[Any]) -> list[int]:
    """Small numbers that are in the same order as the strides, and 0 where those are."""
    if any(isinstance(stride, SymInt) and stride.node.hint is None for stride in strides):
        # They depend on data, so nothing can be guarded. They are products of sizes.
        formulas = [_formula(stride) for stride in strides]
        strides = [
            f if isinstance(f, int) else int(f.subs(dict.fromkeys(f.free_symbols, 1009)))
            for f in formulas
        ]
    return [
        0 if stride == 0 else 1 + sum(bool(0 < other < stride) for other in strides)
        for stride in strides
    ]


def _empty(dtype: str, sizes: list[Any], strides: list[int], device: torch.device) -> Tensor:
    order = sorted(range(len(sizes)), key=lambda dim: -strides[dim])
    stored = [1 if stride == 0 else size for size, stride in zip(sizes, strides, strict=True)]
    memory = torch.empty_permuted(stored, order, dtype=getattr(torch, dtype), device=device)
    return memory.expand(sizes) if 0 in strides else memory
