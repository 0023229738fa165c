#include "tiletune/kernel.h"

#include <nanobind/stl/variant.h>

#include "ops/argument_list.h"
#include "python/native/bindings.h"
#include "tiletune/lines.h"
#include "tuner/basics/errors.h"
#include "tuner/compile/declaration.h"

namespace tiletune::python {
namespace {

using Sizes = std::vector<std::int64_t>;

Config as_config(nb::handle dict) {
  Config config;
  for (const auto& [name, value] : nb::cast<nb::dict>(dict)) {
    PyFloat_Check(value.ptr())
        ? config.set_float(nb::cast<std::string>(name), nb::cast<float>(value))
        : config.set(nb::cast<std::string>(name), nb::cast<std::int64_t>(value));
  }
  return config;
}

using Triple = std::tuple<std::int64_t, std::int64_t, std::int64_t>;

Dim3 as_dim3(nb::handle triple) { return std::make_from_tuple<Dim3>(nb::cast<Triple>(triple)); }

// These three read the named tuples of tiletune/_kernel_plans.py.

Operand as_operand(nb::handle described) {
  const auto source = nb::cast<std::string_view>(described.attr("source"));
  const nb::object value = described.attr("value");
  if (source == "scratch") return Operand::scratch(nb::cast<int>(value));
  if (source == "number") {
    Operands number("a launch's args");
    number.add(value);
    return Operand::literal(number.values()[0].number());
  }
  const Operand argument = Operand::argument(nb::cast<int>(value));
  const auto tile = nb::cast<std::optional<Triple>>(described.attr("tile"));
  return tile ? argument.as_tensor_map(get<0>(*tile), get<1>(*tile), get<2>(*tile)) : argument;
}

Launch as_launch(nb::handle described) {
  std::vector<Operand> operands;
  for (const nb::handle operand : described.attr("operands"))
    operands.push_back(as_operand(operand));
  return {nb::cast<std::string>(described.attr("entry")),
          as_config(described.attr("config")),
          as_dim3(described.attr("grid")),
          as_dim3(described.attr("block")),
          as_dim3(described.attr("cluster")),
          nb::cast<std::int64_t>(described.attr("shared_bytes")),
          std::move(operands)};
}

Plan as_plan(nb::handle described) {
  Plan plan;
  for (const auto& [dtype, sizes] :
       nb::cast<std::vector<std::pair<nb::object, Sizes>>>(described.attr("scratch")))
    plan.scratch.push_back({parse_dtype("scratch", dtype), sizes, true});
  for (const nb::handle launch : described.attr("launches"))
    plan.launches.push_back(as_launch(launch));
  return plan;
}

/// A `Parameter` of tiletune/_kernel_parameters.py.
struct CallParameter {
  explicit CallParameter(nb::handle described)
      : name(nb::cast<std::string>(described.attr("name"))),
        role(nb::cast<std::optional<Argument::Role>>(described.attr("role"))),
        is_required(nb::cast<bool>(described.attr("is_required"))),
        absent_rank(nb::cast<std::optional<int>>(described.attr("absent_rank"))) {}

  bool is_written() const { return role == Argument::Role::out || role == Argument::Role::inout; }

  /// For a constant, this is its symbol.
  std::string name;
  std::optional<Argument::Role> role;
  bool is_required;
  std::optional<int> absent_rank;
};

using CallParameters = std::vector<CallParameter>;

/// A problem whose arguments a rule may also give by name.
struct NamedProblem : Problem {
  using Name = std::variant<int, std::string>;

  int position_of(const Name& name) const {
    if (name.index() == 0) return get<0>(name);
    const auto found = std::ranges::find(*parameters, get<1>(name), &CallParameter::name);
    if (found == parameters->end())
      detail::fail("a rule asks for {}, and no parameter has that name", get<1>(name));
    return static_cast<int>(found - parameters->begin());
  }

