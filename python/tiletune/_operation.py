"""Sends a call the quickest way that is right for its arguments."""

import inspect
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, TypeVar, cast

from tiletune import _foreign
from tiletune._batching import Structure
from tiletune._load import HAS_TORCH, is_compiling, native
from tiletune._values import as_number

if HAS_TORCH:
    from tiletune import _dtensor, _tensors

Arguments = tuple[Any, ...]
Function = TypeVar("Function", bound=Callable[..., Any])


def is_torch(values: Sequence[Any]) -> bool:
    return HAS_TORCH and _tensors.has_tensor(values)


def needs_gradient(values: Sequence[Any]) -> bool:
    return HAS_TORCH and _tensors.needs_gradient(values)


def with_python_numbers(values: Arguments) -> Arguments:
    return values if is_compiling() else tuple(map(as_number, values))


class Operation(ABC):
    """An operator that has a record, or an expression. Its arguments are given by position."""

    converts_to_out = False
    """Whether `out` may have another type than the result."""

    def __init__(
        self, name: str, compiled: native.Operation, parameters: Sequence[str], structure: Structure
    ) -> None:
        self.name = name
        self.native = compiled
        self.parameters = parameters
        self.structure = structure
        self.autocasts = False
        self.result_count = 1
        self.internal_slots: Sequence[int] = ()

    def __call__(self, *arguments: Any, out: Any = None) -> Any:
        """Returns the result, or a tuple of them if there are several."""
        return self.call(arguments, out)

    def call(self, arguments: Arguments, out: Any = None) -> Any:
        """The same, once what autocast asks for has been done."""
        if not is_compiling() and (result := self.native.run(arguments, out)) is not None:
            return result
        results = self._take_over(with_python_numbers(arguments), self._outs(out))
        return results[0] if len(results) == 1 else tuple(results)

    def results_of(self, arguments: Arguments) -> list[Any]:
        results = self.call(arguments)
        return [results] if self.result_count == 1 else list(results)

    @abstractmethod
    def dispatch(self, arguments: Arguments) -> Sequence[Any]:
        """Calls the custom operator, which tracers, transforms and subclasses of Tensor can see."""

    def _outs(self, out: Any) -> Sequence[Any]:
        if out is None or self.result_count == 1:
            return [] if out is None else [out]
        if not isinstance(out, tuple | list) or len(out) != self.result_count:
            raise native.Error(f"{self.name}: out must be a tuple of {self.result_count} tensors")
        return out

    def _take_over(self, arguments: Arguments, outs: Sequence[Any]) -> Sequence[Any]:
        if not is_torch(arguments):
            if is_torch(outs):
                raise native.Error(f"{self.name}: out is a PyTorch tensor, and so must an input be")
            return _foreign.run(self.name, self.native, arguments, outs, self.converts_to_out)
        _tensors.check_arguments(self.name, arguments)
        if outs:
            _tensors.write(self.name, self.results_of(arguments), outs, self.converts_to_out)
            return outs
        if _dtensor.has_dtensor(arguments):
            return _dtensor.run(self.name, self.structure, self.results_of, arguments)
        return self.dispatch(arguments)

    def as_step(self) -> Callable[..., Any]:
        """A function of the arguments, for a backward pass. Autocast does not apply to it."""

        def step(*arguments: Any) -> Any:
            return self.call(arguments)

        count = len(self.parameters)
        native.accelerate(
            step, self.native, [("", i) for i in range(count)], count, {}, count, False, None
        )
        return step


def entry(
    operation: Operation, tuple_type: type | None = None, renamed: Mapping[str, str] | None = None
) -> Callable[[Function], Function]:
    """For an operator's public function. A call on plain tensors that passes only parameters of
    `operation` then goes straight to native code, and the function's body must mean the same.
    `renamed` gives the operation's names for parameters that the function calls otherwise."""

    def decorate(function: Function) -> Function:
        parameters = inspect.signature(function).parameters.values()
        slots = {"out": -1} | {name: slot for slot, name in enumerate(operation.parameters)}
        slots |= {own: slots[name] for own, name in (renamed or {}).items()}
        defaults = {
            slots[p.name]: p.default
            for p in parameters
            if p.default is not p.empty and slots.get(p.name, -1) >= 0
        }
        defaults |= dict.fromkeys(operation.internal_slots)
        function = with_numpy_names(function) if "dim" in slots else function
        native.accelerate(
            function,
            operation.native,
            [(sys.intern(p.name), slots.get(p.name, -2)) for p in parameters],
            sum(p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters),
            defaults,
            len(operation.parameters),
            operation.autocasts,
            tuple_type,
        )
        return function

    return decorate if HAS_TORCH else with_numpy_names


def with_numpy_names(function: Function) -> Function:
    """Lets `axis` and `keepdims` stand for `dim` and `keepdim`, as PyTorch does."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        for alias, name in (("axis", "dim"), ("keepdims", "keepdim")):
            if alias in kwargs and name in kwargs:
                raise native.Error(f"{function.__name__}: it is given both {name} and {alias}")
            if alias in kwargs:
                kwargs[name] = kwargs.pop(alias)
        return function(*args, **kwargs)

    return cast(Function, call)
