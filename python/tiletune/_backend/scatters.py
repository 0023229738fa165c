"""The joint graph's scatters, and the gathers and products that feed them in a graph network."""

from typing import Any, NamedTuple

import torch
from torch.fx import Node

from tiletune._backend import nodes
from tiletune._backend.nodes import hint, value_of
from tiletune._backend.policy import is_large
from tiletune._backend.replacement import Replacement
from tiletune._torch_private import is_deterministic

_aten, _ours = torch.ops.aten, torch.ops.tiletune

TARGETS = (_aten.index_put.default, _aten.scatter_add.default, _aten.scatter_reduce.two)
# Ours copies the table, so the scattered values must be so many times as large.
_LEAST_CROWDING = 4
_GATHERS = (_aten.index.Tensor, _aten.gather.default, _aten.embedding.default, _aten.cat.default)
_CAST = torch.ops.prims.convert_element_type.default
# Inductor's atomics are as fast for shorter rows.
_LEAST_MESSAGE = 16
# Ours writes the row of every destination, so there must be so many edges for each.
_LEAST_DEGREE = 2


def take_scatter(node: Node, force: bool) -> None:
    if _take_messages(node, force):
        return
    if node.target is _aten.index_put.default:
        _take_index_put(node, force)
    else:
        _take_elementwise(node, force)


def _is_in_memory_anyway(node: Node) -> bool:
    """Whether Inductor would store the tensor even if no kernel of ours read it."""
    while getattr(node.target, "is_view", False) and len(node.users) == 1:
        node = node.args[0]  # type: ignore[assignment]
    is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
    return not (is_pointwise or node.target in (_CAST, *_GATHERS))


def _wins(table: Node, values: Node, fuses: bool) -> bool:
    x = value_of(values)
    is_crowded = hint(x.numel()) >= _LEAST_CROWDING * hint(value_of(table).numel())
    loses_nothing = not fuses or _is_in_memory_anyway(values)
    return x.dtype == torch.float32 and is_large(x) and is_crowded and loses_nothing


def _take_elementwise(node: Node, force: bool) -> None:
    """Inductor fuses a scatter that adds, and leaves the others to PyTorch's kernel."""
    given = nodes.bind(
        node, input=None, dim=None, index=None, src=None, reduce="sum", include_self=True
    )
    if force or _wins(given["input"], given["src"], fuses=given["reduce"] == "sum"):
        is_plain = node.target is _aten.scatter_add.default
        op = _ours.scatter_add.default if is_plain else _ours.scatter_reduce.default
        new = Replacement(node)
        new.finish(new.emit_ours(op, *[*given.values()][: 4 if is_plain else 6]))


def _take_index_put(node: Node, force: bool) -> None:
    """This is what `index_add` has become, and the gradient of a gather of rows."""
    given = nodes.bind(node, input=None, indices=None, values=None, accumulate=False)
    table, (*skipped, index), values, adds = given.values()
    dim, sizes = len(skipped), [*value_of(table).shape]
    if not adds or index is None or any(skipped):
        return
    places = value_of(index)
    is_by_rows = places.itemsize >= 4 and nodes.are_same(
        [*sizes[:dim], *places.shape, *sizes[dim + 1 :]], value_of(values).shape
    )
    is_shapeable = places.ndim == 1 or nodes.are_fixed(sizes)
    if is_by_rows and is_shapeable and (force or _wins(table, values, fuses=True)):
        new = Replacement(node)
        if places.ndim != 1:
            flat = [*map(hint, sizes[:dim]), -1, *map(hint, sizes[dim + 1 :])]
            index = new.emit(_aten.reshape.default, index, [-1])
            values = new.emit(_aten.reshape.default, values, flat)
        index = _from_the_front(new, index, table, dim)
        new.finish(new.emit_ours(_ours.index_add.default, table, dim, index, values, 1.0))


def _size(new: Replacement, x: Node, dim: int) -> Any:
    size = value_of(x).size(dim)
    return hint(size) if nodes.are_fixed([size]) else new.emit(_aten.sym_size.int, x, dim)


