#include "ops/elementwise/iteration.h"
#include "ops/reduced_dims.h"
#include "ops/shapes.h"
#include "tiletune/ops.h"

namespace tiletune {
namespace ops {
namespace {

/// Checks a table of angles against the heads, and returns how many elements of each are turned.
std::int64_t turned_count(const Checks& check, const TensorView& x, const TensorView& table) {
  check.is_float("x", x);
  check.is_float("cos or sin", table);
  const std::int64_t count = table.rank() == 0 ? -1 : table.size(-1);
  if (x.rank() == 0 || count < 0 || count % 2 != 0 || count > x.size(-1) ||
      !broadcasts_to(table.sizes(), with(x.sizes(), x.rank() - 1, count))) {
    check.fail(
        "x has sizes {}, and cos or sin {}; they need an even last size that is at most x's, and "
        "must broadcast to its other sizes",
        to_string(x.sizes()), to_string(table.sizes()));
  }
  return count;
}

/// The first or the second member of each pair, among a tensor's first `count` columns.
TensorView members(const TensorView& tensor, std::int64_t count, bool interleaved, int which) {
  const int last = tensor.rank() - 1;
  if (!interleaved) return narrowed(tensor, last, which * count / 2, count / 2);
  const TensorView from = narrowed(tensor, last, which, count / 2);
  return from.as_strided(from.sizes(), with(from.strides(), last, 2 * from.stride(last)));
}

/// An argument with as few dimensions as its strides allow. If it `has_halves`, those come first.
Operand merged(const Problem& p, int argument, bool has_halves) {
  const std::int64_t length = p.size(argument, -1) / (has_halves ? 2 : 1);
  const auto [sizes, strides] =
      with_fewest_dims(with(p.sizes(argument), p.rank(argument) - 1, length), p.strides(argument));
  const Operand operand = Operand::argument(argument);
  if (!has_halves) return operand.as_strided(sizes, strides);
  return operand.as_strided(inserted(sizes, 0, 2),
                            inserted(strides, 0, length * p.stride(argument, -1)));
}

/// It takes the output, the input, the cosines and the sines, all of one shape.
KernelSpec turning_spec(bool has_halves, bool is_backward) {
  const auto plan = [=](const Config& c, const Problem& p) {
    std::vector<Operand> operands;
    for (const int tensor : {0, 1, 2, 3}) operands.push_back(merged(p, tensor, has_halves));
    const std::int64_t tile = c["threads"] * c["vec"] * c["vectors"] * (has_halves ? 2 : 1);
    return Plan{
        .launches = {
            {.entry = has_halves ? "rotary::turn_halves" : "rotary::turn_neighbours",
             .config = c.with({{"is_backward", is_backward}, {"unmasked", p.numel(0) % tile == 0}}),
             .grid = ceil_div(p.numel(0), tile),
             .operands = std::move(operands)}}};
  };
  const Algorithm flat{
      .name = "flat",
      .space = {{"threads", {128, 256, 512}, 256}, {"vec", {2, 4, 8}, 8}, {"vectors", {1, 2}}},
      .valid = [](const Config& c,
                  const Problem& p) { return c["vec"] * size_of(p.dtype(0)) <= 16; },
      .plan = plan};
  return {.name = std::string(is_backward ? "rotary_backward" : "rotary") +
                  (has_halves ? "" : "_interleaved"),
          .source = "#include <tiletune/rotary.cuh>\nusing namespace tiletune;",
          .options = {"--minimal"},
          .algorithms = {flat},
          .borrow = true};
}

template <bool HasHalves, bool IsBackward>
const Kernel& turning_kernel() {
  static const Kernel& kernel = *new Kernel(turning_spec(HasHalves, IsBackward));
  return kernel;
}

template <bool IsBackward>
void turn_pairs(const TensorView& x, const TensorView& cos, const TensorView& sin, bool interleaved,
                const TensorView& output, Stream stream) {
  constexpr Checks check(IsBackward ? "rotary_backward" : "rotary");
  const std::int64_t count = turned_count(check, x, cos);
  check.has_sizes("sin", sin, cos.sizes());
  check.is_float("sin", sin);
  check.is_float("output", output);
  check.is_mapped_from("output", output, {{"x", x}});
  check.is_apart("output", output, {{"cos", cos}, {"sin", sin}});

  const int last = x.rank() - 1;
  if (const std::int64_t rest = x.size(last) - count; rest > 0 && output.data() != x.data())
    copy(narrowed(x, last, count, rest), narrowed(output, last, count, rest), stream);
  if (x.numel() == 0 || count == 0) return;
  const TensorView y = narrowed(output, last, 0, count);
  (interleaved ? turning_kernel<false, IsBackward>() : turning_kernel<true, IsBackward>())(
      stream, out(y), in(narrowed(x, last, 0, count)), in(broadcast_to(cos, y.sizes())),
      in(broadcast_to(sin, y.sizes())));
}

/// It has x's type, and its dimensions in x's order if a head's elements are adjacent.
TensorView like_heads(const TensorView& x) {
  if (x.rank() == 0 || x.stride(-1) != 1) return result_like(x);
  return {nullptr, x.dtype(), x.sizes(), result_strides(x.sizes(), std::array{Value(x)})};
}

const Registration rotary_records[] = {
    Record{.name = "rotary",
           .signature = "(Tensor x, Tensor cos, Tensor sin, bool interleaved=False) -> output",
           .results = [](const Call& c) { return Results{like_heads(c["x"])}; },
           .launch =
               [](const Call& c) {
                 rotary(c["x"], c["cos"], c["sin"], c.get<bool>("interleaved"), c["output"],
                        c.stream);
               },
           .backward = "rotary_backward rotary_angles_backward",
           .has_own_function = true},
    Record{.name = "rotary_backward",
           .signature = "(Tensor grad_output, Tensor cos, Tensor sin, bool interleaved) -> grad_x",
           .results = [](const Call& c) { return Results{like_heads(c["grad_output"])}; },
           .launch =
               [](const Call& c) {
                 rotary_backward(c["grad_output"], c["cos"], c["sin"], c.get<bool>("interleaved"),
                                 c["grad_x"], c.stream);
               }},
    Record{.name = "rotary_angles_backward",
           .signature = "(Tensor grad_output, Tensor x, bool interleaved, int[] cos_shape, "
                        "DType cos_dtype, DType sin_dtype) -> grad_cos?, grad_sin?",
           .results = [](const Call& c) -> Results {
             return {result(c.get<DType>("cos_dtype"), c.list("cos_shape")),
                     result(c.get<DType>("sin_dtype"), c.list("cos_shape"))};
           },
           .launch =
               [](const Call& c) {
                 rotary_angles_backward(c["grad_output"], c["x"], c.get<bool>("interleaved"),
                                        c.optional("grad_cos"), c.optional("grad_sin"), c.stream);
               }},
};

}  // namespace
}  // namespace ops

void rotary(const TensorView& x, const TensorView& cos, const TensorView& sin, bool interleaved,
            const TensorView& output, Stream stream) {
  ops::turn_pairs<false>(x, cos, sin, interleaved, output, stream);
}

void rotary_backward(const TensorView& grad_output, const TensorView& cos, const TensorView& sin,
                     bool interleaved, const TensorView& grad_x, Stream stream) {
  ops::turn_pairs<true>(grad_output, cos, sin, interleaved, grad_x, stream);
}

void rotary_angles_backward(const TensorView& grad_output, const TensorView& x, bool interleaved,
                            const OptionalTensor& grad_cos, const OptionalTensor& grad_sin,
                            Stream stream) {
  constexpr ops::Checks check("rotary_angles_backward");
  check.has_sizes("grad_output", grad_output, x.sizes());
  for (const bool is_sine : {false, true}) {
    const OptionalTensor& gradient = is_sine ? grad_sin : grad_cos;
    if (!gradient) continue;
    const std::int64_t count = ops::turned_count(check, x, *gradient);
    const Tensor terms(ops::with(x.sizes(), x.rank() - 1, count),
                       std::max(x.dtype(), DType::float32), x.device(), stream);
    for (const int which : {0, 1}) {
      const TensorView grad = ops::members(grad_output, count, interleaved, which);
      const TensorView factor = ops::members(x, count, interleaved, is_sine ? 1 - which : which);
      assign(ops::members(terms, count, interleaved, which),
             grad * factor * (is_sine && which == 0 ? -1 : 1), stream);
    }
    ops::sum_to_size(terms, *gradient, stream);
  }
}

}  // namespace tiletune
