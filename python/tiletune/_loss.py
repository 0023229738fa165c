from collections.abc import Sequence

from tiletune._dispatch import Tensor
from tiletune._load import native
from tiletune._operator import Forward, Operator, Results, autocast_to_float32, like

_REDUCTIONS = ("none", "mean", "sum")


def _losses(inputs: Sequence[Tensor], options: Sequence[int]) -> Results:
    return [(inputs[0].shape[:-1] if _REDUCTIONS[options[0]] == "none" else (), inputs[0].dtype)]


_LOSS = Operator("multilabel_margin_loss", _losses)
_LOSS_BACKWARD = Operator("multilabel_margin_loss_backward", like(1))


def multilabel_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """As torch.nn.functional.multilabel_margin_loss."""
    if size_average is not None or reduce is not None:
        reduction = "none" if reduce is False else "sum" if size_average is False else "mean"
    if reduction not in _REDUCTIONS:
        raise native.Error(
            f"multilabel_margin_loss: reduction is {reduction!r}, and must be one of {_REDUCTIONS}"
        )
    return _LOSS((autocast_to_float32(input), target), _REDUCTIONS.index(reduction))


@_LOSS.backward(saves=lambda inputs, outputs: inputs)
def _(call: Forward, seed: Tensor, input: Tensor, target: Tensor) -> list[Tensor | None]:
    return [_LOSS_BACKWARD((seed, input, target), *call.options), None]
