#include "cache/store.h"

#include <fmt/core.h>

#include <utility>

#include "cache/schema.h"

namespace tiletune::cache {

Store::Store(const Options& options)
    : misses_{options.misses, true},
      trust_group_(options.trust_group),
      report_locks_(options.report_locks),
      retry_after_(options.retry_after),
      warn_(options.warn) {
  files_.push_back({{}, true});
  files_.push_back({options.path, true});
  for (const auto& path : options.shipped) files_.push_back({path, false});
}

std::mutex& Store::mutex() {
  static constinit std::mutex mutex;
  return mutex;
}

void Store::warn_once(File& file, const std::string& message) {
  if (!std::exchange(file.warned, true)) warn_(message);
}

bool Store::attempt(File& file, bool writing, const std::function<void(Database&)>& action) {
  const Time now = std::chrono::steady_clock::now();
  if (now < file.next_read || (writing && now < file.next_write)) return false;
  if (file.path.empty() && !file.database && !writing) return false;
  try {
    const bool opens = !file.database || file.database->connection().has_moved();
    if (opens) file.database.emplace(file.path, file.writable, trust_group_);
    // A file that was open already may have been emptied or overwritten in place.
    if (opens || file.path.empty()) {
      action(*file.database);
    } else if (writing) {
      ensure_schema(file.database->connection());
      action(*file.database);
    } else {
      read_with_schema(file.database->connection(), [&] { action(*file.database); });
    }
    return true;
  } catch (const Failure& failure) {
    // A connection to a file that was read-only stays so, even when the file is mended.
    if (!file.path.empty()) file.database.reset();
    const std::string message =
        fmt::format("cannot {} the cache {}: {}", writing ? "write to" : "use", file.path.string(),
                    failure.what());
    if (failure.locked() && report_locks_) throw Failure(message, true);
    (writing ? file.next_write : file.next_read) = now + retry_after_;
    warn_once(file, message + "; going on without it");
    return false;
  }
}

void Store::write(const std::function<void(Database&)>& action) {
  const std::scoped_lock lock(mutex());
  if (!attempt(own(), true, action)) attempt(memory(), true, action);
}

template <class Record, class Subject>
std::vector<Record> Store::gather(std::vector<Record> (Database::*query)(const Subject&) const,
                                  const Subject& key) {
  const std::scoped_lock lock(mutex());
  std::vector<Record> records;
  for (File& file : files_) {
    attempt(file, false, [&](const Database& database) {
      for (Record& record : (database.*query)(key)) records.push_back(std::move(record));
    });
  }
  return records;
}

std::vector<Entry> Store::winners_of_problem(const Key& key) {
  return gather(&Database::winners_of_problem, key);
}

std::vector<Entry> Store::neighbours(const Key& key) { return gather(&Database::neighbours, key); }

std::vector<std::string> Store::problems_of_class(const Key& key) {
  return gather(&Database::problems_of_class, key);
}

std::vector<Entry> Store::relatives(const Key& key) { return gather(&Database::relatives, key); }

std::vector<Trial> Store::trials(const Key& key) { return gather(&Database::trials, key); }

std::vector<Verdict> Store::verdicts_on(const std::string& subject) {
  return gather(&Database::verdicts_on, subject);
}

std::optional<Function> Store::function(const std::string& id) {
  const std::scoped_lock lock(mutex());
  for (File& file : files_) {
    std::optional<Function> found;
    attempt(file, false, [&](const Database& database) { found = database.function(id); });
    if (found && found->binary) return found;
    if (found) {
      warn_once(file, fmt::format("a binary in the cache {} is damaged, and is not used",
                                  file.path.string()));
    }
  }
  return std::nullopt;
}

void Store::save(const Key& key, std::span<const Trial> trials,
                 const std::optional<Winner>& winner) {
  write([&](Database& database) { database.save(key, trials, winner); });
}

void Store::save(std::span<const Function> functions) {
  write([&](Database& database) { database.save(functions); });
}

void Store::write_misses(const std::function<void(Database&)>& action) {
  const std::scoped_lock lock(mutex());
  attempt(misses_.path.empty() ? own() : misses_, true, action);
}

bool Store::is_persistent() {
  const std::scoped_lock lock(mutex());
  return !own().path.empty() && attempt(own(), true, [](Database&) {});
}

}  // namespace tiletune::cache
