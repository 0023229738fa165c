#pragma once

#include <filesystem>
#include <string>

namespace tiletune::cli {

enum ExitCode : int { success = 0, partial_failure = 1, misuse = 2 };

struct RunOptions {
  std::filesystem::path file;
  std::string only;
};

ExitCode run(const RunOptions& options, bool json);
ExitCode list(bool json);

}  // namespace tiletune::cli
