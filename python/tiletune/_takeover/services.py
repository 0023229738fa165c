"""Which of PyTorch's operators each record serves, and how their arguments correspond."""

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from tiletune._load import native
from tiletune._program import ELEMENTWISE
from tiletune._torch_private import Overload, has_kernel, kernels_of, overloads_named, parameters_of

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]

SHARED_KERNEL = "CompositeExplicitAutograd"
"""The dispatch key of a kernel that serves every device, beneath autograd."""
GATHERED = "tiletune_gathered"
"""The namespace of operators that gather several of PyTorch's, for one kernel to serve."""


@dataclass(frozen=True)
class Service:
    op: Overload
    make_operation: Callable[[list[bool]], native.Operation]
    """It is told which of the results are wanted."""
    defaults: dict[str, Any]
    """For each of our parameters, its value if PyTorch's operator has no counterpart."""
    takers: list[str]
    """For each of PyTorch's first parameters, the one of ours that takes its argument, or `_`.
    A first one of `*` spreads a list of tensors over our first parameters."""
    gains: native.Gains
    result_count: int = 1
    """How many results ours has. PyTorch's further ones carry nothing in the calls that we do."""
    is_elementwise: bool = False

    def written(self, args: Arguments, kwargs: Keywords) -> list[torch.Tensor]:
        """The arguments that receive the results of a call in place or with `out=`."""
        return [
            kwargs[parameter.name] if parameter.kwarg_only else args[position]
            for position, parameter in enumerate(parameters_of(self.op))
            if parameter.is_write
        ]

    def changed(self, args: Arguments, kwargs: Keywords) -> list[torch.Tensor]:
        """Those, and a norm's running statistics, which PyTorch's schemas do not mark."""
        given = zip(self.takers, args, strict=False)
        running = [x for taker, x in given if taker.startswith("running_") and x is not None]
        return self.written(args, kwargs) + running

    def bind(self, args: Arguments, kwargs: Keywords) -> "Binding":
        theirs = parameters_of(self.op)
        spreads = self.takers[0] == "*"
        listed = [*self.defaults][: len(args[0])] if spreads else []
        if spreads and (len(listed) < len(args[0]) or set(listed) & set(self.takers)):
            raise native.Error("it has too many tensors")
        given = [*listed, *(parameter.name for parameter in theirs[: len(args)]), *kwargs]
        for parameter in theirs[len(self.takers) :]:
            # The dispatcher leaves out the arguments that are at their defaults.
            if parameter.name in given and not parameter.is_out:
                raise native.Error(f"{parameter.name} is not at its default")

        counterparts = dict(zip(self.takers, theirs, strict=False))
        positions: list[int] = []
        constants: list[Any] = []
        for name, default in self.defaults.items():
            counterpart = counterparts.get(name)
            if name in listed:
                positions.append(listed.index(name))
            elif counterpart is not None and counterpart.name in given:
                positions.append(given.index(counterpart.name))
            else:
                positions.append(len(given) + len(constants))
                constants.append(default if counterpart is None else counterpart.default_value)
        written = [given.index(parameter.name) for parameter in theirs if parameter.is_write]
        return Binding(positions, constants, written, spreads)


@dataclass(frozen=True)
class Binding:
    """Where our arguments and outputs are among a call's arguments, keywords and `constants`."""

    arguments: list[int]
    constants: list[Any]
    outputs: list[int]
    spreads: bool
    """Whether the tensors in the first argument come before all those."""

    def apply(self, args: Arguments, kwargs: Keywords) -> tuple[Arguments, Arguments]:
        value = (
            *(args[0] if self.spreads else ()),
            *args,
            *kwargs.values(),
            *self.constants,
        ).__getitem__
        return tuple(map(value, self.arguments)), tuple(map(value, self.outputs))


def _named(serves: str) -> Iterator[tuple[Overload, list[str]]]:
    """Reads a record's `serves`, less any operator that this version of PyTorch lacks."""
    for name, overload, takers in re.findall(r"(\w+)\.?(\w*)\((.*?)\)", serves):
        overloads = overloads_named(name) or overloads_named(name, GATHERED)
        if op := overloads.get(overload or "default"):
            yield op, takers.split(", ")


def _declared() -> Iterator[Service]:
    for record in native.serving_records():
        defaults = {p.name: ast.literal_eval(p.default or "None") for p in record.parameters}
        for op, takers in _named(record.serves):
            make = partial(native.Operator, record)
            yield Service(op, make, defaults, takers, record.gains, len(record.results))
    for function in native.elementwise_records():
        program = ELEMENTWISE[function.name]
        for op, takers in _named(function.serves):
            yield Service(
                op,
                partial(_compiled, function.name),
                dict.fromkeys(program.parameters),
                takers,
                native.Gains.if_irregular,
                is_elementwise=True,
            )


def _compiled(name: str, _wanted: Sequence[bool]) -> native.Operation:
    return ELEMENTWISE[name].compiled


def _forms_of(op: Overload) -> Iterator[Overload]:
    """The operator, and those that do the same in place or with `out=`."""

    def inputs(one: Overload) -> list[tuple[str, str]]:
        return [(p.name, str(p.type)) for p in parameters_of(one) if not p.is_out]

    name = op.overloadpacket.__name__
    for overloads in (overloads_named(name, op.namespace), overloads_named(f"{name}_")):
        yield from (other for other in overloads.values() if inputs(other) == inputs(op))


def is_overridden(op: Overload, backend: str) -> bool:
    """Another library may take its kernel away at any time, and so we could not call it."""
    kernels = kernels_of(op, backend)
    return len(kernels) > 1 or any(":: (none)" in kernel for kernel in kernels)


def services(backend: str) -> Iterator[Service]:
    for service in _declared():
        for op in _forms_of(service.op):
            # A form that has no kernel of its own on this back end is built on one that has.
            is_leaf = has_kernel(op, backend) or (
                op is service.op and has_kernel(op, SHARED_KERNEL)
            )
            if is_leaf and not is_overridden(op, backend):
                yield replace(service, op=op)
