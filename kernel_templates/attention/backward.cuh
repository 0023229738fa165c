// Attention's backward pass, which recomputes the weights from the scores and each row's logsumexp.
//
// One kernel serves both sides. A block that owns queries sums their gradient over the keys. One
// that owns keys sums their gradient, and their values', over the queries.
#pragma once

#include "../dot/pipeline.cuh"
#include "jobs.cuh"
#include "query_squares.cuh"
#include "scoring.cuh"

namespace tiletune::attention {

/// Each query has two statistics. Its `drift` is the mean, by its weights, of their gradients.
enum Statistic { logsumexp_row, drift_row };

/// What to subtract from the exponents of a row. One whose logsumexp is -inf gets weights of 0.
template <class Config, class Rows>
__forceinline__ auto offsets_of(const Rows& logsumexp) {
  using Real = typename Rows::Element;
  return where(logsumexp == -infinity, Real{infinity},
               logsumexp * (Config::scales_first ? 1 : log2_e<Real>));
}

/// A row with all its weight on one key has a drift that must cancel that weight's gradient. Floats
/// wider than 16 bits would show any difference in their rounding, so a thread sums a whole row, in
/// the order in which `dot` does.
template <class V>
__forceinline__ auto drifts_of(const V& grads, const auto& results, auto tile) {
  if constexpr (is_16_bit_float<ElementOf<V>>) {
    const auto pending = fetch(grads, tile);
    return sum<1>(load(results, tile) * pending.values());
  } else {
    const auto of_row = [&](int row) {
      ElementOf<V> drift = 0;
      for (int step = 0; row < grads.size(0) && (step & -16) < grads.size(1); ++step) {
        const int k = detail::place_of_step<ElementOf<V>>(step);
        if (k < grads.size(1)) drift += grads(row, k) * results(row, k);
      }
      return drift;
    };
    return map(of_row, coordinates<0, int>(tile));
  }
}

/// Writes the statistics, for as many queries as fill whole tiles.
template <class Config>
__global__ void __launch_bounds__(Config::threads)
    prepare(auto grad_out, auto out, auto logsumexp, Output<3> auto statistics) {
  const int tiles = statistics.size(2) / Config::rows;
  const int matrix = program_id() / tiles;
  const auto tile = Tile<Config, Config::rows, Config::cols>::at(program_id() % tiles, 0);
  const auto own = fetch(logsumexp.matrix(matrix)[0], tile.rows(), -infinity);
  store(statistics[matrix][drift_row], tile.rows(),
        drifts_of(grad_out.matrix(matrix), out.matrix(matrix), tile));
  store(statistics[matrix][logsumexp_row], tile.rows(), offsets_of<Config>(own.values()));
}

/// Turns a tile's scores into its weights. Those that dropout dropped are negated.
template <class Config, class Scorer>
__forceinline__ void reweigh(typename Scorer::Scores& scores, const Scorer& scoring, int matrix,
                             auto part, const auto& offsets) {
  using Real = typename Scorer::Scores::Element;
  if constexpr (Config::scales_first) {
    scores = (scores - offsets) * log2_e<Real>;
  } else {
    scores = scores * (scoring.scale * log2_e<Real>)-offsets;
  }
  // The rounding of a huge logsumexp must not make a weight overflow.
  scores = power_of_two(minimum(scores, Real{}));
  scoring.dropout.apply(matrix, part, scores, [](Real weight) { return -weight; });
}

/// The gradients of the scaled scores, from those of the weights.
template <class Config, class Scores>
__forceinline__ Scores slopes_of(const Scores& weights, const Scores& grad_weights,
                                 const auto& drifts, typename Scores::Element gain) {
  if constexpr (Config::has_dropout) {
    return abs(weights) * (where(weights > 0, grad_weights * gain, 0 * gain) - drifts);
  } else {
    return weights * (grad_weights - drifts);
  }
}

/// Queries with the gradients of their results, or keys with their values.
template <class Config, int Rows, class Head, class Value>
struct Pair {
  FactorTileFor<Head, Rows, Config::head> head;
  FactorTileFor<Value, Rows, Config::value_head> value;
};

/// One job's sums, whichever way its tiles arrive. Where registers cannot hold the sums for both
/// keys and values, one launch `Config::gives_head` and another `Config::gives_value`.
template <class Config, class T, class Scorer>
class Gradients {
  using Real = Compute<T>;
  using HeadTile = ProductTile<Config, Config::rows, Config::head>;
  using ValueTile = ProductTile<Config, Config::rows, Config::value_head>;

