// cat and stack, as copies into parts of the output.

#include "ops/elementwise/typing.h"
#include "ops/record/record.h"
#include "ops/shapes.h"
#include "tiletune/ops.h"

namespace tiletune {
namespace ops {
namespace {

/// Inputs of equal sizes are copied in one launch, up to this many.
constexpr int most_copied_together = 4;

const detail::Fused& copier_of(std::size_t count) {
  static const auto& copiers = *[] {
    auto* const made = new std::vector<detail::Fused>;
    for (Graph graph; graph.input_count < most_copied_together;) {
      graph.outputs.push_back(graph.input_count++);
      made->emplace_back("cat", graph);
    }
    return made;
  }();
  return copiers[count - 1];
}

/// PyTorch lets an empty vector go with tensors of any sizes.
bool is_skipped(const TensorView& input) { return input.sizes() == Dims{0}; }

struct Joining {
  Joining(std::string_view name, std::span<const TensorView> given, int along) : check(name) {
    if (given.empty()) check.fail("it needs at least one tensor");
    const bool stacks = name == "stack";
    const auto model = std::ranges::find_if_not(given, is_skipped);
    const TensorView& first = stacks || model == given.end() ? given[0] : *model;
    if (first.rank() == 0 && !stacks) check.fail("a 0-dim tensor cannot be joined; use stack");
    dim =
        !stacks && is_skipped(first) ? 0 : check.dimension(along, first.rank() + (stacks ? 1 : 0));
    sizes = stacks ? inserted(first.sizes(), dim, 0) : with(first.sizes(), dim, 0);
    dtype = first.dtype();
    for (const TensorView& one : given) {
      dtype = promote(check, dtype, one.dtype());
      if (!stacks && is_skipped(one)) continue;
      if (one.rank() != first.rank() ||
          one.sizes() != (stacks ? first.sizes() : with(first.sizes(), dim, one.size(dim)))) {
        check.fail("tensors of sizes {} and {} cannot be joined along dim {}",
                   to_string(first.sizes()), to_string(one.sizes()), dim);
      }
      sizes[dim] += inputs.emplace_back(stacks ? unsqueezed(one, dim) : one).size(dim);
    }
  }

  /// It is channels-last if all the inputs are.
  TensorView described() const {
    const auto has_channels_last = [](const TensorView& x) {
      return x.rank() >= 4 && x.rank() <= 5 && x.stride(1) == 1 && x.stride(-1) == x.size(1) &&
             !x.is_contiguous();
    };
    if (check.op() == "stack" || inputs.empty() || !std::ranges::all_of(inputs, has_channels_last))
      return result(dtype, sizes);
    const int last = sizes.size() - 1;
    const Dims strides = contiguous_strides(inserted(without(sizes, 1), last, sizes[1]));
    return {nullptr, dtype, sizes, inserted(without(strides, last), 1, 1)};
  }

  void run(const TensorView& output, Stream stream) const {
    check.has_sizes("output", output, sizes);
    for (const TensorView& input : inputs) check.is_apart("output", output, {{"an input", input}});
    std::int64_t start = 0;
    for (std::size_t first = 0, count = 0; first < inputs.size();
         first += std::exchange(count, 0)) {
      std::array<Value, most_copied_together> sources;
      std::array<TensorView, most_copied_together> parts;
      const std::int64_t length = inputs[first].size(dim);
      for (; count < parts.size() && first + count < inputs.size() &&
             inputs[first + count].size(dim) == length;
           ++count) {
        sources[count] = inputs[first + count];
        parts[count] = narrowed(output, dim, std::exchange(start, start + length), length);
      }
      copier_of(count)(std::span(sources).first(count), std::span(parts).first(count), stream);
    }
  }

  Checks check;
  /// With the output's rank.
  std::vector<TensorView> inputs;
  int dim;
  Dims sizes;
  DType dtype;
};

// A signature has no lists of tensors, so the records take 16, and Python joins more in steps.
constexpr int most_joined = 16;

Joining joining_of(const Call& c) {
  std::vector<TensorView> inputs;
  for (int slot = 0; slot < most_joined && c.slots[slot].is_present; ++slot)
    inputs.push_back(*c.slots[slot].tensor);
  return {c.op.name, inputs, c.dim()};
}

// The gradients are views of the output's, so python/tiletune/_torch/gradients.py has them.
template <bool Stacks>
constexpr Record joining_record{
    .name = Stacks ? "stack" : "cat",
    .signature =
        "(Tensor x0, Tensor? x1=None, Tensor? x2=None, Tensor? x3=None, Tensor? x4=None, "
        "Tensor? x5=None, Tensor? x6=None, Tensor? x7=None, Tensor? x8=None, Tensor? x9=None, "
        "Tensor? x10=None, Tensor? x11=None, Tensor? x12=None, Tensor? x13=None, Tensor? x14=None, "
        "Tensor? x15=None, int dim=0, *, out) -> output",
    .results = [](const Call& c) { return Results{joining_of(c).described()}; },
    .launch = [](const Call& c) { joining_of(c).run(c["output"], c.stream); },
    .has_own_function = true,
    .serves = Stacks ? "" : "cat(*, dim)",
    .gains = Gains::if_irregular};

const Registration joining_records[] = {joining_record<false>, joining_record<true>};

}  // namespace
}  // namespace ops

void cat(std::span<const TensorView> inputs, int dim, const TensorView& output, Stream stream) {
  ops::Joining("cat", inputs, dim).run(output, stream);
}

void stack(std::span<const TensorView> inputs, int dim, const TensorView& output, Stream stream) {
  ops::Joining("stack", inputs, dim).run(output, stream);
}

}  // namespace tiletune
