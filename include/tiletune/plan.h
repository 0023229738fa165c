// A plan is what a candidate does on the GPU, as plain data.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tiletune/config.h"
#include "tiletune/tensor.h"

namespace tiletune {

struct Dim3 {
  constexpr Dim3(std::int64_t along_x = 1, std::int64_t along_y = 1, std::int64_t along_z = 1)
      : x(along_x), y(along_y), z(along_z) {}

  constexpr std::int64_t count() const { return x * y * z; }

  std::int64_t x, y, z;
};

/// A contiguous tensor that lives for one call.
struct Scratch {
  DType dtype = DType::float32;
  Dims sizes{};
  bool zeroed = false;
};

namespace detail {

/// Along one side of an image: `count` windows, which start at `first` and then at every `step`.
struct WindowStarts {
  std::int64_t first = 0, step = 1, count = 0;
};

}  // namespace detail

/// What the copy engine moves at a time, of a tensor's last two dimensions.
struct MappedTile {
  std::int64_t rows = 0, cols = 0;
  /// How many blocks of a cluster want each tile, and share the loading of it.
  std::int64_t blocks = 1;
};

/// What a launch passes for one of its kernel's parameters.
struct Operand {
  enum class Source : std::uint8_t { argument, scratch, literal };

  /// One of the call's arguments.
  static Operand argument(int index) { return {Source::argument, index}; }
  /// One of the plan's scratch tensors.
  static Operand scratch(int index) { return {Source::scratch, index}; }
  static Operand literal(Scalar value) { return {Source::literal, 0, value}; }

  /// The same tensor, from the same address, with other sizes and strides.
  Operand as_strided(const Dims& new_sizes, const Dims& new_strides) const {
    return {source, index, value, new_sizes, new_strides, tile};
  }

  /// The tensor as a `TensorMap`, which is made anew at each call. It needs sm_90 or later, and a
  /// tensor that `Problem::can_map`.
  Operand as_tensor_map(std::int64_t rows, std::int64_t cols, std::int64_t blocks = 1) const {
    return {source, index, value, sizes, strides, MappedTile{rows, cols, blocks}};
  }

  Source source = Source::argument;
  int index = 0;
  Scalar value{};
  std::optional<Dims> sizes{};
  Dims strides{};
  std::optional<MappedTile> tile{};
  /// Internal. For a convolution's map: down and across images of (batch, height, width, channel).
  /// A tile's rows are then successive windows, and its columns the channels of one pixel in each.
  std::vector<detail::WindowStarts> windows{};
};

struct Launch {
  /// The `__global__` function. A template gets `Config` and then the types of its views; to pass
  /// other template arguments, write them all out: "scale<Config, float>".
  std::string entry{};
  /// What the kernel is compiled with.
  Config config{};
  /// In blocks. A launch with none is skipped.
  Dim3 grid{};
  /// `config["threads"]`, unless given.
  std::optional<Dim3> block{};
  /// In blocks, which must divide the grid's.
  Dim3 cluster{};
  std::int64_t shared_bytes = 0;
  /// The call's arguments in order, unless given.
  std::optional<std::vector<Operand>> operands{};
};

/// Launches that run in order and are timed together.
struct Plan {
  std::vector<Scratch> scratch{};
  std::vector<Launch> launches{};
};

}  // namespace tiletune
