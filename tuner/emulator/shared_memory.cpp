#include "tuner/emulator/shared_memory.h"

#include <algorithm>

// Null unless the process runs under AddressSanitizer.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" [[gnu::weak]] void __asan_poison_memory_region(const volatile void*, std::size_t);
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace tiletune::detail::emulator {
namespace {

constexpr std::size_t guard_bytes = 1024;
constexpr std::byte guard{0x3c};

}  // namespace

SharedArray::SharedArray(std::size_t bytes)
    : bytes_(bytes), memory_(new std::byte[bytes + 2 * guard_bytes]) {
  for (std::byte* const zone : {memory_.get(), data() + bytes}) {
    std::fill_n(zone, guard_bytes, guard);
    if (__asan_poison_memory_region != nullptr) __asan_poison_memory_region(zone, guard_bytes);
  }
  scramble();
}

std::byte* SharedArray::data() const { return memory_.get() + guard_bytes; }

void SharedArray::scramble() const { std::fill_n(data(), bytes_, std::byte{0xff}); }

bool SharedArray::guards_are_intact() const {
  if (__asan_poison_memory_region != nullptr) return true;  // It would have stopped the kernel.
  return std::count(memory_.get(), data(), guard) +
             std::count(data() + bytes_, data() + bytes_ + guard_bytes, guard) ==
         2 * guard_bytes;
}

}  // namespace tiletune::detail::emulator
