// What the kernel of a `LineKernel` calls. It states how to summarise a tile and what to write, and
// `Config` says which plan carries that out.
#pragma once

#include "../tile/cluster.cuh"
#include "../tile/look_back.cuh"
#include "../tile/reduce.cuh"
#include "block_tiles.cuh"

namespace tiletune {
namespace lines {

/// As `reduce_across_threads<0>`, but only the first row of threads need get the results. Down a
/// few columns, that spares all the other warps half their shuffles.
template <class T, class Spread>
__forceinline__ auto reduce_to_first_row(Fragment<T, Spread, col_axis> totals, auto operation) {
  constexpr int across = Spread::across;
  constexpr int count = Spread::threads / warp_size * across;
  if constexpr (across >= warp_size || count < warp_size) {
    return reduce_across_threads<0>(totals, operation);
  } else {
    T* const partials = shared<T, totals.size * count, struct FirstRow>();
#pragma unroll
    for (int k = 0; k < totals.size; ++k) {
      const T of_warp = warp_reduce<warp_size / across, across>(totals.values[k], operation);
      if (lane_id() < across) partials[k * count + warp_id() * across + lane_id()] = of_warp;
    }
    __syncthreads();
    if (warp_id() != 0) return totals;
#pragma unroll
    for (int k = 0; k < totals.size; ++k) {
      const T* const own = partials + k * count + lane_id();
      T total = *own;
#pragma unroll
      for (int n = warp_size; n < count; n += warp_size) total = operation(total, own[n]);
      totals.values[k] = warp_reduce<warp_size / across, across>(total, operation);
    }
    return totals;
  }
}

}  // namespace lines

/// Make one at the start of the kernel, from its first tensor and its workspace, and call one of
/// `reduce`, `map` and `scan`. Each takes an operation that is associative and commutative, and its
/// identity. `read(tile)` is called for parts of the lines, in no set order and perhaps twice.
///
/// The cluster is the first base, so that the block announces itself before it does anything else.
template <class Config>
class Lines : Cluster<Config::blocks>, public lines::BlockTiles<Config> {
 protected:
  using Tiles = lines::BlockTiles<Config>;
  using Tiles::first_, Tiles::end_, Tiles::group_, Tiles::part_, Tiles::parts_, Tiles::partials_;
  using Tiles::width, Tiles::threads_along, Tiles::tile;

 public:
  static constexpr int axis = Config::axis;
  using Tiles::edge;

  __forceinline__ Lines(const auto& x, const auto& workspace) : Tiles(x, workspace) {}

  /// Calls `write(edge, totals)` once for each line, with `read(tile)` combined over all of it.
  /// `read` may have combined each thread's own values already.
  template <class T>
  __forceinline__ void reduce(T identity, auto operation, auto read, auto write) {
    check<lines::reduces, T>();
    join(
        identity, operation, [&] { return accumulate(identity, operation, read); },
        [&](const auto& totals) {
          if (part_ == 0) write(edge(), totals);
        });
  }

  /// For a kernel that maps each element once it has a summary of the whole line. What `read(tile)`
  /// gave goes to `summarize(tile, values)`, which returns a summary for each line, and later to
  /// `write(tile, values, whole)`. Another block may run that, and may not see what the first two
  /// stored.
  ///
  /// Lines that are `Config::held` are read once. Their `write` sees the values as `summarize` left
  /// them, and may take the summary of its own tile as a fourth argument.
  template <class T>
  __forceinline__ void map(T identity, auto operation, auto read, auto summarize, auto write) {
    check<lines::maps, T>();
    const auto finish = [&](auto at, const auto& values, const auto& whole,
                            [[maybe_unused]] const auto& own) {
      if constexpr (requires { write(at, values, whole, own); }) {
        write(at, values, whole, own);
      } else {
        write(at, values, whole);
      }
    };
    if constexpr (Config::held) {
      auto values = read(tile(first_));
      const auto own = checked<T>(summarize(tile(first_), values));
      finish(tile(first_), values, cluster().reduce(own, operation), own);
    } else {
      const auto first_pass = [&] {
        auto own = full(edge(), identity);
#pragma unroll 1
        for (int n = first_; n < end_; ++n) {
          auto values = read(tile(n));
          own = tiletune::map(operation, own, checked<T>(summarize(tile(n), values)));
        }
        return own;
      };
      // Backwards, since what was read last is still in L2.
      join(identity, operation, first_pass, [&](const auto& whole) {
#pragma unroll 1
        for (int n = end_ - 1; n >= first_; --n) finish(tile(n), read(tile(n)), whole, whole);
      });
    }
  }

  /// The same, where `summarize` combines only each thread's own values, as `reduce_in_thread`
  /// does. The threads then exchange their summaries once, however many tiles a line has.
  template <class T>
  __forceinline__ void map_by_threads(T identity, auto operation, auto read, auto summarize,
                                      auto write) {
    if constexpr (Config::held) {
      const auto of_block = [&](auto at, const auto& values) {
        return reduce_across_threads<axis>(summarize(at, values), operation);
      };
      map(identity, operation, read, of_block, write);
    } else {
      check<lines::maps, T>();
      const auto of_tile = [&](auto at) { return summarize(at, read(at)); };
      join(
          identity, operation, [&] { return accumulate(identity, operation, of_tile); },
          [&](const auto& whole) {
#pragma unroll 1
            for (int n = end_ - 1; n >= first_; --n) write(tile(n), read(tile(n)), whole);
          });
    }
  }

