"""The margin loss, whose function also takes PyTorch's older ways to name a reduction."""

from tiletune._operation import entry
from tiletune._operator import OPERATORS
from tiletune._values import Tensor


@entry(OPERATORS["multilabel_margin_loss"])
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
    return OPERATORS["multilabel_margin_loss"](input, target, reduction)
