// What the host and the device agree on about a tensor map.
#pragma once

namespace tiletune {

/// Every map has the most dimensions that the hardware allows, so one instruction serves them all.
inline constexpr int map_rank = 5;

/// A map of windows is of (batch, height, width, channel). Its windows start at most so far from an
/// image's edges and from each other, and reach so far.
inline constexpr int window_map_rank = 4;
inline constexpr int widest_window_margin = 127;
inline constexpr int longest_window_step = 8;
inline constexpr int longest_window_reach = 255;

/// The shortest and the longest run of a tile's memory that one pattern of swizzling covers.
inline constexpr int narrowest_swizzle = 32;
inline constexpr int widest_swizzle = 128;

/// The driver's CUtensorMap.
struct alignas(128) EncodedMap {
  unsigned long long words[16];
};

/// What is encoded. Dimensions go from the innermost out, and strides count bytes.
struct MapFields {
  void* data;
  long long sizes[map_rank];
  long long strides[map_rank];
  /// What one instruction moves, along the two innermost dimensions.
  int box[2];
  /// For a map of windows, across and then down: the first and the last place at which one may
  /// start, and the step between them. In any other map the steps are 0.
  int first[2], last[2], step[2];
};

}  // namespace tiletune
