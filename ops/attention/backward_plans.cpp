#include "ops/attention/launches.h"
#include "ops/attention/plans.h"

namespace tiletune::ops::attending {
namespace backwards {
namespace {

// Every tile of queries divides this, and the statistics are padded to it.
constexpr std::int64_t widest_step = 128;
// As in kernel_templates/attention/query_squares.cuh.
constexpr std::int64_t square_size = 64L * 64;

/// Whether a thread has room for the sums of both keys and values.
bool gives_both(const Shape& shape) {
  return (shape.head + shape.value_head) / 2 * ceil_div(shape.element, 4) <= 128;
}

/// The sums, a tile of scores and one of their gradients, and the mask.
std::int64_t tile_registers(const Tiling& tiling, const Shape& shape) {
  const std::int64_t sums = !tiling.by_keys     ? shape.head
                            : gives_both(shape) ? shape.head + shape.value_head
                                                : std::max(shape.head, shape.value_head);
  return (sums / 2 + tiling.cols) * ceil_div(shape.element, 4) +
         (tiling.by_keys && shape.mask_is_per_key ? 2 : shape.mask_registers(tiling.cols));
}

std::int64_t row_bytes(const Shape& shape) {
  return (shape.head + shape.value_head) * shape.element;
}

class Passes {
 public:
  Passes(const Problem& p, const Shape& shape)
      : p_(p),
        shape_(shape),
        launches_(p, shape),
        padded_(ceil_div(shape.queries, widest_step) * widest_step) {
    // A row of wider floats is summed by one thread.
    const bool is_narrow = shape.element == 2;
    const std::int64_t rows = !is_narrow ? widest_step : shape.value_head <= 64 ? 64 : 32;
    statistics_ =
        launches_.add_scratch({logsumexp_type(p.dtype(slot::query)), {shape.matrices, 2, padded_}});
    launches_.add(
        {.entry = "tiletune::attention::prepare",
         .config = {{"threads", is_narrow ? 256 : rows},
                    {"vec", is_narrow ? 8 : 1},
                    {"rows", rows},
                    {"cols", is_narrow ? shape.value_head : 1},
                    {"scales_first", p.value(slot::scales_first)}},
         .grid = shape.matrices * padded_ / rows,
         .operands = {{Operand::argument(slot::grad_output), Operand::argument(slot::output),
                       Operand::argument(slot::logsumexp), statistics_}}});
  }

  /// No two blocks add to one element, so the bits repeat.
  Plan apart(const Tiling& by_keys, const Tiling& by_queries) {
    const auto add_giving = [&](const Tiling& tiling, bool head, bool value) {
      const bool has_room = tile_registers(tiling, shape_) <= (tiling.warps == 12 ? 100 : 160);
      add(tiling,
          {{"is_fused", 0},
           {"values_first", has_room},
           {"gives_head", head},
           {"gives_value", value}},
          launches_.nothing());
    };
    add_giving(by_keys, true, gives_both(shape_));
    if (!gives_both(shape_)) add_giving(by_keys, false, true);
    add_giving(by_queries, true, false);
    return launches_.finish();
  }

  Plan fused(const Tiling& by_keys, const Config& c) {
    const Operand sums = launches_.add_scratch(
        {DType::float32, {shape_.matrices, padded_ / 64, shape_.head / 64, square_size}, true});
    add(by_keys,
        c.with({{"is_fused", 1}, {"values_first", 0}, {"gives_head", 1}, {"gives_value", 1}}),
        sums);
    launches_.add({.entry = "tiletune::attention::finish_squares",
                   .config = {{"threads", 128}},
                   .grid = shape_.matrices * ceil_div(shape_.queries, 64) *
                           ceil_div(p_.size(slot::query, -1), 64),
                   .operands = {{sums, Operand::argument(slot::grad_query),
                                 Operand::argument(slot::scale)}}});
    return launches_.finish();
  }

 private:
  void add(const Tiling& tiling, const Config& constants, const Operand& query_sums) {
    Launch launch = launches_.over_scores("backward", tiling);
    launch.config = launch.config.with(constants);
    if (tiling.by_keys) {
      const std::int64_t group = p_.size(slot::query, -3) / p_.size(slot::grad_key, -3);
      launches_.schedule(
          launch, tiling, shape_.matrices / group, ceil_div(shape_.keys, tiling.rows), 1,
          shape_.queries * (row_bytes(shape_) + constants["is_fused"] * 4 * shape_.head));
    } else {
      launches_.schedule(launch, tiling, shape_.matrices, ceil_div(shape_.queries, tiling.rows),
                         shape_.group, shape_.keys * row_bytes(shape_));
    }
    const Operand incoming = Operand::argument(slot::grad_output);
    launch.operands->insert(
        launch.operands->end(),
        {tiling.resident == 0 ? incoming
                              : incoming.as_tensor_map(tiling.by_keys ? tiling.cols : tiling.rows,
                                                       shape_.value_head),
         statistics_, Operand::argument(tiling.by_keys ? slot::grad_key : slot::grad_query),
         Operand::argument(slot::grad_value), query_sums});
    launches_.add(std::move(launch));
  }

