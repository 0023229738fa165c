// A program written against release 0.2. Every later release must build and run it as it stands.

#include <tiletune/tiletune.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <iostream>
#include <stdexcept>

using namespace tiletune;

namespace {

void expect(bool holds, const std::string& what) {
  if (!holds) throw std::runtime_error(what + " is wrong");
}

void expect(const Tensor& tensor, const std::vector<double>& expected, const std::string& what) {
  expect(std::ranges::equal(tensor.read<double>(), expected,
                            [](double a, double b) { return std::abs(a - b) < 1e-3; }),
         what);
}

Tensor filled(const Dims& sizes, const std::vector<double>& values, DType dtype = DType::float32) {
  Tensor tensor(sizes, dtype);
  tensor.write(values);
  return tensor;
}

// The functions whose names start with name_ need only compile and link, and are never run.

void name_elementwise(const TensorView& x, const TensorView& y, Stream stream) {
  round(x, y, stream), round_to(x, 2, y), sign(x, y), sgn(x, y), reciprocal(x, y);
  expm1(x, y), log1p(x, y), atan(x, y), cosh(x, y), acosh(x, y), hardswish(x, y);
  celu(x, 1, y), elu(x, 1, y), leaky_relu(x, 0.1, y), softplus(x, 1, 20, y), threshold(x, 0, 1, y);
  fmax(x, x, y), isinf(x, y), signbit(x, y);
  bitwise_and(x, x, y), bitwise_or(x, x, y), bitwise_xor(x, x, y), bitwise_not(x, y);
  assign(y, cast<DType::float8_e4m3fn>(x)), assign(y, cast<DType::float8_e5m2>(x));
  assign(y, row_sum(x) + row_mean<2>(x) + row_amax(x) + row_amin(x) + row_var(x, 1));
  assign(y, row_softmax(x) + row_log_softmax(x));
  assign({y, y}, std::tuple(row_layer_norm(x, x, 0, 1e-5), row_rms_norm(x, x, 1e-6)), stream);
  assign(y, dropout(x, 0.1, 7, 0) + alpha_dropout(x, 0.1, x, x));
}

void name_statistics(const TensorView& x, const TensorView& y, Stream stream) {
  logsumexp(x, {0}, y, stream), max(x, 0, y, y, stream), min(x, 0, y, y, stream);
  median(x, std::nullopt, y), median(x, 0, y, y, stream), msort(x, y, stream);
  for (const auto how : {Interpolation::linear, Interpolation::lower, Interpolation::higher,
                         Interpolation::midpoint, Interpolation::nearest})
    quantile(x, x, std::nullopt, how, y), quantile(x, x, 0, how, y, stream);
  bincount(x, {}, y), bincount(x, x, y, stream);
  var(x, {}, 1, y), var(x, {0}, 1, y, y, stream);
  standard_deviation(x, {}, 1, y), standard_deviation(x, {0}, 1, y, y, stream);
}

void name_moves(const TensorView& x, const TensorView& y, Stream stream) {
  diag(x, 0, y, stream), rot90(x, 1, {0, 1}, y, stream), roll(x, {1}, {0}, y, stream);
  select_copy(x, 0, 1, y, stream);
  cat(std::array{x, x}, 0, y, stream), stack(std::vector{x, x}, 0, y, stream);
  index_select(x, 0, x, y, stream), index_select_backward(x, 0, x, y, stream);
  index_add(x, 0, x, x, 0.5, y, stream);
  embedding(x, x, y, stream), embedding_backward(x, x, std::nullopt, false, y, stream);
  for (const auto how : {ScatterReduction::sum, ScatterReduction::prod, ScatterReduction::mean,
                         ScatterReduction::amax, ScatterReduction::amin}) {
    scatter_reduce(x, 0, x, x, how, true, y, stream);
    scatter_reduce_backward(x, x, 0, x, x, how, true, x, y, {}, stream);
  }
}

void name_layers(const TensorView& x, const TensorView& y, Stream stream) {
  const LinearGradients gradients{.input = y, .weight = y, .bias = y};
  linear(x, x, {}, y, stream), linear_backward(x, x, x, gradients, stream);
  addmm(x, x, x, 1, 0.5, y, stream), addmv(x, x, x, 1, 0.5, y, stream);
  rotary(x, x, x, false, y, stream), rotary_backward(x, x, x, true, y, stream);
  rotary_angles_backward(x, x, false, y, {}, stream);

  const LossOptions loss{
      .weight = x, .ignore_index = 0, .reduction = Reduction::sum, .label_smoothing = 0.1};
  const LossStatistics statistics{.of_lines = y, .total_weight = y};
  cross_entropy(x, x, loss, y, statistics, stream);
  cross_entropy_backward(x, x, x, loss, statistics, y);
  cross_entropy_backward(x, x, x, loss, statistics, y, y, stream);
  nll_loss(x, x, {}, y), nll_loss(x, x, loss, y, y, stream);
  nll_loss_backward(x, x, loss, x, y, stream);
  const LinearLossExtras extras{.gradients = gradients, .grad_losses = x, .total_weight = y};
  linear_cross_entropy(x, x, {}, x, {}, y);
  linear_cross_entropy(x, x, x, x, loss, y, extras, stream);

  const AttentionOptions attention{.attn_mask = x,
                                   .dropout_p = 0.1,
                                   .is_causal = true,
                                   .scale = 0.5,
                                   .enable_gqa = true,
                                   .seed = 7,
                                   .offset = 1,
                                   .device_seed = x};
  scaled_dot_product_attention(x, x, x, {}, y);
  scaled_dot_product_attention(x, x, x, attention, y, y, stream);
  scaled_dot_product_attention_backward(
      x, x, x, x, attention, x, x,
      AttentionGradients{.query = y, .key = y, .value = y, .attn_mask = y}, stream);
}

void name_vision(const TensorView& x, const TensorView& y, Stream stream) {
  const ChannelNormOptions norm{.weight = x,
                                .bias = x,
                                .running_mean = y,
                                .running_var = y,
                                .training = false,
                                .momentum = 0.2,
                                .eps = 1e-6};
  batch_norm(x, {}, y), batch_norm(x, norm, y, y, y, stream);
  instance_norm(x, {}, y), instance_norm(x, norm, y, y, y, stream);
  group_norm(x, 2, {}, {}, 1e-5, y), group_norm(x, 2, x, x, 1e-5, y, y, y, stream);
  batch_norm_backward(x, x, x, x, x, true, {.input = y}, stream);
  instance_norm_backward(x, x, x, x, x, true, {.weight = y}, stream);
  group_norm_backward(x, x, {}, x, x, {.bias = y}, stream);

  const PoolWindows windows{.dims = 1,
                            .is_adaptive = false,
                            .kernel_size = {3},
                            .stride = {2},
                            .padding = {1},
                            .dilation = {1},
                            .ceil_mode = true,
                            .count_include_pad = false,
                            .divisor_override = 2};
  max_pool(x, windows, y, y, stream), max_pool_backward(x, x, windows, y, stream);
  avg_pool(x, windows, y, stream), avg_pool_backward(x, windows, y, stream);
  lp_pool(x, 2, windows, y, stream), lp_pool_backward(x, x, x, 2, windows, y, stream);

  const ConvolutionOptions options{.stride = {1, 1},
                                   .padding = {0},
                                   .dilation = {2},
                                   .groups = 2,
                                   .same_padding = true,
                                   .allows_tf32 = true};
  convolution(x, x, {}, {}, y), convolution(x, x, x, options, y, stream);
  convolution_backward(x, x, x, options, {.input = y, .weight = y, .bias = y}, stream);
}

void use_operators() {
  const Tensor x = filled({2, 2}, {1, 2, 4, 3});
  const Tensor classes = filled({2}, {1, 0}, DType::int64);
  const Tensor y({2, 2});
  const Tensor z({2, 2});
  const Tensor row({2});
  assign({y, z}, std::tuple(x - row_mean(x), leaky_relu(x - 3, 0.5)));
  expect(y, {-0.5, 0.5, 0.5, -0.5}, "an expression along rows");
  expect(z, {-1, -0.5, 1, 0}, "a second expression");
  index_select(x, 0, classes, y);
  expect(y, {4, 3, 1, 2}, "index_select");
  cross_entropy(x, classes, {.reduction = Reduction::none}, row);
  expect(row, std::vector(2, std::log1p(std::exp(-1.0))), "cross_entropy");

  const Tensor image = filled({1, 1, 2, 2}, {1, 2, 4, 3});
  const PoolWindows windows{.kernel_size = {1, 2}};
  const Tensor pooled(pooled_sizes(image.sizes(), windows));
  max_pool(image, windows, pooled);
  expect(pooled, {2, 4}, "max_pool");
  expect(convolved_sizes({1, 2, 8}, {4, 2, 3}, {.stride = {2}}) == Dims{1, 4, 3},
         "convolved_sizes");

  if (x.numel() > 0) return;
  for (const auto name : {name_elementwise, name_statistics, name_moves, name_layers, name_vision})
    name(x, y, Stream{});
}

// Each row of y shows one part of the tile library, on the four elements of x.
constexpr const char* tile_source = R"(
#include <tiletune/tile.cuh>
using namespace tiletune;

template <class Config>
__global__ void words(Input auto x, Output<2> auto y, Errors errors) {
  const auto tile = Tile<Config, 4>::at(0);
  const auto v = load(x, tile);
  device_assert(errors, v > 0, "element {} is not positive", coordinates<0, int>(tile));
  store(y[0], tile, load(narrow<0>(x, 1, 2), tile, 9));
  store(y[1], tile, round(v * Config::factor) + clamp(log2(exp2(v)), 2.0f, 3.0f));
  store(y[2], tile, pow(v, 2.0f) + argmax(v) + 10 * argmin(v));
  store(y[3], tile, saturating_cast<signed char>(v * 50));
  const auto [left, right] = split_halves(v);
  store(y[4], tile, join_halves(right, left));
  const auto [even, odd] = split_pairs(v);
  store(y[5], tile, join_pairs(odd, even));
  const auto before = Tile<Config, 4>::from(-1);
  store(y[6], tile, sum(load(x, before)));

  // The rest need only compile.
  if (x.numel() > 0) return;
  const auto square = Tile<Config, 8, 8>::from_row(1, 0);
  auto a = load(y, square) + load(y, Tile<Config, 8, 8>::from(1, 1));
  a = lower_triangle(square, before_column(square, 3, from_column(square, 1, a, 0.0f), 0.0f), 0.0f);
  a = fma(sigmoid(a), fast_exp2(a), a) + argmax<1>(a);
  store(y, same_rows<16>(square, 0), any_in_warp(a > 0));
  const auto dealt = DealtTile<Config, 8, 8, 2>::at(0, 0);
  store(y, dealt, rearrange(dealt, a));
  store(y, split_pairs(square), cast<float8_e4m3fn>(load(y, split_pairs(square))));
  store(y, split_halves(square), saturating_cast<float8_e5m2>(load(y, split_halves(square))));
  const RandomNumbers random(7, 1);
  store(y, square, random.normal(y, square) + random.integers(0, 9, y, square));
  store(y, square, random.bits(y, square) + random.uniform(coordinates<0>(square)));
  atomic_max(addresses(y, square), a), atomic_min(addresses(y, square), a);
  atomic_max(y.data, 1.0f), atomic_min(y.data, 1.0f);
  atomic_exchange(y.data, 1.0f), atomic_compare_and_swap(y.data, 1.0f, 2.0f);
  device_print("a", a);
}

template <class Config>
__global__ void draw(Output<1> auto y) {
  const auto tile = Tile<Config, 4>::at(0);
  store(y, tile, RandomNumbers(0).bits(y, tile));
  if (thread_id() == 0) y(4) = RandomNumbers(0).draw(0)[1];
})";

