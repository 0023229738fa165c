#pragma once

#include <atomic>
#include <utility>

namespace tiletune::ops {

/// A map for a handful of keys that never forgets. It takes no lock, so it costs a warm call
/// nothing and survives a fork.
template <class Key, class Mapped>
class Memo {
 public:
  Memo() = default;
  Memo(const Memo&) = delete;
  Memo& operator=(const Memo&) = delete;
  ~Memo() {
    for (Entry* entry = head_; entry != nullptr;) delete std::exchange(entry, entry->next);
  }

  /// Threads that race may each call `make`, but all get the same result.
  template <class Make>
  const Mapped& get(const Key& key, const Make& make) {
    for (Entry* head = head_.load(std::memory_order_acquire);;) {
      for (const Entry* entry = head; entry != nullptr; entry = entry->next) {
        if (entry->key == key) return entry->mapped;
      }
      auto* const entry = new Entry{key, make(), head};
      if (head_.compare_exchange_strong(head, entry)) return entry->mapped;
      delete entry;
    }
  }

 private:
  struct Entry {
    Key key;
    Mapped mapped;
    Entry* next;
  };

  std::atomic<Entry*> head_ = nullptr;
};

}  // namespace tiletune::ops
