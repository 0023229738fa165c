// The emulator's version of dot/hopper.cuh. Shared memory is written as early and read as late as a
// GPU might do it, so that a missing wait gives a wrong result.
#pragma once

#include "../dot/tensor_map_abi.cuh"
#include "ampere.cuh"

namespace tiletune::hardware {

struct BarrierState {
  uint64 parity : 1;  // The lowest bit, which `Block::watch` reads.
  uint64 arrivals : 15;
  uint64 missing : 16;
  int64 bytes : 32;
};

inline void update_barrier(uint64* barrier, int arrivals, int bytes) {
  emulator::update(barrier, [=](uint64 word) {
    auto state = bit_cast<BarrierState>(word);
    if (state.missing < arrivals) emulator::block->fail("a barrier has too many arrivals");
    state.missing -= arrivals;
    state.bytes += bytes;
    if (state.missing == 0 && state.bytes == 0) {
      state.parity ^= 1;
      state.missing = state.arrivals;
    }
    return bit_cast<uint64>(state);
  });
}

inline void init_barrier(uint64* barrier, int arrivals) {
  const auto count = static_cast<uint64>(arrivals);
  *barrier = bit_cast<uint64>(BarrierState{0, count, count, 0});
}

inline void fence_for_engine() {}
inline void publish_barriers() {}

inline void arrive_expecting(uint64* barrier, int bytes) {
  __threadfence();
  update_barrier(barrier, 1, bytes);
}
inline void arrive(uint64* barrier) { arrive_expecting(barrier, 0); }
inline void arrive_in_block(uint64* barrier, int rank) { arrive(in_block(barrier, rank)); }
inline void wait_for_phase(uint64* barrier, int parity) { emulator::block->watch(barrier, parity); }

/// Bits 4 and up of an address are flipped by bits 7 and up.
inline char* swizzled(unsigned address, unsigned width) {
  return static_cast<char*>(dynamic_shared()) +
         ((address ^ (address >> 3 & (width - 16))) - dynamic_shared_address);
}

/// Calls `move(shared, global, bytes)` for each element of a box. Outside the tensor, `global` is
/// null.
inline void for_each_in_box(unsigned box, const EncodedMap& map, const int* at, auto move) {
  if (box % 128 != 0) emulator::block->fail("a box in shared memory is misaligned");
  MapFields fields;
  memcpy(&fields, &map, sizeof(fields));
  const auto bytes = static_cast<int>(fields.strides[0]);
  for (int n = 0; n < fields.box[0] * fields.box[1]; ++n) {
    const int within[map_rank] = {n % fields.box[0], n / fields.box[0]};
    auto* global = static_cast<char*>(fields.data);
    for (int dim = 0; dim < map_rank && global != nullptr; ++dim) {
      const int place = at[dim] + within[dim];
      global =
          place >= 0 && place < fields.sizes[dim] ? global + place * fields.strides[dim] : nullptr;
    }
    move(swizzled(box + n * bytes, fields.box[0] * bytes), global, bytes);
  }
}

template <int Blocks>
void start_box_load(void* box, const EncodedMap& map, const int (&at)[map_rank], uint64* barrier) {
  for (int rank = 0; rank < Blocks; ++rank) {
    char* const theirs = static_cast<char*>(Blocks == 1 ? box : in_block(box, rank));
    int total = 0;
    for_each_in_box(shared_address(box), map, at, [&](char* to, const char* from, int bytes) {
      to = theirs + (to - static_cast<char*>(box));
      from == nullptr ? memset(to, 0, bytes) : memcpy(to, from, bytes);
      total += bytes;
    });
    __threadfence();
    update_barrier(Blocks == 1 ? barrier : in_block(barrier, rank), 0, -total);
  }
}

inline void start_box_store(const void* box, const EncodedMap& map, const int (&at)[map_rank]) {
  defer(emulator::Queue::stores, [at, &map, address = shared_address(box)] {
    for_each_in_box(address, map, at, [](const char* from, char* to, int bytes) {
      if (to != nullptr) memcpy(to, from, bytes);
    });
  });
}

inline void commit_box_stores() { emulator::block->commit(emulator::Queue::stores); }

template <int Pending>
void wait_for_box_stores() {
  emulator::block->complete(emulator::Queue::stores, Pending);
}

inline void fence_for_products() {}
inline void commit_products() { emulator::block->commit(emulator::Queue::products); }
inline void pin(float&) {}

template <int Pending>
void wait_for_products() {
  emulator::block->complete(emulator::Queue::products, Pending);
  __syncwarp();
}

/// One row of the left operand, or one column of the right.
template <class T, bool IsTurned>
void read_described(float (&values)[16], uint64 descriptor, unsigned outer) {
  if (descriptor >> 62 != 1) emulator::block->fail("only swizzles of 128 bytes are emulated");
  const auto field = [=](int bit) {
    return static_cast<unsigned>(descriptor >> bit & 0x3fff) * 16;
  };
  const unsigned leading = field(16);
  const unsigned stride = field(32);
  const unsigned start = field(0) + (IsTurned ? outer / 64 * leading + outer % 64 * 2
                                              : outer / 8 * stride + outer % 8 * 128);
  for (unsigned k = 0; k < 16; ++k) {
    const unsigned address = start + (IsTurned ? k / 8 * stride + k % 8 * 128 : k * 2);
    values[k] = *reinterpret_cast<const T*>(swizzled(address, 128));
  }
}

/// Each warp has 16 rows, dealt as for `multiply_add`.
template <class T, int Cols, bool TurnsA, bool TurnsB>
void start_product(float* upper, float* lower, uint64 a, uint64 b) {
  defer(emulator::Queue::products, [=] {
    const int lane = emulator::block->lane;
    float left[2][16];
    float right[16];
    for (int half = 0; half < 2; ++half)
      read_described<T, TurnsA>(left[half], a, threadIdx.x / 32 % 4 * 16 + 8 * half + lane / 4);
    for (int j = 0; j < Cols / 4; ++j) {
      read_described<T, TurnsB>(right, b, j / 2 * 8 + lane % 4 * 2 + j % 2);
      for (int k = 0; k < 16; ++k) {
        upper[j] += left[0][k] * right[k];
        lower[j] += left[1][k] * right[k];
      }
    }
  });
}

}  // namespace tiletune::hardware
