#include "cli/operators.h"

#include <fmt/format.h>

#include <ranges>

#include "tiletune/ops.h"

namespace tiletune::cli {
namespace {

using Inputs = std::span<const TensorView>;

struct Operator {
  std::size_t input_count;
  std::vector<std::string> option_names;
  void (*call)(Inputs, const Options&);
};

Tensor like(const TensorView& tensor) { return Tensor(tensor.sizes(), tensor.dtype()); }

const std::map<std::string, Operator>& operators() {
  static const std::map<std::string, Operator> table{
      {"add", {2, {}, [](Inputs x, const Options&) { add(x[0], x[1], like(x[0])); }}},
      {"softmax",
       {1,
        {"dim"},
        [](Inputs x, const Options& o) { softmax(x[0], o.integer("dim"), like(x[0])); }}},
  };
  return table;
}

}  // namespace

Invocation bind_operator(const Case& workload_case) {
  const auto& [name, op, inputs, options] = workload_case;
  const auto entry = operators().find(op);
  if (entry == operators().end()) {
    throw Error(fmt::format("there is no operator \"{}\"; there are {}", op,
                            fmt::join(operators() | std::views::keys, ", ")));
  }
  const Operator& found = entry->second;
  if (inputs.size() != found.input_count) {
    throw Error(fmt::format("{} takes {} inputs, and the case has {}", op, found.input_count,
                            inputs.size()));
  }
  for (const std::string& option : options.values | std::views::keys) {
    if (std::ranges::count(found.option_names, option) == 0)
      throw Error(fmt::format("{} has no argument \"{}\"", op, option));
  }
  return [&](Inputs views) { found.call(views, workload_case.options); };
}

}  // namespace tiletune::cli
