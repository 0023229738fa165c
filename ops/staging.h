// Tensors in the shape that a kernel wants: themselves where their strides allow, which is nearly
// always, and otherwise a contiguous temporary.
#pragma once

#include <optional>

#include "ops/shapes.h"
#include "tiletune/elementwise.h"

namespace tiletune::ops {

class Staged : public TensorView {
 public:
  static Staged input(const TensorView& tensor, const Dims& sizes, Stream stream) {
    Staged staged(tensor, sizes, stream);
    if (staged.temporary_) copy(tensor, *staged.temporary_, stream);
    return staged;
  }

  /// Call `finish` once it has been written.
  static Staged output(const TensorView& tensor, const Dims& sizes, Stream stream) {
    return {tensor, sizes, stream};
  }

  void finish() const {
    if (temporary_) copy(*temporary_, original_, stream_);
  }

 private:
  Staged(const TensorView& tensor, const Dims& sizes, Stream stream)
      : original_(tensor), stream_(stream) {
    std::optional<TensorView> view = reshaped(tensor, sizes);
    if (!view)
      view = reshaped(temporary_.emplace(tensor.sizes(), tensor.dtype(), tensor.device(), stream),
                      sizes);
    TensorView::operator=(view.value());
  }

  TensorView original_;
  Stream stream_;
  std::optional<Tensor> temporary_;
};

}  // namespace tiletune::ops