  std::shared_ptr<const CallParameters> parameters;
};

template <class Result, class... Others>
auto by_name(Result (Problem::*question)(int, Others...) const) {
  return [question](const NamedProblem& problem, const NamedProblem::Name& name, Others... others) {
    return (problem.*question)(problem.position_of(name), others...);
  };
}

/// A `LineKernel` that is called as a `Kernel` is.
struct AlongDims {
  void call(Stream stream, std::span<const Argument> arguments) const {
    kernel.call(stream, dims, arguments);
  }
  auto compile(std::string_view architecture, std::span<const Argument> arguments) const {
    return kernel.compile(architecture, dims, arguments);
  }

  LineKernel kernel;
  Dims dims;
};

/// A kernel whose arguments' roles are fixed by position.
class UserKernel {
 public:
  /// With `is_pinned`, its space has one candidate, which runs with no trial.
  UserKernel(KernelSpec spec, const std::vector<std::pair<std::string, Sizes>>& space,
             const std::vector<nb::handle>& parameters, bool is_pinned, const nb::callable& valid,
             const nb::callable& prefer, const nb::callable& plan)
      : name_(spec.name),
        parameters_(std::make_shared<CallParameters>(parameters.begin(), parameters.end())),
        is_pinned_(is_pinned),
        kernel_(Kernel(with_rules(std::move(spec), space, valid, prefer, plan))) {}

  UserKernel(KernelSpec spec, const LineSpec& lines, const Sizes& dims,
             const std::vector<nb::handle>& parameters)
      : name_(spec.name),
        parameters_(std::make_shared<CallParameters>(parameters.begin(), parameters.end())),
        kernel_(AlongDims{{std::move(spec), lines}, dims}) {}

  bool run(const nb::tuple& arguments) const {
    Operands operands(name_);
    for (const nb::handle argument : arguments) {
      if (!argument.is_none() && !operands.add_plain(argument)) return false;
    }
    if (!operands.is_plain() || operands.needs_gradient()) return false;
    launch(arguments, operands, std::nullopt);
    for (std::size_t i = 0; i < std::min(arguments.size(), parameters_->size()); ++i) {
      if ((*parameters_)[i].is_written() && !arguments[i].is_none())
        Torch::get()->mark_written(arguments[i]);
    }
    return true;
  }

  void launch_any(const nb::tuple& arguments, StreamChoice stream) const {
    Operands operands(name_);
    for (const nb::handle argument : arguments) {
      if (!argument.is_none()) operands.add(argument);
    }
    launch(arguments, operands, stream);
  }

  std::vector<CompiledCandidate> compile(const nb::tuple& described,
                                         const std::string& architecture) const {
    Operands operands(name_);
    for (const nb::handle argument : described) {
      if (!argument.is_none()) operands.add_described(argument);
    }
    ops::ArgumentList list;
    give_roles(described, operands, list);
    return without_gil([&] {
      return std::visit(
          [&](const auto& kernel) { return kernel.compile(architecture, list.all()); }, kernel_);
    });
  }

 private:
  KernelSpec with_rules(KernelSpec spec, const std::vector<std::pair<std::string, Sizes>>& space,
                        const nb::callable& valid, const nb::callable& prefer,
                        const nb::callable& plan) const {
    const auto named = [parameters = parameters_](const Problem& problem) {
      return NamedProblem{problem, parameters};
    };
    spec.rules_in_background = false;  // They need the GIL.
    Algorithm& algorithm = spec.algorithms.emplace_back();
    for (const auto& [name, values] : space) algorithm.space.push_back({name, values});
    algorithm.valid = [named, valid = hold(valid)](const Config& config, const Problem& problem) {
      const nb::gil_scoped_acquire gil;
      return nb::cast<bool>((*valid)(as_dict(config), named(problem)));
    };
    algorithm.prefer = [named, prefer = hold(prefer)](const Problem& problem) {
      const nb::gil_scoped_acquire gil;
      return as_config((*prefer)(named(problem)));
    };
    algorithm.plan = [named, plan = hold(plan)](const Config& config, const Problem& problem) {
      const nb::gil_scoped_acquire gil;
      return as_plan((*plan)(as_dict(config), named(problem)));
    };
    return spec;
  }

