"""A user's kernel as a function that returns its outputs, and that autograd can go back through."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from tiletune._load import is_compiling, native


def make_function(
    title: str,
    launch: Callable[..., None],
    parameters: Sequence[str],
    output_names: Sequence[str],
    outputs: Callable[..., Any],
    backward: Callable[..., Mapping[str, Any]],
) -> Callable[..., Any]:
    """The function has the parameters of `outputs`. Those of `backward` say what is saved."""
    signature = inspect.signature(outputs).parameters
    input_names = [*signature]
    defaults = {
        name: one.default for name, one in signature.items() if one.default is not one.empty
    }
    names = [*input_names, *output_names]
    others = [name for name in parameters if name not in output_names]
    if unknown := [name for name in input_names if name not in others]:
        raise native.Error(
            f"{title}: outputs takes {unknown[0]}, and may take: {', '.join(others)}"
        )
    incoming = [f"grad_{name}" for name in output_names]
    wanted = [*inspect.signature(backward).parameters]
    if unknown := [name for name in wanted if name not in names + incoming]:
        raise native.Error(
            f"{title}: backward asks for {unknown[0]}, "
            f"and may ask for: {', '.join(names + incoming)}"
        )

    class KernelFunction(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *inputs: Any) -> Any:
            made = outputs(*inputs)
            results = tuple(made) if isinstance(made, (tuple, list)) else (made,)
            if len(results) != len(output_names):
                raise native.Error(
                    f"{title}: outputs must give a tuple of tensors, for: {', '.join(output_names)}"
                )
            values = dict(zip(names, (*inputs, *results), strict=True))
            launch(**values)
            kept = {name: values[name] for name in wanted if name in values}
            ctx.saved_names = [name for name in kept if isinstance(kept[name], torch.Tensor)]
            ctx.save_for_backward(*[kept[name] for name in ctx.saved_names])
            ctx.others = {name: kept[name] for name in kept if name not in ctx.saved_names}
            if len(results) > 1 and not is_compiling():
                # Autograd would launch a fill of zeros for each unused output, wanted or not.
                ctx.set_materialize_grads(False)
                ctx.forms = [(y.shape, y.dtype, y.device) for y in results]
            return results if len(results) > 1 else results[0]

        @staticmethod
        def backward(ctx: Any, *grad_outputs: Any) -> tuple[Any, ...]:
            values = {
                **ctx.others,
                **dict(zip(ctx.saved_names, ctx.saved_tensors, strict=True)),
                **dict(zip(incoming, grad_outputs, strict=True)),
            }
            for i, name in enumerate(incoming):
                if name in wanted and values[name] is None:
                    shape, dtype, device = ctx.forms[i]
                    values[name] = torch.zeros(shape, dtype=dtype, device=device)
            gradients = backward(**{name: values[name] for name in wanted})
            if not isinstance(gradients, dict) or any(
                name not in input_names for name in gradients
            ):
                raise native.Error(
                    f"{title}: backward must return a dict "
                    f"whose keys are among: {', '.join(input_names)}"
                )
            needed = [
                name for name, need in zip(input_names, ctx.needs_input_grad, strict=True) if need
            ]
            for name in needed:
                if name not in gradients:
                    raise native.Error(f"{title}: {name} needs a gradient, and backward gives none")
            return tuple(gradients[name] if name in needed else None for name in input_names)

    def function(*args: Any, **kwargs: Any) -> Any:
        rest = input_names[len(args) :]
        given = {**defaults, **kwargs}
        wrong = [name for name in [*rest, *kwargs] if (name in rest) != (name in given)]
        if wrong or len(args) > len(input_names):
            cause = f"{wrong[0]} is missing or unknown" if wrong else "it has too many arguments"
            raise native.Error(f"{title}: {cause}; its parameters are: {', '.join(input_names)}")
        return KernelFunction.apply(*args, *[given[name] for name in rest])  # type: ignore[no-untyped-call]

    return function
