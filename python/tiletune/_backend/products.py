"""The joint graph's products whose factors have rows that are not aligned."""

import torch
from torch import Tensor
from torch.fx import Node

from tiletune._backend import nodes
from tiletune._backend.nodes import hint, value_of
from tiletune._backend.policy import suits_tensor_cores
from tiletune._backend.replacement import Replacement

_aten, _ours = torch.ops.aten, torch.ops.tiletune

TARGETS = (_aten.mm.default, _aten.bmm.default, _aten.addmm.default)
_ALIGNMENT_BYTES = 16
# An aligned copy of a factor pays if each of its elements is multiplied at least so often.
_LEAST_SIDE = 128
_LEAST_PRODUCTS = 1 << 30


def take_product(node: Node, force: bool, aligned: dict[Node, Node]) -> None:
    """cuBLAS takes several times as long if a factor's rows are not aligned. Inductor pads a
    product whose result has such rows, but often not one where only a factor has."""
    added, y = node.args[:-2], value_of(node)
    factors = [x for x in node.args[-2:] if isinstance(x, Node)]
    sides = [*map(hint, (*y.shape[-2:], value_of(factors[0]).size(-1)))]
    is_worth_it = min(sides) >= _LEAST_SIDE and hint(y.numel()) * sides[2] >= _LEAST_PRODUCTS
    if (
        not suits_tensor_cores(y)
        or node.kwargs
        or not nodes.are_fixed(y.shape[-1:])
        or _is_ragged(y, -1)
        or not any(_ragged_dim(value_of(x)) for x in factors)
        or not (force or is_worth_it)
    ):
        return
    new = Replacement(node)
    left, right = (_with_aligned_rows(new, x, aligned) for x in factors)
    if added:
        new.finish(new.emit_ours(_ours.addmm.default, *added, left, right, 1.0, 1.0))
    else:
        new.finish(new.emit_ours(_ours.matmul.default, left, right, "full"))


def _is_ragged(x: Tensor, dim: int) -> bool:
    """Whether memory runs along `dim`, in rows that are not aligned."""
    pitch = x.stride(-3 - dim)
    is_fixed = nodes.are_fixed([x.stride(dim), pitch, x.size(dim)])
    return is_fixed and hint(x.stride(dim)) == 1 and hint(pitch) * x.itemsize % _ALIGNMENT_BYTES > 0


def _ragged_dim(x: Tensor) -> int | None:
    return next((dim for dim in (-1, -2) if _is_ragged(x, dim)), None)


def _with_aligned_rows(new: Replacement, factor: Node, aligned: dict[Node, Node]) -> Node:
    """The copy is Inductor's, so that the kernel that makes the factor can write it. The two
    products that take a gradient, one of them transposed, share it."""
    x = value_of(factor)
    if (dim := _ragged_dim(x)) is None:
        return factor
    if dim == -2:
        order = [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2]
        is_turned = factor.target is _aten.permute.default and factor.args[1] == order
        plain = factor.args[0] if is_turned else new.emit(_aten.permute.default, factor, order)
        return new.emit(_aten.permute.default, _with_aligned_rows(new, plain, aligned), order)  # type: ignore[arg-type]
    if factor not in aligned:
        length = hint(x.size(-1))
        room = -length % (_ALIGNMENT_BYTES // x.itemsize)
        padded = new.emit(_aten.constant_pad_nd.default, factor, [0, room], 0)
        aligned[factor] = new.emit(_aten.slice.Tensor, padded, x.ndim - 1, 0, length)
    return aligned[factor]
