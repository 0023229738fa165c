#pragma once

#include <cstddef>

struct CUstream_st;  // NOLINT(readability-identifier-naming): what a cudaStream_t points to

namespace tiletune {

/// A source of scratch memory. A block is released as soon as the work that uses it is queued, so
/// it may only be reused in stream order. Blocks are aligned to 256 bytes.
class Allocator {
 public:
  virtual ~Allocator() = default;
  virtual void* allocate(std::size_t bytes, int device, CUstream_st* stream) = 0;
  virtual void release(void* block, std::size_t bytes, int device,
                       CUstream_st* stream) noexcept = 0;
};

/// Where and how a call runs. A cudaStream_t converts to one; `{}` is CUDA's default stream.
struct Stream {
  Stream(CUstream_st* stream = nullptr) : handle(stream) {}

  CUstream_st* handle;
  /// By default, scratch comes from a stream-ordered pool.
  Allocator* allocator = nullptr;
  /// Run the default plan, whatever the mode, so that the bits repeat from run to run.
  bool deterministic = false;
};

}  // namespace tiletune
