"""A program written against release 0.2. Every later release must run it as it stands."""

import inspect

import torch
import torch.nn.functional as F

import tiletune

device = "cpu" if tiletune.settings()["device"] == "emulator" else "cuda"
torch.manual_seed(0)


def randn(*sizes, **options):
    return torch.randn(sizes, device=device, **options)


def expect(got, expected, tolerance=1e-4):
    torch.testing.assert_close(got, expected, rtol=tolerance, atol=tolerance)


def use_operators():
    x, image, heads = randn(4, 8), randn(2, 4, 4, 4), randn(1, 2, 4, 16)
    classes = torch.tensor([1, 0, 3, 1], device=device)
    for module, name, args, keywords in [
        (torch, "max", [x], {"dim": 1}),
        (torch, "var", [x], {"dim": 1, "correction": 0}),
        (torch, "cat", [[x, x]], {"dim": 1}),
        (F, "embedding", [classes, x], {}),
        (F, "cross_entropy", [x, classes], {"ignore_index": 0, "label_smoothing": 0.1}),
        (F, "avg_pool2d", [image], {"kernel_size": 2}),
        (F, "scaled_dot_product_attention", [heads] * 3, {"is_causal": True}),
    ]:
        got = getattr(tiletune, name)(*args, **keywords)
        expect(got, getattr(module, name)(*args, **keywords))

    cos, sin = randn(4, 8), randn(4, 8)
    expect(tiletune.rotary(x, cos, sin), x * cos + torch.cat([-x[:, 4:], x[:, :4]], 1) * sin)


def use_fusion():
    def add_and_norm(x, residual, weight, training):
        total = F.dropout(x, 0.5, training) + residual.masked_fill(residual > 1, 0)
        wide = total.float()
        normal = wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)
        return weight * normal.type_as(x), total.sum(-1) / x.shape[-1]

    def step(function):
        normal, mean = function(*inputs, training=False)
        return normal, mean, torch.autograd.grad(normal.sum() + mean.sum(), inputs)

    inputs = [randn(*sizes, requires_grad=True) for sizes in [(4, 8), (4, 8), (8,)]]
    expect(step(tiletune.fuse(add_and_norm)), step(add_and_norm))

    def activations(x):
        y = F.celu(x) + F.elu(x) + F.leaky_relu(x) + F.softplus(x) + F.hardswish(x)
        y = y + x.round() + x.sign() + x.expm1() + x.atan() + x.cosh().log1p() + x.reciprocal()
        return torch.where(x.signbit() & ~x.isinf(), y, torch.fmax(x, y))

    x = randn(4, 8)
    expect(tiletune.fuse(activations)(x), activations(x))

    # These need only be traced.
    tiletune.fuse(lambda x: x.amax(-1) + x.amin(-1) + x.var(-1) + x.std(-1))
    tiletune.fuse(lambda x: x.softmax(-1) + F.log_softmax(x, -1).detach().half().to(x.dtype))
    tiletune.fuse(lambda x, w: F.layer_norm(x, [8], w) + F.rms_norm(x, [8], w))
    tiletune.fuse(lambda x: F.alpha_dropout(x, 0.1, True).double().bfloat16())
    tiletune.fuse(lambda x, mean, var: F.relu(F.batch_norm(x, mean, var, training=True)))
    tiletune.fuse(lambda x, weight: F.silu(F.group_norm(x, 2, weight)))
    tiletune.fuse(lambda x: F.relu(F.instance_norm(x)))


def use_models():
    x = randn(16, 1024)
    expected = x.softmax(-1)
    tiletune.configure(mode="tune", max_candidates=1)
    tiletune.enable(force=True)
    got = x.softmax(-1)
    tiletune.disable()
    expect(got, expected)
    (row,) = [row for row in tiletune.replacements() if "softmax" in row["operator"]]
    assert (row["calls"], row["ours"], row["status"]) == (1, True, "forced")
    assert {"problem", "pytorch_us", "tiletune_us"} <= row.keys()

    tiletune.configure(mode="default", max_candidates=0)
    compiled = torch.compile(
        lambda x: x.cumsum(-1), backend="tiletune", options={"tiletune.force": True}
    )
    expect(compiled(x), x.cumsum(-1), 1e-3)
    assert any(row["status"] == "compiled" for row in tiletune.replacements())


TILES = """#include <tiletune/tile.cuh>
using namespace tiletune;

template <class Config>
__global__ void affine(Input<1> auto x, Input<1> auto bias, Output<1> auto y, float factor) {
  const auto tile = Tile<Config, 64>::at(program_id());
  auto values = load(x, tile) * factor * Config::half;
  if constexpr (Config::has_bias) values += load(bias, tile);
  store(y, tile, values);
}

template <class Config>
__global__ void add_up(Input<1> auto x, Output<1> auto sums) {
  const float part = sum(load(x, Tile<Config, 64>::at(program_id())));
  if (thread_id() == 0) sums(program_id()) = part;
}"""


