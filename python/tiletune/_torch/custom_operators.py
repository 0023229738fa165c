"""The operators `torch.ops.tiletune.*`, for tracing, transforms and subclasses of Tensor.

An ordinary call never comes here, since a custom operator costs more than a launch.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from tiletune._any_kernel import KERNELS
from tiletune._load import native
from tiletune._operation import Arguments, Operation
from tiletune._operator import OPERATORS, Operator
from tiletune._program import Program, program_of
from tiletune._tensors import CarriedFloat, device_of, unpack
from tiletune._torch import autograd, transforms
from tiletune._torch.shapes import empty_results
from tiletune._torch_private import TRANSFORMS_KEY

_library = torch.library.Library("tiletune", "DEF")

# A CUDA graph would freeze a float that comes in a tensor. So the calls that have one use an
# overload that torch.compile leaves out of its graphs.
_OVERLOADS = {"": (), ".with_floats": (torch.Tag.cudagraph_unsafe,)}
_SCHEMA_TYPES = {
    "int": "SymInt",
    "Dim": "SymInt",
    "DType": "ScalarType",
    "choice": "str",
    **dict.fromkeys(("int[]", "Dims", "LastSizes"), "SymInt[]"),
}


def _with_floats(arguments: Arguments) -> Arguments:
    return tuple(x.tensor.item() if isinstance(x, CarriedFloat) else x for x in arguments)


def launch(
    operation: Operation, arguments: Arguments, fake: Callable[[], list[Tensor]]
) -> list[Tensor]:
    arguments = _with_floats(arguments)
    if (found := operation.native.run(arguments, None)) is not None:
        return [found] if operation.result_count == 1 else list(found)
    results = fake()
    moved = tuple(x.to(results[0].device) if isinstance(x, Tensor) else x for x in arguments)
    operation.native.launch(moved, tuple(results), None)
    return results


def _needs(arguments: Sequence[Any]) -> list[bool]:
    return [isinstance(x, Tensor) and x.requires_grad for x in arguments]


def _no_gradient(value: Any) -> Any:
    """PyTorch takes an empty list for one of tensors, and wants the same back."""
    return [] if isinstance(value, list) and not value else None


class _OperatorKernels:
    """For an operator that has a record. A last argument says which of its results are wanted."""

    def __init__(self, operator: Operator) -> None:
        self._record = operator.record
        types = [
            _SCHEMA_TYPES.get(p.kind, p.kind) + "?" * p.may_be_none for p in self._record.parameters
        ]
        parameters = [
            f"{kind} {name}" for kind, name in zip(types, operator.parameters, strict=True)
        ]
        self.schema = f"({', '.join(parameters)}, bool[] wanted) -> Tensor[]"
        self._giving = cache(partial(Operator, self._record))

    def fake(self, *inputs: Any) -> list[Tensor]:
        device = device_of(self._record.name, inputs)
        return empty_results(self._giving(tuple(inputs[-1])).native, inputs[:-1], device)

    def real(self, *inputs: Any) -> list[Tensor]:
        return launch(self._giving(tuple(inputs[-1])), inputs[:-1], partial(self.fake, *inputs))

    def transformed(self, *inputs: Any) -> list[Tensor]:
        # An outer transform may differentiate the call, and then needs the optional results.
        wanted = inputs[-1] if self._record.is_backward else [True] * len(inputs[-1])
        results = transforms.run(self._record.name, self._giving(tuple(wanted)), inputs[:-1])
        return results[: sum(inputs[-1])]

    def keep(self, ctx: Any, inputs: Arguments, output: list[Tensor]) -> None:
        ctx.nothing = [_no_gradient(value) for value in inputs]
        if any(result.is_floating_point() for result in output):
            autograd.keep(ctx, self._record.name, inputs[:-1], output, _needs(inputs[:-1]))

    def backward(self, ctx: Any, grad_results: list[Tensor | None]) -> tuple[Any, ...]:
        gradients = [*autograd.gradients_of(ctx, grad_results), None]
        return tuple(n if g is None else g for g, n in zip(gradients, ctx.nothing, strict=True))


class _ProgramKernels:
    """For every expression. `kinds` and the two lists are those of `_tensors.pack`."""

    schema = "(str text, str kinds, Tensor[] tensors, Scalar[] numbers) -> Tensor[]"

    @staticmethod
    def _read(text: str, kinds: str, tensors: Any, numbers: Any) -> tuple[Program, Arguments]:
        return program_of(text), unpack(kinds, tensors, (), numbers)

    def fake(self, *inputs: Any) -> list[Tensor]:
        program, arguments = self._read(*inputs)
        device = device_of(program.name, arguments, takes_scalars=True)
        shapes = [x.shape for x in arguments if isinstance(x, Tensor)]
        if not (program.factors or program.changes_ranks) and any(
            isinstance(n, torch.SymInt) for shape in shapes for n in shape
        ):
            torch.broadcast_shapes(*shapes)  # It guards that the right symbols are equal.
        return empty_results(program.native, arguments, device)

    def real(self, *inputs: Any) -> list[Tensor]:
        return launch(*self._read(*inputs), partial(self.fake, *inputs))

    def transformed(self, *inputs: Any) -> list[Tensor]:
        program, arguments = self._read(*inputs)
        if program.factors:
            return [program.in_two_steps(arguments)]
        return transforms.run(program.text, program, arguments)

    def keep(self, ctx: Any, inputs: Arguments, output: list[Tensor]) -> None:
        program, arguments = self._read(*inputs)
        _, ctx.kinds, _, numbers = inputs
        ctx.nothing = _no_gradient(numbers)
        if any(result.is_floating_point() for result in output):
            autograd.keep(ctx, program.text, arguments, output, _needs(arguments))

    def backward(self, ctx: Any, grad_results: list[Tensor | None]) -> tuple[Any, ...]:
        pairs = zip(ctx.kinds, autograd.gradients_of(ctx, grad_results), strict=True)
        return None, None, [gradient for kind, gradient in pairs if kind != "n"], ctx.nothing


def _check_kernel(number: int, *packed: Any) -> None:
    device_of(KERNELS[number]._name, unpack(*packed))


def _run_kernel(number: int, kinds: str, tensors: Any, written: Any, numbers: Any) -> None:
    _check_kernel(number, kinds, tensors, written, numbers)
    KERNELS[number]._native.launch(_with_floats(unpack(kinds, tensors, written, numbers)), None)
    torch.autograd.graph.increment_version(written)


def _define(name: str, schema: str, real: Any, fake: Any, tags: Any = ()) -> None:
    _library.define(name + schema, tags=tags)
    _library.impl(name, real, "CompositeExplicitAutograd")
    torch.library.register_fake(f"tiletune::{name}", fake, lib=_library)


def _define_with_gradient(
    name: str, kernels: _OperatorKernels | _ProgramKernels, tags: Any = ()
) -> None:
    _define(name, kernels.schema, kernels.real, kernels.fake, tags)
    _library.impl(name, kernels.transformed, TRANSFORMS_KEY)
    torch.library.register_autograd(
        f"tiletune::{name}", kernels.backward, setup_context=kernels.keep, lib=_library
    )


def register() -> None:
    native.set_planner(autograd.plan_for)
    for name, operator in OPERATORS.items():
        _define_with_gradient(name, _OperatorKernels(operator))
    for overload, tags in _OVERLOADS.items():
        _define_with_gradient(f"program{overload}", _ProgramKernels(), tags)
        schema = (
            "(int number, str kinds, Tensor[] tensors, Tensor(a!)[] written, Scalar[] numbers)"
            " -> ()"
        )
        _define(f"kernel{overload}", schema, _run_kernel, _check_kernel, tags)
