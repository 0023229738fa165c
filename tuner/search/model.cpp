#include "tuner/search/model.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <ranges>
#include <set>

namespace tiletune::detail {
namespace {

using Column = std::vector<double>;

// Of a measured speed, as a share of the variance of them all.
constexpr double noise = 0.01;
// What an algorithm's weights add up to before any trial.
constexpr double total_weight = 6;
// A smooth model underrates its own ignorance of spaces that have cliffs.
constexpr double optimism = 1.5;
constexpr int learning_steps = 15;
// The cost of learning grows with the cube of this.
constexpr std::size_t max_known = 160;

double dot(const Column& a, const Column& b) {
  return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0);
}

void add_multiple(Column& to, double factor, const Column& other) {
  for (std::size_t i = 0; i < to.size(); ++i) to[i] += factor * other[i];
}

/// Of a positive definite matrix, by Gauss-Jordan elimination.
std::vector<Column> inverse(std::vector<Column> rows) {
  for (std::size_t k = 0; k < rows.size(); ++k) {
    const double pivot = std::exchange(rows[k][k], 1);
    for (double& value : rows[k]) value /= pivot;
    for (std::size_t i = 0; i < rows.size(); ++i) {
      if (i != k) add_multiple(rows[i], -std::exchange(rows[i][k], 0), rows[k]);
    }
  }
  return rows;
}

/// The trials to learn from: all of them, or the fastest and the latest.
Positions known_trials(const History& history) {
  Positions known = history.fastest();
  known.resize(std::min(known.size(), max_known / 2));
  for (auto next = history.tried().rbegin();
       next != history.tried().rend() && known.size() < max_known; ++next) {
    if (std::ranges::count(known, *next) == 0) known.push_back(*next);
  }
  return known;
}

/// Squared, so that the differences among slow candidates hardly count, and then standardised.
Column speeds_of(const History& history, const Positions& known) {
  const Positions order = history.fastest();
  const auto time = [&](std::size_t index) {
    // A failure says little of its neighbours' speed, so it is only as bad as the slowest.
    return std::max(std::min(history.time(index), history.time(order.back())), 1e-9);
  };
  Column speeds;
  for (const std::size_t index : known) speeds.push_back(std::pow(time(order[0]) / time(index), 2));

  const auto count = static_cast<double>(speeds.size());
  const double mean = std::reduce(speeds.begin(), speeds.end()) / count;
  for (double& speed : speeds) speed -= mean;
  const double deviation = std::sqrt(dot(speeds, speeds) / count) + 1e-9;
  for (double& speed : speeds) speed /= deviation;
  return speeds;
}

double expected_gain(double lead, double deviation) {
  const double z = lead / deviation;
  return lead * std::erfc(-z / std::numbers::sqrt2) / 2 +
         deviation * std::exp(-z * z / 2) / std::sqrt(2 * std::numbers::pi);
}

/// What is believed of some points, updated one observation at a time: a Cholesky factorisation
/// that grows by a column for each.
struct Belief {
  explicit Belief(std::size_t points) : mean(points), variance(points, 1) {}

  /// `column` is the prior covariance with the point. Returns how many deviations off `value` was.
  double observe(std::size_t point, Column column, double value) {
    for (const Column& earlier : columns) add_multiple(column, -earlier[point], earlier);
    const double deviation = std::sqrt(std::max(variance[point], 0.0) + noise);
    const double surprise = (value - mean[point]) / deviation;
    for (std::size_t i = 0; i < column.size(); ++i) {
      column[i] /= deviation;
      mean[i] += surprise * column[i];
      variance[i] -= column[i] * column[i];
    }
    columns.push_back(std::move(column));
    return surprise;
  }

  Column mean, variance;
  std::vector<Column> columns;
};

}  // namespace

double Model::Feature::squared_gap(const Candidate& a, const Candidate& b) const {
  const double gap = of_choice[a.choices[parameter]] - of_choice[b.choices[parameter]];
  return gap * gap;
}