  /// Calls `write(tile, totals)`, where each total combines its line up to and including its place.
  /// If `read` returns what `fetch` does, a tile is read while the one before it is scanned.
  /// scan.cuh defines it.
  template <class T>
  __forceinline__ void scan(T identity, auto operation, auto read, auto write);

 protected:
  template <lines::Work Called, class T>
  static constexpr void check() {
    static_assert(Config::work == Called,
                  "the kernel must call the member of Lines that its 'work' names");
    static_assert(sizeof(T) <= Config::summary_bytes,
                  "raise 'summary_size' to the count of numbers in a summary");
  }

  template <class T, bool MayBeWhole = false, class Summaries>
  __forceinline__ static Summaries checked(const Summaries& summaries) {
    constexpr int axes = detail::Operand<Summaries>::axes;
    static_assert(
        axes == (axis == 1 ? row_axis : col_axis) || (MayBeWhole && axes == both_axes),
        "a summary needs a value for each line; reduce with sum<Config::axis> or its kin");
    static_assert(is_same<typename Summaries::Element, T>,
                  "the identity must have the summaries' type, as 0.0f has that of floats");
    return summaries;
  }

  /// For each line, `read(tile)` combined over this block's tiles. `read` may have combined each
  /// thread's own values already.
  __forceinline__ auto accumulate(auto identity, auto operation, auto read) const {
    const auto of_tile = [&](int n) {
      const auto values = checked<decltype(identity), true>(read(tile(n)));
      if constexpr (decltype(values)::axes == both_axes) {
        return reduce_in_thread<axis>(values, operation, identity);
      } else {
        return values;
      }
    };
    auto totals = full(edge(), identity);
    if constexpr (Config::held) {
      totals = of_tile(first_);
    } else {
      // Parts that take turns go backwards, since the end of a new tensor is still in L2.
#pragma unroll 1
      for (int n = first_; n < end_; n += Config::interleaved ? parts_ : 1)
        totals = tiletune::map(operation, totals, of_tile(Config::interleaved ? end_ - 1 - n : n));
    }
    // With larger summaries, the first way would spill registers.
    if constexpr (Config::stage == lines::summarizing && axis == 0 && sizeof(identity) <= 8) {
      return lines::reduce_to_first_row(totals, operation);
    } else {
      return reduce_across_threads<axis>(totals, operation);
    }
  }

  /// Calls `then` with the summaries of whole lines, given how to find those of this block's part.
  /// Which of the two functions runs depends on the stage.
  __forceinline__ void join(auto identity, auto operation, auto own, auto then) {
    if constexpr (Config::stage == lines::together) {
      then(cluster().reduce(own(), operation));
    } else if constexpr (Config::stage == lines::summarizing) {
      leave(own());
    } else if constexpr (Config::stage == lines::trailing) {
      static_assert(width == 1);
      auto* const posts =
          static_cast<detail::Post<decltype(identity)>*>(partials_) + int64{group_} * parts_;
      if (Tiles::leads_) {
        const auto summary = own()(0, 0);
        if (thread_id() == 0) posts[part_].send(summary);
        return;
      }
      auto total = identity;
#pragma unroll 1
      for (int part = thread_id(); part < parts_; part += Config::threads)
        total = operation(total, posts[part].wait());
      then(reduce_across_threads<axis>(full(edge(), total), operation));
    } else {
      then(collect(parts_, identity, operation));
    }
  }

  /// The same for the summaries of all that comes before this block's part.
  template <class T>
  __forceinline__ void join_earlier(T identity, auto operation, auto own, auto then) {
    if constexpr (Config::stage == lines::together && Config::blocks == 1) {
      then(full(edge(), identity));
    } else if constexpr (Config::stage == lines::together) {
      then(cluster().scan(own(), operation, identity));
    } else if constexpr (Config::stage == lines::summarizing) {
      leave(own());
    } else if constexpr (Config::stage == lines::resuming) {
      then(collect(part_, identity, operation));
    } else {
      static_assert(width == 1);
      uint64* const posts =
          static_cast<uint64*>(partials_) + int64{group_} * 2 * parts_ * ceil_div(sizeof(T), 4);
      then(full(edge(), look_back(posts, part_, parts_, own()(0, 0), operation, identity)));
    }
  }

  __forceinline__ Cluster<Config::blocks>& cluster() { return *this; }

  template <class Summaries>
  __forceinline__ void leave(const Summaries& summaries) const {
    using T = typename Summaries::Element;
    if (Tiles::place_along() == 0)
      for_each([](T* slot, T own) { *slot = own; }, Tiles::template slots<T>(part_), summaries);
  }

  template <class T>
  __forceinline__ auto collect(int parts, T identity, auto operation) const {
    auto totals = full(edge(), identity);
#pragma unroll 1
    for (int start = Tiles::place_along(); start < parts; start += 4 * threads_along) {
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        const int part = start + k * threads_along;
        const auto add = [=](T total, const T* slot) {
          return operation(total, part < parts ? *slot : identity);
        };
        totals = tiletune::map(add, totals, Tiles::template slots<T>(part));
      }
    }
    return reduce_across_threads<axis>(totals, operation);
  }
};

}  // namespace tiletune