  /// Such as "argument 1 (bias)".
  std::string title_of(std::size_t position) const {
    const std::string name = position < parameters_->size() ? (*parameters_)[position].name : "";
    return fmt::format("argument {}{}", position, name.empty() ? "" : " (" + name + ")");
  }

  /// `operands` holds those of the arguments that are not None. An empty tensor of bool stands for
  /// each of the others.
  void give_roles(const nb::tuple& given, const Operands& operands, ops::ArgumentList& list) const {
    const CallParameters& parameters = *parameters_;
    if (given.size() > max_arguments)
      detail::fail("{}: a call has at most {} arguments", name_, max_arguments);
    const Value* value = operands.values().data();
    for (std::size_t i = 0; i < given.size(); ++i) {
      if (!given[i].is_none()) {
        value->tensor() != nullptr ? list.add(Argument::Role::in, *value->tensor())
                                   : list.add(value->number());
        ++value;
      } else if (const auto rank =
                     i < parameters.size() ? parameters[i].absent_rank : std::nullopt) {
        list.add(Argument::Role::in, TensorView(nullptr, DType::boolean, Sizes(*rank)));
      } else {
        detail::fail("{}: {} is None, which only a tensor that is named in `optional` may be",
                     name_, title_of(i));
      }
    }

    const std::span<Argument> arguments = list.all();
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      const auto& [name, role, is_required, absent_rank] = parameters[i];
      if (i >= arguments.size() && is_required) {
        detail::fail("{}: argument {}, counting from 0, has a role, and the call has {} arguments",
                     name_, i, arguments.size());
      }
      if (i >= arguments.size() || !(role || absent_rank)) continue;
      Argument& argument = arguments[i];
      const bool is_keyed = role == Argument::Role::keyed;
      if (argument.is_tensor() == is_keyed || is_floating(argument.value.dtype()))
        detail::fail("{}: argument {} must be {}{}", name_, i, is_keyed ? "an integer" : "a tensor",
                     name.empty() ? "" : ", for " + name);
      argument.role = role.value_or(Argument::Role::in);
      if (role == Argument::Role::constant) argument.symbol = name.c_str();
    }
  }

  void launch(const nb::tuple& given, Operands& operands, StreamChoice choice) const {
    ops::ArgumentList list;
    give_roles(given, operands, list);
    Stream stream = operands.stream(choice);
    stream.deterministic |= is_pinned_;  // Such a call runs the default plan.
    without_gil(
        [&] { std::visit([&](const auto& kernel) { kernel.call(stream, list.all()); }, kernel_); });
  }

  std::string name_;
  std::shared_ptr<const CallParameters> parameters_;
  bool is_pinned_ = false;
  std::variant<Kernel, AlongDims> kernel_;
};

/// Each parameter's name, whether it is an `Output`, its rank if it is a view, and all its text.
using Declared = std::vector<std::tuple<std::string, bool, std::optional<int>, std::string>>;

std::optional<Declared> declared_parameters(const KernelSpec& spec, std::string_view entry) {
  const auto declaration = detail::find_declaration(detail::Source(spec), entry);
  if (!declaration) return std::nullopt;
  Declared all;
  for (const detail::DeclaredParameter& one : declaration->parameters)
    all.emplace_back(one.name, one.is_output, one.rank, one.text);
  return all;
}

}  // namespace

