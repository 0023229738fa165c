#include "tuner/tuning/final_round.h"

#include <algorithm>

#include "tuner/trial/statistics.h"

namespace tiletune::detail {
namespace {

/// One round of the final, in which the leaders are timed again.
struct Stage {
  std::size_t most_candidates;
  /// A candidate takes part if its time is at most this many times the best.
  double margin;
  double most_runs;
};

// The first stage is wide, since the search's few timings may have hidden the best candidate.
constexpr Stage heat{12, 1.2, 6};
constexpr Stage last_stage{4, 1.05, 15};

// The runs of a stage take about this long at most. Beside a program they get less: that leaves the
// short kernels, whose times vary most, all their runs.
constexpr double stage_microseconds = 100e3;
constexpr double guest_stage_microseconds = 2e3;
constexpr double least_runs = 3;

/// Keeps the leaders of `ranked`. Where the gain over the default could be in doubt, that stays
/// too, so that the two are measured side by side.
std::vector<std::size_t> qualifiers(std::vector<std::size_t> ranked, const Stage& stage,
                                    const TrialTable& trials, std::size_t default_index) {
  const auto time = [&](std::size_t index) { return trials.at(index).microseconds; };
  ranked.resize(std::min(ranked.size(), stage.most_candidates));
  while (ranked.size() > 1 && time(ranked.back()) > stage.margin * time(ranked.front()))
    ranked.pop_back();
  if (trials.has_passed(default_index) && time(default_index) < 2 * time(ranked.front()) &&
      std::ranges::count(ranked, default_index) == 0)
    ranked.push_back(default_index);
  return ranked;
}

/// Races the candidates, revises their trials, and returns them with the fastest first.
std::vector<std::size_t> race(std::vector<std::size_t> few, const Stage& stage, TrialTable& trials,
                              Evaluator& evaluator) {
  // Those recalled from the cache stand on their stored times.
  std::vector<std::size_t> runners;
  std::vector<CompiledPlan> plans;
  double lap_microseconds = 1;
  for (const std::size_t index : few) {
    const CompiledPlan* const plan = evaluator.compiled(index);
    if (plan == nullptr) continue;
    runners.push_back(index);
    plans.push_back(*plan);
    lap_microseconds += trials.at(index).microseconds;
  }
  if (!plans.empty()) {
    const double allowed = evaluator.is_guest() ? guest_stage_microseconds : stage_microseconds;
    const double runs = std::clamp(allowed / lap_microseconds, least_runs, stage.most_runs);
    const auto times = evaluator.race(plans, static_cast<int>(runs));
    for (std::size_t i = 0; i < runners.size(); ++i) {
      cache::Trial& trial = trials.revise(runners[i]);
      trial.microseconds = undisturbed(times[i]);
      trial.spread = quantile(times[i], 0.75) - quantile(times[i], 0.25);
    }
  }
  std::ranges::stable_sort(few, {},
                           [&](std::size_t index) { return trials.at(index).microseconds; });
  return few;
}

}  // namespace

std::vector<std::size_t> contenders(const TrialTable& trials, std::size_t default_index) {
  return qualifiers(trials.fastest(), heat, trials, default_index);
}

std::size_t hold_final(std::vector<std::size_t> few, std::size_t default_index, TrialTable& trials,
                       Evaluator& evaluator) {
  if (few.size() > last_stage.most_candidates)
    few = qualifiers(race(few, heat, trials, evaluator), last_stage, trials, default_index);
  return race(few, last_stage, trials, evaluator).front();
}

}  // namespace tiletune::detail
