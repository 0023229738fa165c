#include <cmath>

#include "ops/elementwise/iteration.h"
#include "ops/fill.h"
#include "ops/indexing/indexing.h"
#include "ops/indexing/rules.h"
#include "ops/record/record.h"
#include "tiletune/ops.h"

namespace tiletune {
namespace ops::indexing {
namespace {

/// As `Config::combines` in kernel_templates/scatter_reduce.cuh.
enum Combination : std::uint8_t { replacing, multiplying, taking_maximum, taking_minimum };

KernelSpec combining_spec() {
  const auto plan = [](const Config& c, const Problem& p) {
    const int dim = dim_of(p);
    return Plan{.launches = {{.entry = "tiletune::indexing::scatter_combine",
                              .config = c.with({{"combines", p.value(indexed_dim + 1)}}),
                              .grid = ceil_div(p.numel(index), flat_tile(c)),
                              .operands = {{Operand::argument(index), Operand::argument(values),
                                            origins(Operand::argument(table), p.strides(table), p),
                                            Operand::literal(p.size(table, dim)),
                                            Operand::literal(p.stride(table, dim))}}}}};
  };
  return {
      .name = "scatter_reduce",
      .source = "#include <tiletune/scatter_reduce.cuh>",
      .options = {"--minimal"},
      .algorithms = {{.space = {{"threads", {128, 256}, 256}, {"vec", {1, 2, 4}}, {"vectors", {1}}},
                      .plan = plan}},
      .borrow = true};
}

/// What changes nothing, among totals of this type.
Scalar identity_of(ScatterReduction how, DType dtype) {
  using enum ScatterReduction;
  if (how != amax && how != amin) return how == prod ? 1 : 0;
  if (is_floating(dtype)) return how == amax ? -INFINITY : INFINITY;
  const bool is_signed = dtype == DType::int32 || dtype == DType::int64;
  const std::uint64_t highest = UINT64_MAX >> (64 - 8 * size_of(dtype) + (is_signed ? 1 : 0));
  return how == amin ? highest : is_signed ? ~highest : 0;
}

/// What the steps of a call share. Its tensors have at least one dimension.
class Scattering {
 public:
  Scattering(const Checks& check, const TensorView& input, int dim, const TensorView& chooser,
             const TensorView& src, Stream stream)
      : dim_(check_scatter(check, input, dim, chooser, src)),
        index_(at_least_1d(chooser)),
        sizes_(at_least_1d(input).sizes()),
        stream_(stream) {}

  Tensor like_table(DType dtype) const { return Tensor(sizes_, dtype, index_.device(), stream_); }
  Tensor like_index(DType dtype) const {
    return Tensor(index_.sizes(), dtype, index_.device(), stream_);
  }
  /// The part of a source that the index reads.
  TensorView read_part(const TensorView& src) const { return corner(src, index_.sizes()); }

  void combine(const TensorView& totals, const TensorView& src, Combination how) const {
    static const Kernel& kernel = *new Kernel(combining_spec());
    std::array views{src, index_, reachable(totals, dim_, index_)};
    const int dim = merge_around(views, dim_);
    kernel(stream_, inout(views[2]), in(views[1]), in(views[0]), keyed(dim), keyed(how));
  }

  /// Sets each element that the index chooses.
  void set(const TensorView& totals, Scalar value) const {
    const Tensor one({}, totals.dtype(), index_.device(), stream_);
    fill(one, value, stream_);
    combine(totals, broadcast_to(one, index_.sizes()), replacing);
  }

  /// For each element of the table, the sum of the flags that go to it.
  Tensor count(const TensorView& flags) const {
    Tensor counts = like_table(flags.dtype());
    gather_backward(broadcast_to(flags, index_.sizes()), dim_, index_, counts, stream_);
    return counts;
  }
  Tensor count_all() const {
    const Tensor one({}, DType::int32, index_.device(), stream_);
    fill(one, 1, stream_);
    return count(one);
  }

