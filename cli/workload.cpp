#include "cli/workload.h"

#include <fmt/format.h>

#include <cstring>
#include <fstream>

#include "cli/json.h"

namespace tiletune::cli {
namespace {

/// A value in the file, which knows its place there.
class Field {
 public:
  Field(const Json& json, std::string place) : json_(json), place_(std::move(place)) {}

  [[noreturn]] void refuse(std::string_view wanted) const {
    const std::string text =
        json_.is_structured() ? std::string("an ") + json_.type_name() : json_.dump();
    throw Misuse(fmt::format("{} is {}, and must be {}", place_, text, wanted));
  }

  void expect_object(std::initializer_list<std::string_view> known) const {
    if (!json_.is_object()) refuse("an object");
    for (const auto& member : json_.items()) {
      if (std::ranges::find(known, member.key()) == known.end()) {
        throw Misuse(fmt::format("{} has the field \"{}\", which is none of: {}", place_,
                                 member.key(), fmt::join(known, ", ")));
      }
    }
  }

  bool has(const std::string& name) const { return json_.contains(name); }

  Field operator[](const std::string& name) const {
    if (!has(name)) throw Misuse(fmt::format("{} lacks the field \"{}\"", place_, name));
    return {json_.at(name), fmt::format("{}: {}", place_, name)};
  }

  Field renamed(std::string place) const { return {json_, std::move(place)}; }

  std::vector<Field> items() const {
    if (!json_.is_array()) refuse("a list");
    std::vector<Field> all;
    for (const Json& item : json_)
      all.emplace_back(item, fmt::format("{}[{}]", place_, all.size()));
    return all;
  }

  std::string text() const {
    if (!json_.is_string()) refuse("a string");
    return json_;
  }

  std::int64_t integer(std::int64_t least) const {
    // Programs that write JSON often spell a whole number 4096.0 or 1e6.
    const double value = json_.is_number() ? json_.get<double>() : 0.5;
    if (value != std::trunc(value) || value < static_cast<double>(least) || value > 0x1p53) {
      refuse(least < 0 ? "a whole number" : fmt::format("a whole number, {} or more", least));
    }
    return static_cast<std::int64_t>(value);
  }

  std::vector<std::int64_t> integers(std::int64_t least) const {
    std::vector<std::int64_t> values;
    for (const Field& item : items()) values.push_back(item.integer(least));
    return values;
  }

  template <class Choice>
  Choice choice(std::initializer_list<std::string_view> names) const {
    const auto* const name = std::ranges::find(names, text());
    if (name == names.end()) refuse(fmt::format("one of: {}", fmt::join(names, ", ")));
    return static_cast<Choice>(name - names.begin());
  }

  Options options() const {
    if (!json_.is_object()) refuse("an object");
    constexpr std::int64_t least = -(std::int64_t{1} << 53);
    Options options;
    for (const auto& member : json_.items()) {
      const Json& json = member.value();
      const Field field = (*this)[member.key()];
      if (json.is_null()) continue;
      Options::Value& value = options.values[member.key()];
      if (json.is_boolean())
        value = json.get<bool>();
      else if (json.is_number_float())
        value = json.get<double>();
      else if (json.is_number())
        value = field.integer(least);
      else if (json.is_string())
        value = field.text();
      else
        value = field.integers(least);
    }
    return options;
  }

