#include "ops/convolution/correlation.h"
#include "ops/lines/arrangement.h"
#include "ops/pool/places.h"
#include "ops/reduced_dims.h"
#include "ops/shapes.h"

namespace tiletune::ops::convolving {
namespace depthwise {
namespace {

// A thread holds one row of inputs, and the sums of a row of taps.
constexpr std::int64_t widest_filter = 32;
// The products of one patch are unrolled up to this many.
constexpr std::int64_t most_products = 3200;

// Both kernels' first tensor has the output's sizes. The last six arguments are keyed.
constexpr std::array keyed_names{"height",   "width",      "stride_h",
                                 "stride_w", "dilation_h", "dilation_w"};

Config geometry_of(const Problem& p) {
  Config c;
  for (int slot = p.argument_count() - static_cast<int>(keyed_names.size());
       const char* name : keyed_names)
    c.set(name, p.value(slot++));
  return c;
}

std::vector<Parameter> patch_space() {
  return {{"patch_rows", {1, 2, 4}}, {"patch_cols", {1, 4, 8}, 4}};
}

/// (batch, channel, 1, down, across)
Dims count_patches(const Config& c, const Problem& p) {
  return {p.size(0, 0), p.size(0, 1), 1, ceil_div(p.size(0, 3), c["patch_rows"]),
          ceil_div(p.size(0, 4), c["patch_cols"])};
}

/// Whether a patch suits the filter, and fits in registers beside `other_values` for each channel.
bool suits_patch(const Config& c, const Problem& p, std::int64_t tap_rows,
                 std::int64_t other_values) {
  const Config g = geometry_of(p);
  const std::int64_t rows = c["patch_rows"];
  const std::int64_t cols = c["patch_cols"];
  if (rows * cols * c["channels"] == 1) return true;
  const std::int64_t inputs = (cols - 1) * g["stride_w"] + g["width"];
  const std::int64_t registers =
      (rows * cols + inputs + other_values) * c["channels"] * ceil_div(size_of(p.dtype(0)), 4);
  const std::int64_t products =
      rows * cols * (rows == 1 ? 1 : tap_rows) * g["width"] * c["channels"];
  return (rows == 1 ||
          (g["dilation_h"] == 1 && g["stride_h"] < tap_rows && cols > 1 && rows <= p.size(0, 3))) &&
         (cols == 1 ||
          (g["dilation_w"] == 1 && g["stride_w"] <= g["width"] && cols < 2 * p.size(0, 4))) &&
         registers <= 180 && products <= most_products;
}

Config patch_constants(const Config& c, const Problem& p) {
  return geometry_of(p).with({{"patch_rows", c["patch_rows"]}, {"patch_cols", c["patch_cols"]}});
}

KernelSpec make_spec(std::string name, std::vector<Algorithm> algorithms) {
  return {.name = std::move(name),
          .source = "#include <tiletune/convolution/staged.cuh>",
          .options = {"--minimal"},
          .algorithms = std::move(algorithms),
          .borrow = true};
}

/// The plans of kernel_templates/convolution/staged.cuh. The filters' gradient stages both of its
/// tensors.
struct Staging {
  Staging(const Config& given, const Problem& p, bool stages_outputs)
      : c(given.with(geometry_of(p)).with({{"lanes", block_channels / given["channels"]}})),
        rows(c["threads"] / c["lanes"] / c["across"] * c["patch_rows"]),
        cols(c["across"] * c["patch_cols"]),
        blocks{p.size(0, 0), ceil_div(p.size(0, 3), std::max(rows, 1L)),
               ceil_div(p.size(0, 4), cols)} {
    const std::int64_t inputs =
        ((rows - 1) * c["stride_h"] + c["height"]) * ((cols - 1) * c["stride_w"] + c["width"]);
    shared_bytes =
        2 * (inputs + (stages_outputs ? rows * cols : 0)) * block_channels * size_of(p.dtype(0));
    const std::int64_t groups = ceil_div(p.size(0, 1), block_channels);
    const std::int64_t count = blocks[0] * blocks[1] * blocks[2];
    const std::int64_t most = std::clamp(c["per_sm"] * p.gpu().sm_count / groups, 1L, count);
    grid = {groups, ceil_div(count, ceil_div(count, most))};
  }

  bool is_valid(const Problem& p) const {
    const std::int64_t taps = c["height"] * c["width"];
    const std::int64_t patch = c["patch_rows"] * c["patch_cols"];
    const std::int64_t registers =
        (taps + patch + (c["patch_cols"] - 1) * c["stride_w"] + c["width"]) * c["channels"] + 32;
    const bool is_mostly_empty = (rows > 4 && blocks[1] * rows > p.size(0, 3) * 3 / 2 + 2) ||
                                 (cols > 8 && blocks[2] * cols > p.size(0, 4) * 3 / 2);
    const bool is_repeat = c["per_sm"] > 2 && grid.y == blocks[0] * blocks[1] * blocks[2];
    return p.gpu().sm >= 80 && size_of(p.dtype(0)) <= 4 && c["height"] > 1 && rows > 0 &&
           c["dilation_h"] * c["dilation_w"] == 1 && p.size(0, 1) >= block_channels / 2 &&
           pool::has_channel_vectors(p, 16 / size_of(p.dtype(0))) && p.numel(0) <= INT32_MAX &&
           !is_mostly_empty && !is_repeat && patch * taps * c["channels"] <= most_products &&
           registers * c["threads"] * c["per_sm"] <= 65536 && registers <= 255 &&
           shared_bytes * c["per_sm"] <= p.gpu().shared_bytes - 8192;
  }

