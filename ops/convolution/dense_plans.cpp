#include "ops/convolution/dense_plans.h"

#include "kernel_templates/dot/tensor_map_abi.cuh"
#include "ops/matmul/warpgroups.h"
#include "ops/shapes.h"

namespace tiletune::ops::convolving {
namespace dense {
namespace {

// Each of the two sweeps is a stride, an origin and a dilation.
enum : int { product, images, pixels, taps, other, bias, sweeps, gives_filters = 12, is_tf32 };

constexpr std::int64_t swizzle_bytes = 1024;

/// A candidate's tiles, over the product of `rows` x `depth` and `depth` x `cols` for each group.
struct Tiling {
  Tiling(Config given, const Problem& p)
      : c(std::move(given)),
        element(size_of(p.dtype(images))),
        groups(p.size(product, 0)),
        rows(p.size(product, 1)),
        cols(p.size(product, 2)),
        depth(p.numel(p.value(gives_filters) != 0 ? pixels : taps)) {}

  std::int64_t tiles() const {
    return groups * ceil_div(rows, c["rows"]) * ceil_div(cols, c["cols"]);
  }
  std::int64_t all_steps() const { return ceil_div(depth, c["depth"]); }
  std::int64_t shared_bytes() const {
    return swizzle_bytes + c["stages"] * (c["rows"] + c["cols"]) * c["depth"] * element;
  }

  /// How many steps of the depth each block takes, so that an SM has about `per_sm` blocks.
  std::int64_t steps(const Gpu& gpu) const {
    const std::int64_t parts =
        std::clamp(c["per_sm"] * gpu.sm_count / tiles(), 1L, ceil_div(all_steps(), 4));
    return ceil_div(all_steps(), parts);
  }

