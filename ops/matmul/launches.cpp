#include "ops/matmul/launches.h"

#include "ops/shapes.h"

namespace tiletune::ops::multiplying {
namespace {

// Rows that start on a cache line take the fewest requests.
constexpr std::int64_t packed_row_bytes = 128;

/// One block for each `rows` x `cols` tile of a batch of matrices.
Launch over_tiles(std::string entry, const Config& c, const Dims& sizes,
                  std::vector<Operand> operands) {
  std::int64_t blocks =
      ceil_div(sizes[sizes.size() - 2], c["rows"]) * ceil_div(sizes[sizes.size() - 1], c["cols"]);
  for (int dim = 0; dim < sizes.size() - 2; ++dim) blocks *= sizes[dim];
  return {.entry = std::move(entry), .config = c, .grid = blocks, .operands = std::move(operands)};
}

}  // namespace

Shape::Shape(const Problem& p)
    : gpu(p.gpu()),
      rank(p.rank(2)),
      element(size_of(p.dtype(0))),
      rows(p.size(2, -2)),
      cols(p.size(2, -1)),
      depth(p.size(0, -1)),
      batches(p.numel(2) / (rows * cols)) {}

bool is_aligned(const Problem& p, int side) {
  if (p.rank(side) <= 5) return p.can_map(side);
  return p.alignment(side) == 16 && (p.stride(side, -1) == 1 || p.stride(side, -2) == 1);
}

Launches::Launches(const Config& c, const Problem& p) : c_(c), p_(p), shape_(p) {
  const std::int64_t all_steps = std::max(ceil_div(shape_.depth, c["depth"]), 1L);
  steps_ = ceil_div(all_steps, c["splits"]);
  parts_ = ceil_div(all_steps, steps_);
  if (parts_ > 1) {
    plan_.scratch.push_back(
        {std::max(p.dtype(0), DType::float32), {parts_, shape_.batches, shape_.rows, shape_.cols}});
  }
}

Operand Launches::aligned(int side) {
  if (is_aligned(p_, side)) return Operand::argument(side);
  // The copy's memory runs the way that the factor's does.
  const bool is_turned =
      p_.size(side, -1) == 1 ||
      (p_.size(side, -2) > 1 && std::abs(p_.stride(side, -2)) < std::abs(p_.stride(side, -1)));
  const auto turned = [&](const Dims& dims) {
    return is_turned ? with_last_two_swapped(dims) : dims;
  };
  const Dims from = turned(p_.strides(side));
  Dims sizes = turned(p_.sizes(side));
  const int last = shape_.rank - 1;
  for (int dim = 0; dim < last - 1; ++dim) sizes[dim] = from[dim] == 0 ? 1 : sizes[dim];
  const std::int64_t line = packed_row_bytes / shape_.element;
  const Dims padded = with(sizes, last, ceil_div(sizes[last], line) * line);
  Dims to = contiguous_strides(padded);
  for (int dim = 0; dim < last - 1; ++dim) to[dim] = from[dim] == 0 ? 0 : to[dim];

  const Operand copy = Operand::scratch(static_cast<int>(plan_.scratch.size()));
  plan_.scratch.push_back({p_.dtype(side), padded});
  const std::int64_t vec = 16 / shape_.element;
  plan_.launches.push_back(over_tiles(
      "matmul::pack", {{"threads", 256}, {"vec", vec}, {"rows", 16}, {"cols", 32 * vec}}, sizes,
      {Operand::argument(side).as_strided(sizes, from), copy.as_strided(sizes, to)}));
  return copy.as_strided(p_.sizes(side), turned(to));
}

Operand Launches::output() const {
  if (parts_ == 1) return Operand::argument(2);
  const Dims sizes{parts_ * shape_.batches, shape_.rows, shape_.cols};
  return Operand::scratch(0).as_strided(sizes, contiguous_strides(sizes));
}

Plan Launches::finish(Launch multiply) {
  // The order and the split are run-time values, so their candidates share a binary.
  multiply.entry = "fused_matmul";
  multiply.block = multiply.config["block"];
  multiply.config = multiply.config.with({{"threads", 32 * c_["warps"]},
                                          {"rows", c_["rows"]},
                                          {"cols", c_["cols"]},
                                          {"depth", c_["depth"]},
                                          {"stages", c_["stages"]},
                                          {"is_split", parts_ > 1 ? 1 : 0}});
  const std::int64_t group = std::max(c_["group"] / multiply.cluster.x, 1L);
  multiply.operands->insert(multiply.operands->end(),
                            {Operand::literal(steps_), Operand::literal(group)});
  add_epilogue_inputs(plan_.launches.emplace_back(std::move(multiply)));
  if (parts_ > 1) {
    add_epilogue_inputs(plan_.launches.emplace_back(
        over_tiles("matmul_add_parts",
                   {{"threads", 128}, {"vec", 4}, {"rows", 8}, {"cols", 64}, {"is_split", 0}},
                   p_.sizes(2), {Operand::scratch(0), Operand::argument(2)})));
  }
  return std::move(plan_);
}

void Launches::add_epilogue_inputs(Launch& launch) const {
  for (int i = 3; i < p_.argument_count(); ++i) launch.operands->push_back(Operand::argument(i));
}

}  // namespace tiletune::ops::multiplying
