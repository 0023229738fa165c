#include "ops/elementwise/plans.h"

#include <optional>

#include "ops/elementwise/source.h"
#include "ops/shapes.h"

namespace tiletune::ops {
namespace {

constexpr std::int64_t vector_bytes = 16;
// Bound the time to compile a candidate: what a thread unrolls, and that times the expression's
// size.
constexpr std::int64_t max_elements = 32;
constexpr std::int64_t max_unrolled_nodes = 512;
constexpr std::int64_t one_wave_per_sm = 16384;
// Below this along either side, most of a rectangle would be empty.
constexpr std::int64_t least_side = 8;
constexpr std::int64_t transpose_bytes = 40960;

/// What the rules need to know of the tensors.
struct Traffic {
  explicit Traffic(const Problem& p) {
    for (int i = 0; i < p.argument_count(); ++i) {
      if (!p.is_tensor(i)) continue;
      narrowest = std::min<std::int64_t>(narrowest, size_of(p.dtype(i)));
      widest = std::max<std::int64_t>(widest, size_of(p.dtype(i)));
      // Inputs are turned over as they are computed, and those of one width share a buffer.
      if (!p.is_written(i))
        input_widths |=
            is_floating(p.dtype(i)) ? std::max(size_of(p.dtype(i)), 4) : size_of(p.dtype(i));
      has_gaps |= std::abs(p.stride(i, -1)) > 1 || p.stride(i, -1) < 0;
      is_aligned &= p.alignment(i) == vector_bytes;
    }
  }

  std::int64_t full_vec() const { return vector_bytes / widest; }

