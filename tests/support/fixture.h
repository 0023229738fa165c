#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "tiletune/tiletune.h"

namespace tiletune::test {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

/// The tests run on the device that TILETUNE_DEVICE names; by default, on the GPU if there is one.
bool on_gpu();

Gpu gpu_under_test();

/// Every candidate on a GPU. The emulator compiles slowly, and does that only if
/// TILETUNE_ALL_SAMPLES is 1. If that is 0, a GPU runs no more than the emulator.
Coverage coverage();

/// Gives each test a directory, a cache and counters of its own.
class Fresh : public ::testing::Test {
 protected:
  Fresh();
  ~Fresh() override;

  /// Changes some settings. Like a new process, this one then remembers no plan.
  static void restart(const std::function<void(Settings&)>& change = {});
  static void restart(Mode mode) {
    restart([=](Settings& s) { s.mode = mode; });
  }

  /// What the counters have gained since the last call.
  Stats counted();

  std::filesystem::path write_file(const std::string& name, const std::string& text) const;

  std::filesystem::path directory_;
  std::filesystem::path cache_;

 private:
  Stats counted_ = stats();
};

/// For tests that try the candidates themselves. Their other calls run the default plan.
class Untuned : public Fresh {
 protected:
  Untuned() { restart(Mode::default_plan); }
};

/// Skips its tests where there is no GPU.
class OnGpu : public Fresh {
 protected:
  void SetUp() override {
    if (!on_gpu()) GTEST_SKIP() << "it needs a GPU";
  }
};

/// The message of the Error that `action` throws.
std::string error_of(const std::function<void()>& action);
/// What `action` writes to standard error.
std::string log_of(const std::function<void()>& action);

int occurrences(const std::string& text, const std::string& part);
std::string read_file(const std::filesystem::path& path);

/// Seeded and standard normal.
std::vector<double> random_values(std::int64_t count, unsigned seed = 1);

template <class T>
Tensor tensor_of(const Dims& sizes, DType dtype, const std::vector<T>& values) {
  Tensor tensor(sizes, dtype);
  tensor.write(values);
  return tensor;
}

/// Each element is within `relative` of its expected size plus `absolute`, or is the same NaN or
/// infinity.
::testing::AssertionResult all_close(const std::vector<double>& got,
                                     const std::vector<double>& expected, double relative,
                                     double absolute = 0);

/// The most that rounding once to the type changes a number, as a share of it.
double half_step(DType dtype);

}  // namespace tiletune::test
