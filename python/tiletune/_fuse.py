"""Python functions of tensors as single kernels."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from tiletune import _fusible
from tiletune._dropout import draw_seed
from tiletune._expression import DRAWING, Expression, Symbol, Trace
from tiletune._load import HAS_TORCH, native
from tiletune._normed_program import program_for
from tiletune._operation import with_python_numbers
from tiletune._values import describe

if HAS_TORCH:
    import torch

# The backward pass must fit a kernel's 32 arguments too, and compile in seconds.
MAX_INPUTS = 12
MAX_OUTPUTS = 4
MAX_OPERATIONS = 128

_fusible.fill_in()


@contextmanager
def _following_pytorch(tracing: Trace) -> Iterator[None]:
    """Lets the trace see the function's `no_grad`, and the modules that it calls."""

    def check(module: Any, args: tuple[Any, ...]) -> None:
        is_traced = any(isinstance(x, Symbol) and x.trace is tracing for x in args)
        if is_traced and isinstance(module, torch.nn.Dropout | torch.nn.AlphaDropout):
            tracing.refuse(
                f"eval() would not turn off a fused {type(module).__name__}; call "
                "F.dropout(x, p, training), and pass training as an argument"
            )

    with torch.enable_grad(), torch.nn.modules.module.register_module_forward_pre_hook(check):
        always, tracing.is_grad_enabled = tracing.is_grad_enabled, torch.is_grad_enabled
        yield
        tracing.is_grad_enabled = always


class Fused:
    """What `fuse` returns."""

    def __init__(self, function: Callable[..., Any]) -> None:
        name = getattr(function, "__name__", "")
        name = name if name.isidentifier() else "fused"
        self._signature = inspect.signature(getattr(function, "forward", function))
        parameters = self._signature.parameters.values()
        if not 0 < len(parameters) <= MAX_INPUTS or any(
            p.kind not in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters
        ):
            raise native.Error(
                f"{name}: a fused function has from 1 to {MAX_INPUTS} plain parameters"
            )

        tracing = Trace(name, len(parameters) + 1, MAX_OPERATIONS)
        *inputs, seed = tracing.inputs
        with _following_pytorch(tracing) if HAS_TORCH else nullcontext():
            result = function(*inputs)
        if result is None:
            tracing.refuse("the function returns nothing")
        self._gives_tuple = isinstance(result, tuple | list)
        outputs = list(result) if self._gives_tuple else [result]
        if not 0 < len(outputs) <= MAX_OUTPUTS:
            raise native.Error(f"{name}: a fused function has from 1 to {MAX_OUTPUTS} results")
        draws = seed.index in tracing.needed_by([tracing.symbol(y).index for y in outputs])
        self._program = program_for(tracing.finish(outputs, range(len(inputs) + draws)))

    def __deepcopy__(self, memo: object) -> "Fused":
        return self  # It never changes, and so a copy of a model need not tune or load again.

    def __getstate__(self) -> tuple[str, bool, inspect.Signature]:
        """What was traced is pickled, and not the function, which may be a lambda."""
        parameters = self._signature.parameters.values()
        plain = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
        return self._program.text, self._gives_tuple, plain

    def __setstate__(self, state: tuple[str, bool, inspect.Signature]) -> None:
        text, self._gives_tuple, self._signature = state
        self._program = program_for(Expression.parse(text))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        program = self._program
        if kwargs or len(args) + program.draws != len(program.parameters):
            args = self._bind(args, kwargs)
        result = self._with_seed(args) if program.draws else program(*args)
        return (result,) if self._gives_tuple and not isinstance(result, tuple) else result

    def _with_seed(self, args: tuple[Any, ...]) -> Any:
        tracing = next((x.trace for x in args if isinstance(x, Symbol)), None)
        if tracing is None:
            return self._program(*args, draw_seed(self._program.name, args))

        def draw_anew(op: str, operands: list[Any], _: Any) -> Symbol | None:
            return tracing.draw(op, *operands[:2]) if op in DRAWING else None

        results = self._program.expression.inline([*args, 0], draw_anew)
        return results[0] if len(results) == 1 else tuple(results)

    def source(self, *args: Any, **kwargs: Any) -> str:
        """The CUDA source that a call with arguments of these types compiles."""
        arguments = with_python_numbers(self._bind(args, kwargs)) + (0,) * self._program.draws
        return self._program.compiled.source(tuple(map(describe, arguments)))

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return bound.args


def fuse(function: Callable[..., Any]) -> Fused:
    """Traces a function, once, into one tuned kernel. Autograd works through it.

    It may use elementwise operators, dropout, and reductions, softmax and norms along the last
    dimensions, in tiletune's spelling or PyTorch's. Its arguments are tensors, which broadcast
    together, or numbers, which may change from call to call at no cost. It may return several
    results. Two of its arguments may meet in a `matmul`, whose elementwise epilogue the rest is.
    Or it may hold one batch, instance or group norm, whose kernels then do what follows it.
    """
    return Fused(function)
