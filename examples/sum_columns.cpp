// Sums the columns of a 32 x 16 matrix of small integers.

#include <tiletune/tiletune.h>

#include <iomanip>
#include <iostream>
#include <random>

int main() try {
  constexpr int rows = 32;
  constexpr int cols = 16;

  std::minstd_rand random;
  std::vector<int> values(rows * cols);
  for (int& value : values) value = static_cast<int>(4 * (random() - 1) / std::minstd_rand::max());

  const tiletune::Tensor matrix({rows, cols}, tiletune::DType::int32);
  const tiletune::Tensor sums({cols}, tiletune::DType::int64);
  matrix.write(values);
  tiletune::sum(matrix, {0}, sums);

  for (int row = 0; row < rows; ++row) {
    std::cout << "     ";
    for (int col = 0; col < cols; ++col) std::cout << std::setw(3) << values[row * cols + col];
    std::cout << '\n';
  }
  std::cout << "sums:";
  for (const int sum : sums.read<int>()) std::cout << std::setw(3) << sum;
  std::cout << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
