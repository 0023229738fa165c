// Calls of the operators that have a record, with their arguments read as its signature says.

#include <fmt/format.h>

#include "ops/record/record.h"
#include "python/native/operation.h"

namespace tiletune::python {
namespace {

using ops::Schema;
using Kind = Schema::Kind;

/// Reads the arguments that are not tensors.
class ValueReader {
 public:
  ValueReader(const ops::Call& call, const Schema::Parameter& parameter, nb::handle value)
      : check_(call.check()), parameter_(parameter), value_(value) {}

  void read_into(ops::Given& given) const {
    if (parameter_.is_list()) return read_list(given.integers);
    switch (parameter_.kind) {
      case Kind::real: given.number = real(); break;
      case Kind::flag: given.number = flag(); break;
      case Kind::dtype: given.number = static_cast<int>(parse_dtype(check_.op(), value_)); break;
      case Kind::choice: given.number = choice(); break;
      default:
        given.number =
            integer(value_, parameter_.may_be_none ? "one integer or None" : "an integer");
    }
  }

  [[noreturn]] void refuse(std::string_view wanted) const {
    PyErr_Clear();
    const bool is_brief = PyNumber_Check(value_.ptr()) != 0 ? !nb::hasattr(value_, "__dlpack__")
                                                            : nb::len_hint(value_) <= 16;
    check_.fail("{} is {}{}, and must be {}", parameter_.name, is_brief ? "" : "a ",
                (is_brief ? nb::repr(value_) : nb::inst_name(value_)).c_str(), wanted);
  }

 private:
  std::int64_t integer(nb::handle item, std::string_view wanted) const {
    const std::int64_t value = PyLong_AsLongLong(item.ptr());
    if (value == -1 && PyErr_Occurred() != nullptr) refuse(wanted);
    return value;
  }

  double real() const {
    const double value = PyFloat_AsDouble(value_.ptr());
    if (value == -1 && PyErr_Occurred() != nullptr) refuse("a number");
    return value;
  }

  bool flag() const {
    const int truth = PyNumber_Check(value_.ptr()) != 0 ? PyObject_IsTrue(value_.ptr()) : -1;
    if (truth < 0) refuse("True or False");
    return truth != 0;
  }

  std::ptrdiff_t choice() const {
    const auto& choices = parameter_.choices;
    std::string_view text;
    const auto found =
        nb::try_cast(value_, text) ? std::ranges::find(choices, text) : choices.end();
    if (found == choices.end()) refuse(fmt::format("'{}'", fmt::join(choices, "' or '")));
    return found - choices.begin();
  }

  void read_list(Dims& values) const {
    constexpr std::string_view wanted = "an integer, or a list of at most 8";
    if (PyTuple_Check(value_.ptr()) || PyList_Check(value_.ptr()) || PyRange_Check(value_.ptr())) {
      if (nb::len(value_) > max_rank) refuse(wanted);
      const auto items = nb::steal(PySequence_Fast(value_.ptr(), ""));
      for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(items.ptr()); ++i)
        values.push_back(integer(PySequence_Fast_GET_ITEM(items.ptr(), i), wanted));
    } else {
      values.push_back(integer(value_, wanted));
    }
    if (parameter_.length == 0 || values.size() == parameter_.length) return;
    if (values.size() != 1) refuse(fmt::format("one number or {}", parameter_.length));
    while (values.size() < parameter_.length) values.push_back(values[0]);
  }

  ops::Checks check_;
  const Schema::Parameter& parameter_;
  nb::handle value_;
};

class Operator final : public Operation {
 public:
  /// `wanted` says which of the results it gives.
  Operator(const ops::Operator& op, std::vector<bool> wanted)
      : Operation(std::string(op.name)),
        op_(op),
        wanted_(std::move(wanted)),
        wanted_count_(std::ranges::count(wanted_, true)) {}

