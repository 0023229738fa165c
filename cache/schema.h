#pragma once

#include "cache/sqlite.h"

namespace tiletune::cache {

/// Gives an empty file the tables. Throws, and changes nothing, if the file holds something else or
/// comes from a newer version.
void ensure_schema(const Connection& connection);
/// Calls `read` once the file has the schema. The check and the read share one lock, since taking
/// that costs more than most reads.
void read_with_schema(const Connection& connection, const std::function<void()>& read);

// The table of verdicts is made when the first is stored. A release that does not know it ignores
// it, so it needs no new format.
bool has_verdicts(const Connection& connection);
void add_verdicts(const Connection& connection);

}  // namespace tiletune::cache
