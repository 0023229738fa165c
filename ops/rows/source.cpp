// Each round, and each kind of output, is a function of single elements, which computes what it
// needs from the inputs and the earlier rounds' totals. The compiler shares the work among them.

#include "ops/rows/source.h"

#include "ops/elementwise/generator.h"

namespace tiletune::ops::rows {
namespace {

using fmt::format;
using Texts = std::vector<std::string>;

/// The parameters of a function of single elements, and the fragments that it is mapped over.
struct Inputs {
  void add(std::string parameter, std::string argument) {
    parameters.push_back(std::move(parameter));
    arguments.push_back(std::move(argument));
  }

  Texts parameters, arguments;
};

class RowGenerator : Generator {
 public:
  RowGenerator(const Graph& graph, std::span<const TypedNode> types, const Schedule& schedule,
               std::span<const DType> outputs, unsigned order)
      : Generator(graph, types), schedule_(schedule), outputs_(outputs) {
    per_row_.add("int64 length", "rows.length()");
    for (int value = 0; value < std::ssize(types); ++value) {
      if (value < graph.input_count) {
        add_input(value);
      } else if (node_of(value).op == "dropout" && schedule.is_read[value]) {
        add_noise(value, order);
      }
    }
  }

  Generated run(std::string_view name) {
    for (int round = 0; round < schedule_.rounds; ++round) add_round(round);
    add_outputs();
    passes_.rounds = schedule_.rounds;
    passes_.registers = std::clamp(static_cast<int>(ceil_div(held_bytes_, 4)), 1, 8);
    const std::string entry = entry_of(name);
    std::string source =
        format(R"(#include <tiletune/elementwise/functions.cuh>
#include <tiletune/lines/passes.cuh>
{}using namespace tiletune;

{}template <class Config>
__global__ void __launch_bounds__(Config::threads) {}(auto guide, {}, Output<1> auto workspace) {{
  lines::Passes<Config, decltype(guide)> rows(guide, workspace);
{}  do {{
    const auto held = rows.hold([&](auto tile) {{
{}      return [=](auto function, const auto&... more) {{ return map(function, {}more...); }};
    }});
    rows.look_ahead({});
{}  }} while (rows.advance());
{}}}
)",
               noises_.empty() ? "" : "#include <tiletune/lines/dropout.cuh>\n", functions_, entry,
               fmt::join(parameters_, ", "), before_, fetches_, listed(per_element_.arguments),
               fmt::join(streamed_, ", "), body_, after_);
    if (!passes_.place_sums.empty()) {
      source += format(
          "\ntemplate <class Config>\n__global__ void __launch_bounds__(Config::threads) "
          "{}_sums({}) {{\n{}}}\n",
          entry, fmt::join(sum_parameters_, ", "), sums_);
    }
    return {source, passes_};
  }

 private:
  const Graph::Node& node_of(int value) const { return graph_.nodes[value - graph_.input_count]; }
  std::string_view held_type(int value) const { return held_in(type(value).dtype); }

  /// With a comma after each.
  static std::string listed(const Texts& texts) {
    return texts.empty() ? "" : format("{}, ", fmt::join(texts, ", "));
  }

  void add_input(int value) {
    const std::string x = name(value);
    parameters_.push_back(is_number(value) ? declaration(value) : "auto " + x);
    if (!schedule_.is_read[value]) return;
    if (is_number(value)) return per_row_.add(declaration(value), x);
    if (schedule_.extents[value] == Extent::single) {
      body_ += format("    const auto in{} = load({}, rows.edge());\n", value, x);
      return per_row_.add(declaration(value), format("in{}", value));
    }
    fetches_ += format("      const auto in{} = fetch({}, tile);\n", value, x);
    per_element_.add(declaration(value), format("in{}.values()", value));
    if (schedule_.extents[value] == Extent::shared) return;
    streamed_.push_back(x);
    held_bytes_ += size_of(type(value).dtype);
  }

  /// A backward pass's dropout shares its bits with the forward one that it computes again.
  std::string noise_of(int value) const {
    return format("bits{}_{}", node_of(value).operands[2], node_of(value).operands[3]);
  }

