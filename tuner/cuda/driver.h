// The CUDA driver, loaded on first use so that the library loads on a machine without one.
#pragma once

#include <cuda.h>

namespace tiletune::detail::cuda {

// cuda.h maps some of these names to later versions, such as cuMemAlloc_v2, and that applies to the
// members, their types and the symbols alike.
// clang-format off
#define TILETUNE_DRIVER_FUNCTIONS(X) \
  X(cuCtxGetCurrent) X(cuCtxGetDevice) X(cuCtxPopCurrent) X(cuCtxPushCurrent) X(cuCtxSetCurrent) \
  X(cuCtxSynchronize) X(cuDeviceGet) X(cuDeviceGetAttribute) X(cuDeviceGetCount) \
  X(cuDeviceGetName) X(cuDeviceGetUuid) X(cuDevicePrimaryCtxRetain) X(cuEventCreate) \
  X(cuEventDestroy) X(cuEventElapsedTime) X(cuEventRecord) X(cuFuncGetAttribute) \
  X(cuFuncSetAttribute) X(cuGetErrorName) X(cuGetErrorString) X(cuInit) X(cuIpcCloseMemHandle) \
  X(cuIpcGetMemHandle) X(cuIpcOpenMemHandle) X(cuLaunchKernel) X(cuLaunchKernelEx) X(cuMemAlloc) \
  X(cuMemAllocFromPoolAsync) X(cuMemFree) X(cuMemFreeAsync) X(cuMemGetInfo) X(cuMemHostAlloc) \
  X(cuMemPoolCreate) X(cuMemPoolSetAttribute) X(cuMemcpyAsync) X(cuMemsetD8Async) \
  X(cuModuleGetFunction) X(cuModuleGetGlobal) X(cuModuleLoadData) X(cuModuleUnload) \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor) X(cuOccupancyMaxPotentialClusterSize) \
  X(cuEventQuery) X(cuPointerGetAttribute) X(cuStreamDestroy) \
  X(cuStreamCreate) X(cuStreamIsCapturing) X(cuStreamSynchronize) X(cuStreamWaitEvent) \
  X(cuTensorMapEncodeIm2col) X(cuTensorMapEncodeTiled) X(cuThreadExchangeStreamCaptureMode)
// clang-format on

struct Driver {
#define TILETUNE_MEMBER(name) decltype(&::name) name;  // NOLINT(bugprone-macro-parentheses)
  TILETUNE_DRIVER_FUNCTIONS(TILETUNE_MEMBER)
#undef TILETUNE_MEMBER
};

/// Returns the driver's functions. Throws, saying what to do, if there is no usable driver or GPU.
const Driver& driver();

/// Whether this process is the fork of one that had used CUDA. Such a fork must not call CUDA.
bool is_inherited();

[[noreturn]] void throw_error(CUresult result, const char* action);

/// Throws if a call of the driver failed. `action` completes the message "cannot ...".
inline void check(CUresult result, const char* action) {
  if (result != CUDA_SUCCESS) throw_error(result, action);
}

}  // namespace tiletune::detail::cuda
