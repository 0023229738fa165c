#include <fmt/format.h>
#include <unistd.h>

#include <cstring>

#include "cli/commands.h"
#include "cli/output.h"
#include "tuner/basics/errors.h"
#include "tuner/basics/subprocess.h"
#include "tuner/basics/worker_program.h"
#include "tuner/compile/builder.h"
#include "tuner/cuda/cuda_device.h"
#include "tuner/cuda/nvrtc.h"
#include "tuner/dispatch/dispatch.h"
#include "tuner/dispatch/selection.h"
#include "tuner/kernel/key.h"
#include "tuner/process/process.h"

namespace tiletune::cli {
namespace {

namespace fs = std::filesystem;

class Checklist {
 public:
  /// `test` returns what it found, or throws. Returns whether it passed.
  bool check(const std::string& name, const std::string& remedy,
             const std::function<std::string()>& test) {
    try {
      rows.push_back({{"check", name}, {"status", "ok"}, {"detail", test()}});
      return true;
    } catch (const std::runtime_error& error) {
      rows.push_back(
          {{"check", name}, {"status", "failed"}, {"detail", error.what()}, {"remedy", remedy}});
      failed = true;
      return false;
    }
  }

  void skip(const std::string& name, const std::string& reason) {
    rows.push_back({{"check", name}, {"status", "skipped"}, {"detail", reason}});
  }

