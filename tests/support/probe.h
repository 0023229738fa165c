// A kernel whose candidates have known speeds, and whose result tells which of them ran.
#pragma once

#include <vector>

#include "tiletune/tiletune.h"

namespace tiletune::test {

/// y = x + addend, in a time that grows with the parameter `cost`. The first is the default.
KernelSpec probe_spec(std::vector<std::int64_t> costs = {16, 1, 8});

class Probe {
 public:
  explicit Probe(KernelSpec spec = probe_spec()) : kernel_(std::move(spec)) {}

  /// Returns the cost of the candidate that ran, and throws if its result is wrong. `offset`
  /// misaligns the tensors by that many elements.
  int run(std::int64_t size, float addend = 1, std::int64_t offset = 0, Stream stream = {}) const;

  const Kernel& kernel() const { return kernel_; }

 private:
  Kernel kernel_;
};

int cost_of(const Tensor& mark);

}  // namespace tiletune::test
