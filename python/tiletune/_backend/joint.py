"""The pass over the joint graph of the forward and the backward pass, whose nodes are ATen's."""

import torch
from torch.fx import Graph, Node

from tiletune._backend import launches, nodes, products, scatters
from tiletune._backend.policy import Policy, is_on_our_device


def _can_run(node: Node) -> bool:
    tensors = (node, *nodes.tensor_inputs(node))
    return all(nodes.is_tensor(x) and is_on_our_device(nodes.value_of(x)) for x in tensors)


def rewrite_joint(policy: Policy, graph: Graph) -> None:
    aligned: dict[Node, Node] = {}
    for node in list(graph.nodes):
        if node.target in products.TARGETS and _can_run(node):
            products.take_product(node, policy.force, aligned)
        elif node.target in scatters.TARGETS and _can_run(node):
            scatters.take_scatter(node, policy.force)
    for node in graph.nodes:
        call = launches.call_of(node.target, node.args)
        if call and (arguments := launches.packed(call, policy.force)):
            node.target, node.args = torch.ops.tiletune.launch.default, arguments
            node.meta.pop("eager_input_vals", None)
