"""Plain kernels that only move bytes: the floor, and the eviction of L2."""

from collections.abc import Callable
from functools import cache, partial

import torch

import tiletune

THREADS = 256
EVICTED_BYTES = 256 << 20

SOURCE = """
extern "C" __global__ void NAME(const uint4* __restrict__ source, long long reads,
                                uint4* __restrict__ target, long long writes) {
  const long long lanes = (long long)gridDim.x * blockDim.x;
  const long long lane = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  uint4 loaded[READS], all{};
  for (int k = 0; k < READS; ++k) {
    loaded[k] = lane + k * lanes < reads ? source[lane + k * lanes] : uint4{};
  }
  for (const uint4& v : loaded) all = {all.x | v.x, all.y | v.y, all.z | v.z, all.w | v.w};
  for (int k = 0; k < WRITES; ++k) {
    if (lane + k * lanes < writes) target[lane + k * lanes] = all;
  }
  // Never true, but a thread that writes nothing must still load.
  if (lane >= writes && (all.x ^ all.y ^ all.z ^ all.w) == 0x5eed5eed) target[0] = all;
}
"""


def _kernel(
    name: str, source: torch.Tensor, target: torch.Tensor, reads_each: int
) -> Callable[[], None]:
    reads, writes = source.nbytes // 16, target.nbytes // 16
    blocks = tiletune.ceil_div(reads, reads_each * THREADS)
    sizes = {"READS": reads_each, "WRITES": tiletune.ceil_div(writes, blocks * THREADS)}
    kernel = tiletune.Kernel(
        SOURCE.replace("NAME", name),
        name,
        macros=True,
        out=2,
        generate_data=False,
        space={key: [value] for key, value in sizes.items()},
        grid=lambda c, p: blocks,
        block=lambda c, p: THREADS,
    )
    return partial(kernel, source, reads, target, writes)


def streaming_kernels(source: torch.Tensor, target: torch.Tensor) -> list[Callable[[], None]]:
    """Three that read all of one tensor and write all of the other, 16 bytes at a time."""
    least = max(1, min(round(source.nbytes / target.nbytes), 4))
    return [_kernel("stream", source, target, least * factor) for factor in (1, 2, 4)]


def buffer(size: int) -> torch.Tensor:
    return torch.randint(
        2**31, (4 * tiletune.ceil_div(max(size, 1), 16),), dtype=torch.int32, device="cuda"
    )


@cache
def evictor() -> Callable[[], None]:
    """It reads, since writing would leave dirty lines for the next kernel to flush."""
    return _kernel("evict", buffer(EVICTED_BYTES), buffer(16), 4)