void use_tiles() {
  const Tensor x = filled({4}, {1, 2, 5, 3});
  const Tensor y({7, 4});
  const Kernel words({
      .source = tile_source,
      .entry = "words",
      .space = {{"threads", {32}}, {"vec", {2}}},
      .constants =
          [](const Config&, const Problem&) {
            Config constants;
            constants.set_float("factor", 0.5f);
            return constants;
          },
      .grid = [](const Config&, const Problem&) { return 1; },
  });
  Argument input = in(x);
  input.has_any_alignment = true;
  words(Stream{}, input, out(y));
  expect(y, {2,  5,   9,   9,    //
             2,  3,   5,   5,    //
             3,  6,   27,  11,   //
             50, 100, 127, 127,  //
             5,  3,   1,   2,    //
             2,  1,   3,   5,    //
             8,  8,   8,   8},
         "the tile library");

  const Tensor bits({5}, DType::int64);
  const Kernel draw({.source = tile_source,
                     .entry = "draw",
                     .space = {{"threads", {32}}},
                     .grid = [](const Config&, const Problem&) { return 1; }});
  draw(Stream{}, out(bits));
  // The published result of Philox4x32-10, for a key and a counter of zeros.
  expect(bits, {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8, 0xe169c58d}, "RandomNumbers");
}

