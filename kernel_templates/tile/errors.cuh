// Reporting bad data that only the device can see, without killing the context.
#pragma once

#include "errors_abi.cuh"
#include "hardware.cuh"

namespace tiletune {

/// Make this a kernel's last parameter, and the tuner passes it.
struct Errors {
  /// Has the next call on this stream, or `synchronize()`, throw `text`, with one of `values` in
  /// place of each {}. The kernel goes on, and must itself skip the bad data.
  template <int Size, class... Values>
  __forceinline__ void report(const char (&text)[Size], Values... values) const {
    using Record = detail::ErrorRecord;
    static_assert(Size <= Record::max_text, "the text of a report has at most 127 bytes");
    static_assert(sizeof...(Values) <= Record::max_values, "a report has at most 3 values");

    volatile Record* const record = channel.record;
    if (record == nullptr || record->state != Record::empty) return;
    if (atomicCAS(&channel.record->state, Record::empty, Record::being_written) != Record::empty)
      return;
    record->kernel = channel.kernel;
    [[maybe_unused]] int count = 0;
    ((record->values[count++] = static_cast<int64>(values)), ...);
#pragma unroll 1
    for (int i = 0; i < Size; ++i) record->text[i] = text[i];
    __threadfence_system();
    record->state = Record::full;
  }

  detail::ErrorChannel channel;
};

}  // namespace tiletune
