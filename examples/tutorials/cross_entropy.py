"""Cross-entropy over rows of any length: lines. docs/tutorials.md walks through it."""

import torch

import tiletune

SOURCE = """
#include <tiletune/lines.cuh>
using namespace tiletune;

template <class Config> __global__ void __launch_bounds__(Config::threads)
forward(Input auto x, Input auto target, Output auto loss, Output auto log_sum,
        Output auto workspace) {
  Lines<Config> lines(x, workspace);
  const auto read = [&](auto tile) { return exponentials<Config::axis>(load(x, tile, -infinity)); };
  lines.reduce(Exponentials<float>{}, Plus{}, read, [&](auto edge, const auto& whole) {
    store(log_sum, edge, log_of_sum(whole));
    store(loss, edge, log_of_sum(whole) - lines.pick(x, load(target, edge)));
  });
}

template <class Config>
__global__ void backward(Input<2> auto x, Input<1> auto target, Input<1> auto log_sum,
                         Input<1> auto grad, Output<2> auto dx) {
  const int row = program_id(0);
  const auto tile = aligned_to(dx[row], Tile<Config, Config::size>::at(program_id(1)));
  const auto chance = fast_exp(load(x[row], tile) - log_sum(row));
  store(dx[row], tile, (chance - (coordinates<0, int>(tile) == int(target(row)))) * grad(row));
}
"""

forward = tiletune.LineKernel(
    SOURCE, "forward", work="reduce", per_line=["target", "loss", "log_sum"], summary_size=2
)
backward = tiletune.Kernel(
    SOURCE,
    "backward",
    space={"size": [4096, 2048, 8192, 16384], "threads": [256, 128, 512], "vec": [8, 4]},
    grid=lambda c, p: (p.size("x", 0), tiletune.ceil_div(p.size("x", 1) + c["vec"] - 1, c["size"])),
)


def outputs(x, target):
    return tuple(x.new_empty(len(x), dtype=torch.float32) for _ in range(2))


def gradients(x, target, log_sum, grad_loss):
    dx = torch.empty_like(x)
    backward(x, target, log_sum, grad_loss, dx)
    return {"x": dx}


with_log_sum = forward.as_function(outputs, gradients)


def cross_entropy(x: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    return with_log_sum(x, target)[0].mean()


if __name__ == "__main__":
    device = "cuda" if tiletune.settings()["device"] == "cuda" else "cpu"
    x = torch.randn(9, 5001, device=device, requires_grad=True)
    target = torch.randint(5001, [9], device=device)
    ours, theirs = cross_entropy(x, target), torch.nn.functional.cross_entropy(x, target)
    torch.testing.assert_close(
        (ours, torch.autograd.grad(ours, x)), (theirs, torch.autograd.grad(theirs, x))
    )
    print("The loss and its gradient are PyTorch's.")
