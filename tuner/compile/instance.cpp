#include "tuner/compile/instance.h"

#include <fmt/format.h>

#include <ranges>

#include "cache/hash.h"
#include "tuner/arguments/layout.h"
#include "tuner/arguments/tensor_map.h"
#include "tuner/basics/errors.h"

namespace tiletune::detail {
namespace {

// Part of every instance's identity. Raise it when the generated code changes its meaning.
constexpr int generator_version = 1;

bool is_spelled_out(const Source& source, const std::string& entry) {
  return source.macros || entry.find('<') != std::string::npos;
}

std::string view_type(const Argument& argument) {
  const Layout layout(argument);
  return fmt::format("tiletune::View<{}{}, {}, tiletune::Layout<{}, {}, {}, {}, {}>>",
                     argument.is_written() ? "" : "const ", cuda_name_of(argument.tensor.dtype()),
                     std::max(argument.tensor.rank(), 1), layout.alignment, layout.unit_dim,
                     layout.multiple, layout.broadcast_dims,
                     layout.has_32_bit_index ? "int" : "long long");
}

std::string map_type(const Argument& argument, const MappedTile& tile) {
  map_fields(argument.tensor, tile);  // Its complaint is clearer than the compiler's.
  return fmt::format("tiletune::TensorMap<{}, {}, {}, {}>", view_type(argument), tile.rows,
                     tile.cols, tile.blocks);
}

/// The names and the values of a configuration, as a source sees them.
std::vector<std::pair<std::string, std::string>> spelled(const Config& config) {
  std::vector<std::pair<std::string, std::string>> entries;
  for (const auto& [name, value] : config) {
    name.starts_with(float_prefix)
        ? entries.emplace_back(name.substr(float_prefix.size()),
                               fmt::format("__builtin_bit_cast(float, {:#x}u)", value))
        : entries.emplace_back(name, std::to_string(value));
  }
  return entries;
}

// NVRTC only warns when a source redefines a macro. So each parameter is defined through a second
// macro, and afterwards we change that one and see whether the parameter follows.
std::string define_macros(const Config& config) {
  std::string text;
  for (const auto& [name, value] : spelled(config)) {
    text += fmt::format("#define tiletune_value_{0} {1}\n#define {0} tiletune_value_{0}\n", name,
                        value);
  }
  return text;
}

std::string check_and_undefine_macros(const Config& config) {
  std::string text;
  for (const auto& [name, value] : spelled(config)) {
    text += fmt::format(R"(#undef tiletune_value_{0}
#define tiletune_value_{0} 987654321
#if {0} != 987654321
#error "the source redefines the parameter {0}; remove its #define, or put #ifndef {0} around it"
#endif
#undef {0}
)",
                        name);
  }
  return text;
}

std::string signature_label(const Instance& instance) {
  return "tiletune signature " + instance.id + ":";
}

/// The namespace of an instance's `Config`, which a profiler shows after the kernel's name. It
/// has only the first parameters, since a very long symbol is not demangled.
std::string namespace_of(const Instance& instance) {
  std::string name = "tiletune_";
  for (const auto& [parameter, value] : instance.config | std::views::take(4))
    name += fmt::format("{}{}_", parameter, value);
  std::ranges::replace(name, '-', 'm');
  return name + instance.id.substr(0, 8);
}

std::string define_config(const Config& config) {
  std::string text = "struct Config {\n";
  for (const auto& [name, value] : spelled(config)) {
    text += fmt::format("  static constexpr auto {} = {};\n", name, value);
  }
  return text + "};\n";
}

/// Defines `tiletune_entry()`, the kernel's address, and `tiletune_takes_views`.
std::string define_entry(const Instance& instance) {
  const std::string config = instance.source->macros ? "" : define_config(instance.config);
  // Qualified, the author's own kernel is found before a word of the tile library with its name.
  const std::string entry = (instance.entry.starts_with("::") ? "" : "::") + instance.entry;
  if (is_spelled_out(*instance.source, instance.entry)) {
    return fmt::format(R"({}constexpr bool tiletune_takes_views = false;
constexpr auto tiletune_entry() {{ return &{}; }}
)",
                       config, entry);
  }
  // A kernel of raw pointers takes only the Config. If neither form fits, the error is the usual
  // one's.
  return fmt::format(R"({0}template <class... TiletuneArguments>
constexpr bool tiletune_fits = requires {{ tiletune::entry::accept(&{1}<TiletuneArguments...>); }};
constexpr bool tiletune_takes_views = tiletune_fits<Config{2}> || !tiletune_fits<Config>;
template <class TiletuneConfig = Config>
constexpr auto tiletune_entry() {{
  if constexpr (tiletune_takes_views) {{
    return &{1}<TiletuneConfig{2}>;
  }} else {{
    return &{1}<TiletuneConfig>;
  }}
}}
)",
                     config, entry, instance.views);
}

}  // namespace

