"""All that tiletune uses of what PyTorch does not promise to keep.

tests/python/test_torch_private.py checks what each of these does, so that a new PyTorch that drops
or changes one fails there first.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.utils.checkpoint import CheckpointFunction

# Native code asks these at every call. Any public forms of them cost a Python frame.
count_dispatch_modes = torch._C._len_torch_dispatch_stack
is_jit_tracing = torch._C._is_tracing
is_autocasting = torch._C._is_any_autocast_enabled
is_deterministic = torch._C._get_deterministic_algorithms
is_transformed = torch._C._are_functorch_transforms_active
increment_version = torch._C._increment_version
version = torch.Tensor._version
current_gpu = getattr(torch._C, "_cuda_getDevice", None)
FORWARD_LEVEL = "_current_level"

# torch.compile's own code allocates with these. They skip the dispatcher, and save a microsecond.
empty_on_cpu = torch._C._dynamo.guards._empty_strided_cpu  # type: ignore[attr-defined]
empty_on_current_gpu = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]

TRANSFORMS_KEY = "FuncTorchDynamicLayerFrontMode"
"""The dispatch key that a call meets first inside `vmap` and the transforms of `torch.func`."""


def is_in_forward_mode() -> bool:
    return bool(getattr(forward_ad, FORWARD_LEVEL) >= 0)


def has_autocast_rule(name: str) -> bool:
    return torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", "AutocastCUDA")


def bare_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """`function.apply` without its Python prologue, which serves only transforms and costs 5 µs."""
    return super(torch.autograd.Function, function).apply  # type: ignore[misc, no-any-return]


def set_bare_backward(function: Any, method: Callable[..., Any]) -> None:
    """Has autograd call `method` itself, and not Python code that looks for `function.backward`."""
    function._backward_cls.apply = method


def allow_changes(context: Any, count: int) -> None:
    """Stops autograd from checking the first `count` saved tensors for changes in place."""
    for saved in context._raw_saved_tensors[:count]:
        saved.register_hooks(torch.Tensor.detach, torch.Tensor.detach)


# These serve `enable`.

Overload = torch._ops.OpOverload
spin_gpu: Callable[[int], None] = torch.cuda._sleep
no_torch_function = torch._C.DisableTorchFunction


def parameters_of(op: Overload) -> list[Any]:
    """Each has a `name`, `type`, `default_value`, `kwarg_only`, `is_out` and `is_write`."""
    return op._schema.arguments


def overloads_named(name: str, namespace: str = "aten") -> dict[str, Overload]:
    """Those overloads of an operator that the dispatcher knows, by their names."""
    if (packet := getattr(getattr(torch.ops, namespace), name, None)) is None:
        return {}
    every = {overload: getattr(packet, overload) for overload in packet.overloads()}
    return {key: op for key, op in every.items() if torch._C._dispatch_has_kernel(op.name())}


def has_kernel(op: Overload, key: str) -> bool:
    return torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)


def kernels_of(op: Overload, key: str) -> list[str]:
    """A line for each kernel that has this key. For one in Python, its signature is `(none)`."""
    lines = torch._C._dispatch_dump(op.name()).splitlines()
    return [line for line in lines if line.startswith((f"{key}:", f"{key} (inactive):"))]


def boxed_kernel(op: Overload, key: str) -> Callable[..., Any]:
    """The kernel that is registered now, to call for as long as it is. It keeps the GIL."""
    keys = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, key))
    return partial(torch.library.get_kernel(op, key).call_boxed, keys)


def direct_call(op: Overload, key: str) -> Callable[..., Any]:
    """Calls whichever kernel has that key, without the GIL, and wraps numbers as PyTorch does."""
    return partial(op._op_dk, getattr(torch._C.DispatchKey, key))


def saved_tensor_hooks() -> Any:
    """The two functions that pack and unpack what autograd saves, or None."""
    return torch._C._autograd._top_saved_tensors_default_hooks(True)


def checkpoint_in_force() -> object | None:
    """Inside activation checkpointing, an object that lives until its backward pass is over."""
    hooks = saved_tensor_hooks()
    is_checkpoint = hooks and getattr(hooks[0], "__module__", "") == "torch.utils.checkpoint"
    return hooks[0] if is_checkpoint else _reentrant_checkpoint()


class _Token:
    """Stands for a reentrant checkpoint, whose own context lives as long as the loss is kept."""


_REENTRANT_PASSES = {
    id(one.__code__) for one in (CheckpointFunction.forward, CheckpointFunction.backward)
}


def _reentrant_checkpoint() -> _Token | None:
    """Only the stack shows one, so that is searched wherever one could be running: in the forward
    pass of an autograd function, and in a backward pass. Of nested ones, the outermost counts."""
    is_in_function = not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()
    frame = sys._getframe() if is_in_function or is_in_backward_pass() else None
    context = None
    while frame:
        if id(frame.f_code) in _REENTRANT_PASSES:
            context = frame.f_locals.get("ctx", context)
        elif context is None and frame.f_code is torch.autograd.backward.__code__:
            break  # A checkpoint calls this once it has recomputed.
        frame = frame.f_back
    if context is None:
        return None

    def forget(*_: object) -> None:
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            tokens.clear()

    tokens: list[_Token] = vars(context).setdefault("tiletune_tokens", [])
    if not tokens:
        tokens.append(_Token())
        context.register_hook(forget)
    return tokens[0]


def is_in_backward_pass() -> bool:
    return torch._C._current_graph_task_id() != -1


def unregister(library: torch.library.Library) -> None:
    library._destroy()


def hide_from_dynamo(function: Callable[..., Any]) -> None:
    """As torch.compiler.disable, but it costs a call nothing, and imports nothing."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


# The rest serves the back end of torch.compile, which also uses what _backend/inductor.py names.

DispatchMode = torch.utils._python_dispatch.TorchDispatchMode
scale_each = torch._foreach_mul_
add_to_each = torch._foreach_add_
tree_leaves = torch.utils._pytree.tree_leaves
tree_map = torch.utils._pytree.tree_map
symbolic_dispatch = torch._C._EnablePythonDispatcher
"""Inside it, PyTorch's operators take symbolic sizes."""


def is_plain_fake(x: Any) -> bool:
    """Whether it stands for a dense tensor of no subclass, outside any transform."""
    is_fake = type(x) is torch._subclasses.FakeTensor
    return is_fake and x.layout == torch.strided and not x.is_nested
