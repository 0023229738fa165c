#include "ops/convolution/dense_plans.h"

#include "ops/shapes.h"

namespace tiletune::ops::convolving {
namespace dense {
namespace {

enum : int { product, images, pixels, taps, other, bias, gives_filters = 12, is_tf32 };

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

bool is_valid(const Config& c, const Problem& p, bool by_warpgroups) {
  const Tiling t(c, p);
  const std::int64_t sums = c["rows"] * c["cols"] / c["threads"];
  const auto fits = [](std::int64_t tile, std::int64_t size, std::int64_t least) {
    return tile <= std::max(next_power_of_two(size), least);
  };
  const bool is_dealt = by_warpgroups ? c["rows"] % (c["threads"] / 2) == 0 : sums >= 8;
  // Beside Hopper's, the portable tiles have a chance only where those would be mostly empty.
  const bool may_win =
      by_warpgroups ? has_warpgroups(p) : !has_warpgroups(p) || t.rows <= 32 || t.cols <= 16;
  const bool is_too_fine = t.tiles() > 8 * p.gpu().sm_count && sums < 32 &&
                           (c["rows"] < t.rows / 2 && c["cols"] < t.cols);
  const bool is_repeat =
      c["per_sm"] > 0 &&
      t.steps(p.gpu()) == Tiling(c.with({{"per_sm", c["per_sm"] - 1}}), p).steps(p.gpu());
  const std::int64_t depth_bytes = c["depth"] * t.element;
  return is_dealt && may_win && !is_too_fine && !is_repeat &&
         sums * ceil_div(t.element, 4) <= 128 && fits(c["rows"], t.rows, by_warpgroups ? 64 : 32) &&
         fits(c["cols"], t.cols, 32) && depth_bytes >= 64 && depth_bytes <= 128 &&
         c["cols"] * t.element <= 16 * c["threads"] && t.shared_bytes() <= p.gpu().shared_bytes;
}

Plan plan_of(const Config& c, const Problem& p, bool by_warpgroups) {
  const Tiling t(c, p);
  const std::int64_t steps = t.steps(p.gpu());
  const std::int64_t parts = ceil_div(t.all_steps(), steps);
  std::vector<Operand> operands;
  operands.reserve(gives_filters + 1);
  for (int i = 0; i < gives_filters; ++i) operands.push_back(Operand::argument(i));
  operands.push_back(Operand::literal(steps));
  const Dims sizes{parts * t.groups, t.rows, t.cols};
  if (parts > 1)
    operands[product] = Operand::scratch(0).as_strided(sizes, contiguous_strides(sizes));

  Plan plan{.launches = {{.entry = "tiletune::convolving::multiply",
                          .config = {{"threads", c["threads"]},
                                     {"rows", c["rows"]},
                                     {"cols", c["cols"]},
                                     {"depth", c["depth"]},
                                     {"stages", c["stages"]},
                                     {"cluster", 1},
                                     {"is_split", parts > 1},
                                     {"by_warpgroups", by_warpgroups},
                                     {"gives_filters", p.value(gives_filters)},
                                     {"is_tf32", p.value(is_tf32)}},
                          .grid = parts * t.tiles(),
                          .shared_bytes = t.shared_bytes(),
                          .operands = operands}}};
  if (parts == 1) return plan;
  plan.scratch = {{std::max(p.dtype(images), DType::float32), {parts, t.groups, t.rows, t.cols}}};
  plan.launches.push_back(
      {.entry = "tiletune::convolving::add_parts",
       .config = {{"threads", 128}, {"vec", 4}, {"rows", 8}, {"cols", 64}, {"is_split", 0}},
       .grid = t.groups * ceil_div(t.rows, 8) * ceil_div(t.cols, 64),
       .operands = {{Operand::scratch(0), Operand::argument(product), Operand::argument(bias)}}});
  return plan;
}

Algorithm algorithm(bool by_warpgroups) {
  const auto prefer = [=](const Problem& p) -> std::optional<Config> {
    if (by_warpgroups && !has_warpgroups(p)) return std::nullopt;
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
  };
  return {.name = by_warpgroups ? "wgmma" : "mma",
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
          .plan = [=](const Config& c, const Problem& p) { return plan_of(c, p, by_warpgroups); }};
}

}  // namespace
}  // namespace dense

KernelSpec dense_spec() {
  return {.name = "convolution",
          .source = "#include <tiletune/convolution/dense.cuh>",
          .options = {"--minimal"},
          .algorithms = {dense::algorithm(true), dense::algorithm(false)},
          .borrow = true};
}

}  // namespace tiletune::ops::convolving
