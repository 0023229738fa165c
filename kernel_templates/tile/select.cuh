// Finding the least k of what the threads of a block hold. The items are unsigned integers, all
// different but for those with every bit set, which stand for none. Each function calls
// `emit(place, item)` once for each place below k, with none where the items run out. Every thread
// of the block must make the call.
#pragma once

#include "math.cuh"
#include "scan.cuh"
#include "sort.cuh"

namespace tiletune {

/// In order, for each `Across` adjacent threads, of which there are at least k. `workspace` has
/// `k * Each` items of shared memory for each such group.
///
/// The kth of the threads' own least items bounds the answer, and usually few others pass it.
template <int Threads, int Across = Threads, class T, int Each>
__forceinline__ void select_sorted(const T (&items)[Each], int k, T* workspace, auto emit) {
  constexpr T none = ~T{};
  const int group = thread_id() / Across;
  const int member = thread_id() % Across;
  T& bound = shared<T, Threads / Across, struct Bounds>()[group];
  int& count = shared<int, Threads / Across, struct Counts>()[group];
  T* const passed = workspace + group * k * Each;

  T least[] = {none};
#pragma unroll
  for (const T item : items) least[0] = item < least[0] ? item : least[0];
  block_sort<Threads, Across>(least, shared<T, (Across > warp_size ? Threads : 1), struct Least>());
  __syncthreads();  // An earlier call may still be reading.
  if (member == k - 1) {
    bound = least[0] == none ? none - 1 : least[0];
    count = 0;
  }
  __syncthreads();

  const T limit = bound;
#pragma unroll
  for (const T item : items) {
    if (item <= limit) passed[atomicAdd(&count, 1)] = item;
  }
  __syncthreads();

  const int total = count;
  if (member >= total && member < k) emit(member, none);
#pragma unroll 1
  for (int n = member; n < total; n += Across) {
    const T item = passed[n];
    int place = 0;
#pragma unroll 4
    for (int other = 0; other < total; ++other) place += passed[other] < item ? 1 : 0;
    if (place < k) emit(place, item);
  }
}

/// In no order, for any k, by radix selection over the whole block, of at least 256 threads.
template <int Threads, class T, int Each>
__forceinline__ void select_unsorted(const T (&items)[Each], int k, auto emit) {
  static_assert(Threads >= 256 && Each <= 32,
                "a thread owns a byte's value, and a word marks its items");
  struct Cut {
    int digit, below;
    bool is_last;
  };
  int* const counts = shared<int, 256, struct Digits>();
  Cut& shared_cut = *shared<Cut, 1, struct LatestCut>();
  int& emitted = *shared<int, 1, struct Emitted>();

  // A bit for each item that is among the least k, and for each that may yet be.
  unsigned chosen = 0;
  unsigned open = 0;
#pragma unroll
  for (int n = 0; n < Each; ++n) {
    if (items[n] != ~T{}) open |= 1U << n;
  }

  int wanted = k;
#pragma unroll 1
  for (int shift = 8 * sizeof(T) - 8; shift >= 0; shift -= 8) {
    const auto digit_of = [=](T item) { return static_cast<int>(item >> shift & 255); };
    if (thread_id() < 256) counts[thread_id()] = 0;
    __syncthreads();
#pragma unroll
    for (int n = 0; n < Each; ++n) {
      if ((open >> n & 1) != 0) atomicAdd(counts + digit_of(items[n]), 1);
    }
    __syncthreads();

    const int count[] = {thread_id() < 256 ? counts[thread_id()] : 0};
    Prefix<int> prefix[1];
    block_scan<Threads>(count, prefix, Plus{}, 0);
    const auto [before, total] = prefix[0];
    if (total <= wanted) break;
    if (before < wanted && wanted <= before + count[0])
      shared_cut = {thread_id(), before, wanted == before + count[0]};
    __syncthreads();

    const Cut cut = shared_cut;
#pragma unroll
    for (int n = 0; n < Each; ++n) {
      if (digit_of(items[n]) < cut.digit) chosen |= open & 1U << n;
      if (digit_of(items[n]) != cut.digit) open &= ~(1U << n);
    }
    wanted -= cut.below;
    if (cut.is_last) break;
  }
  chosen |= open;

  if (thread_id() == 0) emitted = 0;
  __syncthreads();
  int place = atomicAdd(&emitted, __popc(chosen));
#pragma unroll
  for (int n = 0; n < Each; ++n) {
    if ((chosen >> n & 1) != 0) emit(place++, items[n]);
  }
  __syncthreads();
  for (int rest = emitted + thread_id(); rest < k; rest += Threads) emit(rest, ~T{});
}

}  // namespace tiletune
