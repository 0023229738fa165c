// Hopper's barriers, copy engine and warpgroup products. The last need sm_90 itself, and the others
// sm_90 or later. emulator/hopper.cuh has them in plain C++.
#pragma once

#include "ampere.cuh"
#include "tensor_map_abi.cuh"

#ifdef TILETUNE_EMULATOR
#include "../emulator/hopper.cuh"
#else

namespace tiletune::hardware {

/// Whether the warpgroups' products exist.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
inline constexpr bool has_warpgroups = true;
#else
inline constexpr bool has_warpgroups = false;
#endif

/// True in one lane of the whole warp that asks.
__forceinline__ bool is_elected() {
  unsigned is_chosen;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(is_chosen));
  return is_chosen != 0;
}

// A barrier's phase ends when it has had its count of arrivals, and all the bytes that they expect.

__forceinline__ void init_barrier(uint64* barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
               :
               : "r"(shared_address(barrier)), "r"(arrivals)
               : "memory");
}

__forceinline__ void invalidate_barrier(uint64* barrier) {
  asm volatile("mbarrier.inval.shared::cta.b64 [%0];" : : "r"(shared_address(barrier)) : "memory");
}

/// Orders this thread's writes to shared memory before the accesses of the copy engine and of the
/// warpgroups' products.
__forceinline__ void fence_for_engine() {
  asm volatile("fence.proxy.async.shared::cta;" : : : "memory");
}

__forceinline__ void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" : : : "memory");
  fence_for_engine();
}

__forceinline__ void arrive(uint64* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];"
               :
               : "r"(shared_address(barrier))
               : "memory");
}

__forceinline__ void arrive_expecting(uint64* barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               :
               : "r"(shared_address(barrier)), "r"(bytes)
               : "memory");
}

__forceinline__ void arrive_in_block(uint64* barrier, int rank) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];"
               :
               : "r"(address_in_block(barrier, rank))
               : "memory");
}

/// Waits while the barrier is in a phase of this parity. The first phase is even.
__forceinline__ void wait_for_phase(uint64* barrier, int parity) {
  for (unsigned has_ended = 0; has_ended == 0;) {
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; "
        "selp.u32 %0, 1, 0, p; }"
        : "=r"(has_ended)
        : "r"(shared_address(barrier)), "r"(parity)
        : "memory");
  }
}

#define TILETUNE_BOX \
  "r"(shared_address(box)), "l"(&map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4])
#define TILETUNE_LOAD(to) "cp.async.bulk.tensor.5d." to ".global.mbarrier::complete_tx::bytes"

/// To the same place, and the same barrier, in each of the cluster's first `Blocks` blocks; or with
/// one, in this block.
template <int Blocks>
__forceinline__ void start_box_load(void* box, const EncodedMap& map, const int (&at)[map_rank],
                                    uint64* barrier) {
  if constexpr (Blocks == 1) {
    // On sm_120, naming the cluster's memory turns the load into a call to a slow routine.
    asm volatile(TILETUNE_LOAD("shared::cta") " [%0], [%1, {%2, %3, %4, %5, %6}], [%7];"
                 :
                 : TILETUNE_BOX, "r"(shared_address(barrier))
                 : "memory");
  } else {
    asm volatile(
        TILETUNE_LOAD(
            "shared::cluster") ".multicast::cluster [%0], [%1, {%2, %3, %4, %5, %6}], [%7], %8;"
        :
        : TILETUNE_BOX, "r"(shared_address(barrier)),
          "h"(static_cast<unsigned short>((1 << Blocks) - 1))
        : "memory");
  }
}

/// From a map of windows. `at` is the first channel and where the first window starts, and each
/// window gives its pixel that lies `across` and `down` from its start.
__forceinline__ void start_window_load(void* box, const EncodedMap& map,
                                       const int (&at)[window_map_rank], unsigned short across,
                                       unsigned short down, uint64* barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};"
      :
      : "r"(shared_address(box)), "l"(&map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]),
        "r"(shared_address(barrier)), "h"(across), "h"(down)
      : "memory");
}

__forceinline__ void start_box_store(const void* box, const EncodedMap& map,
                                     const int (&at)[map_rank]) {
  asm volatile(
      "cp.async.bulk.tensor.5d.global.shared::cta.bulk_group [%1, {%2, %3, %4, %5, %6}], [%0];"
      :
      : TILETUNE_BOX
      : "memory");
}

#undef TILETUNE_BOX
#undef TILETUNE_LOAD

