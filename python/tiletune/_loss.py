"""The losses, whose functions also take PyTorch's older ways to name a reduction."""

from typing import Any

from tiletune._load import HAS_TORCH, native
from tiletune._operation import entry, needs_gradient
from tiletune._operator import OPERATORS
from tiletune._values import Tensor

if HAS_TORCH:
    from tiletune import _tensors


def _reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    if size_average is None and reduce is None:
        return reduction
    return "none" if reduce is False else "sum" if size_average is False else "mean"


@entry(OPERATORS["multilabel_margin_loss"])
def multilabel_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """As torch.nn.functional.multilabel_margin_loss."""
    reduction = _reduction(size_average, reduce, reduction)
    return OPERATORS["multilabel_margin_loss"](input, target, reduction)


@entry(OPERATORS["cross_entropy"])
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """As torch.nn.functional.cross_entropy. It computes in float32, and keeps no probabilities."""
    reduction = _reduction(size_average, reduce, reduction)
    return OPERATORS["cross_entropy"](
        input, target, weight, ignore_index, reduction, label_smoothing
    )


@entry(OPERATORS["nll_loss"])
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """As torch.nn.functional.nll_loss."""
    reduction = _reduction(size_average, reduce, reduction)
    return OPERATORS["nll_loss"](input, target, weight, ignore_index, reduction)


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: Any = None,
) -> Tensor:
    """As torch.nn.functional.linear_cross_entropy, for a `linear_weight` that is a matrix. It holds
    the logits of at most 4,096 rows at a time, and takes no `options`."""
    if options is not None:
        raise native.Error("linear_cross_entropy: it chooses its own chunks, and takes no options")
    dtype = None
    if HAS_TORCH and _tensors.autocasts(input):
        input, linear_weight, linear_bias = map(
            _tensors.lowered, (input, linear_weight, linear_bias)
        )
        dtype = "float32"
    return OPERATORS["linear_cross_entropy"](
        *(input, linear_weight, target, linear_bias, weight, reduction, ignore_index),
        *(label_smoothing, needs_gradient([input]), needs_gradient([linear_weight]), dtype),
    )
