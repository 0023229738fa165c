// What the plans of gather and scatter_add share. Their calls start with the same arguments.
#pragma once

#include "ops/shapes.h"
#include "tiletune/kernel.h"

namespace tiletune::ops::indexing {

/// The table is what the index points into, and the values have the index's sizes.
enum : int { table, index, values, indexed_dim };

inline int dim_of(const Problem& p) { return static_cast<int>(p.value(indexed_dim)); }

/// What the table's elements are summed as.
inline DType total_type(const Problem& p) {
  const DType dtype = p.dtype(table);
  return size_of(dtype) >= 4 ? dtype : is_floating(dtype) ? DType::float32 : DType::int32;
}

/// The product of the sizes before the indexed dimension.
inline std::int64_t batches(const Problem& p) {
  std::int64_t count = 1;
  for (int dim = 0; dim < dim_of(p); ++dim) count *= p.size(index, dim);
  return count;
}

/// A tensor of the table's sizes, as `chosen` in kernel_templates/indexing.cuh takes it.
inline Operand origins(const Operand& tensor, const Dims& strides, const Problem& p) {
  return tensor.as_strided(p.sizes(index), with(strides, dim_of(p), 0));
}

inline std::int64_t flat_tile(const Config& c) { return c["threads"] * c["vec"] * c["vectors"]; }

inline bool flat_tile_suits(const Config& c, std::int64_t elements) {
  return c["vec"] * c["vectors"] <= 8 && (c["vectors"] == 1 || flat_tile(c) <= elements);
}

/// Whether the index is expanded along a last dimension that follows the indexed one.
inline bool chooses_rows(const Problem& p) {
  return p.rank(index) == dim_of(p) + 2 && p.stride(index, -1) == 0;
}

/// The index without that dimension.
inline Operand row_index(const Problem& p) {
  const int last = p.rank(index) - 1;
  return Operand::argument(index).as_strided(without(p.sizes(index), last),
                                             without(p.strides(index), last));
}

/// A tile of which at most a warp lies along a row, and each thread has `each` rows.
inline Config row_tile(std::int64_t threads, std::int64_t vec, std::int64_t each,
                       const Problem& p) {
  const std::int64_t cols = std::clamp(next_power_of_two(p.size(index, -1)), vec, 32 * vec);
  return {
      {"threads", threads}, {"vec", vec}, {"rows", threads * vec / cols * each}, {"cols", cols}};
}

/// As `RowBlock` in kernel_templates/indexing.cuh takes it.
inline Launch row_launch(std::string entry, const Config& c, const Problem& p,
                         std::vector<Operand> operands) {
  const Config tile = row_tile(c["threads"], c["vec"], c["rows"], p);
  return {.entry = std::move(entry),
          .config = tile.with({{"dim", dim_of(p)}}),
          .grid = {batches(p) * ceil_div(p.size(index, -2), tile["rows"]),
                   ceil_div(p.size(index, -1), tile["cols"])},
          .operands = std::move(operands)};
}

KernelSpec gather_spec();

/// After the shared arguments come a keyed flag, to start from zeros, and the input, unless that
/// flag is set or the table is added to in place.
KernelSpec scatter_spec(std::string_view name);

}  // namespace tiletune::ops::indexing
