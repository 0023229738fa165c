// The gradient of a float mask, which is that of the scores, summed wherever the mask is broadcast.
#pragma once

#include "backward.cuh"

namespace tiletune::attention {

/// The `repeat`th of the queries' matrices that share the `n`th matrix of `shared`.
template <class Q, class Shared>
__forceinline__ int sharing_matrix(const Q& q, const Shared& shared, int n, int repeat) {
  int matrix = 0;
  int weight = 1;
#pragma unroll
  for (int dim = Q::rank - 3; dim >= 0; --dim) {
    const int size = static_cast<int>(q.size(dim));
    const bool is_shared = shared.size(dim) == 1;
    matrix += (is_shared ? repeat : n) % size * weight;
    repeat /= is_shared ? size : 1;
    n /= is_shared ? 1 : size;
    weight *= size;
  }
  return matrix;
}

/// A block sums one tile over a part of its repeats, in a fixed order. `parts` has a gradient for
/// each part. If that has fewer rows than there are queries, each stretch of so many is a repeat
/// too.
template <class Config, class Q, class K, class V, class Mask, class Covers, class Seed,
          class GradOut, class Out, class Logsumexp, class Parts>
__global__ void __launch_bounds__(Config::threads)
    mask_gradient(Q q, K k, V v, Mask mask, Covers covers, Seed device_seed, RealFor<Q> scale,
                  double dropout_chance, int64 seed, int64 offset, GradOut grad_out, Out out,
                  Logsumexp logsumexp, Parts parts) {
  using Scorer = Scoring<Config, RealFor<Q>, Mask, Covers>;
  const Scorer scoring(q, k, mask, covers, scale, dropout_chance,
                       random_numbers(device_seed, seed, offset));
  struct Stage {
    Pair<Config, Config::rows, Q, GradOut> queries;
    Pair<Config, Config::cols, K, V> keys;
  };
  const auto grad = parts[program_id(1)];
  const auto [own_matrix, own] = own_tile<typename Scorer::Part>(grad);
  const int tiles = ceil_div(length_of(q), length_of(grad));
  const int repeats =
      q.template numel<0, Q::rank - 2>() / grad.template numel<0, Q::rank - 2>() * tiles;
  const auto place_of = [&, n = own_matrix, first = own](int step) {
    const int repeat = step * program_count(1) + program_id(1);
    return TileInBatch<typename Scorer::Part>{
        sharing_matrix(q, grad, n, repeat / tiles),
        {first.first_row + repeat % tiles * length_of(grad), first.first_col}};
  };

  const auto fill = [&](Stage& stage, int step) {
    const auto [matrix, part] = place_of(step);
    constexpr int threads = Config::threads;
    copy_async<threads>(stage.queries.head, q.matrix(matrix), part.first_row, 0);
    copy_async<threads>(stage.queries.value, grad_out.matrix(matrix), part.first_row, 0);
    copy_async<threads>(stage.keys.head, k.matrix(matrix / group_of(q, k)), part.first_col, 0);
    copy_async<threads>(stage.keys.value, v.matrix(matrix / group_of(q, v)), part.first_col, 0);
  };
  typename Scorer::Scores sums{};
  const auto use = [&](const Stage& stage, int step) {
    const auto [matrix, part] = place_of(step);
    const auto drifts = drifts_of(grad_out.matrix(matrix), out.matrix(matrix),
                                  same_rows<Config::value_head>(part, 0));
    const auto offsets =
        offsets_of<Config>(load(logsumexp.matrix(matrix)[0], part.rows(), -infinity));
    const auto pending = scoring.fetch_mask(matrix, part, true);
    auto weights = dot(stage.queries.head, transpose(stage.keys.head), part);
    scoring.adjust(weights, part, true, pending);
    reweigh<Config>(weights, scoring, matrix, part, offsets);
    sums += slopes_of<Config>(weights, dot(stage.queries.value, transpose(stage.keys.value), part),
                              drifts, scoring.dropout.gain());
  };
  pipeline<Stage, Config::stages>(ceil_div(repeats - program_id(1), program_count(1)), fill, use);
  store(grad.matrix(own_matrix), own, sums);
}

}  // namespace tiletune::attention
