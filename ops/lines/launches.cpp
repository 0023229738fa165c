#include "ops/lines/launches.h"

#include "ops/shapes.h"

namespace tiletune::ops::lines {
namespace {

using namespace tiletune::lines;

constexpr std::int64_t in_flight_per_sm = 24 << 10;

/// How many blocks ahead a block prefetches: about the bytes that memory has in flight. It frees
/// blocks that wait for each other from waiting for the slowest of their reads too.
std::int64_t blocks_ahead(const Tiling& t, const Gpu& gpu) {
  return ceil_div(in_flight_per_sm * gpu.sm_count, t.extent * t.lines * t.shape.element_bytes);
}

/// How many 8-byte words carry the summaries between the blocks of a plan that starts with `stage`.
std::int64_t workspace_words(Stage stage, const Tiling& t, std::int64_t blocks,
                             std::int64_t rounds) {
  // A post has a word for each 4 bytes of a summary. The look-back's tree doubles their number.
  const std::int64_t post_words = t.shape.summary_bytes / 4;
  switch (stage) {
    case together: return 0;
    case trailing: return blocks * post_words;
    case looking_back: return 2 * blocks * post_words;
    default: return std::max(ceil_div(rounds * blocks * t.lines * t.shape.summary_bytes, 8), 1L);
  }
}

/// A matrix with a row for each line, seen with the sizes of the problem's tensors.
Operand as_arranged(const Operand& matrix, const Shape& shape, const Dims& sizes) {
  Dims strides = sizes;
  std::int64_t along = 1;
  std::int64_t across = shape.length;
  for (int dim = sizes.size() - 1; dim >= 0; --dim) {
    std::int64_t& step = (dim >= shape.row_dims) == shape.is_rows() ? along : across;
    strides[dim] = std::exchange(step, step * sizes[dim]);
  }
  return matrix.as_strided(sizes, strides);
}

/// Gives the launches scratch in place of each sum across the lines, and adds the launch that sums
/// that. `walkers` is how many blocks or clusters walk, or 0.
void sum_places(Plan& plan, const std::vector<int>& outputs, const Problem& p, const Shape& shape,
                std::int64_t walkers) {
  const std::int64_t rows = walkers > 0 ? walkers : shape.count;
  const std::int64_t cols = rows <= 32 ? 256 : shape.length > 2048 ? 32 : 8;
  Launch last{.entry = plan.launches[0].entry + "_sums",
              .config = {{"threads", 512}, {"vec", 4}, {"rows", 8192 / cols}, {"cols", cols}},
              .grid = {ceil_div(shape.length, cols), std::ssize(outputs)},
              .operands = std::vector<Operand>{}};
  for (const int output : outputs) {
    const Operand parts = Operand::scratch(static_cast<int>(plan.scratch.size()));
    plan.scratch.push_back({std::max(p.dtype(output), DType::float32), {rows, shape.length}});
    for (Launch& launch : plan.launches)
      launch.operands->at(output) = walkers > 0 ? parts : as_arranged(parts, shape, p.sizes(0));
    last.operands->insert(last.operands->end(), {parts, Operand::argument(output)});
  }
  plan.launches.push_back(std::move(last));
}

}  // namespace

Plan make_plan(const std::string& entry, const Task& task, const Config& c, const Problem& p,
               const Tiling& t, std::int64_t parts, std::span<const Stage> stages) {
  const bool walks = c.find("looks_ahead").has_value();
  const std::int64_t groups =
      walks ? std::min(t.groups(), std::max(c["per_sm"] * p.gpu().sm_count / parts, 1L))
            : t.groups();
  const std::int64_t blocks = groups * parts;
  const std::int64_t rounds = task.passes ? task.passes->rounds : 1;
  const std::int64_t words = workspace_words(stages[0], t, blocks, rounds);
  const std::int64_t ahead =
      blocks_ahead(t, p.gpu()) * c.find("lead").value_or(c.find("prefetches").value_or(0));
  std::vector<Operand> operands;
  operands.reserve(t.shape.operands + 1);
  for (int i = 0; i < t.shape.operands; ++i) operands.push_back(Operand::argument(i));
  operands.push_back(
      Operand::scratch(0).as_strided({words == 0 ? 0 : size_of_a_part * parts}, {0}));

  const bool has_posts = stages[0] == looking_back || stages[0] == trailing;
  Plan plan{.scratch = {{DType::int64, {words}, has_posts}}};
  for (const Stage stage : stages) {
    const std::int64_t cluster = stage == together ? parts : 1;
    const Tiling own = stage == finishing ? t.finishing() : t;
    Config config =
        own.config()
            .with(task.constants)
            .with({{"ahead", ahead}, {"stage", stage}, {"blocks", cluster}, {"padding", t.lines}});
    if (task.passes) {
      config = config.with({{"rounds", rounds},
                            {"round", stage == summarizing ? std::ssize(plan.launches) : rounds},
                            {"walks", walks},
                            {"looks_ahead", c.find("looks_ahead").value_or(0)}});
    }
    plan.launches.push_back({.entry = entry,
                             .config = config,
                             .grid = stage == finishing  ? own.groups()
                                     : stage == trailing ? 2 * blocks
                                                         : blocks,
                             .cluster = cluster,
                             .shared_bytes = t.parked_bytes(),
                             .operands = operands});
  }
  if (task.passes && !task.passes->place_sums.empty())
    sum_places(plan, task.passes->place_sums, p, t.shape, walks ? groups : 0);
  return plan;
}

}  // namespace tiletune::ops::lines
