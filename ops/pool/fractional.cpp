#include "ops/checks.h"
#include "ops/indexing/indexing.h"
#include "ops/indexing/rules.h"
#include "ops/pool/places.h"
#include "ops/record/record.h"
#include "ops/staging.h"
#include "tiletune/ops.h"

namespace tiletune {
namespace fractional {
namespace {

using namespace ops::pool;

// The kernel's arguments. The window's extents are keyed, and the indices may be left out.
enum : int { image, samples, maxima, depth, height, width, indices };

/// The distance between windows along `dim`. Its rounding chooses among them, so it is PyTorch's.
Operand alpha(const Problem& p, int dim) {
  const std::int64_t room = p.size(image, dim) - p.value(depth + dim - 2);
  const std::int64_t gaps = std::max<std::int64_t>(p.size(maxima, dim) - 1, 1);
  if (p.dtype(image) == DType::float64)
    return Operand::literal(static_cast<double>(room) / static_cast<double>(gaps));
  return Operand::literal(static_cast<float>(room) / static_cast<float>(gaps));
}

/// Whether addresses need no batch, nor the outputs' any coordinate. They are much of the work.
bool is_dense(const Problem& p) {
  const auto has_even_planes = [&](int i) {
    return p.size(i, 0) == 1 ||
           (p.size(i, 1) > 1 && p.stride(i, 0) == p.size(i, 1) * p.stride(i, 1));
  };
  const auto is_contiguous = [&](int i) {
    return TensorView(nullptr, p.dtype(i), p.sizes(i), p.strides(i)).is_contiguous();
  };
  return has_even_planes(image) && has_even_planes(samples) && is_contiguous(maxima) &&
         (p.argument_count() <= indices || is_contiguous(indices));
}

KernelSpec spec(std::string_view name) {
  const Places places{
      .extent = [](const Config&, const Problem& p) { return p.sizes(maxima); },
      .loads = [](const Config&,
                  const Problem& p) { return p.value(depth) * p.value(height) * p.value(width); },
      .complete =
          [](Launch& launch, const Config&, const Problem& p) {
            const bool with_indices = p.argument_count() > indices;
            launch.entry = "tiletune::pool::fractional_max_pool";
            launch.config = launch.config.with({{"dense", is_dense(p)},
                                                {"with_indices", with_indices},
                                                {"dims", p.size(samples, 2)},
                                                {"depth", p.value(depth)},
                                                {"height", p.value(height)},
                                                {"width", p.value(width)}});
            launch.operands = {{Operand::argument(image), Operand::argument(samples),
                                Operand::argument(maxima),
                                Operand::argument(with_indices ? indices : maxima), alpha(p, 2),
                                alpha(p, 3), alpha(p, 4)}};
          }};
  return {.name = std::string(name),
          .source = "#include <tiletune/pool/fractional.cuh>",
          .options = {"--minimal"},
          .algorithms = {turned(places), along_positions(places), across_planes(places, is_dense)},
          .tolerance = 0,
          .borrow = true};
}

void forward(const ops::Checks& check, const Kernel& kernel, int dims, const TensorView& input,
             const Dims& kernel_size, const TensorView& randoms, const TensorView& output,
             const OptionalTensor& places, Stream stream) {
  check.is_float("input", input);
  check_pair(check, dims, "input", input, "output", output);
  if (kernel_size.size() != dims || std::ranges::min(kernel_size) < 1 ||
      std::ranges::max(kernel_size) > 1 << 15)
    check.fail("kernel_size is {}, and needs {} sizes from 1 to 32768", to_string(kernel_size),
               dims);
  for (int dim = -dims; dim < 0; ++dim) {
    // PyTorch wants one element to spare in 3d, and none in 2d.
    if (output.size(dim) + kernel_size[dims + dim] - 1 + (dims - 2) > input.size(dim)) {
      check.fail("kernel_size {} and an output of {} are too large for an input of {}",
                 to_string(kernel_size), to_string(output.sizes()), to_string(input.sizes()));
    }
  }
  const TensorView volumes = as_volumes(input, dims);
  const Dims needed{volumes.size(0), volumes.size(1), dims};
  const bool has_spare_batches = randoms.rank() == 3 && randoms.size(0) > needed[0];
  check.is_like("samples", randoms, input.dtype(),
                has_spare_batches ? ops::with(needed, 0, randoms.size(0)) : needed);
  check.is_apart("output", output, {{"input", input}, {"samples", randoms}});
  if (places) {
    check.is_like("indices", *places, DType::int64, output.sizes());
    check.is_apart("indices", *places,
                   {{"input", input}, {"samples", randoms}, {"output", output}});
  }
  if (output.numel() == 0) return;

  const std::array<Argument, indices + 1> arguments{
      in(volumes),
      in(randoms.as_strided(needed, randoms.strides())),
      out(as_volumes(output, dims)),
      keyed(dims == 3 ? kernel_size[0] : 1),
      keyed(kernel_size[dims - 2]),
      keyed(kernel_size[dims - 1]),
      out(as_volumes(places.value_or(output), dims))};
  kernel.call(stream, std::span(arguments).first(places ? indices + 1 : indices));
}

/// Windows overlap, so it is a scatter_add within each plane.
void backward(const ops::Checks& check, const Kernel& kernel, int dims,
              const TensorView& grad_output, const TensorView& places, const TensorView& grad_input,
              Stream stream) {
  check.is_float("grad_input", grad_input);
  check_pair(check, dims, "grad_input", grad_input, "grad_output", grad_output);
  check.is_like("indices", places, DType::int64, grad_output.sizes());
  check.is_apart("grad_input", grad_input, {{"grad_output", grad_output}, {"indices", places}});
  if (grad_input.numel() == 0) return;

  const auto flat_planes = [dims](const TensorView& tensor) {
    const Dims sizes = as_volumes(tensor, dims).sizes();
    return Dims{sizes[0], sizes[1], sizes[2] * sizes[3] * sizes[4]};
  };
  const auto table = ops::Staged::output(grad_input, flat_planes(grad_input), stream);
  ops::indexing::scatter_into_zeros(
      kernel, table, 2, ops::Staged::input(places, flat_planes(places), stream),
      ops::Staged::input(grad_output, flat_planes(places), stream), stream);
  table.finish();
}

ops::Results maxima_and_indices(const ops::Call& c) {
  const Dims& sides = c.list("output_size");
  Dims sizes = c["input"].sizes();
  if (sizes.size() <= sides.size() || sizes.size() > sides.size() + 2) {
    c.check().fail("input has sizes {}, and needs {} or {} dimensions", to_string(sizes),
                   sides.size() + 1, sides.size() + 2);
  }
  std::int64_t* const first_side = sizes.end() - sides.size();
  if (std::ranges::min(sides) < 0 ||
      !std::equal(sides.begin(), sides.end(), first_side, std::less_equal{})) {
    c.check().fail("the output size is {}, and must be from 0 to the sides of input, {}",
                   to_string(sides), to_string(sizes));
  }
  std::ranges::copy(sides, first_side);
  return {ops::result(c["input"].dtype(), sizes), ops::result(DType::int64, sizes)};
}

template <bool Is3d>
constexpr ops::Record record{
    .name = Is3d ? "fractional_max_pool3d" : "fractional_max_pool2d",
    .signature = Is3d ? "(Tensor input, int[3] kernel_size, int[3] output_size, Tensor samples) "
                        "-> output, indices?"
                      : "(Tensor input, int[2] kernel_size, int[2] output_size, Tensor samples) "
                        "-> output, indices?",
    .results = maxima_and_indices,
    .launch =
        [](const ops::Call& c) {
          (Is3d ? fractional_max_pool3d : fractional_max_pool2d)(c["input"], c.list("kernel_size"),
                                                                 c["samples"], c["output"],
                                                                 c.optional("indices"), c.stream);
        },
    .backward = Is3d ? "fractional_max_pool3d_backward" : "fractional_max_pool2d_backward",
    .constants = "samples",
    .has_own_function = true};

template <bool Is3d>
constexpr ops::Record backward_record{
    .name = record<Is3d>.backward,
    .signature =
        "(Tensor grad_output, Tensor indices, int[] input_shape, DType input_dtype) -> grad_input",
    .results = ops::gradient_of_input,
    .launch = [](const ops::Call& c) {
      (Is3d ? fractional_max_pool3d_backward : fractional_max_pool2d_backward)(
          c["grad_output"], c["indices"], c["grad_input"], c.stream);
    }};

const ops::Registration records[] = {record<false>, record<true>, backward_record<false>,
                                     backward_record<true>};

}  // namespace
}  // namespace fractional

void fractional_max_pool2d(const TensorView& input, const Dims& kernel_size,
                           const TensorView& samples, const TensorView& output,
                           const OptionalTensor& indices, Stream stream) {
  constexpr ops::Checks check("fractional_max_pool2d");
  static const Kernel& kernel = *new Kernel(fractional::spec(check.op()));
  fractional::forward(check, kernel, 2, input, kernel_size, samples, output, indices, stream);
}

void fractional_max_pool3d(const TensorView& input, const Dims& kernel_size,
                           const TensorView& samples, const TensorView& output,
                           const OptionalTensor& indices, Stream stream) {
  constexpr ops::Checks check("fractional_max_pool3d");
  static const Kernel& kernel = *new Kernel(fractional::spec(check.op()));
  fractional::forward(check, kernel, 3, input, kernel_size, samples, output, indices, stream);
}

void fractional_max_pool2d_backward(const TensorView& grad_output, const TensorView& indices,
                                    const TensorView& grad_input, Stream stream) {
  constexpr ops::Checks check("fractional_max_pool2d_backward");
  static const Kernel& kernel = *new Kernel(ops::indexing::scatter_spec(check.op()));
  fractional::backward(check, kernel, 2, grad_output, indices, grad_input, stream);
}

void fractional_max_pool3d_backward(const TensorView& grad_output, const TensorView& indices,
                                    const TensorView& grad_input, Stream stream) {
  constexpr ops::Checks check("fractional_max_pool3d_backward");
  static const Kernel& kernel = *new Kernel(ops::indexing::scatter_spec(check.op()));
  fractional::backward(check, kernel, 3, grad_output, indices, grad_input, stream);
}

}  // namespace tiletune
