#include "tuner/cuda/nvrtc.h"

#include <dlfcn.h>
#include <nvrtc.h>

#include <filesystem>

#include "tuner/compile/embedded.h"
#include "tuner/errors.h"
#include "tuner/finally.h"

namespace tiletune::detail::cuda {
namespace {

void check(nvrtcResult result) {
  if (result != NVRTC_SUCCESS) fail("NVRTC failed: {}", nvrtcGetErrorString(result));
}

std::vector<const char*> c_strings(const std::vector<std::string>& strings) {
  std::vector<const char*> pointers;
  pointers.reserve(strings.size());
  for (const std::string& text : strings) pointers.push_back(text.c_str());
  return pointers;
}

nvrtcProgram create(const Program& program) {
  std::vector<std::string> names;
  std::vector<std::string> texts;
  for (const auto& [name, text] : program.source.headers) {
    names.push_back(name);
    texts.push_back(text);
  }
  for (const auto& [path, text] : embedded_files()) {
    if (!path.starts_with(standard_directory)) continue;
    const std::filesystem::path name = path.substr(standard_directory.size());
    names.insert(names.end(), {name, "c" + name.stem().string()});
    texts.insert(texts.end(), {std::string(text), fmt::format("#include <{}>\n", name.string())});
  }
  nvrtcProgram handle = nullptr;
  check(nvrtcCreateProgram(&handle, program.text.c_str(), "program.cu",
                           static_cast<int>(names.size()), c_strings(texts).data(),
                           c_strings(names).data()));
  return handle;
}

std::string fetch(nvrtcProgram handle, decltype(&nvrtcGetCUBINSize) get_size,
                  decltype(&nvrtcGetCUBIN) get) {
  std::size_t size = 0;
  check(get_size(handle, &size));
  std::string bytes(size, '\0');
  check(get(handle, bytes.data()));
  return bytes;
}

/// From ptxas's report, such as "Function properties for NAME\n 0 bytes stack frame, 0 bytes spill
/// stores, 0 bytes spill loads\nptxas info : Used 32 registers".
cache::Resources resources_in(const std::string& log, const std::string& symbol) {
  const std::size_t start = log.find("Function properties for " + symbol + "\n");
  const auto number_after = [&](std::string_view words) {
    const std::size_t at = log.find(words, start);
    return at == std::string::npos ? 0 : std::strtoll(&log[at + words.size()], nullptr, 10);
  };
  return {number_after("Used "), number_after("stack frame, ")};
}

}  // namespace

std::vector<std::string> toolkit_include_directories() {
  // Beside the library is right for a toolkit and for NVIDIA's wheels.
  Dl_info library{};
  dladdr(reinterpret_cast<const void*>(&nvrtcVersion), &library);
  return {std::filesystem::path(library.dli_fname).parent_path() / "../include",
          "/usr/local/cuda/include"};
}

// A binary serves one kind of GPU anyway, so it may as well have that kind's own instructions.
Nvrtc::Nvrtc(int sm) : architecture_(fmt::format("sm_{}{}", sm, sm >= 90 ? "a" : "")) {
  int major = 0;
  int minor = 0;
  check(nvrtcVersion(&major, &minor));
  name_ = fmt::format("NVRTC {}.{}", major, minor);
}

Compilation Nvrtc::compile(const Program& program, const std::function<bool()>& cancel) const {
  return compile(program, cancel, false);
}

std::string Nvrtc::ptx(const Program& program) const {
  Compilation compilation = compile(program, [] { return false; }, true);
  if (compilation.status != Compilation::Status::ok)
    fail("it does not compile:\n{}", compilation.log);
  std::erase(compilation.image, '\0');
  return compilation.image;
}

Compilation Nvrtc::compile(const Program& program, const std::function<bool()>& cancel,
                           bool to_ptx) const {
  nvrtcProgram handle = create(program);
  const Finally destroy([&] { nvrtcDestroyProgram(&handle); });
  for (const std::string& entry : program.entries)
    check(nvrtcAddNameExpression(handle, entry.c_str()));
  const auto should_cancel = [](void* payload, void*) {
    return (*static_cast<const std::function<bool()>*>(payload))() ? 1 : 0;
  };
  check(nvrtcSetFlowCallback(handle, should_cancel, const_cast<std::function<bool()>*>(&cancel)));

  // We keep binaries ourselves, so NVRTC's cache would only add to the disk, and drop the report.
  std::vector<std::string> options{"--std=c++20",
                                   "--gpu-architecture=" + architecture_,
                                   "--device-as-default-execution-space",
                                   "--no-source-include",
                                   "--no-cache",
                                   "--ptxas-options=--verbose"};
  for (const std::string& directory : toolkit_include_directories())
    options.push_back("-I" + directory);
  options.insert(options.end(), program.source.options.begin(), program.source.options.end());
  const nvrtcResult result =
      nvrtcCompileProgram(handle, static_cast<int>(options.size()), c_strings(options).data());
  if (result == NVRTC_ERROR_CANCELLED) return {Compilation::Status::cancelled};
  if (result == NVRTC_ERROR_OUT_OF_MEMORY) throw OutOfMemory("NVRTC ran out of memory");

  Compilation compilation{Compilation::Status::failed,
                          fetch(handle, nvrtcGetProgramLogSize, nvrtcGetProgramLog)};
  std::erase(compilation.log, '\0');
  if (result != NVRTC_SUCCESS) {
    if (compilation.log.empty()) compilation.log = nvrtcGetErrorString(result);
    return compilation;
  }
  compilation.status = Compilation::Status::ok;
  compilation.image = to_ptx ? fetch(handle, nvrtcGetPTXSize, nvrtcGetPTX)
                             : fetch(handle, nvrtcGetCUBINSize, nvrtcGetCUBIN);
  for (const std::string& entry : program.entries) {
    const char* symbol = nullptr;
    check(nvrtcGetLoweredName(handle, entry.c_str(), &symbol));
    compilation.symbols.emplace_back(symbol);
    compilation.resources.push_back(resources_in(compilation.log, symbol));
  }
  return compilation;
}

}  // namespace tiletune::detail::cuda
