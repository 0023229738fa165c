"""Dropout that keeps no mask: random numbers. docs/tutorials.md walks through it."""

import torch

import tiletune

SOURCE = """
#include <tiletune/tile.cuh>
using namespace tiletune;

template <class Config>
__global__ void dropout(Input auto x, Input<1> auto seed, Output auto y, float p) {
  const auto tile = Tile<Config, Config::size>::at(program_id());
  const auto chance = RandomNumbers(seed(0)).uniform(x, tile);
  store(y, tile, where(chance >= p, load(x, tile) * (1 / (1 - p)), 0.0f));
}
"""

kernel = tiletune.Kernel(
    SOURCE,
    "dropout",
    space={"size": [2048, 1024, 4096, 8192], "threads": [128, 64, 256], "vec": [4, 8]},
    valid=lambda c, p: c["size"] >= c["threads"] * c["vec"],
    grid=lambda c, p: tiletune.ceil_div(p.numel("x"), c["size"]),
)

# The gradient is the same dropout, of the incoming gradient.
seeded = kernel.as_function(
    lambda x, seed, p: torch.empty_like(x),
    lambda grad_y, seed, p: {"x": seeded(grad_y, seed, p)},
)


def dropout(x: torch.Tensor, p: float) -> torch.Tensor:
    return seeded(x, torch.randint(2**62, [1], device=x.device), p)


if __name__ == "__main__":
    device = "cuda" if tiletune.settings()["device"] == "cuda" else "cpu"
    x = torch.ones(20_000, device=device, requires_grad=True)
    y = dropout(x, 0.25)
    y.backward(torch.ones_like(y))
    assert torch.equal(x.grad, y)
    assert abs((y == 0).float().mean() - 0.25) < 0.02
    print("A quarter was dropped, and the backward pass found the same mask.")
