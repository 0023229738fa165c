// The tiles of rows that blocks take, and the order in which they take them.
#pragma once

#include "../dot/order.cuh"
#include "../dot/roles.cuh"

namespace tiletune::attention {

struct Job {
  int matrix;
  int tile;
  /// Which stretch of the keys, if they are split over blocks.
  int part;
};

/// Jobs go through a `section` of matrices, whose keys fit in L2 together, before the next. In a
/// causal one the longest come first, so that the last to start are short.
template <class Config>
struct Jobs {
  __forceinline__ unsigned count() const { return matrices * parts * tiles; }

  __forceinline__ Job operator[](unsigned n) const {
    const auto [row, rank] = grouped(n, matrices * parts, tiles, section);
    const bool descends = Config::is_causal && !Config::by_keys;
    return {static_cast<int>(row / parts), descends ? static_cast<int>(tiles) - 1 - rank : rank,
            static_cast<int>(row % parts)};
  }

  /// On Hopper a block stays for job after job. Its producer warp chooses each, and runs ahead into
  /// it while the consumers finish the last. Jobs of uneven lengths are counted out by `counter`.
  /// Every thread of the block must make the call.
  __forceinline__ void run_by_roles(const auto& counter, auto produce, auto consume) const {
    Ring<Job, 2, Config::threads> chosen(*shared<Job[2], 1, Jobs>());
    const auto choose_all = [&] {
      for (unsigned n = program_id(); n < count(); n = following(n, counter)) {
        const Job job = (*this)[n];
        chosen.post(job);
        produce(job);
      }
      chosen.post({-1, 0, 0});
    };
    const auto take_all = [&] {
      for (;;) {
        const Job job = shuffle(chosen.acquire(), 0);  // So that it stays in uniform registers.
        chosen.release();
        if (job.matrix < 0) return;
        consume(job);
      }
    };
    by_roles<Config::threads>(choose_all, take_all);
  }

  unsigned matrices, tiles, section, parts = 1;

 private:
  template <class Counter>
  __forceinline__ static unsigned following(unsigned n, const Counter& counter) {
    if constexpr (is_same<ElementOf<Counter>, int>)
      n = shuffle(lane_id() == 0 ? atomicAdd(counter.data, 1) : 0, 0);
    return n + program_count();
  }
};

}  // namespace tiletune::attention
