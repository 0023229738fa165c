// The pools whose windows come at even steps, and the adaptive ones.

#include "ops/pool/regular.h"

#include <cmath>

#include "ops/fill.h"
#include "ops/lines/arrangement.h"
#include "ops/pool/places.h"
#include "ops/shapes.h"

namespace tiletune {
namespace ops::pool {
namespace {

// So that no product of a window's numbers overflows in a kernel.
constexpr std::int64_t largest_span = 1 << 24;

/// How the windows move along one side.
struct Sweep {
  std::int64_t span() const { return (size - 1) * dilation + 1; }

  std::int64_t size = 1, stride = 1, padding = 0, dilation = 1;
};

/// For the depth, the height and the width.
std::array<Sweep, 3> sweeps_of(const Checks& check, const PoolWindows& windows) {
  const int dims = windows.dims;
  if (dims < 1 || dims > 3) check.fail("dims is {}, and must be from 1 to 3", dims);
  std::array<Sweep, 3> sweeps;
  for (int side = 0; side < dims && !windows.is_adaptive; ++side) {
    const auto own = [&](std::string_view name, const Dims& list, std::int64_t least) {
      if ((list.size() != 1 && list.size() != dims) || std::ranges::min(list) < least ||
          std::ranges::max(list) > largest_span)
        check.fail("{} is {}, and must be one number or {}, each from {} to {}", name,
                   to_string(list), dims, least, largest_span);
      return list[side % list.size()];
    };
    const Sweep sweep{
        own("kernel_size", windows.kernel_size, 1),
        own("stride", windows.stride.empty() ? windows.kernel_size : windows.stride, 1),
        own("padding", windows.padding, 0), own("dilation", windows.dilation, 1)};
    if (sweep.span() > largest_span)
      check.fail("a window spans {} elements, and the limit is {}", sweep.span(), largest_span);
    if (sweep.padding > sweep.size / 2) {
      check.fail("padding is {}, and must be at most half of kernel_size, {}",
                 to_string(windows.padding), to_string(windows.kernel_size));
    }
    sweeps.at(3 - dims + side) = sweep;
  }
  return sweeps;
}

// A call's last arguments are keyed: the three sweeps, and then these.
constexpr std::array sweep_members{"size", "stride", "padding", "dilation"};
constexpr std::array flags{"dims", "is_adaptive", "counts_padding", "has_power"};
constexpr int keyed_count = 3 * sweep_members.size() + flags.size();

Config constants_of(const Problem& p) {
  Config c;
  int slot = p.argument_count() - keyed_count;
  for (int side = 0; side < 3; ++side) {
    for (const char* member : sweep_members) c.set(member + std::to_string(side), p.value(slot++));
  }
  for (const char* flag : flags) c.set(flag, p.value(slot++));
  return c;
}

/// The first argument is written, from windows of the second. A backward pass's are the forward
/// ones that cover a place.
std::int64_t window_loads(const Problem& p, bool is_backward) {
  int slot = p.argument_count() - keyed_count;
  const bool is_adaptive = p.value(p.argument_count() - 3) != 0;
  std::int64_t loads = 1;
  for (int dim = 2; dim < 5; ++dim, slot += sweep_members.size()) {
    const Sweep sweep{p.value(slot), p.value(slot + 1), p.value(slot + 2), p.value(slot + 3)};
    const std::int64_t own = is_adaptive   ? ceil_div(p.size(1, dim), p.size(0, dim))
                             : is_backward ? ceil_div(sweep.span(), sweep.stride)
                                           : sweep.size;
    loads *= std::min(own, 1024L);
  }
  return loads;
}

const Kernel& kernel_of(std::string_view name, std::string_view entry) {
  const bool is_backward = entry.ends_with("backward");
  const auto complete = [=](Launch& launch, const Config&, const Problem& p) {
    const Config constants = constants_of(p);
    const bool is_adaptive = constants["is_adaptive"] != 0;
    const auto is_long = [&](int dim) { return p.size(0, dim) + 1 >= (1L << 31) / p.size(1, dim); };
    // Powers take many registers, and the backward pass holds three tensors' values beside them.
    const int most_with_powers = is_backward ? 1 : 9;
    const int most_unrolled = constants["has_power"] != 0 ? most_with_powers : 49;
    launch.entry = fmt::format("tiletune::pool::{}", entry);
    launch.config = launch.config.with(constants).with(
        {{"unrolls", !is_adaptive && window_loads(p, is_backward) <= most_unrolled},
         {"has_long_sides", is_adaptive && std::ranges::any_of(std::array{2, 3, 4}, is_long)}});
    for (int i = 0; i < p.argument_count() - keyed_count; ++i)
      launch.operands->push_back(Operand::argument(i));
  };
  const Places places{
      .extent = [](const Config&, const Problem& p) { return p.sizes(0); },
      .loads = [=](const Config&, const Problem& p) { return window_loads(p, is_backward); },
      .complete = complete};
  return *new Kernel({.name = std::string(name),
                      .source = "#include <tiletune/pool/regular.cuh>",
                      .options = {"--minimal"},
                      .algorithms = {along_channels(places), along_positions(places)},
                      .borrow = true});
}

/// A pool's checks and its call. `whole` is its input, or the gradient of that, and `pooled` the
/// other.
class Pooling {
 public:
  Pooling(std::string_view name, const PoolWindows& windows, const TensorView& whole,
          const TensorView& pooled)
      : check(name), windows_(windows), sweeps_(sweeps_of(check, windows)) {
    const bool is_backward = name.ends_with("backward");
    const std::string_view input = is_backward ? "grad_input" : "input";
    const std::string_view output = is_backward ? "grad_output" : "output";
    name == "max_pool" ? check.is_computable(input, whole.dtype()) : check.is_float(input, whole);
    check_pair(check, windows.dims, input, whole, output, pooled);
    if (!windows.is_adaptive)
      check.has_sizes(output, pooled, sizes_of_output(check, whole, windows));
    is_backward ? check.is_apart(input, whole, {{output, pooled}})
                : check.is_apart(output, pooled, {{input, whole}});
    if (!name.starts_with("max") &&
        std::ranges::any_of(sweeps_, [](const Sweep& one) { return one.dilation != 1; }))
      check.fail("dilation is {}, and only a max pool may have one", to_string(windows.dilation));
    if (windows.divisor_override == 0) check.fail("divisor_override must not be 0");
  }

