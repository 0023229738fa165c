"""batch_norm and instance_norm, which may change their running statistics."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tiletune._expression import FUSIBLE, Symbol
from tiletune._operation import Arguments, entry
from tiletune._operator import OPERATORS, Operator
from tiletune._values import Tensor


class _Norm(Operator):
    def dispatch(self, arguments: Arguments) -> Sequence[Any]:
        """A custom operator changes no argument, so here the running statistics follow apart."""
        input, weight, bias, mean, variance, is_training, momentum, eps = arguments
        if not is_training or mean is None or variance is None or input.numel() == 0:
            return super().dispatch(arguments)
        results = super().dispatch((input, weight, bias, None, None, True, momentum, eps))
        dims = [0] * (self.name == "batch_norm") + [*range(2, input.ndim)]
        dtype = "float64" if input.itemsize == 8 else "float32"
        own_variance, own_mean = MOMENTS.call((input.detach(), dims, 1, True, dtype))
        for running, own in ((mean, own_mean), (variance, own_variance)):
            running.copy_(running * (1 - momentum) + own.mean(0).flatten() * momentum)
        return results


MOMENTS = Operator(OPERATORS["var"].record, [True, True])
_BATCH = _Norm(OPERATORS["batch_norm"].record)
_INSTANCE = _Norm(OPERATORS["instance_norm"].record)


@entry(_BATCH)
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """As torch.nn.functional.batch_norm."""
    if isinstance(input, Symbol):
        return FUSIBLE["batch_norm"](
            input, running_mean, running_var, weight, bias, training, momentum, eps
        )
    return _BATCH(input, weight, bias, running_mean, running_var, training, momentum, eps)


@entry(_INSTANCE, renamed={"use_input_stats": "training"})
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """As torch.nn.functional.instance_norm."""
    if isinstance(input, Symbol):
        return FUSIBLE["instance_norm"](
            input, running_mean, running_var, weight, bias, use_input_stats, momentum, eps
        )
    return _INSTANCE(input, weight, bias, running_mean, running_var, use_input_stats, momentum, eps)


class Norm(NamedTuple):
    """A norm's options, as a function of its tensors."""

    name: str
    groups: int | None
    training: bool
    momentum: float
    eps: float

    def __call__(
        self, x: Any, weight: Any, bias: Any, mean: Any = None, variance: Any = None
    ) -> Any:
        if self.groups is not None:
            return OPERATORS["group_norm"](x, self.groups, weight, bias, self.eps)
        operator = _BATCH if self.name == "batch_norm" else _INSTANCE
        return operator(x, weight, bias, mean, variance, self.training, self.momentum, self.eps)