 private:
  const Json& json_;
  std::string place_;
};

DType parse_dtype(const Field& field) {
  using enum DType;
  std::map<std::string, DType> known{{"half", float16},  {"fp16", float16},   {"f16", float16},
                                     {"bf16", bfloat16}, {"float", float32},  {"fp32", float32},
                                     {"f32", float32},   {"double", float64}, {"fp64", float64},
                                     {"f64", float64},   {"short", int16},    {"int", int32},
                                     {"i32", int32},     {"long", int64},     {"i64", int64}};
  for (int i = 0; i <= static_cast<int>(float64); ++i)
    known.emplace(name_of(static_cast<DType>(i)), static_cast<DType>(i));

  std::string name = field.text();
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  if (name.starts_with("torch.")) name.erase(0, std::strlen("torch."));
  if (!known.contains(name))
    field.refuse("a type such as float32, float16, bfloat16, int64 or bool");
  return known.at(name);
}

InputSpec parse_input(const Field& field) {
  field.expect_object({"shape", "dtype", "layout", "fill", "high", "count"});
  const std::vector<std::int64_t> shape = field["shape"].integers(0);
  if (shape.size() > max_rank) field["shape"].refuse("a list of at most 8 sizes");

  InputSpec input{shape, parse_dtype(field["dtype"])};
  if (field.has("layout")) {
    input.layout = field["layout"].choice<Layout>(
        {"contiguous", "transposed", "sliced", "offset", "expanded"});
    const int least_rank = input.layout == Layout::transposed                                   ? 2
                           : input.layout == Layout::sliced || input.layout == Layout::expanded ? 1
                                                                                                : 0;
    if (input.shape.size() < least_rank)
      field["shape"].refuse(fmt::format("a list of at least {} sizes for that layout", least_rank));
  }
  if (field.has("fill"))
    input.fill = field["fill"].choice<Fill>({"normal", "uniform", "randint", "labels", "sorted"});
  if (input.fill == Fill::randint || input.fill == Fill::sorted)
    input.amount = field["high"].integer(1);
  if (input.fill == Fill::labels) {
    input.amount = field["count"].integer(0);
    if (input.amount > (shape.empty() ? 1 : shape.back()))
      field["count"].refuse("no more than the last size");
  }
  return input;
}

Case parse_case(const Field& numbered, const std::string& file) {
  numbered.expect_object({"name", "op", "inputs", "args"});
  Case parsed{numbered["name"].text(), {}, {}, {}};
  const Field field = numbered.renamed(fmt::format("{}: case \"{}\"", file, parsed.name));
  parsed.op = field["op"].text();
  for (const Field& input : field["inputs"].items()) parsed.inputs.push_back(parse_input(input));
  if (field.has("args")) parsed.options = field["args"].options();
  return parsed;
}

}  // namespace

int Options::integer(const std::string& name) const {
  const auto value = number(name).value_or(0.5).as<double>();
  if (value != std::trunc(value) || std::abs(value) > INT32_MAX) {
    throw Error(fmt::format("args needs \"{}\", an integer", name));
  }
  return static_cast<int>(value);
}

std::optional<Dims> Options::integers(const std::string& name, int count) const {
  if (!values.contains(name)) return std::nullopt;
  if (const auto* const list = std::get_if<std::vector<std::int64_t>>(&values.at(name)))
    return *list;
  return std::vector<std::int64_t>(count, integer(name));
}

std::string Options::choice(const std::string& name,
                            std::initializer_list<std::string_view> choices) const {
  if (!values.contains(name)) return std::string(*choices.begin());
  const auto* const value = std::get_if<std::string>(&values.at(name));
  if (value == nullptr || std::ranges::count(choices, *value) == 0) {
    throw Error(fmt::format("\"{}\" in args must be one of: {}", name, fmt::join(choices, ", ")));
  }
  return *value;
}

std::optional<Scalar> Options::number(const std::string& name) const {
  if (!values.contains(name)) return std::nullopt;
  return std::visit(
      [&]<class T>(const T& value) -> Scalar {
        if constexpr (Number<T>) return value;
        throw Error(fmt::format("\"{}\" in args must be a number", name));
      },
      values.at(name));
}

std::optional<DType> Options::dtype(const std::string& name) const {
  if (!values.contains(name)) return std::nullopt;
  const auto* const text = std::get_if<std::string>(&values.at(name));
  if (text == nullptr) throw Error(fmt::format("\"{}\" in args must be the name of a type", name));
  return parse_dtype(Field(*text, fmt::format("\"{}\" in args", name)));
}

std::vector<Case> read_workload(const std::filesystem::path& path) {
  std::ifstream file(path);
  if (!file) throw Misuse(fmt::format("cannot read {}: {}", path.string(), std::strerror(errno)));
  Json json;
  try {
    json = Json::parse(file, nullptr, true, /*ignore_comments=*/true);
  } catch (const std::exception& error) {
    throw Misuse(fmt::format("{} is not JSON in UTF-8: {}", path.string(), error.what()));
  }
  std::vector<Case> cases;
  for (const Field& field : Field(json, path.string()).items())
    cases.push_back(parse_case(field, path.string()));
  return cases;
}

}  // namespace tiletune::cli
