// The CUDA language for the host's compiler: qualifiers, built-in variables, barriers, warp
// functions, atomics and common intrinsics. It precedes every source that the emulator compiles.
#pragma once

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): CUDA's own names
#define TILETUNE_EMULATOR 1

#define __global__
#define __device__
#define __host__
#define __grid_constant__
#define __shared__ thread_local
#define __constant__ __attribute__((visibility("default")))

// Where the toolkit is installed, float4 and its kin come from there, as they do for cuda_fp16.h.
#if __has_include(<vector_functions.h>)
#include <vector_functions.h>
#undef __forceinline__
#undef __launch_bounds__
#else
#define __align__(bytes) __attribute__((aligned(bytes)))
#endif
#define __forceinline__ inline
#define __launch_bounds__(...)

// What NVRTC declares in every program. Only the C names put float overloads in the global
// namespace. libstdc++'s special functions, which CUDA lacks, would double a small compilation.
#define _GLIBCXX_BITS_SPECFUN_H
#include <math.h>    // NOLINT(modernize-deprecated-headers)
#include <stdlib.h>  // NOLINT(modernize-deprecated-headers)

#include <cassert>
#include <cstdio>
#include <cstring>
#include <ctime>

#include "abi.cuh"

namespace tiletune::emulator {

inline thread_local Block* block = nullptr;

template <class T>
Exchange exchange(unsigned mask, T value, int source_lane) {
  unsigned long long bits = 0;
  memcpy(&bits, &value, sizeof(T));
  return block->exchange(mask, bits, source_lane);
}

template <class T>
T shuffle(unsigned mask, T value, int source_lane) {
  const Exchange result = exchange(mask, value, source_lane);
  memcpy(&value, &result.value, sizeof(T));
  return value;
}

template <class T, class Function>
T update(T* address, Function function) {
  T old;
  __atomic_load(address, &old, __ATOMIC_RELAXED);
  for (;;) {
    auto next = static_cast<T>(function(old));
    if (__atomic_compare_exchange(address, &old, &next, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
      return old;
    }
  }
}

template <class T>
T wrapping_sum(T a, T b) {
  if constexpr (requires { a | b; }) {
    return static_cast<T>(static_cast<unsigned long long>(a) + b);
  } else {
    return a + b;
  }
}

template <class T>
struct Next {
  T value;
  explicit Next(void**& parameters) {
    memcpy(static_cast<void*>(&value), *parameters++, sizeof(T));
  }
};

/// Calls a kernel with parameters packed as for cuLaunchKernel.
template <class... Parameters>
void invoke(void (*kernel)(Parameters...), Block* running, void** parameters) {
  struct Call {  // Braces evaluate their arguments in order, as a call's parentheses need not.
    Call(void (*function)(Parameters...), Parameters... values) { function(values...); }
  };
  block = running;
  Call{kernel, Next<Parameters>(parameters).value...};
}

}  // namespace tiletune::emulator

#define threadIdx (::tiletune::emulator::block->thread_index)
#define blockIdx (::tiletune::emulator::block->block_index)
#define blockDim (::tiletune::emulator::block->block_size)
#define gridDim (::tiletune::emulator::block->grid_size)
inline constexpr int warpSize = 32;

inline int __syncthreads_count(int predicate) {
  return tiletune::emulator::block->barrier(predicate != 0);
}
inline int __syncthreads_or(int predicate) { return __syncthreads_count(predicate) != 0; }
inline int __syncthreads_and(int predicate) { return __syncthreads_count(!predicate) == 0; }
inline void __syncthreads() { __syncthreads_count(0); }
inline void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence_system() { __threadfence(); }
inline void __threadfence_block() {}
inline long long clock64() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec * 1000000000LL + now.tv_nsec;
}
inline void __trap() { tiletune::emulator::block->fail("the kernel trapped"); }