  Tensor gathered(const TensorView& from) const {
    Tensor picked = like_index(from.dtype());
    gather(from, dim_, index_, picked, stream_);
    return picked;
  }

  /// The totals, in a type that is wide enough to accumulate in.
  Tensor reduce(const TensorView& input, const TensorView& src, ScatterReduction how,
                bool include_self) const {
    using enum ScatterReduction;
    const DType own = input.dtype();
    Tensor totals = like_table(size_of(own) >= 4  ? own
                               : is_floating(own) ? DType::float32
                                                  : DType::int32);
    copy(input, totals, stream_);
    if (!include_self) set(totals, identity_of(how, totals.dtype()));
    if (how != sum && how != mean) {
      combine(totals, src,
              how == prod   ? multiplying
              : how == amax ? taking_maximum
                            : taking_minimum);
      return totals;
    }
    std::optional<Tensor> wide;
    if (totals.dtype() != own) copy(src, wide.emplace(like_index(totals.dtype())), stream_);
    scatter_add_(totals, dim_, index_, wide ? TensorView(*wide) : src, stream_);
    if (how == mean) {
      const Tensor counts = count_all();
      const auto divisor = maximum(counts + int{include_self}, 1);
      is_floating(own) ? assign(totals, totals / divisor, stream_)
                       : assign(totals, div_floor(totals, divisor), stream_);
    }
    return totals;
  }

