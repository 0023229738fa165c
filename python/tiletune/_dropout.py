"""Dropout, which keeps a seed for its backward pass and no mask."""

from collections.abc import Sequence
from typing import Any

from tiletune import _foreign
from tiletune._expression import DRAWING, FUSIBLE, Expression, Node, Symbol
from tiletune._load import HAS_TORCH, native
from tiletune._operation import is_torch
from tiletune._program import Program, activate
from tiletune._values import Tensor, is_array

if HAS_TORCH:
    import torch

_PROGRAMS = {
    op: Program(Expression(op, 3, [Node("constant", ()), Node(op, (0, 1, 2, 3))], [4]))
    for op in DRAWING
}


def draw_seed(name: str, arguments: Sequence[Any]) -> Tensor:
    """It is a tensor, so that checkpointing draws it again and a CUDA graph draws another."""
    arrays = [x for x in arguments if is_array(x)]
    if not arrays:
        raise native.Error(f"{name}: it needs a tensor")
    # A 0-dim tensor may be on the CPU beside the others.
    like = next((x for x in arrays if x.ndim > 0), arrays[0])
    if is_torch([like]):
        return torch.randint(2**62, [], device=like.device)
    return _foreign.random_seed(name, like)


def _drop(op: str, input: Tensor, p: float, training: bool, inplace: bool) -> Tensor:
    if isinstance(input, Symbol):
        return FUSIBLE[op](input, p, training, inplace)
    if not 0 <= p <= 1:
        raise native.Error(f"{op}: p is {p}, and must be from 0 to 1")
    if not training or p == 0:
        return input
    return activate(_PROGRAMS[op], inplace, input, float(p), draw_seed(op, [input]))


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """As torch.nn.functional.dropout. The mask has other bits than PyTorch's."""
    return _drop("dropout", input, p, training, inplace)


def alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """As torch.nn.functional.alpha_dropout. The mask has other bits than PyTorch's."""
    return _drop("alpha_dropout", input, p, training, inplace)
