// The median of each line, by radix selection: count the keys by their first digit, keep those of
// the digit that holds the middle one, and go on to the next. A block takes a line.
#pragma once

#include "tile/gather.cuh"
#include "tile/memory.cuh"
#include "tile/reduce.cuh"
#include "tile/scan.cuh"
#include "tile/sort.cuh"

namespace tiletune::sorting {

/// A digit, with how many keys have a lower one, and how many have this one.
struct Cut {
  int digit, below, count;
};

/// The digit of the key that has `rank` keys before it, from the counts of all the digits.
template <int Threads, int Digits>
__forceinline__ Cut cut_at(const int* counts, int rank) {
  constexpr int each = Digits / Threads;
  Cut& cut = *shared<Cut, 1, Cut>();
  int own[] = {0};
#pragma unroll
  for (int n = 0; n < each; ++n) own[0] += counts[thread_id() * each + n];
  Prefix<int> prefix[1];
  block_scan<Threads>(own, prefix, Plus{}, 0);
  if (auto [below, total] = prefix[0]; below <= rank && rank < below + own[0]) {
    int digit = thread_id() * each;
    while (below + counts[digit] <= rank) below += counts[digit++];
    cut = {digit, below, counts[digit]};
  }
  __syncthreads();
  return cut;
}

/// The lines are the rows of `x`, and are shorter than 2^30. A line's first tile stays in
/// registers, and the others are read again for each digit.
template <class Config>
__global__ void __launch_bounds__(Config::threads)
    median(Input<2> auto x, Output<1> auto values, Output<1> auto indices) {
  using T = ElementOf<decltype(x)>;
  using Key = SortKey<T>;
  using Bits = typename Key::Bits;
  constexpr int digits = 1 << Config::digit_bits;
  constexpr int width = Config::threads * Config::each;
  const auto line = x[program_id()];
  const int length = static_cast<int>(line.size(0));

  // What lies past the end has the greatest key, and so moves no other.
  const auto keys_of = [&](auto tile) {
    const auto key_of = [](T value, bool is_inside) {
      return is_inside ? Key::of(value) : Key::greatest;
    };
    return map(key_of, load<T>(line, tile), inside(line, tile));
  };
  const auto first = keys_of(Tile<Config, width>::at(0));
  const auto visit = [&](auto function) {
    for_each(function, first, coordinates<0, int>(Tile<Config, width>::at(0)));
#pragma unroll 1
    for (int n = 1; n * width < length; ++n) {
      const auto tile = Tile<Config, width>::at(n);
      for_each(function, keys_of(tile), coordinates<0, int>(tile));
    }
  };

  // The median's key is `known` in its bits from `low` up.
  int* const counts = shared<int, digits, struct DigitCounts>();
  Bits known = 0;
  int low = Key::bits;
  for (int rank = (length - 1) / 2; low > 0;) {
    const int bits = smaller(low, Config::digit_bits);
    low -= bits;
#pragma unroll
    for (int n = 0; n < digits; n += Config::threads) counts[n + thread_id()] = 0;
    __syncthreads();
    visit([&](Bits key, int) {
      if (const Bits digit = (key ^ known) >> low; digit < Bits{1} << bits)
        atomicAdd(counts + digit, 1);
    });
    __syncthreads();
    const Cut cut = cut_at<Config::threads, digits>(counts, rank);
    known |= static_cast<Bits>(cut.digit) << low;
    rank -= cut.below;
    if (cut.count == 1) break;
  }

  // The first NaN, or else the first with that key.
  int best[] = {highest<int>()};
  visit([&](Bits key, int place) {
    const bool is_nan = is_float<T> && key == Key::greatest && place < length;
    if (is_nan || (key ^ known) >> low == 0)
      best[0] = smaller(best[0], is_nan ? place - length : place);
  });
  block_reduce<Config::threads>(best, Minimum{});
  if (thread_id() > 0) return;
  const int place = best[0] < 0 ? best[0] + length : best[0];
  values(program_id()) = line(place);
  indices(program_id()) = place;
}

}  // namespace tiletune::sorting