  Config c;
  std::int64_t element, groups, rows, cols, depth;
};

bool has_warpgroups(const Problem& p) { return p.gpu().sm == 90 && size_of(p.dtype(images)) == 2; }

/// `side` is 0 for the height, and 1 for the width.
detail::WindowStarts starts_of(const Problem& p, int side) {
  return {p.value(sweeps + 3 * side + 1), p.value(sweeps + 3 * side), p.size(pixels, 1 + side)};
}

/// Whether the copy engine can gather the windows. A line of a tile must lie within one tap, and
/// the filters' gradient has lines of 64.
bool can_map_windows(const Problem& p) {
  const auto suits = [&](int side) {
    const auto [first, step, count] = starts_of(p, side);
    const std::int64_t overhang = first + (count - 1) * step + 1 - p.size(images, 2 + side);
    return step <= longest_window_step &&
           std::max(std::abs(first), std::abs(overhang)) <= widest_window_margin &&
           (p.size(taps, side) - 1) * p.value(sweeps + 3 * side + 2) <= longest_window_reach;
  };
  return has_warpgroups(p) && p.size(images, 0) == 1 && p.can_map(images) && p.can_map(other) &&
         p.size(images, 4) % (p.value(gives_filters) != 0 ? 64 : 32) == 0 &&
         std::max(p.numel(pixels), p.numel(taps)) <= 1 << 30 && suits(0) && suits(1);
}

bool is_repeated_split(const Config& c, const Problem& p) {
  return c["per_sm"] > 0 && Tiling(c, p).steps(p.gpu()) ==
                                Tiling(c.with({{"per_sm", c["per_sm"] - 1}}), p).steps(p.gpu());
}

bool is_valid(const Config& c, const Problem& p, bool by_warpgroups) {
  const Tiling t(c, p);
  const std::int64_t sums = c["rows"] * c["cols"] / c["threads"];
  const auto fits = [](std::int64_t tile, std::int64_t size, std::int64_t least) {
    return tile <= std::max(next_power_of_two(size), least);
  };
  const bool is_dealt = by_warpgroups ? c["rows"] % (c["threads"] / 2) == 0 : sums >= 8;
  // Beside Hopper's, the portable tiles have a chance only where those would be mostly empty.
  const bool may_win = by_warpgroups ? has_warpgroups(p) && !can_map_windows(p)
                                     : !has_warpgroups(p) || t.rows <= 32 || t.cols <= 16;
  const bool is_too_fine = t.tiles() > 8 * p.gpu().sm_count && sums < 32 &&
                           (c["rows"] < t.rows / 2 && c["cols"] < t.cols);
  const std::int64_t depth_bytes = c["depth"] * t.element;
  return is_dealt && may_win && !is_too_fine && !is_repeated_split(c, p) &&
         sums * ceil_div(t.element, 4) <= 128 && fits(c["rows"], t.rows, by_warpgroups ? 64 : 32) &&
         fits(c["cols"], t.cols, 32) && depth_bytes >= 64 && depth_bytes <= 128 &&
         c["cols"] * t.element <= 16 * c["threads"] && t.shared_bytes() <= p.gpu().shared_bytes;
}

/// `make_launch` is told into how many parts the depth is split, and may change the operands.
Plan plan_of(const Config& c, const Problem& p, const auto& make_launch) {
  const Tiling t(c, p);
  const std::int64_t steps = t.steps(p.gpu());
  const std::int64_t parts = ceil_div(t.all_steps(), steps);
  std::vector<Operand> operands;
  operands.reserve(gives_filters + 2);
  for (int i = 0; i < gives_filters; ++i)
    operands.push_back(i < sweeps ? Operand::argument(i) : Operand::literal(p.value(i)));
  operands.push_back(Operand::literal(steps));
  const Dims sizes{parts * t.groups, t.rows, t.cols};
  if (parts > 1)
    operands[product] = Operand::scratch(0).as_strided(sizes, contiguous_strides(sizes));

  Launch launch = make_launch(parts, operands);
  launch.operands = std::move(operands);
  launch.config = launch.config.with({{"rows", c["rows"]},
                                      {"cols", c["cols"]},
                                      {"depth", c["depth"]},
                                      {"stages", c["stages"]},
                                      {"is_split", parts > 1},
                                      {"gives_filters", p.value(gives_filters)}});
  Plan plan{.launches = {launch}};
  if (parts == 1) return plan;
  plan.scratch = {{std::max(p.dtype(images), DType::float32), {parts, t.groups, t.rows, t.cols}}};
  plan.launches.push_back(
      {.entry = "tiletune::convolving::add_parts",
       .config = {{"threads", 128}, {"vec", 4}, {"rows", 8}, {"cols", 64}, {"is_split", 0}},
       .grid = t.groups * ceil_div(t.rows, 8) * ceil_div(t.cols, 64),
       .operands = {{Operand::scratch(0), Operand::argument(product), Operand::argument(bias)}}});
  return plan;
}

/// Every warp loads and multiplies.
Plan loading_plan(const Config& c, const Problem& p, bool by_warpgroups) {
  return plan_of(c, p, [&](std::int64_t parts, std::vector<Operand>&) {
    const Tiling t(c, p);
    return Launch{.entry = "tiletune::convolving::multiply",
                  .config = {{"threads", c["threads"]},
                             {"cluster", 1},
                             {"by_warpgroups", by_warpgroups},
                             {"is_tf32", p.value(is_tf32)}},
                  .grid = parts * t.tiles(),
                  .shared_bytes = t.shared_bytes()};
  });
}

Plan mapped_plan(const Config& c, const Problem& p) {
  return plan_of(c, p, [&](std::int64_t parts, std::vector<Operand>& operands) {
    const Tiling of_clusters(c.with({{"rows", c["rows"] * c["cluster"]}}), p);
    Launch launch = multiplying::warpgroup_launch(c, p.gpu(), parts * of_clusters.tiles(),
                                                  parts == 1 && multiplying::can_send(p, product),
                                                  operands[product]);
    launch.entry = "tiletune::convolving::multiply_mapped";
    launch.config.set("threads", 32 * c["warps"]);

    MappedTile left{c["rows"], c["depth"]};
    MappedTile right{c["depth"], c["cols"], c["cluster"]};
    const bool are_right = p.value(gives_filters) != 0;
    Operand map = Operand::argument(images).as_strided(without(p.sizes(images), 0),
                                                       without(p.strides(images), 0));
    map.tile = are_right ? right : left;
    map.windows = {starts_of(p, 0), starts_of(p, 1)};
    operands[other].tile = are_right ? left : right;
    operands.push_back(std::move(map));
    return launch;
  });
}

/// Hopper's copy engine gathers the windows.
Algorithm mapped() {
  const auto valid = [](const Config& c, const Problem& p) {
    const Tiling t(c, p);
    const std::int64_t sums = c["rows"] * c["cols"] / (32 * c["warps"]);
    const bool is_too_fine =
        t.tiles() > 4 * p.gpu().sm_count && sums < 64 && (c["rows"] < 256 || c["cols"] < t.cols);
    return can_map_windows(p) && c["depth"] == (p.size(images, 4) % 64 == 0 ? 64 : 32) &&
           c["rows"] >= 16 * c["warps"] && sums <= 128 && !is_too_fine &&
           c["rows"] <= std::max(next_power_of_two(t.rows), 64L) &&
           c["cols"] <= std::max(next_power_of_two(t.cols), 64L) &&
           (c["cluster"] == 1 || (p.value(gives_filters) == 0 && t.rows > c["rows"])) &&
           !is_repeated_split(c, p) && multiplying::has_room_for_stages(c, p.gpu());
  };
  const auto prefer = [](const Problem& p) -> std::optional<Config> {
    if (!can_map_windows(p)) return std::nullopt;
    const auto side = [&](int dim, std::int64_t most) {
      return std::clamp(next_power_of_two(p.size(product, dim)), 64L, most);
    };
    const Config c{{"rows", side(1, side(2, 256) == 256 ? 128 : 256)},
                   {"cols", side(2, 256)},
                   {"depth", p.size(images, 4) % 64 == 0 ? 64 : 32}};
    return c.with({{"stages", 4},
                   {"warps", c["rows"] == 64 ? 4 : 8},
                   {"cluster", 1},
                   {"per_sm", 2 * Tiling(c, p).tiles() <= p.gpu().sm_count ? 1 : 0}});
  };
  return {.name = "mapped",
          .space = {{"rows", {64, 128, 256}},
                    {"cols", {64, 128, 192, 256}},
                    {"depth", {32, 64}},
                    {"stages", {3, 4, 6}},
                    {"warps", {4, 8}},
                    {"cluster", {1, 2}},
                    {"per_sm", {0, 1, 2}}},
          .valid = valid,
          .prefer = prefer,
          .plan = mapped_plan};
}

Config usual(const Problem& p, bool by_warpgroups) {
  const std::int64_t element = size_of(p.dtype(images));
  const auto side = [&](int dim, std::int64_t least) {
    return std::clamp(next_power_of_two(p.size(product, dim)), least, element == 8 ? 64L : 128L);
  };
  const Config c{{"rows", side(1, by_warpgroups ? 64 : 32)},
                 {"cols", side(2, 32)},
                 {"depth", std::max((by_warpgroups ? 128 : 64) / element, 16L)}};
  const bool is_starved = Tiling(c, p).tiles() < p.gpu().sm_count;
  return c.with({{"threads", c["rows"] == 128 && c["cols"] == 128 ? 256 : 128},
                 {"stages", 3},
                 {"per_sm", is_starved ? 2 : 0}});
}

Algorithm algorithm(bool by_warpgroups) {
  const auto prefer = [=](const Problem& p) -> std::optional<Config> {
    if (by_warpgroups && (!has_warpgroups(p) || can_map_windows(p))) return std::nullopt;
    return usual(p, by_warpgroups);
  };
  return {
      .name = by_warpgroups ? "wgmma" : "mma",
      .space = {{"threads", {128, 256}},
                {"rows", by_warpgroups ? std::vector<std::int64_t>{64, 128, 256}
                                       : std::vector<std::int64_t>{32, 64, 128}},
                {"cols", by_warpgroups ? std::vector<std::int64_t>{32, 64, 128, 256}
                                       : std::vector<std::int64_t>{16, 32, 64, 128}},
                {"depth", {16, 32, 64}},
                {"stages", {2, 3, 4}},
                {"per_sm", {0, 1, 2}}},
      .valid = [=](const Config& c, const Problem& p) { return is_valid(c, p, by_warpgroups); },
      .prefer = prefer,
      .plan = [=](const Config& c, const Problem& p) { return loading_plan(c, p, by_warpgroups); }};
}

}  // namespace
}  // namespace dense

KernelSpec dense_spec() {
  return {
      .name = "convolution",
      .source = "#include <tiletune/convolution/dense.cuh>",
      .options = {"--minimal"},
      .algorithms = {dense::mapped(), dense::algorithm(true), dense::algorithm(false)},
      // Hopper's candidates have so much in common that they might agree on a wrong result.
      .reference =
          [](const Problem& p) { return dense::loading_plan(dense::usual(p, false), p, false); },
      .borrow = true};
}

}  // namespace tiletune::ops::convolving
