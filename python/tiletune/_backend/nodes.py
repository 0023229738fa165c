"""What the nodes of Dynamo's graph do, and what Inductor would make of them."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from tiletune._program import ELEMENTWISE
from tiletune._torch_private import is_plain_fake

_MODULES = ("torch", "torch.nn.functional", torch.nn.functional.linear.__module__, "_operator")

IS_OURS = "is_tiletune_region"
"""The key that marks a region in the `meta` of its node."""

CASTS = {"to", "type_as", "float", "double", "half", "bfloat16"}
POINTWISE = {*ELEMENTWISE, *CASTS, "truediv", "gelu", "square", "clip", "masked_fill"}
RESHAPES = {"view", "reshape", "flatten", "unflatten", "contiguous"}
PRODUCTS = {"linear", "addmm", "matmul", "mm", "bmm", "baddbmm", "conv1d", "conv2d", "conv3d"}
_VIEWS = RESHAPES | {"transpose", "permute", "squeeze", "unsqueeze", "expand", "getitem", "t"}
# Inductor computes these inside the kernel that reads them.
_FUSED = POINTWISE | {"dropout", "embedding", "index_select", "gather", "cat", "pad", "clone"}

IN_PLACE: dict[str, Callable[..., Any]] = {
    f"i{name}": getattr(operator, name) for name in ("add", "sub", "mul", "truediv")
}
_OTHER_WRITERS = {"setitem", "ifloordiv", "imod", "ipow", "iand", "ior", "ixor", "imatmul"}
_OTHER_WRITERS |= {"ilshift", "irshift"}


def value_of(argument: Any) -> Any:
    """A node's example, such as a tensor with no memory. Anything else is returned as it is."""
    if not isinstance(argument, Node):
        return argument
    return argument.meta.get("example_value", argument.meta.get("val"))


def is_tensor(argument: Any) -> bool:
    """Whether it is a dense tensor, of no subclass, whose sizes do not depend on data."""
    x = value_of(argument)
    return is_plain_fake(x) and all(hint(n) is not None for n in (*x.shape, *x.stride()))


def tensor_inputs(node: Node) -> list[Node]:
    return [x for x in node.all_input_nodes if isinstance(value_of(x), Tensor)]


def hint(number: Any) -> Any:
    """What a symbolic size is in this call. Asking adds no guard, and so no recompilation."""
    return number.node.hint if isinstance(number, torch.SymInt) else number


def are_fixed(sizes: Sequence[Any]) -> bool:
    return all(statically_known_true(size == hint(size)) for size in sizes)


def are_same(sizes: Sequence[Any], others: Sequence[Any]) -> bool:
    return len(sizes) == len(others) and all(
        statically_known_true(a == b) for a, b in zip(sizes, others, strict=True)
    )


def constant(argument: Any) -> Any:
    """The value of an option. One that is symbolic is fixed, as PyTorch's own operators fix it."""
    if isinstance(argument, list | tuple):
        return [*map(constant, argument)]
    value = value_of(argument)
    if isinstance(value, torch.SymFloat | torch.SymInt | torch.SymBool):
        return {torch.SymFloat: float, torch.SymInt: int, torch.SymBool: bool}[type(value)](value)
    return value


def name_of(node: Any) -> str:
    """The name of one of PyTorch's functions or methods, or of a Python operator. Else empty."""
    if not isinstance(node, Node):
        return ""
    if node.op == "call_method":
        return str(node.target)
    is_known = node.op == "call_function" and getattr(node.target, "__module__", "") in _MODULES
    return getattr(node.target, "__name__", "") if is_known else ""


def bind(node: Node, **defaults: Any) -> dict[str, Any]:
    """A call's arguments by name. `defaults` has all of its function's parameters, in order."""
    return defaults | dict(zip(defaults, node.args, strict=False)) | dict(node.kwargs)


def chance_of(dropout: Node, fixes: bool = True) -> Any:
    """Of an element being dropped. Unless it `fixes` a symbolic one, that comes as its node."""
    given = bind(dropout, input=None, p=0.5, training=True)
    if given.get("train", given["training"]) is False:
        return 0
    return constant(given["p"]) if fixes else given["p"]


def source_of(node: Node) -> Any:
    """A call's first argument."""
    return node.args[0] if node.args else node.kwargs.get("input")


def returns_its_input(node: Node) -> bool:
    return any(value_of(node) is value_of(x) for x in tensor_inputs(node))


def has_inplace_flag(node: Node) -> bool:
    is_functional = getattr(node.target, "__module__", "") == "torch.nn.functional"
    is_flagged = node.kwargs.get("inplace") or any(x is True for x in node.args[-1:])
    return bool(is_functional and is_flagged and returns_its_input(node))


def is_barrier(node: Node) -> bool:
    """Whether it may change a tensor or a mode, so that no work may be moved across it."""
    name = name_of(node)
    if node.op in ("placeholder", "get_attr") or node.meta.get(IS_OURS):
        return False
    writes = name in IN_PLACE or name in _OTHER_WRITERS or "out" in node.kwargs
    is_in_place = name.endswith("_") and not name.endswith("__") or name.startswith("__i")
    return not name or writes or is_in_place or has_inplace_flag(node) or value_of(node) is None


def is_in_memory_anyway(node: Node) -> bool:
    """Whether Inductor would store the tensor even if no kernel of ours read it."""
    while name_of(node) in _VIEWS and len(node.users) == 1 and _shares_memory(node):
        node = source_of(node)
    return len(node.users) > 1 or name_of(node) not in _FUSED | RESHAPES


def _shares_memory(view: Node) -> bool:
    base, own = value_of(source_of(view)), value_of(view)
    return isinstance(base, Tensor) and own.untyped_storage() is base.untyped_storage()


def is_fresh(node: Any) -> bool:
    """Whether it makes a tensor that shares no memory with an earlier one."""
    if not name_of(node) or name_of(node) == "getitem" or not is_tensor(node):
        return False
    storage = value_of(node).untyped_storage()
    inputs = [value_of(x) for x in node.all_input_nodes]
    return all(
        is_plain_fake(x) and x.untyped_storage() is not storage
        for x in inputs
        if isinstance(x, Tensor)
    )


def product_type(user: Node) -> torch.dtype | None:
    """The type of the products that the node is, or that alone read it as a view."""
    has_own_type = any(isinstance(x, torch.dtype) for x in (*user.args, *user.kwargs.values()))
    if name_of(user) in PRODUCTS and "out" not in user.kwargs and not has_own_type:
        dtype: torch.dtype = value_of(user).dtype
        return dtype
    types = {*map(product_type, user.users)} if name_of(user) in RESHAPES else set()
    return types.pop() if len(types) == 1 else None


def is_needed_in_memory(users: Sequence[Node]) -> bool:
    """Whether Inductor would store a tensor for these users, and not fuse it into them."""
    if len(users) == 1 and name_of(users[0]) in _VIEWS:
        return is_needed_in_memory(list(users[0].users))
    return len(users) > 1 or any(name_of(user) not in _FUSED for user in users)


def takes_any_strides(node: Node) -> bool:
    """Whether only products read the tensor, through steps that would suit any other strides."""
    return all(
        (name_of(user) in ("contiguous", *PRODUCTS) and product_type(user) is not None)
        or (name_of(user) in ("transpose", "permute", "reshape") and takes_any_strides(user))
        for user in node.users
    )
