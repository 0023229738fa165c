"""The rotary position embedding, which PyTorch lacks."""

from tiletune._operation import entry
from tiletune._operator import OPERATORS
from tiletune._values import Tensor


@entry(OPERATORS["rotary"])
def rotary(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False) -> Tensor:
    """Turns pairs along the last dimension: (a, b) becomes (a cos - b sin, b cos + a sin).

    `cos` and `sin` have an entry for each element that is turned, and broadcast along the other
    dimensions. If they are shorter than a head, the rest of it is copied. A pair is two neighbours
    if `interleaved`, and otherwise has one from each half. The result has the type of `x`.
    """
    return OPERATORS["rotary"](x, cos, sin, interleaved)
