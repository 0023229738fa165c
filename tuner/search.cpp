#include "tuner/search.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

namespace tiletune::detail {
namespace {

// One round of a descent keeps 16 cores busy.
constexpr std::size_t round_size = 16;
// A descent ends when nothing this close to the best is untried. Constraints often tie two
// parameters together, so that no single step is valid.
constexpr int reach = 2;
constexpr int unrelated = std::numeric_limits<int>::max();

class Search {
 public:
  Search(std::span<const Candidate> candidates, std::size_t limit, const Evaluate& evaluate)
      : candidates_(candidates), left_(limit), evaluate_(evaluate), tried_(candidates.size()) {}

  /// The untried candidates within `radius` of a centre, nearest first.
  std::vector<std::size_t> near(std::span<const std::size_t> centres, int radius,
                                std::size_t most) const {
    std::vector<std::pair<int, std::size_t>> found;
    for (std::size_t i = 0; i < candidates_.size(); ++i) {
      int nearest = unrelated;
      for (const std::size_t centre : centres) {
        nearest = std::min(nearest, distance(candidates_[i], candidates_[centre]));
      }
      // The default comes before the other centres, since it is to be the reference.
      if (!tried_[i] && nearest <= radius)
        found.emplace_back(i == centres.front() ? -1 : nearest, i);
    }
    std::ranges::sort(found);
    std::vector<std::size_t> batch(std::min(found.size(), most));
    for (std::size_t i = 0; i < batch.size(); ++i) batch[i] = found[i].second;
    return batch;
  }

  /// Returns whether there was a batch, and all of it was evaluated.
  bool attempt(std::span<const std::size_t> wanted) {
    const auto batch = wanted.first(std::min(wanted.size(), left_));
    left_ -= batch.size();
    const auto times = batch.empty() ? std::nullopt : evaluate_(batch);
    if (!times) return false;
    for (std::size_t i = 0; i < batch.size(); ++i) {
      tried_[batch[i]] = true;
      if ((*times)[i] < best_time_) {
        best_time_ = (*times)[i];
        best_ = batch[i];
      }
    }
    return batch.size() == wanted.size();
  }

  void descend(std::span<const std::size_t> starts) {
    std::vector<std::size_t> batch = near(starts, unrelated, round_size * starts.size());
    while (attempt(batch)) {
      batch = best_ ? near({&*best_, 1}, reach, round_size) : near(starts, unrelated, round_size);
    }
  }

 private:
  std::span<const Candidate> candidates_;
  std::size_t left_;
  const Evaluate& evaluate_;
  std::vector<bool> tried_;
  std::optional<std::size_t> best_;
  double best_time_ = std::numeric_limits<double>::infinity();
};

}  // namespace

int distance(const Candidate& a, const Candidate& b) {
  if (a.algorithm != b.algorithm) return unrelated;
  return std::transform_reduce(a.choices.begin(), a.choices.end(), b.choices.begin(), 0,
                               std::plus{}, [](int x, int y) { return std::abs(x - y); });
}

void search(std::span<const Candidate> candidates, std::span<const std::size_t> starts,
            std::size_t limit, const Evaluate& evaluate) {
  Search state(candidates, limit, evaluate);
  if (candidates.size() > exhaustive_limit) return state.descend(starts);
  state.attempt(state.near(starts, unrelated, candidates.size()));
}

}  // namespace tiletune::detail
