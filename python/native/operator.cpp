// The operators that are not elementwise, as tiletune/_operator.py calls them.

#include <bit>
#include <climits>
#include <map>

#include "python/native/bindings.h"
#include "tiletune/ops.h"

namespace tiletune::python {
namespace {

struct OperatorCall {
  /// The inputs, and then the outputs.
  std::span<const TensorView> tensors;
  std::span<const std::int64_t> options;
  double epsilon;
  Stream stream;

  const TensorView& operator[](std::size_t i) const { return tensors[i]; }
  OptionalTensor optional(std::size_t i) const {
    return i < tensors.size() ? std::optional(tensors[i]) : std::nullopt;
  }

  int dim(std::size_t i = 0) const {
    return static_cast<int>(std::clamp<std::int64_t>(options[i], INT_MIN, INT_MAX));
  }
  std::optional<int> optional_dim(std::size_t i) const {
    return i < options.size() ? std::optional(dim(i)) : std::nullopt;
  }
  /// Where some tensors may be left out, the first option has a bit for each that is not.
  OptionalTensor slot(int i) const {
    const auto given = static_cast<unsigned>(options[0]);
    return (given >> i & 1) != 0 ? OptionalTensor(tensors[std::popcount(given & ((1U << i) - 1))])
                                 : std::nullopt;
  }
  Reduction reduction() const { return static_cast<Reduction>(options[0]); }
  Dims dims(std::size_t first, std::size_t count = std::dynamic_extent) const {
    return Dims(options.subspan(first, count));
  }
};

using OperatorFunction = void (*)(const OperatorCall&);

OperatorFunction function_named(std::string_view name) {
#define TILETUNE_OPERATOR(op, ...) \
  if (name == #op) return [](const OperatorCall& c) { op(__VA_ARGS__, c.stream); };

  TILETUNE_OPERATOR(sum, c[0], c.dims(2), c[1])
  TILETUNE_OPERATOR(mean, c[0], c.dims(2), c[1])
  TILETUNE_OPERATOR(amax, c[0], c.dims(2), c[1])
  TILETUNE_OPERATOR(amin, c[0], c.dims(2), c[1])
  TILETUNE_OPERATOR(argmax, c[0], c.optional_dim(2), c[1])
  TILETUNE_OPERATOR(argmin, c[0], c.optional_dim(2), c[1])
  TILETUNE_OPERATOR(cumsum, c[0], c.dim(), c[1])
  TILETUNE_OPERATOR(cumsum_backward, c[0], c.dim(), c[1])
  TILETUNE_OPERATOR(softmax, c[0], c.dim(), c[1])
  TILETUNE_OPERATOR(log_softmax, c[0], c.dim(), c[1])
  TILETUNE_OPERATOR(softmax_backward, c[0], c[1], c.dim(), c[2])
  TILETUNE_OPERATOR(log_softmax_backward, c[0], c[1], c.dim(), c[2])
  TILETUNE_OPERATOR(layer_norm, c[0], c.dims(2), c.slot(1), c.slot(2), c.epsilon, c.slot(3).value(),
                    c.slot(4), c.slot(5))
  TILETUNE_OPERATOR(rms_norm, c[0], c.dims(2), c.slot(1), c.epsilon, c.slot(3).value(), c.slot(5))
  TILETUNE_OPERATOR(layer_norm_backward, c[0], c[1], c.dims(2), c.slot(2), c.slot(3).value(),
                    c.slot(4).value(), {c.slot(5), c.slot(6), c.slot(7)})
  TILETUNE_OPERATOR(rms_norm_backward, c[0], c[1], c.dims(2), c.slot(2), c.slot(4).value(),
                    {c.slot(5), c.slot(6)})
  TILETUNE_OPERATOR(topk, c[0], c.options[2], c.dim(), c.options[1] != 0, c[1], c[2])
  TILETUNE_OPERATOR(sort, c[0], c.dim(), c.options[1] != 0, c[1], c[2])
  TILETUNE_OPERATOR(argsort, c[0], c.dim(), c.options[1] != 0, c[1])
  TILETUNE_OPERATOR(matmul, c[0], c[1], c[2])
  TILETUNE_OPERATOR(matmul_tf32, c[0], c[1], c[2])
  TILETUNE_OPERATOR(scatter_add, c[0], c.dim(), c[1], c[2], c[3])
  TILETUNE_OPERATOR(gather, c[0], c.dim(), c[1], c[2])
  TILETUNE_OPERATOR(gather_backward, c[0], c.dim(), c[1], c[2])
  TILETUNE_OPERATOR(multilabel_margin_loss, c[0], c[1], c.reduction(), c[2])
  TILETUNE_OPERATOR(multilabel_margin_loss_backward, c[0], c[1], c[2], c.reduction(), c[3])
  TILETUNE_OPERATOR(fractional_max_pool2d, c[0], c.dims(1, 2), c[1], c[2], c.optional(3))
  TILETUNE_OPERATOR(fractional_max_pool3d, c[0], c.dims(1, 3), c[1], c[2], c.optional(3))
  TILETUNE_OPERATOR(fractional_max_pool2d_backward, c[0], c[1], c[2])
  TILETUNE_OPERATOR(fractional_max_pool3d_backward, c[0], c[1], c[2])

#undef TILETUNE_OPERATOR
  throw nb::key_error();
}

using Options = std::vector<std::int64_t>;

/// Remembers what an operator's rule in Python says of its results, since asking costs as much as
/// the rest of a warm call. The GIL guards it.
class ResultShapes {
 public:
  /// Contiguous views of no memory. There are none if a type is not one of ours.
  std::vector<TensorView> of(const Operands& operands, const nb::tuple& inputs,
                             const Options& options, nb::handle rule) {
    Options key;
    key.reserve(32);
    key.push_back(std::ssize(options));
    key.insert(key.end(), options.begin(), options.end());
    for (const TensorView& tensor : operands.tensors()) {
      key.insert(key.end(), {static_cast<int>(tensor.dtype()), tensor.rank()});
      key.insert(key.end(), tensor.sizes().begin(), tensor.sizes().end());
    }
    if (const auto known = known_.find(key); known != known_.end()) return known->second;

    std::vector<TensorView> results;
    for (const auto& [sizes, type] : nb::cast<Described>(rule(inputs, options))) {
      const std::optional<DType> dtype = nb::isinstance<nb::str>(type)
                                             ? parse_dtype(nb::cast<std::string_view>(type))
                                             : Torch::get()->dtype_of(type);
      if (!dtype) return {};
      results.emplace_back(nullptr, *dtype, sizes);
    }
    if (known_.size() == capacity) known_.clear();
    return known_[key] = results;
  }

 private:
  /// Sizes, and a torch.dtype or a type's name.
  using Described = std::vector<std::pair<std::vector<std::int64_t>, nb::object>>;
  static constexpr std::size_t capacity = 1024;

  std::map<Options, std::vector<TensorView>> known_;
};

class Operator {
 public:
  explicit Operator(const std::string& name) : name_(name), function_(function_named(name)) {}

  nb::object run(const nb::tuple& inputs, const Options& options, double epsilon, nb::handle rule,
                 nb::handle out) {
    Operands operands(name_);
    if (!operands.add_all_plain(inputs) || operands.tensors().size() != inputs.size() ||
        !operands.is_plain(false))
      return nb::none();
    const std::vector<TensorView> shapes = shapes_.of(operands, inputs, options, rule);
    if (shapes.empty()) return nb::none();

    nb::list results;
    for (const TensorView& shape : shapes) {
      if (out.is_none()) {
        results.append(operands.add_empty(shape.sizes(), shape.strides(), shape.dtype()));
        continue;
      }
      const bool is_ready = operands.add_plain(out) &&
                            operands.values().back().tensor() != nullptr &&
                            operands.tensors().back().sizes() == shape.sizes() &&
                            operands.tensors().back().dtype() == shape.dtype();
      if (!is_ready) return nb::none();
      Torch::get()->mark_written(out);
      results.append(out);
    }
    call(operands, options, epsilon, std::nullopt);
    return results;
  }

  void launch(const nb::list& tensors, const Options& options, double epsilon,
              StreamChoice stream) const {
    Operands operands(name_);
    for (const nb::handle tensor : tensors) operands.add(tensor);
    call(operands, options, epsilon, stream);
  }

 private:
  void call(Operands& operands, const Options& options, double epsilon, StreamChoice choice) const {
    const Stream stream = operands.stream(choice);
    const nb::gil_scoped_release release;
    function_({operands.tensors(), options, epsilon, stream});
  }

  std::string name_;
  OperatorFunction function_;
  ResultShapes shapes_;
};

}  // namespace

void bind_operator(nb::module_& module) {
  nb::class_<Operator>(module, "Operator")
      .def(nb::init<const std::string&>())
      .def("run", &Operator::run, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("launch", &Operator::launch, nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
}

}  // namespace tiletune::python
