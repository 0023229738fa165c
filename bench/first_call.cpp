// Prints the seconds that a new process, with a context and its data ready, waits for its first
// softmax, and then for one of another shape.

#include <cuda_runtime_api.h>
#include <tiletune/tiletune.h>

#include <chrono>
#include <iostream>

int main() try {
  constexpr std::int64_t size = 4096;
  constexpr std::size_t bytes = size * size * sizeof(float);
  void* x = nullptr;
  void* y = nullptr;
  if (cudaMalloc(&x, bytes) != cudaSuccess || cudaMalloc(&y, bytes) != cudaSuccess ||
      cudaMemset(x, 0x3c, bytes) != cudaSuccess || cudaDeviceSynchronize() != cudaSuccess) {
    throw std::runtime_error(cudaGetErrorString(cudaGetLastError()));
  }
  for (const std::int64_t rows : {size, size / 2}) {
    const auto start = std::chrono::steady_clock::now();
    tiletune::softmax({x, tiletune::DType::float32, {rows, size}}, -1,
                      {y, tiletune::DType::float32, {rows, size}});
    tiletune::synchronize();
    std::cout << std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count()
              << " ";
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