/// Both addresses, and `bytes`, are multiples of 16.
__forceinline__ void start_run_load(void* to, const void* from, int bytes, uint64* barrier) {
  asm volatile("cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               :
               : "r"(shared_address(to)), "l"(__cvta_generic_to_global(from)), "r"(bytes),
                 "r"(shared_address(barrier))
               : "memory");
}

/// Adds floats in shared memory to global memory, atomically. It counts as a store of a box.
__forceinline__ void start_run_add(float* to, const float* from, int bytes) {
  asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;"
               :
               : "l"(__cvta_generic_to_global(to)), "r"(shared_address(from)), "r"(bytes)
               : "memory");
}

__forceinline__ void commit_box_stores() {
  asm volatile("cp.async.bulk.commit_group;" : : : "memory");
}

/// Until they have read shared memory, which is before they have written the tensor.
template <int Pending>
__forceinline__ void wait_for_box_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" : : "n"(Pending) : "memory");
}

/// The emulator stops here unless the tile is in dynamic shared memory, at a multiple of `period`.
__forceinline__ void require_swizzle(const void* /*tile*/, unsigned /*period*/) {}

/// The engine cannot read the local copy that a parameter becomes without `__grid_constant__`. With
/// it, this compiles to nothing.
__forceinline__ void require_grid_constant(const void* map) {
  if (__isGridConstant(map) == 0) __trap();
}

/// A whole warpgroup gives each of its threads so many registers. To take more, it waits until
/// another has given them up.
template <int Registers, bool Takes>
__forceinline__ void set_registers() {
  if constexpr (Takes) {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" : : "n"(Registers));
  } else {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" : : "n"(Registers));
  }
}

/// Orders this thread's use of registers before the products that follow.
__forceinline__ void fence_for_products() {
  asm volatile("wgmma.fence.sync.aligned;" : : : "memory");
}

__forceinline__ void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" : : : "memory");
}

template <int Pending>
__forceinline__ void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" : : "n"(Pending) : "memory");
}

/// Keeps the compiler from moving a use of `value` past a fence or a wait.
template <class T>
__forceinline__ void pin(T& value) {
  if constexpr (is_same<T, float>) {
    asm volatile("" : "+f"(value) : : "memory");
  } else {
    asm volatile("" : "+r"(value) : : "memory");
  }
}

/// Gives the words of a left factor new registers, by instructions that cannot leave a loop. ptxas
/// 13.0 may take a left factor for dead once it has been waited for, though the loop's next turn
/// reads it again. 13.5 does not.
template <int Squares>
__forceinline__ void renew(unsigned (&squares)[Squares][4]) {
  const unsigned ones = __ballot_sync(0xffffffff, 1);
#pragma unroll
  for (int n = 0; n < 4 * Squares; ++n)
    asm volatile("and.b32 %0, %0, %1;" : "+r"(squares[n / 4][n % 4]) : "r"(ones));
}

/// The instruction's last operands: floats may be negated, and those of 16 bits may be turned.
template <bool Has, int Value>
inline constexpr char trailing[] = "";
template <int Value>
inline constexpr char trailing<true, Value>[] = {',', ' ', '0' + Value, '\0'};

// The instruction lists its registers one by one, four for every 8 columns.
// clang-format off
#define TILETUNE_8(r, j) r(upper[j]), r(upper[(j) + 1]), r(lower[j]), r(lower[(j) + 1])
#define TILETUNE_32(r, j) TILETUNE_8(r, j), TILETUNE_8(r, j + 2), TILETUNE_8(r, j + 4), TILETUNE_8(r, j + 6)
#define TILETUNE_SUMS_32(r) TILETUNE_32(r, 0)
#define TILETUNE_SUMS_64(r) TILETUNE_SUMS_32(r), TILETUNE_32(r, 8)
#define TILETUNE_SUMS_80(r) TILETUNE_SUMS_64(r), TILETUNE_8(r, 16), TILETUNE_8(r, 18)
#define TILETUNE_SUMS_96(r) TILETUNE_SUMS_64(r), TILETUNE_32(r, 16)
#define TILETUNE_SUMS_128(r) TILETUNE_SUMS_96(r), TILETUNE_32(r, 24)
#define TILETUNE_SUMS_192(r) TILETUNE_SUMS_128(r), TILETUNE_32(r, 32), TILETUNE_32(r, 40)
#define TILETUNE_SUMS_256(r) TILETUNE_SUMS_192(r), TILETUNE_32(r, 48), TILETUNE_32(r, 56)
#define TILETUNE_NAMES_32 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define TILETUNE_NAMES_64 TILETUNE_NAMES_32 \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define TILETUNE_NAMES_80 TILETUNE_NAMES_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define TILETUNE_NAMES_96 TILETUNE_NAMES_80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define TILETUNE_NAMES_128 TILETUNE_NAMES_96 \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define TILETUNE_NAMES_192 TILETUNE_NAMES_128 \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79" \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define TILETUNE_NAMES_256 TILETUNE_NAMES_192 \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
// The other operands follow the sums. `types`, `tail` and `left` are text that gives their numbers.
#define TILETUNE_WGMMA(cols, sum, r, depth, types, left, tail, ...)                               \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #cols "k" depth "." sum "." types              \
               " {" TILETUNE_NAMES_##cols "}, " left ", " tail ";"                                \
               : TILETUNE_SUMS_##cols(r)                                                          \
               : "n"(is_16_bit ? 16 : 32), "C"(factor_name<A>), "C"(factor_name<B>), "l"(b),      \
                 "n"(int{Adds}), "C"(trailing<is_float<A>, 1>),                                   \
                 "C"(trailing<is_16_bit && !is_held, TurnsA>), "C"(trailing<is_16_bit, TurnsB>),  \
                 __VA_ARGS__)
