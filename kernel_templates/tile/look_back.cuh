// A scan over the blocks of a grid, in one pass.
//
// Each block posts its total, and the last block of each 32 posts theirs, and so on up a tree. A
// block then needs at most 31 posts from each level. No post waits for another of its own level, so
// there is no chain; and the order of the additions is fixed, so float results repeat bit for bit.
#pragma once

#include "scan.cuh"

namespace tiletune {

namespace detail {

/// Each word holds 32 bits of the value and a flag of its own, so that no fence is needed.
template <class T>
struct Post {
  static constexpr int count = ceil_div(sizeof(T), 4);
  static constexpr uint64 is_posted = uint64{1} << 32;

  __forceinline__ void send(T value) {
    unsigned parts[count] = {};
    memcpy(parts, &value, sizeof(T));
#pragma unroll
    for (int k = 0; k < count; ++k) words[k] = is_posted | parts[k];
  }

  __forceinline__ T wait() const {
    unsigned parts[count];
    for (uint64 all = 0; (all & is_posted) == 0;) {
      all = is_posted;
#pragma unroll
      for (int k = 0; k < count; ++k) {
        const uint64 word = words[k];
        parts[k] = static_cast<unsigned>(word);
        all &= word;
      }
    }
    T value;
    memcpy(static_cast<void*>(&value), parts, sizeof(T));
    return value;
  }

  volatile uint64 words[count];
};

}  // namespace detail

/// The totals of the blocks before this one, combined, where this is number `place` of at most 2^20
/// `blocks`. `zeroed` has 2 * `blocks` 64-bit words for each 4 bytes of `T`. A block needs at least
/// 128 threads, which all make the call. Places must rise with `blockIdx.x`: the GPU starts blocks
/// in that order, so none waits for one that cannot start.
template <class T, class Operation>
__forceinline__ T look_back(void* zeroed, int place, int blocks, T total, Operation operation,
                            Unqualified<T> identity) {
  constexpr int levels = 4;
  const auto post = [=](int level, int group) {
    const int first = level == 0 ? 0 : blocks + (level - 1) * (blocks / warp_size);
    return static_cast<detail::Post<T>*>(zeroed) + first + group;
  };
  const auto earlier_siblings = [&](int level) {
    const int group = place >> 5 * level;
    const bool is_earlier = lane_id() < (group & 31);
    const T value = is_earlier ? post(level, (group & ~31) + lane_id())->wait() : identity;
    return warp_scan(value, operation, identity).total;
  };
  T* const found = shared<T, levels, struct Found>();

  if (thread_id() == 0) post(0, place)->send(total);
  __syncthreads();  // An earlier call may still be reading.
  if (const int level = warp_id(); level < levels) {
    const T before = earlier_siblings(level);
    if (lane_id() == 0) found[level] = before;
    if (const int parent = level + 1;
        parent < levels && ((place + 1) & ((1 << 5 * parent) - 1)) == 0) {
#pragma unroll 1
      for (int lower = 0; lower < level; ++lower) total = operation(earlier_siblings(lower), total);
      if (lane_id() == 0) post(parent, place >> 5 * parent)->send(operation(before, total));
    }
  }
  __syncthreads();

  T before = found[levels - 1];
#pragma unroll
  for (int level = levels - 2; level >= 0; --level) before = operation(before, found[level]);
  return before;
}

}  // namespace tiletune
