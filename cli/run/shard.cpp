#include "cli/run/shard.h"

#include <array>
#include <regex>

#include "cli/misuse.h"
#include "tuner/environment.h"

namespace tiletune::cli {
namespace {

struct Launcher {
  const char *rank, *size, *local_rank, *local_size;
};

// Open MPI's, MPICH's and Slurm's. Slurm is last, since `mpirun` may be started by a job of
// Slurm's.
constexpr std::array launchers{
    Launcher{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
             "OMPI_COMM_WORLD_LOCAL_SIZE"},
    Launcher{"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
    Launcher{"SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"}};

/// The number that a variable starts with: Slurm spells four tasks on each of three nodes "4(x3)".
std::optional<int> leading_number(const char* variable) {
  const std::string text = detail::environment(variable);
  std::smatch digits;
  if (!std::regex_search(text, digits, std::regex(R"(^\d{1,6})"))) return std::nullopt;
  return std::stoi(digits[0]);
}

}  // namespace

Shard::Shard(const std::string& text) : is_automatic(text == "auto") {
  if (text.empty()) return;
  std::string share = text;
  if (is_automatic) {
    const auto* const launcher = std::ranges::find_if(launchers, [](const Launcher& one) {
      return leading_number(one.rank) && leading_number(one.size);
    });
    if (launcher == launchers.end())
      throw Misuse("--shard auto finds no rank: start it with mpirun or srun, or give --shard I/N");
    share = detail::environment(launcher->rank) + "/" + detail::environment(launcher->size);
    // Slurm sets MPICH's first two and its own last two.
    for (const Launcher* local = launcher; local != launchers.end(); ++local) {
      if (!leading_number(local->local_rank)) continue;
      local_index = leading_number(local->local_rank).value_or(0);
      local_count = std::max(leading_number(local->local_size).value_or(1), local_index + 1);
      break;
    }
  }
  std::smatch parts;
  const bool is_well_formed = std::regex_match(share, parts, std::regex(R"((\d{1,6})/(\d{1,6}))"));
  if (is_well_formed) {
    index = std::stoi(parts[1]);
    count = std::stoi(parts[2]);
  }
  if (!is_well_formed || index >= count)
    throw Misuse("--shard is \"{}\", and must be auto, or I/N with I from 0 to N - 1", share);
}

std::filesystem::path Shard::own_cache(const std::filesystem::path& cache) const {
  if (!is_automatic || cache.empty()) return cache;
  return cache.parent_path() / fmt::format("{}.shard-{}-of-{}{}", cache.stem().string(), index,
                                           count, cache.extension().string());
}

std::vector<int> Shard::own_gpus(int visible) const {
  std::vector<int> own;
  for (int gpu = local_index % visible; gpu < visible; gpu += local_count) own.push_back(gpu);
  return own;
}

}  // namespace tiletune::cli
