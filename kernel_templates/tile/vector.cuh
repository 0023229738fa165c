// A few adjacent elements, moved by as few instructions as their alignment allows.
#pragma once

#include "numbers.cuh"

namespace tiletune {

namespace detail {

/// The widest unsigned integer that fits both `Bytes` and a register.
template <int Bytes>
using Register =
    Conditional<Bytes == 1, unsigned char, Conditional<Bytes == 2, unsigned short, unsigned>>;

/// What one load or store instruction moves.
template <int Bytes>
struct alignas(Bytes) Word {
  Register<Bytes> parts[Bytes / sizeof(Register<Bytes>)];
};

}  // namespace detail

/// How many bytes `address` is past a multiple of `Bytes`.
template <int Bytes>
__forceinline__ int misalignment(const void* address) {
  return static_cast<int>(reinterpret_cast<uint64>(address) % Bytes);
}

/// Narrow elements stay packed in their registers until they are used.
template <class T, int Size>
struct Vector {
  using Part = Conditional<(sizeof(T) < 4), detail::Register<sizeof(T) * Size>, T>;
  using Bits = detail::Register<sizeof(T)>;
  static constexpr int per_part = sizeof(Part) / sizeof(T);  // NOLINT(bugprone-sizeof-expression)

  Part parts[Size / per_part];

  __forceinline__ T operator[](int k) const {
    if constexpr (sizeof(T) < 4) {
      return bit_cast<T>(static_cast<Bits>(parts[k / per_part] >> k % per_part * 8 * sizeof(T)));
    } else {
      return parts[k];
    }
  }

  __forceinline__ void set(int k, T value) {
    if constexpr (sizeof(T) < 4) {
      const int shift = k % per_part * 8 * sizeof(T);
      const unsigned others = parts[k / per_part] & ~(unsigned{static_cast<Bits>(-1)} << shift);
      parts[k / per_part] = others | unsigned{bit_cast<Bits>(value)} << shift;
    } else {
      parts[k] = value;
    }
  }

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
    Vector result{};
    if constexpr (is_16_bit_float<T> && is_same<decltype(element(0)), float> && Size > 1) {
#pragma unroll
      for (int k = 0; k < Size; k += 2) {
        result.parts[k / 2] = is_same<T, float16>
                                  ? hardware::round_pair_to_float16(element(k), element(k + 1))
                                  : hardware::round_pair_to_bfloat16(element(k), element(k + 1));
      }
    } else {
#pragma unroll
      for (int k = 0; k < Size; ++k) result.set(k, static_cast<T>(element(k)));
    }
    return result;
  }
};

/// A misaligned vector, as the aligned words around it. It reads up to a word too far on each side.
template <class V>
struct Straddling {
  static constexpr int word = smaller(sizeof(V), 16);
  static constexpr int count = (sizeof(V) + word) / 4;

  Straddling() = default;
  __forceinline__ Straddling(const V& vector) : around{}, shift(0) {
    memcpy(&around, &vector, sizeof(V));
  }

  __forceinline__ static Straddling load(const void* address) {
    Straddling result;
    result.shift = misalignment<word>(address);
    const auto* const start =
        reinterpret_cast<const unsigned*>(static_cast<const char*>(address) - result.shift);
    result.around = Vector<unsigned, count>::template load<word>(start);
    return result;
  }

  /// Registers cannot be indexed, so the shift is made one bit of its length at a time.
  __forceinline__ operator V() const {
    auto [parts] = around;
#pragma unroll
    for (int step = word / 8; step > 0; step /= 2) {
#pragma unroll
      for (int k = 0; k + step < count; ++k)
        parts[k] = (shift & 4 * step) != 0 ? parts[k + step] : parts[k];
    }
    unsigned own[sizeof(V) / 4];
#pragma unroll
    for (unsigned k = 0; k < sizeof(V) / 4; ++k) {
      own[k] = V::per_part == 1 ? parts[k] : __funnelshift_r(parts[k], parts[k + 1], 8 * shift);
    }
    return bit_cast<V>(own);
  }

  Vector<unsigned, count> around;
  int shift;
};

}  // namespace tiletune
