// matmul. Its tensors have the same batch dimensions, and then a matrix. ops/matmul/source.cpp
// wraps its functions in kernels that also take what the epilogue reads.
#pragma once

#include "dot/dot.cuh"
#include "dot/order.cuh"
#include "dot/pipeline.cuh"
#include "dot/roles.cuh"
#include "dot/tensor_map.cuh"
#include "tile/cluster.cuh"
#include "tile/memory.cuh"
#include "tile/reduce.cuh"

namespace tiletune::matmul {

/// A tile of one matrix of the output, and a stretch of the depth. If the depth is split, the
/// output is scratch with a whole batch for each stretch, and `add_parts` follows.
struct Job {
  int matrix, batch;
  TileIndex tile;
  int first_step, steps;
};

/// The blocks of a cluster take a job together, one below another.
template <class Config>
struct Jobs {
  template <class A, class Y>
  __forceinline__ Jobs(const A& a, const Y& y, int steps_of_each, int rows_in_group)
      : down(ceil_div(y.size(Y::rank - 2), Config::rows * Config::cluster)),
        across(ceil_div(y.size(Y::rank - 1), Config::cols)),
        batches(a.template numel<0, A::rank - 2>()),
        count(y.template numel<0, Y::rank - 2>() * down * across),
        all_steps(ceil_div(a.size(A::rank - 1), Config::depth)),
        steps(steps_of_each),
        group(rows_in_group) {}

  __forceinline__ Job operator[](unsigned n) const {
    const unsigned matrix = n / (down * across);
    const unsigned part = Config::is_split ? matrix / batches : 0;
    const int first_step = static_cast<int>(part) * steps;
    TileIndex tile = grouped(n - matrix * down * across, down, across, group);
    tile.row = tile.row * Config::cluster + Cluster<Config::cluster>::rank();
    return {static_cast<int>(matrix), static_cast<int>(matrix - part * batches), tile, first_step,
            smaller(steps, all_steps - first_step)};
  }

  /// This block's.
  __forceinline__ void for_each(auto run) const {
#pragma unroll 1
    for (unsigned n = blockIdx.x / Config::cluster; n < count; n += gridDim.x / Config::cluster)
      run((*this)[n]);
  }

  unsigned down, across, batches, count;
  int all_steps, steps, group;
};

/// `epilogue(sum, read)` calls `read(view)` for each other tensor of its expression.
template <class Config>
__forceinline__ auto finished(const auto& sum, auto tile, int batch, auto epilogue) {
  if constexpr (Config::is_split) {
    return sum;
  } else {
    return epilogue(sum, [=]<class V>(const V& view) {
      if constexpr (V::is_broadcast(V::rank - 2)) {
        return load(view.matrix(batch)[0], tile.cols());
      } else {
        return load(view.matrix(batch), tile);
      }
    });
  }
}

/// The portable way: a block for each job, whose warps all load and all multiply. A factor may be
/// anything whose matrices `copy_async` takes, as a convolution's windows are. `ByWarpgroups`, it
/// uses Hopper's products, which then run while the next tiles are asked for.
template <class Config, Precision P, bool ByWarpgroups = false, class A, class B>
  requires(!Mapped<A>)
__forceinline__ void multiply(const A& a, const B& b, const auto& y, int steps, int group,
                              auto epilogue) {
  constexpr int rows = Config::rows;
  constexpr int cols = Config::cols;
  constexpr int depth = Config::depth;
  struct Stage {
    Conditional<ByWarpgroups, FactorTileFor<A, rows, depth>, SharedTileFor<A, rows, depth>> a;
    Conditional<ByWarpgroups, FactorTileFor<B, depth, cols>, SharedTileFor<B, depth, cols>> b;
  };
  using Sums =
      Conditional<ByWarpgroups, ProductTile<Config, rows, cols>, DotTile<Config, rows, cols>>;
  const Job job = Jobs<Config>(a, y, steps, group)[program_id()];
  const auto tile = Sums::at(job.tile.row, job.tile.col);
  const auto left = a.matrix(job.batch);
  const auto right = b.matrix(job.batch);
  auto sum = full(tile, Compute<ElementOf<A>>{});
  pipeline<Stage, Config::stages>(
      job.steps,
      [&](Stage& stage, int step) {
        const int64 k = int64{job.first_step + step} * Config::depth;
        copy_async<Config::threads>(stage.a, left, tile.first_row, k);
        copy_async<Config::threads>(stage.b, right, k, tile.first_col);
      },
      [&](const Stage& stage) {
        if constexpr (ByWarpgroups) {
          return dot_async(stage.a, stage.b, sum);
        } else {
          dot<P>(stage.a, stage.b, sum);
        }
      });
  if constexpr (ByWarpgroups) wait_for_dots(sum);
  store(y.matrix(job.matrix), tile, finished<Config>(sum, tile, job.batch, epilogue));
}

/// Stands in for an `Outbox` where the copy engine cannot write the output.
template <class V>
struct DirectStores {
  using Memory = char;

