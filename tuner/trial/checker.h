#pragma once

#include <array>
#include <optional>
#include <vector>

#include "tuner/launch/executable.h"
#include "tuner/trial/arena.h"
#include "tuner/trial/messages.h"
#include "tuner/trial/trial_kernels.h"

namespace tiletune::detail {

/// Runs plans on a copy of a problem, and judges what they did to it.
///
/// Each plan runs on the caller's data and on generated data, since a warm-up call on zeros or an
/// overflowed batch of NaN would prove nothing.
class Checker : private Allocator {
 public:
  Checker(Device& device, TrialKernels& kernels, const TrialSetup& setup,
          const std::byte* snapshot);

  /// Returns the checker's copy of the arguments, for which plans must be loaded.
  std::span<const Argument> arguments() const { return arguments_; }

  Verdict set_reference(const Executable& plan, bool generate);
  /// Runs a plan and compares it with the reference. A plan that passes leaves the caller's inputs
  /// in place, for `launch`.
  Verdict check(const Executable& plan);

  /// Restores what a launch both reads and writes.
  void rewind();
  /// Copies about so many bytes from the snapshot again, with a kernel that can be timed.
  void restore(std::size_t bytes);
  void launch(const Executable& plan) { launch(plan, arguments_); }

 private:
  enum Data : std::uint8_t { generated, real, real_with_random_signs };

  struct Expectation {
    /// The written part of the arena, as the reference left it.
    Buffer image;
    /// For each argument, the size against which a float's error is measured.
    std::vector<double> scales;
    /// The same image after a run from the other poison. It is kept only if the reference leaves
    /// some elements unwritten.
    Buffer second_image{};
    /// How many elements of each argument the reference leaves unwritten, if it leaves any.
    std::vector<std::uint64_t> unwritten{};
  };

  void* allocate(std::size_t bytes, int device, CUstream_st* stream) override;
  void release(void*, std::size_t, int, CUstream_st*) noexcept override {}

  /// The memory that a run must leave alone, and how a verdict names each part of it.
  struct Bounds {
    Verdict judge(std::span<const trial::Findings> findings) const;

    std::vector<trial::Comparison> comparisons;
    std::vector<std::string> places;
  };

  /// Queues a run of the plan on a fresh copy of the data.
  void start(const Executable& plan, Data data, bool with_other_poison = false);
  /// Runs the plan, and checks that it stays within its bounds.
  Verdict run(const Executable& plan, Data data, bool with_other_poison = false);
  /// Compares each argument with what the reference left. With the other poison, `filled` counts
  /// the elements that neither of them writes.
  std::vector<trial::Findings> run_again(const Executable& plan, Data data, bool with_other_poison);
  /// Says which output the reference leaves partly unwritten, if any.
  std::string find_unwritten(const Executable& reference, Data data);
  /// Lists a comparison of each argument with the reference's, which is empty unless it is written.
  std::vector<trial::Comparison> output_comparisons(Data data, const std::byte* second_image) const;
  /// Whether the argument starts each run filled with poison, which an output that is also an input
  /// does not.
  bool is_poisoned(const Argument& argument) const;
  Bounds bounds_of(const Executable& plan, Data data) const;
  Verdict judge_outputs(std::span<const trial::Findings> findings, Data data) const;
  void generate_inputs(Data data);
  void launch(const Executable& plan, std::span<const Argument> arguments);
  double scale_of(const Argument& argument);

  Device& device_;
  StreamHandle stream_;
  TrialKernels& kernels_;
  std::optional<double> tolerance_;
  bool tolerance_of_largest_;
  bool partial_outputs_;
  int integer_tolerance_;
  Arena arena_;
  const std::byte* snapshot_;
  Buffer work_;
  std::vector<Argument> arguments_;
  /// The arguments for runs on generated data. They differ from `arguments_` only where a float
  /// number is zero.
  std::vector<Argument> generated_arguments_;
  /// For each argument, whether its contents may be replaced. Integers may be indices, so they are
  /// kept unless they are all zero.
  std::vector<bool> replaceable_;
  Buffer guard_;
  Buffer scratch_;
  std::array<std::optional<Expectation>, 2> expected_;
};

}  // namespace tiletune::detail
