// What a kernel compiled for the emulator asks of the scheduler that runs its threads.
#pragma once

namespace tiletune::emulator {

struct Index3 {
  unsigned x, y, z;
};

struct Exchange {
  unsigned long long value;  ///< The source lane's value.
  unsigned ballot;           ///< The lanes whose value is not zero.
};

/// The running block. Its members describe whichever thread is running.
class Block {
 public:
  Index3 thread_index{}, block_index{}, block_size{}, grid_size{};
  int lane = 0;
  int cluster_rank = 0;
  void* dynamic_shared = nullptr;

  /// Waits for every live thread, and counts those whose `predicate` holds.
  virtual int barrier(bool predicate) = 0;
  /// Waits for the live lanes of `mask`.
  virtual Exchange exchange(unsigned mask, unsigned long long value, int source_lane) = 0;
  /// The array that `tag` names, between guard zones.
  virtual void* static_shared(const void* tag, unsigned long bytes) = 0;
  /// Where another block of the cluster has what this one has at `address` in shared memory.
  virtual void* in_block(void* address, int rank) = 0;
  /// The halves of the cluster's barrier. One thread calls them for its whole block.
  virtual void arrive_in_cluster() = 0;
  virtual void wait_for_cluster() = 0;
  /// Ends the launch with an error.
  virtual void fail(const char* reason) = 0;

 protected:
  ~Block() = default;
};

using Entry = void (*)(Block* block, void** parameters);

}  // namespace tiletune::emulator
