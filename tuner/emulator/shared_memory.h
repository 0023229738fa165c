#pragma once

#include <cstddef>
#include <memory>

namespace tiletune::detail::emulator {

/// One array of a block's shared memory, between guard zones. AddressSanitizer does not guard the
/// static arrays of templates, so these come from the heap.
class SharedArray {
 public:
  explicit SharedArray(std::size_t bytes);

  std::byte* data() const { return data_; }
  bool contains(const void* address) const {
    return address >= data() && address < data() + bytes_;
  }
  /// Fills the array with NaN, so that no block sees what the one before it left.
  void scramble() const;
  bool guards_are_intact() const;

 private:
  std::size_t bytes_;
  std::unique_ptr<std::byte[]> memory_;
  std::byte* data_;
};

}  // namespace tiletune::detail::emulator
