#pragma once

#include "lines.cuh"

namespace tiletune::lines {

/// Numbered slots in dynamic shared memory, where each thread keeps its own part of a fragment. So
/// they need no barrier, and a warp's words lie side by side.
template <class Values>
class Parking {
 public:
  __forceinline__ void put(int slot, const Values& values) const {
    const auto words = bit_cast<Words>(values);
#pragma unroll
    for (int k = 0; k < count; ++k) place(slot, k) = words.at[k];
  }

  __forceinline__ Values get(int slot) const {
    Words words;
#pragma unroll
    for (int k = 0; k < count; ++k) words.at[k] = place(slot, k);
    return bit_cast<Values>(words);
  }

 private:
  using Word = detail::Word<sizeof(Values) % 16 == 0 ? 16 : sizeof(typename Values::Element)>;
  static constexpr int count = sizeof(Values) / sizeof(Word);
  struct Words {
    Word at[count];
  };

  __forceinline__ static Word& place(int slot, int k) {
    return dynamic_shared<Word>()[(slot * count + k) * Values::Spread::threads + thread_id()];
  }
};

template <class Config>
__global__ void __launch_bounds__(Config::threads)
    cumsum(auto x, auto y, Output<1> auto partials, int parts) {
  using T = Total<decltype(y)>;
  using Result = ElementOf<decltype(y)>;
  Lines<Config> lines(x, partials, parts);
  const auto read = [&](auto tile) { return converted<Result, T>(fetch(x, tile)); };

  if constexpr (Config::held) {
    // While a block waits for those before it, only what it holds keeps memory busy. So it holds
    // its first tile in registers, and may park the next few in shared memory.
    const auto tile = [&](int n) { return lines.tile(lines.first() + n); };
    const Parking<decltype(read(tile(0)))> parking;
    auto rest = full(lines.edge(), T{});
#pragma unroll 1
    for (int n = 0; n < Config::parked; ++n) {
      const auto values = read(tile(n + 1));
      rest = map(Plus{}, rest, reduce_in_thread<Config::axis>(values, Plus{}, 0));
      parking.put(n, values);
    }
    auto own = scan<Config::axis>(read(tile(0)), Plus{}, 0);

    const auto totals = [&] {
      if constexpr (Config::parked == 0) {
        return own.totals;
      } else {
        return map(Plus{}, own.totals, reduce_across_threads<Config::axis>(rest, Plus{}));
      }
    };
    lines.join_earlier(T{}, Plus{}, totals, [&](auto before) {
#pragma unroll 1
      for (int n = 0;; ++n) {
        store(y, tile(n), map(Plus{}, before, own.values));
        if (n == Config::parked) break;
        before = map(Plus{}, before, own.totals);
        own = scan<Config::axis>(parking.get(n), Plus{}, 0);
      }
    });
  } else {
    const auto walk = [&](auto before) {
      auto next = fetch(x, lines.tile(lines.first()));
#pragma unroll 1
      for (int n = lines.first(); n < lines.end(); ++n) {
        const auto values = converted<Result, T>(next);
        if (n + 1 < lines.end()) next = fetch(x, lines.tile(n + 1));
        const auto own = scan<Config::axis>(values, Plus{}, 0);
        store(y, lines.tile(n), map(Plus{}, before, own.values));
        before = map(Plus{}, before, own.totals);
      }
    };
    lines.join_earlier(T{}, Plus{}, [&] { return lines.accumulate(T{}, Plus{}, read); }, walk);
  }
}

}  // namespace tiletune::lines
