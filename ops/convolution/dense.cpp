// Lays a correlation's tensors out as the factors of a product.

#include "ops/convolution/correlation.h"
#include "ops/convolution/dense_plans.h"
#include "ops/fill.h"
#include "ops/lines/arrangement.h"
#include "ops/staging.h"

namespace tiletune::ops::convolving {
namespace {

constexpr int vector_bytes = 16;

/// A tensor whose last dimension is in whole, aligned vectors: itself, or a copy that zeros fill
/// up.
class InVectors : public TensorView {
 public:
  /// Unless `is_usable`, it is copied in any case.
  InVectors(const TensorView& x, bool is_usable, Stream stream) : TensorView(x) {
    const std::int64_t vec = vector_bytes / size_of(x.dtype());
    const int last = x.rank() - 1;
    is_usable &= x.stride(last) == 1 && x.size(last) % vec == 0 &&
                 reinterpret_cast<std::uintptr_t>(x.data()) % vector_bytes == 0;
    // The copy engine cannot gather windows from an expanded tensor.
    for (int dim = 0; dim < last; ++dim)
      is_usable &= x.size(dim) == 1 || (x.stride(dim) != 0 && x.stride(dim) % vec == 0);
    if (is_usable) return;
    const Tensor& packed = copy_.emplace(with(x.sizes(), last, ceil_div(x.size(last), vec) * vec),
                                         x.dtype(), x.device(), stream);
    if (packed.size(last) > x.size(last)) fill(packed, 0, stream);
    copy(x, narrowed(packed, last, 0, x.size(last)), stream);
    TensorView::operator=(packed);
  }

 private:
  std::optional<Tensor> copy_;
};

/// As (group, batch, height, width, channel).
TensorView channels_last(const TensorView& x) { return permuted(x, {1, 0, 3, 4, 2}); }
/// As (group, output channel, height, width, input channel).
TensorView taps_then_channels(const TensorView& filters) {
  return permuted(filters, {0, 1, 3, 4, 2});
}

/// Of `channels_last(x)` as a matrix for each group, with a row for each pixel.
Dims pixel_matrices(const TensorView& x) {
  return {x.size(1), x.size(0) * x.size(3) * x.size(4), x.size(2)};
}
Dims filter_matrices(const TensorView& moved) {
  return {moved.size(0), moved.size(1), moved.size(2) * moved.size(3) * moved.size(4)};
}

/// Whether each window is one pixel, its own, so that the windows are the input itself.
bool is_pointwise(const Correlation& c) {
  const auto stays = [](const Sweep& sweep) { return sweep.stride == 1 && sweep.origin == 0; };
  return c.filters.size(3) * c.filters.size(4) == 1 && std::ranges::all_of(c.sweeps, stays) &&
         c.input.size(3) == c.output.size(3) && c.input.size(4) == c.output.size(4);
}

void multiply(const Correlation& c, const TensorView& left, const TensorView& right,
              const OptionalTensor& bias, const TensorView& product, Stream stream) {
  if (!bias)
    return c.allows_tf32 ? matmul_tf32(left, right, product, stream)
                         : matmul(left, right, product, stream);
  c.allows_tf32 ? assign(product, matmul_tf32(left, right) + *bias, stream)
                : assign(product, matmul(left, right) + *bias, stream);
}

/// With a column for each pixel, which suits contiguous tensors.
void pointwise_by_samples(const Correlation& c, const OptionalTensor& bias, Stream stream) {
  const auto flat = [](const TensorView& x) {
    return with(without(x.sizes(), 4), 3, x.size(3) * x.size(4));
  };
  const Staged output = Staged::output(c.output, flat(c.output), stream);
  multiply(c, selected(selected(c.filters, 4, 0), 3, 0),
           Staged::input(c.input, flat(c.input), stream),
           bias ? std::optional(unsqueezed(*bias, 2)) : std::nullopt, output, stream);
  output.finish();
}

void multiply_windows(const Correlation& c, const TensorView& images, const TensorView& other,
                      const OptionalTensor& bias, const TensorView& product, bool gives_filters,
                      Stream stream) {
  static const Kernel& kernel = *new Kernel(dense_spec());
  const auto counting = [&](const Dims& sizes) { return in(images.as_strided(sizes, {0, 0, 0})); };
  const auto& [down, across] = c.sweeps;
  kernel(stream, out(product), in(images),
         counting({c.output.size(0), c.output.size(3), c.output.size(4)}),
         counting({c.filters.size(3), c.filters.size(4), images.size(4)}), in(other),
         in(bias ? bias->as_strided(product.sizes(), {bias->stride(0), 0, bias->stride(1)})
                 : lines::absent()),
         keyed(down.stride), keyed(down.origin), keyed(down.dilation), keyed(across.stride),
         keyed(across.origin), keyed(across.dilation), keyed(gives_filters),
         keyed(c.allows_tf32 && images.dtype() == DType::float32));
}

}  // namespace

void dense_output(const Correlation& c, const OptionalTensor& bias, Stream stream) {
  if (is_pointwise(c) && c.input.stride(2) != 1) return pointwise_by_samples(c, bias, stream);
  const Staged output = Staged::output(channels_last(c.output), pixel_matrices(c.output), stream);
  const TensorView filters = taps_then_channels(c.filters);
  if (is_pointwise(c)) {
    multiply(c, Staged::input(channels_last(c.input), pixel_matrices(c.input), stream),
             transposed(reshaped(filters, filter_matrices(filters)).value()),
             bias ? std::optional(unsqueezed(*bias, 1)) : std::nullopt, output, stream);
  } else {
    const InVectors packed(filters, reshaped(filters, filter_matrices(filters)).has_value(),
                           stream);
    multiply_windows(c, InVectors(channels_last(c.input), true, stream),
                     transposed(reshaped(packed, filter_matrices(packed)).value()), bias, output,
                     false, stream);
  }
  output.finish();
}

void dense_filters(const Correlation& c, Stream stream) {
  const TensorView filters = taps_then_channels(c.filters);
  const TensorView pixels = channels_last(c.output);
  const InVectors packed(pixels, reshaped(pixels, pixel_matrices(c.output)).has_value(), stream);
  const TensorView padded_grads =
      reshaped(packed, with(pixel_matrices(c.output), 2, packed.size(4))).value();
  const TensorView grads = transposed(narrowed(padded_grads, 2, 0, pixels.size(4)));
  if (is_pointwise(c)) {
    return multiply(c, grads,
                    Staged::input(channels_last(c.input), pixel_matrices(c.input), stream), {},
                    reshaped(filters, filter_matrices(filters)).value(), stream);
  }
  const InVectors images(channels_last(c.input), true, stream);
  const std::optional<TensorView> direct = reshaped(filters, filter_matrices(filters));
  if (direct && images.size(4) == filters.size(4))
    return multiply_windows(c, images, grads, {}, *direct, true, stream);
  const Tensor padded(with(filters.sizes(), 4, images.size(4)), filters.dtype(), filters.device(),
                      stream);
  multiply_windows(c, images, grads, {}, reshaped(padded, filter_matrices(padded)).value(), true,
                   stream);
  copy(narrowed(padded, 4, 0, filters.size(4)), filters, stream);
}

}  // namespace tiletune::ops::convolving
