"""Finds the norms along rows, whether a model calls them or spells them out.

A region starts from a reduction or a norm over the last dimensions, and grows over the elementwise
work on either side. It is then traced just as a function given to `fuse` is.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.fx.node import map_arg

from tiletune._backend import nodes
from tiletune._backend.nodes import hint, name_of, source_of, value_of
from tiletune._backend.policy import LEAST_ELEMENTS, is_large, is_on_our_device
from tiletune._backend.rewriter import Rewriter, Rule, Use
from tiletune._backend.row_norm import Recipe, Term, row_norm
from tiletune._expression import Expression, Symbol, trace
from tiletune._fuse import MAX_INPUTS, MAX_OPERATIONS
from tiletune._load import native
from tiletune._values import dtype_name

_NORMS = ("layer_norm", "rms_norm")
_REDUCTIONS = ("mean", "sum", "var", "std")

# The backward pass holds such rows in a block's registers.
_SHORTEST_ROW, _LONGEST_ROW = 64, 8192
# More products than these share one result, and Inductor adds their gradients.
_MOST_COPIES = 4


class _Region:
    def __init__(self, rewriter: Rewriter, anchor: Node) -> None:
        self._rewriter, self._anchor = rewriter, anchor
        self.shape = value_of(source_of(anchor)).shape
        self.members = {anchor}
        self._grow_downwards()
        self.last = max(self.members)
        self._grow_upwards()
        self.body = sorted(self.members)

        self.total = source_of(anchor)
        while self.total in self.members:
            self.total = next(x for x in self.total.all_input_nodes if self.is_whole(x))
        inputs = dict.fromkeys(x for node in self.body for x in node.all_input_nodes)
        self.others = [
            x
            for x in inputs
            if x not in self.members and x is not self.total and isinstance(value_of(x), Tensor)
        ]
        self.terms = self._find_terms()
        self.outputs = [node for node in self.body if self.users_of(node)]

    def is_whole(self, node: Any) -> bool:
        return nodes.is_tensor(node) and nodes.are_same(value_of(node).shape, self.shape)

    def users_of(self, node: Node) -> list[Node]:
        return [user for user in node.users if user not in self.members]

    def _is_sum(self, node: Node) -> bool:
        is_plain = name_of(node) == "add" and len(node.args) == 2 and not node.kwargs
        return is_plain and all(
            self.is_whole(x) and value_of(x).is_floating_point() for x in node.args
        )

    def _fits(self, node: Node) -> bool:
        """A sum of whole tensors is a residual connection, and so starts the next region."""
        if name_of(node) not in (*nodes.POINTWISE, *_REDUCTIONS) or not nodes.is_tensor(node):
            return False
        sizes = [*value_of(node).shape]
        while sizes and nodes.are_same(sizes[-1:], [1]):
            sizes.pop()
        has_rows = value_of(node).ndim == len(self.shape) and nodes.are_same(
            sizes, self.shape[: max(len(sizes), 1)]
        )
        tensors = nodes.tensor_inputs(node)
        return (
            has_rows
            and all(self._is_constant(x, node) for x in node.all_input_nodes if x not in tensors)
            and not self._is_sum(node)
            and self._rewriter.may_move(node, self._anchor)
            and all(nodes.is_tensor(x) and is_on_our_device(value_of(x)) for x in (node, *tensors))
        )

    def _is_constant(self, number: Node, user: Node) -> bool:
        """With dynamic shapes every float is symbolic. One that meets a row's statistics is an
        epsilon, and will not change."""
        value = value_of(number)
        if isinstance(value, torch.SymFloat):
            is_given = name_of(number) == "item" and not has_free_unbacked_symbols(value)
            return is_given and not self.is_whole(user)
        return hint(value) is not None and nodes.are_fixed([value])

    def _grow_downwards(self) -> None:
        """It stops at the first user that cannot join, so that all other users come after it."""
        users = {*self._anchor.users}
        while users and self._fits(node := min(users)):
            self.members.add(node)
            users = (users | {*node.users}) - {node}

    def _grow_upwards(self) -> None:
        producers = {x for node in self.members for x in node.all_input_nodes} - self.members
        while producers:
            producers.remove(node := max(producers))
            has_whole_input = any(map(self.is_whole, node.all_input_nodes))
            if (
                not self.users_of(node)
                and self._fits(node)
                and (has_whole_input or not self.is_whole(node))
            ):
                self.members.add(node)
                producers |= {*node.all_input_nodes} - self.members

    def _find_terms(self) -> list[tuple[Node, float]]:
        """Each with its chance of dropout. The nodes from them to the total become members."""
        total, can_move = self.total, self._rewriter.may_move
        if not can_move(total, self.last) or any(x < self.last for x in self.users_of(total)):
            return [(total, 0)]
        parts: Sequence[Any] = total.args if self._is_sum(total) else [total]
        if len(parts) > 1:
            self.members.add(total)
        terms = []
        for part in parts:
            is_own = part is total or (len(part.users) == 1 and parts[0] is not parts[1])
            may_draw = self._rewriter.policy.may_draw and can_move(part, self.last)
            if name_of(part) == "dropout" and is_own and may_draw and nodes.chance_of(part):
                self.members.add(part)
                terms.append((source_of(part), nodes.chance_of(part)))
            else:
                terms.append((part, 0))
        return terms

    def name(self) -> str:
        before = ["dropout"] * any(chance for _, chance in self.terms)
        before += ["add"] * (len(self.terms) > 1)
        own = name_of(self._anchor)
        return "_".join([*before, own if own in _NORMS else "norm"])

    def expression(self, types: Sequence[torch.dtype]) -> Expression:
        """All is computed in float32 or wider, which also covers what autocast would widen."""

        def results(*inputs: Symbol) -> list[Symbol]:
            emit = inputs[0].trace.emit
            values: dict[Node, Any] = {
                node: emit("widen", x)
                for node, x in zip([self.total, *self.others], inputs, strict=True)
            }
            for node in self.body:
                args, kwargs = map_arg(
                    _with_dims_from_the_end(node),
                    lambda x: values[x] if x in values else nodes.constant(x),
                )
                if node.op == "call_method":
                    values[node] = getattr(args[0], name_of(node))(*args[1:], **kwargs)
                else:
                    values[node] = node.target(*args, **kwargs)  # type: ignore[operator]
            return [
                emit("cast", values[node], value=dtype_name(dtype))
                for node, dtype in zip(self.outputs, types, strict=True)
            ]

        return trace(self.name(), 1 + len(self.others), results, MAX_OPERATIONS)


def _with_dims_from_the_end(node: Node) -> Any:
    if name_of(node) not in _REDUCTIONS:
        return node.args, node.kwargs
    rank = value_of(source_of(node)).ndim

    def from_the_end(dim: Any) -> Any:
        if isinstance(dim, list | tuple):
            return [*map(from_the_end, dim)]
        return dim % rank - rank if type(dim) is int else dim

    kwargs = {key: from_the_end(x) if key == "dim" else x for key, x in node.kwargs.items()}
    return (*node.args[:1], *map(from_the_end, node.args[1:2]), *node.args[2:]), kwargs


def _row_of(anchor: Node) -> Sequence[Any]:
    """The sizes of a row. There are none if the node is not along the last dimensions."""
    x, y = value_of(source_of(anchor)), value_of(anchor)
    if name_of(anchor) in _NORMS:
        sizes = nodes.bind(anchor, input=None, normalized_shape=None)["normalized_shape"]
        return tuple(x.shape[-len(sizes) :] if isinstance(sizes, list | tuple) else ())
    if not isinstance(y, Tensor) or y.ndim != x.ndim:
        return ()
    kept = next(n for n in range(x.ndim, -1, -1) if nodes.are_same(x.shape[:n], y.shape[:n]))
    return tuple(x.shape[kept:] if nodes.are_same(y.shape[kept:], [1] * (x.ndim - kept)) else ())


def _wins(found: _Region, row: Sequence[int]) -> bool:
    """The gain is in the backward pass, and one more pass over the tensor would undo it."""
    total = value_of(found.total)
    inputs = [x for x, _ in found.terms] + [x for x in found.others if found.is_whole(x)]
    return (
        any(value_of(node).requires_grad for node in found.outputs)
        and is_large(total, 2 * LEAST_ELEMENTS)
        and _SHORTEST_ROW <= torch.Size(map(hint, row)).numel() <= _LONGEST_ROW
        and all(nodes.is_in_memory_anyway(x) and hint(value_of(x).stride(-1)) == 1 for x in inputs)
        and all(nodes.is_needed_in_memory(found.users_of(node)) for node in found.outputs)
    )


def _take(rewriter: Rewriter, anchor: Node) -> None:
    row = _row_of(anchor)
    if not row or not nodes.are_fixed(row) or not value_of(source_of(anchor)).is_floating_point():
        return
    found = _Region(rewriter, anchor)
    options = [value_of(x) for node in found.body for x in node.all_input_nodes]
    if (
        not found.outputs
        or not all(found.is_whole(y) and value_of(y).is_floating_point() for y in found.outputs)
        or not value_of(found.total).is_floating_point()
        or len(found.terms) + len(found.others) >= MAX_INPUTS
        or not nodes.are_fixed([x for x in options if isinstance(x, torch.SymInt)])
        or not (rewriter.policy.force or _wins(found, row))
    ):
        return

    types, uses, results = [], [], []
    for number, node in enumerate(found.outputs):
        users = found.users_of(node)
        # Autocast would lower the tensor for its products, and so the region does.
        lowered, *more = {*map(nodes.product_type, users)}
        types.append(value_of(node).dtype if more or lowered is None else lowered)
        is_apart = not more and lowered is not None and len(users) <= _MOST_COPIES
        for group in [[user] for user in users] if is_apart else [users]:
            uses.append(Use(node, group))
            results.append(number)
    if found.total in found.members and (users := found.users_of(found.total)):
        uses.append(Use(found.total, users))
        results.append(len(found.outputs))
    try:
        body = found.expression(types)
    except (native.Error, TypeError):
        return
    terms = [Term(dtype_name(value_of(x).dtype), chance) for x, chance in found.terms]
    constants = [n for n, use in enumerate(uses) if not value_of(use.node).requires_grad]
    recipe = Recipe(body.text(), terms, dtype_name(value_of(found.total).dtype), results, constants)
    tensors = [*(x for x, _ in found.terms), *found.others]
    rewriter.replace_all(uses, [*found.members], row_norm, recipe.text(), *tensors)


RULES: dict[str, Rule] = dict.fromkeys((*_NORMS, *_REDUCTIONS), _take)
