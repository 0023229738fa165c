#include "cli/workload/operators.h"

#include <fmt/format.h>

#include "cli/workload/record_call.h"
#include "tuner/arguments/layout.h"
#include "tuner/basics/errors.h"
#include "tuner/dispatch/dispatch.h"
#include "tuner/kernel/space.h"

namespace tiletune::cli {
namespace {

constexpr std::size_t beyond_any_gpu = std::size_t{1} << 40;
// The candidates on which a user's rules are tried out.
constexpr std::size_t rule_samples = 256;

using ops::Schema;

/// The value that the case's `args` give to a parameter, if they give one.
std::optional<ops::Given> read_argument(Reader& reader, const Schema::Parameter& parameter) {
  const std::string name(parameter.name);
  const std::optional<Field> field = reader.find(name);
  if (!field) return std::nullopt;
  ops::Given given{.is_present = true};
  if (parameter.is_list()) {
    given.integers = reader.integers(name, std::max(parameter.length, 1)).value();
    if (parameter.length > 0 && given.integers.size() != parameter.length)
      field->refuse(fmt::format("one integer, or {}", parameter.length));
  } else if (parameter.kind == Schema::Kind::dtype) {
    given.number = static_cast<int>(field->dtype());
  } else if (parameter.kind == Schema::Kind::choice) {
    given.number = field->choice<int>(parameter.choices);
  } else if (parameter.kind == Schema::Kind::dim && field->json().is_array()) {
    if (field->items().size() != 1) field->refuse("one integer, or left out");
    given.number = field->items().front().integer();
  } else {
    const bool is_integer =
        parameter.kind == Schema::Kind::integer || parameter.kind == Schema::Kind::dim;
    given.number = is_integer ? Scalar(field->integer()) : field->number();
  }
  return given;
}

/// The case's inputs are the record's tensors, in order, and its `args` name the other parameters.
Invocation bind_record(const Case& workload_case, const ops::Operator& op, bool in_place) {
  Reader reader(workload_case);
  std::map<int, ops::Given> values;
  std::vector<int> tensor_slots;
  std::size_t required_tensors = 0;
  // PyTorch has deprecated that guess, and a case that relies on it is probably a slip.
  const bool guesses_dim = op.name.ends_with("softmax");
  for (int slot = 0; slot < std::ssize(op.schema.parameters); ++slot) {
    const Schema::Parameter& parameter = op.schema.parameters[slot];
    if (parameter.kind == Schema::Kind::tensor) {
      tensor_slots.push_back(slot);
      if (!parameter.may_be_none) required_tensors = tensor_slots.size();
    } else if (parameter.is_internal) {
      continue;
    } else if (const auto given = read_argument(reader, parameter)) {
      values[slot] = *given;
    } else if (parameter.kind == Schema::Kind::last_sizes) {
      const Dims shape = workload_case.inputs.empty() ? Dims{} : workload_case.inputs[0].shape;
      values[slot] = {true, nullptr, shape.empty() ? Dims{} : Dims{shape[shape.size() - 1]}};
    } else if (parameter.name == "minlength" && !workload_case.inputs.empty() &&
               workload_case.inputs[0].has_high()) {
      values[slot] = {.is_present = true, .number = workload_case.inputs[0].amount};
    } else if (parameter.default_text.empty() || (guesses_dim && parameter.name == "dim")) {
      reader.require(std::string(parameter.name));
    }
  }
  const bool has_indices = std::ranges::any_of(op.schema.results, [](const Schema::Result& result) {
    return result.is_optional && result.name == "indices";
  });
  const bool returns_indices = has_indices && reader.flag("return_indices", true);
  const bool trains = reader.trains();
  // C++ has backward passes for integers too, which `train` leaves out as autograd does.
  const bool with_integers = reader.flag("backward");
  reader.finish(std::clamp(workload_case.inputs.size(), required_tensors, tensor_slots.size()));

  return [=, &op, &specs = workload_case.inputs](Inputs inputs, Memory& memory) {
    RecordCall call(op);
    for (const auto& [slot, value] : values) call.set(slot, value);
    std::vector<int> differentiated;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      call.set(tensor_slots[i], inputs[i]);
      if (trains && (with_integers ? !specs[i].is_constant : specs[i].needs_gradient()))
        differentiated.push_back(tensor_slots[i]);
    }
    if (in_place) call.set(op.schema.slot_of("output"), inputs[0]);
    call.run(memory, [&](const Schema::Result& result) {
      return !differentiated.empty() || (returns_indices && result.name == "indices");
    });
    call.run_backward(memory, differentiated);
  };
}

}  // namespace

Invocation bind_case(const Case& workload_case) {
  const Field field = workload_case.field();
  if (field.has("op") == field.has("kernel"))
    throw Misuse(R"({} must have either the field "op" or "kernel")", field.place());
  if (field.has("kernel")) return bind_own_kernel(workload_case);

  const std::string op = field["op"].text();
  const bool in_place = op == "scatter_add_";
  const auto record = ops::operators().find(in_place ? std::string_view("scatter_add") : op);
  if (record != ops::operators().end() && !record->second.is_backward)
    return bind_record(workload_case, record->second, in_place);
  if (op == "fuse") return bind_expression(workload_case);
  return bind_elementwise(workload_case, op);
}

void check_case(const Case& workload_case) {
  const Invocation invoke = bind_case(workload_case);
  try {
    Memory memory(true);
    const std::vector<TensorView> inputs = memory.inputs(workload_case);
    // Such a case is not mistaken, only too large, and says so in its turn.
    if (std::ranges::any_of(inputs,
                            [](const TensorView& x) { return x.extent().size() > beyond_any_gpu; }))
      return;
    detail::intercept([&] { invoke(inputs, memory); },
                      [&](const detail::Call& call) {
                        if (!workload_case.field().has("kernel")) return;
                        const detail::Space space(call);
                        // The tuner lets an `inout` go untouched, but then there is nothing to
                        // tune.
                        const detail::Candidate usual = space.default_candidate();
                        if (space.plan(usual).launches[0].grid.count() == 0 &&
                            detail::traffic_of(call.arguments) > 0)
                          detail::fail("kernel: grid is 0 for the default, {}; ceil_div rounds up",
                                       space.name(usual));
                        space.valid_candidates(rule_samples);
                      });
  } catch (const detail::OutOfMemory&) {  // NOLINT(bugprone-empty-catch): the same
  } catch (const Error& error) {
    throw Misuse("{}: {}", workload_case.place, error.what());
  }
}

}  // namespace tiletune::cli
