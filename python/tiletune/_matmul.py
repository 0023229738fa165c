"""The matrix products. Under `fuse`, `matmul` is a node of an expression, and so a program too."""

from tiletune._expression import PRODUCTS, Expression
from tiletune._load import native
from tiletune._operation import entry
from tiletune._operator import OPERATORS
from tiletune._program import AutocastProgram
from tiletune._values import Tensor

_BY_PRECISION = {
    precision: AutocastProgram(Expression.single(op, 2)) for op, precision in PRODUCTS.items()
}


@entry(OPERATORS["matmul"])
def matmul(
    input: Tensor, other: Tensor, *, precision: str = "full", out: Tensor | None = None
) -> Tensor:
    """As torch.matmul, for floats. Inside `fuse`, what follows it is applied before the store.

    `precision="tf32"` lets float32 factors be rounded to 11 significant bits, for the tensor cores.
    """
    if precision not in _BY_PRECISION:
        raise native.Error(f"matmul: precision is {precision!r}, and must be 'full' or 'tf32'")
    return _BY_PRECISION[precision](input, other, out=out)


@entry(OPERATORS["mm"], renamed={"mat2": "other"})
def mm(
    input: Tensor, mat2: Tensor, *, precision: str = "full", out: Tensor | None = None
) -> Tensor:
    """As torch.mm, for floats."""
    return OPERATORS["mm"](input, mat2, precision, out=out)


@entry(OPERATORS["bmm"], renamed={"mat2": "other"})
def bmm(
    input: Tensor, mat2: Tensor, *, precision: str = "full", out: Tensor | None = None
) -> Tensor:
    """As torch.bmm, for floats."""
    return OPERATORS["bmm"](input, mat2, precision, out=out)


@entry(OPERATORS["addmv"], renamed={"mat": "mat1", "vec": "mat2"})
def addmv(
    input: Tensor,
    mat: Tensor,
    vec: Tensor,
    *,
    beta: float = 1,
    alpha: float = 1,
    out: Tensor | None = None,
) -> Tensor:
    """As torch.addmv, for floats."""
    return OPERATORS["addmv"](input, mat, vec, beta, alpha, out=out)