def _from_the_front(new: Replacement, index: Node, table: Node, dim: int) -> Node:
    """In `index` and `index_put`, a negative value counts from the end."""
    is_negative = new.emit(_aten.lt.Scalar, index, 0)
    wrapped = new.emit(_aten.add.Tensor, index, _size(new, table, dim))
    return new.emit(_aten.where.self, is_negative, wrapped, index)


class _Rows(NamedTuple):
    """The whole rows of a table that a gather or a scatter chooses."""

    table: Node
    places: Node
    """A vector, or a tensor that repeats one along its later dimensions."""
    may_be_negative: bool

    def vector(self, new: Replacement) -> Node:
        index = self.places
        while value_of(index).ndim > 1:
            index = new.emit(_aten.select.int, index, 1, 0)
        return _from_the_front(new, index, self.table, 0) if self.may_be_negative else index


def _rows_of(node: Any) -> _Rows | None:
    target = getattr(node, "target", None)
    if target in (_aten.index.Tensor, _aten.index_put.default):
        table, (index, *others) = node.args[:2]
        is_vector = index is not None and not others and value_of(index).ndim == 1
        return _Rows(table, index, True) if is_vector and value_of(index).itemsize >= 4 else None
    if target in (_aten.gather.default, _aten.scatter_add.default):
        table, dim, index = node.args[:3]
        x, places = value_of(table), value_of(index)
        repeats = all(
            nodes.are_same([stride], [0]) or nodes.are_same([size], [1])
            for size, stride in zip(places.shape[1:], places.stride()[1:], strict=True)
        )
        is_by_rows = dim in (0, -x.ndim) and nodes.are_same(places.shape[1:], x.shape[1:])
        return _Rows(table, index, False) if is_by_rows and repeats else None
    return None


def _are_weights_of(weights: Any, messages: Node) -> bool:
    """Whether it has a number for each edge, or for each edge and each head."""
    if not isinstance(weights, Node) or not nodes.is_tensor(weights):
        return False
    x, whole = value_of(weights), value_of(messages)
    return x.dtype == whole.dtype and any(
        nodes.are_same(x.shape, [*whole.shape[:kept], *[1] * (whole.ndim - kept)])
        for kept in range(1, whole.ndim)
    )


def _take_messages(node: Node, force: bool) -> bool:
    """Takes a sum of rows that are gathered from another table, and perhaps weighted."""
    is_put = node.target is _aten.index_put.default
    given = nodes.bind(node, input=None, indices=None, values=None, accumulate=False)
    if (to := _rows_of(node)) is None or (is_put and not given["accumulate"]):
        return False
    messages: Any = node.args[2 if is_put else 3]
    x, y = value_of(messages), value_of(node)
    # The gradient of `index_add` has an expansion that changes nothing. Sizes are checked below.
    if messages.target is _aten.expand.default:
        messages = messages.args[0]
    gathered, weights = messages, None
    if messages.target is _aten.mul.Tensor:
        first, second = messages.args
        gathered, weights = (second, first) if _are_weights_of(first, messages) else (first, second)
        if not _are_weights_of(weights, messages):
            return False
    if getattr(gathered, "target", None) not in _GATHERS or (source := _rows_of(gathered)) is None:
        return False

    sizes = [value_of(to.places).size(0), *y.shape[1:]]
    can_run = nodes.are_fixed(sizes[1:]) and all(
        nodes.are_same(one.shape, sizes) and one.dtype == y.dtype for one in (x, value_of(gathered))
    )
    edges, count = hint(sizes[0]), hint(y.size(0))
    is_wide = hint(x.numel()) >= _LEAST_MESSAGE * edges
    wins = is_large(x) and is_wide and edges >= _LEAST_DEGREE * count
    if not can_run or is_deterministic() or not (force or wins):
        return False
    new = Replacement(node)
    arguments = source.table, source.vector(new), to.vector(new), weights, _size(new, to.table, 0)
    sums = new.emit_ours(_ours.sum_messages.default, *arguments)
    return new.finish(sums and new.emit(_aten.add.Tensor, to.table, sums))
