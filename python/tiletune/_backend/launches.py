"""`torch.ops.tiletune.launch`, which is how a compiled graph calls any of our kernels.

The operators of _torch/custom_operators.py serve autograd and transforms, and cost the host too
much for a model's step. Once the backward pass has been traced, this one takes their place. Its
first argument is JSON that says all about the call, so a cached graph needs nothing of the process
that compiled it.
"""

import json
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node
from torch.nn import functional
from torch.torch_version import TorchVersion

from tiletune._backend.inductor import call_directly
from tiletune._backend.nodes import are_fixed, value_of
from tiletune._load import native
from tiletune._operation import Operation
from tiletune._operator import OPERATORS, Operator
from tiletune._program import program_of
from tiletune._replacements import COMPILED, Row
from tiletune._tensors import device_of, unpack
from tiletune._torch.custom_operators import launch
from tiletune._torch.shapes import empty_results
from tiletune._torch_private import is_deterministic
from tiletune._values import dtype_name


@cache
def _operation(key: str, wanted: tuple[bool, ...]) -> Operation:
    return Operator(OPERATORS[key].record, wanted) if key in OPERATORS else program_of(key)


class Call(NamedTuple):
    key: str
    """The name of an operator, or the text of a program."""
    wanted: tuple[bool, ...]
    arguments: Sequence[Any]

    @property
    def operation(self) -> Operation:
        return _operation(self.key, self.wanted)


def call_of(op: Any, args: Sequence[Any]) -> Call | None:
    """Reads a call of the custom operator of a record or a program."""
    if op is torch.ops.tiletune.program.default:
        text, kinds, tensors, numbers = args
        return Call(text, (), unpack(kinds, tensors, (), numbers))
    name = op.overloadpacket.__name__ if getattr(op, "namespace", "") == "tiletune" else ""
    return Call(name, tuple(args[-1]), args[:-1]) if name in OPERATORS else None


def _pytorch_can_stand_in(call: Call) -> bool:
    """Attention takes seconds to compile, and lengths that vary may each need a binary, which no
    rehearsal can foresee. With no gradient and no dropout, PyTorch's gives the same result."""
    if call.key != "scaled_dot_product_attention" or call.wanted != (True, False):
        return False
    _, key, _, mask, chance, is_causal, *_ = call.arguments
    return not (are_fixed(value_of(key).shape) or chance or (is_causal and mask is not None))


def packed(call: Call, force: bool) -> tuple[str, list[Node], list[Node]] | None:
    """The arguments of `launch` for a call in a graph. It takes no symbolic float."""
    tensors: dict[int, Node] = {}
    sizes: list[tuple[int, int | None, Node]] = []

    def without_nodes(value: Any, slot: int, place: int | None = None) -> Any:
        if isinstance(value, list | tuple):
            return [without_nodes(item, slot, place) for place, item in enumerate(value)]
        if not isinstance(value, Node):
            return dtype_name(value) if isinstance(value, torch.dtype) else value
        if isinstance(value_of(value), Tensor):
            tensors[slot] = value
        else:
            sizes.append((slot, place, value))
        return None

    constants = [without_nodes(value, slot) for slot, value in enumerate(call.arguments)]
    if not all(isinstance(value_of(node), int | torch.SymInt) for *_, node in sizes):
        return None
    problem = ", ".join(
        f"{dtype_name(x.dtype)}{list(x.shape)}" for x in map(value_of, tensors.values())
    )
    places = [size[:2] for size in sizes]
    may_decline = not force and _pytorch_can_stand_in(call)
    text = json.dumps([call.key, call.wanted, constants, [*tensors], places, problem, may_decline])
    return text, [*tensors.values()], [node for *_, node in sizes]


class _Site:
    """The calls that have one text."""

    def __init__(self, text: str) -> None:
        key, wanted, self._constants, self._slots, self._places, *rest = json.loads(text)
        problem, self.may_decline = rest
        self.operation = _operation(key, tuple(wanted))
        name = f"tiletune::{self.operation.name}"
        self.row: Row = COMPILED.setdefault((name, problem), {"calls": 0})

    def arguments(self, tensors: Sequence[Tensor], sizes: Sequence[Any]) -> tuple[Any, ...]:
        values = self._constants.copy()
        for slot, x in zip(self._slots, tensors, strict=False):
            values[slot] = x
        for (slot, place), size in zip(self._places, sizes, strict=False):
            old = values[slot]
            values[slot] = size if place is None else [*old[:place], size, *old[place + 1 :]]
        return tuple(values)


_site = cache(_Site)
_settled: set[tuple[Operation, bytes | None]] = set()
"""The problems for which PyTorch need no longer stand in."""
_MOST_SETTLED = 4096


def _fake(text: str, tensors: Sequence[Tensor], sizes: Sequence[Any]) -> list[Tensor]:
    site = _site(text)
    device = device_of(site.operation.name, tensors, takes_scalars=True)
    return empty_results(site.operation.native, site.arguments(tensors, sizes), device)


def tiletune_launch(text: str, tensors: Sequence[Tensor], sizes: Sequence[int]) -> Any:
    site = _site(text)
    arguments, allocate = site.arguments(tensors, sizes), partial(_fake, text, tensors, sizes)
    if site.may_decline and _is_being_tuned(site.operation, arguments, allocate):
        query, key, value, mask, _, is_causal, scale, is_grouped, _ = arguments
        theirs = functional.scaled_dot_product_attention(
            query, key, value, mask, is_causal=is_causal, scale=scale, enable_gqa=is_grouped
        )
        return [allocate()[0].copy_(theirs)]
    site.row["calls"] += 1
    return native.tuning_in_background(launch, site.operation, arguments, allocate)


def _is_being_tuned(
    operation: Operation, arguments: tuple[Any, ...], allocate: Callable[[], list[Tensor]]
) -> bool:
    key = operation, native.problem_key(arguments, {}, 0)
    if key in _settled:
        return False
    switches = native.settings().mode in ("tune", "background") and not is_deterministic()
    if switches and native.plans_if_ready(operation.native, arguments, tuple(allocate())) is None:
        return True
    if len(_settled) >= _MOST_SETTLED:
        _settled.clear()
    _settled.add(key)
    return False


_library = torch.library.Library("tiletune", "FRAGMENT")
_library.define("launch(str text, Tensor[] tensors, SymInt[] sizes) -> Tensor[]")
_library.impl("launch", tiletune_launch, "CompositeExplicitAutograd")
torch.library.register_fake("tiletune::launch", _fake, lib=_library)
if TorchVersion(torch.__version__) >= "2.11":
    call_directly(torch.ops.tiletune.launch.default, tiletune_launch)