 public:
  __forceinline__ Gradients(const Scorer& scoring, Job job) : scoring_(scoring), job_(job) {}

  /// Adds what one tile gives. `statistic(which, part)` reads one of the queries' statistics.
  /// `with_slopes(slopes, go_on)` may use the scores' gradients too, and must call `go_on()`.
  __forceinline__ void add(int matrix, Step step, const auto& own, const auto& other,
                           auto statistic, auto with_slopes) {
    const auto part = Scorer::Part::at(job_.tile, step.tile);
    const auto mask = scoring_.fetch_mask(matrix, part, step.is_masked);
    typename Scorer::Scores weights;
    typename Scorer::Scores slopes;
    assign_dot_async(own.head, transpose(other.head), weights);
    if constexpr (Config::gives_head) assign_dot_async(own.value, transpose(other.value), slopes);
    wait_for_dots<Config::gives_head>(weights);
    scoring_.adjust(weights, part, step.is_masked, mask);
    reweigh<Config>(weights, scoring_, matrix, part, statistic(logsumexp_row, part));

    decltype(left_factor<T>(weights)) kept;
    const auto add_to_values = [&] {
      kept = left_factor<T>(Config::has_dropout ? maximum(weights, Real{}) : weights);
      dot_async(kept, other.value, value_sums_);
    };
    // Started first, the values' product overlaps the slopes' arithmetic, but holds more registers.
    constexpr bool values_first =
        Config::gives_value && (Config::values_first || !Config::gives_head);
    if constexpr (values_first) add_to_values();
    if constexpr (Config::gives_head) {
      wait_for_dots<values_first>(slopes);
      slopes =
          slopes_of<Config>(weights, slopes, statistic(drift_row, part), scoring_.dropout.gain());
      const auto factor = left_factor<T>(slopes);
      if constexpr (Config::gives_value && !values_first) add_to_values();
      with_slopes(slopes, [&] { dot_async(factor, other.head, head_sums_); });
      wait_for_dots(head_sums_);
    }
    if constexpr (Config::gives_value) wait_for_dots(value_sums_);
  }

  __forceinline__ void write([[maybe_unused]] const auto& grad_head,
                             [[maybe_unused]] const auto& grad_value) const {
    if constexpr (Config::gives_head)
      store(grad_head.matrix(job_.matrix), HeadTile::at(job_.tile, 0), head_sums_ * scoring_.scale);
    if constexpr (Config::gives_value) {
      store(grad_value.matrix(job_.matrix), ValueTile::at(job_.tile, 0),
            value_sums_ * scoring_.dropout.gain());
    }
  }