  void add_noise(int value, unsigned order) {
    const std::string bits = noise_of(value);
    if (std::ranges::count(noises_, bits) > 0) return;
    noises_.push_back(bits);
    const auto word = [&](int operand) {
      const int source = node_of(value).operands[operand];
      return format("lines::word_of({})",
                    source < graph_.input_count ? name(source) : literal(node_of(source).value));
    };
    fetches_ += format(
        "      const auto {} = lines::dropout_bits<{:#x}>(RandomNumbers({}, {}), guide, tile);\n",
        bits, order, word(2), word(3));
    per_element_.add("unsigned " + bits, bits);
  }

  std::string row_formula(int value) const {
    const auto& [op, operands, unused] = node_of(value);
    if (schedule_.is_total[value]) return format("t{}.v{}", schedule_.after[value] - 1, value);
    if (op == "row_length")
      return schedule_.extents[operands[0]] == Extent::single ? "1" : "length";
    if (op == "default_epsilon")
      return type(operands[0]).dtype == DType::float64 ? "0x1p-52" : "0x1p-23";
    if (op == "dropout") {
      return format("lines::dropped({}, {}, {})", name(operands[0]), name(operands[1]),
                    noise_of(value));
    }
    const bool passes_on = op == "sum" || op == "amax" || op == "amin" || op.ends_with("_dims") ||
                           op == "sum_like" || op == "spread_like" ||
                           (op == "gradient_for" && schedule_.extents[value] == Extent::shared);
    return passes_on ? format("static_cast<{}>({})", held_type(value), name(operands[0]))
                     : formula(value);
  }

  /// Defines a function that gives `results` from the values `needed`, and returns the arguments
  /// for `map` that apply it.
  std::string add_function(const std::string& type, const std::string& function,
                           const std::vector<int>& needed, const Texts& results, bool is_per_row) {
    std::vector<bool> is_needed(types_.size());
    for (const int value : needed) is_needed[value] = true;
    std::string body;
    for (int value = static_cast<int>(types_.size()) - 1; value >= graph_.input_count; --value) {
      if (!is_needed[value]) continue;
      body.insert(0, format("  const {} = {};\n", declaration(value), row_formula(value)));
      if (schedule_.is_total[value]) continue;
      for (const int operand : data_operands(node_of(value))) is_needed[operand] = true;
    }
    functions_ += format("__forceinline__ {} {}({}{}) {{\n{}  return {{{}}};\n}}\n\n", type,
                         function, is_per_row ? "" : listed(per_element_.parameters),
                         fmt::join(per_row_.parameters, ", "), body, fmt::join(results, ", "));
    return format("[](auto... x) {{ return {}(x...); }}, {}", function,
                  fmt::join(per_row_.arguments, ", "));
  }

  void add_round(int round) {
    std::string members;
    Texts sums;
    Texts terms;
    std::vector<int> needed;
    int widest = 4;
    for (int value = graph_.input_count; value < std::ssize(types_); ++value) {
      if (!schedule_.is_total[value] || !schedule_.is_read[value] ||
          schedule_.after[value] != round + 1)
        continue;
      const auto& [op, operands, unused] = node_of(value);
      const std::string_view held = held_type(value);
      const bool is_sum = op.starts_with("sum");
      members +=
          format("  {} = {};\n", declaration(value),
                 is_sum ? "0" : format("{}<{}>()", op == "amax" ? "lowest" : "highest", held));
      sums.push_back(format("op::{0}(v{1}, other.v{1})",
                            is_sum         ? "add"
                            : op == "amax" ? "maximum"
                                           : "minimum",
                            value));
      terms.push_back(format("static_cast<{}>({})", held, name(operands[0])));
      needed.push_back(operands[0]);
      widest = std::max(widest, size_of(type(value).dtype));
    }
    const int bytes = static_cast<int>(needed.size()) * widest;
    passes_.summary_bytes = std::max(passes_.summary_bytes, bytes);
    if (passes_.summary_bytes > 4) passes_.summary_bytes = (passes_.summary_bytes + 7) / 8 * 8;

    const std::string totals = format("Totals{}", round);
    functions_ += format(
        "struct {0} {{\n{1}  __forceinline__ {0} operator+(const {0}& other) const {{ return "
        "{{{2}}}; }}\n}};\n\n",
        totals, members, fmt::join(sums, ", "));
    body_ += format(
        "    const auto t{0} = rows.template total<{0}>(held, {1}{{}}, [&](auto apply) {{\n"
        "      return apply({2});\n    }});\n",
        round, totals, add_function(totals, format("terms{}", round), needed, terms, false));
    per_row_.add(format("{} t{}", totals, round), format("t{}", round));
  }

