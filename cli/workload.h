// Workload files. docs/tune-offline.md describes the format.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "tiletune/tensor.h"

namespace tiletune::cli {

/// A mistake in the command or its files, as opposed to a failure of the work.
class Misuse : public Error {
 public:
  using Error::Error;
};

enum class Layout : std::uint8_t { contiguous, transposed, sliced, offset, expanded };
enum class Fill : std::uint8_t { normal, uniform, randint, labels, sorted };

struct InputSpec {
  Dims shape;
  DType dtype = DType::float32;
  Layout layout = Layout::contiguous;
  Fill fill = Fill::normal;
  /// `high` for randint and sorted, and `count` for labels.
  std::int64_t amount = 0;
};

/// An operator's arguments that are not tensors. The getters throw on a missing or unsuitable one.
struct Options {
  using Value = std::variant<bool, std::int64_t, double, std::string, std::vector<std::int64_t>>;

  int integer(const std::string& name) const;
  /// A list, or one integer as a list of `count`.
  std::optional<Dims> integers(const std::string& name, int count = 1) const;
  /// One of `choices`, whose first is the default.
  std::string choice(const std::string& name,
                     std::initializer_list<std::string_view> choices) const;
  std::optional<Scalar> number(const std::string& name) const;
  std::optional<DType> dtype(const std::string& name) const;

  std::map<std::string, Value> values;
};

struct Case {
  std::string name;
  std::string op;
  std::vector<InputSpec> inputs;
  Options options;
};

/// Throws `Misuse`, naming the case and the field.
std::vector<Case> read_workload(const std::filesystem::path& path);

}  // namespace tiletune::cli
