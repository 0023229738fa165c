// What scripts/demo runs, twice: one softmax, checked against a plain loop.

#include <tiletune/tiletune.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <iostream>
#include <random>

namespace {

double worst_relative_error(const std::vector<float>& x, const std::vector<float>& y,
                            std::size_t cols) {
  double worst = 0;
  for (std::size_t row = 0; row < x.size(); row += cols) {
    double sum = 0;
    for (std::size_t i = row; i < row + cols; ++i) sum += std::exp(double{x[i]});
    for (std::size_t i = row; i < row + cols; ++i) {
      const double error = std::abs(y[i] / (std::exp(double{x[i]}) / sum) - 1);
      if (std::isnan(error)) return error;
      worst = std::max(worst, error);
    }
  }
  return worst;
}

}  // namespace

int main() try {
  tiletune::Settings settings = tiletune::settings();
  settings.log = tiletune::LogLevel::trials;
  try {
    tiletune::synchronize();
  } catch (const tiletune::Error& error) {
    std::cout << "No GPU: " << error.what()
              << "\nUsing the emulator, whose times say nothing of a GPU's.\n";
    settings.device = tiletune::Backend::emulator;
  }
  tiletune::configure(settings);

  const std::int64_t rows = settings.device == tiletune::Backend::emulator ? 64 : 4096;
  const std::int64_t cols = 4096;
  std::vector<float> values(rows * cols);
  std::ranges::generate(
      values, [random = std::mt19937(1), normal = std::normal_distribution<float>()]() mutable {
        return normal(random);
      });
  const tiletune::Tensor x({rows, cols});
  const tiletune::Tensor y({rows, cols});
  x.write(values);

  std::cout << "softmax of " << rows << " x " << cols << " floats\n" << std::flush;
  const auto start = std::chrono::steady_clock::now();
  tiletune::softmax(x, -1, y);
  tiletune::synchronize();
  const std::chrono::duration<double, std::milli> elapsed =
      std::chrono::steady_clock::now() - start;

  const tiletune::Stats stats = tiletune::stats();
  const double error = worst_relative_error(values, y.read<float>(), cols);
  const bool is_right = error < 1e-5;
  std::cout << "first result after " << elapsed.count() << " ms: " << stats.compiled
            << " compiled, " << stats.timed << " timed, " << stats.tuned << " tuned, "
            << stats.reused << " reused\n"
            << (is_right ? "correct" : "WRONG")
            << ": the largest relative error against float64 is " << error << "\n";
  return is_right ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
