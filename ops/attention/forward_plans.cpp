#include "ops/attention/launches.h"
#include "ops/attention/plans.h"

namespace tiletune::ops::attending {
namespace forwards {
namespace {

Parameter splits() { return {"splits", {1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128}}; }

std::int64_t jobs_of(const Shape& shape, std::int64_t rows) {
  return shape.matrices * ceil_div(shape.queries, rows);
}

/// Leaves out the splits that cannot win. It says the same for every length of a size class.
bool may_split(const Config& c, const Shape& shape, std::int64_t rows, std::int64_t blocks) {
  return c["splits"] == 1 ||
         (!shape.is_causal && jobs_of(shape, rows) * c["splits"] <= 2 * blocks &&
          next_power_of_two(shape.keys) >= 2 * c["keys"] * c["splits"]);
}

/// The most that leave no job waiting for a block.
std::int64_t usual_splits(const Config& c, const Shape& shape, std::int64_t rows,
                          std::int64_t blocks) {
  std::int64_t most = 1;
  for (const std::int64_t count : splits().values) {
    if (may_split(c.with({{"splits", count}}), shape, rows, blocks / 2)) most = count;
  }
  return most;
}

Plan plan_of(const Config& c, const Problem& p, const Tiling& tiling) {
  const Shape shape(p);
  const std::int64_t parts = c["splits"];
  const bool has_logsumexp = p.rank(slot::logsumexp) > 1;
  Launches launches(p, shape);
  Launch launch = launches.over_scores("forward", tiling);
  launch.config = launch.config.with({{"is_split", parts > 1},
                                      {"has_logsumexp", has_logsumexp},
                                      {"turns", c.find("turns").value_or(0)}});
  launches.schedule(launch, tiling, shape.matrices * parts, ceil_div(shape.queries, tiling.rows),
                    shape.group, shape.keys * (shape.head + shape.value_head) * shape.element);

  const std::int64_t width = p.size(slot::value, -1);
  const std::int64_t length = shape.queries;
  const DType real = logsumexp_type(p.dtype(slot::query));
  const Operand sums = parts == 1
                           ? Operand::argument(slot::output)
                           : launches.add_scratch({real, {shape.matrices * parts, length, width}});
  const Operand statistics =
      parts == 1 ? Operand::argument(slot::logsumexp)
                 : launches.add_scratch({real, {shape.matrices * parts, 2, length}});
  launch.operands->insert(launch.operands->end(),
                          {sums, statistics, Operand::literal(parts),
                           Operand::literal(ceil_div(ceil_div(shape.keys, tiling.cols), parts))});
  launches.add(std::move(launch));
  if (parts == 1) return launches.finish();

  launches.add(
      {.entry = "tiletune::attention::combine",
       .config = {{"threads", 32},
                  {"vec", 4},
                  {"parts", std::max(next_power_of_two(parts), 4L)},
                  {"has_logsumexp", has_logsumexp}},
       .grid = {shape.matrices * length, ceil_div(width, 32)},
       .operands = {{sums.as_strided({shape.matrices, length, parts, width},
                                     {parts * length * width, width, length * width, 1}),
                     statistics.as_strided({shape.matrices, length, 2, parts},
                                           {parts * 2 * length, 1, length, 2 * length}),
                     Operand::argument(slot::output), Operand::argument(slot::logsumexp)}}});
  return launches.finish();
}

// Hopper's algorithm.

std::optional<Tiling> warpgroup_tiling(const Config& c, const Shape& shape) {
  const Tiling tiling{c["warps"], 16 * c["warps"], c["keys"], c["stages"]};
  // The scores, the last tile's weights, the sums, the mask, and addresses.
  const std::int64_t registers = tiling.cols / 2 + tiling.cols / 4 + shape.value_head / 2 +
                                 shape.mask_registers(tiling.cols) + 30;
  return fitted_to_hopper(tiling, shape.gpu, registers, tiling.rows * shape.head * 2,
                          tiling.stages * tiling.cols * (shape.head + shape.value_head) * 2);
}

/// Leaves out the tilings that cannot win.
bool is_promising(const Config& c, const Shape& shape, const Tiling& tiling) {
  const std::int64_t keys = next_power_of_two(shape.keys);
  if (tiling.rows >= shape.queries + 64 || tiling.cols > std::max(keys, 64L)) return false;
  // These pay only by leaving less of a short sequence's last tile empty.
  if ((keys > 512 || c["warps"] == 4) &&
      (tiling.cols == 112 || tiling.cols == 160 || tiling.cols == 208))
    return false;
  // One warpgroup trades its stages against the blocks that share its SM.
  if (c["warps"] == 4) return c["turns"] == 0 && (keys <= 512 || tiling.cols % 64 == 0);

  // More have the SM to themselves. Narrow tiles then pay only by leaving less of the last empty.
  const auto fits = [&](const Config& change) { return warpgroup_tiling(c.with(change), shape); };
  const std::optional<Tiling> deeper = fits({{"stages", 3}});
  return c["stages"] == (deeper && deeper->own_stages == 2 ? 3 : 2) &&
         (keys <= 512 || tiling.cols >= 96 || !fits({{"keys", 128}, {"stages", 2}}));
}

bool is_valid_for_warpgroups(const Config& c, const Problem& p) {
  const Shape shape(p);
  const std::optional<Tiling> tiling = warpgroup_tiling(c, shape);
  return shape.suits_hopper && tiling && is_promising(c, shape, *tiling) &&
         may_split(c, shape, tiling->rows, tiling->resident * shape.gpu.sm_count);
}

std::optional<Config> usual_for_warpgroups(const Problem& p) {
  const Shape shape(p);
  if (!shape.suits_hopper) return std::nullopt;
  const std::int64_t warps = shape.queries <= 64 ? 4 : 8;
  std::vector<std::int64_t> widths{128, 96, 80, 64};
  // Decoding keeps one default throughout a size class, so that it compiles once.
  if (warps > 4 && shape.keys <= 512 && !shape.is_causal) {
    widths.insert(widths.end(), {112, 160, 192, 208});
    // Beside its columns, a step costs about as much as 48 more.
    std::ranges::stable_sort(
        widths, {}, [&](std::int64_t width) { return ceil_div(shape.keys, width) * (width + 48); });
  }
  for (const std::int64_t keys : widths) {
    for (const std::int64_t stages : {3, 2}) {
      const Config c{{"warps", warps},
                     {"keys", keys},
                     {"stages", stages},
                     {"turns", warps > 4},
                     {"splits", 1}};
      if (is_valid_for_warpgroups(c, p))
        return c.with({{"splits", usual_splits(c, shape, 16 * warps, shape.gpu.sm_count)}});
    }
  }
  return Config{};
}

Algorithm by_warpgroups() {
  return {.name = "wgmma",
          .space = {{"warps", {4, 8, 12}},
                    {"keys", {64, 80, 96, 112, 128, 160, 192, 208}},
                    {"stages", {2, 3, 4}},
                    {"turns", {0, 1}},
                    splits()},
          .valid = is_valid_for_warpgroups,
          .prefer = usual_for_warpgroups,
          .plan = [](const Config& c, const Problem& p) {
            return plan_of(c, p, warpgroup_tiling(c, Shape(p)).value());
          }};
}

// The portable algorithm.

// Its blocks are small, so an SM wants several.
constexpr std::int64_t blocks_per_sm = 4;

Tiling warp_tiling(const Config& c, const Shape& shape) {
  Tiling tiling{c["warps"], c["rows"], c["keys"], c["stages"]};
  tiling.shared_bytes = swizzle_bytes + shape.element * (tiling.rows * shape.head +
                                                         tiling.stages * tiling.cols *
                                                             (shape.head + shape.value_head));
  return tiling;
}

bool fits_warps(const Config& c, const Shape& shape) {
  const Tiling tiling = warp_tiling(c, shape);
  const std::int64_t depth = tiling.rows / (16 * tiling.warps);
  const std::int64_t registers =
      depth * (tiling.cols + shape.value_head) / 2 * ceil_div(shape.element, 4);
  return (depth == 1 || depth == 2) && (registers <= 192 || depth * tiling.cols == 16) &&
         tiling.rows <= std::max(next_power_of_two(shape.queries), 16L) &&
         tiling.cols <= std::clamp(next_power_of_two(shape.keys), 16L, 256 / shape.element) &&
         fits_in_shared(tiling, shape);
}

Config usual_for_warps(const Shape& shape, std::int64_t most_warps) {
  Config c;
  for (const std::int64_t stages : {2, 1}) {
    for (std::int64_t warps = most_warps; warps > 0; warps /= 2) {
      for (std::int64_t keys = shape.element == 2 ? 64 : 32; keys >= 16; keys /= 2) {
        c = {{"warps", warps},
             {"rows", 16 * warps},
             {"keys", keys},
             {"stages", stages},
             {"splits", 1}};
        if (fits_warps(c, shape)) return c;
      }
    }
  }
  return c;
}

Algorithm by_warps() {
  return {.name = "mma",
          .space = {{"warps", {1, 2, 4, 8}},
                    {"rows", {16, 32, 64, 128}},
                    {"keys", {16, 32, 64, 128}},
                    {"stages", {1, 2, 3}},
                    splits()},
          .valid =
              [](const Config& c, const Problem& p) {
                const Shape shape(p);
                // Beside Hopper's, it has a chance only with a tile that is smaller than those.
                if (shape.suits_hopper && shape.queries > 32) return false;
                return fits_warps(c, shape) &&
                       (c["stages"] > 1 || !fits_warps(c.with({{"stages", 2}}), shape)) &&
                       may_split(c, shape, c["rows"], blocks_per_sm * shape.gpu.sm_count);
              },
          .prefer =
              [](const Problem& p) {
                const Shape shape(p);
                const Config c = usual_for_warps(shape, 4);
                return c.with({{"splits", usual_splits(c, shape, c["rows"],
                                                       blocks_per_sm * shape.gpu.sm_count)}});
              },
          .plan = [](const Config& c,
                     const Problem& p) { return plan_of(c, p, warp_tiling(c, Shape(p))); }};
}

/// Two warps are too few for a warpgroup, so it shares no product with Hopper's candidates.
Plan reference_plan(const Problem& p) {
  const Shape shape(p);
  const Config c = usual_for_warps(shape, 2);
  return plan_of(c, p, warp_tiling(c, shape));
}

}  // namespace
}  // namespace forwards

KernelSpec forward_spec() {
  return make_spec("attention", "forward.cuh", {forwards::by_warpgroups(), forwards::by_warps()},
                   forwards::reference_plan);
}

}  // namespace tiletune::ops::attending