#undef assert  // It ends the launch, where the C library's would end the program.
#define assert(...) \
  ((__VA_ARGS__) ? void() : ::tiletune::emulator::block->fail("assert(" #__VA_ARGS__ ") is false"))

inline unsigned __ballot_sync(unsigned mask, int predicate) {
  return tiletune::emulator::exchange(mask, predicate, 0).ballot;
}
inline int __any_sync(unsigned mask, int predicate) { return __ballot_sync(mask, predicate) != 0; }
inline int __all_sync(unsigned mask, int predicate) { return __ballot_sync(mask, !predicate) == 0; }
inline void __syncwarp(unsigned mask = 0xffffffff) { __ballot_sync(mask, 0); }
unsigned __match_any_sync(unsigned mask, auto value) {
  unsigned matches = 0;
  for (int lane = 0; lane < warpSize; ++lane) {
    const auto other = tiletune::emulator::shuffle(mask, value, lane);
    matches |= memcmp(&other, &value, sizeof(value)) == 0 ? 1U << lane : 0;
  }
  return matches & __ballot_sync(mask, 1);
}

auto __shfl_sync(unsigned mask, auto value, int source, int width = warpSize) {
  const int lane = tiletune::emulator::block->lane;
  return tiletune::emulator::shuffle(mask, value, (lane & -width) + (source & (width - 1)));
}
auto __shfl_xor_sync(unsigned mask, auto value, int bits, int width = warpSize) {
  const int lane = tiletune::emulator::block->lane;
  const bool inside = (lane ^ bits) < (lane & -width) + width;
  return tiletune::emulator::shuffle(mask, value, inside ? lane ^ bits : lane);
}
auto __shfl_up_sync(unsigned mask, auto value, int delta, int width = warpSize) {
  const int lane = tiletune::emulator::block->lane;
  return tiletune::emulator::shuffle(mask, value, lane % width >= delta ? lane - delta : lane);
}
auto __shfl_down_sync(unsigned mask, auto value, int delta, int width = warpSize) {
  const int lane = tiletune::emulator::block->lane;
  return tiletune::emulator::shuffle(mask, value,
                                     lane % width + delta < width ? lane + delta : lane);
}

#define TILETUNE_ATOMIC(name, result)                                                           \
  template <class T>                                                                            \
  T name(T* address, decltype(T()) value) {                                                     \
    return tiletune::emulator::update(address, [=]([[maybe_unused]] T old) { return result; }); \
  }
TILETUNE_ATOMIC(atomicAdd, tiletune::emulator::wrapping_sum(old, value))
TILETUNE_ATOMIC(atomicSub, old - value)
TILETUNE_ATOMIC(atomicExch, value)
TILETUNE_ATOMIC(atomicMin, value < old ? value : old)
TILETUNE_ATOMIC(atomicMax, value > old ? value : old)
TILETUNE_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
TILETUNE_ATOMIC(atomicAnd, (old & value))
TILETUNE_ATOMIC(atomicOr, old | value)
TILETUNE_ATOMIC(atomicXor, old ^ value)
#undef TILETUNE_ATOMIC

template <class T>
T atomicCAS(T* address, decltype(T()) expected, decltype(T()) value) {
  return tiletune::emulator::update(address, [=](T old) { return old == expected ? value : old; });
}

auto __ldg(const auto* address) { return *address; }
auto min(auto a, auto b) { return b < a || __builtin_isnan(1.0 * a) ? b : a; }
auto max(auto a, auto b) { return b > a || __builtin_isnan(1.0 * a) ? b : a; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float rsqrt(float x) { return rsqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __saturatef(float x) { return x > 0 ? fminf(x, 1) : 0; }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline unsigned __umulhi(unsigned a, unsigned b) {
  return static_cast<unsigned long long>(a) * b >> 32;
}
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return static_cast<__uint128_t>(a) * b >> 64;
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return (static_cast<unsigned long long>(high) << 32 | low) >> shift % 32;
}
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x == 0 ? 32 : __builtin_clz(x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }

// glibc declares these names and does not export them.
#define __expf expf
#define __logf logf
#define __sinf sinf
#define __cosf cosf
#define __powf powf
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
