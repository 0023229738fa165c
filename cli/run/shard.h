#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace tiletune::cli {

/// One process's share of a run.
struct Shard {
  /// From "I/N", from "auto", which asks the launcher's variables, or the whole from "". Throws
  /// `Misuse`.
  explicit Shard(const std::string& text);

  /// The ranks of one command are all given the same path, so each makes its own of it.
  std::filesystem::path own_cache(const std::filesystem::path& cache) const;
  /// The ranks on one machine divide its GPUs.
  std::vector<int> own_gpus(int visible) const;

  int index = 0, count = 1;
  bool is_automatic = false;
  int local_index = 0, local_count = 1;
};

}  // namespace tiletune::cli
