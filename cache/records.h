// What the cache holds. docs/cache.md describes the file.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

namespace tiletune::cache {

/// Everything on which the best candidate depends.
struct Key {
  std::string kernel;
  /// The arguments with each size rounded up to a power of two. Neighbours share it.
  std::string size_class;
  /// The arguments: types, sizes, strides, alignment, aliasing and keyed values.
  std::string problem;
  std::int64_t version = 0;
  /// A hash of the source, of every header that it includes, and of how candidates are checked.
  std::string source;
  std::string options;
  std::string compiler;
  std::string architecture;
  std::string gpu;

  bool operator==(const Key&) const = default;
};

struct Trial {
  std::string candidate;
  /// "ok", or why the candidate cannot win.
  std::string status;
  std::string detail{};
  /// Times from different timers are never compared.
  std::string timer{};
  double microseconds = 0;
  /// The interquartile range of a finalist's times.
  double spread = 0;
};

struct Winner {
  std::string candidate;
  /// A hash of the space that was searched.
  std::string space;
  /// False if the budget ended the search.
  bool finished = true;
  std::string timer{};
  double microseconds = 0;
  /// The default plan's time, or 0 if it was rejected.
  double default_microseconds = 0;
};

struct Entry {
  Key key;
  Winner winner;
};

/// A compiled program, which may hold several functions.
struct Binary {
  explicit Binary(std::string bytes);

  std::string image;
  /// Also its identity.
  std::string checksum;
};

struct Function {
  /// A hash of everything that went into compiling it.
  std::string id;
  std::string symbol;
  /// Its parameter types.
  std::string signature;
  std::shared_ptr<const Binary> binary;
};

}  // namespace tiletune::cache
