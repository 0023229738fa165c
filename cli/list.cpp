#include "cache/database.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "tiletune/error.h"
#include "tiletune/runtime.h"

namespace tiletune::cli {
namespace {

std::vector<cache::Entry> read_winners(const std::filesystem::path& path) {
  try {
    if (!std::filesystem::exists(path)) return {};
    return cache::Database(path, false).all_winners();
  } catch (const cache::Failure& failure) {
    throw Error(fmt::format("cannot read the cache {}: {}", path.string(), failure.what()));
  }
}

}  // namespace

ExitCode list(bool json) {
  const std::filesystem::path path = settings().cache;
  const std::vector<cache::Entry> entries = read_winners(path);
  if (json) {
    Json rows = Json::array();
    for (const cache::Entry& entry : entries) rows.push_back(to_json(entry));
    print_json(rows);
    return success;
  }
  for (const auto& [key, winner] : entries) {
    fmt::print("{}({}) on {}\n{}\n", key.kernel, key.problem, key.gpu, summary(winner));
  }
  fmt::print("{} winner{} in {}\n", entries.size(), entries.size() == 1 ? "" : "s", path.string());
  return success;
}

}  // namespace tiletune::cli