  __forceinline__ DirectStores(const V& output, Memory&) : view(output) {}
  __forceinline__ void store(auto tile, const auto& values, int matrix) const {
    tiletune::store(view.matrix(matrix), tile, values);
  }
  __forceinline__ void finish() const {}

  const V& view;
};

template <Mapped A, Mapped B>
struct MappedStage {
  typename A::Tile a;
  typename B::Tile b;
};

/// The producer's work. It runs ahead into the next job while the consumers store the last.
template <class Config>
__forceinline__ void load_jobs(const Jobs<Config>& jobs, auto& ring, const auto& a, const auto& b) {
  jobs.for_each([&](const Job& job) {
#pragma unroll 1
    for (int step = job.first_step; step < job.first_step + job.steps; ++step) {
      ring.fill([&](auto& stage, Arrival arrival) {
        a.load(stage.a, arrival, job.tile.row * Config::rows, step * Config::depth, job.batch);
        b.load(stage.b, arrival, step * Config::depth, job.tile.col * Config::cols, job.batch);
      });
    }
  });
}

/// Hopper's way: blocks that stay for job after job, and whose tiles the copy engine loads.
template <class Config, Precision P, Mapped A, Mapped B, class Y>
  requires(sizeof(typename A::Tile::Element) == 2)
__forceinline__ void multiply(const A& a, const B& b, const Y& y, int steps, int group,
                              auto epilogue) {
  using Stores =
      Conditional<Mapped<Y>, Outbox<Y, Config::threads, Config::buffers>, DirectStores<Y>>;
  using Stage = MappedStage<A, B>;
  struct Memory {
    Stage stages[Config::stages];
    typename Stores::Memory stores;
  };
  Memory& memory = aligned_shared<Memory>();
  Ring<Stage, Config::stages, Config::threads, Config::cluster> ring(memory.stages);
  const Jobs<Config> jobs(a.view, view_of(y), steps, group);

  if (ring.is_consumer()) {
    Stores stores(y, memory.stores);
    jobs.for_each([&](const Job& job) {
      const auto tile =
          WarpgroupTile<Config, Config::rows, Config::cols>::at(job.tile.row, job.tile.col);
      auto sum = full(tile, 0.0f);
#pragma unroll 1
      for (int step = 0; step < job.steps; ++step) {
        const Stage& stage = ring.acquire();
        dot_async(stage.a, stage.b, sum);
        wait_for_dots<1>(sum);  // One stays queued, so that the tensor cores never run dry.
        if (step > 0) ring.release();
      }
      wait_for_dots(sum);
      ring.release();
      for_each_strip(tile, sum, [&](auto strip, const auto& part) {
        stores.store(strip, finished<Config>(part, strip, job.batch, epilogue), job.matrix);
      });
    });
    stores.finish();
  } else if (ring.is_producer()) {
    load_jobs(jobs, ring, a, b);
  }
  ring.finish();
}

/// Hopper's way for floats and doubles, which each warp multiplies alone. The warps copy nothing
/// and do not wait for each other, so nearly all their instructions are arithmetic.
template <class Config, Precision P, Mapped A, Mapped B>
  requires(sizeof(typename A::Tile::Element) > 2)
__forceinline__ void multiply(const A& a, const B& b, const auto& y, int steps, int group,
                              auto epilogue) {
  using Stage = MappedStage<A, B>;
  Ring<Stage, Config::stages, Config::threads> ring(aligned_shared<Stage[Config::stages]>());
  const Jobs<Config> jobs(a.view, y, steps, group);
  // Four warps across suit floats better than the squarest parts, and are the squarest for doubles.
  using Sums = Region<DotSpread<Config::threads, Config::rows, Config::cols, 4>, both_axes>;

  const auto produce = [&] {
    if (ring.is_producer()) load_jobs(jobs, ring, a, b);
  };
  by_roles<Config::threads>(produce, [&] {
    jobs.for_each([&](const Job& job) {
      const auto tile = Sums::at(job.tile.row, job.tile.col);
      auto sum = full(tile, typename A::Element{});
#pragma unroll 1
      for (int step = 0; step < job.steps; ++step) {
        const Stage& stage = ring.acquire();
        dot<P>(stage.a, stage.b, sum);
        ring.finish_reading();
        ring.release();
      }
      store(y.matrix(job.matrix), tile, finished<Config>(sum, tile, job.batch, epilogue));
    });
  });
}

/// For a left factor of at most eight rows, as in decoding, where all the time goes to reading the
/// right one. That comes transposed. A block takes some of its rows whole, so no second launch
/// joins parts of the depth, and plain multiplications keep up with memory.
template <class Config, class A>
__forceinline__ void multiply_few_rows(const A& a, const auto& turned_b, const auto& y,
                                       auto epilogue) {
  using Part = DealtTile<Config, Config::cols, Config::depth, Config::across>;
  using Sums = Fragment<Compute<ElementOf<A>>, typename Part::Spread, row_axis>;
  const int batch = program_id(1);
  const auto left = a.matrix(batch);
  typename Sums::Element sums[Config::rows * Sums::size] = {};
#pragma unroll 1
  for (int64 step = 0; step * Config::depth < left.size(1); ++step) {
    const Part tile = Part::at(program_id(), step);
    const auto right = fetch(turned_b.matrix(batch), tile);
#pragma unroll
    for (int row = 0; row < Config::rows; ++row) {
      const auto terms = right.values() * load(left[row < left.size(0) ? row : 0], tile.cols());
      const Sums own = reduce_in_thread<1>(terms, Plus{}, 0);
#pragma unroll
      for (int k = 0; k < Sums::size; ++k) sums[row * Sums::size + k] += own.values[k];
    }
  }
  block_reduce<Config::threads, Config::across>(sums, Plus{});

  const auto edge = Part::at(program_id(), 0).rows();
#pragma unroll
  for (int row = 0; row < Config::rows; ++row) {
    if (row >= left.size(0)) break;
    const auto read = [&](const auto& view) { return load(view.matrix(batch)[row], edge); };
    const Sums sum = Sums::generate([&](int i, int) { return sums[row * Sums::size + i]; });
    store(y.matrix(batch)[row], edge, epilogue(sum, read));
  }
}

/// In a fixed order, so that the bits repeat.
template <class Config>
__forceinline__ void add_parts(const Input<4> auto& parts, const auto& y, auto epilogue) {
  const auto [batch, tile] = own_tile<Tile<Config, Config::rows, Config::cols>>(y);
  auto sum = load(parts[0][batch], tile);
#pragma unroll 4
  for (int part = 1; part < parts.size(0); ++part) sum += load(parts[part][batch], tile);
  store(y.matrix(batch), tile, finished<Config>(sum, tile, batch, epilogue));
}

/// Copies a factor to aligned memory, which costs little beside a product of any size.
template <class Config>
__global__ void __launch_bounds__(Config::threads) pack(auto x, auto y) {
  const auto [batch, tile] = own_tile<Tile<Config, Config::rows, Config::cols>>(y);
  store(y.matrix(batch), tile, load<ElementOf<decltype(x)>>(x.matrix(batch), tile));
}

}  // namespace tiletune::matmul
