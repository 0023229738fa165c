// The plans for a product with at most eight rows, or columns, whose large factor runs along the
// depth.

#include "ops/matmul/launches.h"
#include "ops/matmul/plans.h"
#include "ops/shapes.h"

namespace tiletune::ops::multiplying {
namespace {

constexpr std::int64_t few = 8;

/// Whether it is the columns that are few, so that the kernel computes the transpose. Nothing if
/// the algorithm does not apply.
std::optional<bool> has_few_columns(const Problem& p) {
  const Shape shape(p);
  if (shape.batches > 65535 || shape.depth < 128 || std::max(shape.rows, shape.cols) > 1 << 30)
    return std::nullopt;
  if (shape.rows <= few && p.stride(1, -2) == 1 && p.stride(0, -1) == 1) return false;
  if (shape.cols <= few && p.stride(0, -1) == 1 && p.stride(1, -2) == 1) return true;
  return std::nullopt;
}

/// A thread has `each` rows of the large factor, and `vectors` of each at a time.
struct Stretches {
  Stretches(const Config& c, const Problem& p)
      : shape(p),
        is_turned(has_few_columns(p).value()),
        rows(next_power_of_two(is_turned ? shape.cols : shape.rows)),
        many(is_turned ? shape.rows : shape.cols),
        vec(16 / shape.element),
        cols(c["threads"] / c["across"] * c["each"]),
        depth(c["across"] * c["vectors"] * vec) {}

  Shape shape;
  bool is_turned;
  std::int64_t rows, many, vec, cols, depth;
};

bool is_valid_for_few_rows(const Config& c, const Problem& p) {
  if (!has_few_columns(p).has_value() || c["across"] > c["threads"]) return false;
  const Stretches s(c, p);
  const std::int64_t loads = c["each"] * c["vectors"];
  // Each element of the small factor is converted once for `each` of the large one.
  return loads >= 4 && loads <= 8 && c["each"] * s.rows <= 32 && 2 * c["each"] >= s.rows &&
         (s.depth <= next_power_of_two(s.shape.depth) || c["across"] * c["vectors"] == 32);
}

/// It never splits the depth, and so needs a large factor with rows for every SM.
std::optional<Config> usual_for_few_rows(const Problem& p) {
  const Shape shape(p);
  if (!has_few_columns(p).has_value() || std::min(shape.rows, shape.cols) > 4 ||
      shape.batches * std::max(shape.rows, shape.cols) < 4 * shape.gpu.sm_count)
    return std::nullopt;
  const std::int64_t vectors_in_row = next_power_of_two(shape.depth) * shape.element / 16;
  const std::int64_t vectors = vectors_in_row >= 64 ? 2 : 1;
  return Config{{"threads", 128},
                {"across", std::clamp(vectors_in_row / vectors, 32L, 128L)},
                {"each", 4},
                {"vectors", vectors}};
}

Plan few_rows_plan(const Config& c, const Problem& p) {
  const Stretches s(c, p);
  const auto seen = [&](int argument, bool is_transposed) {
    const Operand own = Operand::argument(argument);
    return is_transposed && p.is_tensor(argument)
               ? own.as_strided(with_last_two_swapped(p.sizes(argument)),
                                with_last_two_swapped(p.strides(argument)))
               : own;
  };
  std::vector operands{seen(0, false), seen(1, true)};
  if (s.is_turned) std::swap(operands[0], operands[1]);
  for (int i = 2; i < p.argument_count(); ++i) operands.push_back(seen(i, s.is_turned));
  return {.launches = {{.entry = "matmul_few_rows",
                        .config = {{"threads", c["threads"]},
                                   {"vec", s.vec},
                                   {"across", c["across"]},
                                   {"rows", s.rows},
                                   {"cols", s.cols},
                                   {"depth", s.depth}},
                        .grid = {ceil_div(s.many, s.cols), s.shape.batches},
                        .operands = operands}}};
}

}  // namespace

Algorithm for_few_rows() {
  return {.name = "few_rows",
          .space = {{"threads", {128, 256}},
                    {"across", {32, 64, 128, 256}},
                    {"each", {1, 2, 4, 8}},
                    {"vectors", {1, 2, 4, 8}}},
          .valid = is_valid_for_few_rows,
          .prefer = usual_for_few_rows,
          .plan = few_rows_plan};
}

}  // namespace tiletune::ops::multiplying
