#include "ops/record/record.h"

#include <numeric>
#include <ranges>
#include <utility>

#include "ops/elementwise/iteration.h"
#include "ops/shapes.h"

namespace tiletune::ops {
namespace {

constinit const Registration* last_registration = nullptr;

}  // namespace

Registration::Registration(const Record& given) noexcept
    : record(given), previous(std::exchange(last_registration, this)) {}

const std::map<std::string_view, Operator>& operators() {
  static const auto& all = *[] {
    auto* const found = new std::map<std::string_view, Operator>;
    for (const Registration* next = last_registration; next != nullptr; next = next->previous) {
      const Record& record = next->record;
      if (record.results == nullptr) continue;
      if (!found->emplace(record.name, Operator{record, Schema(record.signature)}).second)
        Checks(record.name).fail("two records have this name");
    }
    for (const auto& [name, op] : *found) {
      for (const std::string_view backward : split(op.backward, ' ')) {
        if (!found->contains(backward)) Checks(name).fail("there is no record {}", backward);
        found->at(backward).is_backward = true;
      }
    }
    return found;
  }();
  return all;
}

const std::vector<Operator>& serving_operators() {
  static const auto& all = *[] {
    auto* const found = new std::vector<Operator>;
    for (const Registration* next = last_registration; next != nullptr; next = next->previous) {
      const Record& record = next->record;
      if (!record.serves.empty()) found->push_back({record, Schema(record.signature)});
    }
    return found;
  }();
  return all;
}

TensorView result_in_order_of(const TensorView& other, DType dtype, const Dims& sizes) {
  if (other.is_contiguous()) return result(dtype, sizes);
  const Dims own = result_strides(other.sizes(), std::array{Value(other)});
  Dims order = sizes;
  std::iota(order.begin(), order.end(), 0);
  // Of two dimensions with one stride, that of size 1 is the inner.
  std::ranges::stable_sort(order, {},
                           [&](int dim) { return std::pair(-own[dim], other.size(dim) == 1); });
  Dims strides = sizes;
  for (std::int64_t stride = 1; const int dim : order | std::views::reverse)
    strides[dim] = std::exchange(stride, stride * std::max<std::int64_t>(sizes[dim], 1));
  return {nullptr, dtype, sizes, strides};
}

TensorView result_in_format_of(const TensorView& other, DType dtype, const Dims& sizes) {
  // As PyTorch decides it: the strides rise from the channels, through the sides, to the batch.
  const int last = other.rank() - 1;
  bool is_channels_last = (last == 3 || last == 4) && other.numel() > 0 && other.stride(1) != 0;
  std::int64_t reach = is_channels_last ? other.stride(1) : 0;
  for (int step = 0; is_channels_last && step <= last; ++step) {
    const int dim = step == 0 ? 1 : step == last ? 0 : last + 1 - step;
    is_channels_last = other.stride(dim) >= reach && (dim != 0 || reach != other.stride(1));
    reach = other.stride(dim) * other.size(dim);
  }
  if (!is_channels_last) return result(dtype, sizes);
  const TensorView memory = result(dtype, inserted(without(sizes, 1), last, sizes[1]));
  return with_dim_moved(memory, last, 1);
}

}  // namespace tiletune::ops
