#include "tests/support/fixture.h"

#include <cmath>
#include <fstream>
#include <random>
#include <sstream>

#include "tuner/basics/environment.h"
#include "tuner/basics/finally.h"
#include "tuner/process/process.h"

namespace tiletune::test {

bool on_gpu() {
  static const bool answer = [] {
    const std::string chosen = detail::environment("TILETUNE_DEVICE");
    if (!chosen.empty()) return chosen == "cuda";
    try {
      synchronize();
      return true;
    } catch (const Error&) {
      return false;
    }
  }();
  return answer;
}

Gpu gpu_under_test() { return detail::Process::get().device(current_device).gpu(); }

Coverage coverage() {
  const std::string chosen = detail::environment("TILETUNE_ALL_SAMPLES");
  const bool runs_all = chosen.empty() ? on_gpu() : chosen != "0";
  return runs_all ? Coverage::every_candidate : Coverage::every_value;
}

Fresh::Fresh() {
  std::string pattern = std::filesystem::temp_directory_path() / "tiletune-test-XXXXXX";
  directory_ = mkdtemp(pattern.data());
  cache_ = directory_ / "cache.sqlite";
  Settings own = detail::settings_from_environment();
  own.cache = cache_;
  own.shipped_caches.clear();
  own.misses.clear();
  own.mode = Mode::tune;
  own.device = on_gpu() ? Backend::cuda : Backend::emulator;
  own.log = LogLevel::warnings;
  own.sync = false;
  own.search = Search::guided;
  own.budget_seconds = 600;
  own.max_candidates = 1000;
  configure(own);
}

Fresh::~Fresh() {
  std::error_code ignored;
  std::filesystem::remove_all(directory_, ignored);
}

void Fresh::restart(const std::function<void(Settings&)>& change) {
  Settings next = settings();
  if (change) change(next);
  configure(next);
}

Stats Fresh::counted() {
  const Stats then = std::exchange(counted_, stats());
  return {counted_.compiled - then.compiled, counted_.timed - then.timed,
          counted_.tuned - then.tuned, counted_.reused - then.reused};
}

std::filesystem::path Fresh::write_file(const std::string& name, const std::string& text) const {
  std::filesystem::path path = directory_ / name;
  std::filesystem::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << text;
  std::filesystem::permissions(path, std::filesystem::perms{0644});
  return path;
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

std::string log_of(const std::function<void()>& action) {
  std::string text;
  {
    ::testing::internal::CaptureStderr();
    const detail::Finally stop([&] { text = ::testing::internal::GetCapturedStderr(); });
    action();
  }
  return text;
}

int occurrences(const std::string& text, const std::string& part) {
  int count = 0;
  for (std::size_t at = 0; (at = text.find(part, at)) != std::string::npos; ++at) ++count;
  return count;
}

std::string read_file(const std::filesystem::path& path) {
  return (std::ostringstream() << std::ifstream(path, std::ios::binary).rdbuf()).str();
}

std::vector<double> random_values(std::int64_t count, unsigned seed) {
  std::mt19937 random(seed);
  std::normal_distribution normal;
  std::vector<double> values(count);
  for (double& value : values) value = normal(random);
  return values;
}

::testing::AssertionResult all_close(const std::vector<double>& got,
                                     const std::vector<double>& expected, double relative,
                                     double absolute) {
  if (got.size() != expected.size()) return ::testing::AssertionFailure() << "the lengths differ";
  for (std::size_t i = 0; i < got.size(); ++i) {
    const bool close = std::isnan(expected[i])   ? std::isnan(got[i])
                       : std::isinf(expected[i]) ? got[i] == expected[i]
                                                 : std::abs(got[i] - expected[i]) <=
                                                       relative * std::abs(expected[i]) + absolute;
    if (!close)
      return ::testing::AssertionFailure()
             << "element " << i << " is " << got[i] << ", not " << expected[i];
  }
  return ::testing::AssertionSuccess();
}

double half_step(DType dtype) {
  return dtype == DType::float16    ? 0x1p-11
         : dtype == DType::bfloat16 ? 0x1p-8
         : dtype == DType::float32  ? 0x1p-24
                                    : 0x1p-53;
}

}  // namespace tiletune::test
