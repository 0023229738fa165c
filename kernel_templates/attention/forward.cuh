// Attention's forward pass. Tensors have the same batch dimensions, of which the last is the heads,
// and then a matrix. The keys and the values may have fewer heads than the queries.
#pragma once

#include "../dot/pipeline.cuh"
#include "../lines/exponentials.cuh"
#include "jobs.cuh"
#include "scoring.cuh"

namespace tiletune::attention {

/// Of totals of weights, which are 1 or more, or 0 for a row that sees no key. That gets zeros.
__forceinline__ auto reciprocals(const auto& totals) {
  return map(
      []<class Real>(Real total) -> Real {
        if constexpr (is_same<Real, double>) return total == 0 ? 0 : 1 / total;
        return total == 0 ? 0 : hardware::approximate_normal_reciprocal(static_cast<float>(total));
      },
      totals);
}

/// A row that sees no key gets 0, and not -inf, as PyTorch's backward kernels need.
__forceinline__ auto logsumexp_of(const auto& largest, const auto& totals) {
  return where(totals == 0, totals, largest + log(totals));
}

/// Softmax along rows that arrive a tile at a time.
template <class Config, class Real>
class RunningSoftmax {
  using Rows = Fragment<Real, typename WarpgroupTile<Config, Config::rows, 16>::Spread, row_axis>;

 public:
  __forceinline__ explicit RunningSoftmax(Real unit) : unit_(unit) {}

  /// Turns scores into weights, and returns what the earlier weights are to be multiplied by.
  __forceinline__ Rows absorb(auto& scores) {
    const Real rate = unit_ * log2_e<Real>;
    const Rows next = maximum(largest_, max<1>(scores));
    const Rows fading = power_of_two((largest_ - next) * rate);
    largest_ = next;

    // One multiply-add does for the subtraction too, unless rounding `offset` would show.
    Rows offset = next * rate;
    if (Config::scales_first || any_in_warp(abs(offset) > 1024)) scores -= next, offset = Rows{};
    scores = power_of_two(scores * rate - offset);
    totals_ = totals_ * fading + reduce_in_thread<1>(scores, Plus{}, 0);
    return fading;
  }

  /// Writes the rows' results, and their logsumexp if that is wanted. A part of split keys writes
  /// its sums as they are, with each row's largest score and total weight.
  __forceinline__ void write(const auto& out, [[maybe_unused]] const auto& statistics, int matrix,
                             auto tile, const auto& sums, Real gain) const {
    const Rows totals = reduce_across_threads<1>(totals_, Plus{});
    if constexpr (Config::is_split) {
      store(out.matrix(matrix), tile, sums * gain);
      store(statistics.matrix(matrix)[0], tile.rows(), largest_ * unit_);
      store(statistics.matrix(matrix)[1], tile.rows(), totals);
    } else {
      store(out.matrix(matrix), tile, sums * (reciprocals(totals) * gain));
      if constexpr (Config::has_logsumexp)
        store(statistics.matrix(matrix)[0], tile.rows(), logsumexp_of(largest_ * unit_, totals));
    }
  }

 private:
  Real unit_;
  Rows largest_ = Rows::generate([](int, int) { return Exponentials<Real>::floor; });
  /// Of this thread's columns alone, until the end.
  Rows totals_{};
};

/// One job's softmax and sums, whichever way its tiles arrive.
template <class Config, class Real, class Scorer>
class Attending {
  using Tile = ProductTile<Config, Config::rows, Config::value_head>;
  using Part = typename Scorer::Part;

 public:
  __forceinline__ Attending(const Scorer& scoring, Job job)
      : scoring_(scoring), job_(job), softmax_(scoring.unit()) {}

  /// Calls `score()`, which fills `scores`, and turns those into weights. Returns what the earlier
  /// `sums` are to be multiplied by.
  __forceinline__ auto weigh(Step step, typename Scorer::Scores& scores, auto score) {
    const Part part = Part::at(job_.tile, step.tile);
    const auto mask = scoring_.fetch_mask(job_.matrix, part, step.is_masked);
    score();
    scoring_.adjust(scores, part, step.is_masked, mask);
    const auto fading = softmax_.absorb(scores);
    scoring_.dropout.apply(job_.matrix, part, scores, [](Real) { return Real{}; });
    return fading;
  }

