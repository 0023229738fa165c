// CUB's device-wide algorithms, for files that nvcc does not compile.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

namespace tiletune::peers {

// As in CUB, a null `scratch` asks for its size.
cudaError_t cub_sum(void* scratch, std::size_t& bytes, const float* x, float* y, int count,
                    cudaStream_t stream);
cudaError_t cub_cumsum(void* scratch, std::size_t& bytes, const float* x, float* y, int count,
                       cudaStream_t stream);
cudaError_t cub_sort(void* scratch, std::size_t& bytes, const float* x, float* y,
                     const std::int64_t* places, std::int64_t* indices, int count,
                     cudaStream_t stream);

}  // namespace tiletune::peers
