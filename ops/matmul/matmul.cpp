#include "tiletune/matmul.h"

namespace tiletune {

void matmul(const TensorView& input, const TensorView& other, const TensorView& output,
            Stream stream) {
  assign(output, matmul(input, other), stream);
}

void matmul_tf32(const TensorView& input, const TensorView& other, const TensorView& output,
                 Stream stream) {
  assign(output, matmul_tf32(input, other), stream);
}

}  // namespace tiletune