  nb::object run(Arguments arguments, nb::handle out) override {
    Operands operands(op_.name);
    ops::Call call(op_);
    if (!read(call, arguments, operands, &Operands::add_plain) || !operands.is_plain()) return {};
    const bool is_recorded = operands.needs_gradient();
    if (is_recorded && Torch::get()->is_transformed()) return {};
    if (is_recorded && !op_.updated.empty()) check_updated(call, arguments);

    const ops::Results layouts = op_.results(call);
    Outputs outputs;
    for (std::size_t i = 0; i < layouts.size(); ++i) {
      const TensorView& layout = layouts[i];
      if (!wanted_[i] && (!is_recorded || op_.is_backward)) continue;
      if (out.is_none()) {
        outputs.add(operands.add_empty(layout.sizes(), layout.strides(), layout.dtype()));
      } else if (layouts.size() == 1 && outputs.add_given(operands, out, layout.sizes()) &&
                 operands.last()->dtype() == layout.dtype()) {
        Torch::get()->mark_written(out);
      } else {
        return {};
      }
      call.slots[arguments.size() + i] = {true, operands.last()};
    }
    call.stream = operands.stream();
    without_gil([&] { op_.launch(call); });
    return is_recorded ? record(arguments, operands, outputs, wanted_count_)
                       : outputs.first(wanted_count_);
  }

  std::vector<TensorView> results(Arguments described) const override {
    Operands operands(op_.name);
    ops::Call call(op_);
    read(call, described, operands, &Operands::add_described);
    std::vector<TensorView> wanted;
    for (std::size_t i = 0; const TensorView& layout : op_.results(call)) {
      if (wanted_[i++]) wanted.push_back(layout);
    }
    return wanted;
  }

  void launch(Arguments arguments, Arguments results, StreamChoice stream,
              const Runner& runner) const override {
    Operands operands(op_.name);
    ops::Call call(op_);
    read(call, arguments, operands, &Operands::add);
    for (std::size_t i = 0, next = 0; i < wanted_.size(); ++i) {
      if (!wanted_[i]) continue;
      operands.add(results[next++]);
      call.slots[arguments.size() + i] = {true, operands.last()};
    }
    call.stream = operands.stream(stream);
    without_gil([&] { runner([&] { op_.launch(call); }); });
  }

 private:
  void check_updated(const ops::Call& call, Arguments arguments) const {
    for (const std::string_view name : ops::split(op_.updated, ' ')) {
      if (call.has(name) && Torch::get()->needs_gradient(arguments[op_.schema.slot_of(name)]))
        call.check().fail("{} needs a gradient, and cannot have one; is it a weight?", name);
    }
  }

  /// `add` is the method of `Operands` that takes each tensor. Returns false if that declines one.
  template <class Added>
  bool read(ops::Call& call, Arguments arguments, Operands& operands,
            Added (Operands::*add)(nb::handle)) const {
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      const Schema::Parameter& parameter = op_.schema.parameters.at(i);
      const nb::handle value = arguments[i];
      if (value.is_none() && parameter.may_be_none) continue;
      ops::Given& given = call.slots[i];
      given.is_present = true;
      if (parameter.kind != Kind::tensor) {
        ValueReader(call, parameter, value).read_into(given);
        continue;
      }
      if constexpr (std::is_void_v<Added>) {
        (operands.*add)(value);
      } else if (!(operands.*add)(value)) {
        return false;
      }
      given.tensor = operands.last();
      if (given.tensor == nullptr)
        call.check().fail("{} is a {}, and must be a tensor", parameter.name,
                          nb::inst_name(value).c_str());
    }
    return true;
  }

  const ops::Operator& op_;
  std::vector<bool> wanted_;
  std::size_t wanted_count_;
};

}  // namespace

void bind_operator(nb::module_& module) {
  nb::class_<Operator, Operation>(module, "Operator")
      .def(nb::init<const ops::Operator&, std::vector<bool>>());
}

}  // namespace tiletune::python