  __forceinline__ void write(const auto& out, const auto& statistics, int parts) const {
    softmax_.write(out, statistics, job_.matrix * parts + job_.part, Tile::at(job_.tile, 0), sums,
                   scoring_.dropout.gain());
  }

  Fragment<Real, typename Tile::Spread, both_axes> sums{};

 private:
  const Scorer& scoring_;
  Job job_;
  RunningSoftmax<Config, Real> softmax_;
};

/// The portable way: a block for each job, whose warps all load and all multiply.
template <class Config, class Q, class K, class V, class Scorer>
__forceinline__ void attend(const Q& q, const K& k, const V& v, const Scorer& scoring,
                            const Jobs<Config>& jobs, const auto& /*counter*/, auto walk_of,
                            auto write) {
  struct Stage {
    FactorTileFor<K, Config::cols, Config::head> keys;
    FactorTileFor<V, Config::cols, Config::value_head> values;
  };
  struct Memory {
    FactorTileFor<Q, Config::rows, Config::head> queries;
    Stage stages[Config::stages];
  };
  Memory& memory = aligned_shared<Memory>();
  const Job job = jobs[program_id()];
  const auto keys = k.matrix(job.matrix / group_of(q, k));
  const auto values = v.matrix(job.matrix / group_of(q, v));
  copy_async<Config::threads>(memory.queries, q.matrix(job.matrix), job.tile * Config::rows, 0);

  Attending<Config, RealFor<Q>, Scorer> own(scoring, job);
  auto walk = walk_of(job);
  auto ahead = walk;
  const auto fill = [&](Stage& stage, int) {
    const int first = ahead.next().tile * Config::cols;
    copy_async<Config::threads>(stage.keys, keys, first, 0);
    copy_async<Config::threads>(stage.values, values, first, 0);
  };
  pipeline(memory.stages, walk.steps(), fill, [&](const Stage& stage) {
    typename Scorer::Scores scores;
    own.sums *= own.weigh(walk.next(), scores, [&] {
      assign_dot_async(memory.queries, transpose(stage.keys), scores);
      wait_for_dots(scores);
    });
    dot(left_factor<ElementOf<V>>(scores), stage.values, own.sums);
  });
  write(own);
}

/// Hopper's way. A warpgroup starts one tile's scores and the last tile's sums together, and does
/// the softmax while the second runs.
template <class Config, Mapped Q, Mapped K, Mapped V, class Scorer>
__forceinline__ void attend(const Q& q, const K& k, const V& v, const Scorer& scoring,
                            const Jobs<Config>& jobs, const auto& counter, auto walk_of,
                            auto write) {
  using T = ElementOf<Q>;
  // Each ring needs a type of its own.
  struct Queries : FactorTile<T, Config::rows, Config::head> {};
  struct Keys : FactorTile<T, Config::cols, Config::head> {};
  struct Values : FactorTile<T, Config::cols, Config::value_head> {};
  struct Memory {
    Queries queries[Config::own_stages];
    Keys keys[Config::stages];
    Values values[Config::stages];
  };
  Memory& memory = aligned_shared<Memory>();
  Ring<Queries, Config::own_stages, Config::threads> queries(memory.queries);
  Ring<Keys, Config::stages, Config::threads> keys(memory.keys);
  Ring<Values, Config::stages, Config::threads> values(memory.values);
  WarpgroupTurns<Config::turns ? Config::threads : 128> turns;

  const auto produce = [&](Job job) {
    const auto fill = [](auto& ring, const auto& map, int row, int matrix) {
      ring.fill_as_warp(sizeof(ring.acquire()), [&](auto& tile, Arrival arrival) {
        map.load(tile, arrival, row, 0, matrix);
      });
    };
    fill(queries, q, job.tile * Config::rows, job.matrix);
    const int of_keys = job.matrix / group_of(q, k);
    const int of_values = job.matrix / group_of(q, v);
    auto walk = walk_of(job);
#pragma unroll 1
    for (int left = walk.steps(); left > 0; --left) {
      const int first = walk.next().tile * Config::cols;
      fill(keys, k, first, of_keys);
      fill(values, v, first, of_values);
    }
  };

  const auto consume = [&](Job job) {
    Attending<Config, float, Scorer> own(scoring, job);
    auto walk = walk_of(job);
    typename Scorer::Scores scores;
    const Queries& own_queries = queries.acquire();
    own.weigh(walk.next(), scores, [&] {
      assign_dot_async(own_queries, transpose(keys.acquire()), scores);
      wait_for_dots(scores);
      keys.release();
    });
    auto weights = left_factor<T>(scores);
    if (walk.steps() > 1) keys.wait();
#pragma unroll 1
    for (int left = walk.steps() - 1; left > 0; --left) {
      const auto fading = own.weigh(walk.next(), scores, [&] {
        const Keys& own_keys = keys.take();
        const auto start = [&] {
          assign_dot_async(own_queries, transpose(own_keys), scores);
          dot_async(weights, values.acquire(), own.sums);
        };
        Config::turns ? turns.take(start) : start();
        wait_for_dots<1>(scores);
        keys.release();
      });
      // ptxas would start the next wait before the softmax, but for this branch between them.
      if (left > 1) keys.wait();
      wait_for_dots(own.sums);
      values.release();
      weights = left_factor<T>(scores);
      own.sums *= fading;
    }
    queries.release();
    dot(weights, values.acquire(), own.sums);
    values.release();
    write(own);
  };
  jobs.run_by_roles(counter, produce, consume);
}

/// `statistics` has a row of logsumexp for each matrix. If the keys are split into `parts` of
/// `stretch` tiles, it and `out` have a matrix for each part, and `combine` follows.
template <class Config, class Q, class K, class V, class Mask, class Covers, class Seed,
          class Counter, class Out, class Statistics>
__global__ void __launch_bounds__(Config::block, Config::resident)
    forward(const __grid_constant__ Q q, const __grid_constant__ K k, const __grid_constant__ V v,
            Mask mask, Covers covers, Seed device_seed, RealFor<Q> scale, double dropout_chance,
            int64 seed, int64 offset, Counter counter, unsigned section, Out out,
            Statistics statistics, unsigned parts, int stretch) {
  const Scoring<Config, RealFor<Q>, Mask, Covers> scoring(
      q, k, mask, covers, scale, dropout_chance, random_numbers(device_seed, seed, offset));
  const Jobs<Config> jobs{static_cast<unsigned>(view_of(q).template numel<0, Q::rank - 2>()),
                          static_cast<unsigned>(ceil_div(length_of(q), Config::rows)), section,
                          Config::is_split ? parts : 1};
  const auto walk_of = [&](Job job) {
    if constexpr (!Config::is_split) return scoring.walk(job.matrix, job.tile);
    return scoring.walk(job.matrix, job.tile, job.part * stretch, (job.part + 1) * stretch);
  };
  attend<Config>(q, k, v, scoring, jobs, counter, walk_of,
                 [&](const auto& own) { own.write(out, statistics, jobs.parts); });
}

/// Joins the parts of split keys. Each query has a matrix of `sums` with a row for each part, and
/// one of `statistics`. A warp takes 32 columns of one query's result.
template <class Config>
__global__ void __launch_bounds__(Config::threads)
    combine(Input<4> auto sums, Input<4> auto statistics, auto out,
            [[maybe_unused]] auto logsumexp) {
  using Real = RealFor<decltype(out)>;
  constexpr Real floor = Exponentials<Real>::floor;
  const int query = program_id(0);
  const auto tile = Tile<Config, Config::parts, 32>::at(0, program_id(1));
  const auto terms = fetch(sums.matrix(query), tile);
  const auto totals = load(statistics.matrix(query)[1], tile.rows());
  const auto each = maximum(load(statistics.matrix(query)[0], tile.rows(), floor), +floor);
  const Real largest = max<0>(each);
  const auto shares = power_of_two((each - largest) * log2_e<Real>);
  const Real total = sum<0>(shares * totals);

  const int matrix = query / length_of(out);
  const int row = query % length_of(out);
  store(out.matrix(matrix)[row], tile.cols(), sum<0>(terms.values() * shares) * reciprocals(total));
  if constexpr (Config::has_logsumexp) {
    if (thread_id() == 0 && program_id(1) == 0)
      logsumexp.matrix(matrix)(0, row) = logsumexp_of(largest, total);
  }
}

}  // namespace tiletune::attention