constexpr const char* line_source = R"(
#include <tiletune/lines.cuh>
using namespace tiletune;

template <class Config> __global__ void __launch_bounds__(Config::threads)
share(Input auto x, Output auto y, Output auto mean, Output auto workspace) {
  Lines<Config> lines(x, workspace);
  const auto read = [&](auto tile) { return load(x, tile); };
  const auto summarize = [](auto, const auto& values) { return sum<Config::axis>(values); };
  lines.map(0.0f, Plus{}, read, summarize, [&](auto tile, const auto& values, const auto& sums) {
    store(y, tile, values / sums * Config::whole);
    if (lines.starts_lines(tile)) store(mean, lines.edge(), sums / lines.length());
  });
}

template <class Config> __global__ void __launch_bounds__(Config::threads)
running(Input auto x, Output auto y, Output auto workspace) {
  Lines<Config> lines(x, workspace);
  lines.scan(0.0f, Plus{}, [&](auto tile) { return load(x, tile); },
             [&](auto tile, const auto& totals) { store(y, tile, totals); });
})";

void use_lines() {
  const Tensor x = filled({2, 2}, {1, 3, 8, 2});
  const Tensor y({2, 2});
  const Tensor means({2});
  const LineKernel share({.source = line_source, .entry = "share"},
                         LineSpec{.work = LineWork::map,
                                  .per_line = {2},
                                  .summary_size = 1,
                                  .tiles_held = 1,
                                  .constants = {{"whole", 100}}});
  share(Stream{}, {-1}, in(x), out(y), out(means));
  expect(y, {25, 75, 80, 20}, "a map of lines");
  expect(means, {2, 5}, "a value for each line");

  const LineKernel running({.source = line_source, .entry = "running"}, {.work = LineWork::scan});
  const std::array arguments{in(x), out(y)};
  running.call(Stream{}, {0}, arguments);
  expect(y, {1, 3, 9, 5}, "a scan of lines");

  // These need only compile.
  if (x.numel() > 0) return;
  running.compile("sm_90", {0}, arguments);
  const LineKernel reducing({}, {.work = LineWork::reduce});
}

