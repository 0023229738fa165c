#include "tuner/cuda/encode_map.h"

#include <algorithm>
#include <array>
#include <bit>

#include "tuner/cuda/driver.h"

namespace tiletune::detail::cuda {

EncodedMap encode_map(const MapFields& fields, int sm) {
  // The engine only moves elements, so only their size matters. Both tables double at each entry.
  constexpr std::array types{CU_TENSOR_MAP_DATA_TYPE_UINT8, CU_TENSOR_MAP_DATA_TYPE_UINT16,
                             CU_TENSOR_MAP_DATA_TYPE_UINT32, CU_TENSOR_MAP_DATA_TYPE_UINT64};
  constexpr std::array swizzles{CU_TENSOR_MAP_SWIZZLE_32B, CU_TENSOR_MAP_SWIZZLE_64B,
                                CU_TENSOR_MAP_SWIZZLE_128B};
  std::array<cuuint64_t, map_rank> sizes{};
  std::array<cuuint64_t, map_rank> strides{};
  std::array<cuuint32_t, map_rank> ones{};
  std::ranges::copy(fields.sizes, sizes.begin());
  std::ranges::copy(fields.strides, strides.begin());
  ones.fill(1);
  std::array box = ones;
  std::ranges::copy(fields.box, box.begin());

  const CUtensorMapDataType type = types.at(std::countr_zero(strides[0]));
  const CUtensorMapSwizzle swizzle = swizzles.at(std::countr_zero(box[0] * strides[0] / 32));
  // A miss in L2 fetches as much as the longest line of a box. With 256 bytes, products are no
  // faster, and attention over long keys for one query is 4% slower.
  constexpr CUtensorMapL2promotion promotion = CU_TENSOR_MAP_L2_PROMOTION_L2_128B;

  CUtensorMap map;
  if (fields.step[0] == 0) {
    check(driver().cuTensorMapEncodeTiled(
              &map, type, map_rank, fields.data, sizes.data(), &strides[1], box.data(), ones.data(),
              CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, promotion, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
          "make a tensor map");
  } else {
    // The driver counts the last start from an image's last pixel.
    const std::array past_last{static_cast<int>(fields.last[0] + 1 - fields.sizes[1]),
                               static_cast<int>(fields.last[1] + 1 - fields.sizes[2])};
    std::array steps = ones;
    std::ranges::copy(fields.step, &steps[1]);
    check(driver().cuTensorMapEncodeIm2col(&map, type, window_map_rank, fields.data, sizes.data(),
                                           &strides[1], fields.first, past_last.data(), box[0],
                                           box[1], steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                                           swizzle, promotion, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
          "make a map of windows");
  }
  auto encoded = std::bit_cast<EncodedMap>(map);

  // On Blackwell, the driver sets a bit that can make a small tensor fault. NVIDIA's notes on
  // driver 595 still list the fault and name no fixed version, but say that clearing the bit is
  // right for Blackwell alone.
  constexpr cuuint64_t small_bytes = 128 << 10;
  cuuint64_t last_byte = 0;
  for (int dim = 0; dim < map_rank; ++dim) last_byte += (sizes[dim] - 1) * strides[dim];
  if (sm >= 100 && sm < 130 && last_byte < small_bytes) encoded.words[1] &= ~(1ULL << 21);
  return encoded;
}

}  // namespace tiletune::detail::cuda