def use_kernels():
    affine = tiletune.Kernel(
        TILES,
        "affine",
        space={"threads": [32, 64]},
        valid=lambda c, p: p.element_bytes("x") == 4 and not c["has_bias"],
        constants=lambda c, p: {"half": 0.5},
        grid=lambda c, p: tiletune.ceil_div(p.size("x", 0), 64),
        optional="bias",
        ignored_sizes=[("x", 0)],
    )
    x, y = randn(128), randn(128)
    tiletune.configure(mode="background", trust_group=False)
    tuned = tiletune.stats()["tuned"]
    affine(x, y=y, factor=4)
    expect(y, 2 * x)
    assert tiletune.wait_for_tuning() and tiletune.wait_for_tuning(seconds=0)
    assert tiletune.stats()["tuned"] == tuned + 1

    tiletune.configure(mode="default")
    names = []
    tiletune.for_each_candidate(lambda: affine(x, y=y, factor=4), names.append)
    assert len(names) == 2
    (one,) = affine.pin(threads=64).compile(x.to("meta"), y=y, factor=4, architecture="sm_90")
    assert "threads=64" in one["candidate"] and one["registers"] > 0
    assert (one["spilled_bytes"], one["shared_bytes"], one["error"]) == (0, 0, None)

    scale = affine.as_function(
        lambda x, bias=None, factor=1.0: torch.empty_like(x),
        lambda grad_y, factor: {"x": scale(grad_y, factor=factor)},
    )
    leaf = randn(128, requires_grad=True)
    expect(torch.autograd.grad(scale(leaf, factor=6.0), leaf, x)[0], 3 * x)

    total = tiletune.Kernel(
        TILES,
        "total",
        parameters=["x", "y"],
        out="y",
        space={"threads": [32]},
        scratch=lambda c, p: {"sums": (torch.float32, 2)},
        launches=lambda c, p: [
            {"entry": "add_up", "grid": 2},
            {"entry": "add_up", "grid": 1, "block": 32, "args": ["sums", "y"]},
        ],
    )
    total(x, y[:1])
    expect(y[0], x.sum())


LINES = """#include <tiletune/lines.cuh>
using namespace tiletune;

template <class Config> __global__ void __launch_bounds__(Config::threads)
loss(Input auto x, Input auto target, Output auto y, Output auto workspace) {
  Lines<Config> lines(x, workspace);
  const auto read = [&](auto tile) { return exponentials<Config::axis>(load(x, tile, -infinity)); };
  lines.reduce(Exponentials<float>{}, Plus{}, read, [&](auto edge, const auto& whole) {
    store(y, edge, log_of_sum(whole) - lines.pick(x, load(target, edge)));
  });
}

template <class Config> __global__ void __launch_bounds__(Config::threads)
ratio(Input auto x, Output auto y, Output auto workspace) {
  Lines<Config> lines(x, workspace);
  const auto read = [&](auto tile) { return load(x, tile); };
  const auto summarize = [](auto, const auto& values) {
    return reduce_in_thread<Config::axis>(zip(values, values * values), Plus{}, Pair<float>{});
  };
  lines.map_by_threads(Pair<float>{}, Plus{}, read, summarize,
                       [&](auto tile, const auto& values, const auto& pairs) {
    const auto [sums, squares] = unzip(pairs);
    store(y, tile, where(lines.count(tile) > 0, values * sums / squares, 0.0f));
  });
}"""


def use_lines():
    x, y, losses = randn(3, 8), randn(3, 8), randn(3)
    target = torch.tensor([7, 0, 2], device=device)
    loss = tiletune.LineKernel(
        LINES, "loss", work="reduce", per_line=["target", "y"], summary_size=2
    )
    loss(x, target, y=losses)
    expect(losses, F.cross_entropy(x, target, reduction="none"))
    tiletune.LineKernel(LINES, "ratio", work="map", dims=0, summary_size=2)(x, y)
    expect(y, x * x.sum(0) / (x * x).sum(0))


PRODUCTS = """#include <tiletune/dot.cuh>
using namespace tiletune;

template <class Config> __global__ void __launch_bounds__(Config::threads)
whole(const __grid_constant__ auto a, const __grid_constant__ auto b, Output<2> auto c) {
  const auto tile = grouped<ProductTile<Config, 64, 64>>(c);
  store(c, tile, matrix_product<Config>(a, b, tile));
}

// With p for a @ b, this gives a + 2 p + 2 p @ p.T.
template <class Config> __global__ void __launch_bounds__(Config::threads)
by_steps(const __grid_constant__ auto a, const __grid_constant__ auto b, Output<2> auto c) {
  constexpr int depth = Config::depth;
  const auto tile = ProductTile<Config, 64, 64>::at(0, 0);
  auto product = full(tile, SumOf<float16>(0)), result = load(view_of(a), tile);
  const auto tiles =
      pipeline<Config>(rightwards<64, depth>(a, 0, 0), downwards<depth, 64>(b, 0, 0));
  tiles.run(ceil_div(a.size(1), depth), [&](auto& left, auto& right, int) {
    dot(left, right, result);
    return dot_async(left, right, product);
  });
  wait_for_dots(product);

  auto& own = shared_beside<FactorTile<float16, 64, 64>>(tiles);
  store(own, product);
  result += load(own, tile) + dot(product, transpose(own), tile);
  const auto left = left_factor<float16>(product);
  assign_dot_async(left, transpose(own), product);
  wait_for_dots(product);
  store(c, tile, result + product);
}"""


