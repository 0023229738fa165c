"""Expressions of the elementwise operators as single kernels."""

import inspect
from collections.abc import Callable
from typing import Any

from tiletune._expression import Expression, trace
from tiletune._load import native
from tiletune._operation import with_python_numbers
from tiletune._program import AutocastProgram
from tiletune._values import describe

# The backward pass must fit a kernel's 32 arguments too, and compile in seconds.
MAX_INPUTS = 12
MAX_OUTPUTS = 4
MAX_OPERATIONS = 128


class Fused:
    """What `fuse` returns."""

    def __init__(self, function: Callable[..., Any]) -> None:
        name = getattr(function, "__name__", "")
        name = name if name.isidentifier() else "fused"
        self._signature = inspect.signature(function)
        parameters = self._signature.parameters.values()
        if not 0 < len(parameters) <= MAX_INPUTS or any(
            p.kind not in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters
        ):
            raise native.Error(
                f"{name}: a fused function has from 1 to {MAX_INPUTS} plain parameters"
            )

        def results(*inputs: Any) -> list[Any]:
            result = function(*inputs)
            self._gives_tuple = isinstance(result, tuple | list)
            outputs = list(result) if self._gives_tuple else [result]
            if not 0 < len(outputs) <= MAX_OUTPUTS:
                raise native.Error(f"{name}: a fused function has from 1 to {MAX_OUTPUTS} results")
            return outputs

        self._program = AutocastProgram(trace(name, len(parameters), results, MAX_OPERATIONS))

    def __deepcopy__(self, memo: object) -> "Fused":
        return self  # It never changes, and so a copy of a model need not tune or load again.

    def __getstate__(self) -> tuple[str, bool, inspect.Signature]:
        """What was traced is pickled, and not the function, which may be a lambda."""
        parameters = self._signature.parameters.values()
        plain = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
        return self._program.text, self._gives_tuple, plain

    def __setstate__(self, state: tuple[str, bool, inspect.Signature]) -> None:
        text, self._gives_tuple, self._signature = state
        self._program = AutocastProgram(Expression.parse(text))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != len(self._program.parameters):
            args = self._bind(args, kwargs)
        result = self._program(*args)
        return (result,) if self._gives_tuple and not isinstance(result, tuple) else result

    def source(self, *args: Any, **kwargs: Any) -> str:
        """The CUDA source that a call with arguments of these types compiles."""
        arguments = with_python_numbers(self._bind(args, kwargs))
        return self._program.compiled.source(tuple(map(describe, arguments)))

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return bound.args


def fuse(function: Callable[..., Any]) -> Fused:
    """Traces a function of tiletune's elementwise operators, once, into one tuned kernel.

    Its arguments are tensors, which broadcast together, or numbers, which may change from call to
    call at no cost. It may return several results. Autograd works through it. Two of
    its arguments may meet in a `matmul`, whose epilogue the rest then is.
    """
    return Fused(function)
