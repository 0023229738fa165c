"""The host's time for a warm call of a user's own autotuned kernel: ours against Triton's."""

from typing import Any

import torch
import triton
import triton.language as tl

import tiletune
from compare.timing import host_microseconds

SOURCE = """
template <class Config> __global__ void add(const float* a, const float* b, float* c, int n) {
  const int i = blockIdx.x * Config::threads + threadIdx.x;
  if (i < n) c[i] = a[i] + b[i];
}"""
BLOCKS = [128, 256, 512]


def _add(a, b, c, n, block: tl.constexpr):  # type: ignore[no-untyped-def]  # Triton reads annotations.
    i = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(c + i, tl.load(a + i, i < n) + tl.load(b + i, i < n), i < n)


def measure() -> dict[str, float]:
    ours = tiletune.Kernel(
        SOURCE,
        "add",
        space={"threads": BLOCKS},
        out=2,
        grid=lambda c, p: tiletune.ceil_div(p.numel(0), c["threads"]),
    )
    theirs = triton.autotune([triton.Config({"block": block}) for block in BLOCKS], key=["n"])(
        triton.jit(_add)
    )
    n = 1024
    a, b, c = torch.randn(3, n, device="cuda")

    def grid(meta: dict[str, Any]) -> tuple[int]:
        return (tiletune.ceil_div(n, meta["block"]),)

    return host_microseconds(
        {"tiletune": lambda: ours(a, b, c, n), "triton": lambda: theirs[grid](a, b, c, n)}
    )
