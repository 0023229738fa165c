"""A program written against release 0.1. Every later release must run it as it stands."""

import inspect

import torch

import tiletune

device = "cpu" if tiletune.settings()["device"] == "emulator" else "cuda"
x = torch.tensor([[1.0, 2.0], [4.0, 3.0]], device=device)

tiletune.configure(mode="default")
assert tiletune.add(x, other=1, alpha=2).tolist() == [[3, 4], [6, 5]]
assert tiletune.sum(x, dim=0, keepdim=True).tolist() == [[5, 5]]
assert tiletune.topk(x, k=1).indices.tolist() == [[1], [0]]
dense = tiletune.fuse(lambda x, w, shift: tiletune.relu(x @ w - shift))
assert dense(x, x, shift=10).tolist() == [[0, 0], [6, 7]]

scale = tiletune.Kernel(
    """#include <tiletune/tile.cuh>
    using namespace tiletune;
    template <class Config>
    __global__ void scale(Input<2> auto x, Output<2> auto y, float factor) {
      const auto tile = Tile<Config, Config::size>::at(program_id());
      store(y, tile, load(x, tile) * factor);
    }""",
    "scale",
    space={"threads": [32, 64]},
    constants=lambda c, p: {"size": tiletune.next_power_of_two(p.numel(0))},
    grid=lambda c, p: tiletune.ceil_div(p.numel(0), c["size"]),
    out=1,
)
tiletune.configure(mode="tune", budget_seconds=600)
y = torch.empty_like(x)
tiletune.prepare(scale, x, y, 2)
scale(x, y, 2)
tiletune.synchronize()
assert y.tolist() == [[2, 4], [8, 6]]
assert tiletune.stats()["tuned"] == 1
assert issubclass(tiletune.Error, RuntimeError)

# Any call that these took must still bind in the same way. Those after * are given by keyword.
PARAMETERS = {
    "Kernel": (
        "source entry * grid space out inout keyed constant_memory valid prefer constants "
        "block cluster shared_bytes scratch tensor_maps macros headers "
        "include_directories options tolerance tolerance_of_largest generate_data borrow "
        "ignored_sizes name version"
    ),
    "abs ceil cos erf exp floor frac isnan log neg": "input * out",
    "rsqrt sigmoid sin sqrt tanh trunc": "input * out",
    "add sub": "input other * alpha out",
    "amax amin argmax argmin": "input dim keepdim * out",
    "argsort sort": "input dim descending * stable out",
    "ceil_div": "dividend divisor",
    "clamp": "input min max * out",
    "copy_": "target source",
    "cumsum": "input dim * dtype out",
    "div": "input other * rounding_mode precision out",
    "eq ge gt le lt maximum minimum mul ne": "input other * out",
    "fractional_max_pool2d fractional_max_pool3d": (
        "input kernel_size output_size output_ratio return_indices _random_samples"
    ),
    "fuse prepare": "function",
    "gather": "input dim index * sparse_grad out",
    "gelu": "input approximate * out",
    "layer_norm": "input normalized_shape weight bias eps",
    "log_softmax softmax": "input dim dtype * out",
    "masked_add": "x y mask * out",
    "matmul": "input other * precision out",
    "mean sum": "input dim keepdim * dtype out",
    "multilabel_margin_loss": "input target size_average reduce reduction",
    "next_power_of_two": "n",
    "pow": "input exponent * out",
    "relu silu": "input inplace",
    "rms_norm": "input normalized_shape weight eps",
    "scatter_add": "input dim index src * out",
    "scatter_add_": "input dim index src",
    "to": "input dtype",
    "topk": "input k dim largest sorted * out",
    "where": "condition input other * out",
}
for names, text in PARAMETERS.items():
    positional, _, keywords = (part.split() for part in text.partition("*"))
    for name in names.split():
        signature = inspect.signature(getattr(tiletune, name))
        bound = signature.bind(*positional, **{word: word for word in keywords})
        assert all(key == value for key, value in bound.arguments.items()), name
print("kept")