  TensorView volumes(const OptionalTensor& tensor) const {
    return tensor ? as_volumes(*tensor, windows_.dims) : lines::absent();
  }
  std::int64_t divisor() const { return windows_.divisor_override.value_or(0); }

  void check_indices(const TensorView& indices, const TensorView& whole,
                     const TensorView& pooled) const {
    const Dims sizes = volumes(whole).sizes();
    const bool is_narrow =
        indices.dtype() == DType::int32 && sizes[2] * sizes[3] * sizes[4] <= INT32_MAX;
    check.is_like("indices", indices, is_narrow ? DType::int32 : DType::int64, pooled.sizes());
  }

  void run(const Kernel& kernel, std::initializer_list<Argument> own, bool has_power,
           Stream stream) const {
    const TensorView& written = own.begin()->tensor;
    if (written.numel() == 0) return;
    if (own.begin()[1].tensor.numel() == 0) return fill(written, 0, stream);
    ArgumentList arguments;
    for (const Argument& argument : own) arguments.add(argument);
    for (const Sweep& sweep : sweeps_) {
      for (const std::int64_t value : {sweep.size, sweep.stride, sweep.padding, sweep.dilation})
        arguments.add(keyed(value));
    }
    for (const int flag : {windows_.dims, int{windows_.is_adaptive},
                           int{windows_.count_include_pad}, int{has_power}})
      arguments.add(keyed(flag));
    kernel.call(stream, arguments.all());
  }

  const Checks check;

