#include "cli/operators.h"

#include <fmt/format.h>

#include <climits>
#include <numeric>

#include "cli/reader.h"
#include "tiletune/ops.h"

namespace tiletune::cli {
namespace {

using Inputs = std::span<const TensorView>;

Invocation bind_graph(const std::string& name, const Graph& graph,
                      const std::vector<Scalar>& numbers) {
  return [fused = Fused(name, graph), numbers](Inputs tensors) {
    std::vector<Value> inputs(tensors.begin(), tensors.end());
    inputs.insert(inputs.end(), numbers.begin(), numbers.end());
    const Fused::Results results = fused.results(inputs);
    const Tensor memory(results.sizes, results.dtypes[0]);
    fused(inputs, std::array{memory.as_strided(results.sizes, results.strides)});
  };
}

/// PyTorch's arguments choose among our operators, and its numbers follow the tensors.
Invocation bind_elementwise(std::string op, Reader& reader) {
#define TILETUNE_ARITY(name, count, typing) {#name, count},
  static const std::map<std::string, int> arities{TILETUNE_ELEMENTWISE_OPERATORS(TILETUNE_ARITY)};
  if (!arities.contains(op)) throw Error(fmt::format("there is no operator \"{}\"", op));

  std::vector<Scalar> numbers;
  const auto take = [&](const std::string& name) {
    const std::optional<Scalar> number = reader.number(name);
    if (number) numbers.push_back(*number);
    return number.has_value();
  };
  take(op == "pow" ? "exponent" : "other");
  if ((op == "add" || op == "sub") && take("alpha")) op += "_scaled";
  if (op == "gelu" && reader.choice("approximate", {"none", "tanh"}) == "tanh") op += "_tanh";
  if (op == "div") {
    const std::string mode = reader.choice("rounding_mode", {"none", "trunc", "floor"});
    const bool fast = reader.choice("precision", {"high", "fast"}) == "fast";
    op += mode != "none" ? "_" + mode : fast ? "_fast" : "";
  }
  if (op == "clamp") {
    const bool low = take("min");
    if (low != take("max")) op += low ? "_min" : "_max";
  }

  const int count = arities.at(op);
  reader.finish(count, numbers.size());
  std::vector<int> operands(count);
  std::iota(operands.begin(), operands.end(), 0);
  return bind_graph(op, {count, {{op, operands}}, {count}}, numbers);
}

Tensor like(const TensorView& tensor) { return Tensor(tensor.sizes(), tensor.dtype()); }

/// A gradient for a backward pass to start from.
Tensor seed_for(const TensorView& result) {
  Tensor seed = like(result);
  seed.write(std::vector<float>(seed.numel(), 1));
  return seed;
}

/// PyTorch's `dtype`, or else its rule for sums: those of integers are int64.
DType sum_type(std::optional<DType> wanted, DType input) {
  return wanted.value_or(is_floating(input) ? input : DType::int64);
}

Invocation bind_reduction(Reader& reader, const std::string& op) {
  const Dims dims = reader.integers("dim").value_or(Dims{});
  const bool adds = op == "sum" || op == "mean";
  const bool locates = op.starts_with("arg");
  if (locates && dims.size() > 1) throw Error(op + " takes one dim, or none");
  const std::optional<DType> dtype = adds ? reader.dtype("dtype") : std::nullopt;
  reader.flag("keepdim");  // It changes no kernel.
  reader.finish(1);
  return [=](Inputs x) {
    Dims sizes = x[0].sizes();
    for (int dim = 0; dim < sizes.size(); ++dim) {
      if (dims.empty() ||
          std::ranges::count(dims, dim) + std::ranges::count(dims, dim - sizes.size()) > 0)
        sizes[dim] = 1;
    }
    const Tensor y(sizes, locates ? DType::int64
                          : adds  ? sum_type(dtype, x[0].dtype())
                                  : x[0].dtype());
    if (!locates)
      return (op == "sum"    ? sum
              : op == "mean" ? mean
              : op == "amax" ? amax
                             : amin)(x[0], dims, y, {});
    const auto dim =
        dims.empty()
            ? std::nullopt
            : std::optional(static_cast<int>(std::clamp<std::int64_t>(dims[0], INT_MIN, INT_MAX)));
    (op == "argmax" ? argmax : argmin)(x[0], dim, y, {});
  };
}

Invocation bind_cumsum(Reader& reader) {
  const int dim = reader.integer("dim");
  const std::optional<DType> dtype = reader.dtype("dtype");
  const bool backward = reader.flag("backward");
  reader.finish(1);
  return [=](Inputs x) {
    const Tensor y(x[0].sizes(), sum_type(dtype, x[0].dtype()));
    cumsum(x[0], dim, y);
    if (backward) cumsum_backward(seed_for(y), dim, like(y));
  };
}

Invocation bind_softmax(Reader& reader, bool is_log) {
  const int dim = reader.integer("dim");
  const std::optional<DType> dtype = reader.dtype("dtype");
  const bool backward = reader.flag("backward");
  reader.finish(1);
  return [=](Inputs x) {
    const Tensor y(x[0].sizes(), dtype.value_or(x[0].dtype()));
    (is_log ? log_softmax : softmax)(x[0], dim, y, {});
    if (backward)
      (is_log ? log_softmax_backward : softmax_backward)(seed_for(y), y, dim, like(x[0]), {});
  };
}

Invocation bind_norm(Reader& reader, bool is_centred, std::size_t inputs) {
  const std::optional<Dims> given_shape = reader.integers("normalized_shape");
  const auto eps = reader.number("eps").value_or(1e-5).as<double>();
  const bool backward = reader.flag("backward");
  reader.finish(std::clamp<std::size_t>(inputs, 1, is_centred ? 3 : 2));
  return [=](Inputs x) {
    const auto input = [&](std::size_t i) {
      return i < x.size() ? OptionalTensor(x[i]) : std::nullopt;
    };
    const Dims shape = given_shape.value_or(x[0].rank() == 0 ? Dims{} : Dims{x[0].size(-1)});
    const Dims batch(std::span(x[0].sizes().begin(), std::max(x[0].rank() - shape.size(), 0)));
    const Tensor y = like(x[0]);
    const Tensor means(batch, std::max(y.dtype(), DType::float32));
    const Tensor rstds = like(means);
    const auto saved = [&](const Tensor& tensor) {
      return backward ? OptionalTensor(tensor) : std::nullopt;
    };
    if (is_centred) {
      layer_norm(x[0], shape, input(1), input(2), eps, y, saved(means), saved(rstds));
    } else {
      rms_norm(x[0], shape, input(1), eps, y, saved(rstds));
    }
    if (!backward) return;

    std::vector<Tensor> results;
    for (const TensorView& tensor : x) results.push_back(like(tensor));
    const auto result = [&](std::size_t i) {
      return i < x.size() ? OptionalTensor(results[i]) : std::nullopt;
    };
    const NormGradients gradients{result(0), result(1), result(2)};
    if (is_centred)
      return layer_norm_backward(seed_for(y), x[0], shape, input(1), means, rstds, gradients);
    rms_norm_backward(seed_for(y), x[0], shape, input(1), rstds, gradients);
  };
}

Invocation bind_scatter_add(Reader& reader, bool in_place) {
  const int dim = reader.integer("dim");
  const bool backward = reader.flag("backward");
  reader.finish(3);
  return [=](Inputs x) {
    const Tensor y = like(x[0]);
    scatter_add(x[0], dim, x[1], x[2], in_place ? x[0] : y);
    if (backward) gather(seed_for(x[0]), dim, x[1], Tensor(x[1].sizes(), x[0].dtype()));
  };
}

Invocation bind_gather(Reader& reader) {
  const int dim = reader.integer("dim");
  const bool backward = reader.flag("backward");
  reader.finish(2);
  return [=](Inputs x) {
    const Tensor y(x[1].sizes(), x[0].dtype());
    gather(x[0], dim, x[1], y);
    if (backward) gather_backward(seed_for(y), dim, x[1], like(x[0]));
  };
}

Invocation bind_margin_loss(Reader& reader) {
  const std::string name = reader.choice("reduction", {"mean", "sum", "none"});
  const Reduction reduction = name == "mean"  ? Reduction::mean
                              : name == "sum" ? Reduction::sum
                                              : Reduction::none;
  const bool backward = reader.flag("backward");
  reader.finish(2);
  return [=](Inputs x) {
    const bool has_rows = reduction == Reduction::none && x[0].rank() == 2;
    const Tensor loss(has_rows ? Dims{x[0].size(0)} : Dims{}, x[0].dtype());
    multilabel_margin_loss(x[0], x[1], reduction, loss);
    if (backward)
      multilabel_margin_loss_backward(seed_for(loss), x[0], x[1], reduction, like(x[0]));
  };
}

Invocation bind_pool(Reader& reader, int dims) {
  const std::optional<Dims> window = reader.integers("kernel_size", dims);
  const std::optional<Dims> sides = reader.integers("output_size", dims);
  if (!window || !sides || sides->size() != dims)
    throw Error(
        fmt::format(R"(args needs "kernel_size" and "output_size", each one integer or {})", dims));
  const bool backward = reader.flag("backward");
  const bool with_indices = reader.flag("return_indices", true) || backward;
  reader.finish(2);
  return [=](Inputs x) {
    Dims sizes = x[0].sizes();
    if (sizes.size() > dims) std::ranges::copy(*sides, sizes.end() - dims);
    const Tensor y(sizes, x[0].dtype());
    const Tensor indices(sizes, DType::int64);
    (dims == 2 ? fractional_max_pool2d : fractional_max_pool3d)(
        x[0], *window, x[1], y, with_indices ? OptionalTensor(indices) : std::nullopt, {});
    if (backward) {
      (dims == 2 ? fractional_max_pool2d_backward : fractional_max_pool3d_backward)(
          seed_for(y), indices, like(x[0]), {});
    }
  };
}

}  // namespace

Invocation bind_operator(const Case& workload_case) {
  Reader reader(workload_case);
  const std::string& op = workload_case.op;
  for (const char* name : {"sum", "mean", "amax", "amin", "argmax", "argmin"}) {
    if (op == name) return bind_reduction(reader, op);
  }
  if (op == "cumsum") return bind_cumsum(reader);
  if (op == "softmax" || op == "log_softmax") return bind_softmax(reader, op != "softmax");
  if (op == "layer_norm" || op == "rms_norm")
    return bind_norm(reader, op == "layer_norm", workload_case.inputs.size());
  if (op == "scatter_add" || op == "scatter_add_")
    return bind_scatter_add(reader, op.back() == '_');
  if (op == "gather") return bind_gather(reader);
  if (op == "multilabel_margin_loss") return bind_margin_loss(reader);
  if (op == "fractional_max_pool2d") return bind_pool(reader, 2);
  if (op == "fractional_max_pool3d") return bind_pool(reader, 3);
  if (op == "gated_gelu") {
    reader.finish(3);
    return bind_graph("fused", {3, {{"add", {0, 1}}, {"gelu", {3}}, {"mul", {4, 2}}}, {5}}, {});
  }
  return bind_elementwise(op, reader);
}

}  // namespace tiletune::cli
