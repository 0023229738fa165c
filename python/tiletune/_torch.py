"""Calls that need PyTorch's dispatcher: for autograd, autocast, torch.compile and subclasses.

The eager path without those never comes here, since a custom operator costs more than a launch.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor
from torch.autograd import forward_ad

from tiletune._gradient import backward_of
from tiletune._layout import describe, dimension_order, product_shape
from tiletune._load import native
from tiletune._program import Program, parse

KERNELS: WeakValueDictionary[int, Any] = WeakValueDictionary()
"""Users' kernels, by the number that stands for them in a graph."""

# `kinds` gives the arguments' order: t for the next of `tensors`, w of `written`, n of `numbers`.
library = torch.library.Library("tiletune", "DEF")
library.define("fused(str program, str kinds, Tensor[] tensors, Scalar[] numbers) -> Tensor[]")
library.define(
    "kernel(int number, str kinds, Tensor[] tensors, Tensor(a!)[] written, Scalar[] numbers) -> ()"
)


def has_tensor(operands: Sequence[Any]) -> bool:
    return any(isinstance(operand, Tensor) for operand in operands)


def _split(
    name: str, operands: Sequence[Any], written: Sequence[int] = ()
) -> tuple[str, dict[str, list[Any]]]:
    kinds = ""
    groups: dict[str, list[Any]] = {"t": [], "w": [], "n": []}
    for position, operand in enumerate(operands):
        if isinstance(operand, Tensor):
            check_tensor(name, operand)
            kinds += "w" if position in written else "t"
        elif isinstance(operand, (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)):
            kinds += "n"
        else:
            raise native.Error(
                f"{name}: an argument is a {type(operand).__name__}, "
                "and must be a PyTorch tensor or a real number"
            )
        groups[kinds[-1]].append(operand)
    return kinds, groups


def _join(kinds: str, **groups: Sequence[Any]) -> list[Any]:
    rest = {kind: iter(group) for kind, group in groups.items()}
    return [next(rest[kind]) for kind in kinds]


def check_tensor(name: str, tensor: Tensor) -> None:
    if tensor.layout != torch.strided or tensor.is_complex():
        raise native.Error(f"{name}: sparse and complex tensors are not supported")
    if forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None:
        raise native.Error(f"{name}: forward-mode autograd is not supported")


def needs_gradient(operands: Sequence[Any]) -> bool:
    return torch.is_grad_enabled() and any(
        isinstance(x, Tensor) and x.requires_grad for x in operands
    )


def _autocasts(tensors: Sequence[Tensor]) -> bool:
    return any(tensor.is_cuda for tensor in tensors) and torch.is_autocast_enabled("cuda")


def _device_of(tensors: Sequence[Tensor]) -> torch.device:
    """As in PyTorch, a 0-dim tensor on the CPU goes with any other."""
    return next((x for x in tensors if x.ndim > 0 or x.device.type != "cpu"), tensors[0]).device


def _empty_results(
    text: str, kinds: str, tensors: list[Tensor], numbers: list[Any]
) -> list[Tensor]:
    program = parse(text)
    stand_ins = {torch.SymBool: True, torch.SymInt: 1, torch.SymFloat: 1.0}
    operands = _join(
        kinds, t=tensors, n=[stand_ins.get(type(number), number) for number in numbers]
    )
    if program.product is not None:
        shape = product_shape(program.name, *(operands[i] for i in program.product.operands))
        order = list(range(len(shape)))
    else:
        try:
            shape = torch.broadcast_shapes(*(tensor.shape for tensor in tensors))
        except RuntimeError as error:
            raise native.Error(f"{program.name}: the sizes do not broadcast: {error}") from None
        order = dimension_order(shape, [(tensor.shape, tensor.stride()) for tensor in tensors])
    return [
        torch.empty_permuted(shape, order, dtype=getattr(torch, dtype), device=_device_of(tensors))
        for dtype in program.native.result_types(describe(operands))
    ]


def _fused(text: str, kinds: str, tensors: list[Tensor], numbers: list[Any]) -> list[Tensor]:
    results = _empty_results(text, kinds, tensors, numbers)
    tensors = [x.to(results[0].device) if x.ndim == 0 and x.is_cpu else x for x in tensors]
    parse(text).native.launch(_join(kinds, t=tensors, n=numbers), results, None)
    return results


def _save_for_backward(
    ctx: Any, inputs: tuple[str, str, list[Tensor], list[Any]], output: list[Tensor]
) -> None:
    text, kinds, tensors, numbers = inputs
    operands = _join(kinds, t=tensors, n=numbers)
    ctx.places = [position for position, kind in enumerate(kinds) if kind == "t"]
    ctx.wanted = {
        i: (operands[i].shape, operands[i].dtype, operands[i].device)
        for i in ctx.places
        if operands[i].requires_grad
    }
    ctx.has_numbers = bool(numbers)
    ctx.set_materialize_grads(False)  # Zeros for an unused result could meet an infinite slope.
    wide = "float64" if any(tensor.dtype == torch.float64 for tensor in tensors) else "float32"
    ctx.derive = partial(backward_of, text, tuple(ctx.wanted), wide=wide)
    ctx.saved = ctx.derive(tuple(i for i, y in enumerate(output) if y.is_floating_point())).saved
    ctx.kinds, saved = _split("fuse", [operands[i] for i in ctx.saved])
    ctx.numbers = saved["n"]
    ctx.save_for_backward(*saved["t"])


