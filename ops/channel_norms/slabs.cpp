#include "ops/channel_norms/slabs.h"

#include <numeric>

#include "kernel_templates/lines/stage_abi.cuh"
#include "ops/lines/arrangement.h"
#include "ops/reduced_dims.h"
#include "ops/shapes.h"

namespace tiletune::ops::channel_norms {
namespace {

using Stage = tiletune::lines::Stage;

constexpr std::int64_t lane_bytes = 16;
// Shorter runs of memory are slow to read, and a warp cannot read longer ones.
constexpr std::int64_t least_run_bytes = 64;
constexpr std::int64_t most_run_bytes = 32 * lane_bytes;
// A slab has at most eight blocks, which are too few for a larger one.
constexpr std::int64_t most_slab_bytes = 1400 << 10;
constexpr std::int64_t most_static_bytes = 48 << 10;
// An SM has the registers for about so many vectors in flight, beside the sums.
constexpr std::int64_t loads_per_sm = 4096;
// The kernels keep at most so many numbers for a channel.
constexpr std::int64_t summary_size = 3;

/// How a call's images can be cut into slabs.
struct Slabs {
  /// `sizes` are (sample, pixel, channel).
  Slabs(const Dims& sizes, DType dtype, std::int64_t groups, std::int64_t input_count)
      : pixels(sizes[1]),
        channels(sizes[2]),
        group(channels / groups),
        element(size_of(dtype)),
        inputs(input_count) {
    const std::int64_t unit = std::lcm(group, lane_bytes / element);
    narrowest = unit;
    while (narrowest < std::min(channels, most_run_bytes / element) &&
           (narrowest * element < least_run_bytes || channels % narrowest != 0))
      narrowest += unit;
  }

  bool has_width(std::int64_t slab) const {
    return channels % slab == 0 && slab * element <= most_run_bytes;
  }

  /// In channels.
  std::int64_t width(const Config& c) const { return c["widths"] * narrowest; }

  std::int64_t held_bytes(const Config& c) const {
    const std::int64_t run = width(c) * element;
    const std::int64_t rows = c["threads"] / 32 * (most_run_bytes / run);
    return c["held"] * ceil_div(pixels, c["blocks"] * rows) * rows * run * inputs;
  }

  /// For each channel, a block keeps a summary from each warp, their total, its coefficients, and
  /// a summary from each block of its cluster.
  std::int64_t static_bytes(const Config& c) const {
    const std::int64_t of_blocks = c["held"] * c["blocks"] * next_power_of_two(width(c));
    return ((c["threads"] / 32 + 2) * width(c) + of_blocks) * summary_size * std::max(element, 4L) +
           64;
  }

  bool suit(const Config& c, const Gpu& gpu) const {
    if (!has_width(width(c)) || static_bytes(c) > most_static_bytes) return false;
    if (c["held"] == 0) return c["blocks"] == 8;
    const bool fills_blocks =
        pixels * width(c) * element >= c["blocks"] * c["threads"] * lane_bytes;
    return (c["blocks"] == 1 || fills_blocks) && c["blocks"] <= gpu.cluster_blocks &&
           static_bytes(c) + held_bytes(c) <= gpu.shared_bytes;
  }

  /// One block holds a small slab. Wide slabs in two launches are best for the others, if there are
  /// enough to fill the GPU, and otherwise a cluster.
  Config usual(const Gpu& gpu, std::int64_t samples) const {
    const Config streamed{
        {"threads", 256}, {"widths", 1}, {"blocks", 8}, {"held", 0}, {"loads", 8}};
    Config held = streamed.with({{"blocks", 1}, {"held", 1}});
    const auto is_small = [&] {
      return suit(held, gpu) && held_bytes(held) <= gpu.shared_bytes / 4;
    };
    if (is_small()) return held;
    for (const std::int64_t widths : {4, 2}) {
      const Config wide = streamed.with({{"widths", widths}});
      if (samples * channels / width(wide) * wide["blocks"] >= gpu.sm_count && suit(wide, gpu))
        return wide;
    }
    for (const std::int64_t blocks : {2, 4, 8}) {
      if (!is_small() && suit(held.with({{"blocks", blocks}}), gpu)) held.set("blocks", blocks);
    }
    return held["blocks"] > 1 && suit(held, gpu) ? held : streamed;
  }

