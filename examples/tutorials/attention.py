"""Causal attention: products that compose. docs/tutorials.md walks through it."""

import math

import torch

import tiletune

SOURCE = """
#include <tiletune/dot.cuh>
using namespace tiletune;

template <class Config> __global__ void __launch_bounds__(Config::threads)
attention(Input<4> auto q, const __grid_constant__ auto k, const __grid_constant__ auto v,
          Output<4> auto out, float scale) {
  constexpr int rows = Config::rows, keys = Config::keys, head = Config::head;
  const int batch = program_id(1), index = program_count(0) - 1 - program_id(0);
  const auto tile = ProductTile<Config, rows, head>::at(index, 0);
  const auto queries = load<ElementOf<decltype(q)>>(q.matrix(batch), tile);
  auto largest = full(tile.rows(), -infinity), total = full(tile.rows(), 0.0f);
  auto result = full(tile, 0.0f);
  pipeline<Config>(downwards<keys, head>(k, 0, 0, batch), downwards<keys, head>(v, 0, 0, batch))
      .run(ceil_div((index + 1) * rows, keys), [&](auto& key_tile, auto& value_tile, int step) {
    const auto part = same_rows<keys>(tile, step);
    const auto scores = lower_triangle(part, dot(queries, transpose(key_tile), part), -infinity);
    const auto next = maximum(largest, max<1>(scores) * scale), fading = fast_exp2(largest - next);
    const auto weights = fast_exp2(scores * scale - next);
    total = total * fading + sum<1>(weights), largest = next;
    dot(weights, value_tile, result *= fading);
  });
  store(out.matrix(batch), tile, result * (1 / total));
}
"""

kernel = tiletune.Kernel(
    SOURCE,
    "attention",
    space={"rows": [128, 64], "keys": [64, 128, 32], "stages": [2, 3, 4], "threads": [256, 128]},
    constants=lambda c, p: {"head": max(tiletune.next_power_of_two(p.size("q", 3)), 32)},
    valid=lambda c, p: c["threads"] <= 2 * c["rows"],
    pipeline=lambda c, p: dict.fromkeys(["k", "v"], (c["keys"], c["head"])),
    grid=lambda c, p: (
        tiletune.ceil_div(p.size("q", 2), c["rows"]),
        p.size("q", 0) * p.size("q", 1),
    ),
    tolerance_of_largest=True,  # The first rows average few values, and are the largest by far.
)


def attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """Each tensor has the sizes (batch, heads, length, head size)."""
    out = torch.empty_like(q)
    kernel(q, k, v, out, math.log2(math.e) / math.sqrt(q.shape[-1]))
    return out


if __name__ == "__main__":
    device = "cuda" if tiletune.settings()["device"] == "cuda" else "cpu"
    qkv = torch.randn(3, 1, 2, 200, 64, device=device, dtype=torch.float16)
    theirs = torch.nn.functional.scaled_dot_product_attention(*qkv.float(), is_causal=True)
    torch.testing.assert_close(attention(*qkv).float(), theirs, rtol=2e-3, atol=2e-3)
    print("The attention is PyTorch's.")
