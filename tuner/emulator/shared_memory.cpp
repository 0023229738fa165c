#include "tuner/emulator/shared_memory.h"

#include <algorithm>
#include <cstdint>

// Null unless the process runs under AddressSanitizer.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" [[gnu::weak]] void __asan_poison_memory_region(const volatile void*, std::size_t);
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace tiletune::detail::emulator {
namespace {

constexpr std::size_t guard_bytes = 1024;
constexpr std::byte guard{0x3c};

// An array starts as far past a multiple of `period` as emulator/ampere.cuh tells kernels that it
// does, so what they align in shared memory is aligned on the host too.
constexpr std::size_t period = 1024;
constexpr std::size_t phase = 16;

}  // namespace

SharedArray::SharedArray(std::size_t bytes)
    : bytes_(bytes), memory_(new std::byte[bytes + 2 * guard_bytes + period]) {
  data_ = memory_.get() + guard_bytes;
  data_ += (phase - reinterpret_cast<std::uintptr_t>(data_)) % period;
  for (std::byte* const zone : {data() - guard_bytes, data() + bytes}) {
    std::fill_n(zone, guard_bytes, guard);
    if (__asan_poison_memory_region != nullptr) __asan_poison_memory_region(zone, guard_bytes);
  }
  scramble();
}

void SharedArray::scramble() const { std::fill_n(data(), bytes_, std::byte{0xff}); }

bool SharedArray::guards_are_intact() const {
  if (__asan_poison_memory_region != nullptr) return true;  // It would have stopped the kernel.
  return std::count(data() - guard_bytes, data(), guard) +
             std::count(data() + bytes_, data() + bytes_ + guard_bytes, guard) ==
         2 * guard_bytes;
}

}  // namespace tiletune::detail::emulator
