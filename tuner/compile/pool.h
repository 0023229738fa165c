// Compiles many instances at once, on the cores that the process may use.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "cache/records.h"
#include "tuner/basics/waiting.h"
#include "tuner/compile/cores.h"
#include "tuner/compile/instance.h"

namespace tiletune::detail {

struct CompileJob {
  Instance instance;
  /// Whether to compile the instance even after the deadline, because tuning cannot go on without
  /// it.
  bool required = false;

  // If neither `function` nor `error` is set afterwards, the job was cancelled.
  std::optional<cache::Function> function{};
  std::optional<std::string> error{};
};

/// Compiles the jobs and fills in their results. The required ones start first. The others start in
/// the order given, and are cancelled at the deadline. If `share` is given, they run on its cores
/// and at low priority.
void compile_all(const Compiler& compiler, std::span<CompileJob* const> jobs,
                 Clock::time_point deadline, CoreShare* share);

}  // namespace tiletune::detail