void tune_in_background() {
  const Tensor x = filled({4}, {1, 2, 4, 3});
  const Tensor y({4});
  const Kernel twice({
      .source = R"(
        #include <tiletune/tile.cuh>
        using namespace tiletune;
        template <class Config> __global__ void twice(Input auto x, Output auto y) {
          const auto tile = Tile<Config, 64>::at(0);
          store(y, tile, 2 * load(x, tile));
        })",
      .entry = "twice",
      .space = {{"threads", {32, 64}}},
      .grid = [](const Config&, const Problem&) { return 1; },
      .partial_outputs = false,
      .rules_in_background = true,
      .integer_tolerance = 0,
  });
  twice(Stream{}, in(x), out(y));
  expect(y, {2, 4, 8, 6}, "a call that does not wait");
  expect(wait_for_tuning() && wait_for_tuning(0.5) && stats().tuned == 1, "wait_for_tuning");

  const std::vector<CompiledCandidate> compiled = twice.compile("sm_90", std::array{in(x), out(y)});
  expect(compiled.size() == 2, "the number of compiled candidates");
  for (const CompiledCandidate& one : compiled)
    expect(one.name.starts_with("threads=") && one.error.empty() && one.registers > 0 &&
               one.spilled_bytes == 0 && one.shared_bytes == 0,
           "a compiled candidate");
}

}  // namespace

int main() try {
  Settings changed = settings();
  changed.mode = Mode::default_plan;
  changed.trust_group = false;
  configure(changed);
  use_operators();
  use_tiles();
  use_lines();
  changed.mode = Mode::background;
  configure(changed);
  tune_in_background();
  synchronize();
  std::cout << "kept\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
