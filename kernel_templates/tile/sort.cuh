// Sorting what the threads of a block hold. Every thread of the block must make the call.
#pragma once

#include "block.cuh"
#include "vector.cuh"

namespace tiletune {

/// An unsigned integer that is ordered as a `T` is, with NaN the greatest and -0 equal to +0.
template <class T>
struct SortKey {
  using Bits = Conditional<sizeof(T) == 8, uint64, unsigned>;
  static constexpr int bits = 8 * sizeof(T);
  static constexpr Bits sign = Bits{1} << (bits - 1);
  static constexpr Bits greatest = sign | (sign - 1);

  __forceinline__ static Bits of(T value) {
    const Bits raw = bit_cast<Raw>(value);
    if constexpr (is_same<T, float>) {  // The same, in half the integer instructions.
      const auto plain = bit_cast<Bits>(hardware::with_plain_nan(value));
      return plain < sign ? sign + plain : -plain;
    } else if constexpr (is_float<T>) {
      const Bits size = raw & ~sign;
      return size > infinite ? greatest : raw == size ? sign + size : sign - size;
    } else {
      return lowest<T>() == 0 ? raw : raw ^ sign;
    }
  }

  /// Whether it is the key of several values: the zeros, or the NaNs.
  __forceinline__ static bool is_shared(Bits key) {
    return is_float<T> && (key == sign || key == greatest);
  }

  __forceinline__ static T value(Bits key) {
    if constexpr (is_float<T>) {
      return bit_cast<T>(static_cast<Raw>(key >= sign ? key - sign : sign | (sign - key)));
    } else {
      return bit_cast<T>(static_cast<Raw>(lowest<T>() == 0 ? key : key ^ sign));
    }
  }

 private:
  using Raw = Conditional<sizeof(T) == 8, uint64, detail::Register<sizeof(T)>>;
  static constexpr int fraction_bits = is_same<T, float16> ? 10 : bits == 64 ? 52 : bits - 9;
  static constexpr Bits infinite = sign - (Bits{1} << larger(fraction_bits, 0));
};

namespace detail {

/// Puts in order each pair of a thread's items whose numbers differ in `Bits`.
template <int Bits, class T, int Each>
__forceinline__ void order_pairs(T (&items)[Each]) {
#pragma unroll
  for (int k = 0; k < Each; ++k) {
    if ((k ^ Bits) < k) continue;
    const T a = items[k];
    const T b = items[k ^ Bits];
    items[k] = b < a ? b : a;
    items[k ^ Bits] = b < a ? a : b;
  }
}

/// Sorts each bitonic run of `Run` items.
template <int Run, class T, int Each>
__forceinline__ void merge_in_thread(T (&items)[Each]) {
  if constexpr (Run > 1) {
    order_pairs<Run / 2>(items);
    merge_in_thread<Run / 2>(items);
  }
}

template <int Run, class T, int Each>
__forceinline__ void sort_in_thread(T (&items)[Each]) {
  if constexpr (Run > 1) {
    sort_in_thread<Run / 2>(items);
    order_pairs<Run - 1>(items);
    merge_in_thread<Run / 2>(items);
  }
}

/// Of the threads whose numbers differ in `bits`, the earlier keeps the lesser of each pair.
template <int Threads, int Across, bool Mirrored, class T, int Each>
__forceinline__ void order_threads(T (&items)[Each], int bits, T* workspace) {
  const int partner = thread_id() ^ bits;
  const auto keep = [=](T own, T other) {
    return (other < own) == (thread_id() < partner) ? other : own;
  };
  if (Across <= warp_size || bits < warp_size) {
    // Two at a time, so that only two copies are held.
#pragma unroll
    for (int k = 0; k < ceil_div(Each, 2); ++k) {
      const int last = Each - 1 - k;
      const T for_first = shuffle_xor(items[Mirrored ? last : k], bits);
      if constexpr (Each > 1)
        items[last] = keep(items[last], shuffle_xor(items[Mirrored ? k : last], bits));
      items[k] = keep(items[k], for_first);
    }
    return;
  }
  __syncthreads();
#pragma unroll
  for (int k = 0; k < Each; ++k) workspace[k * Threads + thread_id()] = items[k];
  __syncthreads();
#pragma unroll
  for (int k = 0; k < Each; ++k)
    items[k] = keep(items[k], workspace[(Mirrored ? Each - 1 - k : k) * Threads + partner]);
}

}  // namespace detail

/// Sorts the items of each `Across` adjacent threads by `<`, with a bitonic network: the first
/// thread ends with the least `Each`. It is not stable, so items that tie must be the same; put a
/// position in their low bits. Beyond a warp, `workspace` has `Threads * Each` items of shared
/// memory.
template <int Threads, int Across = Threads, class T, int Each>
__forceinline__ void block_sort(T (&items)[Each], T* workspace = nullptr) {
  static_assert(Each == next_power_of_two(Each) && Across == next_power_of_two(Across),
                "a sort needs powers of two");
  detail::sort_in_thread<Each>(items);
  // With few items, the loops would cost as much as their bodies.
  constexpr int unrolled = Each <= 2 ? 10 : 1;
#pragma unroll unrolled
  for (int run = 2; run <= Across; run *= 2) {
    detail::order_threads<Threads, Across, true>(items, run - 1, workspace);
#pragma unroll unrolled
    for (int bit = run / 4; bit > 0; bit /= 2)
      detail::order_threads<Threads, Across, false>(items, bit, workspace);
    detail::merge_in_thread<Each>(items);
  }
}

/// For a radix sort. Counts `digit`, of `Bits`, in the warp's own `counters`, and returns how many
/// equal ones the warp has counted before it: in earlier calls, and in earlier lanes of this one.
template <int Bits>
__forceinline__ int warp_rank(unsigned digit, int* counters) {
  // Votes, since `__match_any_sync` takes a step for each different value.
  unsigned peers = all_lanes;
#pragma unroll
  for (int bit = 0; bit < Bits; ++bit) {
    const bool is_set = (digit >> bit & 1) != 0;
    const unsigned set = __ballot_sync(all_lanes, is_set);
    peers &= is_set ? set : ~set;
  }
  const int earlier = __popc(peers & ((1U << lane_id()) - 1));
  const int counted = earlier == 0 ? atomicAdd(counters + digit, __popc(peers)) : 0;
  return shuffle(counted, __ffs(static_cast<int>(peers)) - 1) + earlier;
}

}  // namespace tiletune