def use_products():
    # Small integers make every step exact.
    a, b = torch.randint(-1, 2, [2, 64, 64], device=device).half()
    product, c = a.float() @ b.float(), randn(64, 64)
    by_steps = a + 2 * product + 2 * product @ product.T
    for entry, expected in [("whole", product), ("by_steps", by_steps)]:
        tiletune.Kernel(
            PRODUCTS,
            entry,
            space={"threads": [128], "depth": [32], "stages": [2]},
            grid=lambda c, p: 1,
            pipeline=lambda c, p: {"a": (64, c["depth"]), "b": (c["depth"], 64)},
            shared_bytes=lambda c, p: 64 * 64 * 2,
        )(a, b, c)
        expect(c, expected)


# Any call that these took must still bind in the same way. Those after * are given by keyword.
PARAMETERS = {
    "Kernel": (
        "source entry * parameters optional pipeline launches integer_tolerance partial_outputs"
    ),
    "LineKernel": (
        "source entry * work dims per_line inout summary_size tiles_held constants headers "
        "include_directories options tolerance tolerance_of_largest integer_tolerance "
        "generate_data borrow name"
    ),
    "acosh atan bitwise_not cosh expm1 isinf log1p msort reciprocal": "input * out",
    "sgn sign signbit": "input * out",
    "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d": "input output_size",
    "adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d": (
        "input output_size return_indices"
    ),
    "addmm": "input mat1 mat2 * beta alpha out",
    "addmv": "input mat vec * beta alpha out",
    "alpha_dropout dropout": "input p training inplace",
    "avg_pool1d": "input kernel_size stride padding ceil_mode count_include_pad",
    "avg_pool2d avg_pool3d": (
        "input kernel_size stride padding ceil_mode count_include_pad divisor_override"
    ),
    "batch_norm": "input running_mean running_var weight bias training momentum eps",
    "bincount": "input weights minlength",
    "bitwise_and bitwise_or bitwise_xor fmax": "input other * out",
    "bmm mm": "input mat2 * out",
    "cat stack": "tensors dim * out",
    "celu elu": "input alpha inplace",
    "conv1d conv2d": "input weight bias stride padding dilation groups * precision",
    "cross_entropy": (
        "input target weight size_average ignore_index reduce reduction label_smoothing"
    ),
    "diag": "input diagonal * out",
    "disable replacements": "",
    "embedding": "input weight padding_idx max_norm norm_type scale_grad_by_freq sparse",
    "enable": "force",
    "for_each_candidate": "calls check",
    "group_norm": "input num_groups weight bias eps",
    "hardswish": "input inplace",
    "index_add": "input dim index source * alpha out",
    "index_select select_copy": "input dim index * out",
    "instance_norm": "input running_mean running_var weight bias use_input_stats momentum eps",
    "leaky_relu": "input negative_slope inplace",
    "linear": "input weight bias",
    "linear_cross_entropy": (
        "input linear_weight target * linear_bias weight reduction ignore_index label_smoothing "
        "options"
    ),
    "logsumexp median": "input dim keepdim * out",
    "lp_pool1d lp_pool2d lp_pool3d": "input norm_type kernel_size stride ceil_mode",
    "max min": "input dim keepdim * other out",
    "max_pool1d max_pool2d max_pool3d": (
        "input kernel_size stride padding dilation ceil_mode return_indices"
    ),
    "nll_loss": "input target weight size_average ignore_index reduce reduction",
    "quantile": "input q dim keepdim * interpolation out",
    "roll": "input shifts dims",
    "rot90": "input k dims",
    "rotary": "x cos sin interleaved",
    "round": "input * decimals out",
    "scaled_dot_product_attention": (
        "query key value attn_mask dropout_p is_causal * scale enable_gqa"
    ),
    "scatter_reduce": "input dim index src reduce * include_self",
    "softplus": "input beta threshold",
    "std var": "input dim unbiased keepdim * correction out",
    "threshold": "input threshold value inplace",
    "wait_for_tuning": "seconds",
}


def bind_parameters():
    for names, text in PARAMETERS.items():
        positional, _, keywords = (part.split() for part in text.partition("*"))
        for name in names.split():
            signature = inspect.signature(getattr(tiletune, name))
            bound = signature.bind(*positional, **{word: word for word in keywords})
            assert all(key == value for key, value in bound.arguments.items()), name


tiletune.configure(mode="default", budget_seconds=600)
bind_parameters()
use_operators()
use_fusion()
use_kernels()
use_lines()
use_products()
use_models()
tiletune.synchronize()
print("kept")
