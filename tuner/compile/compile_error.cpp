#include "tuner/compile/compile_error.h"

#include <fmt/format.h>

#include <algorithm>
#include <regex>
#include <sstream>

#include "tuner/compile/declaration.h"
#include "tuner/compile/instance.h"

namespace tiletune::detail {
namespace {

// A cause is cut here, since the rest is a list of template arguments.
constexpr std::size_t longest_cause = 240;

struct Complaint {
  std::optional<SourceLine> line;
  std::string cause;
  /// All that the compiler said of this error.
  std::string whole{};
};

/// The author's line that one line of a log refers to, in any of the compilers' spellings.
std::optional<SourceLine> authors_line_in(const std::string& text) {
  static const std::regex leading(R"(^(?:\S*/)??(source\.cu|user/[^:(]+)[:(](\d{1,9}))");
  static const std::regex trailing(R"(at line (\d{1,9}) of (source\.cu|user/.+)$)");
  const std::string start = text.substr(0, longest_cause);
  const std::string end = text.substr(text.size() - std::min(text.size(), longest_cause));
  std::smatch found;
  if (std::regex_search(start, found, leading)) return SourceLine{found[1], std::stoi(found[2])};
  if (std::regex_search(end, found, trailing)) return SourceLine{found[2], std::stoi(found[1])};
  return std::nullopt;
}

/// An error inside the library has a trail of instantiations that leads to the author's line. GCC
/// prints that trail before the error, and the others after it.
std::optional<Complaint> first_complaint(const std::string& log) {
  constexpr std::string_view marker = "error: ";
  std::optional<Complaint> complaint;
  std::optional<SourceLine> required_from;
  std::string function;
  std::istringstream lines(log);
  for (std::string text; std::getline(lines, text);) {
    const std::size_t at = text.starts_with(' ') ? std::string::npos : text.find(marker);
    const std::optional<SourceLine> line = authors_line_in(text);
    if (at != std::string::npos) {
      if (complaint) break;
      complaint = {line ? line : required_from, text.substr(at + marker.size(), longest_cause)};
      complaint->whole = function;
    } else if (!complaint) {
      if (text.find("In instantiation of") != std::string::npos) function = text;
      if (line && !required_from && text.find("required ") != std::string::npos)
        required_from = line;
    } else if (!complaint->line) {
      complaint->line = line;
    }
    if (complaint) complaint->whole += text;
  }
  return complaint;
}

std::string describe_given(const Argument& operand) {
  if (!operand.is_tensor()) return "a number";
  return fmt::format("a {}-D tensor, {}{}", operand.tensor.rank(), name_of(operand.tensor.dtype()),
                     to_string(operand.tensor.sizes()));
}

/// Returns how an operand fails to suit its parameter, or nothing.
std::string misfit(const DeclaredParameter& parameter, const Argument& operand) {
  const std::string title = fmt::format("the parameter `{}`", parameter.text);
  if (!parameter.is_view) {
    const bool takes_tensors = parameter.text.find_first_of("*<[") != std::string::npos ||
                               parameter.text.find("auto") != std::string::npos;
    return takes_tensors || !operand.is_tensor()
               ? ""
               : fmt::format("{} takes no tensor, and is given {}", title, describe_given(operand));
  }
  if (!operand.is_tensor() || std::max(operand.tensor.rank(), 1) !=
                                  parameter.rank.value_or(std::max(operand.tensor.rank(), 1))) {
    const std::string rank = parameter.rank ? fmt::format("{}-D ", *parameter.rank) : "";
    return fmt::format("{} wants a {}tensor, and is given {}", title, rank,
                       describe_given(operand));
  }
  if (parameter.is_output && !operand.is_written())
    return fmt::format("{} is written, so its argument must be marked out or inout", title);
  return "";
}

/// The compiler says only that it cannot deduce the kernel's template arguments.
std::optional<Complaint> misfit_of_arguments(const Source& source, const Plan& plan,
                                             const Launch& launch,
                                             std::span<const Argument> arguments) {
  const std::optional<Declaration> declaration = find_declaration(source, launch.entry);
  if (!declaration) return std::nullopt;
  const auto& [line, parameters] = *declaration;
  const std::vector<Operand>& operands = launch.operands.value();
  if (operands.size() != parameters.size()) {
    std::vector<std::string> names;
    names.reserve(parameters.size());
    for (const DeclaredParameter& parameter : parameters) names.push_back(parameter.name);
    return Complaint{
        line, fmt::format("{} has {} parameters ({}), and is given {} arguments", launch.entry,
                          names.size(), fmt::join(names, ", "), operands.size())};
  }
  const auto has_own_type = [](const DeclaredParameter& parameter) {
    return !parameter.is_view && parameter.text.find("auto") == std::string::npos &&
           (parameter.text.find('*') != std::string::npos ||
            parameter.text.find("View") != std::string::npos);
  };
  if (const auto other = std::ranges::find_if(parameters, has_own_type);
      other != parameters.end() && std::ranges::any_of(parameters, &DeclaredParameter::is_view)) {
    return Complaint{
        line,
        fmt::format(
            "beside an Input or an Output, `{}` must be one too; `{}.data` is then its pointer",
            other->text, other->name)};
  }
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (std::string cause = misfit(parameters[i], resolve(operands[i], plan, arguments));
        !cause.empty())
      return Complaint{line, std::move(cause)};
  }
  return std::nullopt;
}

std::optional<Complaint> view_without_auto(const Source& source, const Launch& launch) {
  const std::optional<Declaration> declaration = find_declaration(source, launch.entry);
  if (!declaration) return std::nullopt;
  for (const DeclaredParameter& parameter : declaration->parameters) {
    if (parameter.is_view && parameter.text.find("auto") == std::string::npos)
      return Complaint{declaration->line,
                       fmt::format("`{}` needs `auto` before its name", parameter.text)};
  }
  return std::nullopt;
}

/// For the mistakes of those who are used to another library.
std::string advice_on(const Complaint& complaint, const std::string& line) {
  const auto says = [&](std::string_view words) {
    return complaint.cause.find(words) != std::string::npos;
  };
  const auto has = [&](std::string_view code) { return line.find(code) != std::string::npos; };
  if (has("dot(") &&
      (says("operator") || says("void") || says("no matching") || says("no instance")))
    return "`dot(a, b, sum)` adds to the variable `sum` and returns nothing, and `dot(a, b, tile)` "
           "returns the product.\n";
  if (has("?") && says("bool"))
    return "To choose element by element, use `where(condition, yes, no)`.\n";
  if (has(".cols()") && says("deleted"))
    return "The rows of this tile start at different columns. Load a broadcast tensor with the "
           "tile itself.\n";

  static const std::regex extreme(R"((function|call to|of) \W{1,3}(auto |tiletune::)?(max|min)\b)");
  static const std::regex presence(R"(\bhas_(\w+))");
  static const std::regex of_dot(R"(\b(grouped|ProductTile|matrix_product|pipeline|dot)\b)");
  std::smatch found;
  if (says("not declared") || says("undefined") || says("does not name") ||
      says("not a template") || says("must be available")) {
    if (says("Lines")) return "That needs `#include <tiletune/lines.cuh>`.\n";
    if (std::regex_search(complaint.cause, of_dot))
      return "That needs `#include <tiletune/dot.cuh>`.\n";
  }
  if (says("member") && std::regex_search(complaint.cause, found, presence))
    return fmt::format("In Python, naming {} in `optional` defines that.\n", found.str(1));
  if (!std::regex_search(complaint.whole, found, extreme) ||
      complaint.whole.find("Fragment") == std::string::npos)
    return "";
  return fmt::format(
      "`{0}<Axis>(a)` reduces a tile. To compare element by element, use `{0}imum(a, b)`.\n",
      found.str(3));
}

}  // namespace

std::string explain_compile_error(const std::string& log, const Source& source, const Plan& plan,
                                  const Launch& launch, std::span<const Argument> arguments) {
  std::optional<Complaint> complaint = first_complaint(log);
  // An error in the generated code is about the kernel's name or its arguments.
  if (log.find("generated.cu") < log.find('\n', log.find("error: "))) {
    if (auto found = misfit_of_arguments(source, plan, launch, arguments)) complaint = found;
  }
  if (auto found = view_without_auto(source, launch)) complaint = found;
  if (!complaint || !complaint->line) return log;

  const SourceLine& line = complaint->line.value();
  const std::string text = text_of(source, line);
  return fmt::format("{}, line {}: {}\n    {}\n{}\nThe compiler's whole message:\n{}",
                     line.file.substr(line.file.rfind('/') + 1), line.number, complaint->cause,
                     text.substr(std::min(text.find_first_not_of(" \t"), text.size())),
                     advice_on(*complaint, text), log);
}

}  // namespace tiletune::detail
