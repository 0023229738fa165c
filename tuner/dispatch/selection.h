// What happens on a miss of the warm table: the modes, the cache, borrowing, and when to tune.
#pragma once

#include <memory>
#include <string>

#include "cache/records.h"
#include "tuner/kernel/definition.h"
#include "tuner/launch/warm_table.h"
#include "tuner/tuning/lookup.h"
#include "tuner/tuning/tuning.h"

namespace tiletune::detail {

/// What a call will wait for.
enum class Patience : std::uint8_t {
  /// It waits for nothing, and gets no plan unless the one that the mode settles on is compiled.
  none,
  /// It waits for a compilation, and never for a search.
  brief,
  /// It waits for a compilation, and in `Mode::tune` for a search.
  usual,
  /// It also waits for a search in `Mode::background`.
  preparing,
};

struct Selection : ChosenPlan {
  Origin origin = Origin::default_plan;
  /// The winner that was chosen. If the default plan was chosen, only its `candidate` is set.
  cache::Winner winner{};
  cache::Key key{};
};

/// Chooses and loads a plan for a call, as the mode in force says. While the call's stream is being
/// captured, it neither tunes nor queues.
Selection select(const Call& call, Patience patience);

/// Selects for tune-offline. Whatever the mode, it borrows nothing, and it finishes a search that
/// was cut short.
Selection select(const Call& call, const OfflineOptions& offline);

}  // namespace tiletune::detail
