#include "tuner/launch/warm_table.h"

#include <xxhash.h>

#include <cstring>

#include "tuner/arguments/layout.h"
#include "tuner/basics/errors.h"
#include "tuner/basics/finally.h"
#include "tuner/basics/waiting.h"

namespace tiletune::detail {
namespace {

// Bounds the memory of a program whose shapes never repeat. What is dropped is still in the cache.
constexpr std::size_t capacity = 16384;
constexpr std::size_t capacity_of_thread = 4096;

/// One byte for each field.
template <class... Fields>
std::uint64_t pack(Fields... fields) {
  std::uint64_t bytes = 0;
  ((bytes = bytes << 8 | static_cast<std::uint8_t>(fields)), ...);
  return bytes;
}

}  // namespace

CallShape::CallShape(const Call& call, std::uint32_t generation, std::uint8_t lane) {
  if (call.arguments.size() > max_arguments) {
    fail("a call has at most {} arguments, and this has {}", max_arguments, call.arguments.size());
  }
  std::uint64_t* next = words_.data();  // A local, which the stores cannot be taken to change.
  const auto add = [&](std::uint64_t value) { *next++ = value; };
  add(call.definition.id);
  add(std::uint64_t{generation} << 32 |
      pack(call.device.ordinal(), call.stream.deterministic, lane));
  const std::span<const Argument> arguments = call.arguments;
  for (int i = 0; i < std::ssize(arguments); ++i) {
    const Argument& argument = arguments[i];
    if (!argument.is_tensor()) {
      add(pack(argument.value.dtype(), argument.role));
      if (argument.role == Argument::Role::keyed) add(argument.value.as<std::uint64_t>());
      continue;
    }
    const TensorView& tensor = argument.tensor;
    add(pack(tensor.rank(), address_alignment(tensor.data()), first_alias(arguments, i),
             tensor.dtype(), argument.role, argument.has_any_alignment));
    for (const std::int64_t size : tensor.sizes()) add(size);
    for (const std::int64_t stride : tensor.strides()) add(stride);
    if (argument.symbol != nullptr) add(XXH3_64bits(argument.symbol, std::strlen(argument.symbol)));
  }
  size_ = next - words_.data();
}

std::size_t WarmTable::Hash::operator()(std::string_view bytes) const {
  return XXH3_64bits(bytes.data(), bytes.size());
}

WarmTable::Entries* WarmTable::entries_of_thread() {
  static constinit thread_local bool has_ended = false;
  struct Owner : Entries {
    ~Owner() { has_ended = true; }
  };
  if (has_ended) return nullptr;
  static thread_local Owner entries;
  return &entries;
}

WarmTable::Entry WarmTable::keep_for_thread(const CallShape& shape, Entry entry) {
  Entries* const own = entries_of_thread();
  if (own == nullptr || !entry) return entry;
  if (own->size() >= capacity_of_thread) own->clear();
  own->insert_or_assign(std::string(shape.bytes()), entry);
  return entry;
}

WarmTable::Entry WarmTable::find(const CallShape& shape) const {
  if (const Entries* const own = entries_of_thread()) {
    if (const auto entry = own->find(shape.bytes()); entry != own->end()) return entry->second;
  }
  return keep_for_thread(shape, find_shared(shape));
}

WarmTable::Entry WarmTable::find_shared(const CallShape& shape) const {
  const std::scoped_lock lock(entries_mutex_);
  const auto entry = entries_.find(shape.bytes());
  return entry == entries_.end() ? nullptr : entry->second;
}

WarmTable::Entry WarmTable::find_or_make(const CallShape& shape,
                                         const std::function<bool(const ChosenPlan&)>& is_usable,
                                         const std::function<ChosenPlan()>& make) {
  const auto try_to_start = [&] {
    std::unique_lock lock(making_mutex_);
    return made_.wait_for(lock, poll_interval,
                          [&] { return making_.insert(shape.bytes()).second; });
  };
  while (!try_to_start()) keep_waiting();
  const Finally finish([&] {
    const std::scoped_lock lock(making_mutex_);
    making_.erase(shape.bytes());
    made_.notify_all();
  });

  Entry entry = find_shared(shape);
  if (!entry || !is_usable(*entry)) {
    entry = std::make_shared<const ChosenPlan>(make());
    const std::scoped_lock lock(entries_mutex_);
    if (entries_.size() >= capacity) entries_.clear();
    entries_.insert_or_assign(std::string(shape.bytes()), entry);
  }
  return keep_for_thread(shape, entry);
}

void WarmTable::clear() {
  const std::scoped_lock lock(entries_mutex_);
  entries_.clear();
}

}  // namespace tiletune::detail
