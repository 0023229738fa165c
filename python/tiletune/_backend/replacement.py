"""Replaces a node of the joint graph, whose nodes are ATen's, with one of our operators."""

import operator
from collections.abc import Callable
from typing import Any

from torch.fx import Node
from torch.fx.node import map_arg

from tiletune._backend.nodes import hint, value_of
from tiletune._backend.rehearsal import rehearse
from tiletune._torch_private import symbolic_dispatch


class Replacement:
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

    def emit_ours(self, op: Any, *args: Any) -> Node | None:
        """None if we cannot run it, or its result is laid out otherwise than the node's."""
        arguments = *args, [True]
        rehearsed = rehearse(op, map_arg(arguments, value_of), trains=False)
        expected = value_of(self.node)
        if rehearsed is None or rehearsed[0].stride() != tuple(map(hint, expected.stride())):
            return None
        return self.emit(operator.getitem, self.emit(op, *arguments), 0)

    def finish(self, result: Node | None) -> bool:
        """Nodes that were added in vain are left for Inductor to remove."""
        if result is not None:
            self.node.replace_all_uses_with(result)
            self.node.graph.erase_node(self.node)
        return result is not None