  /// Defines the function for the outputs that have one element for each row, or for the others.
  /// Returns the arguments for `map` that apply it, and the statements that store its results.
  std::pair<std::string, std::string> add_results(bool is_per_row) {
    const std::string type = is_per_row ? "RowResults" : "Results";
    std::string members;
    std::string stores;
    Texts results;
    std::vector<int> needed;
    for (int i = 0; i < std::ssize(outputs_); ++i) {
      const int value = graph_.outputs[i];
      if ((schedule_.extents[value] == Extent::single) != is_per_row) continue;
      members += format("  {} y{};\n", held_in(outputs_[i]), i);
      needed.push_back(value);
      const std::string member = format("map([]({} r) {{ return r.y{}; }}, results)", type, i);
      if (is_place_sum(graph_, schedule_, value)) {
        results.push_back(format("static_cast<{}>({})", held_in(outputs_[i]), name(value)));
        stores += format("      rows.add(sums{0}, y{0}, tile, {1});\n", i, member);
        add_place_sum(i);
      } else {
        results.push_back(result(value, outputs_[i]));
        stores +=
            format("      store(y{}, {}, {});\n", i, is_per_row ? "rows.edge()" : "tile", member);
      }
    }
    if (needed.empty()) return {};
    functions_ += format("struct {} {{\n{}}};\n\n", type, members);
    return {add_function(type, is_per_row ? "row_results" : "element_results", needed, results,
                         is_per_row),
            stores};
  }

  void add_place_sum(int output) {
    before_ +=
        format("  auto sums{} = rows.template no_sums<{}>();\n", output, held_in(outputs_[output]));
    after_ += format("  rows.leave_sums(sums{0}, y{0});\n", output);
    sums_ += format("  if (program_id(1) == {0}) lines::add_parts<Config>(parts{1}, y{1});\n",
                    passes_.place_sums.size(), output);
    sum_parameters_.push_back(format("auto parts{0}, auto y{0}", output));
    passes_.place_sums.push_back(1 + graph_.input_count + output);
    held_bytes_ += std::max(size_of(outputs_[output]), 4);
  }

  void add_outputs() {
    for (std::size_t i = 0; i < outputs_.size(); ++i) parameters_.push_back(format("auto y{}", i));
    if (const auto [applied, stores] = add_results(false); !stores.empty()) {
      body_ += format(
          "    rows.finish(held, [&](auto tile, auto apply) {{\n"
          "      const auto results = apply({});\n{}    }});\n",
          applied, stores);
    }
    if (const auto [applied, stores] = add_results(true); !stores.empty()) {
      body_ +=
          format("    if (rows.writes_edge()) {{\n      const auto results = map({});\n{}    }}\n",
                 applied, stores);
    }
  }

  const Schedule& schedule_;
  std::span<const DType> outputs_;
  lines::PassSpec passes_;
  /// For each element that a thread holds.
  int held_bytes_ = 0;

  Inputs per_element_, per_row_;
  Texts parameters_, streamed_, noises_, sum_parameters_;
  /// The parts of the source: what precedes the kernel; the kernel's statements before its loop, in
  /// `hold`, after that, and after the loop; and those of the second entry.
  std::string functions_, before_, fetches_, body_, after_, sums_;
};

}  // namespace

Generated generate(std::string_view name, const Graph& graph, std::span<const TypedNode> types,
                   const Schedule& schedule, std::span<const DType> outputs, unsigned order) {
  return RowGenerator(graph, types, schedule, outputs, order).run(name);
}

}  // namespace tiletune::ops::rows
