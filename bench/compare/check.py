"""Checks a case's results against PyTorch's."""

from collections.abc import Sequence

import torch

from compare import attention, cases

# A sum's rounding error follows the size of its terms, not that of a total in which they cancel.
SUMS = (
    "sum",
    "mean",
    "cumsum",
    "matmul",
    "matmul_bias_gelu",
    "linear",
    "mm",
    "bmm",
    "addmm",
    "addmv",
    "conv1d",
    "conv2d",
)


def _check_order(case: cases.Case, ours: cases.Function, x: torch.Tensor) -> None:
    """Against a stable sort, since PyTorch's topk leaves ties in any order."""
    args = case.get("args", {})
    dim = args.get("dim", -1)
    descending = (
        args.get("largest", True) if case["op"] == "topk" else args.get("descending", False)
    )
    expected = torch.sort(x, dim=dim, descending=descending, stable=True)
    for got, whole in zip(ours(x), expected, strict=True):
        first = whole.narrow(dim, 0, args.get("k", x.shape[dim]))
        torch.testing.assert_close(got, first, rtol=0, atol=0, equal_nan=True)


def _check_dropout(case: cases.Case, ours: cases.Function, x: torch.Tensor) -> None:
    """Our mask has other bits than PyTorch's, so it is read from the result for all ones."""
    chance = case.get("args", {}).get("p", 0.5)
    with torch.random.fork_rng([x.device] if x.is_cuda else []):
        kept = ours(torch.ones_like(x)) > 0
    assert abs(kept.double().mean().item() - (1 - chance)) <= 3 / x.numel() ** 0.5, "a wrong share"
    got = cases.as_tuple(cases.call_of(case, ours, [x])())
    expected = cases.as_tuple(
        cases.call_of(case, lambda y: y * kept / (1 - chance), [x.double()])()
    )
    torch.testing.assert_close(got, tuple(y.to(x) for y in expected))


def check(case: cases.Case, ours: cases.Function, inputs: Sequence[torch.Tensor]) -> None:
    if case["op"] == attention.OP:
        attention.check(case, ours, inputs)
        return
    if case["op"] == "dropout":
        _check_dropout(case, ours, inputs[0])
        return
    if case["op"] in ("topk", "sort") and not cases.trains(case):
        _check_order(case, ours, inputs[0])
        return
    if case["op"] == "median" and "dim" in case.get("args", {}) and not cases.has_gradients(case):
        # PyTorch may give the index of any of the equal values.
        (values, indices), dim = ours(*inputs), case["args"]["dim"]
        torch.testing.assert_close(values, cases.theirs(case)(*inputs).values, rtol=0, atol=0)
        shape = inputs[0].narrow(dim, 0, 1).shape
        assert torch.equal(inputs[0].gather(dim, indices.view(shape)), values.view(shape))
        return
    # A pool's precision chooses its windows.
    is_pool = case["op"].startswith("fractional_max_pool")
    wide = torch.float32 if is_pool and inputs[0].dtype != torch.float64 else torch.float64
    widened = [x.to(wide) if x.is_floating_point() else x for x in inputs]
    if case["op"] == "multilabel_margin_loss" and cases.has_gradients(case):
        # So does a term's rounding choose whether it counts. On CUDA, PyTorch scales a row with no
        # barrier after adding its last label's gradient, and now and then loses that.
        widened = [x.cpu() for x in inputs]
    results = cases.as_tuple(cases.call_of(case, ours, inputs)())
    references = cases.as_tuple(cases.call_of(case, cases.theirs(case), widened)())

    if case["op"] == "scatter_add" and not cases.has_gradients(case):
        # One destination may get all the terms, so each has a bound of its own.
        terms = cases.theirs(case)(*(x.abs() for x in widened))
        relative = torch.finfo(results[0].dtype).eps if results[0].is_floating_point() else 0
        bound = relative * references[0].abs() + min(relative, 2.0**-23) * 4 * terms
        assert ((results[0] - references[0]).abs() <= bound).all(), "a sum is beyond its bound"
        return

    for got, expected in zip(results, references, strict=True):
        tolerances: dict[str, float] = {}
        if (case["op"] in SUMS or cases.has_gradients(case)) and got.is_floating_point():
            relative = max(torch.finfo(got.dtype).eps, 1e-5)
            tolerances = {"rtol": relative, "atol": relative * expected.abs().mean().item()}
        torch.testing.assert_close(got, expected.to(got), equal_nan=True, **tolerances)  # type: ignore[arg-type]
