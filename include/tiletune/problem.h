#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "tiletune/argument.h"

namespace tiletune {

struct Gpu {
  std::string name;
  /// Such as 90 for compute capability 9.0. It is 0 on the emulator.
  int sm = 0;
  int sm_count = 0;
  /// The most dynamic shared memory that a block can have.
  std::int64_t shared_bytes = 0;
  std::int64_t l2_bytes = 0;
  /// The most blocks in a cluster: 1 where there are no clusters.
  int cluster_blocks = 1;
};

/// What a kernel's rules may know of a call: no addresses, data or run-time scalars, since the
/// plan that they choose is reused when only those change. Arguments are numbered from 0.
class Problem {
 public:
  Problem(std::span<const Argument> arguments, Gpu gpu, bool deterministic = false);

  int argument_count() const { return static_cast<int>(arguments_.size()); }
  const Gpu& gpu() const { return gpu_; }

  /// Whether the default plan is wanted because its bits must repeat from run to run.
  bool is_deterministic() const { return deterministic_; }

  bool is_tensor(int argument) const { return at(argument).is_tensor(); }
  bool is_written(int argument) const { return at(argument).is_written(); }

  const Dims& sizes(int argument) const { return tensor(argument).sizes(); }
  const Dims& strides(int argument) const { return tensor(argument).strides(); }
  DType dtype(int argument) const { return tensor(argument).dtype(); }
  int rank(int argument) const { return tensor(argument).rank(); }
  std::int64_t numel(int argument) const { return tensor(argument).numel(); }
  std::int64_t size(int argument, int dim) const { return tensor(argument).size(dim); }
  std::int64_t stride(int argument, int dim) const { return tensor(argument).stride(dim); }

  /// The bytes, at most 16, that divide the tensor's address and all its strides but a unit one.
  int alignment(int argument) const;

  /// Whether a tensor map can describe it: it has 2 to 5 dimensions and an alignment of 16, is not
  /// empty, has no negative stride, and of its last two strides one is 1 and the other is not 0.
  bool can_map(int argument) const;

  /// A `keyed` argument.
  std::int64_t value(int argument) const;

 private:
  const Argument& at(int argument) const;
  const TensorView& tensor(int argument) const;

  std::vector<Argument> arguments_;
  Gpu gpu_;
  bool deterministic_;
};

}  // namespace tiletune
