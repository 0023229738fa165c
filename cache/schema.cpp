#include "cache/schema.h"

#include <fmt/core.h>

namespace tiletune::cache {
namespace {

constexpr std::int64_t application_id = 0x74696c65;  // "tile"
constexpr std::int64_t format_version = 1;

constexpr std::string_view tables = R"sql(
CREATE TABLE problems (
  id INTEGER PRIMARY KEY,
  kernel TEXT NOT NULL,
  size_class TEXT NOT NULL,
  problem TEXT NOT NULL,
  version INTEGER NOT NULL,
  source TEXT NOT NULL,
  options TEXT NOT NULL,
  compiler TEXT NOT NULL,
  architecture TEXT NOT NULL,
  gpu TEXT NOT NULL,
  name TEXT NOT NULL DEFAULT '',
  retune INTEGER NOT NULL DEFAULT 0,
  rules TEXT NOT NULL DEFAULT '',
  UNIQUE (kernel, size_class, problem, version, source, options, compiler, architecture, gpu)
);
CREATE TABLE trials (
  problem_id INTEGER NOT NULL REFERENCES problems,
  candidate TEXT NOT NULL,
  status TEXT NOT NULL,
  detail TEXT NOT NULL,
  timer TEXT NOT NULL,
  microseconds REAL NOT NULL,
  spread REAL NOT NULL,
  registers INTEGER NOT NULL,
  spilled_bytes INTEGER NOT NULL,
  occupancy REAL NOT NULL,
  functions TEXT NOT NULL,
  PRIMARY KEY (problem_id, candidate)
) WITHOUT ROWID;
CREATE TABLE winners (
  problem_id INTEGER PRIMARY KEY REFERENCES problems,
  candidate TEXT NOT NULL,
  space TEXT NOT NULL,
  finished INTEGER NOT NULL,
  timer TEXT NOT NULL,
  microseconds REAL NOT NULL,
  default_microseconds REAL NOT NULL,
  copy_microseconds REAL NOT NULL,
  search TEXT NOT NULL,
  functions TEXT NOT NULL,
  source_hash TEXT NOT NULL,
  plans BLOB NOT NULL,
  tuned_at TEXT NOT NULL
);
CREATE TABLE misses (
  problem_id INTEGER PRIMARY KEY REFERENCES problems,
  count INTEGER NOT NULL,
  space TEXT NOT NULL,
  saw_data INTEGER NOT NULL,
  source_hash TEXT NOT NULL,
  plans BLOB NOT NULL
);
CREATE TABLE sources (
  hash TEXT PRIMARY KEY,
  code BLOB NOT NULL
);
CREATE TABLE runs (
  workload TEXT NOT NULL,
  shard INTEGER NOT NULL,
  shards INTEGER NOT NULL,
  retune INTEGER NOT NULL,
  finished INTEGER NOT NULL,
  PRIMARY KEY (workload, shards, shard)
) WITHOUT ROWID;
CREATE TABLE binaries (
  checksum TEXT PRIMARY KEY,
  image BLOB NOT NULL
);
CREATE TABLE functions (
  id TEXT PRIMARY KEY,
  symbol TEXT NOT NULL,
  signature TEXT NOT NULL,
  checksum TEXT NOT NULL REFERENCES binaries,
  registers INTEGER NOT NULL,
  spilled_bytes INTEGER NOT NULL
) WITHOUT ROWID;
)sql";

// One statement, so that it sees the file wholly before or wholly after another process fills it.
constexpr std::string_view header_query =
    "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
    "FROM pragma_application_id, pragma_user_version";

/// False for an empty file. `header` is `header_query`, and holds the read lock until it is
/// destroyed.
bool holds_schema(Statement& header) {
  header.step();
  const std::int64_t id = header.integer();
  const std::int64_t version = header.integer();
  if (id == 0 && version == 0 && header.integer() == 0) return false;
  if (id != application_id) throw Failure("it is another program's database");
  if (version > format_version) {
    throw Failure(fmt::format("it has format {}, from a newer tiletune; this one reads format {}",
                              version, format_version));
  }
  return true;
}

bool has_schema(const Connection& connection) {
  Statement header = connection.prepare(header_query);
  return holds_schema(header);
}

}  // namespace

void ensure_schema(const Connection& connection) {
  if (has_schema(connection)) return;
  connection.transaction([&] {
    if (has_schema(connection)) return;
    connection.execute(fmt::format("PRAGMA application_id = {}; PRAGMA user_version = {}; {}",
                                   application_id, format_version, tables));
  });
}

void read_with_schema(const Connection& connection, const std::function<void()>& read) {
  if (Statement header = connection.prepare(header_query); holds_schema(header)) return read();
  ensure_schema(connection);
  read();
}

bool has_verdicts(const Connection& connection) {
  return connection.prepare("SELECT 1 FROM sqlite_master WHERE name = 'verdicts'").step();
}

void add_verdicts(const Connection& connection) {
  connection.execute(R"sql(
CREATE TABLE IF NOT EXISTS verdicts (
  subject TEXT NOT NULL UNIQUE,
  their_microseconds REAL NOT NULL,
  our_microseconds REAL NOT NULL
))sql");
}

}  // namespace tiletune::cache
