// Lines that need any number of totals, each of which may depend on those before it.
#pragma once

#include "lines.cuh"

namespace tiletune::lines {

/// A kernel takes `hold` of its inputs, asks for `Config::rounds` totals in order, and then calls
/// `finish`. Lines that are `Config::held` are read once, and others once for each of those calls.
///
/// A block that `Config::walks` does that for one group of lines after another, so that it can also
/// sum across the lines: the gradient of a weight is such a sum, with an element for each place.
template <class Config, class V>
class Passes : public Lines<Config> {
  using Base = Lines<Config>;
  using Base::first_, Base::end_, Base::group_, Base::part_, Base::parts_, Base::partials_;
  using Base::start_, Base::width, Base::tile;

 public:
  using Base::axis, Base::edge;

  __forceinline__ Passes(const V& x, const auto& workspace) : Base(x, workspace), x_(x) {}

  /// What `total` and `finish` take. They pass on what `read(tile)` gives.
  __forceinline__ auto hold(auto read) const {
    if constexpr (Config::held) {
      return [values = read(tile(first_))](auto) { return values; };
    } else {
      return read;
    }
  }

  /// For each line, the sum of `terms(values)`. `T` says with its `+` what a sum is.
  template <int Round, class T>
  __forceinline__ auto total(const auto& held, T identity, auto terms) {
    static_assert(Round < Config::rounds && sizeof(T) <= Config::summary_bytes);
    const auto own = [&] {
      auto totals = full(edge(), identity);
      visit(held, [&](auto at, const auto& values) {
        totals += reduce_in_thread<axis>(where(inside(x_, at), terms(values), identity), Plus{},
                                         identity);
      });
      return reduce_across_threads<axis>(totals, Plus{});
    };
    if constexpr (Config::stage == together) {
      return this->cluster().reduce(own(), Plus{});
    } else {
      // Each launch leaves the parts of one round, and those after it collect them.
      auto totals = full(edge(), identity);
      if constexpr (Round < Config::round) totals = this->collect(parts_, identity, Plus{});
      if constexpr (Round == Config::round) this->leave(own());
      partials_ = static_cast<char*>(partials_) + int64{gridDim.x} * width * Config::summary_bytes;
      return totals;
    }
  }

  /// Calls `write(tile, values)` for each part of the lines.
  __forceinline__ void finish(const auto& held, auto write) const {
    if constexpr (Config::round == Config::rounds) visit(held, write);
  }

  /// Whether this block is the one to write what has an element for each line.
  __forceinline__ bool writes_edge() const { return Config::round == Config::rounds && part_ == 0; }

  /// Starts to bring the next group's tiles into L2.
  __forceinline__ void look_ahead(const auto&... views) const {
    if constexpr (Config::looks_ahead) {
      auto next = tile(first_);
      next.first_row += stride();
      if (next.first_row < count()) (prefetch(views, next), ...);
    }
  }

  /// Moves on to the block's next group of lines, if it has one.
  __forceinline__ bool advance() {
    if constexpr (Config::walks) start_.first_row += stride();
    return Config::walks && start_.first_row < count();
  }

  // Sums across the lines. Each starts as `no_sums`, and ends as some rows of `parts`, which
  // `add_parts` sums in a later launch. A block that does not walk leaves a row for each line.

  template <class T>
  __forceinline__ auto no_sums() const {
    return Fragment<T, typename decltype(start_)::Spread, col_axis>{};
  }

  template <class Sums>
  __forceinline__ void add(Sums& sums, const auto& parts, auto at, const auto& terms) const {
    if constexpr (Config::walks) {
      using T = typename Sums::Element;
      sums += reduce_in_thread<0>(where(inside(x_, at), terms, T{}), Plus{}, T{});
    } else {
      store(parts, at, terms);
    }
  }

  __forceinline__ void leave_sums(const auto& sums, const auto& parts) const {
    if constexpr (Config::walks)
      store(parts[group_], tile(first_).cols(), reduce_across_threads<0>(sums, Plus{}));
  }

 private:
  __forceinline__ void visit(const auto& held, auto function) const {
#pragma unroll 1
    for (int n = first_; n < end_; ++n) function(tile(n), held(tile(n)));
  }

  __forceinline__ int64 count() const { return x_.template numel<0, Config::row_dims>(); }
  __forceinline__ int64 stride() const { return int64{gridDim.x / Config::blocks} * width; }

  const V& x_;
};

/// Sums the rows of `parts`, in a fixed order so that the bits repeat.
template <class Config>
__forceinline__ void add_parts(const Input<2> auto& parts, const auto& output) {
  using Part = DealtTile<Config, Config::rows, Config::cols, Config::cols / Config::vec>;
  const auto first = Part::at(0, program_id());
  auto sums = load(parts, first);
#pragma unroll 1
  for (int64 n = 1; n * Config::rows < parts.size(0); ++n)
    sums += load(parts, Part::at(n, program_id()));
  store(output, first.cols(), sum<0>(sums));
}

}  // namespace tiletune::lines
