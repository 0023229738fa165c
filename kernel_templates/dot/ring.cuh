// Stages that one producer thread fills through the copy engine while other warps consume them.
#pragma once

#include "../tile/block.cuh"
#include "hopper.cuh"

namespace tiletune {

/// What counts the bytes of a stage as they land.
struct Arrival {
  /// One thread starts to fill an array in shared memory. Its size and both addresses are multiples
  /// of 16 bytes.
  template <class T, int Size>
  __forceinline__ void load(T (&to)[Size], const T* from) const {
    hardware::start_run_load(to, from, sizeof(to), barrier);
  }

  uint64* barrier;
};

/// The block's first `Consumers` threads consume, and one produces: by default, the thread after
/// them. The `Blocks` of a cluster may fill each other's stages, so each waits for the consumers of
/// all.
template <class Stage, int Stages, int Consumers, int Blocks = 1, int Producer = Consumers>
class Ring {
 public:
  /// Every thread of the block makes one, and calls `finish` at its end.
  __forceinline__ explicit Ring(Stage (&stages)[Stages]) : stages_(stages) {
    if (is_producer()) {
#pragma unroll
      for (int slot = 0; slot < Stages; ++slot) {
        hardware::init_barrier(full(slot), 1);
        hardware::init_barrier(empty(slot), Consumers / warp_size * Blocks);
      }
      hardware::publish_barriers();
    }
    __syncthreads();
    if constexpr (Blocks > 1) {
      hardware::cluster_announce();
      hardware::cluster_wait();
    }
  }

  __forceinline__ static bool is_producer() { return thread_id() == Producer; }
  /// Whole warps must ask.
  __forceinline__ static bool is_consumer() { return uniform_warp_id() < Consumers / warp_size; }

  /// Waits for a stage to be free, and calls `load(stage, arrival)`, which must load all of it.
  __forceinline__ void fill(auto load) { fill_if(true, sizeof(Stage), load); }

  /// The same for `bytes` of it, by one lane of the whole warp that makes the call. The compiler
  /// then keeps the coordinates in uniform registers, where the copy engine wants them.
  __forceinline__ void fill_as_warp(int bytes, auto load) {
    fill_if(hardware::is_elected(), bytes, load);
    __syncwarp();
  }

  /// Waits for a stage to be free, and writes `value` there. A whole warp makes the call.
  __forceinline__ void post(const Stage& value) {
    hardware::wait_for_phase(empty(filled_.slot), filled_.parity ^ 1);
    if (hardware::is_elected()) {
      stages_[filled_.slot] = value;
      hardware::arrive(full(filled_.slot));
    }
    __syncwarp();
    filled_.advance();
  }

  /// Waits for the next stage to be full.
  __forceinline__ const Stage& acquire() { return wait(), take(); }

  /// The two halves of `acquire`.
  __forceinline__ void wait() const {
    hardware::wait_for_phase(full(acquired_.slot), acquired_.parity);
  }
  __forceinline__ const Stage& take() {
    const Stage& stage = stages_[acquired_.slot];
    acquired_.advance();
    return stage;
  }

  /// Frees the oldest stage that this warp holds. If anything but `dot_async` has read it, every
  /// thread must first call `finish_reading`.
  __forceinline__ void release() {
    __syncwarp();
    if (lane_id() < Blocks) {
      Blocks == 1 ? hardware::arrive(empty(oldest_))
                  : hardware::arrive_in_block(empty(oldest_), lane_id());
    }
    oldest_ = oldest_ == Stages - 1 ? 0 : oldest_ + 1;
  }

  /// Ends this thread's reads of its stages before the copy engine's next writes can begin.
  __forceinline__ static void finish_reading() { hardware::fence_for_engine(); }

  /// A block must outlive the others' arrivals at its barriers.
  __forceinline__ void finish() const {
    if constexpr (Blocks > 1) {
      __syncwarp();
      hardware::cluster_arrive();
      hardware::cluster_wait();
    }
  }

  /// Lets the block make another ring of this type, or use the stages for something else.
  __forceinline__ void dissolve() const
    requires(Blocks == 1)
  {
    __syncthreads();
    if (!is_producer()) return;
#pragma unroll
    for (int slot = 0; slot < 2 * Stages; ++slot) hardware::invalidate_barrier(full(slot));
  }

 private:
  __forceinline__ static uint64* full(int slot) {
    return shared<uint64, 2 * Stages, Ring>() + slot;
  }
  __forceinline__ static uint64* empty(int slot) { return full(Stages + slot); }

  __forceinline__ void fill_if(bool is_loader, int bytes, auto load) {
    hardware::wait_for_phase(empty(filled_.slot), filled_.parity ^ 1);
    if (is_loader) {
      hardware::arrive_expecting(full(filled_.slot), bytes);
      load(stages_[filled_.slot], Arrival{full(filled_.slot)});
    }
    filled_.advance();
  }

  struct Cursor {
    __forceinline__ void advance() {
      parity ^= slot == Stages - 1 ? 1 : 0;
      slot = slot == Stages - 1 ? 0 : slot + 1;
    }

    int slot = 0;
    int parity = 0;
  };

  Stage* stages_;
  Cursor filled_;
  Cursor acquired_;
  int oldest_ = 0;
};

}  // namespace tiletune
