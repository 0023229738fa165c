#include "python/native/operation.h"

#include "python/native/backward_plan.h"
#include "python/native/entry.h"
#include "tuner/dispatch/dispatch.h"

namespace tiletune::python {
namespace {

/// `plan_for` of tiletune/_torch/autograd.py, which lives as long as the interpreter.
nb::handle planner;

nb::tuple described(const TensorView& result) {
  const auto listed = [](const Dims& dims) { return std::vector(dims.begin(), dims.end()); };
  return nb::make_tuple(name_of(result.dtype()), listed(result.sizes()), listed(result.strides()));
}

}  // namespace

bool Operation::Outputs::add_given(Operands& operands, nb::handle out, const Dims& sizes) {
  if (!operands.add_plain(out) || operands.last() == nullptr || operands.last()->sizes() != sizes ||
      operands.needs_gradient())
    return false;
  add(nb::borrow(out));
  return true;
}

nb::object Operation::Outputs::first(std::size_t count) const {
  if (count == 1) return tensors_[0];
  auto tuple = nb::steal(PyTuple_New(static_cast<Py_ssize_t>(count)));
  for (std::size_t i = 0; i < count; ++i)
    PyTuple_SET_ITEM(tuple.ptr(), i, tensors_[i].inc_ref().ptr());
  return tuple;
}

nb::object Operation::record(Arguments arguments, const Operands& operands, const Outputs& outputs,
                             std::size_t shown) {
  const Torch& torch = *Torch::get();
  const auto results = operands.tensors().last(outputs.all().size());
  if (std::ranges::none_of(results, is_floating, &TensorView::dtype)) return outputs.first(shown);

  // The letters are those of `kinds_of` in tiletune/_torch/autograd.py.
  std::string kinds;
  std::vector<PyObject*> values(arguments.begin(), arguments.end());
  std::vector<PyObject*> differentiated;
  const TensorView* tensor = operands.tensors().data();
  for (const nb::handle argument : arguments) {
    if (!torch.is_tensor(argument)) {
      kinds += argument.is_none() ? '-' : 'n';
      continue;
    }
    const bool needs_gradient = torch.needs_gradient(argument);
    if (needs_gradient) differentiated.push_back(argument.ptr());
    const bool is_wide = (tensor++)->dtype() == DType::float64;
    kinds += needs_gradient ? (is_wide ? 'G' : 'g') : (is_wide ? 'T' : 't');
  }
  for (const TensorView& result : results) kinds += is_floating(result.dtype()) ? 'f' : 'i';
  for (const nb::object& output : outputs.all()) values.push_back(output.ptr());

  const bool broadcasts = std::ranges::any_of(
      operands.tensors(), [&](const TensorView& x) { return x.sizes() != results[0].sizes(); });
  auto& plans = plans_[broadcasts ? 1 : 0];
  auto plan = plans.find(kinds);
  if (plan == plans.end()) plan = plans.emplace(kinds, planner(key_, kinds, broadcasts)).first;
  return BackwardPlan::record(plan->second, values, differentiated, outputs.first(shown));
}

void bind_operation(nb::module_& module, nb::handle error_type) {
  nb::class_<Operation>(module, "Operation")
      .def(
          "run",
          [](Operation& self, const nb::tuple& arguments, nb::handle out) {
            const nb::object result = self.run(items_of(arguments), out);
            return result.is_valid() ? result : nb::none();
          },
          nb::arg(), nb::arg().none())
      .def("results",
           [](const Operation& self, const nb::tuple& arguments) {
             nb::list all;
             for (const TensorView& result : self.results(items_of(arguments)))
               all.append(described(result));
             return all;
           })
      .def(
          "launch",
          [](const Operation& self, const nb::tuple& arguments, const nb::tuple& results,
             StreamChoice stream) {
            self.launch(items_of(arguments), items_of(results), stream,
                        [](const auto& calls) { calls(); });
          },
          nb::arg(), nb::arg(), nb::arg().none())
      .def("compile_ahead", [](const Operation& self, const nb::tuple& arguments,
                               const nb::tuple& results) {
        self.launch(items_of(arguments), items_of(results), std::nullopt, detail::compile_ahead);
      });
  nb::class_<ImaginedTensor>(module, "ImaginedTensor").def(nb::init<nb::tuple, std::int64_t>());
  module.def("set_planner", [](nb::callable function) { planner = function.release(); });
  bind_entry(module, error_type);
}

}  // namespace tiletune::python
