#include "ops/record/record.h"

#include <utility>

namespace tiletune::ops {
namespace {

constinit const Registration* last_registration = nullptr;

}  // namespace

Registration::Registration(const Record& given) noexcept
    : record(given), previous(std::exchange(last_registration, this)) {}

const std::map<std::string_view, Operator>& operators() {
  static const auto& all = *[] {
    auto* const found = new std::map<std::string_view, Operator>;
    for (const Registration* next = last_registration; next != nullptr; next = next->previous) {
      const Record& record = next->record;
      if (record.results == nullptr) continue;
      if (!found->emplace(record.name, Operator{record, Schema(record.signature)}).second)
        Checks(record.name).fail("two records have this name");
    }
    for (const auto& [name, op] : *found) {
      for (const std::string_view backward : split(op.backward, ' ')) {
        if (!found->contains(backward)) Checks(name).fail("there is no record {}", backward);
        found->at(backward).is_backward = true;
      }
    }
    return found;
  }();
  return all;
}

const std::vector<Operator>& serving_operators() {
  static const auto& all = *[] {
    auto* const found = new std::vector<Operator>;
    for (const Registration* next = last_registration; next != nullptr; next = next->previous) {
      const Record& record = next->record;
      if (!record.serves.empty()) found->push_back({record, Schema(record.signature)});
    }
    return found;
  }();
  return all;
}

}  // namespace tiletune::ops
