// Kernels that tune themselves on first use. docs/writing-a-kernel.md is the guide.
#pragma once

#include <array>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tiletune/argument.h"
#include "tiletune/config.h"
#include "tiletune/plan.h"
#include "tiletune/problem.h"
#include "tiletune/stream.h"

namespace tiletune {

/// A function of a candidate and a problem. Rules run until a problem has its plan, never on a warm
/// call after that, and must give the same answer each time.
template <class Result>
using Rule = std::function<Result(const Config&, const Problem&)>;

/// One way to solve a kernel's problems, with parameters of its own.
struct Algorithm {
  std::string name{};
  std::vector<Parameter> space{};
  /// Which combinations of values may run. By default, all.
  Rule<bool> valid{};
  /// Values that replace the parameters' defaults for this problem, or nothing if a later algorithm
  /// is the better default. The default plan is the valid candidate nearest to them.
  std::function<std::optional<Config>(const Problem&)> prefer{};
  Rule<Plan> plan{};
};

struct KernelSpec {
  /// In messages and in the cache. By default, `entry`.
  std::string name{};
  /// Raise it when the rules change: the cache notices changes to the source, but not to them.
  int version = 0;

  /// CUDA C++. It may include <tiletune/tile.cuh>, `headers` and files in `include_directories`,
  /// which are read once, when the Kernel is made.
  std::string source{};
  std::map<std::string, std::string> headers{};
  std::vector<std::filesystem::path> include_directories{};
  /// For NVRTC. The emulator uses only -D and -U.
  std::vector<std::string> options{};
  /// Pass parameters as macros, not as the members of a `Config` template argument.
  bool macros = false;

  // A kernel of one launch fills these in. They mean what they do in Algorithm and Launch.
  std::string entry{};
  std::vector<Parameter> space{};
  Rule<bool> valid{};
  std::function<std::optional<Config>(const Problem&)> prefer{};
  /// Further compile-time values, which follow from the candidate and the problem.
  Rule<Config> constants{};
  Rule<Dim3> grid{};
  Rule<Dim3> block{};
  Rule<Dim3> cluster{};
  Rule<std::int64_t> shared_bytes{};

  /// Any other kernel lists its algorithms instead. `entry` then only tells its key from another's.
  std::vector<Algorithm> algorithms{};

  /// The plan whose results the candidates must match. By default, the default plan.
  std::function<Plan(const Problem&)> reference{};
  /// How far a float may be from the reference's, as a share of its own size plus the output's mean
  /// size. The default depends on the type.
  std::optional<double> tolerance{};
  /// Take the output's largest size in place of its mean, where a few elements may get most of the
  /// terms, and so most of the rounding.
  bool tolerance_of_largest = false;
  /// Check on generated data as well as the caller's. It has many ties and both signs, so turn this
  /// off if candidates may break ties differently, or if the kernel needs data of a special form.
  bool generate_data = true;

  /// Let a new shape use the winner of a similar one, where `valid` allows. That winner was checked
  /// at another size, so set this only if every candidate is known to handle every tail.
  bool borrow = false;
  /// (argument, dimension) pairs whose size does not affect which candidate is best.
  std::vector<std::pair<int, int>> ignored_sizes{};

  /// The kernel is meant to leave some elements of its `out` tensors unwritten, and every candidate
  /// must leave the same ones. Otherwise a winner that does so is used with a warning.
  bool partial_outputs = false;

  /// In `Mode::background` the rules run on tiletune's own threads, for as long as the Kernel
  /// lives. Turn this off if they must not: each call then runs them on a few more candidates.
  bool rules_in_background = true;

  /// How far an integer may be from the reference's. Allow 1 for an output that is quantised from
  /// floats, since a sum in another order may round the other way.
  int integer_tolerance = 0;
};

/// What the compiler made of one candidate. Of several launches, each figure is the largest.
struct CompiledCandidate {
  /// Such as "threads=256 vec=4".
  std::string name{};
  /// Why it does not compile. If this is not empty, the figures are 0.
  std::string error{};
  /// Of each thread.
  std::int64_t registers = 0;
  std::int64_t spilled_bytes = 0;
  /// Of each block, static and dynamic together.
  std::int64_t shared_bytes = 0;
};

namespace detail {
class Definition;
/// What `KernelSpec::tolerance` is by default, for an output of this float type.
double usual_tolerance(DType dtype);
}  // namespace detail

/// Make one for the life of the program. Calls are safe from any number of threads.
class Kernel {
 public:
  explicit Kernel(KernelSpec spec);

  /// Queues the best plan for these arguments on `stream`, and first finds it if they are new.
  template <class... Arguments>
  void operator()(Stream stream, const Arguments&... arguments) const {
    call(stream, std::array<Argument, sizeof...(Arguments)>{Argument(arguments)...});
  }

  void call(Stream stream, std::span<const Argument> arguments) const;

  /// Compiles every valid candidate for an architecture such as "sm_90". It needs no GPU, and the
  /// tensors need no memory. The rules see a typical GPU of that architecture.
  std::vector<CompiledCandidate> compile(std::string_view architecture,
                                         std::span<const Argument> arguments) const;

 private:
  std::shared_ptr<const detail::Definition> definition_;
};

/// Tunes, compiles and loads for every kernel and operator that `calls` calls on this thread, and
/// runs none of them. It tunes on this thread, also in `Mode::background`. The inputs must hold
/// real data, since none of them is computed.
void prepare(const std::function<void()>& calls);

enum class Coverage : std::uint8_t {
  every_candidate,
  /// Few candidates, which between them use every algorithm and every value of every parameter.
  every_value,
};

/// For tests. Runs `calls` once for each candidate of the kernels that it calls, in this process,
/// and after each run passes `check` the names of the candidates that ran.
void for_each_candidate(const std::function<void()>& calls,
                        const std::function<void(const std::string&)>& check,
                        Coverage coverage = Coverage::every_candidate);

}  // namespace tiletune