  std::int64_t pixels, channels, group, element;
  /// How many images a kernel reads.
  std::int64_t inputs;
  /// The fewest channels that are whole groups and whole vectors, and are not slow to read.
  std::int64_t narrowest;
};

/// Its arguments are the kernel's, with the number of groups in place of the workspace.
KernelSpec slab_spec(const std::string& name, std::int64_t inputs) {
  const auto slabs = [=](const Problem& p) {
    return Slabs(p.sizes(0), p.dtype(0), p.value(p.argument_count() - 1), inputs);
  };
  const auto plan = [=](const Config& c, const Problem& p) {
    const Slabs s = slabs(p);
    const bool is_held = c["held"] != 0;
    std::vector<Operand> operands(p.argument_count());
    for (int i = 0; i < p.argument_count(); ++i) operands[i] = Operand::argument(i);
    // A kernel that holds its slab ignores the workspace, and any output can stand in for it.
    operands.back() = is_held ? Operand::argument(1).as_strided({1}, {1}) : Operand::scratch(0);
    const auto launch = [&](Stage stage) {
      return Launch{.entry = "tiletune::groups::" + name,
                    .config = {{"threads", c["threads"]},
                               {"blocks", c["blocks"]},
                               {"slab", s.width(c)},
                               {"group", s.group},
                               {"stage", stage},
                               {"loads", c["loads"]},
                               {"resident", loads_per_sm / c["loads"] / c["threads"]}},
                    .grid = p.size(0, 0) * s.channels / s.width(c) * c["blocks"],
                    .cluster = is_held ? c["blocks"] : 1,
                    .shared_bytes = s.held_bytes(c),
                    .operands = operands};
    };
    if (is_held) return Plan{.launches = {launch(Stage::together)}};
    return Plan{
        {{statistics_type(p.dtype(0)), {p.size(0, 0) * s.channels * c["blocks"] * summary_size}}},
        {launch(Stage::summarizing), launch(Stage::resuming)}};
  };
  const Algorithm algorithm{
      .name = "slabs",
      .space = {{"threads", {256, 512}},
                {"widths", {1, 2, 4}},
                {"blocks", {1, 2, 4, 8}},
                {"held", {0, 1}},
                {"loads", {4, 8}}},
      .valid = [=](const Config& c, const Problem& p) { return slabs(p).suit(c, p.gpu()); },
      .prefer = [=](const Problem& p) { return slabs(p).usual(p.gpu(), p.size(0, 0)); },
      .plan = plan};
  return {.name = name,
          .source = "#include <tiletune/group_norm.cuh>",
          .options = {"--minimal"},
          .algorithms = {algorithm},
          .borrow = true};
}

/// Sees the images as (sample, pixel, channel), if the kernels can take them. All but one are
/// inputs.
bool see_as_pixels(std::span<TensorView> images, std::int64_t groups) {
  const TensorView first = images.front();
  const Dims sizes{first.size(0), first.numel() / first.size(0) / first.size(1), first.size(1)};
  const Slabs s(sizes, first.dtype(), groups, std::ssize(images) - 1);
  const std::int64_t run = s.narrowest * s.element;
  // With fewer pixels, most of a block would be idle.
  if (!s.has_width(s.narrowest) || s.pixels < 32 || s.pixels * run * s.inputs > most_slab_bytes)
    return false;
  for (TensorView& image : images) {
    if (image.stride(1) != 1 || image.dtype() != first.dtype()) return false;
    const auto pixels = reshaped(with_dim_moved(image, 1, image.rank() - 1), sizes);
    if (!pixels || Problem(std::array{in(*pixels)}, {}).alignment(0) < lane_bytes) return false;
    image = *pixels;
  }
  return true;
}

}  // namespace

bool normalise_in_slabs(const TensorView& input, std::int64_t groups, const OptionalTensor& weight,
                        const OptionalTensor& bias, double eps, const TensorView& output,
                        const OptionalTensor& mean, const OptionalTensor& rstd, Stream stream) {
  std::array images{input, output};
  if (!see_as_pixels(images, groups)) return false;
  static const Kernel& kernel = *new Kernel(slab_spec("group_norm", 1));
  const TensorView absent = lines::absent();
  kernel(stream, in(images[0]), out(images[1]), in(weight.value_or(absent)),
         in(bias.value_or(absent)), out(mean.value_or(absent)), out(rstd.value_or(absent)), eps,
         keyed(groups));
  return true;
}

bool find_gradients_in_slabs(const TensorView& grad_output, const TensorView& input,
                             const OptionalTensor& weight, const TensorView& mean,
                             const TensorView& rstd, const TensorView& grad_input,
                             const TensorView& stretches, const TensorView& drifts, Stream stream) {
  std::array images{input, grad_input, grad_output};
  if (!see_as_pixels(images, mean.size(1))) return false;
  static const Kernel& kernel = *new Kernel(slab_spec("group_norm_backward", 2));
  kernel(stream, in(images[0]), out(images[1]), in(images[2]), in(weight.value_or(lines::absent())),
         in(mean), in(rstd), out(stretches), out(drifts), keyed(mean.size(1)));
  return true;
}

}  // namespace tiletune::ops::channel_norms
