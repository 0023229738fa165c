#include "tuner/search/history.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace tiletune::detail {

bool History::attempt(const Positions& wanted) {
  Positions batch;
  std::set<std::size_t> seen;
  if (tried_.empty()) seen.insert(batch.emplace_back(task_.starts.front()));
  std::ranges::copy_if(wanted, std::back_inserter(batch),
                       [&](auto index) { return !has_tried(index) && seen.insert(index).second; });
  const std::size_t room = task_.limit.value_or(times_.size()) - tried_.size();
  const bool fits = batch.size() <= room;
  if (!fits) batch.resize(room);
  if (batch.empty()) return fits;

  const auto times = stopped_ ? std::nullopt : task_.evaluate(batch);
  stopped_ = !times;
  if (!times) return false;
  for (std::size_t i = 0; i < batch.size(); ++i)
    times_[tried_.emplace_back(batch[i])] = (*times)[i];
  return fits;
}

Positions History::fastest() const {
  Positions passed = tried_;
  std::erase_if(passed, [&](std::size_t index) { return std::isinf(time(index)); });
  std::ranges::stable_sort(passed, {}, [&](std::size_t index) { return time(index); });
  return passed;
}

Positions History::untried() const {
  Positions all;
  for (std::size_t i = 0; i < times_.size(); ++i) {
    if (!has_tried(i)) all.push_back(i);
  }
  return all;
}

Positions History::nearest_first() const {
  Positions order = untried();
  std::vector<int> gaps(times_.size(), unrelated);
  for (const std::size_t i : order) {
    for (const std::size_t start : task_.starts)
      gaps[i] = std::min(gaps[i], distance(task_.candidates[i], task_.candidates[start]));
  }
  std::ranges::stable_sort(order, {}, [&](std::size_t i) { return gaps[i]; });
  return order;
}

Positions History::shuffled() {
  Positions order = untried();
  std::ranges::shuffle(order, random_);
  return order;
}

}  // namespace tiletune::detail
