// cross_entropy and nll_loss. A line is the logits of one sample. Its loss is the sum over the
// classes of share * -log(probability), where the shares come from the target and the weights.
#pragma once

#include "lines/exponentials.cuh"
#include "lines/optional.cuh"
#include "lines/pair.cuh"
#include "lines/passes.cuh"
#include "tile/errors.cuh"

namespace tiletune::lines {

/// The class, or -1 in place of one that is ignored or out of range.
__forceinline__ int64 checked_class(int64 target, int64 classes, int64 ignored, Errors errors) {
  if (target == ignored) return -1;
  if (target >= 0 && target < classes) return target;
  errors.report("target holds {}, and must hold classes from 0 to {}, or {}", target, classes - 1,
                ignored);
  return -1;
}

/// What each line counts for in a mean: the weight of its class, or 0 if it is ignored.
template <class T, class Weights>
__forceinline__ auto count_of(const auto& lines, const Weights& weights, const auto& chosen) {
  if constexpr (is_given<Weights>) {
    return cast<T>(lines.pick(weights, chosen));
  } else {
    return where(chosen < 0, T{0}, T{1});
  }
}

/// The shares of a line's classes. The target's own class has one, if the target is a class; and
/// smoothing, or a target of probabilities, spreads some over all.
template <class Config, class T, class Weights, class Probabilities>
struct Shares {
  static constexpr bool are_spread = Config::smooths || is_given<Probabilities>;

  __forceinline__ auto spread(auto tile, const auto& is_inside) const {
    const auto weight = fetch_or(weights, tile, 1).template values<T>();
    const auto chance = fetch_or(probabilities, tile, 0).template values<T>();
    return where(is_inside, weight * (chance * (1 - smoothing) + smoothing / classes), T{0});
  }

  /// For each line, its class.
  __forceinline__ auto targets(const auto& lines, const auto& view, int64 ignored,
                               Errors errors) const {
    if constexpr (is_given<Probabilities>) {
      return full(lines.edge(), int64{0});
    } else {
      return map(checked_class, load<int64>(view, lines.edge()), lines.length(), ignored, errors);
    }
  }
  __forceinline__ auto counts(const auto& lines, const auto& chosen) const {
    if constexpr (is_given<Probabilities>) {
      return full(lines.edge(), T{1});
    } else {
      return count_of<T>(lines, weights, chosen);
    }
  }
  __forceinline__ auto own(const auto& count) const {
    return count * (is_given<Probabilities> ? 0 : 1 - smoothing);
  }

  const Weights& weights;
  const Probabilities& probabilities;
  T smoothing;
  T classes;
};

/// With the sum of the spread shares, and that of each times its logit.
template <class T>
struct SpreadSummary {
  Exponentials<T> exponentials;
  Pair<T> sums;

