#pragma once

#include "cache/sqlite.h"

namespace tiletune::cache {

/// Gives an empty file the tables. Throws, and changes nothing, if the file holds something else or
/// comes from a newer version.
void ensure_schema(const Connection& connection);

}  // namespace tiletune::cache
