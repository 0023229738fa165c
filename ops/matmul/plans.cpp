#include "ops/matmul/plans.h"

#include "ops/matmul/launches.h"
#include "ops/matmul/warpgroups.h"

namespace tiletune::ops::multiplying {
namespace {

// Of a thread's 255, or of the 168 that each of nine warps can have.
constexpr std::int64_t most_sum_registers = 128;
// Below this, copying a factor costs about as much as multiplying by it.
constexpr std::int64_t least_packed_depth = 32;

constexpr std::int64_t most_splits = 128;

Parameter groups() { return {"group", {1, 4, 8, 16}}; }
Parameter splits() { return {"splits", {1, 2, 4, 8, 16, 32, 64, most_splits}}; }

std::int64_t sum_registers(const Config& c, const Shape& shape) {
  return c["rows"] * c["cols"] / (32 * c["warps"]) * (shape.element == 8 ? 2 : 1);
}

/// Its time is that of reading the larger factor, and the copy engine's tiles would be mostly
/// empty.
bool is_skinny(const Shape& shape) { return std::min(shape.rows, shape.cols) <= 32; }

/// Leaves out what cannot win. `least` is the algorithm's smallest extent.
bool suits(const Config& c, const Shape& shape, std::int64_t least) {
  const auto most = [=](std::int64_t size) { return std::max(least, next_power_of_two(size)); };
  const std::int64_t tiles = shape.tiles(c);
  const std::int64_t sms = shape.gpu.sm_count;
  const std::int64_t usual_area =
      std::min(most(shape.rows), 128L) * std::min(most(shape.cols), 128L);
  const bool fits = c["rows"] <= most(shape.rows) && c["cols"] <= most(shape.cols) &&
                    c["depth"] <= most(shape.depth);
  const bool is_too_fine = tiles > 8 * sms && 4 * c["rows"] * c["cols"] < usual_area;
  const bool split_helps =
      tiles * c["splits"] <= 4 * sms && shape.depth >= 2 * c["depth"] * c["splits"];
  const bool order_matters = tiles / shape.batches > sms && shape.cols > c["cols"] &&
                             2 * shape.rows > c["rows"] * c["group"];
  return fits && !is_too_fine && (c["splits"] == 1 || split_helps) &&
         (c["group"] == 1 || order_matters) && sum_registers(c, shape) <= most_sum_registers &&
         tiles < INT32_MAX / 2;
}

/// The largest tile that gives most SMs one, and a split of the depth if no tile does.
Config usual_tiling(const Shape& shape, std::int64_t least, std::int64_t most_rows,
                    std::int64_t most_cols) {
  Config c{{"rows", std::clamp(next_power_of_two(shape.rows), least, most_rows)},
           {"cols", std::clamp(next_power_of_two(shape.cols), least, most_cols)}};
  const std::int64_t sms = shape.gpu.sm_count;
  while (4 * shape.tiles(c) < 3 * sms && std::max(c["rows"], c["cols"]) > 64) {
    const char* const longer = c["cols"] >= c["rows"] ? "cols" : "rows";
    c.set(longer, c[longer] / 2);
  }
  std::int64_t parts = 1;
  while (2 * parts * shape.tiles(c) <= sms && shape.depth >= 512 * parts && parts < most_splits)
    parts *= 2;
  const bool is_grouped =
      shape.tiles(c) / shape.batches > sms && shape.cols > c["cols"] && shape.rows > 4 * c["rows"];
  return c.with({{"splits", parts}, {"group", is_grouped ? 8 : 1}});
}

// Hopper's algorithms.

bool has_engine(const Shape& shape) {
  return shape.gpu.sm == 90 && shape.depth >= least_packed_depth && shape.rank <= 5 &&
         std::max({shape.rows, shape.cols, shape.depth, shape.batches}) <= 1 << 30;
}

bool has_warpgroups(const Shape& shape) { return has_engine(shape) && shape.element == 2; }

Plan warpgroup_plan(const Config& c, const Problem& p) {
  Launches launches(c, p);
  const std::int64_t cluster = c["cluster"];
  const std::int64_t jobs =
      launches.parts() * Shape(p).tiles(c.with({{"rows", c["rows"] * cluster}}));
  Operand output = launches.output();
  Launch launch = warpgroup_launch(c, p.gpu(), jobs, c["splits"] == 1 && can_send(p, 2), output);
  launch.operands = {{launches.aligned(0).as_tensor_map(c["rows"], c["depth"]),
                      launches.aligned(1).as_tensor_map(c["depth"], c["cols"], cluster), output}};
  return launches.finish(std::move(launch));
}

Algorithm by_warpgroups() {
  const Parameter stages{"stages", {3, 4, 6, 8}};
  return {
      .name = "wgmma",
      .space = {{"rows", {64, 128, 256}},
                {"cols", {64, 128, 192, 256}},
                {"depth", {64, 128}},
                stages,
                {"warps", {4, 8}},
                {"cluster", {1, 2}},
                groups(),
                splits()},
      .valid =
          [](const Config& c, const Problem& p) {
            const Shape shape(p);
            return has_warpgroups(shape) && c["rows"] >= 16 * c["warps"] && suits(c, shape, 64) &&
                   has_room_for_stages(c, shape.gpu) &&
                   (c["cluster"] == 1 || shape.rows > c["rows"]);
          },
      .prefer = [stages](const Problem& p) -> std::optional<Config> {
        const Shape shape(p);
        if (!has_warpgroups(shape) || is_skinny(shape)) return std::nullopt;
        Config c = usual_tiling(shape, 64, 128, 256);
        c = c.with({{"depth", 64}, {"warps", c["rows"] / 16}, {"cluster", c["group"] > 1 ? 2 : 1}});
        for (const std::int64_t count : stages.values) {
          if (has_room_for_stages(c.with({{"stages", count}}), shape.gpu)) c.set("stages", count);
        }
        return c;
      },
      .plan = warpgroup_plan};
}

Plan ring_plan(const Config& c, const Problem& p) {
  const Shape shape(p);
  Launches launches(c, p);
  Launch launch = ring_launch(c, shape.gpu, launches.parts() * shape.tiles(c), shape.element);
  launch.operands = {{launches.aligned(0).as_tensor_map(c["rows"], c["depth"]),
                      launches.aligned(1).as_tensor_map(c["depth"], c["cols"]), launches.output()}};
  return launches.finish(std::move(launch));
}

/// The copy engine fills a ring of stages with floats or doubles, and each warp multiplies alone.
Algorithm by_ring() {
  const auto applies = [](const Shape& shape) {
    return has_engine(shape) && shape.element > 2 && !is_skinny(shape);
  };
  return {.name = "ring",
          .space = {{"rows", {64, 128, 256}},
                    {"cols", {64, 128}},
                    {"depth", {32}},
                    {"stages", {3, 4}},
                    {"warps", {8}},
                    groups(),
                    splits()},
          .valid =
              [=](const Config& c, const Problem& p) {
                const Shape shape(p);
                return applies(shape) && suits(c, shape, 64) &&
                       has_room_for_stages(c, shape.gpu, shape.element);
              },
          .prefer = [=](const Problem& p) -> std::optional<Config> {
            const Shape shape(p);
            // The host takes longer to encode the maps than a small product gains from them.
            const bool is_large = p.numel(2) >= (std::int64_t{1} << 28) / std::max(shape.depth, 1L);
            if (!applies(shape) || !is_large) return std::nullopt;
            return usual_tiling(shape, 64, shape.element == 8 ? 128 : 256, 128)
                .with({{"depth", 32}, {"stages", 3}, {"warps", 8}});
          },
          .plan = ring_plan};
}

// The portable algorithm.

bool can_pack(const Problem& p) {
  return p.size(0, -1) >= least_packed_depth && !(is_aligned(p, 0) && is_aligned(p, 1));
}

Config usual_for_warps(const Problem& p) {
  const Shape shape(p);
  const std::int64_t most = shape.element == 8 || is_skinny(shape) ? 64 : 128;
  const Config c = usual_tiling(shape, 16, most, most);
  const std::int64_t area = c["rows"] * c["cols"];
  // A skinny product needs as many bytes in flight as it can have.
  const std::int64_t line_bytes = !is_skinny(shape) ? 64 : area <= 1024 ? 256 : 128;
  return c.with(
      {{"depth",
        std::max(std::min(line_bytes / shape.element, next_power_of_two(shape.depth)), 16L)},
       {"stages", line_bytes == 128 ? 4 : 3},
       {"warps", area < 1024        ? 1
                 : area < 128 * 128 ? 4
                                    : 8},
       {"packs", can_pack(p) && std::min(shape.rows, shape.cols) > 128 ? 1 : 0}});
}

Plan warp_plan(const Config& c, const Problem& p) {
  const Shape shape(p);
  Launches launches(c, p);
  const auto factor = [&](int side) {
    return c["packs"] != 0 ? launches.aligned(side) : Operand::argument(side);
  };
  // Left alone, the compiler takes a few registers too many for a second block of eight warps.
  const bool halves =
      c["warps"] == 8 && shape.element == 2 && shape.gpu.sm >= 80 && sum_registers(c, shape) <= 64;
  return launches.finish(
      {.config = {{"block", 32 * c["warps"]}, {"resident", halves ? 2 : 1}, {"cluster", 1}},
       .grid = launches.parts() * shape.tiles(c),
       .shared_bytes = bytes_of_stages(c, shape.element),
       .operands = {{factor(0), factor(1), launches.output()}}});
}

Algorithm by_warps() {
  return {.name = "mma",
          .space = {{"rows", {16, 32, 64, 128}},
                    {"cols", {16, 32, 64, 128, 256}},
                    {"depth", {16, 32, 64, 128, 256}},
                    {"stages", {2, 3, 4}},
                    {"warps", {1, 4, 8}},
                    {"packs", {0, 1}},
                    groups(),
                    splits()},
          .valid =
              [](const Config& c, const Problem& p) {
                const Shape shape(p);
                const std::int64_t area = c["rows"] * c["cols"];
                // Beside Hopper's, it has a chance only with a tile that is smaller than those.
                if (has_warpgroups(shape) && std::min({c["rows"], c["cols"]}) > 32) return false;
                if (has_warpgroups(shape) && std::min(shape.rows, shape.cols) > 512) return false;
                // Memory serves long runs faster, and a skinny tile has room for them.
                const std::int64_t longest = is_skinny(shape) && area <= 1024 ? 512 : 128;
                return (c["warps"] == 1 ? area < 1024 : area >= 256 * c["warps"]) &&
                       c["depth"] * shape.element <= longest &&
                       (c["depth"] * shape.element >= 64 || shape.depth <= 16) &&
                       (c["packs"] == 0 || can_pack(p)) && suits(c, shape, 16);
              },
          .prefer = usual_for_warps,
          .plan = warp_plan};
}

}  // namespace

KernelSpec make_spec(std::string name, std::string source, bool is_tf32) {
  std::vector algorithms{by_warpgroups(), by_ring(), by_warps()};
  // It keeps every bit of its factors, and so would not match a reference that rounds them.
  if (!is_tf32) algorithms.insert(algorithms.begin(), for_few_rows());
  return {.name = std::move(name),
          .source = std::move(source),
          .options = {"--minimal"},
          .algorithms = std::move(algorithms),
          // Hopper's candidates have so much in common that they might agree on a wrong result.
          .reference = [](const Problem& p) { return warp_plan(usual_for_warps(p), p); },
          .borrow = true};
}

}  // namespace tiletune::ops::multiplying
