// Blocks in which one warp loads while Hopper's warpgroups multiply, and how those keep in step.
#pragma once

#include "ring.cuh"

namespace tiletune {

/// Calls `consume()` in the block's first `Consumers` threads, which are one to three warpgroups,
/// and `produce()` in the warp after them. One warpgroup needs a block of 160 threads. More need a
/// whole further warpgroup, which gives them its registers, and `__launch_bounds__(threads, 1)`.
template <int Consumers>
__forceinline__ void by_roles(auto produce, auto consume) {
  static_assert(Consumers == 128 || Consumers == 256 || Consumers == 384,
                "the consumers are one, two or three warpgroups of 128 threads");
  constexpr bool has_two = Consumers == 256;
  const int warp = uniform_warp_id();
  if (warp < Consumers / warp_size) {
    if constexpr (Consumers > 128) hardware::set_registers<has_two ? 240 : 160, true>();
    consume();
  } else {
    if constexpr (Consumers > 128) hardware::set_registers<has_two ? 24 : 32, false>();
    if (warp == Consumers / warp_size) produce();
  }
}

namespace detail {

/// Every thread of the block makes the call.
template <int Count, class Tag>
__forceinline__ void open_barriers(int warps) {
  if (thread_id() < Count)
    hardware::init_barrier(shared<uint64, Count, Tag>() + thread_id(), warps);
  __syncthreads();
}

__forceinline__ void arrive_as_warp(uint64* barrier) {
  __syncwarp();
  if (lane_id() == 0) hardware::arrive(barrier);
}

}  // namespace detail

/// Lets the consumers' warpgroups start their products in a fixed order, round and round. One then
/// does its other arithmetic while the tensor cores work for the next.
template <int Consumers>
class WarpgroupTurns {
 public:
  /// Every thread of the block makes one.
  __forceinline__ WarpgroupTurns() { detail::open_barriers<groups, WarpgroupTurns>(4); }

  /// Waits for this warpgroup's turn, calls `start()`, and passes the turn on.
  __forceinline__ void take(auto start) {
    uint64* const barriers = shared<uint64, groups, WarpgroupTurns>();
    hardware::wait_for_phase(barriers + group_, parity_);
    parity_ ^= 1;
    start();
    detail::arrive_as_warp(barriers + (group_ == groups - 1 ? 0 : group_ + 1));
  }

 private:
  static constexpr int groups = Consumers / 128;

  int group_ = uniform_warp_id() / 4;
  int parity_ = group_ == 0 ? 1 : 0;
};

/// A barrier for the consumers alone, in two halves, between which a warp may do other work.
template <int Consumers>
class ConsumerBarrier {
 public:
  /// Every thread of the block makes one.
  __forceinline__ ConsumerBarrier() {
    detail::open_barriers<1, ConsumerBarrier>(Consumers / warp_size);
  }

  /// What this warp has written to shared memory is then ready for the others' products.
  __forceinline__ void arrive() const {
    hardware::fence_for_engine();
    detail::arrive_as_warp(shared<uint64, 1, ConsumerBarrier>());
  }

  __forceinline__ void wait() {
    hardware::wait_for_phase(shared<uint64, 1, ConsumerBarrier>(), parity_);
    parity_ ^= 1;
  }

  /// It alternates between 0 and 1 at each `wait`, and so can choose between two buffers.
  __forceinline__ int parity() const { return parity_; }

 private:
  int parity_ = 0;
};

}  // namespace tiletune
