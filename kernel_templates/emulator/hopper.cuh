// The emulator's version of dot/hopper.cuh. Shared memory is written as early and read as late as a
// GPU might do it, so that a missing wait gives a wrong result.
#pragma once

#include "../dot/tensor_map_abi.cuh"
#include "ampere.cuh"

namespace tiletune::hardware {

inline constexpr bool has_warpgroups = true;

inline bool is_elected() {
  __syncwarp();
  return emulator::block->lane == 0;
}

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

inline void invalidate_barrier(uint64* barrier) { *barrier = 0; }

inline void fence_for_engine() {}
inline void publish_barriers() {}

inline void arrive_expecting(uint64* barrier, int bytes) {
  __threadfence();
  update_barrier(barrier, 1, bytes);
}
inline void arrive(uint64* barrier) { arrive_expecting(barrier, 0); }
inline void arrive_in_block(uint64* barrier, int rank) { arrive(in_block(barrier, rank)); }
inline void wait_for_phase(uint64* barrier, int parity) { emulator::block->watch(barrier, parity); }

inline void require_swizzle(const void* tile, unsigned period) {
  const unsigned address = shared_address(tile);
  if (address % period != 0 ||
      address - dynamic_shared_address >= emulator::block->dynamic_shared_bytes)
    emulator::block->fail(
        "a factor of the warpgroups must be a FactorTile of a pipeline, or in aligned_shared "
        "memory");
}

/// Bits 4 and up of an address are flipped by bits 7 and up.
inline char* swizzled(unsigned address, unsigned width) {
  return static_cast<char*>(dynamic_shared()) +
         ((address ^ (address >> 3 & (width - 16))) - dynamic_shared_address);
}

/// Calls `move(shared, global, bytes)` for each element of a box. Outside the tensor, `global` is
/// null.
inline void for_each_in_box(unsigned box, const EncodedMap& map, const int* at, auto move,
                            int first_line = 0) {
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
    move(swizzled(box + (first_line * fields.box[0] + n) * bytes, fields.box[0] * bytes), global,
         bytes);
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

inline void start_window_load(void* box, const EncodedMap& map, const int (&at)[window_map_rank],
                              unsigned short across, unsigned short down, uint64* barrier) {
  MapFields fields;
  memcpy(&fields, &map, sizeof(fields));
  int start[] = {at[1], at[2], at[3]};
  for (int side = 0; side < 2; ++side) {
    if (start[side] < fields.first[side] || start[side] > fields.last[side])
      emulator::block->fail("a window starts outside its map's bounds");
  }
  const int windows = fields.box[1];
  const auto line_bytes = static_cast<int>(fields.box[0] * fields.strides[0]);
  fields.box[1] = 1;
  EncodedMap one_pixel{};
  memcpy(&one_pixel, &fields, sizeof(fields));
  for (int window = 0; window < windows; ++window) {
    const int pixel[map_rank] = {at[0], start[0] + across, start[1] + down, start[2]};
    for_each_in_box(
        shared_address(box), one_pixel, pixel,
        [](char* to, const char* from, int bytes) {
          from == nullptr ? memset(to, 0, bytes) : memcpy(to, from, bytes);
        },
        window);
    int side = 0;
    for (; side < 2 && (start[side] += fields.step[side]) > fields.last[side]; ++side)
      start[side] = fields.first[side];
    start[2] += side == 2 ? 1 : 0;
  }
  __threadfence();
  update_barrier(barrier, 0, -windows * line_bytes);
}

inline void start_box_store(const void* box, const EncodedMap& map, const int (&at)[map_rank]) {
  defer(emulator::Queue::stores, [at, &map, address = shared_address(box)] {
    for_each_in_box(address, map, at, [](const char* from, char* to, int bytes) {
      if (to != nullptr) memcpy(to, from, bytes);
    });
  });
}

inline void start_run_load(void* to, const void* from, int bytes, uint64* barrier) {
  if ((shared_address(to) | reinterpret_cast<uint64>(from) | bytes) % 16 != 0)
    emulator::block->fail("a run of bytes for the copy engine is misaligned");
  memcpy(to, from, bytes);
  update_barrier(barrier, 0, -bytes);
}

inline void start_run_add(float* to, const float* from, int bytes) {
  defer(emulator::Queue::stores, [=] {
    for (int i = 0; i < bytes / 4; ++i) add_to_global(to + i, from[i]);
  });
}

inline void commit_box_stores() { emulator::block->commit(emulator::Queue::stores); }

template <int Pending>
void wait_for_box_stores() {
  emulator::block->complete(emulator::Queue::stores, Pending);
}

inline void require_grid_constant(const void*) {}
template <int Registers, bool Takes>
void set_registers() {}
inline void fence_for_products() {}
inline void commit_products() { emulator::block->commit(emulator::Queue::products); }
void pin(auto&) {}
void renew(auto&) {}

template <int Pending>
void wait_for_products() {
  emulator::block->complete(emulator::Queue::products, Pending);
  __syncwarp();
}

/// What one instruction multiplies of a row of the left factor, or of a column of the right.
template <class T>
struct Depth {
  T values[32 / sizeof(T)];
};

template <class T, bool IsTurned>
Depth<T> read_described(uint64 descriptor, unsigned outer) {
  if (descriptor >> 62 == 0) emulator::block->fail("only swizzled factors are emulated");
  const unsigned width = 256 >> (descriptor >> 62);
  const auto field = [=](int bit) {
    return static_cast<unsigned>(descriptor >> bit & 0x3fff) * 16;
  };
  const unsigned leading = field(16);
  const unsigned stride = field(32);
  const unsigned bytes = outer * sizeof(T);
  const unsigned start = field(0) + (IsTurned ? bytes / width * leading + bytes % width
                                              : outer / 8 * stride + outer % 8 * width);
  Depth<T> depth;
  for (unsigned k = 0; k < 32 / sizeof(T); ++k) {
    const unsigned address = start + (IsTurned ? k / 8 * stride + k % 8 * width : k * sizeof(T));
    depth.values[k] = *reinterpret_cast<const T*>(swizzled(address, width));
  }
  return depth;
}

/// Each warp has 16 rows, dealt as for `multiply_add`.
template <class A, class B, int Cols, bool Adds, bool TurnsA, bool TurnsB, class Sum, class Left>
void start_product(Sum* upper, Sum* lower, Left a, uint64 b) {
  static_assert(sizeof(A) == 2 || !(TurnsA || TurnsB));
  const int lane = emulator::block->lane;
  unsigned held[2][8] = {};
  if constexpr (!is_same<Left, uint64>) {
    struct Offer {
      unsigned words[4];
    };
    const Offer* const lanes = from_lanes(Offer{{a[0], a[1], a[2], a[3]}});
    for (int n = 0; n < 16; ++n)
      held[n / 8][n % 8] = lanes[lane / 4 * 4 + n % 4].words[n / 8 + n % 8 / 4 * 2];
  }
  defer(emulator::Queue::products, [=] {
    constexpr int depth = 32 / sizeof(A);
    Sum left[2][depth];
    for (int half = 0; half < 2; ++half) {
      auto row = bit_cast<Depth<A>>(held[half]);
      if constexpr (is_same<Left, uint64>)
        row = read_described<A, TurnsA>(a, threadIdx.x / 32 % 4 * 16 + 8 * half + lane / 4);
      for (int k = 0; k < depth; ++k) left[half][k] = static_cast<Sum>(row.values[k]);
    }
    for (int j = 0; j < Cols / 4; ++j) {
      const auto col = read_described<B, TurnsB>(b, j / 2 * 8 + lane % 4 * 2 + j % 2);
      if (!Adds) upper[j] = lower[j] = 0;
      for (int k = 0; k < depth; ++k) {
        const auto right = static_cast<Sum>(col.values[k]);
        upper[j] += left[0][k] * right;
        lower[j] += left[1][k] * right;
      }
    }
  });
}

}  // namespace tiletune::hardware
