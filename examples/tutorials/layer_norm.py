"""Layer norm and its backward pass: loops and atomics. docs/tutorials.md walks through it."""

import torch

import tiletune

SOURCE = """
#include <tiletune/tile.cuh>
using namespace tiletune;

template <class Config> __global__ void __launch_bounds__(Config::threads)
forward(Input<2> auto x, Input<1> auto weight, Input<1> auto bias, Output<2> auto y,
        Output<1> auto mean, Output<1> auto rstd) {
  const auto tile = Tile<Config, Config::cols>::at(0);
  const auto values = load(x[program_id()], tile);
  const float share = 1.0f / x.size(1), centre = sum(values) * share;
  const auto centred = where(inside(weight, tile), values - centre, 0.0f);
  const float scale = rsqrt(sum(centred * centred) * share + 1e-5f);
  store(y[program_id()], tile, centred * scale * load(weight, tile) + load(bias, tile));
  if (thread_id() == 0) mean(program_id()) = centre, rstd(program_id()) = scale;
}

template <class Config> __global__ void __launch_bounds__(Config::threads)
backward(Input<2> auto x, Input<1> auto weight, Input<1> auto mean, Input<1> auto rstd,
         Input<2> auto dy, Output<2> auto dx, Output<1> auto dw, Output<1> auto db) {
  auto tile = Tile<Config, Config::rows, Config::cols>::at(program_id(), 0), next = tile;
  const auto w = load(weight, tile.cols()) / x.size(1);  // So that the sums below are means.
  auto own_dw = full(tile, 0.0f), own_db = own_dw;
  for (; tile.first_row < x.size(0); tile = next) {
    next.first_row += program_count() * Config::rows, prefetch(x, next), prefetch(dy, next);
    const auto centre = load(mean, tile.rows()), scale = load(rstd, tile.rows());
    const auto normal = (load(x, tile) - centre) * scale, grad = load(dy, tile), slope = grad * w;
    store(dx, tile, (slope * x.size(1) - sum<1>(slope) - normal * sum<1>(slope * normal)) * scale);
    own_dw += grad * normal, own_db += grad;
  }
  atomic_add(dw, tile.cols(), sum<0>(own_dw)), atomic_add(db, tile.cols(), sum<0>(own_db));
}
"""


def whole_row(c, p):
    return {"cols": tiletune.next_power_of_two(p.size("x", 1))}


space = {"threads": [256, 32, 64, 128, 512, 1024], "vec": [4, 8]}
forward = tiletune.Kernel(
    SOURCE,
    "forward",
    space=space,
    constants=whole_row,
    valid=lambda c, p: p.size("x", 1) <= 64 * c["threads"],
    grid=lambda c, p: p.size("x", 0),
)
backward = tiletune.Kernel(
    SOURCE,
    "backward",
    inout=["dw", "db"],
    space=space | {"rows": [1, 2, 4], "per_sm": [2, 1, 3, 4, 8]},
    constants=whole_row,
    # The sums of several rows meet in shared memory, which has room for 8,192.
    valid=lambda c, p: (
        c["rows"] * p.size("x", 1)
        <= 32 * (c["threads"] if c["rows"] == 1 else min(c["threads"], 256))
    ),
    grid=lambda c, p: min(c["per_sm"] * p.gpu.sm_count, p.size("x", 0)),
)


def outputs(x, weight, bias):
    return torch.empty_like(x), *[x.new_empty(len(x), dtype=torch.float32) for _ in range(2)]


def gradients(x, weight, mean, rstd, grad_y):
    dx, sums = torch.empty_like(x), x.new_zeros(2, x.shape[1], dtype=torch.float32)
    backward(x, weight, mean, rstd, grad_y, dx, *sums)
    dw, db = sums.to(weight.dtype)
    return {"x": dx, "weight": dw, "bias": db}


with_statistics = forward.as_function(outputs, gradients)


def layer_norm(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return with_statistics(x, weight, bias)[0]


if __name__ == "__main__":
    device = "cuda" if tiletune.settings()["device"] == "cuda" else "cpu"
    inputs = [
        torch.randn(shape, device=device, requires_grad=True) for shape in [(37, 500), 500, 500]
    ]
    ours, theirs = layer_norm(*inputs), torch.layer_norm(inputs[0], [500], *inputs[1:])
    grad = torch.randn_like(ours)
    torch.testing.assert_close(
        (ours, torch.autograd.grad(ours, inputs, grad)),
        (theirs, torch.autograd.grad(theirs, inputs, grad)),
        rtol=1e-4,
        atol=1e-4,
    )
    print("The result and its three gradients are PyTorch's.")
