// An elementwise expression, built at run time, as one tuned kernel. Every elementwise operator is
// one of these; tiletune/elementwise.h builds them from C++ expressions.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tiletune/argument.h"
#include "tiletune/stream.h"

namespace tiletune {

/// A tensor or a number. It refers to the tensor, and must not outlive it.
class Value {
 public:
  Value(const TensorView& tensor) : tensor_(&tensor) {}
  Value(Scalar number = {}) : number_(number) {}
  template <Number T>
  Value(T number) : number_(number) {}

  /// Null for a number.
  const TensorView* tensor() const { return tensor_; }
  Scalar number() const { return number_; }

 private:
  const TensorView* tensor_ = nullptr;
  Scalar number_;
};

namespace detail {

struct Graph {
  struct Node {
    /// An operator's name; or "constant", which is `value`; or "cast", to the DType numbered
    /// `value`. One pair of inputs may meet in "matmul" or "matmul_tf32"; the graph then has one
    /// output, and its other inputs must broadcast to the product. ops/rows/expansion.h lists the
    /// operators that work along rows.
    std::string op;
    /// The inputs are numbered first, and then the nodes.
    std::vector<int> operands{};
    Scalar value{};
  };

  int input_count = 0;
  std::vector<Node> nodes{};
  std::vector<int> outputs{};
};

inline constexpr int max_fused_nodes = 2048;

class Fused {
 public:
  /// What PyTorch would allocate for the results.
  struct Results {
    Dims sizes;
    Dims strides;
    std::span<const DType> dtypes;
    /// Where the results' sizes differ, as they may along rows, each one as a view of no memory.
    std::vector<TensorView> each{};

    TensorView operator[](std::size_t i) const {
      return each.empty() ? TensorView(nullptr, dtypes[i], sizes, strides) : each[i];
    }
  };

  /// The inputs and outputs together number at most `max_arguments`.
  Fused(std::string name, Graph graph);

  /// The inputs are broadcast to the outputs' sizes. Along rows, they are broadcast together.
  void operator()(std::span<const Value> inputs, std::span<const TensorView> outputs,
                  Stream stream = {}) const;

  Results results(std::span<const Value> inputs) const;

  /// The CUDA source for inputs of these types.
  std::string source(std::span<const Value> inputs) const;

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace detail

}  // namespace tiletune
