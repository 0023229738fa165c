"""Our operator, made to look like PyTorch's for the calls of one problem."""

from typing import Any

import torch

from tiletune._load import native
from tiletune._takeover.services import Arguments, Keywords, Service


class StandIn:
    """It is modelled on what PyTorch's kernel `returned` for one call, so its results have the
    same types and layouts. Anything here may raise `native.Error`, if we cannot do such calls."""

    def __init__(self, service: Service, args: Arguments, kwargs: Keywords, returned: Any) -> None:
        results = returned if isinstance(returned, tuple) else (returned,)
        self._wanted = [result is not None for result in results[: service.result_count]]
        # Copies keep no autograd graph alive.
        self._unused = [_like(value) for value in results[service.result_count :]]
        # As cuDNN's reserve space may be. Its backward pass would read what we had left there.
        if any(x.dtype == torch.uint8 and x.numel() for x in tensors_in(self._unused)):
            raise native.Error("PyTorch keeps bytes of its own for the backward pass")
        if not (outputs := self._outputs_in(returned)):
            raise native.Error("PyTorch computes nothing for it")
        self._operation = service.make_operation(self._wanted)
        self._binding = service.bind(args, kwargs)
        self._layouts = [native.TensorLayout(output) for output in outputs]
        self.device = outputs[0].device
        self._is_emulated = self.device.type == "cpu"

        # Any other type may follow from PyTorch's default dtype, which our kernels do not read.
        dtypes = {x.dtype for x in tensors_in(args)}
        if service.is_elementwise and outputs[0].dtype not in dtypes:
            raise native.Error("the result's type is none of the operands'")
        # PyTorch's versions differ in what a number becomes that is too large for one.
        if any(dtype.is_floating_point and dtype.itemsize == 1 for dtype in dtypes):
            raise native.Error("8-bit floats stay with PyTorch")

    def _outputs_in(self, returned: Any) -> tuple[torch.Tensor, ...]:
        return tensors_in(returned)[: sum(self._wanted)]

    def _operands(self, args: Arguments, kwargs: Keywords) -> tuple[Arguments, Arguments]:
        arguments, outputs = self._binding.apply(args, kwargs)
        return arguments, outputs or tuple(map(native.TensorLayout.empty, self._layouts))

    def plans(self, args: Arguments, kwargs: Keywords, returned: Any = None) -> str | None:
        """A hash of the plans that `run` would use, or None, having queued those that are missing.

        Results that PyTorch has `returned` for these arguments save allocating others.
        """
        if returned is None:
            return native.plans_if_ready(self._operation, *self._operands(args, kwargs))
        arguments, _ = self._binding.apply(args, kwargs)
        return native.plans_if_ready(self._operation, arguments, self._outputs_in(returned))

    def check(self, args: Arguments, kwargs: Keywords, returned: Any) -> None:
        """Tunes and compiles as the mode says, and raises whatever a launch would."""
        arguments, _ = self._binding.apply(args, kwargs)
        outputs = self._outputs_in(returned)
        native.prepare(lambda: self._operation.launch(arguments, outputs, None))

    def run(self, args: Arguments, kwargs: Keywords, waits: bool = False) -> Any:
        """Returns what PyTorch's kernel would, or None if that must do this call after all."""
        arguments, outputs = self._operands(args, kwargs)
        if not native.try_launch(self._operation, arguments, outputs, waits):
            return None
        if self._is_emulated and _has_found_bad_data():
            return None
        if len(self._wanted) == 1 and not self._unused:
            return outputs[0]
        remaining = iter(outputs)
        results = [next(remaining) if is_wanted else None for is_wanted in self._wanted]
        return (*results, *map(_like, self._unused))


def _like(value: Any) -> Any:
    return torch.empty_like(value) if isinstance(value, torch.Tensor) else value


def tensors_in(values: Any) -> tuple[torch.Tensor, ...]:
    if isinstance(values, tuple | list):
        return tuple(tensor for value in values for tensor in tensors_in(value))
    return (values,) if isinstance(values, torch.Tensor) else ()


def _has_found_bad_data() -> bool:
    """On the CPU, PyTorch raises for a bad index in the same call, and so it is given the call."""
    try:
        native.synchronize()
    except native.Error:
        return True
    return False
