"""Replaces nodes of Dynamo's graph with calls of `region`, which AOTAutograd then traces."""

import operator
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial, wraps
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from tiletune._backend import nodes
from tiletune._backend.nodes import hint, name_of, value_of
from tiletune._backend.policy import Policy, is_on_our_device, our_device_type
from tiletune._backend.rehearsal import rehearse, summary_of
from tiletune._torch_private import tree_leaves

Function = TypeVar("Function", bound=Callable[..., Any])
Rule = Callable[["Rewriter", Node], object]

_REGIONS: dict[str, Callable[..., Any]] = {}
# The graphs that these call run just as if they stood in the caller's.
_TRANSPARENT = ("tag_activation_checkpoint", "wrap_activation_checkpoint", "invoke_subgraph")
# These start vmap, the transforms of torch.func and forward-mode autograd, which a region's
# backward pass does not serve.
_TRANSFORMS = ("_increment_nesting", "enter_dual_level", "make_dual")


def region_under_autocast(function: Function) -> Function:
    """Lets a graph call it by name."""
    _REGIONS[function.__name__] = function
    return function


def region_function(function: Function) -> Function:
    """The same for one that is told its types, and to which autocast must not apply."""

    @wraps(function)
    def without_autocast(*arguments: Any) -> Any:
        with torch.autocast(our_device_type(), enabled=False):
            return function(*arguments)

    region_under_autocast(without_autocast)
    return function


def region(name: str, orders: Sequence[Sequence[int] | None], *arguments: Any) -> tuple[Any, ...]:
    """`orders` has, for a result that must be laid out anew, its dimensions from the outermost."""
    results = tree_leaves(_REGIONS[name](*arguments))
    for number, order in enumerate(orders):
        if order is not None:
            back = [order.index(dim) for dim in range(len(order))]
            results[number] = results[number].permute(order).contiguous().permute(back)
    return tuple(results)


def graphs_in(module: GraphModule) -> Iterator[GraphModule]:
    names = [getattr(node.target, "__name__", "") for node in module.graph.nodes]
    if any(name.endswith(_TRANSFORMS) for name in names):
        return
    yield module
    for node in module.graph.find_nodes(op="get_attr"):
        if node.users and all(
            getattr(user.target, "__name__", "") in _TRANSPARENT for user in node.users
        ):
            yield from graphs_in(getattr(module, node.target))


class Use(NamedTuple):
    """One result of a region: it stands for `node`, to these of its users."""

    node: Node
    users: Sequence[Node]


def _layout(x: Tensor) -> list[tuple[int, int]]:
    pairs = zip(x.shape, x.stride(), strict=True)
    return [(hint(size), hint(stride) if hint(size) > 1 else 0) for size, stride in pairs]


