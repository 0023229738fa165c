"""PyTorch takes cross-entropy apart above autograd, so no hook beneath autograd sees it whole.

A kernel here gathers the parts into three operators of our own. Those run PyTorch's kernels, and
are hooked, timed and taken over like any other.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tiletune import _torch_private as private
from tiletune._load import native
from tiletune._takeover.hook import Hook, Watch
from tiletune._takeover.override import Override
from tiletune._takeover.services import GATHERED, SHARED_KERNEL, is_overridden
from tiletune._tensors import autocasts, needs_gradient

_MEAN, _NOT_IGNORED = 1, -100

# With fewer bytes of logits, the passes that are saved take less time than the detour.
_LEAST_BYTES = 8 << 20
# The detour costs the host as much as this many hooked calls.
_PASSES_OF_A_DETOUR = 5

_aten = torch.ops.aten
_COMPOSITE_KERNEL = "CompositeImplicitAutograd"
_composite = private.direct_call(_aten.cross_entropy_loss.default, _COMPOSITE_KERNEL)
_library = torch.library.Library(GATHERED, "DEF")
_TARGET = "Tensor target, Tensor? weight, int reduction, int ignore_index"


def _whole(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
    label_smoothing: float,
    _dtype: torch.dtype,
) -> Any:
    """The result's type depends on autocast, and is an argument only to tell the problems apart."""
    return _composite(input, target, weight, reduction, ignore_index, label_smoothing)


def _forward(
    logs: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
    dtype: torch.dtype,
) -> Any:
    """`logs` is the log_softmax of the logits. Autocast widens it to `dtype`."""
    return _aten.nll_loss_forward(logs.to(dtype), target, weight, reduction, ignore_index)


def _backward(
    grad_loss: Tensor,
    logs: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
    total_weight: Tensor,
) -> Any:
    # It is never read, but CUDA's kernel would copy one that is not contiguous.
    is_widened = grad_loss.dtype != logs.dtype
    sizes_alone = logs.new_empty(logs.shape, dtype=grad_loss.dtype) if is_widened else logs.detach()
    options = weight, reduction, ignore_index, total_weight
    return _through_logs(_aten.nll_loss_backward(grad_loss, sizes_alone, target, *options), logs)


def _through_logs(grad_logs: Tensor, logs: Tensor) -> Any:
    return _aten._log_softmax_backward_data(grad_logs.to(logs.dtype), logs, 1, logs.dtype)


def _define(name: str, schema: str, kernel: Any) -> Any:
    _library.define(name + schema)
    _library.impl(name, kernel, SHARED_KERNEL)
    return private.overloads_named(name, GATHERED)["default"]


_WHOLE = _define(
    "cross_entropy",
    f"(Tensor input, {_TARGET}, float label_smoothing, ScalarType dtype) -> Tensor",
    _whole,
)
_FORWARD = _define(
    "cross_entropy_forward",
    f"(Tensor logs, {_TARGET}, ScalarType dtype) -> (Tensor, Tensor)",
    _forward,
)
_BACKWARD = _define(
    "cross_entropy_backward",
    f"(Tensor grad_loss, Tensor logs, {_TARGET}, Tensor total_weight) -> Tensor",
    _backward,
)


class CrossEntropy(torch.autograd.Function):
    """It keeps the log_softmax, as PyTorch does, since a program may change its logits before the
    backward pass. That is a second result, so that a second derivative can flow through it."""

    @staticmethod
    def forward(
        ctx: Any,
        input: Tensor,
        target: Tensor,
        weight: Tensor | None,
        options: tuple[int, int],
        dtype: torch.dtype,
    ) -> tuple[Tensor, Tensor]:
        logs = _aten._log_softmax(input, 1, False)
        loss, total_weight = _FORWARD(logs, target, weight, *options, dtype)
        ctx.save_for_backward(logs, target, weight, total_weight)
        ctx.set_materialize_grads(False)
        ctx.options = options
        return loss, logs

    @staticmethod
    def backward(ctx: Any, grad_loss: Tensor | None, grad_logs: Tensor | None) -> Any:
        logs, target, weight, total_weight = ctx.saved_tensors
        gradient = None
        if grad_loss is not None:
            # Only PyTorch's own operators have derivatives, and rules for subclasses and vmap.
            is_final = not torch.is_grad_enabled() and _is_plain([grad_loss])
            backward = _BACKWARD if is_final else _backward
            reduction, ignored = ctx.options
            gradient = backward(grad_loss, logs, target, weight, reduction, ignored, total_weight)
        if grad_logs is not None:
            more = _through_logs(grad_logs, logs)
            gradient = more if gradient is None else gradient + more
        return gradient, None, None, None, None


def _is_plain(values: Sequence[Any]) -> bool:
    """Whether nothing traces or transforms the call, and it has no subclass of tensor."""
    return not (
        private.count_dispatch_modes()
        or private.is_transformed()
        or private.is_jit_tracing()
        or private.is_in_forward_mode()
        or native.problem_key(tuple(values), {}, 0) is None
    )


class Detour:
    """Sends calls of cross-entropy through those operators, while their hooks pay."""

    def __init__(self, hooks: Sequence[Hook], backend: str, force: bool, watch: Watch) -> None:
        by_op = {hook.service.op: hook for hook in hooks}
        self._without_gradient, self._with_gradient = by_op[_WHOLE], by_op[_BACKWARD]
        self._least_bytes, self._watch = 0 if force else _LEAST_BYTES, watch
        # Inference mode skips autograd's key.
        op, keys = _aten.cross_entropy_loss.default, (f"Autograd{backend}", backend)
        self._overrides = [Override(op, key) for key in keys]
        self._is_free = not any(is_overridden(op, key) for key in (*keys, "Autograd"))

    def follow_hooks(self) -> None:
        if self._is_free and (self._without_gradient.is_on or self._with_gradient.is_on):
            for override in self._overrides:
                override.put(self._handle)
        else:
            for override in reversed(self._overrides):
                override.remove()

    def _handle(
        self,
        input: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        reduction: int = _MEAN,
        ignore_index: int = _NOT_IGNORED,
        label_smoothing: float = 0.0,
    ) -> Any:
        arguments = input, target, weight, reduction, ignore_index, label_smoothing
        self._watch.note_caller()
        self._without_gradient.account.passes += 1
        self._with_gradient.account.passes += 1
        with private.no_torch_function():
            if not _is_plain(arguments) or input.nbytes < self._least_bytes:
                return _composite(*arguments)
            dtype = torch.float32 if autocasts(input) else input.dtype
            if not needs_gradient([input, target, weight]):
                hook = self._without_gradient
                hook.account.passes += 1
                return _WHOLE(*arguments, dtype) if hook.is_on else _composite(*arguments)
            if not self._with_gradient.is_on or not _can_record(*arguments, dtype):
                return _composite(*arguments)
            self._with_gradient.account.passes += _PASSES_OF_A_DETOUR
            record: Any = CrossEntropy.apply
            return record(input, target, weight, (reduction, ignore_index), dtype)[0]


def _can_record(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    _reduction: int,
    _ignore_index: int,
    label_smoothing: float,
    dtype: torch.dtype,
) -> bool:
    """A checkpoint must save the same tensors when it recomputes, even after a `disable`."""
    return (
        input.ndim == 2
        and (target.shape, target.dtype) == (input.shape[:1], torch.int64)
        and (weight is None or (weight.dtype == dtype and not weight.requires_grad))
        and label_smoothing == 0
        and private.saved_tensor_hooks() is None
    )


private.hide_from_dynamo(Detour._handle)