  const Problem& p_;
  const Shape& shape_;
  Launches launches_;
  std::int64_t padded_;
  Operand statistics_;
};

// Hopper's algorithms.

std::optional<Tiling> warpgroup_tiling(const Tiling& tiling, const Shape& shape,
                                       std::int64_t more_bytes = 0) {
  // Beside the stages lie their statistics, and the padding after those.
  const std::int64_t bytes = tiling.stages * tiling.cols * (row_bytes(shape) + 8) + more_bytes + 16;
  return fitted_to_hopper(tiling, shape.gpu, tile_registers(tiling, shape) + 40,
                          tiling.rows * row_bytes(shape),
                          ceil_div(bytes, swizzle_bytes) * swizzle_bytes);
}

/// Each step gives two squares of the queries' gradient.
Shape in_squares(const Problem& p) {
  Shape shape(p);
  shape.head = ceil_div(shape.head, 64) * 64;
  return shape;
}

std::optional<Tiling> fused_tiling(const Config& c, const Shape& shape) {
  if (!shape.suits_hopper || shape.head > 128 || !gives_both(shape)) return std::nullopt;
  const std::int64_t cols = 2 * square_size / shape.head;
  const std::int64_t slopes_bytes = 2 * cols * 128 * shape.element;
  const std::int64_t outgoing_bytes = c["by_engine"] != 0 ? 2 * square_size * 4 : swizzle_bytes;
  return warpgroup_tiling({8, 128, cols, c["stages"], true}, shape, slopes_bytes + outgoing_bytes);
}

Algorithm fused() {
  return {.name = "fused",
          .space = {{"stages", {2, 3}}, {"by_engine", {1, 0}}},
          .valid =
              [](const Config& c, const Problem& p) {
                return !p.is_deterministic() && fused_tiling(c, in_squares(p));
              },
          // Zeroing the sums and rounding them costs more than two products of few keys.
          .prefer =
              [](const Problem& p) {
                return Shape(p).keys > 512 ? std::optional(Config{}) : std::nullopt;
              },
          .plan =
              [](const Config& c, const Problem& p) {
                const Shape shape = in_squares(p);
                return Passes(p, shape).fused(fused_tiling(c, shape).value(), c);
              }};
}

std::optional<Tiling> side_tiling(const Config& c, const Shape& shape, bool by_keys) {
  const std::int64_t warps = c[by_keys ? "key_warps" : "query_warps"];
  const std::int64_t cols = c[by_keys ? "queries" : "keys"];
  const std::int64_t walked = next_power_of_two(by_keys ? shape.queries : shape.keys);
  const auto of_width = [&](std::int64_t width) {
    return warpgroup_tiling({warps, 16 * warps, width, c["stages"], by_keys}, shape);
  };
  const bool is_too_narrow = cols == 32 && walked > 256 && of_width(64);
  if (16 * warps >= (by_keys ? shape.keys : shape.queries) + 64 || cols > std::max(walked, 32L) ||
      is_too_narrow)
    return std::nullopt;
  return of_width(cols);
}

/// Wide steps through the queries are up to 9% faster. They are slower where they add padding, and
/// with dropout.
Config usual_for_warpgroups(const Problem& p) {
  const Shape shape(p);
  const Config wide{{"key_warps", 8}, {"queries", widest_step}, {"stages", 3}};
  const bool adds_padding = ceil_div(shape.queries, widest_step / 2) % 2 != 0;
  const bool gains = !adds_padding && p.value(slot::has_dropout) == 0;
  return gains && side_tiling(wide, shape, true) ? wide : Config{};
}

Algorithm by_warpgroups() {
  return {.name = "wgmma",
          .space = {{"key_warps", {4, 8, 12}, 8},
                    {"queries", {32, 64, 128}, 64},
                    {"query_warps", {4, 8, 12}, 8},
                    {"keys", {32, 64, 128}, 128},
                    {"stages", {2, 3}, 3}},
          .valid =
              [](const Config& c, const Problem& p) {
                const Shape shape(p);
                return shape.suits_hopper && side_tiling(c, shape, true) &&
                       side_tiling(c, shape, false);
              },
          .prefer =
              [](const Problem& p) {
                return Shape(p).suits_hopper ? std::optional(usual_for_warpgroups(p))
                                             : std::nullopt;
              },
          .plan =
              [](const Config& c, const Problem& p) {
                const Shape shape(p);
                return Passes(p, shape).apart(side_tiling(c, shape, true).value(),
                                              side_tiling(c, shape, false).value());
              }};
}

// The portable algorithm, and the mask's gradient, which has the same parameters.

std::vector<Parameter> warp_space() {
  return {{"warps", {1, 2, 4, 8}}, {"step", {16, 32, 64}}, {"stages", {1, 2, 3}}};
}

/// With `owns_nothing`, the tiles of both sides pass through the stages.
Tiling warp_tiling(const Config& c, const Shape& shape, bool by_keys, bool owns_nothing = false) {
  Tiling tiling{c["warps"], 16 * c["warps"], c["step"], c["stages"], by_keys};
  tiling.shared_bytes =
      swizzle_bytes + row_bytes(shape) * (tiling.rows * (owns_nothing ? tiling.stages : 1) +
                                          tiling.stages * tiling.cols);
  return tiling;
}

bool fits_warps(const Config& c, const Shape& shape, bool is_for_mask) {
  const Tiling tiling = warp_tiling(c, shape, true, is_for_mask);
  const std::int64_t longest =
      std::max(next_power_of_two(std::max(shape.queries, shape.keys)), 16L);
  return tiling.rows <= std::min(longest, is_for_mask ? mask_gradient_rows : longest) &&
         tiling.cols <= std::min(longest, 128 / shape.element) &&
         (is_for_mask || tiling.cols == 16 || tile_registers(tiling, shape) <= 192) &&
         fits_in_shared(tiling, shape);
}

bool is_valid_for_warps(const Config& c, const Shape& shape, bool is_for_mask) {
  return fits_warps(c, shape, is_for_mask) &&
         (c["stages"] > 1 || !fits_warps(c.with({{"stages", 2}}), shape, is_for_mask));
}

Config usual_for_warps(const Shape& shape, std::int64_t most_warps, bool is_for_mask) {
  Config c;
  for (const std::int64_t stages : {2, 1}) {
    for (std::int64_t warps = most_warps; warps > 0; warps /= 2) {
      for (const std::int64_t step : {64, 32, 16}) {
        c = {{"warps", warps}, {"step", step}, {"stages", stages}};
        if (fits_warps(c, shape, is_for_mask)) return c;
      }
    }
  }
  return c;
}

Plan warp_plan(const Config& c, const Problem& p) {
  const Shape shape(p);
  return Passes(p, shape).apart(warp_tiling(c, shape, true), warp_tiling(c, shape, false));
}

Algorithm by_warps() {
  return {.name = "mma",
          .space = warp_space(),
          .valid =
              [](const Config& c, const Problem& p) {
                const Shape shape(p);
                // Beside Hopper's, it has a chance only with a tile that is smaller than those.
                return (!shape.suits_hopper || std::max(shape.queries, shape.keys) <= 32) &&
                       is_valid_for_warps(c, shape, false);
              },
          .prefer = [](const Problem& p) { return usual_for_warps(Shape(p), 4, false); },
          .plan = warp_plan};
}

Plan mask_plan(const Config& c, const Problem& p) {
  const Shape shape(p);
  const Tiling tiling = warp_tiling(c, shape, false, true);
  Launches launches(p, shape);
  Launch launch = launches.over_scores("mask_gradient", tiling, false);
  constexpr int parts = slot::grad_query;
  const std::int64_t rows = p.size(parts, -2);
  launch.grid = {p.numel(parts) / (p.size(parts, 0) * rows * shape.keys) *
                     ceil_div(rows, tiling.rows) * ceil_div(shape.keys, tiling.cols),
                 p.size(parts, 0)};
  for (const int tensor : {int{slot::grad_output}, int{slot::output}, int{slot::logsumexp}, parts})
    launch.operands->push_back(Operand::argument(tensor));
  launches.add(std::move(launch));
  return launches.finish();
}

}  // namespace
}  // namespace backwards

KernelSpec backward_spec() {
  using namespace backwards;
  // Two warps are too few for a warpgroup, so the reference shares no product with Hopper's plans.
  return make_spec(
      "attention_backward", "backward.cuh", {fused(), by_warpgroups(), by_warps()},
      [](const Problem& p) { return warp_plan(usual_for_warps(Shape(p), 2, false), p); });
}

KernelSpec mask_gradient_spec() {
  using namespace backwards;
  return make_spec(
      "attention_mask_backward", "mask_gradient.cuh",
      {{.space = warp_space(),
        .valid = [](const Config& c,
                    const Problem& p) { return is_valid_for_warps(c, Shape(p), true); },
        .prefer = [](const Problem& p) { return usual_for_warps(Shape(p), 4, true); },
        .plan = mask_plan}},
      {});
}

}  // namespace tiletune::ops::attending
