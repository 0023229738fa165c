#include "tests/support/tensors.h"

#include <numeric>
#include <random>

namespace tiletune::test {
namespace {

Dims strides_for(Dims sizes, Strides kind) {
  if (kind == Strides::reversed) std::ranges::reverse(sizes);
  for (std::int64_t& size : sizes) size += kind == Strides::padded ? 1 : 0;
  Dims strides = TensorView(nullptr, DType::uint8, sizes).strides();
  if (kind == Strides::reversed) std::ranges::reverse(strides);
  for (std::int64_t& stride : strides) stride *= kind == Strides::negative ? -1 : 1;
  return strides;
}

std::int64_t span_of(const Dims& sizes, Strides kind) {
  const TensorView view(nullptr, DType::uint8, sizes, strides_for(sizes, kind));
  return std::ssize(view.extent()) + (kind == Strides::padded ? 1 : 0);
}

}  // namespace

void for_each_position(const Dims& sizes, const std::function<void(const Dims&)>& visit) {
  Dims position = sizes;
  for (std::int64_t n = 0, count = TensorView(nullptr, DType::uint8, sizes).numel(); n < count;
       ++n) {
    std::int64_t rest = n;
    for (int dim = sizes.size() - 1; dim >= 0; rest /= sizes[dim--])
      position[dim] = rest % sizes[dim];
    visit(position);
  }
}

std::int64_t flat_index(const Dims& position, const Dims& sizes) {
  std::int64_t flat = 0;
  for (int dim = 0; dim < sizes.size(); ++dim) flat = flat * sizes[dim] + position[dim];
  return flat;
}

std::vector<double> random_integers(std::int64_t count, std::int64_t limit, unsigned seed) {
  std::mt19937_64 random(seed);
  std::vector<double> values(count);
  for (double& value : values) value = static_cast<double>(random() % limit);
  return values;
}

Array::Array(const Dims& sizes, DType dtype, Strides strides)
    : memory_({span_of(sizes, strides)}, dtype) {
  const Dims steps = strides_for(sizes, strides);
  const std::int64_t first = strides == Strides::negative ? memory_.numel() - 1
                             : strides == Strides::padded ? 1
                                                          : 0;
  TensorView::operator=(memory_.as_strided(sizes, steps, first));
  for_each_position(sizes, [&](const Dims& position) {
    offsets_.push_back(std::inner_product(position.begin(), position.end(), steps.begin(), first));
  });
  fill();
}

Array::Array(const Dims& sizes, DType dtype, const std::vector<double>& values, Strides strides)
    : Array(sizes, dtype, strides) {
  write(values);
}

void Array::write(const std::vector<double>& values) const {
  std::vector<double> all(memory_.numel(), 99);
  for (std::size_t i = 0; i < offsets_.size(); ++i) all[offsets_[i]] = values.at(i);
  memory_.write(all);
}

std::vector<double> Array::read() const {
  const std::vector<double> all = memory_.read<double>();
  std::vector<double> values;
  values.reserve(offsets_.size());
  for (const std::int64_t offset : offsets_) values.push_back(all[offset]);
  return values;
}

}  // namespace tiletune::test