  std::int64_t narrowest = 8, widest = 1;
  /// The sum of the distinct ones, which are powers of two.
  std::int64_t input_widths = 0;
  bool has_gaps = false, is_aligned = true;
};

Operand merged(const Problem& p, int argument) {
  const auto [sizes, strides] = with_fewest_dims(p.sizes(argument), p.strides(argument));
  return Operand::argument(argument).as_strided(sizes, strides);
}

/// The dimension, other than the last, along which an input's memory runs.
std::optional<int> crosswise_dim(const Problem& p) {
  for (int i = 0; i < p.argument_count() && p.size(0, -1) >= least_side; ++i) {
    if (!p.is_tensor(i) || p.is_written(i) || std::abs(p.stride(i, -1)) <= 1) continue;
    for (int dim = 0; dim < p.rank(i) - 1; ++dim) {
      if (p.stride(i, dim) == 1 && p.size(i, dim) >= least_side) return dim;
    }
  }
  return std::nullopt;
}

Algorithm flat_algorithm(const std::string& entry, std::int64_t nodes) {
  const auto valid = [nodes](const Config& c, const Problem& p) {
    const Traffic traffic(p);
    const std::int64_t elements = c["vec"] * c["vectors"];
    // Vectors gain nothing where elements are apart, or where they keep crossing the ends of short
    // rows.
    const bool may_be_narrow = traffic.has_gaps || p.size(0, -1) < 4 * traffic.full_vec() ||
                               nodes * traffic.full_vec() > max_unrolled_nodes;
    const std::int64_t least_vec = may_be_narrow ? 1 : traffic.full_vec() / 2;
    const std::int64_t most_vec =
        std::min(2 * traffic.full_vec(), vector_bytes / traffic.narrowest);
    return c["vec"] >= least_vec && c["vec"] <= most_vec && elements <= max_elements &&
           (c["vectors"] <= 2 || c["vec"] < traffic.full_vec()) &&
           (elements == 1 || elements * nodes <= max_unrolled_nodes) &&
           (c["vectors"] == 1 || c["threads"] * elements <= p.numel(0));
  };
  const auto prefer = [](const Problem& p) -> std::optional<Config> {
    if (crosswise_dim(p)) return std::nullopt;
    return Config{{"vec", Traffic(p).full_vec()}};
  };
  const auto plan = [entry](const Config& c, const Problem& p) {
    std::vector<Operand> operands(p.argument_count());
    for (int i = 0; i < p.argument_count(); ++i)
      operands[i] = p.is_tensor(i) ? merged(p, i) : Operand::argument(i);
    // For a misaligned output, the kernel starts up to a vector early.
    const std::int64_t lead = p.alignment(0) < vector_bytes ? c["vec"] - 1 : 0;
    const std::int64_t tile = c["threads"] * c["vec"] * c["vectors"];
    // Masks cost a kernel of one wave a few percent. A longer one gains nothing from a second
    // binary.
    const bool unmasked =
        lead == 0 && p.numel(0) % tile == 0 && p.numel(0) <= p.gpu().sm_count * one_wave_per_sm;
    return Plan{.launches = {{.entry = entry,
                              .config = c.with({{"unmasked", unmasked}}),
                              .grid = ceil_div(lead + p.numel(0), tile),
                              .operands = operands}}};
  };
  return {"flat",
          {{"threads", {64, 128, 256, 512, 1024}, 256},
           {"vec", {1, 2, 4, 8, 16}},
           {"vectors", {1, 2, 4}}},
          valid,
          prefer,
          plan};
}

/// Moves `dim` to be the last but one, or with `turn`, the last.
Dims reordered(Dims dims, int dim, bool turn) {
  std::rotate(dims.begin() + dim, dims.begin() + dim + 1, dims.end() - (turn ? 0 : 1));
  return dims;
}

Algorithm tiled_algorithm(const std::string& entry, std::int64_t nodes) {
  const auto valid = [nodes](const Config& c, const Problem& p) {
    const Traffic traffic(p);
    const std::optional<int> dim = crosswise_dim(p);
    const std::int64_t elements = c["rows"] * c["cols"] / c["threads"];
    const auto suits = [](std::int64_t side, std::int64_t size) {
      return side <= std::max<std::int64_t>(next_power_of_two(size), 32);
    };
    return dim && suits(c["rows"], p.size(0, *dim)) && suits(c["cols"], p.size(0, -1)) &&
           c["rows"] * c["cols"] * traffic.input_widths <= transpose_bytes && elements >= 4 &&
           elements <= max_elements && (elements == 4 || elements * nodes <= max_unrolled_nodes);
  };
  const auto plan = [entry](const Config& c, const Problem& p) {
    const int dim = crosswise_dim(p).value();
    std::vector<Operand> operands;
    std::int64_t turned = 0;
    for (int i = 0; i < p.argument_count(); ++i) {
      Operand& operand = operands.emplace_back(Operand::argument(i));
      if (!p.is_tensor(i)) continue;
      const bool turn = !p.is_written(i) && p.stride(i, dim) == 1 && std::abs(p.stride(i, -1)) > 1;
      turned |= std::int64_t{turn} << i;
      operand =
          operand.as_strided(reordered(p.sizes(i), dim, turn), reordered(p.strides(i), dim, turn));
    }
    const std::int64_t rows = p.size(0, dim);
    const std::int64_t cols = p.size(0, -1);
    // Misaligned vectors cost more at the many edges of a rectangle than they save.
    const Traffic traffic(p);
    const std::int64_t vec =
        traffic.is_aligned ? std::min(traffic.full_vec(), c["rows"] * c["cols"] / c["threads"]) : 1;
    return Plan{.launches = {{.entry = entry,
                              .config = c.with({{"vec", vec}, {"turned", turned}}),
                              .grid = p.numel(0) / (rows * cols) * ceil_div(rows, c["rows"]) *
                                      ceil_div(cols, c["cols"]),
                              .operands = operands}}};
  };
  return {.name = "tiled",
          .space = {{"threads", {256, 512, 1024}},
                    {"rows", {32, 64, 128}},
                    {"cols", {32, 64, 128, 256}, 64}},
          .valid = valid,
          .plan = plan};
}

}  // namespace

KernelSpec elementwise_spec(std::string name, std::string source, std::int64_t nodes) {
  const std::string entry = entry_of(name);
  Algorithm flat = flat_algorithm(entry, nodes);
  // Where the layouts disagree, one flat candidate for each width is enough to show whether L2
  // copes.
  flat.valid = [valid = flat.valid](const Config& c, const Problem& p) {
    return valid(c, p) && (!crosswise_dim(p) || (c["threads"] == 256 && c["vectors"] == 1));
  };
  return {.name = std::move(name),
          .source = std::move(source),
          .options = {"--minimal"},
          .algorithms = {flat, tiled_algorithm(entry, nodes)},
          .borrow = true};
}

}  // namespace tiletune::ops
