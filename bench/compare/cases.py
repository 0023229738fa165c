"""A workload's cases as tensors and functions."""

import json
import math
import re
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

import tiletune
from tiletune._operator import OPERATORS

Case = dict[str, Any]
Function = Callable[..., Any]

SPELLINGS = {
    "fp16": "float16",
    "f16": "float16",
    "bf16": "bfloat16",
    "fp32": "float32",
    "f32": "float32",
    "fp64": "float64",
    "f64": "float64",
    "i32": "int32",
    "i64": "int64",
}


def _add_rms_norm(x: Any, residual: Any, weight: Any) -> tuple[Any, Any]:
    total = x + residual
    return torch.nn.functional.rms_norm(total, x.shape[-1:], weight, 2.0**-23), total


def _rotary(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def _linear_cross_entropy(x: torch.Tensor, weight: torch.Tensor, target: torch.Tensor) -> Any:
    logits = torch.nn.functional.linear(x, weight)
    wide = torch.promote_types(logits.dtype, torch.float32)
    return torch.nn.functional.cross_entropy(logits.to(wide), target)


# With those whose namesake in `torch` takes other arguments than ours.
WITHOUT_A_NAMESAKE: dict[str, Function] = {
    "add_rms_norm": _add_rms_norm,
    "rotary": _rotary,
    "linear_cross_entropy": _linear_cross_entropy,
    "embedding": torch.nn.functional.embedding,
    "dropout": torch.nn.functional.dropout,
    "alpha_dropout": torch.nn.functional.alpha_dropout,
    **{
        name: getattr(torch.nn.functional, name)
        for name in ("batch_norm", "instance_norm", "adaptive_max_pool1d")
    },
    "masked_add": lambda x, y, mask: torch.where(mask, x + y, x),
    "gated_gelu": lambda x, bias, gate: torch.nn.functional.gelu(x + bias) * gate,
    "matmul_bias_gelu": lambda x, w, bias: torch.nn.functional.gelu(torch.addmm(bias, x, w)),
    "swiglu": lambda gate, up: torch.nn.functional.silu(gate) * up,
}
FUSED = {
    "add_rms_norm": tiletune.fuse(
        lambda x, residual, w: (tiletune.rms_norm(x + residual, x.shape[-1:], w), x + residual)
    ),
    "gated_gelu": tiletune.fuse(lambda x, bias, gate: tiletune.gelu(x + bias) * gate),
    "matmul_bias_gelu": tiletune.fuse(lambda x, w, bias: tiletune.gelu(x @ w + bias)),
    "swiglu": tiletune.fuse(lambda gate, up: tiletune.silu(gate) * up),
}


def read_cases(path: Path, fields: tuple[str, ...] = ("name", "op", "inputs")) -> list[Case]:
    string_or_comment = r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*[\s\S]*?\*/'
    text = re.sub(string_or_comment, lambda match: match[1] or "", path.read_text("utf-8-sig"))
    cases: list[Case] = json.loads(text)
    if not isinstance(cases, list) or not all(
        isinstance(case, dict) and {*fields} <= case.keys() for case in cases
    ):
        raise ValueError(f"it must be a list of cases, each with these fields: {', '.join(fields)}")
    return cases


def dtype_named(name: str) -> Any:
    name = name.lower().removeprefix("torch.")
    return getattr(torch, SPELLINGS.get(name, name))


def make_input(spec: dict[str, Any], device: str) -> torch.Tensor:
    dtype = dtype_named(spec["dtype"])
    shape = [int(size) for size in spec["shape"]]

    def filled(sizes: list[int]) -> torch.Tensor:
        match spec.get("fill", "normal"):
            case "normal":
                values = torch.randn(sizes, device=device)
                return values > 0 if dtype == torch.bool else values.to(dtype)
            case "small":
                return (torch.randn(sizes, device=device) * 0.02).to(dtype)
            case "uniform":
                return (torch.rand(sizes, device=device) * 0.99).to(dtype)
            case "randint":
                return torch.randint(spec["high"], sizes, device=device).to(dtype)
            case "sorted" | "reversed":
                values = torch.randint(spec["high"], [math.prod(sizes)], device=device)
                return (
                    values.sort(descending=spec["fill"] == "reversed").values.view(sizes).to(dtype)
                )
            case "labels":
                labels = torch.rand(sizes, device=device).argsort(-1)
                labels[..., spec["count"] :] = -1
                return labels.to(dtype)
        raise ValueError(f"there is no fill {spec['fill']!r}")

    match spec.get("layout", "contiguous"):
        case "contiguous":
            return filled(shape)
        case "transposed":
            return filled(shape).mT.contiguous().mT
        case "channels_last":
            return filled(shape).movedim(1, -1).contiguous().movedim(-1, 1)
        case "sliced":
            return filled(shape).repeat_interleave(2, -1)[..., ::2]
        case "offset":
            return (
                torch.empty(math.prod(shape) + 1, dtype=dtype, device=device)[1:]
                .view(shape)
                .copy_(filled(shape))
            )
        case "expanded":
            return filled([*shape[:-1], 1]).expand(shape)
    raise ValueError(f"there is no layout {spec['layout']!r}")


def _bound(function: Function, case: Case, ignored: Collection[str]) -> Function:
    """The function of the case's tensors alone."""
    arguments = {name: value for name, value in case.get("args", {}).items() if name not in ignored}
    if "dtype" in arguments:
        arguments["dtype"] = dtype_named(arguments["dtype"])
    if case["op"].startswith("fractional_max_pool"):
        arguments.setdefault("return_indices", True)
        return lambda x, samples: function(x, _random_samples=samples, **arguments)
    if case["op"] in ("cat", "stack"):
        return lambda *tensors: function(tensors, **arguments)
    if case["op"] in ("batch_norm", "instance_norm"):
        return lambda x, weight=None, bias=None: function(
            x, None, None, weight, bias, True, **arguments
        )
    if case["op"] == "alpha_dropout":
        arguments["training"] = True
    if case["op"] == "scatter_reduce":
        dim = arguments.pop("dim")
        return lambda x, index, src: function(x, dim, index, src, **arguments)
    if case["op"] == "rms_norm":
        arguments.setdefault(
            "eps", 2.0**-23
        )  # PyTorch's default follows the type, which the check widens.

    # What has no default goes by position, right after the first tensor, as the record has it.
    leading = []
    operator = OPERATORS.get(case["op"].removesuffix("_"))
    for parameter in operator.record.parameters[1:] if operator else ():
        if parameter.kind == "LastSizes":
            sizes = arguments.pop(parameter.name, case["inputs"][0]["shape"][-1:])
            leading.append(
                [int(size) for size in (sizes if isinstance(sizes, Sequence) else [sizes])]
            )
        elif parameter.kind != "Tensor" and not (parameter.default or parameter.is_keyword_only):
            leading.append(arguments.pop(parameter.name))
    if leading:
        return lambda x, *rest: function(x, *leading, *rest, **arguments)
    return partial(function, **arguments) if arguments else function


def ours(case: Case) -> Function | None:
    function = FUSED.get(case["op"]) or getattr(tiletune, case["op"], None)
    return function and _bound(function, case, ["backward"])


def theirs(case: Case) -> Function:
    op = case["op"]
    function = (
        WITHOUT_A_NAMESAKE.get(op) or getattr(torch, op, None) or getattr(torch.nn.functional, op)
    )
    return _bound(function, case, ["backward", "precision"])


def has_gradients(case: Case) -> bool:
    return is_backward(case) or trains(case)


def is_backward(case: Case) -> bool:
    return bool(case.get("args", {}).get("backward"))


def trains(case: Case) -> bool:
    return bool(case.get("train"))


def leaves_of(case: Case, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """The inputs, of which those that the case differentiates need a gradient."""
    operator = OPERATORS.get(case["op"])
    record = operator and operator.record
    tensors = [p.name for p in record.parameters if p.kind == "Tensor"] if record else []
    constants = [tensors.index(name) for name in record.constants] if record else []
    return [
        x.detach().requires_grad_(
            x.is_floating_point() and not spec.get("constant") and i not in constants
        )
        for i, (x, spec) in enumerate(zip(inputs, case["inputs"], strict=True))
    ]


def _training_step(
    case: Case, function: Function, inputs: Sequence[torch.Tensor]
) -> Callable[[], Any]:
    """A forward and a backward pass, which gives the float results and then the gradients."""
    leaves = leaves_of(case, inputs)
    wanted = [x for x in leaves if x.requires_grad]
    incoming: list[torch.Tensor] = []

    def step() -> tuple[torch.Tensor, ...]:
        results = [y for y in as_tuple(function(*leaves)) if y.is_floating_point()]
        if not incoming:
            # They are rounded to bfloat16, so that they are the same in every type. With the
            # inputs' seed they would equal an input, and a norm's gradient would cancel to nothing.
            random = torch.Generator("cuda" if torch.cuda.is_available() else "cpu").manual_seed(1)
            for y in results:
                values = torch.randn(y.shape, generator=random, device=random.device).bfloat16()
                incoming.append(torch.empty_like(y, requires_grad=False).copy_(values))
        return *(y.detach() for y in results), *torch.autograd.grad(results, wanted, incoming)

    return step


def call_of(case: Case, function: Function, inputs: Sequence[torch.Tensor]) -> Callable[[], Any]:
    """What is timed: the function, a training step, or the backward pass of its first result."""
    if trains(case):
        return _training_step(case, function, inputs)
    if not is_backward(case):
        return partial(function, *inputs)
    leaves = leaves_of(case, inputs)
    result = as_tuple(function(*leaves))[0]
    # Small integers, which are the same in every type and on every device.
    incoming = (torch.arange(result.numel(), device=result.device) % 7 // 2 + 1).view(result.shape)
    wanted = [x for x in leaves if x.requires_grad]
    return partial(
        torch.autograd.grad, result, wanted, incoming.to(result.dtype), retain_graph=True
    )


def as_tuple(results: Any) -> tuple[torch.Tensor, ...]:
    return tuple(results) if isinstance(results, tuple) else (results,)