 private:
  const Scorer& scoring_;
  Job job_;
  Fragment<Real, typename HeadTile::Spread, both_axes> head_sums_{};
  Fragment<Real, typename ValueTile::Spread, both_axes> value_sums_{};
};

/// The tensors of one side, and how many of the queries' matrices share each of theirs.
template <class Head, class Value>
struct Side {
  const Head& head;
  const Value& value;
  int head_group, value_group;
};

/// The portable way: a block for each job. A job's keys may serve a `group` of queries' matrices.
template <class Config, class A, class B, class C, class D, class Scorer>
__forceinline__ void differentiate(Side<A, B> own_side, Side<C, D> other_side,
                                   const auto& statistics, const Scorer& scoring,
                                   const Jobs<Config>& jobs, int group, const auto& /*counter*/,
                                   const auto& /*query_sums*/, auto write) {
  using Stage = Pair<Config, Config::cols, C, D>;
  struct Memory {
    Pair<Config, Config::rows, A, B> own;
    Stage stages[Config::stages];
  };
  Memory& memory = aligned_shared<Memory>();
  const auto start_copy = [](auto& pair, const auto& side, int matrix, int row) {
    copy_async<Config::threads>(pair.head, side.head.matrix(matrix / side.head_group), row, 0);
    copy_async<Config::threads>(pair.value, side.value.matrix(matrix / side.value_group), row, 0);
  };
  const Job job = jobs[program_id()];
  start_copy(memory.own, own_side, job.matrix * group, job.tile * Config::rows);

  Gradients<Config, ElementOf<A>, Scorer> gradients(scoring, job);
#pragma unroll 1
  for (int matrix = job.matrix * group; matrix < (job.matrix + 1) * group; ++matrix) {
    auto walk = scoring.walk(matrix, job.tile);
    auto ahead = walk;
    const auto fill = [&](Stage& stage, int) {
      start_copy(stage, other_side, matrix, ahead.next().tile * Config::cols);
    };
    const auto statistic = [&](Statistic which, auto part) {
      if constexpr (Config::by_keys) {
        return load(statistics[matrix][which], part.cols().unmasked());
      } else {
        return load(statistics[matrix][which], part.rows());
      }
    };
    pipeline(memory.stages, walk.steps(), fill, [&](const Stage& stage) {
      gradients.add(matrix, walk.next(), memory.own, stage, statistic,
                    [](const auto&, auto go_on) { go_on(); });
    });
  }
  write(gradients);
}

/// Hopper's way. With `Config::is_fused`, the blocks that own keys also add to the queries'
/// gradients, which saves two of the seven products.
template <class Config, Mapped A, Mapped B, Mapped C, Mapped D, class Scorer>
__forceinline__ void differentiate(Side<A, B> own_side, Side<C, D> other_side,
                                   const auto& statistics, const Scorer& scoring,
                                   const Jobs<Config>& jobs, int group, const auto& counter,
                                   const auto& query_sums, auto write) {
  using T = ElementOf<A>;
  using Squares = QuerySquares<Config, T, Config::is_fused>;
  struct Own : Pair<Config, Config::rows, decltype(A::view), decltype(B::view)> {};
  struct Stage : Pair<Config, Config::cols, decltype(C::view), decltype(D::view)> {};
  struct Memory {
    Own owns[Config::own_stages];
    Stage stages[Config::stages];
    typename Squares::Memory squares;
    alignas(16) float statistics[Config::stages][2][Config::cols];
  };
  Memory& memory = aligned_shared<Memory>();
  Ring<Own, Config::own_stages, Config::threads> owns(memory.owns);
  Ring<Stage, Config::stages, Config::threads> stages(memory.stages);
  Squares squares(memory.squares);
  const auto statistics_of = [&](const Stage& stage) -> auto& {
    return memory.statistics[&stage - memory.stages];
  };

  const auto produce = [&](Job job) {
    const auto start_load = [](auto& pair, Arrival arrival, const auto& side, int matrix, int row) {
      side.head.load(pair.head, arrival, row, 0, matrix / side.head_group);
      side.value.load(pair.value, arrival, row, 0, matrix / side.value_group);
    };
    owns.fill_as_warp(sizeof(Own), [&](Own& own, Arrival arrival) {
      start_load(own, arrival, own_side, job.matrix * group, job.tile * Config::rows);
    });
#pragma unroll 1
    for (int matrix = job.matrix * group; matrix < (job.matrix + 1) * group; ++matrix) {
      auto walk = scoring.walk(matrix, job.tile);
#pragma unroll 1
      for (int left = walk.steps(); left > 0; --left) {
        const int first = walk.next().tile * Config::cols;
        constexpr int bytes = sizeof(Stage) + (Config::by_keys ? sizeof(memory.statistics[0]) : 0);
        stages.fill_as_warp(bytes, [&](Stage& stage, Arrival arrival) {
          start_load(stage, arrival, other_side, matrix, first);
#pragma unroll
          for (int which = 0; which < (Config::by_keys ? 2 : 0); ++which)
            arrival.load(statistics_of(stage)[which], &statistics(matrix, which, first));
        });
      }
    }
  };

  const auto consume = [&](Job job) {
    Gradients<Config, T, Scorer> gradients(scoring, job);
    const auto rows = Scorer::Part::at(job.tile, 0).rows();
    decltype(full(rows, 0.0f)) of_rows[2];
    if constexpr (!Config::by_keys) {
      of_rows[0] = load(statistics[job.matrix][0], rows);
      of_rows[1] = load(statistics[job.matrix][1], rows);
    }
    int matrix = job.matrix * group;
    auto walk = scoring.walk(matrix, job.tile);
    const Own& own = owns.acquire();
#pragma unroll 1
    for (int left = walk.steps();;) {
      const Step step = walk.next();
      const Stage& stage = stages.acquire();
      const auto statistic = [&](Statistic which, auto part) {
        if constexpr (Config::by_keys) {
          return load_columns(statistics_of(stage)[which], part);
        } else {
          return of_rows[which];
        }
      };
      gradients.add(matrix, step, own, stage, statistic, [&](const auto& slopes, auto go_on) {
        squares.add(query_sums, matrix, step.tile, slopes, own.head, go_on);
      });
      if constexpr (Config::by_keys && !Config::is_fused) stages.finish_reading();
      stages.release();
      if (--left > 0) continue;
      if (++matrix == (job.matrix + 1) * group) break;
      walk = scoring.walk(matrix, job.tile);
      left = walk.steps();
    }
    owns.release();
    write(gradients);
    squares.finish();
  };
  jobs.run_by_roles(counter, produce, consume);
}

/// `grad_head` is the gradient of the queries, or with `Config::by_keys` of the keys.
template <class Config, class Q, class K, class V, class Mask, class Covers, class Seed,
          class Counter, class GradOut, class Statistics, class GradHead, class GradValue,
          class Sums>
__global__ void __launch_bounds__(Config::block, Config::resident)
    backward(const __grid_constant__ Q q, const __grid_constant__ K k, const __grid_constant__ V v,
             Mask mask, Covers covers, Seed device_seed, RealFor<Q> scale, double dropout_chance,
             int64 seed, int64 offset, Counter counter, unsigned section,
             const __grid_constant__ GradOut grad_out, Statistics statistics, GradHead grad_head,
             GradValue grad_value, Sums query_sums) {
  const Scoring<Config, RealFor<Q>, Mask, Covers> scoring(
      q, k, mask, covers, scale, dropout_chance, random_numbers(device_seed, seed, offset));
  const Jobs<Config> jobs{static_cast<unsigned>(grad_head.template numel<0, GradHead::rank - 2>()),
                          static_cast<unsigned>(ceil_div(length_of(grad_head), Config::rows)),
                          section};
  const Side<Q, GradOut> queries{q, grad_out, 1, 1};
  const Side<K, V> keys{k, v, group_of(q, k), group_of(q, v)};
  const auto write = [&](const auto& gradients) { gradients.write(grad_head, grad_value); };
  if constexpr (Config::by_keys) {
    differentiate<Config>(keys, queries, statistics, scoring, jobs, group_of(q, grad_head), counter,
                          query_sums, write);
  } else {
    differentiate<Config>(queries, keys, statistics, scoring, jobs, 1, counter, query_sums, write);
  }
}

}  // namespace tiletune::attention
