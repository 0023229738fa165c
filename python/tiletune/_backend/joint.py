"""The pass over the joint graph of the forward and the backward pass, whose nodes are ATen's."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from tiletune._backend import launches, nodes
from tiletune._backend.nodes import hint, value_of
from tiletune._backend.policy import Policy, is_large, is_on_our_device, suits_tensor_cores
from tiletune._backend.rehearsal import rehearse
from tiletune._torch_private import symbolic_dispatch

_aten, _ours = torch.ops.aten, torch.ops.tiletune

_ALIGNMENT_BYTES = 16
# An aligned copy of a factor pays if each of its elements is multiplied at least so often.
_LEAST_SIDE = 128
_LEAST_PRODUCTS = 1 << 30
# Ours copies the table, so the scattered values must be so many times as large.
_LEAST_CROWDING = 4
_GATHERS = (_aten.index.Tensor, _aten.gather.default, _aten.embedding.default, _aten.cat.default)
_CAST = torch.ops.prims.convert_element_type.default


def _is_in_memory_anyway(node: Node) -> bool:
    """Whether Inductor would store the tensor even if no kernel of ours read it."""
    while getattr(node.target, "is_view", False) and len(node.users) == 1:
        node = node.args[0]  # type: ignore[assignment]
    is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
    return not (is_pointwise or node.target in (_CAST, *_GATHERS))


class _Replacement:
    """Adds nodes before one that they are to replace."""

    def __init__(self, node: Node) -> None:
        self.node = node

    def emit(self, target: Callable[..., Any], *args: Any) -> Node:
        graph = self.node.graph
        with graph.inserting_before(self.node):
            added = graph.call_function(target, args)
        with value_of(self.node).fake_mode, symbolic_dispatch():
            added.meta = self.node.meta | {"val": target(*map_arg(args, value_of))}
        added.meta.pop("tensor_meta", None)
        added.meta.pop("eager_input_vals", None)
        return added

    def finish(self, op: Any, *args: Any) -> None:
        """Nodes that were added in vain are left for Inductor to remove."""
        arguments = *args, [True]
        rehearsed = rehearse(op, map_arg(arguments, value_of), trains=False)
        expected = value_of(self.node)
        if rehearsed is None or rehearsed[0].stride() != tuple(map(hint, expected.stride())):
            return
        self.node.replace_all_uses_with(self.emit(operator.getitem, self.emit(op, *arguments), 0))
        self.node.graph.erase_node(self.node)


class JointPass:
    def __init__(self, policy: Policy) -> None:
        self._force = policy.force

    def __call__(self, graph: Graph) -> None:
        aligned: dict[Node, Node] = {}
        for node in list(graph.nodes):
            inputs = nodes.tensor_inputs(node)
            if not all(
                nodes.is_tensor(x) and is_on_our_device(value_of(x)) for x in (node, *inputs)
            ):
                continue
            if node.target in (_aten.mm.default, _aten.bmm.default, _aten.addmm.default):
                self._take_product(node, aligned)
            elif node.target is _aten.index_put.default:
                self._take_index_put(node)
            elif node.target in (_aten.scatter_add.default, _aten.scatter_reduce.two):
                self._take_scatter(node)
        for node in graph.nodes:
            call = launches.call_of(node.target, node.args)
            if call and (arguments := launches.packed(call, self._force)):
                node.target, node.args = _ours.launch.default, arguments
                node.meta.pop("eager_input_vals", None)

    def _take_product(self, node: Node, aligned: dict[Node, Node]) -> None:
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
            or not (self._force or is_worth_it)
        ):
            return
        new = _Replacement(node)
        left, right = (_with_aligned_rows(new, x, aligned) for x in factors)
        if added:
            new.finish(_ours.addmm.default, *added, left, right, 1.0, 1.0)
        else:
            new.finish(_ours.matmul.default, left, right, "full")

    def _scatter_wins(self, table: Node, values: Node, fuses: bool) -> bool:
        x = value_of(values)
        is_crowded = hint(x.numel()) >= _LEAST_CROWDING * hint(value_of(table).numel())
        loses_nothing = not fuses or _is_in_memory_anyway(values)
        return self._force or (
            x.dtype == torch.float32 and is_large(x) and is_crowded and loses_nothing
        )

    def _take_scatter(self, node: Node) -> None:
        """Inductor fuses a scatter that adds, and leaves the others to PyTorch's kernel."""
        given = nodes.bind(
            node, input=None, dim=None, index=None, src=None, reduce="sum", include_self=True
        )
        if self._scatter_wins(given["input"], given["src"], fuses=given["reduce"] == "sum"):
            is_plain = node.target is _aten.scatter_add.default
            op = _ours.scatter_add.default if is_plain else _ours.scatter_reduce.default
            _Replacement(node).finish(op, *[*given.values()][: 4 if is_plain else 6])

    def _take_index_put(self, node: Node) -> None:
        """This is what `index_add` has become, and the gradient of a gather of rows."""
        given = nodes.bind(node, input=None, indices=None, values=None, accumulate=False)
        table, (*skipped, index), values, adds = given.values()
        dim, sizes = len(skipped), [*value_of(table).shape]
        if not adds or index is None or any(skipped) or not nodes.are_fixed([sizes[dim]]):
            return
        size, places = hint(sizes[dim]), value_of(index)
        is_by_rows = places.itemsize >= 4 and nodes.are_same(
            [*sizes[:dim], *places.shape, *sizes[dim + 1 :]], value_of(values).shape
        )
        is_shapeable = places.ndim == 1 or nodes.are_fixed(sizes)
        if is_by_rows and is_shapeable and self._scatter_wins(table, values, fuses=True):
            new = _Replacement(node)
            if places.ndim != 1:
                flat = [*map(hint, sizes[:dim]), -1, *map(hint, sizes[dim + 1 :])]
                index = new.emit(_aten.reshape.default, index, [-1])
                values = new.emit(_aten.reshape.default, values, flat)
            # Here a negative index counts from the end.
            is_negative = new.emit(_aten.lt.Scalar, index, 0)
            wrapped = new.emit(_aten.add.Tensor, index, size)
            index = new.emit(_aten.where.self, is_negative, wrapped, index)
            new.finish(_ours.index_add.default, table, dim, index, values, 1.0)


def _is_ragged(x: Tensor, dim: int) -> bool:
    """Whether memory runs along `dim`, in rows that are not aligned."""
    pitch = x.stride(-3 - dim)
    is_fixed = nodes.are_fixed([x.stride(dim), pitch, x.size(dim)])
    return is_fixed and hint(x.stride(dim)) == 1 and hint(pitch) * x.itemsize % _ALIGNMENT_BYTES > 0


def _ragged_dim(x: Tensor) -> int | None:
    return next((dim for dim in (-1, -2) if _is_ragged(x, dim)), None)


def _with_aligned_rows(new: _Replacement, factor: Node, aligned: dict[Node, Node]) -> Node:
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
