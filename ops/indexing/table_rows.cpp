// index_select, index_add and embedding: gathers and scatters whose index chooses whole slices.

#include "ops/fill.h"
#include "ops/record/record.h"
#include "ops/staging.h"
#include "tiletune/ops.h"

namespace tiletune {
namespace ops {
namespace {

/// The sizes of the slices that `index` chooses from a table, side by side.
Dims slice_sizes(const Checks& check, const TensorView& table, int dim, const TensorView& index) {
  dim = check.dimension(dim, table);
  if (index.rank() > 1 || (table.rank() == 0 && index.numel() != 1))
    check.fail("index has sizes {}, and must be a vector", to_string(index.sizes()));
  if (index.dtype() != DType::int64 && index.dtype() != DType::int32)
    check.fail("index is {}, and must be int64 or int32", name_of(index.dtype()));
  return table.rank() == 0 ? Dims{} : with(table.sizes(), dim, index.numel());
}

/// Checks `slices`, and returns the index repeated along all their dimensions but `dim`.
TensorView index_of_slices(const Checks& check, const TensorView& table, int dim,
                           const TensorView& index, std::string_view name,
                           const TensorView& slices) {
  const Dims sizes = slice_sizes(check, table, dim, index);
  check.is_like(name, sizes.empty() ? slices : at_least_1d(slices), table.dtype(), sizes);
  if (sizes.empty()) return index.as_strided({}, {});
  const Dims zeros = std::vector<std::int64_t>(sizes.size());
  return index.as_strided(sizes,
                          with(zeros, check.dimension(dim, table), at_least_1d(index).stride(0)));
}

Dims embedded_sizes(const Checks& check, const TensorView& index, const TensorView& weight) {
  if (weight.rank() != 2)
    check.fail("weight has sizes {}, and must be a matrix", to_string(weight.sizes()));
  return inserted(index.sizes(), index.rank(), weight.size(1));
}

std::int64_t padding_row(const Checks& check, std::int64_t given, const TensorView& weight) {
  const std::int64_t rows = weight.size(0);
  if (given < -rows || given >= rows)
    check.fail("padding_idx is {}, and weight has {} rows", given, rows);
  return given < 0 ? given + rows : given;
}

std::optional<std::int64_t> padding_of(const Call& c) {
  return c.has("padding_idx") ? std::optional(c.get<std::int64_t>("padding_idx")) : std::nullopt;
}

// `dim` is no `Dim` in these, since the index has other dimensions than the table.

const Registration index_select_record({
    .name = "index_select",
    .signature = "(Tensor input, int dim, Tensor index, *, out) -> output",
    .results = [](const Call& c) -> Results {
      return {result(c["input"].dtype(), slice_sizes(c.check(), c["input"], c.dim(), c["index"]))};
    },
    .launch =
        [](const Call& c) { index_select(c["input"], c.dim(), c["index"], c["output"], c.stream); },
    .backward = "index_select_backward",
    .serves = "index_select(input, dim, index)",
});

const Registration index_select_backward_record({
    .name = "index_select_backward",
    .signature =
        "(Tensor grad_output, int dim, Tensor index, int[] input_shape, DType input_dtype) "
        "-> grad_input",
    .results = gradient_of_input,
    .launch =
        [](const Call& c) {
          index_select_backward(c["grad_output"], c.dim(), c["index"], c["grad_input"], c.stream);
        },
});

/// `alpha` as a number of the tensor's category, as PyTorch converts it.
Scalar alpha_for(const Call& c, const TensorView& tensor) {
  const auto alpha = c.get<double>("alpha");
  return is_floating(tensor.dtype())        ? Scalar(alpha)
         : tensor.dtype() == DType::boolean ? Scalar(alpha != 0)
                                            : Scalar(static_cast<std::int64_t>(alpha));
}

// The gradient of `input` is the output's own, so python/tiletune/_torch/gradients.py has that.
const Registration index_add_record({
    .name = "index_add",
    .signature =
        "(Tensor input, int dim, Tensor index, Tensor source, *, float alpha=1, out) -> output",
    .remark = "16-bit floats accumulate in float32.",
    .results = [](const Call& c) { return Results{result_like(c["input"])}; },
    .launch =
        [](const Call& c) {
          index_add(c["input"], c.dim(), c["index"], c["source"], alpha_for(c, c["input"]),
                    c["output"], c.stream);
        },
    .backward = "index_add_backward",
    .serves = "index_add(input, dim, index, source, alpha)",
});

const Registration index_add_backward_record({
    .name = "index_add_backward",
    .signature = "(Tensor grad_output, int dim, Tensor index, int[] source_shape, float alpha) "
                 "-> grad_source",
    .results =
        [](const Call& c) {
          return Results{result(c["grad_output"].dtype(), c.list("source_shape"))};
        },
    .launch =
        [](const Call& c) {
          const TensorView& gradient = c["grad_source"];
          index_select(c["grad_output"], c.dim(), c["index"], gradient, c.stream);
          if (c.get<double>("alpha") != 1)
            mul(gradient, alpha_for(c, gradient), gradient, c.stream);
        },
});

const Registration embedding_record({
    .name = "embedding",
    .signature = "(Tensor input, Tensor weight, int? padding_idx=None, float? max_norm=None, "
                 "float norm_type=2.0, bool scale_grad_by_freq=False, bool sparse=False) -> output",
    .remark = "It takes neither `max_norm` nor `sparse`.",
    .results = [](const Call& c) -> Results {
      if (c.has("max_norm"))
        c.check().fail("max_norm is not supported; renormalise the weight first");
      if (c.get<bool>("sparse")) c.check().fail("sparse gradients are not supported");
      return {result(c["weight"].dtype(), embedded_sizes(c.check(), c["input"], c["weight"]))};
    },
    .launch =
        [](const Call& c) {
          if (const auto padding = padding_of(c)) padding_row(c.check(), *padding, c["weight"]);
          embedding(c["input"], c["weight"], c["output"], c.stream);
        },
    .backward = "embedding_backward",
});

const Registration embedding_backward_record({
    .name = "embedding_backward",
    .signature = "(Tensor grad_output, Tensor input, int? padding_idx, bool scale_grad_by_freq, "
                 "int[] weight_shape) -> grad_weight",
    .results =
        [](const Call& c) {
          return Results{result(c["grad_output"].dtype(), c.list("weight_shape"))};
        },
    .launch =
        [](const Call& c) {
          embedding_backward(c["grad_output"], c["input"], padding_of(c),
                             c.get<bool>("scale_grad_by_freq"), c["grad_weight"], c.stream);
        },
});

// PyTorch's forward pass is an index_select. In its backward kernel, a padding_idx of -1 means
// none.
const Registration dense_embedding_backward_record({
    .name = "embedding_backward",
    .signature = "(Tensor grad_output, Tensor input, int padding_idx, bool scale_grad_by_freq) "
                 "-> grad_weight",
    .launch =
        [](const Call& c) {
          embedding_backward(c["grad_output"], c["input"],
                             padding_of(c) < 0 ? std::nullopt : padding_of(c),
                             c.get<bool>("scale_grad_by_freq"), c["grad_weight"], c.stream);
        },
    .serves = "embedding_dense_backward(grad_output, input, _, padding_idx, scale_grad_by_freq)",
});

}  // namespace
}  // namespace ops

void index_select(const TensorView& input, int dim, const TensorView& index,
                  const TensorView& output, Stream stream) {
  const TensorView chosen =
      ops::index_of_slices(ops::Checks("index_select"), input, dim, index, "output", output);
  gather(input, dim, chosen, chosen.rank() == 0 ? output : ops::at_least_1d(output), stream);
}

void index_select_backward(const TensorView& grad_output, int dim, const TensorView& index,
                           const TensorView& grad_input, Stream stream) {
  constexpr ops::Checks check("index_select_backward");
  const TensorView chosen =
      ops::index_of_slices(check, grad_input, dim, index, "grad_output", grad_output);
  gather_backward(grad_output, dim, chosen, grad_input, stream);
}

void index_add(const TensorView& input, int dim, const TensorView& index, const TensorView& source,
               Scalar alpha, const TensorView& output, Stream stream) {
  const TensorView chosen =
      ops::index_of_slices(ops::Checks("index_add"), input, dim, index, "source", source);
  if (alpha.as<double>() == 1) return scatter_add(input, dim, chosen, source, output, stream);
  const Tensor scaled(source.sizes(), source.dtype(), source.device(), stream);
  mul(source, alpha, scaled, stream);
  scatter_add(input, dim, chosen, scaled, output, stream);
}

void embedding(const TensorView& index, const TensorView& weight, const TensorView& output,
               Stream stream) {
  constexpr ops::Checks check("embedding");
  check.is_like("output", output, weight.dtype(), ops::embedded_sizes(check, index, weight));
  const auto rows = ops::Staged::output(output, {index.numel(), weight.size(1)}, stream);
  const auto flat = ops::Staged::input(index, {index.numel()}, stream);
  gather(weight, 0, ops::index_of_slices(check, weight, 0, flat, "output", rows), rows, stream);
  rows.finish();
}

void embedding_backward(const TensorView& grad_output, const TensorView& index,
                        std::optional<std::int64_t> padding_idx, bool scale_grad_by_freq,
                        const TensorView& grad_weight, Stream stream) {
  constexpr ops::Checks check("embedding_backward");
  check.is_float("grad_weight", grad_weight);
  check.has_sizes("grad_output", grad_output, ops::embedded_sizes(check, index, grad_weight));
  const std::int64_t padding =
      padding_idx ? ops::padding_row(check, *padding_idx, grad_weight) : -1;
  const auto flat = ops::Staged::input(index, {index.numel()}, stream);
  index_select_backward(
      ops::Staged::input(grad_output, {index.numel(), grad_weight.size(1)}, stream), 0, flat,
      grad_weight, stream);
  if (scale_grad_by_freq) {
    const Tensor one({}, DType::int32, index.device(), stream);
    const Tensor counts({grad_weight.size(0)}, DType::int32, index.device(), stream);
    ops::fill(one, 1, stream);
    gather_backward(one.as_strided(flat.sizes(), {0}), 0, flat, counts, stream);
    const TensorView column = ops::unsqueezed(counts, 1);
    assign(grad_weight, cast<DType::float64>(grad_weight) / maximum(column, 1), stream);
  }
  if (padding >= 0) ops::fill(ops::selected(grad_weight, padding), 0, stream);
}

}  // namespace tiletune