void bind_kernel(nb::module_& module) {
  nb::enum_<Argument::Role>(module, "Role")
      .value("out", Argument::Role::out)
      .value("inout", Argument::Role::inout)
      .value("constant", Argument::Role::constant)
      .value("keyed", Argument::Role::keyed);

  nb::class_<Gpu>(module, "Gpu")
      .def_ro("name", &Gpu::name)
      .def_ro("sm", &Gpu::sm)
      .def_ro("sm_count", &Gpu::sm_count)
      .def_ro("shared_bytes", &Gpu::shared_bytes)
      .def_ro("l2_bytes", &Gpu::l2_bytes)
      .def_ro("cluster_blocks", &Gpu::cluster_blocks);

  nb::class_<NamedProblem>(module, "Problem")
      .def_prop_ro("gpu", [](const NamedProblem& problem) { return problem.gpu(); })
      .def_prop_ro("_argument_count",
                   [](const NamedProblem& problem) { return problem.argument_count(); })
      .def("dtype",
           [](const NamedProblem& problem, const NamedProblem::Name& name) {
             return name_of(problem.dtype(problem.position_of(name)));
           })
      .def("element_bytes",
           [](const NamedProblem& problem, const NamedProblem::Name& name) {
             return size_of(problem.dtype(problem.position_of(name)));
           })
      .def("rank", by_name(&Problem::rank))
      .def("numel", by_name(&Problem::numel))
      .def("size", by_name(&Problem::size))
      .def("stride", by_name(&Problem::stride))
      .def("alignment", by_name(&Problem::alignment))
      .def("can_map", by_name(&Problem::can_map))
      .def("value", by_name(&Problem::value));

  nb::class_<CompiledCandidate>(module, "CompiledCandidate")
      .def_ro("name", &CompiledCandidate::name)
      .def_ro("error", &CompiledCandidate::error)
      .def_ro("registers", &CompiledCandidate::registers)
      .def_ro("spilled_bytes", &CompiledCandidate::spilled_bytes)
      .def_ro("shared_bytes", &CompiledCandidate::shared_bytes);

  nb::class_<KernelSpec>(module, "KernelSpec")
      .def(nb::init<>())
      .def_rw("name", &KernelSpec::name)
      .def_rw("version", &KernelSpec::version)
      .def_rw("source", &KernelSpec::source)
      .def_rw("headers", &KernelSpec::headers)
      .def_rw("include_directories", &KernelSpec::include_directories)
      .def_rw("options", &KernelSpec::options)
      .def_rw("macros", &KernelSpec::macros)
      .def_rw("entry", &KernelSpec::entry)
      .def_rw("tolerance", &KernelSpec::tolerance, nb::arg().none())
      .def_rw("tolerance_of_largest", &KernelSpec::tolerance_of_largest)
      .def_rw("integer_tolerance", &KernelSpec::integer_tolerance)
      .def_rw("generate_data", &KernelSpec::generate_data)
      .def_rw("partial_outputs", &KernelSpec::partial_outputs)
      .def_rw("borrow", &KernelSpec::borrow)
      .def_rw("ignored_sizes", &KernelSpec::ignored_sizes);

  nb::class_<LineSpec>(module, "LineSpec")
      .def("__init__", [](LineSpec* spec, int work, std::vector<int> per_line, int summary_size,
                          int tiles_held, nb::handle constants) {
        new (spec) LineSpec{static_cast<LineWork>(work), std::move(per_line), summary_size,
                            tiles_held, as_config(constants)};
      });

  nb::class_<UserKernel>(module, "Kernel")
      .def(nb::init<KernelSpec, const LineSpec&, const Sizes&, const std::vector<nb::handle>&>())
      .def(nb::init<KernelSpec, const std::vector<std::pair<std::string, Sizes>>&,
                    const std::vector<nb::handle>&, bool, const nb::callable&, const nb::callable&,
                    const nb::callable&>())
      .def("run", &UserKernel::run)
      .def("launch", &UserKernel::launch_any, nb::arg(), nb::arg().none())
      .def("compile", &UserKernel::compile);
  module.def("declared_parameters", declared_parameters);
  module.def("for_each_candidate", [](const nb::callable& calls, const nb::callable& check) {
    for_each_candidate([&] { calls(); },
                       [&](const std::string& names) {
                         if (names.empty())
                           detail::fail("for_each_candidate: no kernel was called");
                         check(names);
                       });
  });
}

}  // namespace tiletune::python
