// A graph network's messages, summed at their destinations. The message along an edge is its
// source's row of a table, times the edge's weights, and is never stored.
#pragma once

#include "lines/optional.cuh"
#include "scatter_add/grouped.cuh"

namespace tiletune::indexing {

template <class Rows, class Weights>
struct FetchedMessages {
  Rows rows;
  Weights weights;

  template <class T>
  __forceinline__ auto values() const {
    return rows.template values<T>() * weights;
  }
};

/// Each of an edge's weights covers `Config::per_weight` columns.
template <class Config, class Weights>
__forceinline__ auto messages_of(const auto& table, const auto& sources, const Weights& weights,
                                 Errors errors) {
  return [&, errors](auto tile, const auto& edges) {
    const auto source_of = [&](int edge) -> int64 {
      if (edge < 0) return -1;
      const int64 source = sources(edge);
      if (static_cast<uint64>(source) < static_cast<uint64>(table.size(0))) return source;
      errors.report("index holds {}, and must hold values from 0 to {}", source, table.size(0) - 1);
      return -1;
    };
    const auto rows = fetch(table, tile.with_rows(map(source_of, edges)));
    if constexpr (lines::is_given<Weights>) {
      const auto weight_at = [&](int edge, int col) {
        // The elements of a vector that share a weight then share its load.
        if (Config::per_weight % Config::vec == 0) col &= ~(Config::vec - 1);
        const int head = col / Config::per_weight;
        using T = Total<Weights>;
        return edge >= 0 && head < weights.size(1) ? static_cast<T>(weights(edge, head)) : T{};
      };
      const auto factors = map(weight_at, edges, coordinates<1, int>(tile));
      return FetchedMessages<decltype(rows), decltype(factors)>{rows, factors};
    } else {
      return rows;
    }
  };
}

template <class Config>
__global__ void __launch_bounds__(Config::threads, 1)
    spill_messages(Input<1> auto index, Input<1> auto counts, Input<1> auto late,
                   Output<2> auto spilled, Input<2> auto table, Input<1> auto sources,
                   Input<2> auto weights, Errors errors) {
  add_late_rows<Config>(index, counts, late, spilled,
                        messages_of<Config>(table, sources, weights, errors));
}

template <class Config>
__global__ void __launch_bounds__(Config::threads)
    sum_messages(Input<1> auto counts, Input<3> auto lists, Input<2> auto spilled,
                 Input<2> auto start, Output<2> auto output, Input<2> auto table,
                 Input<1> auto sources, Input<2> auto weights, Errors errors) {
  add_listed_rows<Config>(counts, lists, spilled, start, output,
                          messages_of<Config>(table, sources, weights, errors));
}

}  // namespace tiletune::indexing
