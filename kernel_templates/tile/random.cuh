// Random numbers that depend on a seed, an offset and a position alone, and so on no tile or
// layout.
#pragma once

#include "access.cuh"
#include "arithmetic.cuh"

namespace tiletune {

/// Philox4x32-10, of Salmon, Moraes, Dror and Shaw (2011). For other numbers at the same positions,
/// use another offset.
///
/// `at` is a view and a tile, whose elements have their places in the view's row-major order as
/// positions. Or it is a position, or a fragment of them, which costs up to four times as much.
class RandomNumbers {
 public:
  __forceinline__ explicit RandomNumbers(uint64 seed, uint64 offset = 0)
      : seed_(seed), offset_(offset) {}

  /// 32 random bits.
  __forceinline__ auto bits(const auto&... at) const {
    return generate<4>([](Draw drawn, int n) { return drawn[n]; }, at...);
  }

  /// A multiple of 2^-24, from 0 up to but not including 1.
  __forceinline__ auto uniform(const auto&... at) const {
    return generate<4>(
        [](Draw drawn, int n) { return static_cast<float>(drawn[n] >> 8) * 0x1p-24f; }, at...);
  }

  /// With mean 0 and variance 1. Two neighbours share a point of Box and Muller's circle.
  __forceinline__ auto normal(const auto&... at) const {
    const auto of_draw = [](Draw drawn, int n) {
      const float share = (static_cast<float>(drawn[n & 2]) + 0.5f) * 0x1p-32f;
      const float angle =
          static_cast<float>(static_cast<int>(drawn[n | 1])) * (0x1p-31f * 3.14159265f);
      return sqrtf(-2 * logf(share)) * (n % 2 == 0 ? __cosf(angle) : __sinf(angle));
    };
    return generate<4>(of_draw, at...);
  }

  /// An `int64` from `low` up to but not including `high`.
  __forceinline__ auto integers(int64 low, int64 high, const auto&... at) const {
    const auto of_draw = [=](Draw drawn, int n) {
      const uint64 share = uint64{drawn[2 * n]} << 32 | drawn[2 * n + 1];
      return static_cast<int64>(low + __umul64hi(share, static_cast<uint64>(high) - low));
    };
    return generate<2>(of_draw, at...);
  }

  struct Draw {
    /// Registers cannot be indexed.
    __forceinline__ unsigned operator[](int n) const {
      return n < 2 ? (n == 0 ? a : b) : (n == 2 ? c : d);
    }

    unsigned a, b, c, d;
  };

  /// The `bits` of the four positions from 4 * `number`, for the price of one.
  __forceinline__ Draw draw(uint64 number) const {
    const auto high = [](uint64 x) { return static_cast<unsigned>(x >> 32); };
    const auto low = [](uint64 x) { return static_cast<unsigned>(x); };
    Draw state{low(offset_), high(offset_), low(number), high(number)};
#pragma unroll
    for (unsigned pass = 0; pass < 10; ++pass) {
      state = {__umulhi(0xcd9e8d57, state.c) ^ state.b ^ (low(seed_) + pass * 0x9e3779b9),
               0xcd9e8d57 * state.c,
               __umulhi(0xd2511f53, state.a) ^ state.d ^ (high(seed_) + pass * 0xbb67ae85),
               0xd2511f53 * state.a};
    }
    return state;
  }

 private:
  /// Each draw serves `PerDraw` positions, and `of_draw(draw, n)` is the value at the `n`th of
  /// those.
  template <int PerDraw>
  __forceinline__ auto generate(auto of_draw, const auto& positions) const {
    return map([&](uint64 at) { return of_draw(draw(at / PerDraw), at % PerDraw); }, positions);
  }

  template <int PerDraw, class V, class R>
  __forceinline__ auto generate(auto of_draw, const V& view, R tile) const {
    static_assert(
        !requires { R::is_reordered; },
        "a LineKernel reorders its tensors, so their positions would depend on the layout; pass "
        "positions of your own, as docs/lines.md shows");
    using Access = detail::Access<V, R>;
    using Values = Fragment<decltype(of_draw(Draw{}, 0)), typename R::Spread, R::axes>;
    // So many neighbours in a thread are known to share a draw.
    constexpr int run = R::is_shifted ? 1
                                      : smaller(smaller(Access::vec, PerDraw),
                                                Access::has_rows ? V::Layout::multiple : PerDraw);
    const Access access{view, tile};
    const int64 length = view.template numel<Access::row_dims>();
    Values values;
#pragma unroll
    for (int first = 0; first < Values::size; first += run) {
      const int i = first / Values::cols;
      const uint64 at = (Access::has_rows ? access.row(i) * length : 0) +
                        (Access::has_cols ? access.col(i, first % Values::cols) : 0);
      const Draw drawn = draw(at / PerDraw);
#pragma unroll
      for (int k = 0; k < run; ++k)
        values.values[first + k] = of_draw(drawn, (run == PerDraw ? 0 : at % PerDraw) + k);
    }
    return values;
  }

  uint64 seed_;
  uint64 offset_;
};

}  // namespace tiletune
