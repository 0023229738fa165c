#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>

#include "bench/cub_peers.h"

namespace tiletune::peers {

cudaError_t cub_sum(void* scratch, std::size_t& bytes, const float* x, float* y, int count,
                    cudaStream_t stream) {
  return cub::DeviceReduce::Sum(scratch, bytes, x, y, count, stream);
}

cudaError_t cub_cumsum(void* scratch, std::size_t& bytes, const float* x, float* y, int count,
                       cudaStream_t stream) {
  return cub::DeviceScan::InclusiveSum(scratch, bytes, x, y, count, stream);
}

cudaError_t cub_sort(void* scratch, std::size_t& bytes, const float* x, float* y,
                     const std::int64_t* places, std::int64_t* indices, int count,
                     cudaStream_t stream) {
  return cub::DeviceRadixSort::SortPairs(scratch, bytes, x, y, places, indices, count, 0, 32,
                                         stream);
}

}  // namespace tiletune::peers
