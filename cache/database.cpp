#include "cache/database.h"

#include <set>

#include "cache/schema.h"

namespace tiletune::cache {
namespace {

namespace fs = std::filesystem;

Connection open(const fs::path& path, bool writable) {
  if (path.empty()) return {":memory:", true};
  std::error_code error;
  if (writable) {
    fs::create_directories(path.parent_path(), error);
    if (error) throw Failure("its directory cannot be made: " + error.message());
  }
  const fs::file_status status = fs::status(path, error);
  if (!writable && error) throw Failure(error.message());
  if (fs::is_regular_file(status) &&
      (status.permissions() & (fs::perms::group_write | fs::perms::others_write)) !=
          fs::perms::none) {
    throw Failure("it holds code and other users can write to it; `chmod go-w` mends that");
  }
  return {path.string(), writable};
}

Statement& bind_key(Statement& statement, const Key& key) {
  return statement.bind(key.kernel, key.size_class, key.problem, key.version, key.source,
                        key.options, key.compiler, key.architecture, key.gpu);
}

std::string select_entries(std::string_view rest) {
  return std::string(
             "SELECT kernel, size_class, problem, version, source, options, compiler, "
             "architecture, gpu, "
             "candidate, space, finished, timer, microseconds, default_microseconds "
             "FROM problems JOIN winners ON problem_id = id ")
      .append(rest);
}

std::vector<Entry> read_entries(Statement& row) {
  std::vector<Entry> entries;
  while (row.step()) {
    entries.push_back(
        {{row.text(), row.text(), row.text(), row.integer(), row.text(), row.text(), row.text(),
          row.text(), row.text()},
         {row.text(), row.text(), row.integer() != 0, row.text(), row.real(), row.real()}});
  }
  return entries;
}

}  // namespace

Database::Database(const fs::path& path, bool writable)
    : connection_(open(path.empty() ? path : fs::absolute(path), writable)) {
  ensure_schema(connection_);
}

std::vector<Entry> Database::winners_of_problem(const Key& key) const {
  return read_entries(
      connection_.prepare(select_entries("WHERE kernel = ? AND size_class = ? AND problem = ?"))
          .bind(key.kernel, key.size_class, key.problem));
}

std::vector<Entry> Database::neighbours(const Key& key) const {
  return read_entries(
      connection_
          .prepare(select_entries(
              "WHERE kernel = ? AND size_class = ? AND version = ? AND source = ? AND "
              "options = ? AND architecture = ? ORDER BY gpu != ?, compiler != ?, id LIMIT 32"))
          .bind(key.kernel, key.size_class, key.version, key.source, key.options, key.architecture,
                key.gpu, key.compiler));
}

std::vector<Entry> Database::all_winners() const {
  Statement statement = connection_.prepare(select_entries("ORDER BY kernel, problem, id"));
  return read_entries(statement);
}

std::vector<Trial> Database::trials(const Key& key) const {
  std::vector<Trial> trials;
  if (const auto problem = find_problem(key)) {
    Statement row = connection_.prepare(
        "SELECT candidate, status, detail, timer, microseconds, spread FROM trials "
        "WHERE problem_id = ?");
    for (row.bind(*problem); row.step();) {
      trials.push_back({row.text(), row.text(), row.text(), row.text(), row.real(), row.real()});
    }
  }
  return trials;
}

std::optional<Function> Database::function(const std::string& id) const {
  Statement row = connection_.prepare(
      "SELECT symbol, signature, image, checksum FROM functions JOIN binaries USING (checksum) "
      "WHERE id = ?");
  if (!row.bind(id).step()) return std::nullopt;
  Function function{id, row.text(), row.text(), std::make_shared<Binary>(row.text())};
  if (function.binary->checksum != row.text()) function.binary = nullptr;
  return function;
}

void Database::save(const Key& key, std::span<const Trial> trials,
                    const std::optional<Winner>& winner) {
  connection_.transaction([&] {
    const std::int64_t problem = add_problem(key);
    for (const Trial& trial : trials) {
      connection_.prepare("REPLACE INTO trials VALUES (?, ?, ?, ?, ?, ?, ?)")
          .bind(problem, trial.candidate, trial.status, trial.detail, trial.timer,
                trial.microseconds, trial.spread)
          .step();
    }
    if (!winner) return;
    connection_.prepare("REPLACE INTO winners VALUES (?, ?, ?, ?, ?, ?, ?, CURRENT_TIMESTAMP)")
        .bind(problem, winner->candidate, winner->space, std::int64_t{winner->finished},
              winner->timer, winner->microseconds, winner->default_microseconds)
        .step();
    connection_.prepare("DELETE FROM misses WHERE problem_id = ?").bind(problem).step();
  });
}

void Database::save(std::span<const Function> functions) {
  connection_.transaction([&] {
    std::set<const Binary*> saved;
    for (const auto& [id, symbol, signature, binary] : functions) {
      if (saved.insert(binary.get()).second) {
        connection_.prepare("REPLACE INTO binaries VALUES (?, ?)")
            .bind(binary->checksum, Blob{binary->image})
            .step();
      }
      connection_.prepare("REPLACE INTO functions VALUES (?, ?, ?, ?)")
          .bind(id, symbol, signature, binary->checksum)
          .step();
    }
  });
}

void Database::note_miss(const Key& key) {
  connection_.transaction([&] {
    connection_
        .prepare(
            "INSERT INTO misses VALUES (?, 1) ON CONFLICT (problem_id) DO UPDATE SET count = count "
            "+ 1")
        .bind(add_problem(key))
        .step();
  });
}

std::optional<std::int64_t> Database::find_problem(const Key& key) const {
  Statement row = connection_.prepare(
      "SELECT id FROM problems WHERE (kernel, size_class, problem, version, source, options, "
      "compiler, architecture, gpu) = (?, ?, ?, ?, ?, ?, ?, ?, ?)");
  if (!bind_key(row, key).step()) return std::nullopt;
  return row.integer();
}

std::int64_t Database::add_problem(const Key& key) {
  if (const auto id = find_problem(key)) return *id;
  Statement row = connection_.prepare(
      "INSERT INTO problems VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING id");
  bind_key(row, key).step();
  return row.integer();
}

}  // namespace tiletune::cache