Argument resolve(const Operand& operand, const Plan& plan, std::span<const Argument> arguments) {
  if (operand.source == Operand::Source::literal) return operand.value;
  Argument argument =
      operand.source == Operand::Source::argument
          ? arguments[operand.index]
          : inout({nullptr, plan.scratch[operand.index].dtype, plan.scratch[operand.index].sizes});
  if (operand.sizes) argument.tensor = argument.tensor.as_strided(*operand.sizes, operand.strides);
  return argument;
}

Instance::Instance(const Source& code, const Compiler& compiler, const Launch& launch,
                   const Plan& plan, std::span<const Argument> arguments)
    : source(&code), entry(launch.entry), config(launch.config) {
  if (!is_spelled_out(code, entry)) {
    for (const Operand& operand : launch.operands.value()) {
      const Argument argument = resolve(operand, plan, arguments);
      if (!argument.is_tensor()) continue;
      views += operand.tile ? ", " + map_type(argument, *operand.tile) : ", " + view_type(argument);
    }
  }
  const std::string compilation =
      fmt::format("{}\n{}\n{}\n{}\n{}\n{}\n", generator_version, code.digest,
                  fmt::join(code.options, "\n"), compiler.name(), compiler.architecture(), entry);
  std::vector<Config::Entry> entries(config.begin(), config.end());
  for (const bool sorted : {false, true}) {
    if (sorted) std::ranges::sort(entries);
    std::string text = compilation;
    for (const auto& [name, value] : entries)
      text.append(name).append("=").append(std::to_string(value)).append(" ");
    if (!entries.empty()) text.pop_back();
    id_without_views = cache::hash(text);
    id = cache::hash(id_without_views + views);
    if (stored_ids.empty() || stored_ids.front() != id)
      stored_ids.insert(stored_ids.begin(), {id, id_without_views});
  }
}

bool Instance::can_share_program(const Instance& other) const {
  return source == other.source && (!source->macros || std::ranges::equal(config, other.config));
}

cache::Function Instance::function_in(std::shared_ptr<const cache::Binary> binary,
                                      std::string symbol) const {
  const std::string label = signature_label(*this);
  const std::size_t start = binary->image.find(label);
  if (start == std::string::npos) fail("the binary of {} has no signature", entry);
  const std::string_view text = &binary->image[start + label.size()];
  return {text.starts_with('y') ? id : id_without_views, std::move(symbol),
          std::string(text.substr(1)), std::move(binary)};
}

Program make_program(std::span<const Instance* const> instances) {
  const Source& source = *instances.front()->source;
  const Config macros = source.macros ? instances.front()->config : Config{};

  Program program{source, {}, {}};
  program.text = fmt::format(
      "#include <tiletune/tuner/entry.cuh>\n{}#line 1 \"source.cu\"\n{}\n\n#line 1 "
      "\"generated.cu\"\n",
      define_macros(macros), source.text);
  for (const Instance* instance : instances) {
    const std::string space = namespace_of(*instance);
    program.text += fmt::format("namespace {} {{\n{}}}\n", space, define_entry(*instance));
    program.entries.push_back(space + "::tiletune_entry()");
  }
  program.text += check_and_undefine_macros(macros);
  for (std::size_t i = 0; i < instances.size(); ++i) {
    program.text += fmt::format(
        "__device__ auto tiletune_signature_{} = "
        "tiletune::entry::Describe<decltype({})>::with_label(\"{}\", "
        "{}::tiletune_takes_views);\n",
        i, program.entries[i], signature_label(*instances[i]), namespace_of(*instances[i]));
  }
  return program;
}

}  // namespace tiletune::detail