  __forceinline__ SpreadSummary operator+(const SpreadSummary& other) const {
    return {exponentials + other.exponentials, sums + other.sums};
  }
};

/// A line's maximum and its logarithm of the sum stay apart, since their sum would round away much
/// of the second. Its mass is the sum of its shares.
template <class Config>
__global__ void __launch_bounds__(Config::threads)
    cross_entropy(auto x, auto weights, auto probabilities, auto targets, auto losses, auto counts,
                  auto maxima, auto log_sums, auto masses, int64 ignored, double smoothing,
                  Output<1> auto workspace, Errors errors) {
  using T = ElementOf<decltype(maxima)>;
  Lines<Config> lines(x, workspace);
  const Shares<Config, T, decltype(weights), decltype(probabilities)> shares{
      weights, probabilities, static_cast<T>(smoothing), static_cast<T>(lines.length())};
  constexpr bool are_spread = decltype(shares)::are_spread;
  const auto chosen = shares.targets(lines, targets, ignored, errors);
  const auto logit = cast<T>(lines.pick(x, chosen));

  const auto read = [&](auto tile) {
    const auto values = load<T>(x, tile, -infinity);
    if constexpr (are_spread) {
      const auto spread = shares.spread(tile, inside(x, tile));
      const auto terms = zip(spread, where(inside(x, tile), spread * values, T{0}));
      return map([](Exponentials<T> first, Pair<T> sums) { return SpreadSummary<T>{first, sums}; },
                 exponentials<Config::axis>(values),
                 reduce_in_thread<Config::axis>(terms, Plus{}, {}));
    } else {
      return exponentials<Config::axis>(values);
    }
  };
  const auto write = [&](auto edge, const auto& summaries) {
    const auto whole = map([](auto summary) { return SpreadSummary<T>{summary}; }, summaries);
    const auto largest = map([](SpreadSummary<T> s) { return s.exponentials.max; }, whole);
    const auto total = map([](SpreadSummary<T> s) { return s.exponentials.sum; }, whole);
    const auto log_sum = log(total) + (total - total);  // An infinite logit makes it NaN.
    const auto [mass, weighted] = unzip(map([](SpreadSummary<T> s) { return s.sums; }, whole));
    const auto count = shares.counts(lines, chosen);

    auto loss = full(edge, T{0});
    if constexpr (!is_given<decltype(probabilities)>)
      loss = shares.own(count) * (largest - logit + log_sum);
    if constexpr (are_spread) loss += mass * largest - weighted + mass * log_sum;
    store(losses, edge, where(chosen < 0, T{0}, loss));
    store(counts, edge, count);
    store(maxima, edge, largest);
    store(log_sums, edge, log_sum);
    store(masses, edge, mass + shares.own(count));
  };
  lines.reduce(Conditional<are_spread, SpreadSummary<T>, Exponentials<T>>{}, Plus{}, read, write);
}

/// With the logit of the line's own class, which all but one of its parts leave at 0.
template <class T>
struct ClassSummary {
  Exponentials<T> exponentials;
  T logit = 0;

