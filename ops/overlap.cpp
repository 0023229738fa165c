#include "ops/overlap.h"

#include <numeric>

namespace tiletune::ops {
namespace {

/// Asks whether a sum of steps, each taken from 0 to some number of times, can equal a target.
class Sums {
 public:
  void add(std::int64_t step, std::int64_t most) {
    if (step == 0 || most == 0) return;
    Term* const end = terms_.data() + count_;
    Term* const place =
        std::find_if(terms_.data(), end, [&](const Term& term) { return term.step <= step; });
    if (place != end && place->step == step) {
      place->most += most;
      return;
    }
    std::move_backward(place, end, end + 1);
    *place = {step, most};
    ++count_;
  }

  bool can_reach(std::int64_t target, int first = 0) {
    std::int64_t reach_of_rest = 0;
    std::int64_t divisor = 0;
    for (int i = first; i < count_; ++i) {
      reach_of_rest += i == first ? 0 : terms_[i].step * terms_[i].most;
      divisor = std::gcd(divisor, terms_[i].step);
    }
    if (target == 0 || --patience_ < 0) return true;
    if (target < 0 || divisor == 0 || target % divisor != 0) return false;
    const auto [step, most] = terms_[first];
    for (std::int64_t times = std::min(most, target / step);
         times >= 0 && target - times * step <= reach_of_rest; --times) {
      if (can_reach(target - times * step, first + 1)) return true;
    }
    return false;
  }

 private:
  struct Term {
    std::int64_t step, most;
  };

  /// Longest step first.
  std::array<Term, 2 * max_rank + 1> terms_;
  int count_ = 0;
  int patience_ = 100000;
};

}  // namespace

bool overlap(const TensorView& a, const TensorView& b) {
  const std::span<std::byte> first = a.extent();
  const std::span<std::byte> second = b.extent();
  if (first.data() >= second.data() + second.size() || second.data() >= first.data() + first.size())
    return false;

  // Walk up from a's lowest address and down from b's highest, and see whether the two can meet.
  // The unit is the narrower element, to which both are aligned.
  const int unit = std::min(size_of(a.dtype()), size_of(b.dtype()));
  Sums sums;
  for (const TensorView* tensor : {&a, &b}) {
    const int element = size_of(tensor->dtype()) / unit;
    sums.add(1, element - 1);
    for (int dim = 0; dim < tensor->rank(); ++dim)
      sums.add(std::abs(tensor->stride(dim)) * element, tensor->size(dim) - 1);
  }
  return sums.can_reach((second.data() + second.size() - first.data()) / unit - 1);
}

bool overlaps_itself(const TensorView& tensor) {
  // Two elements first differ along `dim`, by 1 or more, and then by anything in either direction.
  for (int dim = 0; dim < tensor.rank() && tensor.numel() != 0; ++dim) {
    if (tensor.size(dim) == 1) continue;
    Sums sums;
    sums.add(std::abs(tensor.stride(dim)), tensor.size(dim) - 2);
    std::int64_t target = -std::abs(tensor.stride(dim));
    for (int later = dim + 1; later < tensor.rank(); ++later) {
      sums.add(std::abs(tensor.stride(later)), 2 * (tensor.size(later) - 1));
      target += std::abs(tensor.stride(later)) * (tensor.size(later) - 1);
    }
    if (sums.can_reach(target)) return true;
  }
  return false;
}

}  // namespace tiletune::ops
