// A thread block: where it is in the grid, its shared memory, and how its threads exchange values.
#pragma once

#include "hardware.cuh"

namespace tiletune {

inline constexpr int warp_size = 32;
inline constexpr unsigned all_lanes = 0xffffffff;

__forceinline__ int program_id(int axis = 0) {
  return static_cast<int>(axis == 0 ? blockIdx.x : axis == 1 ? blockIdx.y : blockIdx.z);
}

__forceinline__ int program_count(int axis = 0) {
  return static_cast<int>(axis == 0 ? gridDim.x : axis == 1 ? gridDim.y : gridDim.z);
}

// Unsigned division by a power of two is a shift; signed division is three instructions.
__forceinline__ int thread_id() { return static_cast<int>(threadIdx.x); }
__forceinline__ int lane_id() { return static_cast<int>(threadIdx.x % warp_size); }
__forceinline__ int warp_id() { return static_cast<int>(threadIdx.x / warp_size); }

/// `Count` uninitialised elements of shared memory. Each `Tag` names its own array, and can be
/// declared on the spot: `shared<float, 32, struct Partials>()`.
template <class T, int Count, class Tag>
__forceinline__ T* shared() {
  return static_cast<T*>(hardware::static_shared<Count * sizeof(T), Tag>());
}

/// The launch's `shared_bytes` of shared memory.
template <class T>
__forceinline__ T* dynamic_shared() {
  return static_cast<T*>(hardware::dynamic_shared());
}

namespace detail {

/// Applies a 32-bit shuffle to each word of a value of any size.
template <class T, class Shuffle>
__forceinline__ T shuffle_words(T value, Shuffle shuffle) {
  unsigned words[ceil_div(sizeof(T), 4)] = {};
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (unsigned& word : words) word = shuffle(word);
  memcpy(static_cast<void*>(&value), words, sizeof(T));
  return value;
}

}  // namespace detail

/// The value held by the lane whose number differs from this one's in `bits`.
template <class T>
__forceinline__ T shuffle_xor(T value, int bits) {
  return detail::shuffle_words(
      value, [=](unsigned word) { return __shfl_xor_sync(all_lanes, word, bits); });
}

/// The value held by lane `source` of this lane's group of `Lanes`.
template <int Lanes = warp_size, class T>
__forceinline__ T shuffle(T value, int source) {
  return detail::shuffle_words(
      value, [=](unsigned word) { return __shfl_sync(all_lanes, word, source, Lanes); });
}

/// `warp_id()`, such that the compiler knows that the lanes agree. What follows from it can then be
/// kept once for the warp, in uniform registers.
__forceinline__ int uniform_warp_id() { return shuffle(warp_id(), 0); }

/// The value held `distance` lanes before this one, or this one's own if there is no such lane.
template <class T>
__forceinline__ T shuffle_up(T value, int distance) {
  return detail::shuffle_words(
      value, [=](unsigned word) { return __shfl_up_sync(all_lanes, word, distance); });
}

}  // namespace tiletune