  /// Its first operand counts the blocks.
  Launch launch(std::string entry, std::vector<Operand> operands) const {
    operands.insert(operands.begin(), Operand::argument(0).as_strided(blocks, {0, 0, 0}));
    return {.entry = std::move(entry),
            .config = c.with({{"per_sm", 0}, {"unrolls", 1}}),
            .grid = grid,
            .shared_bytes = shared_bytes,
            .operands = std::move(operands)};
  }

  static constexpr std::int64_t block_channels = 32;
  Config c;
  std::int64_t rows, cols;
  Dims blocks;
  std::int64_t shared_bytes;
  Dim3 grid;
};

Algorithm staged(bool stages_outputs, Plan (*plan)(const Staging&, const Problem&)) {
  return {.name = "staged",
          .space = {{"threads", {128, 256}},
                    {"channels", {1, 2}},
                    {"across", {1, 2, 4}, 2},
                    {"patch_rows", {2, 4}, 4},
                    {"patch_cols", {7, 8}},
                    {"per_sm", {1, 2, 3, 4}, 3}},
          .valid = [=](const Config& c,
                       const Problem& p) { return Staging(c, p, stages_outputs).is_valid(p); },
          .plan = [=](const Config& c,
                      const Problem& p) { return plan(Staging(c, p, stages_outputs), p); }};
}

Plan staged_output(const Staging& staging, const Problem&) {
  std::vector<Operand> operands;
  operands.reserve(6);
  for (int i = 0; i < 6; ++i) operands.push_back(Operand::argument(i));
  return {.launches = {staging.launch("tiletune::convolving::correlate_staged", operands)}};
}

KernelSpec output_spec() {
  const auto taps = [](const Problem& p) {
    return geometry_of(p)["height"] * geometry_of(p)["width"];
  };
  const pool::Places places{
      .extent = count_patches,
      .loads = [=](const Config& c,
                   const Problem& p) { return c["patch_cols"] == 1 ? taps(p) : INT32_MAX; },
      .complete =
          [=](Launch& launch, const Config& c, const Problem& p) {
            const std::int64_t products =
                c["patch_rows"] * c["patch_cols"] * c["channels"] * taps(p);
            launch.entry = "tiletune::convolving::correlate";
            launch.config =
                launch.config.with(patch_constants(c, p))
                    .with({{"dims", 2}, {"unrolls", c["patch_rows"] > 1 || products <= 400}});
            for (int i = 0; i < 6; ++i) launch.operands->push_back(Operand::argument(i));
          },
      .space = patch_space(),
      .valid =
          [](const Config& c, const Problem& p) {
            const Config g = geometry_of(p);
            return suits_patch(c, p, g["height"], c["patch_rows"] * g["width"]);
          }};
  Algorithm channels_last = pool::along_channels(places);
  // A patch of a large filter gains more from its rows than from wide loads.
  channels_last.prefer = [=](const Problem& p) {
    return taps(p) > 9
               ? Config{{"threads", 128}, {"channels", 2}, {"patch_rows", 2}, {"patch_cols", 8}}
               : Config{};
  };
  return make_spec("depthwise_convolution",
                   {staged(false, staged_output), channels_last, pool::along_positions(places)});
}

// The filters' gradient. Its arguments are the output's gradient, the input, the filters as
// (height, width, channel), and the two origins.

std::int64_t tap_rows_of(const Config& c, const Problem& p) {
  const Config g = geometry_of(p);
  return g["height"] * g["width"] * c["channels"] * ceil_div(size_of(p.dtype(0)), 4) <= 100
             ? g["height"]
             : 1;
}

Dim3 grid_of(const Config& c, const Problem& p) {
  const Dims patches = count_patches(c, p);
  const std::int64_t across = ceil_div(p.size(0, 1), c["lanes"] * c["channels"]);
  const std::int64_t layers = geometry_of(p)["height"] / tap_rows_of(c, p);
  const std::int64_t most =
      ceil_div(patches[0] * patches[3] * patches[4], c["threads"] / c["lanes"]);
  return {across, std::clamp(c["per_sm"] * p.gpu().sm_count / (across * layers), 1L, most), layers};
}

bool is_valid_for_filters(const Config& c, const Problem& p) {
  const std::int64_t tap_rows = tap_rows_of(c, p);
  const bool suits_lanes =
      c["lanes"] == 1
          ? c["channels"] == 1
          : p.stride(1, 1) == 1 && c["lanes"] * c["channels"] <= next_power_of_two(p.size(0, 1));
  const bool is_repeat =
      c["per_sm"] > 2 && grid_of(c, p).y == grid_of(c.with({{"per_sm", 2}}), p).y;
  return suits_lanes && !is_repeat && pool::has_channel_vectors(p, c["channels"]) &&
         c["channels"] * size_of(p.dtype(0)) <= 16 &&
         suits_patch(c, p, tap_rows, tap_rows * geometry_of(p)["width"]);
}

std::vector<Operand> operands_for_filters() {
  return {Operand::argument(1), Operand::argument(0), Operand::scratch(0), Operand::argument(3),
          Operand::argument(4)};
}

/// Each block of `summing` leaves a filter, and a second launch adds them up.
Plan with_filters_added(const Launch& summing, const Problem& p) {
  const std::int64_t parts = summing.grid.y;
  return {.scratch = {{statistics_type(p.dtype(0)), inserted(p.sizes(2), 0, parts)}},
          .launches = {
              summing,
              {.entry = "tiletune::convolving::add_filters",
               .config = {{"threads", 256}, {"vec", 1}, {"rows", 64}, {"cols", 16}},
               .grid = ceil_div(p.numel(2), 16),
               .operands = {{Operand::scratch(0).as_strided({parts, p.numel(2)}, {p.numel(2), 1}),
                             Operand::argument(2)}}}}};
}

Plan filters_plan(const Config& c, const Problem& p) {
  const Dims patches = count_patches(c, p);
  const Config constants{{"threads", c["threads"]},
                         {"lanes", c["lanes"]},
                         {"channels", c["channels"]},
                         {"tap_rows", tap_rows_of(c, p)},
                         {"unrolls", 1}};
  std::vector<Operand> operands = operands_for_filters();
  operands.insert(operands.begin(),
                  Operand::argument(0).as_strided({patches[0], patches[3], patches[4]}, {0, 0, 0}));
  return with_filters_added({.entry = "tiletune::convolving::filter_gradient",
                             .config = constants.with(patch_constants(c, p)),
                             .grid = grid_of(c, p),
                             .operands = operands},
                            p);
}

Plan staged_filters(const Staging& staging, const Problem& p) {
  return with_filters_added(
      staging.launch("tiletune::convolving::filter_gradient_staged", operands_for_filters()), p);
}

KernelSpec filters_spec() {
  std::vector<Parameter> space{{"threads", {128}},
                               {"lanes", {1, 8, 16, 32}, 16},
                               {"channels", {1, 2, 4, 8}, 2},
                               {"per_sm", {2, 3, 6}}};
  std::ranges::copy(patch_space(), std::back_inserter(space));
  return make_spec(
      "depthwise_filter_gradient",
      {staged(true, staged_filters),
       {.name = "direct", .space = space, .valid = is_valid_for_filters, .plan = filters_plan}});
}

void run(const Kernel& kernel, const Correlation& c, Stream stream, const auto&... tensors) {
  const auto& [down, across] = c.sweeps;
  kernel(stream, tensors..., down.origin, across.origin, keyed(c.filters.size(3)),
         keyed(c.filters.size(4)), keyed(down.stride), keyed(across.stride), keyed(down.dilation),
         keyed(across.dilation));
}

/// As (height, width, channel).
TensorView taps_first(const TensorView& filters) { return permuted(filters, {3, 4, 0}); }

}  // namespace
}  // namespace depthwise

bool is_depthwise(const Correlation& c) {
  return c.filters.size(1) == 1 && c.filters.size(2) == 1 &&
         c.filters.size(4) <= depthwise::widest_filter && c.filters.size(3) <= 1 << 15;
}

// With one channel in each group, the tensors already have the sizes of the engine's volumes.

void depthwise_output(const Correlation& c, const OptionalTensor& bias, Stream stream) {
  const TensorView given = depthwise::taps_first(c.filters);
  const Tensor filters(given.sizes(), statistics_type(given.dtype()), given.device(), stream);
  copy(given, filters, stream);
  static const Kernel& kernel = *new Kernel(depthwise::output_spec());
  depthwise::run(
      kernel, c, stream, out(c.output), in(c.input),
      in(filters.as_strided({c.input.size(0), given.size(2), 1, given.size(0), given.size(1)},
                            {0, 1, 0, filters.stride(0), filters.stride(1)})),
      in(bias ? selected(*bias, 1, 0) : lines::absent()));
}

void depthwise_filters(const Correlation& c, Stream stream) {
  static const Kernel& kernel = *new Kernel(depthwise::filters_spec());
  depthwise::run(kernel, c, stream, in(c.output), in(c.input),
                 out(depthwise::taps_first(c.filters)));
}

}  // namespace tiletune::ops::convolving