/// A value's rank and, in a long list, how round it is: warps, vectors and memory transactions all
/// come in powers of two.
std::vector<Model::Feature> Model::features_of(const Algorithm& algorithm) {
  std::vector<Feature> features;
  for (int parameter = 0; parameter < std::ssize(algorithm.space); ++parameter) {
    const std::vector<std::int64_t>& values = algorithm.space[parameter].values;
    const auto add = [&](auto measure) {
      Column column;
      for (const std::int64_t value : values) column.push_back(static_cast<double>(measure(value)));
      const auto [least, most] = std::ranges::minmax(column);
      if (least == most) return;
      for (double& value : column) value = (value - least) / (most - least);
      features.push_back({parameter, column});
    };
    const auto is_power = [](std::uint64_t value) { return std::has_single_bit(value); };
    const std::set sorted(values.begin(), values.end());
    add([&](std::int64_t value) { return std::distance(sorted.begin(), sorted.find(value)); });
    if (values.size() <= 4 || std::ranges::all_of(values, is_power)) continue;
    add(is_power);
    add([](std::uint64_t value) { return value == 0 ? 0 : std::countr_zero(value); });
  }
  for (Feature& feature : features)
    feature.prior = feature.weight = total_weight / static_cast<double>(features.size());
  return features;
}

Model::Model(std::span<const Algorithm> algorithms, std::span<const Candidate> candidates)
    : candidates_(candidates) {
  std::ranges::transform(algorithms, std::back_inserter(features_), features_of);
}

double Model::covariance(std::size_t a, std::size_t b) const {
  if (candidates_[a].algorithm != candidates_[b].algorithm) return 0;
  double gap = 0;
  for (const Feature& feature : features_[candidates_[a].algorithm])
    gap += feature.weight * feature.squared_gap(candidates_[a], candidates_[b]);
  return std::exp(-gap);
}

/// Climbs the likelihood of the speeds, with a standard normal prior on each weight's logarithm.
void Model::learn_weights(const Positions& known, const Column& speeds) {
  const std::size_t count = known.size();
  for (int step = 0; step < learning_steps; ++step) {
    std::vector<Column> alike(count, Column(count, 1 + noise));
    for (std::size_t i = 0; i < count; ++i) {
      for (std::size_t j = 0; j < i; ++j)
        alike[i][j] = alike[j][i] = covariance(known[i], known[j]);
    }
    const std::vector<Column> precision = inverse(alike);
    Column solved;
    for (const Column& row : precision) solved.push_back(dot(row, speeds));
    const double scale = dot(solved, speeds) / static_cast<double>(count) + 1e-12;

    for (Feature& feature : features_ | std::views::join) feature.slope = 0;
    for (std::size_t i = 0; i < count; ++i) {
      const Candidate& one = candidates_[known[i]];
      for (std::size_t j = 0; j < i; ++j) {
        if (alike[i][j] == 0) continue;
        const double pull = (solved[i] * solved[j] / scale - precision[i][j]) * alike[i][j];
        for (Feature& feature : features_[one.algorithm])
          feature.slope -= pull * feature.weight * feature.squared_gap(one, candidates_[known[j]]);
      }
    }
    for (Feature& feature : features_ | std::views::join) {
      const double slope = feature.slope - std::log(feature.weight / feature.prior);
      feature.weight *= std::exp(std::tanh(slope / 2) / 4);
    }
  }
}

Positions Model::propose(const History& history, const Positions& pool, std::size_t count) {
  const Positions known = known_trials(history);
  const Column speeds = speeds_of(history, known);
  learn_weights(known, speeds);

  Positions points = known;
  points.insert(points.end(), pool.begin(), pool.end());
  Belief belief(points.size());
  const auto observe = [&](std::size_t point, double speed) {
    Column column;
    for (const std::size_t other : points) column.push_back(covariance(points[point], other));
    return belief.observe(point, std::move(column), speed);
  };
  double scale = 0;
  for (std::size_t i = 0; i < known.size(); ++i)
    scale += std::pow(observe(i, speeds[i]), 2) / static_cast<double>(known.size());

  Positions open(pool.size());
  std::iota(open.begin(), open.end(), known.size());
  Positions batch;
  while (batch.size() < count && !open.empty()) {
    const std::size_t best = std::ranges::max(open, {}, [&](std::size_t point) {
      const double variance = std::max(belief.variance[point] * scale, 1e-12);
      return expected_gain(belief.mean[point] - speeds.front(), optimism * std::sqrt(variance));
    });
    batch.push_back(points[best]);
    std::erase(open, best);
    observe(best, belief.mean[best]);
  }
  return batch;
}

}  // namespace tiletune::detail