class Rewriter:
    def __init__(self, module: GraphModule, policy: Policy) -> None:
        self.policy = policy
        self._module, self._graph = module, module.graph
        self._rehearsed: dict[str, Any] = {}
        self._deferred: dict[tuple[str, Any], list[tuple[Node, ...]]] = {}
        self._erased: set[Node] = set()
        self._stretches: dict[Node, int] = {}
        self._has_convolution = any(name_of(node) == "conv2d" for node in self._graph.nodes)

    def apply(self, rules: Mapping[str, Rule]) -> None:
        """Offers each node to the rule that has its name."""
        since_mode_change: set[Node] = set()
        for node in list(self._graph.nodes):
            if node.op == "call_function" and not name_of(node):
                since_mode_change.clear()
            self._simplify(node, since_mode_change)
            since_mode_change.add(node)
        stretch = 0
        for node in self._graph.nodes:
            stretch += nodes.is_barrier(node)
            self._stretches[node] = stretch
        # A loss comes last in the graph, and goes first here, since it may take a product along.
        for node in sorted(self._graph.nodes, key=lambda one: name_of(one) != "cross_entropy"):
            rule = rules.get(name_of(node))
            if rule and node not in self._erased and self._can_run(node):
                try:
                    rule(self, node)
                except Exception as error:  # Inductor can still compile it.
                    warnings.warn(f"tiletune leaves {node} to Inductor: {error!r}", stacklevel=1)
        end = self._graph.output_node()
        for (name, setting), calls in self._deferred.items():
            self._add(end, region, (name, [], setting, *map(list, zip(*calls, strict=True))), end)
        self._module.recompile()

    def defer(self, function: Callable[..., Any], setting: Any, *tensors: Node) -> None:
        """At the graph's end, `function` is called once for each setting, with lists of tensors."""
        self._deferred.setdefault((function.__name__, setting), []).append(tensors)

    def result_of(self, call: Node, number: int, like: Node) -> Node:
        return self._add(call.next, operator.getitem, (call, number), like)

    def may_move(self, node: Node, to: Node) -> bool:
        """Whether the node's work can wait until `to`, with no tensor or mode changing between."""
        return not nodes.is_barrier(node) and self._stretches[node] == self._stretches[to]

    def keeps_layout(self, x: Tensor) -> bool:
        """Whether Inductor would leave an image as it is. If not, it would have to turn it back."""
        may_change = self.policy.layouts_may_change and self._has_convolution and x.ndim == 4
        return not may_change or hint(x.stride(1)) == 1

    def replace(
        self, node: Node, function: Callable[..., Any], *arguments: Any, also: Sequence[Node] = ()
    ) -> Node | None:
        """Has a region stand for one node, and `also` for some that only it uses."""
        if isinstance(value_of(node), Tensor):
            return self.replace_all([Use(node, [*node.users])], [node, *also], function, *arguments)
        if any(user.target is not operator.getitem for user in node.users):
            return None
        parts = list(node.users)
        uses = {part.args[1]: Use(part, [*part.users]) for part in parts}
        numbered = [uses.get(number) for number in range(len(value_of(node)))]
        if len(uses) < len(parts):
            return None
        return self.replace_all(numbered, [node, *parts, *also], function, *arguments, at=node)

    def replace_all(
        self,
        uses: Sequence[Use | None],
        members: Sequence[Node],
        function: Callable[..., Any],
        *arguments: Any,
        at: Node | None = None,
    ) -> Node | None:
        """The region runs `at` one of its members, by default the last. Returns its node; or None,
        having changed nothing, if we cannot run it."""
        values = map_arg(arguments, value_of)
        trains = any(value_of(use.node).requires_grad for use in uses if use)
        key = summary_of((function.__name__, trains, values))
        if key not in self._rehearsed:
            self._rehearsed[key] = rehearse(partial(region, function.__name__, ()), values, trains)
        results = self._rehearsed[key]
        if results is None or len(results) != len(uses):
            return None

        orders = []
        for use, result in zip(uses, results, strict=True):
            expected = result if use is None else value_of(use.node)
            is_lowered = use and all(nodes.product_type(x) == result.dtype for x in use.users)
            if [*map(hint, expected.shape)] != [*result.shape] or (
                expected.dtype != result.dtype and not is_lowered
            ):
                return None
            fits = use is None or _layout(expected) == _layout(result)
            order = sorted(range(result.ndim), key=lambda dim: -hint(expected.stride(dim)))
            orders.append(None if fits or (use and nodes.takes_any_strides(use.node)) else order)

        at = at or max(members)
        call = self._add(at, region, (function.__name__, orders, *arguments), at)
        call.meta["example_value"] = tuple(use and value_of(use.node) for use in uses)
        for number, use in enumerate(uses):
            if use:
                result = self.result_of(call, number, use.node)
                for user in use.users:
                    user.replace_input_with(use.node, result)
        for member in sorted(members, reverse=True):
            self._erase(member)
        return call

    def _add(self, before: Node, target: Any, args: tuple[Any, ...], like: Node) -> Node:
        with self._graph.inserting_before(before):
            node = self._graph.call_function(target, args)
        node.meta = like.meta | {nodes.IS_OURS: True}
        self._stretches[node] = self._stretches[before]
        return node

    def _erase(self, node: Node) -> None:
        self._graph.erase_node(node)
        self._erased.add(node)

    def _can_run(self, node: Node) -> bool:
        inputs = nodes.tensor_inputs(node)
        return (
            bool(inputs and node.users)
            and not nodes.is_barrier(node)
            and all(hint(value_of(x).numel()) for x in inputs)
            and all(nodes.is_tensor(x) and is_on_our_device(value_of(x)) for x in inputs)
        )

    def _simplify(self, node: Node, recent: set[Node]) -> None:
        """Takes out what would only hide a pattern: a call that does nothing, and work in place on
        a tensor that nothing else sees. `no_grad` has not begun since the `recent` nodes."""
        name, source = name_of(node), nodes.source_of(node)
        if not (name and nodes.is_tensor(node) and nodes.is_tensor(source)):
            return
        if nodes.is_barrier(node):
            if source in recent and len(source.users) == 1 and nodes.is_fresh(source):
                self._take_out_of_place(node, value_of(source))
        elif (name in nodes.CASTS and value_of(node) is value_of(source)) or (
            name == "dropout" and nodes.chance_of(node, fixes=False) == 0
        ):
            node.replace_all_uses_with(source)
            self._erase(node)

    def _take_out_of_place(self, node: Node, target: Tensor) -> None:
        name = name_of(node)
        others = [value_of(x) for x in node.args[1:]]
        if name in nodes.IN_PLACE and torch.result_type(target, others[0]) == target.dtype:
            node.target = nodes.IN_PLACE[name]
        elif nodes.has_inplace_flag(node) and name in nodes.POINTWISE | {"dropout"}:
            if "inplace" in node.kwargs:
                node.update_kwarg("inplace", False)
            else:
                node.args = (*node.args[:-1], False)
