"""Runs a region on tensors that have no memory, before it is taken.

That shows whether we can run it, and which results it gives. It also has its kernels compiled in
the background, while Inductor compiles its own.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from tiletune._backend.launches import call_of
from tiletune._backend.nodes import hint
from tiletune._load import native
from tiletune._torch_private import DispatchMode, tree_leaves, tree_map
from tiletune._values import describe


def _imagined(x: Any) -> Any:
    if not isinstance(x, Tensor):
        return x
    return native.ImaginedTensor(describe(x), int(x.storage_offset()) * x.itemsize)


class _CompilingAhead(DispatchMode):
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        results = op(*args, **kwargs or {})
        if (call := call_of(op, args)) is not None:
            call.operation.native.compile_ahead(
                tuple(map(_imagined, call.arguments)), tuple(map(_imagined, results))
            )
        return results


def _stand_in(x: Any, trains: bool) -> Any:
    if not isinstance(x, Tensor):
        return hint(x)
    sizes, strides = [*map(hint, x.shape)], [*map(hint, x.stride())]
    offset = hint(x.storage_offset()) or 0
    span = 1 + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    memory = torch.empty(offset + max(span, 0), dtype=x.dtype, device="meta")
    return memory.as_strided(sizes, strides, offset).requires_grad_(trains and x.requires_grad)


def summary_of(values: Any) -> str:
    """All that the rehearsal of a call on these arguments depends on."""

    def facts(x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        return x.dtype, x.device, x.shape, x.stride(), x.storage_offset(), x.requires_grad

    return repr(tree_map(facts, values))


def rehearse(function: Callable[..., Any], arguments: Sequence[Any], trains: bool) -> Any:
    """Returns the results as a list, or None if one of our operators refuses."""
    device = next(x.device for x in tree_leaves(arguments) if isinstance(x, Tensor))
    try:
        with (
            torch.cuda.device(device) if device.type == "cuda" else nullcontext(),
            torch.inference_mode(False),
            torch.set_grad_enabled(trains),
        ):
            stand_ins = tree_map(lambda x: _stand_in(x, trains), arguments)
            leaves = [x for x in tree_leaves(stand_ins) if getattr(x, "requires_grad", False)]
            with _CompilingAhead():  # type: ignore[no-untyped-call]
                results = tree_leaves(function(*stand_ins))
                if recorded := [y for y in results if y.requires_grad]:
                    gradients = [torch.empty_like(y) for y in recorded]
                    torch.autograd.grad(recorded, leaves, gradients, allow_unused=True)
    except native.Error:
        return None
    return results
