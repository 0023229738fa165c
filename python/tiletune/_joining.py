"""cat and stack, which take a list of tensors."""

from collections.abc import Sequence

from tiletune._load import native
from tiletune._operation import with_numpy_names
from tiletune._operator import OPERATORS
from tiletune._values import Tensor

MOST_JOINED = OPERATORS["cat"].parameters.index("dim")
"""How many tensors a record takes."""


def _join(name: str, tensors: Sequence[Tensor], dim: int, out: Tensor | None) -> Tensor:
    if not isinstance(tensors, (list, tuple)) or not tensors or any(x is None for x in tensors):
        raise native.Error(f"{name}: it takes a list of one or more tensors")
    if len(tensors) > MOST_JOINED:
        starts = range(0, len(tensors), MOST_JOINED)
        parts = [_join(name, tensors[start : start + MOST_JOINED], dim, None) for start in starts]
        return _join("cat", parts, dim, out)
    return OPERATORS[name](*tensors, *[None] * (MOST_JOINED - len(tensors)), dim, out=out)


@with_numpy_names
def cat(tensors: Sequence[Tensor], dim: int = 0, *, out: Tensor | None = None) -> Tensor:
    """As torch.cat. More than 16 tensors are joined in two steps."""
    return _join("cat", tensors, dim, out)


@with_numpy_names
def stack(tensors: Sequence[Tensor], dim: int = 0, *, out: Tensor | None = None) -> Tensor:
    """As torch.stack. More than 16 tensors are joined in two steps."""
    return _join("stack", tensors, dim, out)
