#include "cli/workload/sweep.h"

namespace tiletune::cli {
namespace {

/// A range that is too long is cut short, but is still too long.
Json values_of(const Field& field) {
  if (field.json().is_array() && !field.json().empty()) return field.json();
  if (!field.json().is_object())
    field.refuse(R"(a list of values, or a range with "from" and "to")");
  field.expect_object({"from", "to", "step", "factor"});
  if (field.has("step") && field.has("factor"))
    throw Misuse("{} has both a step and a factor", field.place());
  const std::int64_t factor = field.has("factor") ? field["factor"].integer(2) : 1;
  const std::int64_t step = field.has("step") ? field["step"].integer(1) : factor == 1 ? 1 : 0;
  const std::int64_t first = factor == 1 ? field["from"].integer() : field["from"].integer(1);
  const std::int64_t last = field["to"].integer(first);

  Json values = Json::array();
  for (__int128_t value = first; value <= last && values.size() <= max_cases;
       value = value * factor + step)
    values.push_back(static_cast<std::int64_t>(value));
  return values;
}

}  // namespace

Sweep::Sweep(Json& entry, const std::string& place) {
  for (const auto& [name, field] : Field(entry, place).members_of("sweep"))
    variables_[name] = values_of(field);
  if (!entry.contains("inputs") || !entry["inputs"].is_array()) return;
  for (std::size_t i = 0; i < entry["inputs"].size(); ++i) {
    Json& input = entry["inputs"][i];
    const std::string within = fmt::format("{}: inputs[{}]: ", place, i);
    if (input.contains("shape") && input["shape"].is_array()) {
      Json& shape = input["shape"];
      for (std::size_t dim = 0; dim < shape.size(); ++dim) {
        hoist(shape[dim], fmt::format("size(-{})", shape.size() - dim),
              fmt::format("{}shape[{}]", within, dim));
      }
    }
    for (const std::string name : {"dtype", "layout"}) {
      if (input.contains(name)) hoist(input[name], name, within + name);
    }
  }
}

/// The same values in the same place of several inputs are one variable, so that the inputs agree.
void Sweep::hoist(Json& value, std::string name, const std::string& place) {
  if (!value.is_structured()) return;
  const Json values = values_of({value, place});
  while (variables_.contains(name) && variables_[name] != values) name += '\'';
  variables_[name] = values;
  value = name;
}

double Sweep::size() const {
  double size = 1;
  for (const Json& values : variables_) size *= static_cast<double>(values.size());
  return size;
}

Json Sweep::point(std::size_t index) const {
  Json point = Json::object();
  auto stride = static_cast<std::size_t>(size());
  for (const auto& [name, values] : variables_.items()) {
    stride /= values.size();
    point[name] = values[index / stride % values.size()];
  }
  return point;
}

}  // namespace tiletune::cli
