"""Attention's check, its peers, and a sweep over lengths that is plotted in TFLOP/s."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from compare import cases

OP = "scaled_dot_product_attention"
BACKENDS = {"cudnn": SDPBackend.CUDNN_ATTENTION, "flash": SDPBackend.FLASH_ATTENTION}
COLOURS = {"tiletune": "#1b7f5c", "cudnn": "#d9822b", "flash": "#4a4f95"}

TOKENS, HIDDEN = 16384, 2048
LENGTHS = [512, 1024, 2048, 4096, 8192, 16384]
HEADS = [64, 128]
# Of the scores' size, in a forward pass and in both.
PRODUCTS = {"forward": 2, "train": 7}


def _name(head: int, passes: str, length: int) -> str:
    return f"attention/sweep/d{head}.{passes}/{length}"


def sweep() -> list[cases.Case]:
    return [
        {
            "name": _name(head, passes, length),
            "op": OP,
            "inputs": [{"shape": [TOKENS // length, HIDDEN // head, length, head], "dtype": "bf16"}]
            * 3,
            "args": {"is_causal": True},
            "train": passes == "train",
        }
        for head in HEADS
        for passes in PRODUCTS
        for length in LENGTHS
    ]


def is_swept(case: cases.Case) -> bool:
    return any(case["name"] == one["name"] for one in sweep())


def backends(case: cases.Case) -> dict[str, cases.Function]:
    def run(backend: SDPBackend, *tensors: torch.Tensor) -> Any:
        with sdpa_kernel(backend):
            return cases.theirs(case)(*tensors)

    return {name: partial(run, backend) for name, backend in BACKENDS.items()}


def check(case: cases.Case, ours: cases.Function, inputs: Sequence[torch.Tensor]) -> None:
    """Our error is at most twice PyTorch's. The scores of a whole case would not fit in float64,
    so the errors are those of the last head of the keys, and of the queries that share it."""
    group = inputs[0].shape[-3] // inputs[1].shape[-3]

    def last_heads(x: torch.Tensor, slot: int) -> torch.Tensor:
        count = 1 if slot in (1, 2) else group
        return x[(*[slice(-1, None)] * (x.ndim - 3), slice(-count, None))] if x.ndim > 2 else x

    incoming = torch.randn_like(ours(*inputs))

    def results(function: cases.Function, tensors: Sequence[torch.Tensor], grad: Any) -> Any:
        leaves = [x.detach().requires_grad_(cases.has_gradients(case)) for x in tensors[:3]]
        result = function(*leaves, *tensors[3:])
        gradients = torch.autograd.grad(result, leaves, grad) if result.requires_grad else ()
        return zip((0, 0, 1, 2), (result.detach(), *gradients), strict=False)

    parts = [last_heads(x, slot) for slot, x in enumerate(inputs)]
    wide = [x.double() if x.is_floating_point() else x for x in parts]
    theirs = cases.theirs(case)
    for (slot, got), (_, peers), (_, exact) in zip(
        results(ours, inputs, incoming),
        results(theirs, inputs, incoming),
        results(theirs, wide, last_heads(incoming, 0).double()),
        strict=True,
    ):
        error, peers_error = ((last_heads(x, slot) - exact).norm() for x in (got, peers))
        assert error <= 2 * peers_error, f"the error is {error / peers_error:.2f} times PyTorch's"
        assert (got - peers).float().norm() <= 0.02 * peers.float().norm(), "other heads differ"


def figure(results: list[cases.Case]) -> Any:
    from matplotlib.figure import Figure

    times = {case["name"]: case.get("device_us", {}) for case in results}
    drawing = Figure(figsize=(8, 5.4), layout="constrained")
    rows = drawing.subplots(len(PRODUCTS), len(HEADS), sharey=True)
    for row, (passes, products) in zip(rows, PRODUCTS.items(), strict=True):
        for axes, head in zip(row, HEADS, strict=True):
            for name, colour in COLOURS.items():
                # A causal product does half of its multiply-adds, which count as two each.
                rates = {
                    length: products * TOKENS * HIDDEN * length / time / 1e6
                    for length in LENGTHS
                    if (time := times.get(_name(head, passes, length), {}).get(name))
                }
                axes.plot([*rates], [*rates.values()], ".-", label=name, color=colour)
            title = "forward" if passes == "forward" else "forward and backward"
            axes.set(title=f"Head size {head}, {title}", xlabel="Length", xscale="log")
            axes.set_xticks(LENGTHS, map(str, LENGTHS))
            axes.minorticks_off()
            axes.grid(color="#e6e6e6", linewidth=0.5)
        row[0].set(ylabel="TFLOP/s")
    rows[0, 0].set_ylim(bottom=0)
    rows[0, 0].legend()
    return drawing