def _backward(
    ctx: Any, gradients: list[Tensor | None]
) -> tuple[None, None, list[Tensor | None], list[None] | None]:
    from tiletune._reduction import sum_to_size  # It is built on this module.

    results = {}
    if seeds := {i: seed for i, seed in enumerate(gradients) if seed is not None}:
        backward = ctx.derive(tuple(seeds))
        saved = dict(
            zip(ctx.saved, _join(ctx.kinds, t=ctx.saved_tensors, n=ctx.numbers), strict=True)
        )
        values = [*seeds.values(), *(saved[i] for i in backward.saved)]
        if backward.program is not None:
            kinds, groups = _split(backward.program.name, values)
            values += torch.ops.tiletune.fused(
                backward.program.text, kinds, groups["t"], groups["n"]
            )
        for i, (shape, dtype, device) in ctx.wanted.items():
            results[i] = sum_to_size(values[backward.gradients[i]], shape).to(device, dtype)
    # PyTorch takes an empty list for one of tensors, and wants the same back.
    return None, None, [results.get(i) for i in ctx.places], None if ctx.has_numbers else []


def run_program(program: Program, operands: Sequence[Any], out: Any) -> list[Tensor]:
    kinds, groups = _split(program.name, operands)
    if not groups["t"] or not (out is None or isinstance(out, Tensor)):
        raise native.Error(
            f"{program.name}: an input, and out if it is given, must be PyTorch tensors"
        )
    autocasts = out is None and _autocasts(groups["t"])
    text = program.autocast_text if autocasts else program.text
    if out is not None and needs_gradient([*operands, out]):
        raise native.Error(
            f"{program.name}: out= does not support autograd, and an argument needs a gradient"
        )
    results: list[Tensor] = torch.ops.tiletune.fused(text, kinds, groups["t"], groups["n"])
    return results if out is None else [write(program.name, results[0], out)]


def write(name: str, result: Tensor, out: Tensor) -> Tensor:
    if out.shape != result.shape and out.numel() == 0:
        out.resize_(result.shape)
    if (
        out.shape != result.shape
        or out.device != result.device
        or not _can_cast(result.dtype, out.dtype)
    ):
        raise native.Error(
            f"{name}: the result is {result.dtype} {list(result.shape)} on {result.device}, which "
            f"cannot be written to {out.dtype} {list(out.shape)} on {out.device}"
        )
    return out.copy_(result)


def _can_cast(source: torch.dtype, target: torch.dtype) -> bool:
    return (
        target.is_floating_point
        or source == torch.bool
        or (not source.is_floating_point and target != torch.bool)
    )


def is_autocast(value: object) -> bool:
    return (
        isinstance(value, Tensor)
        and value.dtype in (torch.float16, torch.bfloat16)
        and _autocasts([value])
    )


def lowered_type(value: object) -> torch.dtype | None:
    """What torch.autocast turns it into as a factor of a product, if that is another type."""
    if not (isinstance(value, Tensor) and value.is_floating_point() and _autocasts([value])):
        return None
    dtype = torch.get_autocast_dtype("cuda")
    return None if value.dtype in (dtype, torch.float64) else dtype


def has_autocast_rule(name: str) -> bool:
    """For an operator of PyTorch's that has one only in some versions."""
    return torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", "AutocastCUDA")


def _kernel(
    number: int, kinds: str, tensors: list[Tensor], written: list[Tensor], numbers: list[Any]
) -> None:
    KERNELS[number]._native.launch(_join(kinds, t=tensors, w=written, n=numbers), None)
    torch.autograd.graph.increment_version(written)


def run_kernel(name: str, number: int, operands: Sequence[Any], written: Sequence[int]) -> None:
    if needs_gradient(operands):
        raise native.Error(
            f"{name}: a Kernel has no backward pass, and an argument needs a gradient; "
            "call it in a torch.autograd.Function"
        )
    kinds, groups = _split(name, operands, written)
    torch.ops.tiletune.kernel(number, kinds, groups["t"], groups["w"], groups["n"])


for _name, _real, _fake in (
    ("fused", _fused, _empty_results),
    ("kernel", _kernel, lambda *_: None),
):
    library.impl(_name, _real, "CompositeExplicitAutograd")
    torch.library.register_fake(f"tiletune::{_name}", _fake, lib=library)
torch.library.register_autograd(
    "tiletune::fused", _backward, setup_context=_save_for_backward, lib=library
)