  Json rows = Json::array();
  bool failed = false;
};

KernelSpec small_kernel() {
  return {
      .source = "template <class Config> __global__ void check(float* y) { y[threadIdx.x] = 1; }",
      .entry = "check",
      .grid = [](const Config&, const Problem&) { return 1; },
      .block = [](const Config&, const Problem&) { return 32; }};
}

std::string check_driver() {
  std::vector<std::string> gpus(detail::cuda::device_count());
  if (gpus.empty()) detail::fail("it sees no GPU");
  std::size_t unusable = 0;
  for (int i = 0; i < std::ssize(gpus); ++i) {
    try {
      gpus[i] = detail::describe_gpu(detail::Process::get().device(i).gpu());
    } catch (const Error& error) {
      gpus[i] = fmt::format("GPU {} is unusable: {}", i, error.what());
      ++unusable;
    }
  }
  if (unusable == gpus.size()) detail::fail("{}", fmt::join(gpus, "; "));
  return fmt::format("{}", fmt::join(gpus, "; "));
}

/// Compiles to a binary as a first call does, which is in a worker where there is one.
std::string check_nvrtc() {
  const detail::cuda::Nvrtc compiler(90);
  const detail::Source source(small_kernel());
  const detail::BuildRequest request{
      &source, {.launches = {{.entry = "check", .operands = std::vector<Operand>{}}}}, true};
  cache::Store in_memory({});
  const detail::Build build = detail::Builder{compiler, in_memory, {}}.build({&request, 1}).front();
  if (build.error) detail::fail("it cannot compile: {}", *build.error);
  return fmt::format("{} compiled a kernel for {}", compiler.name(), compiler.architecture());
}

/// The version of CUPTI that the worker has loaded.
std::string ask_worker() {
  std::string answer = detail::run({detail::worker_path(), "--version"});
  answer.erase(answer.find_last_not_of('\n') + 1);
  constexpr std::string_view expected = TILETUNE_VERSION " with ";
  if (!answer.starts_with(expected))
    detail::fail("{} says: {}", detail::worker_path().string(), answer);
  return answer.substr(expected.size());
}

/// Tunes a kernel from end to end, in no cache, and returns the timer's name.
std::string timer_of_a_trial() {
  Settings alone = settings();
  alone.cache.clear();
  alone.shipped_caches.clear();
  configure(alone);
  std::string timer;
  const Tensor y({32});
  detail::intercept([&] { Kernel{small_kernel()}({}, out(y)); },
                    [&](const detail::Call& call) {
                      timer = detail::select(call, detail::OfflineOptions{5}).winner.timer;
                    });
  return timer;
}

std::string check_contents(const fs::path& path) {
  const cache::Database database = open_existing(path);
  cache::Statement verdict = database.connection().prepare("PRAGMA quick_check(1)");
  if (const std::string text = verdict.step() ? verdict.text() : ""; text != "ok")
    detail::fail("{} is damaged: {}", path.string(), text);
  for (cache::Statement row = database.connection().prepare("SELECT image, checksum FROM binaries");
       row.step();) {
    const cache::Binary binary(row.text());
    if (binary.checksum != row.text()) detail::fail("a binary in {} is damaged", path.string());
  }
  return fmt::format("{} has {} in {}", path.string(), count_of(database.winner_count(), "winner"),
                     size_text(static_cast<double>(fs::file_size(path))));
}

/// SQLite writes a journal beside the file, so the directory must take writes too.
std::string check_own_cache(const fs::path& path) {
  if (path.empty()) detail::fail("no variable says where it is");
  const bool exists = fs::exists(path);
  const std::string contents =
      exists ? check_contents(path) : path.string() + " will be made on first use";
  fs::path directory = path.parent_path();
  while (!fs::exists(directory)) directory = directory.parent_path();
  if (!fs::is_directory(directory)) detail::fail("{} is not a directory", directory.string());
  for (const fs::path& place : {exists ? path : directory, directory}) {
    if (access(place.c_str(), W_OK) != 0)
      detail::fail("cannot write to {}: {}", place.string(), std::strerror(errno));
  }
  return contents;
}

void check_tools(Checklist& checklist, bool emulated) {
  bool can_tune = false;
  if (emulated) {
    checklist.skip("driver", "the emulator needs none");
    can_tune = checklist.check(
        "emulator", "Install g++ 12 or later, or name a C++20 compiler in TILETUNE_EMULATOR_CXX.",
        [] { return detail::Process::get().device(0).compiler().name(); });
  } else {
    can_tune = checklist.check(
        "driver",
        "Install NVIDIA's driver 580 or later, and see that nvidia-smi lists a GPU and that "
        "CUDA_VISIBLE_DEVICES does not hide it. A container needs --gpus all.",
        check_driver);
  }
  checklist.check("NVRTC",
                  "Install NVRTC 13 (in the CUDA Toolkit, or the wheel nvidia-cuda-nvrtc), with "
                  "libnvrtc-builtins beside it.",
                  check_nvrtc);

  std::string cupti;
  const bool has_worker =
      checklist.check("worker",
                      "Install tiletune again, so that tiletune-worker is beside its library. If "
                      "libcupti is missing, install CUPTI 13 (in the CUDA Toolkit, or the wheel "
                      "nvidia-cuda-cupti) or add its directory to LD_LIBRARY_PATH.",
                      [&] {
                        cupti = ask_worker();
                        return detail::worker_path().string();
                      });

  std::string timer;
  if (can_tune) {
    checklist.check(
        "trial",
        "Run again with TILETUNE_LOG=trials to see each step. The GPU needs about 1 GiB free.",
        [&] {
          timer = timer_of_a_trial();
          return "a kernel was compiled, checked and timed";
        });
  } else {
    checklist.skip("trial", "there is no device");
  }
  if (!has_worker) return checklist.skip("CUPTI", "it is loaded by the worker");
  if (emulated || timer.empty()) return checklist.skip("CUPTI", "it loads, but has no GPU to time");
  checklist.check(
      "CUPTI",
      "Run outside any profiler, with the GPU in the default compute mode (nvidia-smi -c "
      "DEFAULT). Tuning works without it, but ranks short kernels less well.",
      [&] {
        if (timer != "cupti") detail::fail("{} loads, but trials are timed with {}", cupti, timer);
        return cupti;
      });
}

}  // namespace

ExitCode doctor(bool json) {
  const Settings given = settings();
  Checklist checklist;
  check_tools(checklist, given.device == Backend::emulator);
  checklist.check(
      "cache",
      "Set TILETUNE_CACHE to a file that only you can write, or you and a group for which "
      "TILETUNE_TRUST_GROUP=1 vouches. A damaged cache "
      "is safe to delete.",
      [&] { return check_own_cache(given.cache); });
  for (const fs::path& path : given.shipped_caches) {
    checklist.check(
        "shipped cache",
        "Correct TILETUNE_SHIPPED_CACHES, or copy the file again with the mode 644 or 444.",
        [&] { return check_contents(path); });
  }

  if (json) {
    print_json(checklist.rows);
  } else {
    for (const Json& row : checklist.rows) {
      fmt::print("{:9}{:15}{}\n", row.value("status", ""), row.value("check", ""),
                 row.value("detail", ""));
      if (row.contains("remedy"))
        fmt::print("{:9}{:15}{}\n", "", "to mend it:", row.value("remedy", ""));
    }
  }
  return checklist.failed ? partial_failure : success;
}

}  // namespace tiletune::cli
