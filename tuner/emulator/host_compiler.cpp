#include "tuner/emulator/host_compiler.h"

#include <fmt/format.h>
#include <sys/utsname.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <sstream>

#include "tuner/basics/environment.h"
#include "tuner/basics/errors.h"
#include "tuner/basics/finally.h"
#include "tuner/basics/subprocess.h"
#include "tuner/cuda/nvrtc.h"
#include "tuner/emulator/kept_directory.h"

namespace tiletune::detail::emulator {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view prelude_name = "prelude.h";

/// No macro can give `extern __shared__ float name[];` its meaning, so it becomes a pointer.
std::string without_extern_shared(std::string text) {
  constexpr std::string_view opening = "extern __shared__ ";
  for (std::size_t at = 0; (at = text.find(opening, at)) != std::string::npos; ++at) {
    const std::size_t end = text.find_first_of("[;\n", at);
    if (end == std::string::npos || text.compare(end, 2, "[]") != 0) continue;
    const std::size_t name = text.find_last_of(" *", end) + 1;
    const std::string variable = text.substr(name, end - name);
    const std::string type = text.substr(at + opening.size(), name - at - opening.size());
    // Outside a function, a pointer would be set before there is a block.
    const bool is_global = at == 0 || text[at - 1] == '\n';
    constexpr std::string_view memory = "::tiletune::emulator::block->dynamic_shared";
    text.replace(
        at, end + 2 - at,
        is_global
            ? fmt::format("typedef {0}* {1}_type;\n#define {1} (static_cast<{1}_type>({2}))\n",
                          type, variable, memory)
            : fmt::format("{0}* {1} = static_cast<decltype({1})>({2})", type, variable, memory));
  }
  return text;
}

void write_file(const fs::path& path, const std::string& text) {
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  if (!(std::ofstream(path) << without_extern_shared(text) << std::flush))
    fail("cannot write {}", path.string());
}

/// A compiler that is killed leaves its temporary files, so they go where we remove them.
std::string run_in(const fs::path& directory, std::vector<std::string> command,
                   const std::function<bool()>& cancel) {
  command.insert(command.begin(), {"env", "TMPDIR=" + directory.string()});
  return run(command, cancel);
}

/// The lines that include the library's headers before anything else can affect them.
std::string leading_includes(const std::string& text) {
  std::string includes;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("#include <tiletune/")) {
      includes += line + "\n";
    } else if (!line.empty() && !line.starts_with("//") && !line.starts_with("#line ")) {
      break;
    }
  }
  return includes;
}

}  // namespace

HostCompiler::HostCompiler() {
  std::istringstream words(environment("TILETUNE_EMULATOR_CXX"));
  command_.assign(std::istream_iterator<std::string>(words), {});
  if (command_.empty()) command_.emplace_back("c++");

  try {
    const std::string version = run({command_.front(), "--version"});
    name_ = version.substr(0, version.find('\n'));
  } catch (const Error& error) {
    fail("the emulator needs a C++20 compiler, as c++ or in TILETUNE_EMULATOR_CXX: {}",
         error.what());
  }
  for (std::size_t i = 1; i < command_.size(); ++i) name_ += " " + command_[i];
  utsname machine{};
  uname(&machine);
  architecture_ = fmt::format("emulator on {}", machine.machine);
}

std::vector<std::string> HostCompiler::command_with(
    const std::vector<std::string>& arguments) const {
  // Without contraction, results do not depend on whether the host has fused multiply-add.
  std::vector<std::string> command{
      command_.front(), "-std=c++20", "-O1", "-w", "-fPIC", "-fvisibility=hidden",
      "-fno-strict-aliasing", "-fno-rtti", "-ffp-contract=off",
      // A shortened trail of instantiations may lack the author's line.
      "-ftemplate-backtrace-limit=0"};
  command.insert(command.end(), arguments.begin(), arguments.end());
  for (const std::string& path : cuda::toolkit_include_directories()) {
    // NVIDIA's wheel of the runtime has headers that include crt/, which is in another wheel.
    const bool is_incomplete = fs::exists(path + "/vector_types.h") && !fs::exists(path + "/crt");
    if (!is_incomplete) command.push_back("-I" + path);
  }
  command.insert(command.end(), command_.begin() + 1, command_.end());
  return command;
}

std::optional<fs::path> HostCompiler::precompiled(const std::string& text, const Source& source,
                                                  const std::function<bool()>& cancel) const {
  std::map<std::string, std::string> files = source.headers;
  std::erase_if(files, [](const auto& file) { return !file.first.starts_with("tiletune/"); });
  files.emplace(prelude_name, leading_includes(text));

  std::string key = name_;
  for (const std::string& word : command_with({})) key += "\n" + word;
  for (const auto& [name, file] : files) key += fmt::format("\n{} {} {}", name, file.size(), file);
  return kept_directory(key, [&](const fs::path& directory) {
    for (const auto& [name, file] : files) write_file(directory / name, file);
    // GCC and Clang both look for this name when told to include the prelude.
    const std::string prelude = directory / prelude_name;
    run_in(directory,
           command_with({"-I" + directory.string(), "-c", "-x", "c++-header", prelude, "-o",
                         prelude + ".gch"}),
           cancel);
    return !cancel();
  });
}

Compilation HostCompiler::compile(const Program& program,
                                  const std::function<bool()>& cancel) const {
  std::string pattern = fs::temp_directory_path() / "tiletune-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) fail("cannot make {}: {}", pattern, std::strerror(errno));
  const fs::path directory = pattern;
  const Finally clean_up([&] {
    std::error_code ignored;
    fs::remove_all(directory, ignored);
  });

  Compilation compilation;
  std::string text = "#include <tiletune/emulator/cuda.cuh>\n" + program.text;
  for (const std::string& entry : program.entries) {
    const std::string& symbol = compilation.symbols.emplace_back(
        fmt::format("tiletune_entry_{}", compilation.symbols.size()));
    text += fmt::format(
        "extern \"C\" [[gnu::visibility(\"default\")]] void {}(tiletune::emulator::Block* block, "
        "void** parameters) {{\n"
        "  tiletune::emulator::invoke({}, block, parameters);\n}}\n",
        symbol, entry);
  }
  write_file(directory / "program.cpp", text);
  for (const auto& [name, header] : program.source.headers) write_file(directory / name, header);

  std::vector<std::string> macros;
  std::ranges::copy_if(program.source.options, std::back_inserter(macros),
                       [](const std::string& option) {
                         return option.starts_with("-D") || option.starts_with("-U");
                       });
  const auto compile_with = [&](std::vector<std::string> arguments) {
    arguments.insert(arguments.end(), {"-shared", "-I" + directory.string(),
                                       directory / "program.cpp", "-o", directory / "program.so"});
    compilation.log = run_in(directory, command_with(arguments), cancel);
  };
  // A macro from the command line could change what the headers mean.
  if (const auto headers =
          macros.empty() ? precompiled(text, program.source, cancel) : std::nullopt)
    compile_with({"-I" + headers->string(), "-include", *headers / prelude_name});
  // Precompiled headers may have been damaged or outdated, so a failure with them is not final.
  if (!fs::exists(directory / "program.so")) compile_with(macros);
  if (cancel()) return {Compilation::Status::cancelled};

  if (const std::ifstream library{directory / "program.so", std::ios::binary}) {
    compilation.status = Compilation::Status::ok;
    compilation.image = (std::ostringstream() << library.rdbuf()).str();
  }
  return compilation;
}

}  // namespace tiletune::detail::emulator
