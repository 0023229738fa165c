#include "ops/lines/tiling.h"

#include <numeric>

#include "ops/lines/arrangement.h"

namespace tiletune::ops::lines {
namespace {

constexpr std::int64_t sector_bytes = 32;

bool is_shifted(const Shape& shape, std::int64_t vec) {
  return shape.in_phase && vec > shape.whole_vec;
}

/// Moving rows back to a vector's boundary makes them longer.
std::int64_t covered_length(const Shape& shape, std::int64_t vec) {
  return shape.length + (is_shifted(shape, vec) ? vec - 1 : 0);
}

}  // namespace

Shape::Shape(const Task& task, const Problem& p)
    : work(task.work),
      operands(p.argument_count() - keyed_arguments),
      element_bytes(size_of(p.dtype(0))) {
  axis = static_cast<int>(p.value(operands));
  row_dims = static_cast<int>(p.value(operands + 1));
  in_phase = p.value(operands + 2) != 0;
  for (int dim = 0; dim < p.rank(0); ++dim)
    ((dim >= row_dims) == is_rows() ? length : count) *= p.size(0, dim);

  if (p.stride(0, -1) == 1) {
    const std::int64_t widest = widest_vec(p.dtype(0));
    whole_vec = std::gcd(std::min(p.alignment(0) / element_bytes, widest), p.size(0, -1));
    const bool has_long_rows = p.rank(0) == row_dims + 1 && p.size(0, -1) > 8 * widest;
    ragged_vec = has_long_rows ? widest : whole_vec;
    if (p.rank(0) > row_dims + 1 && p.size(0, -1) % widest != 0) short_multiple = whole_vec;
  }

  int number_bytes = 4;
  for (int i = 0; i < operands; ++i) {
    if (p.is_tensor(i)) number_bytes = std::max(number_bytes, size_of(p.dtype(i)));
  }
  // A reduction holds its input as it was loaded.
  registers =
      task.tiles_held * (work == LineWork::reduce ? ceil_div(element_bytes, 4) : number_bytes / 4);
  summary_bytes = task.summary_size * number_bytes;
  if (task.passes) {
    registers = task.passes->registers;
    summary_bytes = task.passes->summary_bytes;
  }
}

bool Shape::suits_vec(std::int64_t vec) const {
  const bool can_halve = whole_vec * element_bytes >= 16 || whole_vec == 8 || in_phase;
  // Where rows are long, their ragged ends cost less than narrow vectors do.
  const bool is_too_narrow = in_phase && is_rows() && length > 2048 && 2 * vec < ragged_vec;
  return (vec == whole_vec && !is_too_narrow) || vec == ragged_vec ||
         (2 * vec == ragged_vec && can_halve);
}

// Stores that are not aligned are narrow, and then coalesce best without vectors.
std::int64_t Shape::usual_vec() const {
  return in_phase || work == LineWork::reduce || count == 1 ? ragged_vec : whole_vec;
}

// More than 32 are slow to compile. They pay where blocks wait for each other with too few bytes in
// flight: with narrow elements, and where a row is just past a power of two.
std::int64_t Shape::most_elements() const {
  if (!is_rows() || work != LineWork::map || registers > 1) return 32;
  return element_bytes < 4 ? 64 : 48;
}

Tiling Tiling::held(const Shape& shape, const Config& c, std::int64_t blocks) {
  // Vectors lie along rows, and so across columns.
  const std::int64_t vec = c["vec"];
  const std::int64_t run = shape.is_rows() ? vec : 1;
  const std::int64_t repeats = c.find("repeats").value_or(1);
  const std::int64_t along = next_power_of_two(shape.length) * (vec / run) / (blocks * c["each"]);
  const std::int64_t step = std::max<std::int64_t>(along, 1) * run;
  return {.shape = shape,
          .threads = c["threads"],
          .vec = vec,
          .along = c["each"] < vec ? 0 : along,
          .extent = step * ceil_div(covered_length(shape, vec), step * blocks),
          .lines = c["threads"] * vec / step * repeats,
          .elements = c["each"] * repeats,
          .is_held = true};
}

Tiling Tiling::streamed(const Shape& shape, const Config& c, std::int64_t width) {
  const std::int64_t lines = shape.is_rows() ? width : width * c["vec"];
  return {.shape = shape,
          .threads = c["threads"],
          .vec = c["vec"],
          .along = c["each"] < c["vec"] ? 0 : c["threads"] / width,
          .extent = std::max<std::int64_t>(c["threads"] * c["each"] / lines, 1),
          .lines = lines,
          .elements = c["each"],
          .is_held = false};
}

// One SM would take longer to read a wide tile's summaries than several take for a sector each.
Tiling Tiling::finishing() const {
  const std::int64_t width = std::min(lines, next_power_of_two(sector_bytes / shape.summary_bytes));
  if (shape.is_rows() || shape.count > 1024) return *this;
  return streamed(shape, {{"threads", 256}, {"vec", 1}, {"each", 1}}, width);
}

bool Tiling::is_sound() const {
  if (along < 1 || along > threads || !shape.suits_vec(vec)) return false;

  // A block of 1,024 threads has 64 registers for each. A scan that streams holds its next tile
  // too.
  const std::int64_t tiles_held = shape.work == LineWork::scan && !is_held ? 2 : 1;
  const std::int64_t held = std::min(elements, ceil_div(extent * lines, threads));
  const std::int64_t registers = held * shape.registers * tiles_held;
  if (held > shape.most_elements() || registers > (threads == 1024 ? 32 : 64)) return false;

  const std::int64_t across = shape.is_rows() ? along : threads / along;
  const std::int64_t row_length = next_power_of_two(shape.is_rows() ? shape.length : shape.count);
  if (across * vec < std::min(sector_bytes / shape.element_bytes, row_length / 4)) return false;

  // Each warp's summaries pass through shared memory.
  const std::int64_t summaries =
      shape.is_rows() ? lines
                      : lines / across * std::min<std::int64_t>(across, 32) * (threads / 32);
  if (along > 1 && summaries * shape.summary_bytes > 16384) return false;

  // Lines that are not there are allowed only to fill one warp.
  const bool is_least = threads == 32 && lines == (shape.is_rows() ? 1 : vec) * threads / along;
  return (lines <= next_power_of_two(shape.count) || is_least) && tiles() < 1 << 30;
}

std::int64_t Tiling::tiles() const { return ceil_div(covered_length(shape, vec), extent); }

Config Tiling::config() const {
  // A scan that streams fetches its first tile before it knows that it has one.
  const bool is_exact = shape.length % (extent * (1 + parked)) == 0 && shape.count % lines == 0 &&
                        !is_shifted(shape, vec) && (is_held || shape.work != LineWork::scan);
  return {{"threads", threads},
          {"vec", vec},
          {"rows", shape.is_rows() ? lines : extent},
          {"cols", shape.is_rows() ? extent : lines},
          {"across", shape.is_rows() ? along : threads / along},
          {"stacked", shape.work == LineWork::scan && !shape.is_rows()},
          {"shifted", is_shifted(shape, vec)},
          {"unmasked", is_exact},
          {"last_multiple", shape.short_multiple % vec == 0 ? vec : 1},
          {"held", is_held},
          {"parked", parked},
          {"interleaved", shape.work == LineWork::reduce && !is_held},
          {"axis", shape.axis},
          {"row_dims", shape.row_dims},
          {"summary_bytes", shape.summary_bytes},
          {"work", static_cast<int>(shape.work)}};
}

}  // namespace tiletune::ops::lines