 private:
  const PoolWindows& windows_;
  std::array<Sweep, 3> sweeps_;
};

void check_norm_type(const Checks& check, double norm_type) {
  if (norm_type == 0 || !std::isfinite(norm_type))
    check.fail("norm_type is {}, and must be finite and not 0", norm_type);
}

}  // namespace

Dims sizes_of_output(const Checks& check, const TensorView& input, const PoolWindows& windows) {
  const std::array<Sweep, 3> sweeps = sweeps_of(check, windows);
  check_volumes(check, windows.dims, "input", input);
  if (windows.is_adaptive) check.fail("an adaptive pool has whatever sizes its output is given");
  Dims sizes = input.sizes();
  for (int from_end = 1; from_end <= windows.dims; ++from_end) {
    const Sweep& sweep = sweeps.at(3 - from_end);
    std::int64_t& size = sizes[sizes.size() - from_end];
    const std::int64_t room =
        size + 2 * sweep.padding - sweep.span() + (windows.ceil_mode ? sweep.stride - 1 : 0);
    if (room < 0)
      check.fail("input has sizes {}, and is too small for a window that spans {}",
                 to_string(input.sizes()), sweep.span());
    // No window starts in the right padding.
    const std::int64_t last = room / sweep.stride;
    size = windows.ceil_mode && last * sweep.stride >= size + sweep.padding ? last : last + 1;
  }
  return sizes;
}

}  // namespace ops::pool

Dims pooled_sizes(const Dims& input_sizes, const PoolWindows& windows) {
  return ops::pool::sizes_of_output(ops::Checks("pooled_sizes"),
                                    {nullptr, DType::float32, input_sizes}, windows);
}

void max_pool(const TensorView& input, const PoolWindows& windows, const TensorView& output,
              const OptionalTensor& indices, Stream stream) {
  const ops::pool::Pooling pool("max_pool", windows, input, output);
  if (indices) {
    pool.check_indices(*indices, input, output);
    pool.check.is_apart("indices", *indices, {{"input", input}, {"output", output}});
  }
  static const Kernel& kernel = ops::pool::kernel_of("max_pool", "max_pool");
  pool.run(kernel, {out(pool.volumes(output)), in(pool.volumes(input)), out(pool.volumes(indices))},
           false, stream);
}

void max_pool_backward(const TensorView& grad_output, const TensorView& indices,
                       const PoolWindows& windows, const TensorView& grad_input, Stream stream) {
  const ops::pool::Pooling pool("max_pool_backward", windows, grad_input, grad_output);
  pool.check_indices(indices, grad_input, grad_output);
  pool.check.is_apart("grad_input", grad_input, {{"indices", indices}});
  static const Kernel& kernel = ops::pool::kernel_of("max_pool_backward", "max_pool_backward");
  pool.run(
      kernel,
      {out(pool.volumes(grad_input)), in(pool.volumes(grad_output)), in(pool.volumes(indices))},
      false, stream);
}

void avg_pool(const TensorView& input, const PoolWindows& windows, const TensorView& output,
              Stream stream) {
  const ops::pool::Pooling pool("avg_pool", windows, input, output);
  // One thread for a whole plane would be slow.
  const TensorView planes = pool.volumes(output);
  if (windows.kernel_size.empty() && !windows.divisor_override && planes.numel() > 0 &&
      planes.size(2) * planes.size(3) * planes.size(4) == 1)
    return mean(pool.volumes(input), {2, 3, 4}, planes, stream);
  static const Kernel& kernel = ops::pool::kernel_of("avg_pool", "average_pool");
  pool.run(kernel, {out(planes), in(pool.volumes(input)), Scalar(pool.divisor()), Scalar(1)}, false,
           stream);
}

void avg_pool_backward(const TensorView& grad_output, const PoolWindows& windows,
                       const TensorView& grad_input, Stream stream) {
  const ops::pool::Pooling pool("avg_pool_backward", windows, grad_input, grad_output);
  static const Kernel& kernel = ops::pool::kernel_of("avg_pool_backward", "average_pool_backward");
  const Argument none = in(pool.volumes({}));
  pool.run(kernel,
           {out(pool.volumes(grad_input)), in(pool.volumes(grad_output)), none, none,
            Scalar(pool.divisor()), Scalar(1)},
           false, stream);
}

void lp_pool(const TensorView& input, double norm_type, const PoolWindows& windows,
             const TensorView& output, Stream stream) {
  const ops::pool::Pooling pool("lp_pool", windows, input, output);
  ops::pool::check_norm_type(pool.check, norm_type);
  if (windows.kernel_size.empty()) pool.check.fail("kernel_size is empty");
  static const Kernel& kernel = ops::pool::kernel_of("lp_pool", "average_pool");
  pool.run(kernel,
           {out(pool.volumes(output)), in(pool.volumes(input)), Scalar(0), Scalar(norm_type)}, true,
           stream);
}

void lp_pool_backward(const TensorView& grad_output, const TensorView& input,
                      const TensorView& output, double norm_type, const PoolWindows& windows,
                      const TensorView& grad_input, Stream stream) {
  const ops::pool::Pooling pool("lp_pool_backward", windows, grad_input, grad_output);
  ops::pool::check_norm_type(pool.check, norm_type);
  pool.check.matches_input("grad_input", grad_input, input);
  pool.check.is_like("output", output, grad_output.dtype(), grad_output.sizes());
  pool.check.is_apart("grad_input", grad_input, {{"input", input}, {"output", output}});
  static const Kernel& kernel = ops::pool::kernel_of("lp_pool_backward", "average_pool_backward");
  pool.run(kernel,
           {out(pool.volumes(grad_input)), in(pool.volumes(grad_output)), in(pool.volumes(input)),
            in(pool.volumes(output)), Scalar(0), Scalar(norm_type)},
           true, stream);
}

}  // namespace tiletune
