// A few adjacent elements, moved by as few instructions as their alignment allows.
#pragma once

#include "numbers.cuh"

namespace tiletune {

namespace detail {

/// What one load or store instruction moves. Declaring it in whole registers keeps the compiler
/// from splitting the access into elements.
template <int Bytes>
struct alignas(Bytes) Word {
  using Part = Conditional<Bytes == 1, unsigned char, Conditional<Bytes == 2, unsigned short, unsigned>>;
  Part parts[Bytes / sizeof(Part)];
};

}  // namespace detail

template <class T, int Size>
struct Vector {
  T elements[Size];

  /// `Alignment` is a number of bytes that is known to divide `address`.
  template <int Alignment>
  __forceinline__ static Vector load(const T* address) {
    using Word = detail::Word<smaller(Alignment, sizeof(Vector))>;
    Word words[sizeof(Vector) / sizeof(Word)];
#pragma unroll
    for (unsigned k = 0; k < sizeof(Vector) / sizeof(Word); ++k) {
      words[k] = hardware::aligned<const Word>(address)[k];
    }
    return bit_cast<Vector>(words);
  }

  template <int Alignment>
  __forceinline__ void store(T* address) const {
    using Word = detail::Word<smaller(Alignment, sizeof(Vector))>;
    Word words[sizeof(Vector) / sizeof(Word)];
    memcpy(words, this, sizeof(Vector));
#pragma unroll
    for (unsigned k = 0; k < sizeof(Vector) / sizeof(Word); ++k) {
      hardware::aligned<Word>(address)[k] = words[k];
    }
  }

  /// The vector whose element k is `element(k)`, converted to `T`.
  template <class Function>
  __forceinline__ static Vector generate(Function element) {
    if constexpr (is_16_bit_float<T> && is_same<decltype(element(0)), float> && Size % 2 == 0) {
      unsigned pairs[Size / 2];
#pragma unroll
      for (int k = 0; k < Size; k += 2) {
        pairs[k / 2] = is_same<T, float16>
                           ? hardware::round_pair_to_float16(element(k), element(k + 1))
                           : hardware::round_pair_to_bfloat16(element(k), element(k + 1));
      }
      return bit_cast<Vector>(pairs);
    } else {
      Vector result;
#pragma unroll
      for (int k = 0; k < Size; ++k) result.elements[k] = static_cast<T>(element(k));
      return result;
    }
  }
};

}  // namespace tiletune
