// The encoded fields of the types that know nothing of the codec: the public API's and the cache's.
// Every other type lists its own, beside its definition.
#pragma once

#include <tuple>

#include "cache/records.h"
#include "tiletune/kernel.h"

namespace tiletune::detail {

// These are stored, so they are part of the cache's format. A new field goes last, and a value that
// was stored without it gives it its default.
inline auto encoded_fields(Dim3& v) { return std::tie(v.x, v.y, v.z); }
inline auto encoded_fields(Scratch& v) { return std::tie(v.dtype, v.sizes, v.zeroed); }
inline auto encoded_fields(WindowStarts& v) { return std::tie(v.first, v.step, v.count); }
inline auto encoded_fields(MappedTile& v) { return std::tie(v.rows, v.cols, v.blocks); }
inline auto encoded_fields(Operand& v) {
  return std::tie(v.source, v.index, v.value, v.sizes, v.strides, v.tile, v.windows);
}
inline auto encoded_fields(Launch& v) {
  return std::tie(v.entry, v.config, v.grid, v.block, v.cluster, v.shared_bytes, v.operands);
}
inline auto encoded_fields(Plan& v) { return std::tie(v.scratch, v.launches); }
inline auto encoded_fields(Argument& v) {
  return std::tie(v.role, v.tensor, v.value, v.symbol, v.has_any_alignment);
}
inline auto encoded_fields(Parameter& v) { return std::tie(v.name, v.values); }
inline auto encoded_fields(Algorithm& v) { return std::tie(v.name, v.space); }
inline auto encoded_fields(KernelSpec& v) {
  return std::tie(v.entry, v.algorithms, v.tolerance, v.tolerance_of_largest, v.generate_data,
                  v.ignored_sizes, v.partial_outputs, v.integer_tolerance);
}

// These are only sent to the worker, which is always of the same build.
inline auto encoded_fields(cache::Resources& v) {
  return std::tie(v.registers, v.spilled_bytes, v.shared_bytes);
}
inline auto encoded_fields(cache::Function& v) {
  return std::tie(v.id, v.symbol, v.signature, v.binary);
}

}  // namespace tiletune::detail
