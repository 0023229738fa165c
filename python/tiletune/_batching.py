"""Which dimensions of a call are a batch, whose members do not affect each other.

`vmap` adds such a dimension, and DTensor may split one over devices.
"""

from collections.abc import Sequence
from typing import Any

from tiletune._values import is_array

MAX_RANK = 8
Labels = list[int | None]
"""For each dimension of a tensor, the dimension of the results that it runs along as a batch,
counted from the end; or None if the operator combines its elements."""


class Structure:
    """That of an operator of which nothing is known, and so has no batch."""

    def labels(self, arguments: Sequence[Any]) -> list[Labels]:
        return [[None] * x.ndim if is_array(x) else [] for x in arguments]

    def with_batch(self, arguments: Sequence[Any], batched: Sequence[bool]) -> list[Any] | None:
        """The arguments of one call that does the work of a call for each member of a batch. The
        tensors that are `batched` have it as a new first dimension. None if there is no such call.
        """
        return None


class Broadcast(Structure):
    """That of an expression, in which two operands may be the factors of a product."""

    def __init__(self, factors: Sequence[int] = ()) -> None:
        self._factors = factors

    def labels(self, arguments: Sequence[Any]) -> list[Labels]:
        if any(arguments[i].ndim < 2 for i in self._factors):
            return super().labels(arguments)
        labels: list[Labels] = [list(range(-x.ndim, 0)) if is_array(x) else [] for x in arguments]
        for i, depth in zip(self._factors, (-1, -2), strict=False):
            labels[i][depth] = None
        return labels

    def with_batch(self, arguments: Sequence[Any], batched: Sequence[bool]) -> list[Any] | None:
        ranks = {i: x.ndim - batched[i] for i, x in enumerate(arguments) if is_array(x)}
        types = {str(arguments[i].dtype) for i in ranks} - {"torch.bool"}
        # With a batch, a 0-dim tensor would count for more in the promotion of types.
        promotes = len(types) > 1 and any(batched[i] and rank == 0 for i, rank in ranks.items())
        rank = max(ranks.values())
        if promotes or rank == MAX_RANK or not self._multiplies_batches(ranks, batched):
            return None
        return [
            x[(slice(None), *[None] * (rank - ranks[i]))] if batched[i] else x
            for i, x in enumerate(arguments)
        ]

    def _multiplies_batches(self, ranks: dict[int, int], batched: Sequence[bool]) -> bool:
        if not self._factors:
            return True
        left, right = self._factors
        if (ranks[left], ranks[right]) == (1, 2):
            # A batch of vectors is a matrix, if all else is a vector or a number.
            others = [rank for i, rank in ranks.items() if i != right]
            return batched[left] and not batched[right] and max(others) == 1
        return min(ranks[left], ranks[right]) >= 2 and (batched[left] or batched[right])


class AlongRows(Broadcast):
    """That of an expression that also works along its last `dims` dimensions."""

    def __init__(self, dims: int) -> None:
        super().__init__()
        self._dims = dims

    def labels(self, arguments: Sequence[Any]) -> list[Labels]:
        return [
            [dim if dim is not None and dim < -self._dims else None for dim in labels]
            for labels in super().labels(arguments)
        ]


class AlongDims(Structure):
    """That of an operator that works along the dimensions that one argument names, and whose
    tensors all have the same dimensions."""

    def __init__(self, slot: int, keepdim_slot: int | None) -> None:
        self._slot = slot
        self._keepdim_slot = keepdim_slot

    def _along(self, arguments: Sequence[Any], ranks: set[int]) -> list[int] | None:
        """Those dimensions, counted from the end. None if there are none, or a mistake."""
        given = arguments[self._slot]
        dims = list(given) if isinstance(given, (list, tuple, range)) else [given]
        rank = max(ranks)
        if len(ranks) > 1 or not dims or not all(d is not None and -rank <= d < rank for d in dims):
            return None
        return [dim % rank - rank for dim in dims]

    def labels(self, arguments: Sequence[Any]) -> list[Labels]:
        along = self._along(arguments, {x.ndim for x in arguments if is_array(x)})
        if along is None:
            return super().labels(arguments)
        drops = self._keepdim_slot is not None and not arguments[self._keepdim_slot]
        shapes = [x.shape for x in arguments if is_array(x)]
        labels: Labels = [
            None
            if dim in along or any(shape[dim] != shapes[0][dim] for shape in shapes)
            else dim + (len([later for later in along if later > dim]) if drops else 0)
            for dim in range(-len(shapes[0]), 0)
        ]
        return [labels if is_array(x) else [] for x in arguments]

    def with_batch(self, arguments: Sequence[Any], batched: Sequence[bool]) -> list[Any] | None:
        ranks = {x.ndim - batched[i] for i, x in enumerate(arguments) if is_array(x)}
        given = arguments[self._slot]
        takes_list = isinstance(given, (list, tuple, range))
        if takes_list and not given:
            arguments = [*arguments[: self._slot], range(max(ranks)), *arguments[self._slot + 1 :]]
        along = self._along(arguments, ranks)
        if along is None or MAX_RANK in ranks:
            return None
        size = arguments[batched.index(True)].shape[0]
        whole = [
            x.expand(size, *x.shape) if is_array(x) and not batched[i] else x
            for i, x in enumerate(arguments)
        ]
        whole[self._slot] = along if takes_list else along[0]
        return whole


class AlongLast(Structure):
    """That of an operator that works along as many last dimensions of its first tensor as one
    argument has sizes. Its other tensors are parameters, which the batch shares."""

    def __init__(self, slot: int) -> None:
        self._slot = slot

    def labels(self, arguments: Sequence[Any]) -> list[Labels]:
        sizes = arguments[self._slot]
        count = len(sizes) if isinstance(sizes, (list, tuple)) else 1
        labels = super().labels(arguments)
        labels[0] = [dim if dim < -count else None for dim in range(-arguments[0].ndim, 0)]
        return labels

    def with_batch(self, arguments: Sequence[Any], batched: Sequence[bool]) -> list[Any] | None:
        fits = len(arguments[self._slot]) < arguments[0].ndim <= MAX_RANK
        return list(arguments) if fits and not any(batched[1:]) else None
