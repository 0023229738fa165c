#pragma once

#include "tuner/search/history.h"

namespace tiletune::detail {

/// Tries the starts and a spread of others, then batches that a model proposes from anywhere, and
/// last batches from around the best.
void search_with_model(const SearchTask& task, History& history);

}  // namespace tiletune::detail