  __forceinline__ ClassSummary operator+(const ClassSummary& other) const {
    return {exponentials + other.exponentials, logit + other.logit};
  }
};

/// The losses and their gradient from one reading, where only the target's own class has a share.
/// `dx` may be `x`, so that class's logit is not picked: another block might have overwritten it.
template <class Config>
__global__ void __launch_bounds__(Config::threads)
    loss_and_gradient(auto x, auto dx, auto weights, auto targets, auto grad_losses, auto losses,
                      auto counts, int64 ignored, Output<1> auto workspace, Errors errors) {
  using T = ElementOf<decltype(counts)>;
  using Summary = ClassSummary<T>;
  using Place = typename decltype(x)::Index;
  Lines<Config> lines(x, workspace);
  const auto chosen =
      map(checked_class, load<int64>(targets, lines.edge()), lines.length(), ignored, errors);
  const auto is_own = [&](auto tile) {
    return coordinates<Config::axis, Place>(tile) == cast<Place>(chosen);
  };

  const auto read = [&](auto tile) { return fetch(x, tile, -infinity); };
  const auto summarize = [&](auto tile, const auto& fetched) {
    const auto values = fetched.template values<T>();
    const auto own = where(is_own(tile), values, T{0});
    return map([](Exponentials<T> first, T logit) { return Summary{first, logit}; },
               exponentials<Config::axis>(values), reduce_in_thread<Config::axis>(own, Plus{}, 0));
  };
  const auto write = [&](auto tile, const auto& fetched, const auto& whole) {
    const auto largest = map([](Summary s) { return s.exponentials.max; }, whole);
    const auto sum = map([](Summary s) { return s.exponentials.sum; }, whole);
    const auto total = sum + (sum - sum);  // An infinite logit makes it NaN.
    const auto count = count_of<T>(lines, weights, chosen);
    if (lines.starts_lines(tile)) {
      const auto logit = map([](Summary s) { return s.logit; }, whole);
      store(losses, lines.edge(), where(chosen < 0, T{0}, count * (largest - logit + log(total))));
      store(counts, lines.edge(), count);
    }
    const auto factor = where(chosen < 0, T{0},
                              count * fetch_or(grad_losses, lines.edge(), 1).template values<T>());
    const auto terms = fast_exp(fetched.template values<T>() - largest);
    store(dx, tile, terms * (factor / total) - where(is_own(tile), factor, T{0}));
  };
  lines.map_by_threads(Summary{}, Plus{}, read, summarize, write);
}

/// The classes are the last dimension of `x`, and a thread takes a line.
template <class Config>
__global__ void __launch_bounds__(Config::threads)
    nll_loss(auto x, auto weights, auto targets, auto losses, auto counts, int64 ignored,
             Errors errors) {
  using T = ElementOf<decltype(counts)>;
  using V = decltype(x);
  const auto tile = Tile<Config, Config::threads>::at(program_id());
  const auto terms_of = [&](int64 line, int64 target) -> Pair<T> {
    if (line >= targets.numel()) return {};
    const int64 chosen = checked_class(target, x.size(-1), ignored, errors);
    if (chosen < 0) return {};
    const auto start = x.template offset_of<0, V::rank - 1>(static_cast<typename V::Index>(line));
    const T count = is_given<decltype(weights)> ? static_cast<T>(weights(chosen)) : 1;
    return {-count * static_cast<T>(x.data[start + chosen * x.stride(-1)]), count};
  };
  const auto [loss, count] = unzip(map(terms_of, coordinates<0>(tile), load<int64>(targets, tile)));
  store(losses, tile, loss);
  store(counts, tile, count);
}

/// Its one line is all the samples.
template <class Config>
__global__ void __launch_bounds__(Config::threads)
    total_loss(auto losses, auto counts, auto output, auto total_weight, bool is_mean,
               Output<1> auto workspace) {
  const auto read = [&](auto tile) { return zip(load(losses, tile), load(counts, tile)); };
  Lines<Config>(losses, workspace)
      .reduce(Pair<ElementOf<decltype(losses)>>{}, Plus{}, read, [&](auto edge, const auto& sums) {
        const auto [loss, count] = unzip(sums);
        store(output, edge, is_mean ? loss / count : loss);
        store_if_given(total_weight, edge, count);
      });
}

/// The gradient is mass * probability - share. nll_loss has no `x`, and only the second term.
/// Without the lines' statistics, `x` holds the logarithms of the probabilities.
template <class Config>
__global__ void __launch_bounds__(Config::threads)
    loss_backward(auto dx, auto x, auto weights, auto probabilities, auto dprobabilities,
                  auto targets, auto grad_losses, auto total_weight, auto maxima, auto log_sums,
                  auto masses, int64 ignored, double smoothing, Output<1> auto workspace) {
  using T = Compute<ElementOf<decltype(dx)>>;
  using Place = typename decltype(dx)::Index;
  Passes<Config, decltype(dx)> lines(dx, workspace);
  const auto held = lines.hold([&](auto tile) { return fetch_or(x, tile, 0); });
  const auto of_line = [&](const auto& view, float otherwise) {
    return fetch_or(view, lines.edge(), otherwise).template values<T>();
  };
  const Shares<Config, T, decltype(weights), decltype(probabilities)> shares{
      weights, probabilities, static_cast<T>(smoothing), static_cast<T>(lines.length())};
  const auto chosen = shares.targets(lines, targets, ignored, Errors{});
  const auto factor = where(chosen < 0, T{0}, of_line(grad_losses, 1) / of_line(total_weight, 1));
  const auto own = factor * shares.own(shares.counts(lines, chosen));
  const auto largest = of_line(maxima, 0);
  const auto log_sum = of_line(log_sums, 0);
  const auto scale =
      is_given<decltype(masses)> ? factor * of_line(masses, 0) * fast_exp(-log_sum) : own;

  lines.finish(held, [&](auto tile, const auto& fetched) {
    const auto is_own = coordinates<Config::axis, Place>(tile) == cast<Place>(chosen);
    auto slope = where(is_own, -own, T{0});
    if constexpr (is_given<decltype(x)>) {
      const auto shifted = fetched.template values<T>() - largest;
      slope += scale * fast_exp(shifted);
      if constexpr (is_given<decltype(dprobabilities)>) {
        const auto weight = fetch_or(weights, tile, 1).template values<T>();
        store(dprobabilities, tile, factor * (1 - shares.smoothing) * weight * (log_sum - shifted));
      }
    }
    if constexpr (decltype(shares)::are_spread) slope -= factor * shares.spread(tile, true);
    store(dx, tile, slope);
  });
}

}  // namespace tiletune::lines