 private:
  int dim_;
  TensorView index_;
  Dims sizes_;
  Stream stream_;
};

/// The gradients of a product. Where a factor is 0, the result cannot be divided by it, and the
/// product of the others is computed instead.
void differentiate_product(const Scattering& call, const TensorView& grad, const TensorView& input,
                           const TensorView& src, bool include_self, const TensorView& grad_input,
                           const TensorView& grad_src, Stream stream) {
  const Tensor nonzero_input = call.like_table(input.dtype());
  assign(nonzero_input, where(eq(input, 0), 1, input), stream);
  const Tensor with_nonzero_input =
      call.reduce(nonzero_input, src, ScatterReduction::prod, include_self);
  assign(grad_input, grad * with_nonzero_input / nonzero_input, stream);

  const Tensor is_zero = call.like_index(DType::int32);
  const Tensor nonzero_src = call.like_index(src.dtype());
  assign(is_zero, eq(src, 0), stream);
  assign(nonzero_src, where(eq(src, 0), 1, src), stream);
  const Tensor shares = call.reduce(input, nonzero_src, ScatterReduction::prod, include_self);
  assign(shares, grad * shares, stream);
  const Tensor zeros = call.gathered(call.count(is_zero));
  const Tensor share = call.gathered(shares);
  assign(grad_src, where(eq(zeros, is_zero), share / nonzero_src, 0), stream);
}

/// Those that tie share the gradient.
void differentiate_extreme(const Scattering& call, const TensorView& grad, const TensorView& input,
                           const TensorView& src, const TensorView& output,
                           const TensorView& grad_input, const TensorView& grad_src,
                           Stream stream) {
  const Tensor extremes = call.gathered(output);
  const Tensor wins = call.like_index(DType::int32);
  assign(wins, eq(src, extremes), stream);
  const Tensor winners = call.count(wins);
  const Tensor shares = call.like_table(std::max(grad.dtype(), DType::float32));
  assign(shares, grad / (winners + eq(input, output)), stream);
  assign(grad_input, eq(input, output) * shares, stream);
  const Tensor share = call.gathered(shares);
  assign(grad_src, wins * share, stream);
}

const Registration scatter_reduce_record({
    .name = "scatter_reduce",
    .signature =
        "(Tensor input, Dim dim, Tensor index, Tensor src, sum|prod|mean|amax|amin reduce, *, "
        "bool include_self=True) -> output",
    .remark = "16-bit floats accumulate in float32.",
    .results = [](const Call& c) { return Results{result_like(c["input"])}; },
    .launch =
        [](const Call& c) {
          scatter_reduce(c["input"], c.dim(), c["index"], c["src"],
                         c.get<ScatterReduction>("reduce"), c.get<bool>("include_self"),
                         c["output"], c.stream);
        },
    .backward = "scatter_reduce_backward",
    .serves = "scatter_reduce.two(input, dim, index, src, reduce, include_self)",
});

const Registration scatter_reduce_backward_record({
    .name = "scatter_reduce_backward",
    .signature = "(Tensor grad_output, Tensor input, Dim dim, Tensor index, Tensor src, "
                 "sum|prod|mean|amax|amin reduce, bool include_self, Tensor output) "
                 "-> grad_input?, grad_src?",
    .results =
        [](const Call& c) { return Results{result_like(c["input"]), result_like(c["src"])}; },
    .launch =
        [](const Call& c) {
          scatter_reduce_backward(c["grad_output"], c["input"], c.dim(), c["index"], c["src"],
                                  c.get<ScatterReduction>("reduce"), c.get<bool>("include_self"),
                                  c["output"], c.optional("grad_input"), c.optional("grad_src"),
                                  c.stream);
        },
});

}  // namespace
}  // namespace ops::indexing

using ops::at_least_1d;

void scatter_reduce(const TensorView& input, int dim, const TensorView& index,
                    const TensorView& src, ScatterReduction reduce, bool include_self,
                    const TensorView& output, Stream stream) {
  constexpr ops::Checks check("scatter_reduce");
  const ops::indexing::Scattering call(check, input, dim, index, src, stream);
  check.matches_input("output", output, input);
  if (index.numel() == 0) return copy(input, output, stream);
  if (reduce == ScatterReduction::sum && include_self)
    return scatter_add(input, dim, index, src, output, stream);
  copy(call.reduce(input, call.read_part(src), reduce, include_self), at_least_1d(output), stream);
}

void scatter_reduce_backward(const TensorView& grad_output, const TensorView& input, int dim,
                             const TensorView& index, const TensorView& src,
                             ScatterReduction reduce, bool include_self, const TensorView& output,
                             const OptionalTensor& grad_input, const OptionalTensor& grad_src,
                             Stream stream) {
  constexpr ops::Checks check("scatter_reduce_backward");
  const ops::indexing::Scattering call(check, input, dim, index, src, stream);
  check.is_float("input", input);
  check.matches_input("grad_output", grad_output, input);
  check.matches_input("output", output, input);
  if (grad_input) check.matches_input("grad_input", *grad_input, input);
  if (grad_src) check.is_like("grad_src", *grad_src, src.dtype(), src.sizes());
  if (grad_src && index.numel() < src.numel()) ops::fill(*grad_src, 0, stream);
  if (index.numel() == 0) return grad_input ? copy(grad_output, *grad_input, stream) : void();

  std::optional<Tensor> unwanted_input;
  std::optional<Tensor> unwanted_src;
  const TensorView of_input = grad_input ? at_least_1d(*grad_input)
                                         : unwanted_input.emplace(call.like_table(input.dtype()));
  const TensorView of_src =
      grad_src ? call.read_part(*grad_src) : unwanted_src.emplace(call.like_index(src.dtype()));
  const TensorView grad = at_least_1d(grad_output);
  if (reduce == ScatterReduction::prod) {
    differentiate_product(call, grad, at_least_1d(input), call.read_part(src), include_self,
                          of_input, of_src, stream);
  } else if (reduce == ScatterReduction::amax || reduce == ScatterReduction::amin) {
    differentiate_extreme(call, grad, at_least_1d(input), call.read_part(src), at_least_1d(output),
                          of_input, of_src, stream);
  } else {
    if (reduce == ScatterReduction::mean) {
      const Tensor counts = call.count_all();
      assign(of_input, grad / maximum(counts + int{include_self}, 1), stream);
    } else {
      copy(grad, of_input, stream);
    }
    gather(of_input, dim, at_least_1d(index), of_src, stream);
  }
  if (grad_input && !include_self) call.set(of_input, 0);
}

}  // namespace tiletune