#define TILETUNE_FORMS(cols, depth, types, tail, described, held)                                 \
  if constexpr (Cols == cols && is_held) {                                                        \
    TILETUNE_WGMMA(cols, "f32", "+f", depth, types, held, tail, "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3])); \
  } else if constexpr (Cols == cols && is_float<A>) {                                             \
    TILETUNE_WGMMA(cols, "f32", "+f", depth, types, described, tail, "l"(a));                     \
  } else if constexpr (Cols == cols) {                                                            \
    TILETUNE_WGMMA(cols, "s32", "+r", depth, types, described, tail, "l"(a));                     \
  }
#define TILETUNE_WIDTH(cols, depth, a, b, right, adds, sign, turns_a, turns_b, x, y, z, w)        \
  TILETUNE_FORMS(cols, "%" #depth, "%" #a ".%" #b,                                                \
                 "%" #right ", %" #adds "%" #sign "%" #sign "%" #turns_a "%" #turns_b,            \
                 "%" #x, "{%" #x ", %" #y ", %" #z ", %" #w "}")

/// Starts to multiply 64 rows by `Cols` columns, 32 bytes deep, into a warpgroup's sums. The right
/// factor is a descriptor of shared memory. The left is one too, or for 16-bit floats the four words
/// that `multiply_add` takes. A factor is turned if its memory runs across the depth.
template <class A, class B, int Cols, bool Adds, bool TurnsA, bool TurnsB, class Sum, class Left>
__forceinline__ void start_product(Sum* upper, Sum* lower, Left a, uint64 b) {
  constexpr bool is_16_bit = sizeof(A) == 2;
  constexpr bool is_held = !is_same<Left, uint64>;
  TILETUNE_WIDTH(32, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27)
  TILETUNE_WIDTH(64, 32, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42, 43)
  TILETUNE_WIDTH(80, 40, 41, 42, 43, 44, 45, 46, 47, 48, 49, 50, 51)
  TILETUNE_WIDTH(96, 48, 49, 50, 51, 52, 53, 54, 55, 56, 57, 58, 59)
  TILETUNE_WIDTH(128, 64, 65, 66, 67, 68, 69, 70, 71, 72, 73, 74, 75)
  TILETUNE_WIDTH(192, 96, 97, 98, 99, 100, 101, 102, 103, 104, 105, 106, 107)
  TILETUNE_WIDTH(256, 128, 129, 130, 131, 132, 133, 134, 135, 136, 137, 138, 139)
}
// clang-format on

#undef TILETUNE_8
#undef TILETUNE_32
#undef TILETUNE_SUMS_32
#undef TILETUNE_SUMS_64
#undef TILETUNE_SUMS_80
#undef TILETUNE_SUMS_96
#undef TILETUNE_SUMS_128
#undef TILETUNE_SUMS_192
#undef TILETUNE_SUMS_256
#undef TILETUNE_NAMES_32
#undef TILETUNE_NAMES_64
#undef TILETUNE_NAMES_80
#undef TILETUNE_NAMES_96
#undef TILETUNE_NAMES_128
#undef TILETUNE_NAMES_192
#undef TILETUNE_NAMES_256
#undef TILETUNE_WGMMA
#undef TILETUNE_FORMS
#undef TILETUNE_WIDTH

}  // namespace tiletune::hardware

#endif
