// The plan of kernel_templates/scatter_add/grouped.cuh, for any kernels that supply its rows.
#pragma once

#include "ops/indexing/rules.h"

namespace tiletune::ops::indexing {

/// One thread clears a spilled row, and one sums a list.
constexpr std::int64_t most_grouped_columns = 4096;
constexpr std::int64_t most_list_capacity = 512;
/// The lists hold int32.
constexpr std::int64_t most_grouped_rows = 1 << 30;

/// Far more than a uniform index gives any destination, and a multiple of 4.
inline std::int64_t list_capacity(const Problem& p) {
  return 8 * (ceil_div(p.size(index, 0), 4 * p.size(table, 0)) + 1);
}

/// A launch of the kernel `entry`, with a block for each `tile` of `rows` rows of the table's
/// width.
Launch over_rows(const std::string& entry, const Config& tile, std::int64_t rows, const Problem& p,
                 std::vector<Operand> operands);
/// The same for a kernel that seldom has work. Its few blocks each take many tiles.
Launch over_spare_rows(const std::string& entry, std::int64_t rows, const Problem& p,
                       std::vector<Operand> operands);

/// Where the rows come from.
struct RowSource {
  std::string spilling_entry;
  std::string summing_entry;
  /// What both kernels take last.
  std::vector<Operand> operands;
  Config constants;
};

/// Adds the rows to the argument `start`, which is not read if the constant `from_zero` is set.
Plan grouped_plan(const Config& c, const Problem& p, const RowSource& source, int start);

/// The choices that `grouped_plan` reads, and those of them that suit the arguments' alignment.
Algorithm grouped_algorithm();

}  // namespace tiletune::ops::indexing
