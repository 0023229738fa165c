#pragma once

#include "tuner/session.h"
#include "tuner/space.h"
#include "tuner/worker/client.h"

namespace tiletune::detail {

/// Searches one problem's candidates, trying only those of which the cache has no trial, and stores
/// the trials and the winner. Throws `Unavailable` if trials cannot be run, and `Error` if no
/// candidate works.
cache::Winner tune(const Call& call, const Space& space, const cache::Key& key, Session& session,
                   Worker& worker);

}  // namespace tiletune::detail
